//! The Journal: the only writer of the log.

use std::sync::Arc;

use actix::prelude::*;
use regnal_events::{Rulebook, State};
use regnal_storage::{Batch, Log, Result, export};
use tracing::{info_span, warn};

use crate::{Stage, Surroundings};

pub struct Journal {
    /// `None` once closed.
    open: Option<(Log, export::Writer)>,
    surroundings: Arc<Surroundings>,
}

/// Answered once the batch is durable. After an error the node must stop: it is not known whether
/// the batch landed.
#[derive(Message)]
#[rtype("Result<()>")]
pub struct Commit<R: Rulebook> {
    pub batch: Batch,
    /// The state after the batch, if it is time to keep one.
    pub snapshot: Option<Arc<State<R>>>,
}

/// Answered once another process may open the log.
#[derive(Message)]
#[rtype("()")]
pub struct Close;

impl Journal {
    pub fn start(log: Log, surroundings: Arc<Surroundings>) -> Result<Addr<Self>> {
        let mut export = export::Writer::open(&surroundings.data.export(), surroundings.notary.identity())?;
        export.catch_up(log.source(), &surroundings.notary)?;
        let journal = Self { open: Some((log, export)), surroundings };
        // Syncing a disk blocks, so it gets a thread of its own.
        Ok(Self::start_in_arbiter(&Arbiter::new().handle(), |_| journal))
    }
}

impl Actor for Journal {
    type Context = Context<Self>;

    fn stopped(&mut self, _: &mut Context<Self>) {
        Arbiter::current().stop();
    }
}

impl<R: Rulebook> Handler<Commit<R>> for Journal {
    type Result = Result<()>;

    fn handle(&mut self, Commit { batch, snapshot }: Commit<R>, _: &mut Context<Self>) -> Result<()> {
        let _span = info_span!("commit", events = batch.len()).entered();
        let (log, export) = self.open.as_mut().expect("the Crown stops before the Journal closes");
        let checkpoint = self.surroundings.timings.time(Stage::Commit, || log.append(&batch))?;
        if let Some(Err(error)) = snapshot.map(|state| log.snapshot(&state)) {
            warn!("no snapshot is kept, so the next start will be slower: {error}");
        }
        export.append(&batch, &self.surroundings.notary.attest(checkpoint))
    }
}

impl Handler<Close> for Journal {
    type Result = ();

    fn handle(&mut self, _: Close, context: &mut Context<Self>) {
        self.open = None;
        context.stop();
    }
}

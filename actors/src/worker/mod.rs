//! Workers: one actor for each device, minding a child process that runs the models.
//!
//! Decoders and kernels work on other people's bytes, and a GPU can be left unusable by one bad
//! run. So they live in a child, which is replaced after any trouble.

mod child;
mod protocol;
mod serve;

use std::{path::PathBuf, sync::Arc};

use actix::prelude::*;
use anyhow::{Result, anyhow};
use regnal_engine::{DeviceId, Fault, Progress};
use tracing::info_span;

use self::child::Child;
pub(crate) use self::serve::read_manifest;
pub use self::{
    protocol::{Answer, Order},
    serve::serve,
};
use crate::{Notice, Stage, Surroundings};

pub struct Worker {
    /// This program, which the child runs with `worker-process`.
    program: PathBuf,
    device: DeviceId,
    surroundings: Arc<Surroundings>,
    child: Option<Child>,
}

/// Runs on the same samples. Answered with one result for each.
#[derive(Message)]
#[rtype("Vec<Result<Answer>>")]
pub struct Pass(pub Vec<Order>);

/// Ends the child, which frees its memory. The next pass starts another.
#[derive(Message)]
#[rtype("()")]
pub struct Dismiss;

impl Worker {
    pub fn start(program: PathBuf, device: DeviceId, surroundings: Arc<Surroundings>) -> Addr<Self> {
        SyncArbiter::start(1, move || Self {
            program: program.clone(),
            device,
            surroundings: surroundings.clone(),
            child: None,
        })
    }

    fn run(&mut self, orders: &[Order]) -> Result<Vec<Result<Answer, String>>> {
        let Surroundings { data, timings, notify, .. } = self.surroundings.as_ref();
        let mut child = self.child.take().map_or_else(|| Child::spawn(&self.program, self.device, data), Ok)?;
        let answers = child.run(orders, |progress| {
            if let Progress::Ran { decode, inference, .. } = progress {
                timings.record(Stage::Decode, decode);
                timings.record(Stage::Inference, inference);
            }
            notify(Notice::Progress(progress));
        })?;
        let leaves_device_sound = |answer: &Answer| !matches!(answer.outputs, Err(Fault::Host(_) | Fault::OutOfMemory));
        self.child = answers.iter().flatten().all(leaves_device_sound).then_some(child);
        Ok(answers)
    }
}

impl Actor for Worker {
    type Context = SyncContext<Self>;
}

impl Handler<Dismiss> for Worker {
    type Result = ();

    fn handle(&mut self, _: Dismiss, _: &mut SyncContext<Self>) {
        self.child = None;
    }
}

impl Handler<Pass> for Worker {
    type Result = Vec<Result<Answer>>;

    fn handle(&mut self, Pass(orders): Pass, _: &mut SyncContext<Self>) -> Self::Result {
        let _span = info_span!("pass", device = %self.device, models = orders.len()).entered();
        match self.run(&orders) {
            Ok(answers) => answers.into_iter().map(|answer| answer.map_err(anyhow::Error::msg)).collect(),
            Err(error) => orders.iter().map(|_| Err(anyhow!("the worker on {}: {error:#}", self.device))).collect(),
        }
    }
}

//! Where the node takes a pass: to one of its own devices, or to the remote workers.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use actix::prelude::*;
use anyhow::{Result, anyhow};
use futures::future::LocalBoxFuture;
use regnal_engine::{DeviceId, Progress};
use regnal_events::workers::{Credit, Roster, Work};
use tracing::info_span;

use super::{Answer, Device, Order, Outputs, Runner};
use crate::{Notice, Stage, Surroundings};

/// An exam is soon followed by its full run, which wants the samples that the child still has.
pub const REST_AFTER: Duration = Duration::from_secs(20);

pub trait Station {
    fn run(&self, pass: Pass) -> LocalBoxFuture<'static, Done>;
    /// Whether it shares a pass out by samples, so that dividing its models gains nothing.
    fn splits(&self) -> bool {
        false
    }
    /// Tells it what the log says of remote workers.
    fn enlist(&self, _roster: &Roster) {}
    /// Frees what it holds.
    fn rest(&self) {}
}

/// Runs on the same samples.
#[derive(Message)]
#[rtype("Vec<Result<Answer>>")]
pub struct Pass {
    pub orders: Vec<Order>,
    /// Cleared once none of them is owed.
    pub is_wanted: Arc<AtomicBool>,
}

pub struct Done {
    /// One for each order.
    pub answers: Vec<Result<Answer>>,
    pub work: Option<Work>,
    pub outvoted: Vec<Credit>,
}

impl Done {
    pub fn of(answers: Vec<Result<Answer>>) -> Self {
        Self { answers, work: None, outvoted: Vec::new() }
    }
}

/// The actor of a device of the node's own.
pub struct Worker {
    id: DeviceId,
    device: Device,
    surroundings: Arc<Surroundings>,
}

#[derive(Message)]
#[rtype("()")]
struct Dismiss;

impl Worker {
    pub fn start(id: DeviceId, surroundings: Arc<Surroundings>) -> Addr<Self> {
        SyncArbiter::start(1, move || {
            let device = Device::new(id, surroundings.data.clone(), surroundings.sandbox.clone());
            Self { id, device, surroundings: surroundings.clone() }
        })
    }
}

impl Station for Addr<Worker> {
    fn run(&self, pass: Pass) -> LocalBoxFuture<'static, Done> {
        let request = self.send(pass);
        Box::pin(async { Done::of(request.await.unwrap_or_default()) })
    }

    fn rest(&self) {
        self.do_send(Dismiss);
    }
}

impl Actor for Worker {
    type Context = SyncContext<Self>;
}

impl Handler<Dismiss> for Worker {
    type Result = ();

    fn handle(&mut self, _: Dismiss, _: &mut SyncContext<Self>) {
        self.device.rest();
    }
}

impl Handler<Pass> for Worker {
    type Result = Vec<Result<Answer>>;

    fn handle(&mut self, Pass { orders, .. }: Pass, _: &mut SyncContext<Self>) -> Self::Result {
        let _span = info_span!("pass", device = %self.id, models = orders.len()).entered();
        let Surroundings { timings, notify, .. } = self.surroundings.as_ref();
        let progress = |progress| {
            if let Progress::Ran { decode, inference, .. } = progress {
                (!decode.is_zero()).then(|| timings.record(Stage::Decode, decode));
                timings.record(Stage::Inference, inference);
            }
            notify(Notice::Progress(progress));
        };
        match self.device.run(&orders, &progress) {
            Ok(answers) => {
                if let [Ok(Answer { outputs: Ok(Outputs::Text { elapsed, .. }), .. })] = answers[..] {
                    timings.record(Stage::Inference, elapsed);
                }
                answers.into_iter().map(|answer| answer.map_err(anyhow::Error::msg)).collect()
            }
            Err(error) => orders.iter().map(|_| Err(anyhow!("the worker on {}: {error:#}", self.id))).collect(),
        }
    }
}

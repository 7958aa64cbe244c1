//! Workers: one actor for each device, minding a child process that runs the models.
//!
//! Decoders and kernels work on other people's bytes, and a GPU can be left unusable by one bad
//! run. So they live in a confined child, which is replaced after any trouble.

mod child;
mod confinement;
mod probe;
mod protocol;
mod serve;

use std::{path::PathBuf, sync::Arc};

use actix::prelude::*;
use anyhow::{Context as _, Result, anyhow};
use regnal_engine::{DeviceId, Fault, Progress};
use regnal_events::Digest;
use tracing::info_span;

pub(crate) use self::serve::read_manifest;
use self::{child::Child, protocol::Duty};
pub use self::{
    child::Sandbox,
    confinement::{Bounds, Confinement},
    protocol::{Answer, Order},
    serve::serve,
};
use crate::{Notice, Stage, Surroundings};

pub struct Worker {
    device: DeviceId,
    surroundings: Arc<Surroundings>,
    /// With the manifest and the suite file whose samples it may read.
    child: Option<(Digest, PathBuf, Child)>,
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
    pub fn start(device: DeviceId, surroundings: Arc<Surroundings>) -> Addr<Self> {
        SyncArbiter::start(1, move || Self { device, surroundings: surroundings.clone(), child: None })
    }

    fn run(&mut self, orders: &[Order]) -> Result<Vec<Result<Answer, String>>> {
        let Surroundings { data, sandbox, timings, notify, .. } = self.surroundings.as_ref();
        let Order { manifest, suite, .. } = orders.first().context("a pass has no runs")?.clone();
        let mut child = match self
            .child
            .take()
            .filter(|(its_manifest, its_suite, _)| (its_manifest, its_suite) == (&manifest, &suite))
        {
            Some((.., child)) => child,
            None => sandbox.spawn(Duty::Run {
                device: self.device.to_string(),
                data: data.root().into(),
                manifest,
                suite: suite.clone(),
            })?,
        };
        let answers = child.run(orders, |progress| {
            if let Progress::Ran { decode, inference, .. } = progress {
                timings.record(Stage::Decode, decode);
                timings.record(Stage::Inference, inference);
            }
            notify(Notice::Progress(progress));
        })?;
        let leaves_device_sound = |answer: &Answer| !matches!(answer.outputs, Err(Fault::Host(_) | Fault::OutOfMemory));
        self.child = answers.iter().flatten().all(leaves_device_sound).then_some((manifest, suite, child));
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

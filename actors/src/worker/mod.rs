//! Workers: one actor for each device, minding a child process that runs the models.
//!
//! Decoders and kernels work on other people's bytes, and a GPU can be left unusable by one bad
//! run. So they live in a confined child, which is replaced after any trouble.

mod aligning;
mod child;
mod classifying;
mod confinement;
mod deciding;
mod language;
mod layers;
mod probe;
mod protocol;
mod serve;
mod transcoding;
mod watching;

use std::{path::PathBuf, sync::Arc, time::Duration};

use actix::prelude::*;
use anyhow::{Context as _, Result, anyhow};
use regnal_engine::{DeviceId, Fault, Progress};
use regnal_events::Digest;
use tracing::info_span;

pub(crate) use self::serve::read_manifest;
use self::{child::Child, protocol::Duty};
pub use self::{
    child::Sandbox,
    classifying::Classifier,
    confinement::{Bounds, Confinement},
    deciding::Oracle,
    layers::Listed,
    protocol::{Answer, Detection, Order, Outputs},
    serve::serve,
    transcoding::Transcoders,
    watching::{Screening, Viewing},
};
use crate::{Notice, Stage, Surroundings};

pub struct Worker {
    device: DeviceId,
    surroundings: Arc<Surroundings>,
    /// With the manifest and the suite file whose samples it may read.
    child: Option<(Digest, PathBuf, Child)>,
    screening: Screening,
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
        SyncArbiter::start(1, move || Self {
            device,
            surroundings: surroundings.clone(),
            child: None,
            screening: Screening::default(),
        })
    }

    fn run(&mut self, orders: &[Order]) -> Result<Vec<Result<Answer, String>>> {
        let (surroundings, device) = (self.surroundings.clone(), self.device.to_string());
        let Surroundings { data, sandbox, timings, notify, .. } = surroundings.as_ref();
        let progress = |progress| {
            if let Progress::Ran { decode, inference, .. } = progress {
                (!decode.is_zero()).then(|| timings.record(Stage::Decode, decode));
                timings.record(Stage::Inference, inference);
            }
            notify(Notice::Progress(progress));
        };
        if let [Order::Watch(viewing)] = orders {
            let answer = self.screening.watch(sandbox, self.device, &data.cache(), viewing)?;
            if let Ok(Outputs::Text { elapsed, .. }) = answer.outputs {
                timings.record(Stage::Inference, elapsed);
            }
            return Ok(vec![Ok(answer)]);
        }
        if let [Order::Answer(run)] = orders {
            let mut child =
                sandbox.spawn(Duty::Answer { device, data: data.root().into(), run: run.clone().into() })?;
            return child.answers(&[Duration::from_secs(run.running.seconds.0)], progress);
        }
        let orders: Vec<_> = orders
            .iter()
            .filter_map(|order| if let Order::Detect(order) = order { Some(order.clone()) } else { None })
            .collect();
        let Detection { manifest, suite, lane, .. } = orders.first().context("a pass has no runs")?.clone();
        let mut child = match self
            .child
            .take()
            .filter(|(its_manifest, its_suite, _)| (its_manifest, its_suite) == (&manifest, &suite))
        {
            Some((.., child)) => child,
            None => {
                sandbox.spawn(Duty::Run { device, data: data.root().into(), manifest, suite: suite.clone(), lane })?
            }
        };
        child.give(&orders);
        let answers = child.answers(&orders.iter().map(|order| order.time_limit).collect::<Vec<_>>(), progress)?;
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
        (self.child, self.screening) = Default::default();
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

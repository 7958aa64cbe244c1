//! One device of this machine, and the child process that runs models on it.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail};
use regnal_engine::{DeviceId, Fault, Progress};
use regnal_events::{Digest, Hardware};
use regnal_storage::DataDir;

use super::{
    Answer, Detection, Order, Sandbox, Screening,
    child::Child,
    protocol::{Duty, Reply},
};

/// What makes runs, one pass at a time.
pub trait Runner: Send {
    /// One answer for each order. Any error is our fault.
    fn run(&mut self, orders: &[Order], progress: &dyn Fn(Progress)) -> Result<Vec<Result<Answer, String>>>;
    /// Frees what it holds.
    fn rest(&mut self) {}
}

pub struct Device {
    id: DeviceId,
    data: DataDir,
    sandbox: Sandbox,
    /// With the manifest and the suite file whose samples it may read.
    child: Option<(Digest, PathBuf, Child)>,
    screening: Screening,
}

impl Device {
    pub fn new(id: DeviceId, data: DataDir, sandbox: Sandbox) -> Self {
        Self { id, data, sandbox, child: None, screening: Screening::default() }
    }

    /// A child finds that out, so that this process holds none of a GPU's memory.
    pub fn hardware(&self) -> Result<Hardware> {
        match self.sandbox.ask(Duty::Survey { device: self.id.to_string(), cache: self.data.cache() })? {
            (_, Reply::Surveyed(hardware)) => Ok(hardware?),
            _ => bail!("its process gave another answer"),
        }
    }
}

impl Runner for Device {
    fn run(&mut self, orders: &[Order], progress: &dyn Fn(Progress)) -> Result<Vec<Result<Answer, String>>> {
        let (data, sandbox, device) = (&self.data, &self.sandbox, self.id.to_string());
        if let [Order::Watch(viewing)] = orders {
            return Ok(vec![Ok(self.screening.watch(sandbox, self.id, &data.cache(), viewing)?)]);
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

    fn rest(&mut self) {
        (self.child, self.screening) = Default::default();
    }
}

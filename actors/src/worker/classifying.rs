//! A child that keeps some detectors loaded, and classifies whatever it is given.

use std::{
    io::stdin,
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Result, bail};
use regnal_engine::{DeviceId, Engine, Fault, Package, Told};
use regnal_events::gas::{Lane, Limits};

use super::{
    Sandbox,
    child::{Child, PATIENCE},
    protocol::{Duty, Reply, receive, receive_bytes},
};

/// It ends with the thread that made it.
pub struct Classifier(Child);

impl Sandbox {
    /// Returns once the packages are loaded.
    pub fn classifier(&self, device: DeviceId, cache: &Path, lane: Lane, packages: &[PathBuf]) -> Result<Classifier> {
        self.spawn(Duty::Classify { device: device.to_string(), cache: cache.into(), packages: packages.into(), lane })?
            .once_loaded()
            .map(Classifier)
    }
}

impl Classifier {
    /// By the first `models` of its packages. After an error it is of no more use.
    pub fn classify(&mut self, samples: &[&[u8]], models: usize) -> Result<Vec<Told>> {
        self.0.give(&(samples.len(), models));
        samples.iter().for_each(|sample| self.0.give_bytes(sample));
        match self.0.reply(Instant::now() + PATIENCE)? {
            Reply::Classified(told) => Ok(told?),
            _ => bail!("its process gave another answer"),
        }
    }
}

/// The child's side.
pub(super) fn serve(engine: &Engine, packages: &[PathBuf], reply: fn(&Reply)) -> Result<()> {
    let packages =
        packages.iter().map(|path| Package::open(path, "a model", &Limits::NONE)).collect::<Result<Vec<_>, Fault>>();
    let resident = packages.and_then(|packages| engine.resident(&packages));
    reply(&Reply::Loaded(resident.as_ref().map(drop).map_err(Clone::clone)));
    while let (Ok(resident), Ok((count, models))) = (&resident, receive::<(usize, usize)>(stdin().lock())) {
        let samples = (0..count).map(|_| receive_bytes(stdin().lock())).collect::<Result<Vec<_>>>()?;
        reply(&Reply::Classified(resident.classify(&samples, models)));
    }
    Ok(())
}

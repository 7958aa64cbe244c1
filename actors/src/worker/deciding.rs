//! A child that keeps a language model loaded, and reads whatever questions it is given.

use std::{io::stdin, path::Path, time::Instant};

use anyhow::{Result, bail};
use regnal_engine::{
    DeviceId, Fault,
    language::{Checkpoint, TextEngine},
};
use regnal_events::reax::{Letters, Limits, Question, Running};

use super::{
    Sandbox,
    child::{Child, PATIENCE},
    protocol::{Duty, Reply, receive},
};

/// It ends with the thread that made it.
pub struct Oracle(Child);

impl Sandbox {
    /// Returns once the model is loaded.
    pub fn oracle(&self, device: DeviceId, cache: &Path, model: &Path, rules: &Running) -> Result<Oracle> {
        let duty =
            Duty::Decide { device: device.to_string(), cache: cache.into(), model: model.into(), rules: rules.clone() };
        self.spawn(duty)?.once_loaded().map(Oracle)
    }
}

impl Oracle {
    /// Each question comes with its state. After an error it is of no more use.
    pub fn letters(&mut self, questions: &[&(String, Question)]) -> Result<Letters> {
        self.0.give(&questions);
        match self.0.reply(Instant::now() + PATIENCE)? {
            Reply::Decided(letters) => Ok(letters?),
            _ => bail!("its process gave another answer"),
        }
    }
}

/// The child's side.
pub(super) fn serve(device: DeviceId, cache: &Path, model: &Path, rules: &Running, reply: fn(&Reply)) {
    let checkpoint = Checkpoint::open(model, &Limits::NONE).map_err(Fault::from);
    let reader = checkpoint.and_then(|checkpoint| TextEngine::open(device, cache)?.reader(checkpoint, rules));
    reply(&Reply::Loaded(reader.as_ref().map(drop).map_err(Clone::clone)));
    while let (Ok(reader), Ok(questions)) = (&reader, receive::<Vec<(String, Question)>>(stdin().lock())) {
        reply(&Reply::Decided(reader.letters(&questions)));
    }
}

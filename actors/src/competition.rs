//! What the node needs from a rulebook besides its rules: a way to do its jobs.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use regnal_engine::Progress;
use regnal_events::{Block, Digest, Hotkey, Rulebook};
use regnal_storage::DataDir;

use crate::{
    ModelHost, Timings,
    worker::{Answer, Order},
};

/// These block, and run on threads of their own. An error is our fault, and the job is retried; a
/// miner's fault is a fact like any other. Evidence must be durable before its fact is returned.
pub trait Competition: Rulebook {
    fn fetch(surroundings: &Surroundings, job: &Self::Fetch) -> Result<Self::Fact>;
    fn freeze(surroundings: &Surroundings, job: &Self::Freeze) -> Result<Self::Fact>;
    fn order(surroundings: &Surroundings, job: &Self::Run) -> Result<Order>;
    fn measure(surroundings: &Surroundings, job: &Self::Run, answer: Answer) -> Result<Self::Fact>;

    /// Checks a suite, and gives its salted hash and the operator's order that opens a window on it.
    fn announcement(secret: &Secret, suite: &Path) -> Result<(Digest, Self::Fact)>;
    /// What a miner writes on chain to submit the package under `key`.
    fn commitment(key: String, file_hash: &Digest, hotkey: &Hotkey) -> Vec<u8>;
}

/// What a node has around it.
pub struct Surroundings {
    pub data: DataDir,
    pub secret: Secret,
    pub host: Box<dyn ModelHost>,
    /// The operator's suite files, by salted hash.
    pub suites: BTreeMap<Digest, PathBuf>,
    /// What to call the hotkeys that have names.
    pub names: BTreeMap<Hotkey, String>,
    pub timings: Timings,
    pub notify: Arc<dyn Fn(Notice) + Send + Sync>,
}

/// Something for whoever is watching.
pub enum Notice {
    /// An event that is now durable.
    Told {
        block: Block,
        sentence: String,
    },
    Progress(Progress),
}

/// The root of all draw seeds and salts. It is never evidence.
#[derive(Clone)]
pub struct Secret(pub [u8; 32]);

impl Secret {
    /// A secret for one purpose, which reveals nothing of the root or of any other.
    pub fn derive(&self, purpose: &str) -> Digest {
        Digest::of_parts(&[&self.0, purpose.as_bytes(), &self.0])
    }
}

impl Surroundings {
    pub fn suite(&self, salted_hash: &Digest) -> Result<&Path> {
        Ok(self.suites.get(salted_hash).context("no suite file has the hash that was announced")?)
    }

    pub fn name(&self, hotkey: &Hotkey) -> String {
        self.names.get(hotkey).cloned().unwrap_or_else(|| hotkey.to_string())
    }
}

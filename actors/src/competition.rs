//! What the node needs from a rulebook besides its rules: a way to do its jobs.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use regnal_chain::wallet::Signer;
use regnal_config::{Adoption, Scenario, Start};
use regnal_engine::Progress;
use regnal_events::{
    Block, Digest, Hotkey, Rulebook, Seconds, State, Time, codec,
    evidence::Seal,
    reax::{Revision, engines},
};
use regnal_storage::{DataDir, Notary};
use serde::de::DeserializeOwned;

use crate::{
    Reporter, Secret, Sharing, Timings, View,
    datasets::Sources,
    generators::Challenger,
    packages::{ModelHost, Shelf},
    reax::Services,
    worker::{Answer, Order, Sandbox},
};

/// These block, and run on threads of their own. An error is our fault, and the job is retried; a
/// miner's fault is a fact like any other. Evidence must be durable before its fact is returned.
pub trait Competition: Rulebook {
    /// Whether it needs devices, a suite and a source of packages.
    const RUNS_MODELS: bool = true;
    /// Whether a node is of no use without a suite.
    const NEEDS_SUITE: bool = Self::RUNS_MODELS;
    /// Whether a run's time is scored, so that all must have the same device, one at a time.
    const IS_TIMED: bool = false;

    fn fetch(surroundings: &Surroundings, latest: &dyn Fn() -> View<Self>, job: &Self::Fetch) -> Result<Self::Fact>;
    fn freeze(surroundings: &Surroundings, job: &Self::Freeze) -> Result<Self::Fact>;
    fn order(surroundings: &Surroundings, job: &Self::Run) -> Result<Order>;
    fn measure(surroundings: &Surroundings, job: &Self::Run, answer: Answer) -> Result<Self::Fact>;
    /// Gives the hash and bytes of each sample that a fact lists under a seal.
    fn read_samples(
        _data: &DataDir,
        _fact: &Self::Fact,
        _seal: &Seal,
        _visit: &mut dyn FnMut(&Digest, &[u8]) -> Result<()>,
    ) -> Result<()> {
        Ok(())
    }
    /// The downloads that would bring back the packages that are needed, and are not on disk.
    fn missing_packages(_view: &View<Self>, _data: &DataDir) -> Vec<Self::Fetch> {
        Vec::new()
    }
    /// The orders that make the log say what this node can do besides running models, unless it says so already.
    fn equip(&self, challenger: Option<&Challenger>, _services: &Services) -> Result<Vec<Self::Order>> {
        refuse_generators(challenger).map(|()| Vec::new())
    }
    /// Where generators deliver.
    fn callbacks(_reporter: Reporter<Self>) -> axum::Router {
        axum::Router::new()
    }
    /// What those of a scenario deliver now.
    fn scripted(_surroundings: &Surroundings, _state: &State<Self>) -> Result<Vec<Self::Fact>> {
        Ok(Vec::new())
    }
    /// `None` if the rulebook takes no uploads.
    fn upload_terms(&self) -> Option<UploadTerms> {
        None
    }
    /// Whether the samples of the current windows are where they were.
    fn check_samples(&self, _data: &DataDir) -> Result<()> {
        Ok(())
    }

    /// Checks what the operator wants, and gives it as an order. It changes nothing.
    fn direct(data: &DataDir, secret: &Secret, rules: &Self::Rules, directive: &Directive) -> Result<Self::Order>;
    /// Puts in place what the order will need, before it is given.
    fn prepare(data: &DataDir, directive: &Directive, order: &Self::Order) -> Result<()>;
    /// Puts a scenario's packages in the folder `host`.
    fn cast(scenario: &Scenario, host: &Path) -> Result<Cast>;
}

pub struct UploadTerms {
    pub limit_mib: u64,
    /// The keys of the packages that must stay in the store.
    pub wanted_keys: Vec<String>,
}

/// What a scenario's people do, as far as that depends on the rulebook.
#[derive(Default)]
pub struct Cast {
    /// What each `[[submit]]` writes on chain.
    pub commitments: Vec<Vec<u8>>,
    pub directives: Vec<(Block, Directive)>,
    /// Files that leave the host.
    pub removals: Vec<(Block, PathBuf)>,
}

pub(crate) fn refuse_generators(challenger: Option<&Challenger>) -> Result<()> {
    anyhow::ensure!(challenger.is_none(), "only GAS has generators; remove [generators]");
    Ok(())
}

pub(crate) fn read_evidence<T: DeserializeOwned>(data: &DataDir, digest: &Digest) -> Result<T> {
    let missing = || {
        format!(
            "{} is missing; put it back from a backup, or give it up with `regnal restore`",
            data.evidence().path(digest).display()
        )
    };
    Ok(codec::decode(&data.evidence().get(digest)?.with_context(missing)?)?)
}

/// A reason can quote a miner's text, and the log keeps it for ever.
pub(crate) fn tidy(reason: &str) -> String {
    const MAX_CHARS: usize = 500;
    reason.chars().map(|c| if c.is_control() { ' ' } else { c }).take(MAX_CHARS).collect()
}

/// What an operator can ask, in the terms of the command line. A rulebook refuses what it lacks.
#[derive(Clone, Debug)]
pub enum Directive {
    Open {
        suite: PathBuf,
    },
    Withdraw {
        lane: String,
    },
    Block(Hotkey),
    Unblock(Hotkey),
    Void(Hotkey),
    Retire {
        holdout: String,
    },
    Adopt(Adoption),
    /// The bytes of an `approvals.json`.
    Approvals(Vec<u8>),
    Review {
        hotkey: Hotkey,
        is_released: bool,
    },
    Slot {
        at: Time,
        confirm_after: Option<Seconds>,
    },
    Seat {
        members: Vec<(Hotkey, Revision)>,
        until: Option<Time>,
    },
    Engine(engines::Order),
}

/// What a node has around it.
pub struct Surroundings {
    pub data: DataDir,
    pub secret: Secret,
    pub host: Box<dyn ModelHost>,
    pub shelf: Shelf,
    pub sources: Sources,
    pub challenger: Option<Challenger>,
    pub services: Services,
    pub sandbox: Sandbox,
    pub notary: Notary,
    /// For requests to miners. Transactions are signed elsewhere.
    pub signer: Option<Arc<Signer>>,
    pub sharing: Sharing,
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

impl Directive {
    pub fn open(suite: &Path) -> Self {
        Self::Open { suite: suite.into() }
    }

    /// What a history begins with.
    pub fn at_start(start: &Start) -> impl Iterator<Item = Self> {
        start.adopt.iter().cloned().map(Self::Adopt).chain(start.suite.as_deref().map(Self::open))
    }
}

impl Surroundings {
    pub(crate) fn tell(&self, sentences: Vec<(Block, String)>) {
        sentences.into_iter().for_each(|(block, sentence)| (self.notify)(Notice::Told { block, sentence }));
    }

    pub fn name(&self, hotkey: &Hotkey) -> String {
        self.names.get(hotkey).cloned().unwrap_or_else(|| hotkey.to_string())
    }
}

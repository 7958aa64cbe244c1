//! Work that the state calls for, and the record of our failures to do it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Block, Rulebook, evidence::Seal, sending::Transaction, weights::Weight};

/// Names a job across retries and restarts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JobKey(pub String);

impl fmt::Display for JobKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Job<R: Rulebook> {
    Fetch(R::Fetch),
    Freeze(R::Freeze),
    Run(R::Run),
    Sign {
        chosen_at: Block,
        row: Vec<Weight>,
    },
    /// Sign the latest checkpoint as the validator's commitment.
    Anchor,
    /// Sign this as its commitment.
    Announce(String),
    Send(Transaction),
    Publish(Vec<Seal>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Owed<R: Rulebook> {
    pub key: JobKey,
    pub job: Job<R>,
    /// The block from which the job may start.
    pub from: Block,
    pub trouble: Option<Trouble>,
    /// Whether a miner can make it slow or make it fail. It then must not hold up other jobs, or
    /// call for the operator.
    pub is_at_miners_mercy: bool,
    /// Whether it is owed again as soon as it is done, so that nothing waits for its end.
    pub is_vigil: bool,
}

impl<R: Rulebook> Owed<R> {
    pub fn new(key: String, from: Block, job: Job<R>) -> Self {
        Self { key: JobKey(key), job, from, trouble: None, is_at_miners_mercy: false, is_vigil: false }
    }

    pub fn is_parked(&self) -> bool {
        self.trouble.as_ref().is_some_and(|trouble| trouble.parked)
    }
}

/// A job's run of failures. They are ours, so they never count against a miner.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trouble {
    pub failures: u32,
    pub reason: String,
    pub retry_at: Block,
    pub parked: bool,
}

//! Submissions on their way to a final verdict.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Commitment, Fetched, Lane, RunKind, Submission};
use crate::{Block, Digest, Hotkey, Working, chain::Chain};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub commitment: Commitment,
    /// Known from admission on.
    pub package: Option<Package>,
    pub stage: Stage,
    /// When it reached its stage.
    pub since: Block,
    /// Whether later results have stopped waiting for it.
    pub aside: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Package {
    pub file_hash: Digest,
    pub name: String,
    pub lane: Lane,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Stage {
    Committed,
    Fetched(Fetched),
    Deferred,
    Examining,
    Running,
    /// A run has ended, and its verdict is due.
    Ran(RunKind, RunResult),
    /// Waiting for earlier commitments.
    Scored {
        version: u32,
        score: f64,
        since: Working,
    },
    /// Waiting for the end of a defence.
    Held {
        version: u32,
        score: f64,
    },
    /// Its hotkey is gone, and its refusal is due.
    Orphaned,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum RunResult {
    Answered { wrong: u64, answered: u64, finished: bool },
    Scored { version: u32, score: f64 },
    Failed(String),
}

impl Entry {
    pub fn lane(&self) -> Option<Lane> {
        self.package.as_ref().map(|package| package.lane)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Entries {
    in_order: BTreeMap<Submission, Entry>,
    by_hotkey: BTreeSet<(Hotkey, Block)>,
}

impl Entries {
    /// In order of priority.
    pub fn iter(&self) -> impl Iterator<Item = (&Submission, &Entry)> {
        self.in_order.iter()
    }

    pub fn before(&self, submission: &Submission) -> impl Iterator<Item = (&Submission, &Entry)> + use<'_> {
        self.in_order.range(..submission)
    }

    pub fn get(&self, submission: &Submission) -> Option<&Entry> {
        self.in_order.get(submission)
    }

    /// Oldest first.
    pub fn of_hotkey(&self, hotkey: Hotkey) -> impl DoubleEndedIterator<Item = Submission> {
        let all = (hotkey, Block(0))..=(hotkey, Block(u64::MAX));
        self.by_hotkey.range(all).map(|&(hotkey, block)| Submission { block, hotkey })
    }

    pub fn open(&mut self, submission: Submission, commitment: Commitment) {
        let entry = Entry { commitment, package: None, stage: Stage::Committed, since: submission.block, aside: false };
        self.in_order.insert(submission, entry);
        self.by_hotkey.insert((submission.hotkey, submission.block));
    }

    pub fn advance(&mut self, chain: &Chain, submission: &Submission, stage: Stage) {
        if let Some(entry) = self.in_order.get_mut(submission) {
            entry.stage = stage;
            entry.since = chain.block();
        }
    }

    pub fn identify(&mut self, submission: &Submission, package: Package) {
        if let Some(entry) = self.in_order.get_mut(submission) {
            entry.package = Some(package);
        }
    }

    pub fn set_aside(&mut self, submission: &Submission) {
        if let Some(entry) = self.in_order.get_mut(submission) {
            entry.aside = true;
        }
    }

    pub fn hold(&mut self, submission: &Submission) {
        if let Some(entry) = self.in_order.get_mut(submission)
            && let Stage::Scored { version, score, .. } = entry.stage
        {
            entry.stage = Stage::Held { version, score };
        }
    }

    pub fn close(&mut self, submission: &Submission) -> Option<Package> {
        self.by_hotkey.remove(&(submission.hotkey, submission.block));
        self.in_order.remove(submission)?.package
    }
}

//! Submissions on their way to a final verdict.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Commitment, Fetched, Lane, Refusal, RunKind, Submission};
use crate::{Block, Digest, Hotkey, Working, chain::Chain, jobs::JobKey};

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
    /// How often its download has failed.
    pub failures: u32,
    /// Whether it has already used up its hotkey, and runs again because its result was voided.
    pub is_counted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Package {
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
    /// Its hotkey can go no further, and its refusal is due.
    Dropped(Refusal),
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
    /// Each registered hotkey's latest submission that ran, so that its result can be voided.
    closed: BTreeMap<Hotkey, (Block, Commitment)>,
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

    pub fn closed(&self) -> impl Iterator<Item = Submission> {
        self.closed.iter().map(|(&hotkey, &(block, _))| Submission { block, hotkey })
    }

    pub fn reopen(&mut self, chain: &Chain, submission: Submission, is_counted: bool) -> Option<&Commitment> {
        let (_, commitment) = self.closed.remove(&submission.hotkey)?;
        self.open(chain, submission, commitment);
        let entry = self.in_order.get_mut(&submission)?;
        entry.is_counted = is_counted;
        Some(&entry.commitment)
    }

    /// Ends all that a registration had under way or on record.
    pub fn deregister(&mut self, chain: &Chain, hotkey: Hotkey) {
        self.drop_all(chain, Refusal::Deregistered, |submission, _| submission.heir(chain) == hotkey);
        self.closed.retain(|&old, (block, _)| chain.heir(old, *block) != hotkey);
    }

    pub fn drop_all(&mut self, chain: &Chain, refusal: Refusal, is_dropped: impl Fn(&Submission, &Entry) -> bool) {
        for (_, entry) in self.in_order.iter_mut().filter(|(submission, entry)| is_dropped(submission, entry)) {
            (entry.stage, entry.since) = (Stage::Dropped(refusal.clone()), chain.block());
        }
    }

    pub fn count_failure(&mut self, job: &JobKey) {
        let mut waiting = self.in_order.iter_mut().filter(|(_, entry)| entry.stage == Stage::Committed);
        if let Some((_, entry)) = waiting.find(|(submission, _)| submission.fetch_key() == job.0) {
            entry.failures = entry.failures.saturating_add(1);
        }
    }

    pub fn open(&mut self, chain: &Chain, submission: Submission, commitment: Commitment) {
        let (stage, since) = (Stage::Committed, chain.block());
        let entry = Entry { commitment, package: None, stage, since, aside: false, failures: 0, is_counted: false };
        self.in_order.entry(submission).or_insert(entry);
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
        let entry = self.in_order.remove(submission)?;
        if entry.package.is_some() && entry.stage != Stage::Dropped(Refusal::Deregistered) {
            self.closed.insert(submission.hotkey, (submission.block, entry.commitment));
        }
        entry.package
    }
}

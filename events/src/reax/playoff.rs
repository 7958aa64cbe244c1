//! The rounds between the entries of one slot.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{EntryId, Gain, PlayoffRules};
use crate::Hotkey;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Playoff {
    rules: PlayoffRules,
    /// Everyone who joined, with the coldkey and the hub's account that tie it to others.
    holders: BTreeMap<EntryId, (Hotkey, String)>,
    /// Those who have not left.
    pub players: BTreeSet<EntryId>,
    pub rounds: Vec<Round>,
    /// No more rounds can be run.
    pub is_cut_short: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Round {
    /// A player that is not here failed.
    pub scores: BTreeMap<EntryId, f64>,
    /// By the earlier entry, then the later.
    pub errors: BTreeMap<(EntryId, EntryId), f64>,
    /// Those who miss the copy margin, each with its parent or twin.
    pub copies: BTreeMap<EntryId, EntryId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Failed,
    TooLike(EntryId),
    /// Its holder has this better entry.
    Holder(EntryId),
    Separated {
        behind: Gain,
        margin: f64,
    },
    /// After the last round, it is too far behind to share the title.
    Behind(f64),
}

impl Playoff {
    pub fn new(rules: PlayoffRules) -> Self {
        Self { rules, holders: BTreeMap::new(), players: BTreeSet::new(), rounds: Vec::new(), is_cut_short: false }
    }

    pub fn join(&mut self, entry: EntryId, coldkey: Hotkey, account: String) {
        self.holders.insert(entry, (coldkey, account));
        self.players.insert(entry);
    }

    pub fn retries(&self) -> u32 {
        self.rules.retries
    }

    pub fn is_over(&self) -> bool {
        self.players.len() <= 1 || self.rounds.len() >= self.rules.rounds || self.is_cut_short
    }

    /// `None` before the first round.
    pub fn mean(&self, entry: &EntryId) -> Option<f64> {
        let sum: f64 = self.rounds.iter().filter_map(|round| round.scores.get(entry)).sum();
        (!self.rounds.is_empty()).then(|| sum / self.rounds.len() as f64)
    }

    /// The best by mean, and among equals the earliest.
    fn best<'a>(&self, entries: impl DoubleEndedIterator<Item = &'a EntryId>) -> Option<(EntryId, f64)> {
        entries.rev().filter_map(|entry| Some((*entry, self.mean(entry)?))).max_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// The entries that a chain of coldkeys and accounts ties to this one.
    fn of_same_holder(&self, entry: EntryId) -> BTreeSet<EntryId> {
        let (mut group, mut unvisited) = (BTreeSet::from([entry]), vec![entry]);
        while let Some((coldkey, account)) = unvisited.pop().and_then(|entry| self.holders.get(&entry)) {
            let tied = self.holders.iter().filter(|(_, other)| other.0 == *coldkey || other.1 == *account);
            unvisited.extend(tied.map(|(other, _)| *other).filter(|other| group.insert(*other)));
        }
        group
    }

    /// The next player that must leave.
    pub fn exit(&self) -> Option<(EntryId, Exit)> {
        let (last, is_first) = (self.rounds.last()?, self.rounds.len() == 1);
        let first = |exit: &dyn Fn(EntryId) -> Option<Exit>| {
            self.players.iter().find_map(|entry| Some((*entry, exit(*entry)?)))
        };
        let outranked = |entry| {
            let (best, _) =
                self.best(self.of_same_holder(entry).iter().filter(|other| self.players.contains(other)))?;
            (best != entry).then_some(Exit::Holder(best))
        };
        let behind = |entry: EntryId| {
            let (leader, lead) = self.best(self.players.iter()).filter(|(leader, _)| *leader != entry)?;
            let errors =
                self.rounds.iter().filter_map(|round| round.errors.get(&(entry.min(leader), entry.max(leader))));
            let errors: Vec<_> = errors.map(|&se| Gain { gain: 0.0, se }).collect();
            Some(Gain { gain: lead - self.mean(&entry)?, ..Gain::pooled(&errors) })
        };
        let separated = |entry| {
            let behind = behind(entry)?;
            let margin = self.rules.margin.max(self.rules.margin_errors * behind.se);
            (behind.gain >= margin).then_some(Exit::Separated { behind, margin })
        };
        let too_far = |entry| Some(behind(entry)?.gain).filter(|gap| self.is_over() && *gap > self.rules.share_within);
        first(&|entry| (!last.scores.contains_key(&entry)).then_some(Exit::Failed))
            .or_else(|| first(&|entry| last.copies.get(&entry).copied().map(Exit::TooLike)))
            .or_else(|| is_first.then(|| first(&outranked)).flatten())
            .or_else(|| first(&separated))
            .or_else(|| first(&|entry| too_far(entry).map(Exit::Behind)))
    }
}

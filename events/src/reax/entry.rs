//! An entry while it is open or holds a place, and what is remembered of it afterwards.

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::{Checked, Closeness, Closure, EntryId, Gain, Revision, Wait};
use crate::{Block, Digest, Hotkey, Time};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Stage {
    /// The limits on its coldkey are still to be applied.
    Committed,
    Queued,
    CloseCall,
    Pending,
    Extra,
    Confirmed(Time),
    /// A champion, or a former one with a place.
    Seated,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub identity: Identity,
    pub committed_at: Time,
    pub immune_until: Block,
    pub stage: Stage,
    /// When it last entered the queue, from which its provisional keep-alive counts.
    pub queued_at: Time,
    /// Whether it may have a keep-alive while its model cannot be checked.
    pub has_window: bool,
    pub access: Option<Access>,
    /// When the hub is next asked for it.
    pub look_at: Time,
    pub wait: Option<Wait>,
    /// The wait that the log last announced.
    pub told: Option<Wait>,
    /// What its inspection found, until it is admitted.
    pub close: Option<Vec<(EntryId, Closeness)>>,
    /// Why a person must look at it before it is confirmed.
    pub holds: Vec<String>,
    /// Something was flagged then, which an earlier approval cannot have weighed.
    pub flagged_at: Option<Time>,
    pub trial: Trial,
    /// Whether each of its latest runs failed.
    pub failures: VecDeque<bool>,
    /// When the hub refused to give its files again.
    pub denials: Vec<Time>,
    /// No work is done for it before this.
    pub not_before: Time,
    /// Our own failures have set it aside.
    pub is_troubled: bool,
    /// Why it must close.
    pub doom: Option<Closure>,
}

/// What outlasts an entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Identity {
    pub model: Revision,
    pub coldkey: Hotkey,
    pub checked: Option<Checked>,
    pub parents: BTreeSet<EntryId>,
    /// The operator seated it, so it is older than its place in the log.
    pub is_adopted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Access {
    /// When the look that first found it was due, so that our delays cost it nothing.
    pub since: Time,
    pub listing: Digest,
    pub is_private: bool,
}

/// The draws that count towards a confirmation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Trial {
    pub champions: Vec<EntryId>,
    pub first: Vec<Gain>,
    pub confirmation: Vec<Gain>,
    pub first_at: Time,
    /// Each draw's number, and the hash of its items.
    pub sheets: Vec<(u32, Digest)>,
    pub score: f64,
}

/// A closed entry whose weights were seen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Past {
    pub identity: Identity,
    pub closure: Closure,
    pub closed_at: Time,
    /// Its first stage, if it had passed that and was pruned.
    pub trial: Option<Trial>,
}

/// What a coldkey has done lately.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Conduct {
    pub entered: Vec<Time>,
    /// Its commitments that were no model at all.
    pub strikes: Vec<Time>,
    pub banned_until: Time,
}

impl Entry {
    pub fn new(model: Revision, coldkey: Hotkey, now: Time, immune_until: Block) -> Self {
        Self {
            identity: Identity { model, coldkey, checked: None, parents: BTreeSet::new(), is_adopted: false },
            committed_at: now,
            immune_until,
            stage: Stage::Committed,
            queued_at: now,
            has_window: false,
            access: None,
            look_at: now,
            wait: None,
            told: None,
            close: None,
            holds: Vec::new(),
            flagged_at: None,
            trial: Trial::default(),
            failures: VecDeque::new(),
            denials: Vec::new(),
            not_before: now,
            is_troubled: false,
            doom: None,
        }
    }

    pub fn is_open(&self) -> bool {
        !matches!(self.stage, Stage::Committed | Stage::Seated)
    }

    pub fn has_passed(&self) -> bool {
        matches!(self.stage, Stage::Pending | Stage::Extra | Stage::Confirmed(_))
    }

    pub fn is_checked(&self) -> bool {
        self.identity.checked.is_some()
    }

    /// It keeps its checks, and its place in the order of commitment.
    pub fn requeue(&mut self, now: Time) {
        if self.stage != Stage::Queued {
            self.queued_at = now;
        }
        (self.stage, self.trial) = (Stage::Queued, Trial::default());
    }

    pub fn condemn(&mut self, closure: Closure) {
        self.doom.get_or_insert(closure);
    }
}

impl Trial {
    pub fn first_stage(&self) -> Self {
        Self {
            confirmation: Vec::new(),
            sheets: self.sheets.iter().take(self.first.len()).copied().collect(),
            ..self.clone()
        }
    }
}

impl Identity {
    /// Whether its declared base is the other's model, under any name.
    pub fn declares(&self, other: &Self) -> bool {
        let both = self.checked.as_ref().zip(other.checked.as_ref());
        both.is_some_and(|(own, other)| own.base_hashes.is_copy_of(&other.hashes))
    }

    pub fn has_owner_of(&self, other: &Self) -> bool {
        self.coldkey == other.coldkey || self.model.shares_repo_with(&other.model)
    }
}

//! The facts and verdicts of REAX. See [`crate::codec`] before changing one.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Approval, Closeness, Exit, Gain, Hashes, Measurement, Revision, Step, engines, inference};
use crate::{Block, Digest, Hotkey, Profile, Time, Uid};

/// Names an entry. Entries sort in their order of commitment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EntryId {
    pub block: Block,
    pub uid: Uid,
    pub hotkey: Hotkey,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fact {
    Looked {
        entry: EntryId,
        sight: Sight,
    },
    Inspected {
        entry: EntryId,
        inspection: Inspection,
    },
    /// The valid approvals at the source that the rules name, unless they are those in force.
    Approvals(Option<Vec<Approval>>),
    Drawn {
        draw: u32,
        sheet: Digest,
        questions: u64,
        draws_left: u32,
    },
    /// The pool cannot give that draw.
    Exhausted {
        draw: u32,
        reason: String,
    },
    /// A model of a draw was looked for on disk, and fetched if it was not there.
    Stocked {
        draw: u32,
        seat: usize,
        stock: Stock,
    },
    Ran {
        draw: u32,
        seat: usize,
        profile: Profile,
        outcome: Outcome,
    },
    /// Of the seats that answered, in their order.
    Measured {
        draw: u32,
        measurement: Measurement,
    },
    Engine(engines::Fact),
    Inference(inference::Fact),
}

/// What the hub shows of a revision.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sight {
    /// Anyone can read it. The hash is of its list of files, with theirs.
    Public(Digest),
    /// Our account has been given access.
    Gated(Digest),
    NoAccess,
    /// The repository is private, or does not exist.
    Unreachable,
    NoRevision,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Inspection {
    Sound {
        checked: Box<Checked>,
        /// The other entries on the same base whose sketches are at all like its own.
        close: Vec<(EntryId, Closeness)>,
    },
    /// Every rule that it breaks. With no weights it is no model at all, which costs its coldkey.
    Broken {
        violations: Vec<String>,
        has_weights: bool,
    },
    /// The hub stopped giving us its files.
    Denied,
    BaseUnobtainable(Revision),
    /// Ours: the rules allow it, and this release cannot run it.
    Unsupported(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checked {
    pub hashes: Hashes,
    pub parameters: u64,
    pub base: Revision,
    pub base_hashes: Hashes,
    /// `None` if too little of it can be compared with its base.
    pub sketch: Option<Digest>,
    /// Signs of a disguise, which a person must look at.
    pub suspicions: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stock {
    Held,
    Downloaded,
    Denied,
    /// The revision now gives other tensors.
    Changed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    /// With the salted hash of its logits.
    Answered(Digest),
    Broken(String),
    OutOfMemory,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Entered(EntryId),
    Closed {
        entry: EntryId,
        closure: Closure,
    },
    Waits {
        entry: EntryId,
        wait: Wait,
    },
    /// Its turn has come to be fetched and checked.
    Inspecting(EntryId),
    Admitted {
        entry: EntryId,
        parents: Vec<EntryId>,
        /// Later entries that were checked first, and now prove to be derived from it.
        children: Vec<EntryId>,
        /// The pruned entry whose first draw it keeps.
        carried: Option<EntryId>,
    },
    /// In a slot, this is a round of its playoff.
    DrawCalled {
        draw: u32,
        challengers: Vec<EntryId>,
        is_playoff: bool,
    },
    /// The draw does not count for this challenger, who gets another.
    Deferred {
        entry: EntryId,
        cause: Deferral,
    },
    Judged(Box<Judgement>),
    /// Its items count as used.
    Concluded(u32),
    Abandoned {
        draw: u32,
        cause: Abandonment,
    },
    SlotOpened {
        at: Time,
        players: Vec<EntryId>,
        awaited: Vec<EntryId>,
    },
    Crowned {
        slot: Time,
        winners: Vec<(EntryId, f64)>,
    },
    /// Nobody is crowned, and its players need a new confirmation.
    SlotVoid(Time),
    /// A private entry that has played is public now, or is not public any more.
    Disclosed {
        entry: EntryId,
        is_public: bool,
    },
    /// It was not revealed in time.
    Voided(EntryId),
    Engine(engines::Verdict),
    Inference(inference::Verdict),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Judgement {
    pub entry: EntryId,
    pub draw: u32,
    pub score: f64,
    /// The best of the champions and its base on this draw.
    pub reference: Revision,
    pub gain: Gain,
    /// Over all its draws that count.
    pub pooled: Gain,
    pub step: Step,
    /// Its parents, with any that this draw's answers have shown.
    pub parents: Vec<EntryId>,
    /// A parent that it is not far enough ahead of.
    pub too_like: Option<EntryId>,
    /// How much more it gained over its base on public items, if that is more than is allowed.
    pub gap: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Closure {
    TooManyOpen,
    TooManyNew,
    /// Its coldkey may not submit privately just now.
    PrivateBan,
    Withdrawn,
    Pruned,
    NoRevision,
    Broken {
        violations: Vec<String>,
        has_weights: bool,
    },
    SameAsBase,
    Copy(EntryId),
    KeepsFailing,
    Unobtainable,
    Changed,
    NotBetter,
    LeftSlot(Exit),
    Void,
    Blocked,
    RejectedOnReview,
    /// Newer titles have taken all the paid places.
    PushedOut,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Wait {
    Repo,
    Access,
    Base(Revision),
    Release(String),
    Unverified,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Deferral {
    OwnFailure,
    BaseFailure,
    /// The parent cannot be run, so a person must judge between them.
    Parent(EntryId),
    OurFault,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Abandonment {
    PoolExhausted,
    ChampionFailed,
    NobodyLeft,
    OurFault,
    SlotEnded,
}

impl Sight {
    pub fn listing(self) -> Option<Digest> {
        if let Self::Public(listing) | Self::Gated(listing) = self { Some(listing) } else { None }
    }
}

impl Closure {
    /// Whether its owner may enter the same weights again.
    pub(super) fn frees_weights(&self) -> bool {
        matches!(self, Self::Withdrawn | Self::Pruned)
    }

    pub(super) fn is_no_model(&self) -> bool {
        matches!(self, Self::NoRevision | Self::SameAsBase | Self::Changed | Self::Broken { has_weights: false, .. })
    }
}

impl Verdict {
    pub fn entry(&self) -> Option<EntryId> {
        match self {
            Self::Entered(entry)
            | Self::Closed { entry, .. }
            | Self::Waits { entry, .. }
            | Self::Inspecting(entry)
            | Self::Admitted { entry, .. }
            | Self::Deferred { entry, .. }
            | Self::Disclosed { entry, .. }
            | Self::Voided(entry) => Some(*entry),
            Self::Judged(judgement) => Some(judgement.entry),
            Self::Engine(verdict) => Some(verdict.entry()),
            _ => None,
        }
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.hotkey, self.block)
    }
}

//! The jobs, facts, orders and verdicts of the engine track. See [`crate::codec`] before changing one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Leg, Outcome, Reuse, Rules, labels::Proof};
use crate::{
    Digest, Hotkey, Seconds, Time, Uid,
    reax::{EntryId, Image},
};

/// By model.
pub type References = BTreeMap<String, Image>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Job {
    Screen(Box<Screen>),
    Measure(Box<Session>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Screen {
    pub entry: EntryId,
    pub image: Image,
    pub rules: Rules,
    /// The contents of each image that was committed before it, in order.
    pub earlier: Vec<(EntryId, Digest)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Session {
    pub number: u32,
    /// The session whose items it has: itself, unless it is a parent's.
    pub items_of: u32,
    pub entry: EntryId,
    pub role: Role,
    pub build: Build,
    /// As they stood when it was called.
    pub rules: Rules,
    pub references: References,
    /// For all its models together.
    pub seconds: Option<Seconds>,
}

/// What is run of an image that has passed its screening.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Build {
    /// By the digest of the one platform's manifest that was screened.
    pub image: Image,
    pub models: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    Challenger,
    Champion,
    /// Of this child.
    Parent(EntryId),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fact {
    Screened { entry: EntryId, finding: Finding },
    Measured { session: u32, transcript: Digest, legs: Vec<Leg> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Finding {
    /// The registry works, and does not give it to us.
    Unreachable,
    /// Every rule that it breaks.
    Refused(Vec<String>),
    Sound(Box<Dossier>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dossier {
    pub build: Build,
    pub contents: Digest,
    pub parents: Vec<(Uid, Digest)>,
    pub proofs: Vec<Proof>,
    pub reuse: Vec<Reuse>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Order {
    /// The models that this node can measure on. With none, the track defers.
    Equip(References),
    /// The hotkey's entry reuses another's files without saying so.
    Copy(Hotkey),
    /// An award is not paid while its source is not published.
    Source {
        hotkey: Hotkey,
        is_held: bool,
    },
    Slot(Time),
    /// Gives the title to an image that won it elsewhere, with that score.
    Seat {
        hotkey: Hotkey,
        image: Image,
        score: f64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Entered(EntryId),
    Closed {
        entry: EntryId,
        closure: Closure,
    },
    /// It now awaits a person's review.
    Passed {
        entry: EntryId,
        lineage: Lineage,
    },
    Called {
        session: u32,
        entry: EntryId,
        role: Role,
    },
    Measured {
        session: u32,
        entry: EntryId,
        outcome: Outcome,
    },
    Confirmed(EntryId),
    Crowned {
        entry: EntryId,
        slot: Time,
        score: f64,
    },
}

/// The other owners whose files an image has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    pub declared: Vec<Hotkey>,
    /// Where declared files first appeared, if that is not where the label says.
    pub detected: Vec<Hotkey>,
    /// For the review, since only a person can tell a stock file from a stolen one.
    pub undeclared: Vec<Reuse>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Closure {
    /// In a way that a generalist entry can end too.
    Common(crate::reax::Closure),
    Paused(Time),
    Copy,
    Invalid,
    Short {
        score: f64,
        bar: Bar,
        line: f64,
    },
    /// A champion, after too many invalid sessions in a row.
    Vacated,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Bar {
    Reference,
    Champion,
    Parent(Hotkey),
}

impl Verdict {
    pub fn entry(&self) -> EntryId {
        match *self {
            Self::Entered(entry)
            | Self::Closed { entry, .. }
            | Self::Passed { entry, .. }
            | Self::Called { entry, .. }
            | Self::Measured { entry, .. }
            | Self::Confirmed(entry)
            | Self::Crowned { entry, .. } => entry,
        }
    }
}

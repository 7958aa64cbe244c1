//! The facts, orders and verdicts of Witness. See [`crate::codec`] before changing one.

use serde::{Deserialize, Serialize};

use super::{Count, Marks, Record, Reservation};
use crate::{Digest, Hotkey, Profile};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fact {
    Fetched {
        hotkey: Hotkey,
        package: Package,
    },
    /// The window's clips are cut and labelled.
    Prepared {
        batch: Digest,
        /// The mean quality of an answer that fits every clip.
        control: f64,
        /// Videos that were drawn, and can never give clips.
        banned: Vec<String>,
    },
    Ran {
        hotkey: Hotkey,
        clip: usize,
        profile: Profile,
        outcome: Outcome,
    },
    /// The mean over one video's clips.
    Graded {
        hotkey: Hotkey,
        video: usize,
        replies: Digest,
        marks: Marks,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Package {
    /// With the hash of its weights.
    Sound(Digest),
    Unreachable(String),
    NoZstd,
    Broken(String),
    /// Ours: the rules allow it, and this evaluator does not run it.
    Unsupported(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    /// With the salted hash of the text and the time that it took.
    Answered(Digest),
    /// This clip scores 0.
    Failed(Failure),
    /// So do all that are left.
    Unloadable(Failure),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Failure {
    Broken(String),
    OutOfMemory,
    OutOfTime,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Order {
    /// The node evaluates, on videos from this catalogue.
    Evaluate(Catalogue),
    /// It only follows.
    Follow,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Catalogue {
    /// Of its list of videos, as it is written.
    pub digest: Digest,
    /// Of their identifiers alone.
    pub identifiers: Digest,
    pub videos: usize,
    pub is_offline: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Opened(Opening),
    Closed(Closing),
    Reserved(Reservation),
    /// A record on chain that the window takes in. It may be this node's own.
    Voted {
        voter: Hotkey,
        miner: Hotkey,
        record: Record,
    },
    /// A hotkey that had left this evaluator's queue commits the same again.
    Readmitted(Hotkey),
    /// Any other submission of a reserved hotkey.
    Ignored(Hotkey),
    Attempted(Hotkey),
    /// The attempt is over, with no result. That consumes nothing.
    Ended {
        hotkey: Hotkey,
        ending: Ending,
    },
    /// This evaluator's result, which goes into its outbox.
    Scored {
        miner: Hotkey,
        record: Record,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Opening {
    pub window: u32,
    /// All reservations and consumptions are cleared first.
    pub is_reset: bool,
    pub king: Option<Hotkey>,
    pub candidates: Vec<Hotkey>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Closing {
    pub window: u32,
    pub count: Count,
    pub king: Option<Hotkey>,
    pub retired: Vec<Hotkey>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    OurFault,
    Restart,
    NewEpoch,
    OutOfTime,
    /// The node may not evaluate it any longer.
    Barred,
    KingUnobtainable(String),
    NoZstd,
    Unsupported(String),
    Unreachable(String),
    Broken(String),
    Duplicate(Hotkey),
}

impl Ending {
    /// Whether the hotkey is out of the queue until it commits again.
    pub fn drops(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Broken(_) | Self::Duplicate(_))
    }
}

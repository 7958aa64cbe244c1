//! The facts, verdicts and jobs of the generators. See [`crate::codec`] before changing one.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Checks, Reward, Rounds};
use crate::{Digest, Hotkey, Time, gas::Lane};

/// The files with which the operator has chosen to challenge and check generators.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    /// Of the certificates that are trusted.
    pub anchors: Digest,
    pub clip: Digest,
    pub prompts: u64,
    /// What the validator generates itself in each round.
    pub own_media: u32,
}

/// A hotkey has at most one challenge in a round.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TaskId {
    pub round: u32,
    pub hotkey: Hotkey,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Tier {
    Low,
    Middle,
    High,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Challenge {
    pub id: TaskId,
    pub lane: Lane,
    pub tier: Tier,
    /// The hash of its text.
    pub prompt: Digest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fact {
    /// `at` is by the validator's clock, as signing times are.
    Drawn {
        round: u32,
        at: Time,
        challenges: Vec<Challenge>,
    },
    /// With the hash of each miner's own name for its task. A challenge that is not here was refused.
    Sent {
        round: u32,
        accepted: Vec<(Hotkey, Digest)>,
    },
    Delivered {
        task: TaskId,
        delivery: Delivery,
    },
    /// A delivery could not be taken in, by our fault.
    Fumbled(TaskId),
    /// `None` for media that the node has lost.
    Aligned {
        batch: u32,
        items: Vec<(TaskId, Option<Alignment>)>,
    },
    Filed {
        shard: u32,
    },
    /// The validator has generated so many items itself.
    Made {
        round: u32,
        items: u32,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Delivery {
    GivenUp(String),
    Undecodable(String),
    Media(Box<Media>),
}

/// What the first four checks measure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Media {
    pub digest: Digest,
    /// Of the frames that CLIP is shown.
    pub glimpses: Digest,
    /// Height, then width.
    pub size: [u32; 2],
    /// A perceptual hash of each of those frames.
    pub hashes: Vec<Digest>,
    /// Or why it has none that holds.
    pub credential: Result<Credential, String>,
    pub at: Time,
}

/// A C2PA manifest that is sound, and whose certificate chains to an anchor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Credential {
    /// The certificate's organisation.
    pub signer: String,
    pub model: Option<String>,
    pub signed_at: Option<Time>,
}

/// What the last two checks measure.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alignment {
    pub embedding: Digest,
    /// Its cosines with its prompt, and with the nearest verified item.
    pub prompt: f64,
    pub nearest: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    /// It has passed the first four checks.
    Received(TaskId),
    Verified {
        task: TaskId,
        price: f64,
    },
    Failed {
        task: TaskId,
        failure: Failure,
    },
    /// It ends with no outcome, since the fault may be ours.
    Excused(TaskId),
    Rewarded(Vec<(Hotkey, Reward)>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Failure {
    Silent,
    GivenUp(String),
    Undecodable(String),
    LooksAlike { task: TaskId, bits: u32 },
    NoCredential(String),
    UnknownSigner(String),
    Undated,
    Stale(Time),
    OffPrompt(f64),
    MeansAlike(f64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Job {
    /// `prompts_used` counts those of all earlier rounds. Of the files spooled so far, only those to `keep` are needed.
    Draw {
        round: u32,
        time: Time,
        hotkeys: Vec<Hotkey>,
        prompts_used: u64,
        keep: Vec<Digest>,
        rules: Rounds,
    },
    Send {
        round: u32,
        challenges: Vec<Challenge>,
    },
    /// Each item is a task, its prompt and its glimpses.
    Align {
        batch: u32,
        items: Vec<(TaskId, Digest, Digest)>,
        embeddings: Vec<Digest>,
        rules: Checks,
    },
    /// Puts verified media in GAS-Station.
    File {
        shard: u32,
        time: Time,
        items: Vec<Item>,
    },
    Make {
        round: u32,
        time: Time,
        items: u32,
        prompts_used: u64,
        rules: Rounds,
    },
}

/// Media that has passed every check.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub challenge: Challenge,
    pub uid: Option<u16>,
    pub media: Media,
}

impl Tier {
    pub const ALL: [Self; 3] = [Self::Low, Self::Middle, Self::High];

    pub fn name(self, lane: Lane) -> &'static str {
        let (image, video) = match self {
            Self::Low => ("1K", "480p"),
            Self::Middle => ("2K", "720p"),
            Self::High => ("4K", "1080p"),
        };
        if lane == Lane::Video { video } else { image }
    }

    pub fn named(name: &str, lane: Lane) -> Option<Self> {
        Self::ALL.into_iter().find(|tier| tier.name(lane).eq_ignore_ascii_case(name.trim()))
    }
}

impl Verdict {
    pub fn task(&self) -> Option<TaskId> {
        match *self {
            Self::Received(task) | Self::Verified { task, .. } | Self::Failed { task, .. } | Self::Excused(task) => {
                Some(task)
            }
            Self::Rewarded(_) => None,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Silent => write!(f, "nothing was delivered in time"),
            Self::GivenUp(reason) => write!(f, "the miner gave up: {reason}"),
            Self::Undecodable(reason) => write!(f, "it is undecodable: {reason}"),
            Self::LooksAlike { task, bits } => {
                write!(f, "it is a duplicate, {bits} bits from an item of round {}", task.round)
            }
            Self::NoCredential(reason) => write!(f, "its C2PA does not hold: {reason}"),
            Self::UnknownSigner(signer) => {
                write!(f, "its signer, {signer:?}, is not among the rules' `generators.checks.signers`")
            }
            Self::Undated => write!(f, "its C2PA does not say when it was signed"),
            Self::Stale(time) => write!(f, "it was signed at {time}, and so not for this challenge"),
            Self::OffPrompt(cosine) => write!(f, "it is off its prompt, with a cosine of {cosine:.3}"),
            Self::MeansAlike(cosine) => write!(f, "it is a duplicate, with a cosine of {cosine:.3} to an earlier item"),
        }
    }
}

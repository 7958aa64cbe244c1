//! The facts and verdicts of GAS. See [`crate::codec`] before changing one.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Lane, Measurement, Window, generators};
use crate::{Block, Digest, Hotkey, Profile, chain::Chain};

/// Names a commitment. Submissions sort in their order of priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Submission {
    pub block: Block,
    pub hotkey: Hotkey,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fact {
    Frozen(Window),
    Fetched { submission: Submission, fetched: Fetched },
    Ran { run: RunId, profile: Profile, outcome: Outcome },
    Generators(generators::Fact),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fetched {
    /// The store works, and has nothing of an allowed size under the key.
    Missing(String),
    Found {
        file_hash: Digest,
        inspection: Inspection,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Inspection {
    Sound {
        name: String,
        lane: Lane,
    },
    /// The miner's fault.
    Broken(String),
    /// Our fault: the rules allow it, and this release cannot run it.
    Unsupported(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RunKind {
    Exam,
    Full,
    /// The king's full run on a new version.
    Defence,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunId {
    pub kind: RunKind,
    pub lane: Lane,
    pub version: u32,
    pub submission: Submission,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Measured {
        measurement: Measurement,
        /// The salted hash of its outputs on each of the window's parts that it covers.
        evidence: Vec<Digest>,
    },
    /// The model cannot be loaded, or gave a logit that is not finite.
    Broken(String),
    OutOfTime,
    OutOfMemory,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Refused {
        submission: Submission,
        refusal: Refusal,
    },
    /// It waits, holding nobody up, for a release that can run it.
    Deferred(Submission),
    Admitted(Submission),
    /// An exam that ended early has fewer `answered` samples than the window.
    ExamFailed {
        submission: Submission,
        wrong: u64,
        answered: u64,
    },
    /// It passed the exam, and is the hotkey's one counted submission.
    Confirmed {
        submission: Submission,
        wrong: u64,
        answered: u64,
    },
    RunFailed {
        submission: Submission,
        kind: RunKind,
        reason: String,
    },
    Scored {
        submission: Submission,
        version: u32,
        score: f64,
    },
    /// Its score is on a version that closed before its turn came.
    Requeued(Submission),
    /// Later results have waited long enough for it, or the host that its miner chose is down.
    SetAside(Submission),
    /// Its turn has come during a defence.
    Held(Submission),
    /// `bar` is the score of the king that it beat, if there was one.
    Crowned {
        submission: Submission,
        lane: Lane,
        score: f64,
        bar: Option<f64>,
    },
    FellShort {
        submission: Submission,
        score: f64,
        bar: f64,
    },
    /// It is the king's own package.
    Rescored {
        submission: Submission,
        lane: Lane,
        score: f64,
    },
    DefenceOpened {
        lane: Lane,
        version: u32,
    },
    Defended {
        lane: Lane,
        score: f64,
    },
    Deposed {
        lane: Lane,
        deposal: Deposal,
    },
    /// The version has had its time, and the next is called for from the same suite.
    Renewed {
        lane: Lane,
        suite: Digest,
    },
    Generators(generators::Verdict),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Refusal {
    Missing(String),
    HashMismatch,
    Copy {
        of: Submission,
    },
    Broken(String),
    HotkeyUsed,
    QueueFull,
    /// We were stuck on it when the hotkey committed again.
    Superseded,
    Deregistered,
    /// The hotkey was swapped before the exam was passed.
    Swapped,
    Blocked,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Deposal {
    RunFailed(String),
    OutOfTime,
    Deregistered,
    Blocked,
    /// An earlier commitment of its package has come out of its timelock.
    Copy,
}

impl Fetched {
    pub fn sound_package(&self) -> Option<Digest> {
        if let Self::Found { file_hash, inspection: Inspection::Sound { .. } } = self { Some(*file_hash) } else { None }
    }
}

impl Verdict {
    /// `None` for a verdict on a lane or a generator.
    pub fn submission(&self) -> Option<Submission> {
        match *self {
            Self::Refused { submission, .. }
            | Self::Deferred(submission)
            | Self::Admitted(submission)
            | Self::ExamFailed { submission, .. }
            | Self::Confirmed { submission, .. }
            | Self::RunFailed { submission, .. }
            | Self::Scored { submission, .. }
            | Self::Requeued(submission)
            | Self::SetAside(submission)
            | Self::Held(submission)
            | Self::Crowned { submission, .. }
            | Self::FellShort { submission, .. }
            | Self::Rescored { submission, .. } => Some(submission),
            Self::DefenceOpened { .. }
            | Self::Defended { .. }
            | Self::Deposed { .. }
            | Self::Renewed { .. }
            | Self::Generators(_) => None,
        }
    }
}

impl Submission {
    /// The hotkey that stands for it now, after any swaps.
    pub fn heir(&self, chain: &Chain) -> Hotkey {
        chain.heir(self.hotkey, self.block)
    }
}

impl fmt::Display for Submission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.hotkey, self.block)
    }
}

impl fmt::Display for RunKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Exam => "exam",
            Self::Full => "full",
            Self::Defence => "defence",
        })
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/v{}/{}", self.kind, self.lane, self.version, self.submission)
    }
}

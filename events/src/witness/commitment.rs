//! What goes on chain: a miner's submission, and an evaluator's record of a result.

use std::fmt;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Marks, canonical};
use crate::{Digest, Uid};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Commitment {
    Submission(Submission),
    Record(Record),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    pub manifest: Digest,
    /// The hash of the miner's TLS certificate.
    pub certificate: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub window: u32,
    pub uid: Uid,
    pub challenge: Digest,
    pub policy: Policy,
    pub report: Digest,
    pub own: Scores,
    /// The same evaluator's, on the same clips.
    pub king: Scores,
    pub flags: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Baseline,
    Final,
    /// The evaluation was stopped early, and its scores are upper bounds.
    Bound,
}

/// In 65,535ths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scores {
    pub quality: u16,
    pub reward: u16,
}

/// The start of a hash of the way in which scores are made.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Policy(pub [u8; 12]);

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (taken, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*taken)
}

impl Commitment {
    pub fn parse(text: &[u8]) -> Option<Self> {
        let (prefix, body) = text.split_first_chunk()?;
        let body = BASE64.decode(body).ok()?;
        let bytes = &mut body.as_slice();
        let scores = |bytes: &mut &[u8]| {
            Some(Scores { quality: u16::from_be_bytes(take(bytes)?), reward: u16::from_be_bytes(take(bytes)?) })
        };
        let commitment = match prefix {
            b"wm2|" => {
                Self::Submission(Submission { manifest: Digest(take(bytes)?), certificate: Digest(take(bytes)?) })
            }
            b"wr2|" => {
                let record = Record {
                    window: u32::from_be_bytes(take(bytes)?),
                    uid: Uid(u16::from_be_bytes(take(bytes)?)),
                    challenge: Digest(take(bytes)?),
                    policy: Policy(take(bytes)?),
                    report: Digest(take(bytes)?),
                    own: scores(bytes)?,
                    king: scores(bytes)?,
                    flags: u8::from_be_bytes(take(bytes)?),
                };
                record.is_well_formed().then_some(Self::Record(record))?
            }
            _ => return None,
        };
        bytes.is_empty().then_some(commitment)
    }
}

impl Submission {
    /// What records call it.
    pub fn challenge(&self, hotkey: &impl ToString) -> Digest {
        canonical::hash(
            &json!({"schema": "witness-challenge-2", "hotkey": hotkey.to_string(), "manifest": self.manifest}),
        )
    }
}

impl Record {
    const CONTROLS_OK: u8 = 1;
    const REJECTED: u8 = 2;
    const BASELINE: u8 = 4;
    const EARLY_STOP: u8 = 8;

    fn is_well_formed(&self) -> bool {
        [self.own, self.king].iter().all(|scores| scores.reward <= scores.quality)
            && (self.flags < Self::EARLY_STOP || self.flags == Kind::Bound.flags())
            && !(self.is_rejection() && self.own != Scores::default())
    }

    pub fn kind(&self) -> Kind {
        match self.flags {
            flags if flags & Self::BASELINE != 0 => Kind::Baseline,
            flags if flags & Self::EARLY_STOP != 0 => Kind::Bound,
            _ => Kind::Final,
        }
    }

    pub fn has_passed_controls(&self) -> bool {
        self.flags & Self::CONTROLS_OK != 0
    }

    pub fn is_rejection(&self) -> bool {
        self.flags & Self::REJECTED != 0
    }
}

impl Kind {
    pub fn flags(self) -> u8 {
        Record::CONTROLS_OK
            | match self {
                Self::Baseline => Record::BASELINE,
                Self::Final => 0,
                Self::Bound => Record::EARLY_STOP,
            }
    }
}

impl Scores {
    pub const WHOLE: u16 = u16::MAX;

    pub fn nearest(marks: Marks) -> Self {
        Self::of(marks, |units| (units + 0.5).floor())
    }

    pub fn upward(marks: Marks) -> Self {
        Self::of(marks, f64::ceil)
    }

    fn of(Marks { quality, reward }: Marks, round: fn(f64) -> f64) -> Self {
        let [quality, reward] = [quality, reward].map(|value| round(value * f64::from(Self::WHOLE)) as u16);
        Self { quality, reward }
    }

    pub fn marks(self) -> Marks {
        let [quality, reward] = [self.quality, self.reward].map(|units| f64::from(units) / f64::from(Self::WHOLE));
        Marks { quality, reward }
    }
}

impl Policy {
    pub(super) fn of(digest: &Digest) -> Self {
        Self(digest.0.first_chunk().copied().unwrap_or_default())
    }
}

impl From<Policy> for String {
    fn from(policy: Policy) -> Self {
        hex::encode(policy.0)
    }
}

impl TryFrom<String> for Policy {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        hex::FromHex::from_hex(text).map(Self).map_err(|_| "a policy's prefix is 24 hex digits")
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&String::from(*self))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Baseline => "baseline",
            Self::Final => "final",
            Self::Bound => "upper bound",
        })
    }
}

impl fmt::Display for Submission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "wm2|{}", BASE64.encode([self.manifest.0, self.certificate.0].as_flattened()))
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scores = [self.own.quality, self.own.reward, self.king.quality, self.king.reward].map(u16::to_be_bytes);
        let (window, uid) = (self.window.to_be_bytes(), self.uid.0.to_be_bytes());
        let fields = [
            &window[..],
            &uid,
            &self.challenge.0,
            &self.policy.0,
            &self.report.0,
            scores.as_flattened(),
            &[self.flags],
        ];
        write!(f, "wr2|{}", BASE64.encode(fields.concat()))
    }
}

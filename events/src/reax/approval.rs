//! The subnet owner's signed word that an entry may be paid.

use ed25519_dalek::{Signer, SigningKey};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{ENGINES, GENERALIST, Image, Revision, commitment::is_hex};
use crate::{Digest, Hotkey, Seconds, Signature, Time};

pub const MAX_FILE_BYTES: usize = 4 << 20;
const MAX_TEXT_CHARS: usize = 256;
/// The signer's clock may be this far ahead of the chain's.
const SKEW: Seconds = Seconds(600);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    pub payload: Award,
    signature: String,
}

/// The fields are in the order in which they are signed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Award {
    pub approved_at: Time,
    #[serde(deserialize_with = "Option::deserialize")]
    pub expires_at: Option<Time>,
    pub hotkey: String,
    pub submission_id: String,
    pub track_id: String,
}

/// What an approval is for.
#[derive(Clone, Debug, PartialEq)]
pub enum Submission {
    Model(Revision),
    Engine(Image),
}

impl Submission {
    pub fn award(&self, hotkey: Hotkey, approved_at: Time, expires_at: Option<Time>) -> Award {
        let (track, submission_id) = match self {
            Self::Model(model) => (GENERALIST, model.to_string()),
            Self::Engine(image) => (ENGINES, image.submission_id()),
        };
        Award { approved_at, expires_at, hotkey: hotkey.to_string(), submission_id, track_id: track.into() }
    }
}

impl std::str::FromStr for Submission {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.contains("@sha256:") { text.parse().map(Self::Engine) } else { text.parse().map(Self::Model) }
    }
}

impl Award {
    pub fn message(&self) -> String {
        let escape = |c: char| match c {
            '\0'..='~' => c.to_string(),
            _ => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
        };
        let payload: String = serde_json::to_string(self).unwrap_or_default().chars().map(escape).collect();
        format!("reax-award-approval/1\n{payload}")
    }

    /// With an Ed25519 seed.
    pub fn sign(self, seed: &[u8; 32]) -> Approval {
        let signature = SigningKey::from_bytes(seed).sign(self.message().as_bytes());
        Approval { payload: self, signature: hex::encode(signature.to_bytes()) }
    }

    pub fn is_for(&self, track: &str, hotkey: &str, submission: &str) -> bool {
        (&*self.track_id, &*self.hotkey, &*self.submission_id) == (track, hotkey, submission)
    }

    pub fn holds_at(&self, now: Time) -> bool {
        self.approved_at <= now + SKEW && self.expires_at.is_none_or(|end| now < end)
    }
}

impl Approval {
    pub fn public_key(seed: &[u8; 32]) -> Digest {
        Digest(SigningKey::from_bytes(seed).verifying_key().to_bytes())
    }

    pub fn is_signed_by(&self, key: &Digest) -> bool {
        let Award { hotkey, submission_id, track_id, .. } = &self.payload;
        [hotkey, submission_id, track_id].iter().all(|text| (1..=MAX_TEXT_CHARS).contains(&text.chars().count()))
            && is_hex(&self.signature, 128)
            && hex::FromHex::from_hex(&self.signature)
                .is_ok_and(|bytes| Signature::Ed25519(bytes).is_by(&Hotkey(key.0), self.payload.message().as_bytes()))
    }

    /// Each entry of an `approvals.json`, or `None` for one that is not of the form. The whole is
    /// `None` for a file that is not.
    pub fn entries(file: &[u8]) -> Option<Vec<Option<Self>>> {
        let file: Value = serde_json::from_slice(file).ok().filter(|_| file.len() <= MAX_FILE_BYTES)?;
        let entries = file.get("approvals")?.as_array().filter(|_| file.get("version") == Some(&json!(1)))?;
        let is_object = |entry: &Value| entry.get("payload").is_some_and(Value::is_object);
        Some(entries.iter().map(|entry| Self::deserialize(entry).ok().filter(|_| is_object(entry))).collect())
    }

    /// A bad entry is skipped, and a bad file approves nothing.
    pub fn valid_in(file: &[u8], key: &Digest) -> Vec<Self> {
        Self::entries(file).into_iter().flatten().flatten().filter(|approval| approval.is_signed_by(key)).collect()
    }

    pub fn file(approvals: &[Self]) -> String {
        format!("{:#}\n", json!({"version": 1, "approvals": approvals}))
    }
}

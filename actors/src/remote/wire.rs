//! What a node and its remote workers say to each other.

use anyhow::{Context, Result};
use bytes::Bytes;
use ed25519_dalek::{Signer, SigningKey};
use regnal_events::{Digest, Hardware, Hotkey, Signature, codec, workers::WorkerKey};
use regnal_storage::{
    DataDir,
    durable::{self, Access},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::worker::{Answer, Order};

pub const JOBS: &str = "regnal.jobs";
pub const RESULTS: &str = "regnal.results";
pub const BEATS: &str = "regnal.beats";
pub const FILES: &str = "regnal.files";
/// Of a file, in one reply. A broker takes 1 MiB unless it is told otherwise.
pub const CHUNK_BYTES: u64 = 512 << 10;
/// Changes with anything in this file, so that two releases never misread each other.
const CONTEXT: &[u8] = b"regnal-worker/1";

/// Runs on the same samples. Its name is its hash, so a task that comes twice is one task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    /// They name no path of the node's.
    pub orders: Vec<Order>,
    pub files: Vec<(Place, Digest)>,
}

/// Where a worker puts a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Place {
    Evidence,
    Package,
    /// At that path, in the folder with that key.
    Model(Digest, String),
}

/// Sent every second.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Beat {
    pub hardware: Hardware,
    pub engine_revision: u32,
    /// Those that it is fetching for, running, or reporting on.
    pub tasks: Vec<Digest>,
    /// The start of the hash of each of the models' files that it used last.
    pub holds: Vec<u64>,
    /// Since it started.
    pub samples: u64,
    pub busy_ms: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub task: Digest,
    /// One for each order. An error is the worker's own.
    pub answers: Result<Vec<Answer>, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Want {
    pub task: Digest,
    pub what: What,
    pub offset: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum What {
    /// Only whether the task is still this worker's.
    Nothing,
    File(Digest),
    /// Of the task's manifest, each behind its length.
    Samples(Vec<u32>),
}

/// A reply begins with one of these, and a chunk's bytes follow.
#[derive(Debug, Serialize, Deserialize)]
pub enum Given {
    Gone,
    Failed(String),
    Chunk { size: u64 },
}

pub struct Key(SigningKey);

impl Task {
    pub fn id(&self) -> Digest {
        Digest::of(codec::encode(self))
    }
}

impl Given {
    pub fn with(&self, chunk: &[u8]) -> Bytes {
        let head = codec::encode(self);
        [&(head.len() as u64).to_le_bytes(), head.as_slice(), chunk].concat().into()
    }

    pub fn read(mut reply: Bytes) -> Result<(Self, Bytes)> {
        let mut rest = reply.as_ref();
        let head = crate::worker::receive(&mut rest)?;
        Ok((head, reply.split_off(reply.len() - rest.len())))
    }
}

fn covered(subject: &str, body: &[u8]) -> Digest {
    Digest::of_parts(&[CONTEXT, subject.as_bytes(), body])
}

impl Key {
    pub fn from_seed(seed: Digest) -> Self {
        Self(SigningKey::from_bytes(&seed.0))
    }

    /// It is made if it does not exist.
    pub fn open(data: &DataDir) -> Result<Self> {
        let path = &data.root().join("key");
        if !path.exists() {
            // The cache deletes files, so it must never be among someone's own.
            data.create_empty().context("give the worker a --data of its own")?;
            durable::write(path, format!("{}\n", crate::entropy()).as_bytes(), Access::Owner)?;
        }
        let seed = crate::read_token(path)?.parse().ok();
        seed.map(Self::from_seed)
            .with_context(|| format!("{} must hold 64 hex digits; delete it for a new key", path.display()))
    }

    pub fn public(&self) -> WorkerKey {
        WorkerKey(Digest(self.0.verifying_key().to_bytes()))
    }

    /// The public key, the signature and the message.
    pub fn seal(&self, subject: &str, message: &impl Serialize) -> Bytes {
        let body = codec::encode(message);
        [&self.public().0.0[..], &self.0.sign(&covered(subject, &body).0).to_bytes(), &body].concat().into()
    }
}

/// `None` unless it is signed by the key that it names.
pub fn unseal<T: DeserializeOwned>(subject: &str, sealed: &[u8]) -> Option<(WorkerKey, T)> {
    let (key, rest) = sealed.split_first_chunk()?;
    let (signature, body) = rest.split_first_chunk()?;
    Signature::Ed25519(*signature).is_by(&Hotkey(*key), &covered(subject, body).0).then_some(())?;
    Some((WorkerKey(Digest(*key)), codec::decode(body).ok()?))
}

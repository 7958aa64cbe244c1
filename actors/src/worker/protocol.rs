//! What a worker and its child say to each other: encoded values, each behind its length.

use std::{
    io::{Read, Write},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Result, ensure};
use regnal_engine::{Fault, Progress, Told, language::Refusal};
use regnal_events::{
    Digest, Hardware, Profile, codec,
    gas::{Lane, Limits, Output, RunKind},
    reax, witness,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    Bounds, Confinement, Viewing,
    aligning::{Aligned, Showing},
    language::{Finding, Inquiry},
    probe::Targets,
};

const MAX_MESSAGE_BYTES: u64 = 1 << 30;

/// The first message to a child.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Setup {
    pub duty: Duty,
    pub bounds: Bounds,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Duty {
    /// Take orders for one window's samples, until the input closes.
    Run {
        device: String,
        data: PathBuf,
        manifest: Digest,
        suite: PathBuf,
        lane: Lane,
    },
    /// Keep these models loaded, and classify each batch that is given, until the input closes.
    Classify {
        device: String,
        cache: PathBuf,
        packages: Vec<PathBuf>,
        lane: Lane,
    },
    /// Do errands, until the input closes.
    Transcode,
    Align(Box<Showing>),
    Inspect {
        path: PathBuf,
        label: String,
        limits: Limits,
    },
    /// Run one language model, which has the device to itself.
    Answer {
        device: String,
        data: PathBuf,
        run: Box<reax::Run>,
    },
    /// Load a model, and answer each clip that is shown, until the input closes.
    Watch {
        device: String,
        cache: PathBuf,
        model: PathBuf,
        rules: witness::Running,
    },
    /// Keep a language model loaded, and read each batch of questions, until the input closes.
    Decide {
        device: String,
        cache: PathBuf,
        model: PathBuf,
        rules: reax::Running,
    },
    /// Read an image's layer, which follows in chunks.
    ListLayer {
        most_bytes: u64,
        most_files: usize,
    },
    /// Say what a device is.
    Survey {
        device: String,
        cache: PathBuf,
    },
    Inquire(Inquiry),
    Probe(Targets),
}

/// One run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    Detect(Detection),
    Answer(reax::Run),
    Watch(Viewing),
}

/// A detector on a window's samples. Files are named by hash, and the child checks them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Detection {
    pub manifest: Digest,
    pub lane: Lane,
    /// Where the suite file is now. The manifest's paths are relative to it.
    pub suite: PathBuf,
    pub kind: RunKind,
    pub file_hash: Digest,
    pub time_limit: Duration,
    pub tolerated: Option<u64>,
    /// For a shard, its samples. All orders of a pass have the same.
    pub only: Option<Vec<u32>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Answer {
    pub profile: Profile,
    pub outputs: Result<Outputs, Fault>,
    /// Of the device's time, where shards must add that up.
    pub spent: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Outputs {
    Samples(Vec<Output>),
    Letters(reax::Letters),
    Text {
        text: String,
        elapsed: Duration,
    },
    /// The model failed before it was shown anything.
    Unloadable(Fault),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Reply {
    /// Always the first.
    Confined(Confinement),
    Inspected(Result<(String, Lane), Fault>),
    Found(Result<Finding, Refusal>),
    /// What the child could do that it should not.
    Probed(Vec<String>),
    Surveyed(Result<Hardware, Fault>),
    Progress(Progress),
    /// For watching, in turn: the device is open, the model is loaded, and a clip is answered.
    Opened(Result<Profile, Fault>),
    Loaded(Result<(), Fault>),
    Said(Result<String, Fault>),
    Aligned(Result<Aligned, String>),
    Decided(Result<reax::Letters, Fault>),
    Listed(Result<super::Listed, String>),
    Classified(Result<Vec<Told>, Fault>),
    /// For one order, in turn. An error means that the run could not begin, by our fault.
    Done(Result<Answer, String>),
}

impl Answer {
    pub fn new(profile: Profile, outputs: Result<Outputs, Fault>) -> Self {
        Self { profile, outputs, spent: Duration::ZERO }
    }
}

impl Order {
    pub fn shares_samples_with(&self, other: &Self) -> bool {
        let (Self::Detect(a), Self::Detect(b)) = (self, other) else { return false };
        a.manifest == b.manifest && (a.kind == RunKind::Exam) == (b.kind == RunKind::Exam)
    }
}

pub(super) fn send(to: impl Write, message: &impl Serialize) -> Result<()> {
    send_bytes(to, &codec::encode(message))
}

/// Media goes as it is, which is much quicker than a value at a time.
pub(crate) fn send_bytes(mut to: impl Write, body: &[u8]) -> Result<()> {
    to.write_all(&(body.len() as u64).to_le_bytes())?;
    to.write_all(body)?;
    Ok(to.flush()?)
}

pub(crate) fn receive<T: DeserializeOwned>(from: impl Read) -> Result<T> {
    Ok(codec::decode(&receive_bytes(from)?)?)
}

pub(crate) fn receive_bytes(mut from: impl Read) -> Result<Vec<u8>> {
    let mut length = [0; 8];
    from.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    ensure!(length <= MAX_MESSAGE_BYTES, "a message of {length} bytes is past the limit");
    let mut body = vec![0; length as usize];
    from.read_exact(&mut body)?;
    Ok(body)
}

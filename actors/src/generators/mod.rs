//! The generators of GAS: a validator's challenges and checks, and a miner that answers them.

pub mod callback;
mod certificate;
pub mod credentials;
pub mod epistula;
mod jobs;
pub mod miner;
pub mod miners;
mod providers;
pub mod sketch;

use std::{collections::BTreeMap, fs, path::Path, sync::Mutex};

use anyhow::{Context, Result, ensure};
use regnal_config::Generators;
use regnal_engine::{
    Fault, clip,
    media::{Errand, Glimpsed, Transcoder},
};
use regnal_events::{
    Digest, Hotkey, Time, codec,
    gas::{
        Lane,
        generators::{Delivery, Media, TaskId, Terms, Tier},
    },
};
use regnal_storage::{Files, durable};

pub(crate) use self::jobs::work;
use self::miners::Miners;
pub use self::{certificate::Certificate, providers::Providers};
use crate::{
    competition::tidy,
    worker::{Sandbox, Transcoders},
};

const MAX_PROMPTS_BYTES: u64 = 256 << 20;
const MAX_PROMPT_BYTES: usize = 8000;

/// What a generator is asked for.
#[derive(Clone, Debug)]
pub struct Wish {
    pub prompt: String,
    pub lane: Lane,
    pub tier: Tier,
}

/// All that a node has for challenging generators.
pub struct Challenger {
    pub terms: Terms,
    config: Generators,
    validator: Hotkey,
    prompts: Vec<String>,
    anchors: String,
    /// Of the squares that its CLIP sees.
    side: u32,
    providers: Option<Providers>,
    miners: Box<dyn Miners>,
    helpers: Transcoders,
    /// Challenges that the log may not yet show as sent, each with the hash of its name once its miner has answered.
    sent: Mutex<BTreeMap<TaskId, Option<Digest>>>,
}

pub fn clock() -> Time {
    Time(epistula::now_ms() / 1000)
}

/// One on each line. Each counts once.
pub fn read_prompts(path: &Path) -> Result<Vec<String>> {
    let read = || {
        ensure!(path.metadata()?.len() <= MAX_PROMPTS_BYTES, "it is larger than {} MiB", MAX_PROMPTS_BYTES >> 20);
        let (text, mut seen) =
            (fs::read_to_string(path).context("save it as UTF-8")?, std::collections::BTreeSet::new());
        let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']).map(str::trim);
        let prompts = Vec::from_iter(lines.filter(|line| !line.is_empty() && seen.insert(*line)).map(String::from));
        ensure!(!prompts.is_empty(), "it has no prompts; write one on each line");
        ensure!(
            prompts.iter().all(|prompt| prompt.len() <= MAX_PROMPT_BYTES),
            "a line has more than {MAX_PROMPT_BYTES} bytes"
        );
        Ok(prompts)
    };
    read().with_context(|| format!("the prompts in {}", path.display()))
}

impl Challenger {
    pub fn open(
        config: &Generators,
        anchors: String,
        validator: Hotkey,
        sandbox: &Sandbox,
        miners: Box<dyn Miners>,
    ) -> Result<Self> {
        let hash = |name| Ok(regnal_storage::hash_of(fs::File::open(config.clip.join(name))?)?);
        let files = clip::FILES.iter().map(hash).collect::<Result<Vec<_>>>();
        let files =
            files.with_context(|| format!("`generators.clip` must be a folder with {}", clip::FILES.join(", ")))?;
        let prompts = read_prompts(&config.prompts)?;
        [Lane::Image, Lane::Video]
            .iter()
            .try_for_each(|lane| durable::create_dir(&config.station.join(lane.as_str())))?;
        Ok(Self {
            terms: Terms {
                anchors: Digest::of(&anchors),
                clip: Digest::of(codec::encode(&files)),
                prompts: prompts.len() as u64,
                own_media: config.own_media,
            },
            side: clip::side(&config.clip)?,
            providers: config.providers.as_deref().map(Providers::read).transpose()?,
            helpers: sandbox.transcoders(),
            config: config.clone(),
            validator,
            prompts,
            anchors,
            miners,
            sent: Mutex::default(),
        })
    }

    /// The inner error says why it is undecodable.
    fn glimpse(&self, lane: Lane, media: &[u8]) -> Result<Result<(Glimpsed, Vec<u8>), String>> {
        match self.helpers.transcode(&Errand::Glimpse(lane, self.side), media).map(<[Vec<u8>; 2]>::try_from) {
            Ok(Ok([glimpsed, squares])) => Ok(Ok((codec::decode(&glimpsed)?, squares))),
            Ok(Err(_)) => anyhow::bail!("a helper gave another answer"),
            Err(Fault::Broken(reason)) => Ok(Err(tidy(&reason))),
            Err(fault) => Err(fault.into()),
        }
    }

    /// Measures all that the first four checks need. Media with a credential is then in the spool.
    fn examine(&self, spool: &Files, lane: Lane, media: &[u8], at: Time) -> Result<Delivery> {
        let (Glimpsed { size, hashes }, squares) = match self.glimpse(lane, media)? {
            Ok(glimpse) => glimpse,
            Err(reason) => return Ok(Delivery::Undecodable(reason)),
        };
        let credential = self.helpers.provenance(media, &self.anchors)?.credential;
        let keep = |bytes: &[u8]| if credential.is_ok() { spool.put(bytes) } else { Ok(Digest::of(bytes)) };
        let (digest, glimpses) = (keep(media)?, keep(&squares)?);
        Ok(Delivery::Media(Media { digest, glimpses, size, hashes, credential, at }.into()))
    }
}

//! What an evaluator of Witness needs: a catalogue of videos, and a way to label and judge their clips.

use std::{
    fs,
    path::{Path, PathBuf},
};

use regnal_events::{
    Digest,
    witness::{self, canonical, evaluation::labels::Label, identifiers_digest},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use crate::{Error, Store, file, node::is_loopback};

/// A thousand videos take a quarter of a megabyte, or a hundred times that with their facts.
const MAX_CATALOGUE_BYTES: u64 = 256 << 20;
const MAX_VIDEO_BYTES: u64 = 16 << 30;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EvaluatorFile {
    pub catalogue: PathBuf,
    /// A video is at `IDENTIFIER/FILE` below it.
    #[serde(default = "archive")]
    pub videos: Store,
    pub backend: Backend,
    /// Where replies are kept, and looked up.
    pub replies: Option<PathBuf>,
    pub judge: Option<Service>,
    pub speech: Option<Service>,
    pub sound: Option<Service>,
    pub spending: Option<Spending>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    OpenAi,
    Recorded,
    Offline,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Service {
    pub url: Url,
    pub key_file: Option<PathBuf>,
    /// Only for speech. The judge's is in the rules.
    pub model: Option<String>,
    #[serde(default = "Service::timeout_seconds")]
    pub timeout_seconds: f64,
}

/// All in one currency. Prices are for a million tokens.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spending {
    pub daily_cap: f64,
    pub input_price: f64,
    pub output_price: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listing {
    pub identifier: String,
    pub file: String,
    pub size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<Digest>,
    /// Of a generated video.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub facts: Option<Vec<Label>>,
}

pub struct Catalogue {
    pub summary: witness::Catalogue,
    /// In the order of their identifiers.
    pub videos: Vec<Listing>,
}

fn archive() -> Store {
    "https://archive.org/download".parse().expect("it is a URL")
}

impl Service {
    fn timeout_seconds() -> f64 {
        180.0
    }

    fn check(&self, table: &str) -> Result<(), String> {
        if !(0.1..=900.0).contains(&self.timeout_seconds) {
            return Err(format!("`{table}.timeout_seconds` must lie between 0.1 and 900"));
        }
        if self.model.is_some() != (table == "speech") {
            return Err(
                "[speech] needs a `model`, and no other table takes one; the judge's is the rule `judge.model`".into(),
            );
        }
        match self.url.scheme() {
            "https" => Ok(()),
            "http" if self.key_file.is_none() || is_loopback(&self.url) => Ok(()),
            _ => Err(format!("`{table}.url` must begin with https://, or else anyone on the way could read its key")),
        }
    }
}

impl EvaluatorFile {
    pub fn read(path: &Path) -> Result<Self, Error> {
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
            return Err(file::at(
                path,
                "give the evaluator's TOML file, which names its catalogue: see docs/witness-operating.md",
            ));
        }
        let mut own: Self = file::read(path)?;
        let keys = [&mut own.judge, &mut own.speech, &mut own.sound]
            .into_iter()
            .flatten()
            .map(|service| &mut service.key_file);
        let folder = if let Store::Folder(folder) = &mut own.videos { Some(folder) } else { None };
        keys.chain([&mut own.replies])
            .flatten()
            .chain(folder)
            .chain([&mut own.catalogue])
            .for_each(|inner| file::resolve(inner, path));
        own.check().map_err(|problem| file::at(path, problem))?;
        Ok(own)
    }

    fn check(&self) -> Result<(), String> {
        if matches!(self.videos, Store::S3 { .. }) {
            return Err("`videos` is a folder or https://HOST/PATH".into());
        }
        if self.backend == Backend::Recorded && !self.replies.as_ref().is_some_and(|replies| replies.is_dir()) {
            return Err("the backend `recorded` needs `replies`: a folder that the backend `openai` has filled".into());
        }
        if self.backend != Backend::OpenAi {
            return Ok(());
        }
        for (table, service) in [("judge", &self.judge), ("speech", &self.speech), ("sound", &self.sound)] {
            service.as_ref().ok_or(format!("the backend `openai` needs a [{table}], with its `url`"))?.check(table)?;
        }
        let is_sound =
            |it: &Spending| [it.daily_cap, it.input_price, it.output_price].iter().all(|sum| (0.0..1e9).contains(sum));
        self.spending.filter(is_sound).map(drop).ok_or("the backend `openai` needs [spending], with a `daily_cap`, an `input_price` and an `output_price` of at least 0".into())
    }

    pub fn catalogue(&self) -> Result<Catalogue, Error> {
        self.read_catalogue().map_err(|problem| file::at(&self.catalogue, problem))
    }

    fn read_catalogue(&self) -> Result<Catalogue, Box<dyn std::error::Error>> {
        if fs::metadata(&self.catalogue)?.len() > MAX_CATALOGUE_BYTES {
            Err("it is larger than 256 MiB; list fewer videos")?;
        }
        let file: Value = serde_json::from_str(fs::read_to_string(&self.catalogue)?.trim_start_matches('\u{feff}'))?;
        let listed = file["videos"].as_array().filter(|_| file["schema_version"] == Catalogue::SCHEMA);
        let listed = listed
            .ok_or(format!("a catalogue has the `schema_version` {}, and a list of `videos`", Catalogue::SCHEMA))?;
        let read = |(number, video)| Listing::deserialize(video).map_err(|error| format!("video {number}: {error}"));
        let (mut videos, is_offline) =
            ((1..).zip(listed).map(read).collect::<Result<Vec<_>, _>>()?, self.backend == Backend::Offline);
        videos.sort_by(|a, b| a.identifier.cmp(&b.identifier));
        if let Some([twice, _]) = videos.windows(2).find(|pair| pair[0].identifier == pair[1].identifier) {
            Err(format!("{:?} is listed twice; remove one", twice.identifier))?;
        }
        for video @ Listing { identifier, size, facts, .. } in &videos {
            if video.path().any(|part| ["", ".", ".."].contains(&part)) || !(1..=MAX_VIDEO_BYTES).contains(size) {
                Err(format!("{identifier:?} needs a plain relative `file`, and a `size` of at most 16 GiB"))?;
            }
            if is_offline && facts.is_none() {
                Err(format!(
                    "{identifier:?} has no `facts`, which the backend `offline` needs; `regnal witness videos` makes such videos"
                ))?;
            }
            facts
                .iter()
                .flatten()
                .try_for_each(|fact| fact.claim.validate(f64::MAX))
                .map_err(|unfit| format!("in {identifier:?}, {unfit}"))?;
        }
        let identifiers = identifiers_digest(&Vec::from_iter(videos.iter().map(|video| video.identifier.clone())));
        Ok(Catalogue {
            summary: witness::Catalogue {
                digest: canonical::hash(listed),
                identifiers,
                videos: videos.len(),
                is_offline,
            },
            videos,
        })
    }
}

impl Catalogue {
    pub const SCHEMA: &str = "witness-catalogue-2";
}

impl Listing {
    pub fn path(&self) -> impl Iterator<Item = &str> {
        self.identifier.split('/').chain(self.file.split('/'))
    }
}

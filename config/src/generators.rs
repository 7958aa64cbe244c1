//! What a validator needs to challenge generators, and the services that anyone generates with.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use regnal_events::gas::Lane;
use serde::Deserialize;
use serde_json::{Map, Value};
use url::Url;

use crate::{Error, Service, file, is_loopback};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Generators {
    pub listen: Option<SocketAddr>,
    /// Where miners reach `listen`.
    pub url: Option<Url>,
    pub prompts: PathBuf,
    /// A PEM file, or a folder of them.
    pub anchors: Option<PathBuf>,
    pub clip: PathBuf,
    pub station: PathBuf,
    pub providers: Option<PathBuf>,
    #[serde(default)]
    pub own_media: u32,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProvidersFile {
    pub daily_cap: f64,
    pub provider: Vec<Provider>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Provider {
    pub api: Api,
    #[serde(default = "image")]
    pub lane: Lane,
    pub model: String,
    /// The most that one request can cost.
    pub price: f64,
    pub key_file: Option<PathBuf>,
    pub url: Option<Url>,
    /// Laid over the fields of each request.
    #[serde(default)]
    pub options: Map<String, Value>,
    #[serde(default = "Provider::poll_seconds")]
    pub poll_seconds: f64,
    /// For a sketch: the folder that `regnal generator certificate` made.
    pub certificate: Option<PathBuf>,
    #[serde(default)]
    pub conduct: Conduct,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    OpenAi,
    OpenRouter,
    Stability,
    Runway,
    /// Drawn here, for demos and private networks.
    Sketch,
}

/// How a sketching miner behaves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Conduct {
    #[default]
    Honest,
    /// Honest, and with a camera's grain, which the demo's detectors take for real.
    Subtle,
    Duplicating,
    Unsigned,
    Stale,
    OffPrompt,
    Silent,
}

fn image() -> Lane {
    Lane::Image
}

impl Generators {
    pub(crate) fn resolve(&mut self, file: &Path) {
        let paths = [&mut self.anchors, &mut self.providers].into_iter().flatten();
        paths.chain([&mut self.prompts, &mut self.clip, &mut self.station]).for_each(|path| file::resolve(path, file));
    }

    pub(crate) fn check(&self, is_scenario: bool) -> Result<(), String> {
        let is_web = self.url.as_ref().is_some_and(|url| ["http", "https"].contains(&url.scheme()));
        if is_scenario && (self.listen.is_some() || self.url.is_some() || self.anchors.is_some()) {
            return Err("a scenario's [generators] has no `listen`, `url` or `anchors`".into());
        }
        if !(is_scenario || (is_web && self.listen.is_some() && self.anchors.is_some())) {
            return Err(
                "[generators] needs `listen`, `anchors`, and the http:// or https:// `url` at which miners reach it"
                    .into(),
            );
        }
        if self.providers.is_some() != (self.own_media > 0) || self.own_media > 50 {
            return Err("under [generators], give both `providers` and an `own_media` of 1 to 50, or neither".into());
        }
        Ok(())
    }
}

impl Provider {
    fn poll_seconds() -> f64 {
        5.0
    }

    pub fn service(&self) -> Service {
        let usual = match self.api {
            Api::OpenAi => "https://api.openai.com/v1",
            Api::OpenRouter => "https://openrouter.ai/api/v1",
            Api::Stability => "https://api.stability.ai/v2beta",
            Api::Runway => "https://api.dev.runwayml.com/v1",
            Api::Sketch => "https://localhost",
        };
        let url = self.url.clone().unwrap_or_else(|| usual.parse().expect("it is a URL"));
        Service { url, key_file: self.key_file.clone(), model: None, timeout_seconds: 300.0 }
    }

    fn check(&self) -> Result<(), &'static str> {
        let (url, is_sketch) = (self.service().url, self.api == Api::Sketch);
        let faults = [
            (self.lane == Lane::Audio, "`lane` is image or video"),
            (
                self.lane == Lane::Video && [Api::OpenAi, Api::Stability].contains(&self.api),
                "this API makes no video; use openrouter or runway",
            ),
            (
                !(0.0..1e6).contains(&self.price) || (self.price == 0.0 && !is_sketch),
                "`price` must be above 0, or the cap would not hold",
            ),
            (!(0.01..=60.0).contains(&self.poll_seconds), "`poll_seconds` must lie between 0.01 and 60"),
            (self.key_file.is_none() && !is_sketch, "it needs a `key_file`"),
            (self.certificate.is_some() != is_sketch, "a sketch needs a `certificate`, and no other API takes one"),
            (self.conduct != Conduct::Honest && !is_sketch, "only a sketch has a `conduct`"),
            (
                url.scheme() != "https" && !(url.scheme() == "http" && is_loopback(&url)),
                "`url` must begin with https://, or else anyone on the way could read its key",
            ),
        ];
        faults.into_iter().find(|(is_so, _)| *is_so).map_or(Ok(()), |(_, fault)| Err(fault))
    }
}

impl ProvidersFile {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut own: Self = file::read(path)?;
        if !(0.0..1e9).contains(&own.daily_cap) || own.provider.is_empty() {
            return Err(file::at(path, "it needs a `daily_cap` of at least 0, and a [[provider]]"));
        }
        for provider in &mut own.provider {
            provider
                .check()
                .map_err(|problem| file::at(path, format_args!("the provider of {:?}: {problem}", provider.model)))?;
            [&mut provider.key_file, &mut provider.certificate]
                .into_iter()
                .flatten()
                .for_each(|inner| file::resolve(inner, path));
        }
        Ok(own)
    }
}

//! A validator's configuration. `regnal init` writes one with a comment on every key.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    str::FromStr,
};

use regnal_events::{Block, Digest, Hotkey, Rulebook};
use serde::{Deserialize, Deserializer, de};
use url::{Host, Url};

use crate::{Engines, Error, Generators, Override, PoolReference, Preset, Workers, file, services};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeConfig {
    pub rules: Preset,
    pub data: PathBuf,
    #[serde(default)]
    pub mode: Mode,
    pub device: Option<String>,
    pub chain: ChainConfig,
    pub wallet: Wallet,
    #[serde(default)]
    pub models: Models,
    #[serde(default)]
    pub datasets: Datasets,
    #[serde(default)]
    pub uploads: Uploads,
    pub detect: Option<Detect>,
    pub generators: Option<Generators>,
    #[serde(default)]
    pub inference: BTreeMap<String, PoolReference>,
    pub engines: Option<Engines>,
    #[serde(default)]
    pub monitor: Monitor,
    #[serde(default)]
    pub publish: Publish,
    #[serde(default)]
    pub worker: Worker,
    pub workers: Option<Workers>,
    #[serde(default)]
    pub start: Start,
    #[serde(default)]
    pub set: Override,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    #[default]
    Shadow,
    Live,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChainConfig {
    pub netuid: u16,
    #[serde(default)]
    pub mechanism: u8,
    pub endpoints: Vec<Url>,
    #[serde(default)]
    pub allow_unencrypted: bool,
    pub genesis: Option<Digest>,
    #[serde(default)]
    pub version_key: u64,
    #[serde(default = "ChainConfig::deadline_seconds")]
    pub deadline_seconds: f64,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wallet {
    pub hotkey: PathBuf,
    pub password_file: Option<PathBuf>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Models {
    pub store: Option<Store>,
    pub s3_endpoint: Option<Url>,
    pub s3_region: String,
    pub hub: Url,
    pub hub_token_file: Option<PathBuf>,
    pub local_network: bool,
    pub cache_gib: f64,
    pub reserve_gib: f64,
    pub past_kings: usize,
}

/// The hub and S3 are reached as [`Models`] says.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Datasets {
    pub cache_gib: f64,
    pub modelscope: Url,
}

impl Default for Datasets {
    fn default() -> Self {
        Self { cache_gib: 500.0, modelscope: "https://www.modelscope.cn".parse().expect("it is a URL") }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Uploads {
    pub listen: Option<SocketAddr>,
    pub gib: f64,
}

impl Default for Uploads {
    fn default() -> Self {
        Self { listen: None, gib: 200.0 }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Detect {
    pub token_file: PathBuf,
    pub listen: Option<SocketAddr>,
    pub device: Option<String>,
}

/// Where the operator keeps the packages that miners name by a plain key.
#[derive(Clone, Debug, PartialEq)]
pub enum Store {
    Folder(PathBuf),
    Web(Url),
    S3 { bucket: String, prefix: String },
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Monitor {
    pub listen: Option<SocketAddr>,
    pub dashboard: Option<SocketAddr>,
    pub webhook: Option<Url>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Publish {
    /// Where the export is served.
    pub listen: Option<SocketAddr>,
    pub anchor: bool,
    pub samples_gib: f64,
    pub packages: bool,
}

impl Default for Publish {
    fn default() -> Self {
        Self { listen: None, anchor: true, samples_gib: 100.0, packages: false }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Worker {
    pub confine: bool,
    pub memory_gib: Option<f64>,
}

impl Default for Worker {
    fn default() -> Self {
        Self { confine: true, memory_gib: None }
    }
}

/// Read once, when the history begins.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Start {
    pub block: Option<Block>,
    pub suite: Option<PathBuf>,
    pub adopt: Vec<Adoption>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Adoption {
    pub lane: String,
    pub places: Vec<Hotkey>,
    pub package: Option<PathBuf>,
}

impl NodeConfig {
    /// Paths in the file are relative to it.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut config: Self = file::read(path)?;
        let dir = path.parent().unwrap_or(Path::new(""));
        let store = match &mut config.models.store {
            Some(Store::Folder(folder)) => Some(folder),
            _ => None,
        };
        let optional = [&mut config.wallet.password_file, &mut config.models.hub_token_file, &mut config.start.suite];
        let packages = config.start.adopt.iter_mut().map(|adoption| &mut adoption.package);
        let paths = optional
            .into_iter()
            .chain(packages)
            .flatten()
            .chain(store)
            .chain(config.detect.as_mut().map(|detect| &mut detect.token_file));
        paths.chain([&mut config.data, &mut config.wallet.hotkey]).for_each(|inner| file::resolve(inner, path));
        config.generators.iter_mut().for_each(|generators| generators.resolve(path));
        config
            .engines
            .iter_mut()
            .flat_map(|engines| engines.models.values_mut())
            .for_each(|model| file::resolve(&mut model.weights, path));
        services::settle_pools(&mut config.inference, path).map_err(|problem| file::at(path, problem))?;
        config.workers.iter_mut().try_for_each(|workers| workers.settle(path))?;
        config.set.read_files(dir)?;
        config.check().map_err(|problem| file::at(path, problem))?;
        Ok(config)
    }

    fn check(&self) -> Result<(), String> {
        self.chain.check()?;
        self.engines.iter().try_for_each(Engines::check)?;
        let devices =
            self.inference.values().map(|pool| &pool.device).chain(self.detect.as_ref().map(|detect| &detect.device));
        if let Some(gpu) = self.engines.as_ref().and_then(|engines| engines.gpu)
            && devices
                .flatten()
                .map(|device| device.trim().to_lowercase())
                .any(|device| device == format!("cuda:{gpu}") || (gpu == 0 && ["auto", "cuda"].contains(&&*device)))
        {
            return Err(format!("engines are timed on cuda:{gpu}, so nothing else may use it; choose another device"));
        }
        self.generators.iter().try_for_each(|generators| generators.check(false))?;
        let Models { cache_gib, reserve_gib, hub, s3_endpoint, .. } = &self.models;
        if !(*cache_gib > 0.0 && *reserve_gib >= 0.0 && self.publish.samples_gib >= 0.0) {
            return Err(
                "`models.cache_gib` must be above 0, and `models.reserve_gib` and `publish.samples_gib` at least 0"
                    .into(),
            );
        }
        if !(self.datasets.cache_gib > 0.0 && self.uploads.gib > 0.0) {
            return Err("`datasets.cache_gib` and `uploads.gib` must be above 0".into());
        }
        if self.uploads.listen.is_some() && !matches!(self.models.store, Some(Store::Folder(_))) {
            return Err("`uploads.listen` needs a folder as `models.store`".into());
        }
        if self.worker.memory_gib.is_some_and(|gib| !(2.0..1e6).contains(&gib)) {
            return Err("`worker.memory_gib` must be at least 2".into());
        }
        let web = [
            ("models.hub", Some(hub)),
            ("models.s3_endpoint", s3_endpoint.as_ref()),
            ("datasets.modelscope", Some(&self.datasets.modelscope)),
            ("monitor.webhook", self.monitor.webhook.as_ref()),
        ];
        match web.iter().find(|(_, url)| url.is_some_and(|url| !["http", "https"].contains(&url.scheme()))) {
            Some((key, _)) => Err(format!("`{key}` must begin with https://")),
            None => Ok(()),
        }
    }

    /// Where a new history begins. `None` means at the chain's head.
    pub fn first_block<R: Rulebook>(&self) -> Result<Option<Block>, Error> {
        match (R::first_block(&self.rules::<R>()?), self.start.block) {
            (Some(Block(0)), _) => Err(Error("these rules need the block from which all nodes replay the chain; give `regnal init` --start-block, or set `windows.activation_block` under [set]".into())),
            (Some(first), Some(block)) if first != block => Err(Error(format!("under these rules a history begins at block {first}; remove `start.block`"))),
            (first, block) => Ok(first.or(block)),
        }
    }

    pub fn rules<R: Rulebook>(&self) -> Result<R::Rules, Error> {
        self.rules.rules::<R>([&self.set]).map_err(|error| Error(format!("under [set] in the configuration, {error}")))
    }
}

impl ChainConfig {
    pub fn deadline_seconds() -> f64 {
        20.0
    }

    pub fn check(&self) -> Result<(), String> {
        if self.endpoints.is_empty() {
            return Err("`chain.endpoints` is empty; give at least one, such as \"ws://127.0.0.1:9944\"".into());
        }
        if !(0.1..=600.0).contains(&self.deadline_seconds) {
            return Err("`chain.deadline_seconds` must lie between 0.1 and 600".into());
        }
        if self.netuid >= 4096 || self.mechanism >= 16 {
            return Err("a netuid is below 4096, and a mechanism below 16".into());
        }
        for url in &self.endpoints {
            match url.scheme() {
                "wss" => {}
                "ws" if is_loopback(url) || self.allow_unencrypted => {}
                "ws" => {
                    return Err(format!(
                        "anyone on the way to {} could forge the chain; use wss://, or set `chain.allow_unencrypted` for a network that you trust",
                        url.origin().ascii_serialization()
                    ));
                }
                _ => return Err("an endpoint of the chain begins with wss:// or ws://".into()),
            }
        }
        Ok(())
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        // Under a scheme that is not the web's, an address is left as a name.
        Some(Host::Domain(name)) => {
            name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|address: Ipv4Addr| address.is_loopback())
        }
        None => false,
    }
}

impl Default for Models {
    fn default() -> Self {
        Self {
            store: None,
            s3_endpoint: None,
            s3_region: "us-east-1".into(),
            hub: "https://huggingface.co".parse().expect("it is a URL"),
            hub_token_file: None,
            local_network: false,
            cache_gib: 200.0,
            reserve_gib: 2.0,
            past_kings: 10,
        }
    }
}

impl<'de> Deserialize<'de> for Mode {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match String::deserialize(deserializer)?.trim().to_lowercase().as_str() {
            "shadow" => Ok(Self::Shadow),
            "live" => Ok(Self::Live),
            _ => Err(de::Error::custom("the mode is \"shadow\" or \"live\"")),
        }
    }
}

impl FromStr for Store {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((scheme, rest)) = text.split_once("://") else { return Ok(Self::Folder(text.into())) };
        match scheme.to_lowercase().as_str() {
            "http" | "https" => text.parse().map(Self::Web).map_err(|error: url::ParseError| error.to_string()),
            "s3" => {
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                Ok(Self::S3 { bucket: bucket.into(), prefix: prefix.trim_matches('/').into() })
            }
            _ => Err("a store is a folder, https://HOST/PATH or s3://BUCKET/PREFIX".into()),
        }
    }
}

impl<'de> Deserialize<'de> for Store {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

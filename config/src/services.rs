//! REAX's engine track and inference lane, in a node's configuration and in a scenario.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use regnal_events::{
    Block,
    reax::{Image, commitment::is_hex},
};
use serde::{Deserialize, Deserializer, de};
use url::Url;

use crate::{file, scenario::miner};

/// A pool's reference: a model for our own engine, or a server of the engine API.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PoolReference {
    pub model: Option<PathBuf>,
    pub device: Option<String>,
    pub url: Option<Url>,
    pub token_file: Option<PathBuf>,
    pub manifest: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Engines {
    /// A program, and any options that come before its subcommand.
    #[serde(deserialize_with = "words")]
    pub runtime: Vec<String>,
    pub gpu: Option<usize>,
    pub cpus: f64,
    pub memory_gib: f64,
    pub models: BTreeMap<String, EngineModel>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EngineModel {
    pub weights: PathBuf,
    #[serde(deserialize_with = "image")]
    pub reference: Image,
}

/// In a scenario, one model answers for every engine.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScriptedEngines {
    pub model: PathBuf,
}

/// A scenario's inference miner.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Server {
    pub block: Block,
    #[serde(deserialize_with = "miner")]
    pub miner: String,
    pub pool: String,
    /// Its machine's decisions a second.
    pub rate: f64,
    /// Its latency.
    #[serde(default)]
    pub seconds: f64,
    /// A name that several can share.
    pub machine: Option<String>,
    #[serde(default)]
    pub conduct: Serving,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Serving {
    #[default]
    Honest,
    OtherModel,
    Forges,
    Silent,
}

/// A scenario's engine author.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entrant {
    pub block: Block,
    #[serde(deserialize_with = "miner")]
    pub miner: String,
    /// Over the reference's.
    pub speed: f64,
    #[serde(default, rename = "conduct")]
    pub behaviour: Behaviour,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Behaviour {
    #[default]
    Honest,
    Caches,
    Drifts,
    HidesWeights,
}

impl Default for Engines {
    fn default() -> Self {
        Self { runtime: vec!["podman".into()], gpu: None, cpus: 8.0, memory_gib: 64.0, models: BTreeMap::new() }
    }
}

fn words<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Ok(String::deserialize(deserializer)?.split_whitespace().map(String::from).collect())
}

fn image<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Image, D::Error> {
    String::deserialize(deserializer)?.trim().parse().map_err(de::Error::custom)
}

/// Makes their paths relative to the file, and checks them.
pub(crate) fn settle_pools(pools: &mut BTreeMap<String, PoolReference>, path: &Path) -> Result<(), String> {
    for (pool, PoolReference { model, device, url, token_file, manifest }) in pools {
        model.iter_mut().chain(token_file.iter_mut()).for_each(|inner| file::resolve(inner, path));
        match (&model, device, url, token_file, manifest) {
            (Some(_), _, None, None, None) => {}
            (None, None, Some(url), Some(_), Some(id)) if is_hex(id, 16) && url.scheme().starts_with("http") => {}
            _ => {
                return Err(format!(
                    "[inference.{pool}] needs either `model`, or an http(s) `url` with `token_file` and a `manifest` of 16 hex digits"
                ));
            }
        }
    }
    Ok(())
}

impl Engines {
    pub fn check(&self) -> Result<(), String> {
        if self.runtime.is_empty() || self.models.is_empty() {
            return Err(
                "[engines] needs a `runtime`, such as \"podman\", and at least one [engines.models.NAME]".into()
            );
        }
        ([self.cpus, self.memory_gib].iter().all(|amount| (0.1..1e6).contains(amount)))
            .then_some(())
            .ok_or_else(|| "an engine needs at least 0.1 of `cpus` and of `memory_gib`".into())
    }
}

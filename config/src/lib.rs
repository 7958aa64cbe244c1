//! Typed settings: presets, overrides, scenarios and a node's configuration.

mod draft;
mod evaluator;
mod file;
mod generators;
mod node;
mod pool;
mod preset;
mod scenario;
mod services;
mod workers;

pub use draft::Draft;
pub use evaluator::{Backend, Catalogue, EvaluatorFile, Listing, Service, Spending};
pub use generators::{Api, Conduct, Generators, Provider, ProvidersFile};
pub use node::{
    Adoption, ChainConfig, Datasets, Detect, Mode, Models, Monitor, NodeConfig, Publish, Start, Store, Uploads, Wallet,
    Worker, is_loopback,
};
pub use pool::{PoolFile, read_items};
pub use preset::{Override, PRESETS, Preset};
pub use scenario::{Deed, Generator, NewRules, NewSuite, Outage, Scenario, Submit};
pub use services::{Behaviour, EngineModel, Engines, Entrant, PoolReference, ScriptedEngines, Server, Serving};
pub use workers::{Credentials, Link, Workers};

/// What is wrong with a setting, and how to mend it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

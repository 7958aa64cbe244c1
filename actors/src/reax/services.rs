//! What a node needs for the engine track and the inference lane, from its configuration or a scenario.

use std::{
    path::Path,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, anyhow, ensure};
use regnal_chain::wallet::Signer;
use regnal_config::{NodeConfig, PoolReference, Scenario};
use regnal_engine::{DeviceChoice, DeviceId};
use regnal_events::{
    Block, DeviceKind, Digest,
    reax::{Commitment, Image, Order, Reax, Rules, engines},
};
use regnal_storage::DataDir;

use super::{
    decisions::{Decider, Pinned, Reference, api::Remote},
    engines::{Rig, containers::Containers, registry::Registries, scripted},
    inference::{self, Axons, Examiner, References, prober::Prober},
};
use crate::{
    chain::{Embedded, dev_hotkey},
    read_token,
    worker::Sandbox,
};

/// More sending loops than this gain nothing at the rules' own limit on requests.
const MOST_THREADS: usize = 16;

#[derive(Default)]
pub struct Services {
    pub examiner: Option<Examiner>,
    pub rig: Option<Rig>,
}

impl Pinned {
    /// As the rules read that pool's model.
    pub fn for_pool(pool: &str, model: &Path, device: DeviceId, cache: &Path, rules: &Rules) -> Result<Self> {
        let temperature = rules.inference.pool(pool)?.temperature;
        Ok(Self { model: model.into(), temperature, running: rules.run.clone(), device, cache: cache.into() })
    }
}

fn references<'a>(
    pools: impl IntoIterator<Item = (&'a String, &'a PoolReference)>,
    rules: &Rules,
    data: &DataDir,
    sandbox: &Sandbox,
) -> Result<References> {
    let open = |pool: &String, own: &PoolReference| -> Result<(String, Arc<dyn Reference>)> {
        let device = own
            .device
            .as_deref()
            .unwrap_or("cpu")
            .parse::<DeviceChoice>()
            .map_err(|problem| anyhow!("{problem}"))?
            .resolve()?[0];
        let pinned =
            Pinned::for_pool(pool, own.model.as_deref().unwrap_or(Path::new("")), device, &data.cache(), rules)?;
        Ok(match (&own.url, &own.token_file, &own.manifest) {
            (Some(url), Some(file), Some(manifest)) => {
                (manifest.clone(), Arc::new(Remote { url: url.clone(), token: read_token(file)? }))
            }
            _ => (pinned.manifest(pool, sandbox)?, Arc::new(Decider::start(pinned, sandbox)?)),
        })
    };
    pools
        .into_iter()
        .map(|(pool, own)| Ok((pool.clone(), open(pool, own).with_context(|| format!("under [inference.{pool}]"))?)))
        .collect()
}

impl Services {
    /// Miners are asked only with a signer, which a node in shadow mode withholds.
    pub fn of_node(config: &NodeConfig, signer: Option<Arc<Signer>>, sandbox: &Sandbox) -> Result<Self> {
        if config.inference.is_empty() && config.engines.is_none() {
            return Ok(Self::default());
        }
        let (rules, data) =
            (config.rules::<Reax>().context("only REAX has [inference] and [engines]")?, DataDir::new(&config.data));
        let examiner = |signer: Arc<Signer>| {
            let threads = std::thread::available_parallelism()?.get().min(MOST_THREADS);
            let (validator, prober) = (signer.hotkey(), Prober { signer, threads });
            let axons = Axons {
                chain: config.chain.clone(),
                prober,
                is_local_network: config.models.local_network,
                addresses: Default::default(),
            };
            anyhow::Ok(Examiner {
                validator,
                pools: references(&config.inference, &rules, &data, sandbox)?,
                miners: Box::new(axons),
            })
        };
        let rig = |own: &regnal_config::Engines| {
            ensure!(
                own.gpu.is_some() || rules.reference.device == DeviceKind::Cpu,
                "the rules time engines on a GPU; set `engines.gpu` to one that nothing else uses"
            );
            for (name, model) in &own.models {
                ensure!(
                    rules.engines.model(name).is_some(),
                    "the rules have no model {name:?}; correct [engines.models.{name}]"
                );
                ensure!(
                    model.weights.is_dir(),
                    "{} is not a folder; correct `engines.models.{name}.weights`",
                    model.weights.display()
                );
                // All of the folder is shown to miners' code.
                let (weights, private) = (model.weights.canonicalize()?, [&config.data, &config.wallet.hotkey]);
                ensure!(
                    !private.iter().any(|path| path.canonicalize().is_ok_and(|path| path.starts_with(&weights))),
                    "{} holds the wallet or the data directory, which miners' engines would see; give the model a folder of its own",
                    weights.display()
                );
            }
            let owner = Digest::of(std::path::absolute(&config.data)?.as_os_str().as_encoded_bytes());
            Ok(Rig {
                references: own.models.iter().map(|(name, model)| (name.clone(), model.reference.clone())).collect(),
                registry: Box::new(Registries::default()),
                runtime: Mutex::new(Box::new(Containers::new(own.clone(), owner))),
            })
        };
        let examiner = signer.filter(|_| !config.inference.is_empty()).map(examiner).transpose()?;
        Ok(Self { examiner, rig: config.engines.as_ref().map(rig).transpose()? })
    }

    pub(crate) fn of_scenario(scenario: &Scenario, data: &DataDir, sandbox: &Sandbox) -> Result<Self> {
        if scenario.inference.is_empty() && scenario.engines.is_none() {
            return Ok(Self::default());
        }
        let rules = scenario.rules_after::<Reax>(0).context("only REAX has [inference] and [engines]")?;
        let (validator, pools) =
            (dev_hotkey(Embedded::VALIDATOR), references(&scenario.inference, &rules, data, sandbox)?);
        let servers = scenario.server.iter().map(|server| (dev_hotkey(&server.miner), server.clone())).collect();
        let miners = Box::new(inference::scripted::Scripted { validator, servers, pools: pools.clone() });
        let rig = |model: &Path| {
            let pinned = Pinned {
                model: model.into(),
                temperature: 1.0,
                running: rules.run.clone(),
                device: DeviceId::Cpu,
                cache: data.cache(),
            };
            let scripted = scripted::Scripted::new(&scenario.engine, Arc::new(Decider::start(pinned, sandbox)?))?;
            let reference = |name: &String| {
                (name.clone(), Image { name: "ghcr.io/stock/reference".into(), digest: Digest::of(name) })
            };
            let references = rules.engines.models.iter().map(|model| reference(&model.name)).collect();
            anyhow::Ok(Rig {
                references,
                registry: Box::new(scripted.clone()),
                runtime: Mutex::new(Box::new(scripted)),
            })
        };
        let rig = scenario.engines.as_ref().map(|engines| rig(&engines.model)).transpose()?;
        Ok(Self { examiner: (!pools.is_empty()).then_some(Examiner { validator, pools, miners }), rig })
    }

    /// What a scenario's servers and engine authors write on chain, each with its block and its miner.
    pub(crate) fn commitments<'a>(&self, scenario: &'a Scenario) -> Result<Vec<(Block, &'a String, String)>> {
        let servers = scenario.server.iter().map(|server| {
            let mut manifests = self.examiner.as_ref().map(Examiner::manifests).unwrap_or_default();
            manifests.retain(|pool, _| *pool == server.pool);
            Ok((server.block, &server.miner, Commitment::serving(&manifests)))
        });
        let authors = scenario
            .engine
            .iter()
            .map(|entrant| Ok((entrant.block, &entrant.miner, scripted::build(entrant)?.0.commitment())));
        servers.chain(authors).collect()
    }

    /// Those that make the log say what this node can do, unless it says so already.
    pub(super) fn orders(&self, reax: &Reax) -> Vec<Order> {
        let manifests = self.examiner.as_ref().map(Examiner::manifests).unwrap_or_default();
        let references = self.rig.as_ref().map(|rig| rig.references.clone()).unwrap_or_default();
        let serve = (manifests != *reax.inference().manifests()).then_some(Order::Serve(manifests));
        let equip =
            (references != *reax.engines().references()).then_some(Order::Engine(engines::Order::Equip(references)));
        serve.into_iter().chain(equip).collect()
    }
}

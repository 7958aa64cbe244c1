//! A scripted competition for the embedded chain.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use regnal_events::{Block, Blocks, Rulebook};
use serde::{Deserialize, Deserializer, de};

use crate::{
    Conduct, Entrant, Error, Generators, Override, PoolReference, Preset, ScriptedEngines, Server, file, services,
};

/// About 40 years of chain time. A larger number is a slip, and would run for hours.
const LAST_BLOCK: Block = Block(100_000_000);

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    pub rules: Preset,
    /// Overrides of the preset that hold from the start.
    #[serde(default)]
    pub set: Override,
    #[serde(deserialize_with = "suites")]
    pub suite: Vec<NewSuite>,
    /// Stands in for the node's secret, so that a scenario always draws the same samples.
    #[serde(default)]
    pub seed: u64,
    #[serde(default = "one_block")]
    pub run_blocks: Blocks,
    pub until: Option<Block>,
    /// Whether the export gets the kings' packages, so that anyone can rerun them.
    #[serde(default)]
    pub publish_packages: bool,
    #[serde(default)]
    pub submit: Vec<Submit>,
    #[serde(default)]
    pub rule: Vec<NewRules>,
    #[serde(default)]
    pub deregister: Vec<Deed>,
    /// Under REAX: the subnet owner approves the miner's latest entry.
    #[serde(default)]
    pub approve: Vec<Deed>,
    /// Under REAX: the miner makes its latest entry public.
    #[serde(default)]
    pub reveal: Vec<Deed>,
    /// Under REAX: the operator releases the miner's entry from review.
    #[serde(default)]
    pub release: Vec<Deed>,
    #[serde(default)]
    pub outage: Vec<Outage>,
    /// Under GAS.
    pub generators: Option<Generators>,
    #[serde(default)]
    pub generator: Vec<Generator>,
    /// Under REAX, by pool.
    #[serde(default)]
    pub inference: BTreeMap<String, PoolReference>,
    #[serde(default)]
    pub server: Vec<Server>,
    pub engines: Option<ScriptedEngines>,
    #[serde(default)]
    pub engine: Vec<Entrant>,
}

/// A miner that registers, and from then on answers challenges with sketches.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Generator {
    pub block: Block,
    #[serde(deserialize_with = "miner")]
    pub miner: String,
    #[serde(default)]
    pub conduct: Conduct,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewSuite {
    pub block: Block,
    #[serde(alias = "suite")]
    pub path: PathBuf,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Submit {
    pub block: Block,
    #[serde(deserialize_with = "miner")]
    pub miner: String,
    pub package: PathBuf,
    /// A name that several miners can share. Without it, the miner has a coldkey of its own.
    pub coldkey: Option<String>,
    /// Under REAX: the folder of its declared base.
    pub base: Option<PathBuf>,
    /// Under REAX: whether only the validator can read it.
    #[serde(default)]
    pub private: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewRules {
    pub block: Block,
    pub set: Override,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Deed {
    pub block: Block,
    #[serde(deserialize_with = "miner")]
    pub miner: String,
}

/// The node is down from `block`, for `blocks`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Outage {
    pub block: Block,
    pub blocks: Blocks,
}

impl Scenario {
    /// Reads a scenario. Its paths are relative to its file, and each list is put in block order.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut scenario: Self = file::read(path)?;
        let at_file = |problem: &dyn std::fmt::Display| file::at(path, problem);

        let dir = path.parent().unwrap_or(Path::new(""));
        let suites = scenario
            .suite
            .iter_mut()
            .map(|suite| &mut suite.path)
            .chain(scenario.engines.as_mut().map(|engines| &mut engines.model));
        for path in suites
            .chain(scenario.submit.iter_mut().flat_map(|submit| submit.base.iter_mut().chain([&mut submit.package])))
        {
            *path = dir.join(&*path);
            if !path.exists() {
                return Err(at_file(&format_args!(
                    "{} does not exist; paths are relative to this file",
                    path.display()
                )));
            }
        }
        scenario
            .rule
            .iter_mut()
            .map(|rule| &mut rule.set)
            .chain([&mut scenario.set])
            .try_for_each(|set| set.read_files(dir))?;
        scenario.generators.iter_mut().for_each(|generators| generators.resolve(path));
        scenario.generator.sort_by_key(|generator| generator.block);
        services::settle_pools(&mut scenario.inference, path).map_err(|problem| at_file(&problem))?;
        scenario.suite.sort_by_key(|suite| suite.block);
        scenario.submit.sort_by_key(|submit| submit.block);
        scenario.rule.sort_by_key(|rule| rule.block);
        for deeds in [&mut scenario.deregister, &mut scenario.approve, &mut scenario.reveal, &mut scenario.release] {
            deeds.sort_by_key(|deed| deed.block);
        }
        scenario.outage.sort_by_key(|outage| outage.block);
        scenario.check().map_err(|problem| at_file(&problem))?;
        Ok(scenario)
    }

    fn check(&self) -> Result<(), String> {
        if self.suite.is_empty() {
            return Err("there is no suite; add `suite = \"path/to/suite.yaml\"`".into());
        }
        if self.last_block().max(self.until.unwrap_or_default()).max(Block(self.run_blocks.0)) > LAST_BLOCK {
            return Err(format!("a scenario must end by block {LAST_BLOCK}"));
        }
        if self.outage.iter().any(|outage| outage.block == Block(0)) {
            return Err("an outage cannot begin at block 0, where the node first starts".into());
        }
        self.generators.iter().try_for_each(|generators| generators.check(true))?;
        if self.generators.is_some() == self.generator.is_empty() {
            return Err("give both [generators] and a [[generator]], or neither".into());
        }
        if self.engines.is_some() == self.engine.is_empty() {
            return Err("give both [engines] and an [[engine]], or neither".into());
        }
        if let Some(Server { miner, pool, .. }) =
            self.server.iter().find(|server| !self.inference.contains_key(&server.pool))
        {
            return Err(format!("{miner} serves {pool}, which has no model; add [inference.{pool}]"));
        }
        let speeds = self.engine.iter().map(|engine| engine.speed).chain(self.server.iter().map(|server| server.rate));
        if !speeds
            .chain(self.server.iter().map(|server| server.seconds + 1e-3))
            .all(|amount| (1e-3..1e6).contains(&amount))
        {
            return Err("a `speed` and a `rate` must be above 0, and `seconds` at least 0".into());
        }
        let mut commitments = BTreeSet::new();
        if let Some(Submit { block, miner, .. }) =
            self.submit.iter().find(|submit| !commitments.insert((submit.block, &submit.miner)))
        {
            return Err(format!(
                "{miner} submits twice in block {block}, and the chain keeps only one; move one to another block"
            ));
        }
        let is_known = |deed: &Deed| self.entrances().any(|(block, miner)| *miner == deed.miner && block < deed.block);
        match self.deeds().find(|(_, deed)| !is_known(deed)) {
            Some((table, Deed { block, miner })) => {
                Err(format!("{miner} is in a [[{table}]] at block {block}, but no earlier [[submit]] registers it"))
            }
            None => Ok(()),
        }
    }

    /// Each block at which a miner is registered, if it is not already.
    pub fn entrances(&self) -> impl Iterator<Item = (Block, &String)> {
        self.submit
            .iter()
            .map(|submit| (submit.block, &submit.miner))
            .chain(self.generator.iter().map(|it| (it.block, &it.miner)))
            .chain(self.server.iter().map(|it| (it.block, &it.miner)))
            .chain(self.engine.iter().map(|it| (it.block, &it.miner)))
    }

    /// Each with the name of its table.
    fn deeds(&self) -> impl Iterator<Item = (&str, &Deed)> {
        let tables = [
            ("deregister", &self.deregister),
            ("approve", &self.approve),
            ("reveal", &self.reveal),
            ("release", &self.release),
        ];
        tables.into_iter().flat_map(|(table, deeds)| deeds.iter().map(move |deed| (table, deed)))
    }

    /// The last block in which the script does anything.
    pub fn last_block(&self) -> Block {
        let blocks = (self.suite.iter().map(|suite| suite.block))
            .chain(self.entrances().map(|(block, _)| block))
            .chain(self.rule.iter().map(|rule| rule.block))
            .chain(self.deeds().map(|(_, deed)| deed.block))
            .chain(self.outage.iter().map(|outage| outage.block + outage.blocks));
        blocks.max().unwrap_or_default()
    }

    /// The rules after the first `changes` of the scripted changes.
    pub fn rules_after<R: Rulebook>(&self, changes: usize) -> Result<R::Rules, Error> {
        self.rules.rules::<R>([&self.set].into_iter().chain(self.rule.iter().take(changes).map(|rule| &rule.set)))
    }
}

fn one_block() -> Blocks {
    Blocks(1)
}

/// `Alice` and `alice` are one development key.
pub(crate) fn miner<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let name = String::deserialize(deserializer)?.trim().to_lowercase();
    if name.is_empty() { Err(de::Error::custom("a miner needs a name")) } else { Ok(name) }
}

/// TOML allows a key only once, so a scenario has either `suite = "…"` or a list of `[[suite]]`.
fn suites<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<NewSuite>, D::Error> {
    match toml::Value::deserialize(deserializer)? {
        toml::Value::String(path) => Ok(vec![NewSuite { block: Block(0), path: path.into() }]),
        list => list.try_into().map_err(de::Error::custom),
    }
}

//! The configuration that `regnal init` writes.

use std::{fmt::Write, path::PathBuf};

use regnal_events::{Block, Digest, Hotkey, Rulebook, reax::Reax, witness::Witness};
use toml::Value;

use crate::{Adoption, Override, Preset};

/// Paths are written as given, so they must be absolute or relative to the file.
pub struct Draft {
    pub rules: Preset,
    pub data: PathBuf,
    pub netuid: u16,
    pub endpoints: Vec<String>,
    pub genesis: Option<Digest>,
    pub hotkey: PathBuf,
    pub store: Option<String>,
    pub suite: Option<PathBuf>,
    pub start_block: Option<Block>,
    pub adopt: Vec<Adoption>,
    /// The export and hotkey of a validator to follow.
    pub leader: Option<(String, Hotkey)>,
    pub set: Vec<Override>,
}

impl Draft {
    pub fn text(&self) -> String {
        let path = |path: &PathBuf| Value::from(path.to_string_lossy().as_ref());
        // A key with no value is shown as a comment, with an example.
        let line = |key, value: Option<Value>, example| {
            value.map_or(format!("# {key} = {example}"), |value| format!("{key} = {value}"))
        };
        let mut adopt = String::new();
        for Adoption { lane, places, package } in &self.adopt {
            let places = Value::from(places.iter().map(ToString::to_string).collect::<Vec<_>>());
            let package = line("package", package.as_ref().map(path), "\"king.zip\"");
            _ = writeln!(adopt, "[[start.adopt]]\nlane = {}\nplaces = {places}\n{package}", Value::from(lane.as_str()));
        }
        if adopt.is_empty() {
            adopt = "# [[start.adopt]]\n# lane = \"image\"\n# places = [\"5Grw...\", \"5FHn...\"]\n# package = \"king.zip\"\n".into();
        }
        // Under Witness the first block is a rule, which all nodes share.
        let activation = self.start_block.filter(|_| self.rules.rulebook == Witness::NAME);
        // A draw and an inspection of REAX each hold two models of up to 68 GiB, and champions should stay too.
        let (suite, example, cache) = match self.rules.rulebook {
            Reax::NAME => {
                ("\"pool.toml\"", "# awards.source = \"https://example.org/approvals.json\"", Some(600.into()))
            }
            Witness::NAME => ("\"evaluator.toml\"", "# prompts.model = { file = \"prompt.txt\" }", None),
            _ => ("\"suite.yaml\"", "# crown.margin = 0.01", None),
        };
        let example = activation.map_or(example.into(), |block| format!("windows.activation_block = {block}"));
        format!(
            include_str!("node.toml.in"),
            rules = Value::from(self.rules.name),
            data = path(&self.data),
            netuid = self.netuid,
            endpoints = Value::from(self.endpoints.clone()),
            genesis = line("genesis", self.genesis.map(|genesis| genesis.to_string().into()), "\"64 hex digits\""),
            hotkey = path(&self.hotkey),
            store = line("store", self.store.clone().map(Value::from), "\"s3://bucket/prefix\""),
            block = line(
                "block",
                self.start_block.filter(|_| activation.is_none()).map(|block| Value::from(block.0 as i64)),
                "9000000"
            ),
            suite = line("suite", self.suite.as_ref().map(path), suite),
            adopt = adopt,
            cache = line("cache_gib", cache, "200"),
            set = self.leader.as_ref().map_or(example, |(url, hotkey)| format!(
                "leader.url = {}\nleader.hotkey = \"{hotkey}\"",
                Value::from(url.as_str())
            )) + &String::from_iter(self.set.iter().map(Override::lines)),
        )
    }
}

//! The rules on a Decider: a Qwen 3.5 backbone with a head of its own.

use std::{collections::BTreeSet, path::Path};

use regnal_events::reax::{
    commitment::{is_hex, is_repo},
    evaluation::item::MAX_SERVED_OPTIONS,
};
use regnal_models::{
    Dtype,
    language::{Blueprint, Head},
};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Vocabulary,
    checkpoint::{read_file, read_json},
    listing::Listed,
};
use crate::{Fault, Result};

pub const READOUT: &str = "readout.safetensors";
const WEIGHT: &str = "weight";
const SETTINGS: &str = "decision_config.json";
const INDEX: &str = "model.safetensors.index.json";
const MAX_SETTINGS_BYTES: usize = 64 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    format_version: u32,
    attention_mode: String,
    pooling: String,
    base_model: String,
    revision: String,
    temperature: f64,
    max_pixels: u64,
    codes: Vec<String>,
    token_ids: Vec<u32>,
}

pub fn head() -> Head {
    Head::Readout { tensor: WEIGHT.into(), rows: MAX_SERVED_OPTIONS }
}

/// The miner's fault as a violation, and ours as an error.
fn noting<T>(result: Result<T>, violations: &mut Vec<String>) -> Result<Option<T>> {
    match result {
        Err(Fault::Broken(violation)) => {
            violations.push(violation);
            Ok(None)
        }
        other => other.map(Some),
    }
}

impl Settings {
    fn read(dir: &Path) -> Result<Self> {
        let bytes = read_file(dir, SETTINGS)?;
        regnal_models::require!(bytes.len() <= MAX_SETTINGS_BYTES, "{SETTINGS} is larger than 64 KiB");
        serde_json::from_slice(&bytes).map_err(|error| Fault::Broken(format!("{SETTINGS}: {error}")))
    }

    fn violations(&self, vocabulary: &Vocabulary) -> impl Iterator<Item = String> {
        let is_code =
            |code: &String| (1..=2).contains(&code.len()) && code.bytes().all(|byte| byte.is_ascii_uppercase());
        let are_codes = (MAX_SERVED_OPTIONS..=256).contains(&self.codes.len())
            && self.codes.iter().all(is_code)
            && self.codes.iter().collect::<BTreeSet<_>>().len() == self.codes.len()
            && self.codes.iter().zip('A'..='Z').all(|(code, letter)| *code == letter.to_string());
        let rules = [
            (self.format_version == 2, "`format_version` must be 2"),
            (
                self.attention_mode == "noncausal_full_attention",
                "`attention_mode` must be \"noncausal_full_attention\"",
            ),
            (self.pooling == "last", "`pooling` must be \"last\""),
            (
                is_repo(&self.base_model) && is_hex(&self.revision, 40),
                "`base_model` must be OWNER/NAME, and `revision` 40 hex digits",
            ),
            (self.temperature > 0.0 && self.temperature <= 100.0, "`temperature` must be above 0 and at most 100"),
            ((1..=1 << 24).contains(&self.max_pixels), "`max_pixels` must lie between 1 and 2^24"),
            (are_codes, "`codes` must be 26 to 256 distinct codes of one or two capitals, beginning with A to Z"),
            (
                self.codes.iter().map(|code| vocabulary.id(code)).eq(self.token_ids.iter().copied().map(Some)),
                "`token_ids` must give each code's id in tokenizer.json",
            ),
        ];
        rules.into_iter().filter(|(holds, _)| !holds).map(|(_, rule)| format!("in {SETTINGS}, {rule}"))
    }
}

pub fn violations(
    dir: &Path,
    files: &[Listed],
    config: &Value,
    blueprint: &Blueprint,
    vocabulary: &Vocabulary,
) -> Result<Vec<String>> {
    let (mut violations, tensors, has) =
        (Vec::new(), &blueprint.shards.tensors, |name| files.iter().any(|file| file.path == name));
    let settings = noting(Settings::read(dir), &mut violations)?;
    violations.extend(settings.iter().flat_map(|settings| settings.violations(vocabulary)));

    let readout: Vec<_> = tensors.iter().filter(|(_, tensor)| &*tensor.shard == READOUT).collect();
    let is_readout = match readout[..] {
        [(name, tensor)] if name == WEIGHT && matches!(tensor.dtype, Dtype::BF16 | Dtype::F16 | Dtype::F32) => {
            let codes =
                settings.map_or(tensor.shape.first().copied().unwrap_or(0).min(256), |settings| settings.codes.len());
            tensor.shape == [codes, blueprint.config.width]
                && tensor.read(0..tensor.elements())?.iter().all(|value| value.is_finite())
        }
        _ => false,
    };
    let index =
        if has(INDEX) { noting(read_json(dir, INDEX), &mut violations)?.unwrap_or_default() } else { Value::Null };
    let is_indexed = |path: &str| {
        !path.contains('/')
            && index["weight_map"].as_object().is_some_and(|map| map.values().any(|shard| shard == path))
    };
    let stray = files.iter().find(|file| {
        file.is_weights() && ![READOUT, "model.safetensors"].contains(&&*file.path) && !is_indexed(&file.path)
    });
    let unused = if is_readout { noting(blueprint.check(), &mut violations)?.unwrap_or_default() } else { Vec::new() };
    let is_foreign =
        |name: &&String| name.as_str() != WEIGHT && !name.contains("language_model.") && !name.contains("visual.");
    let surplus = unused.iter().filter(|name| name.as_str() != WEIGHT).chain(tensors.keys().filter(is_foreign)).next();
    let rest = [
        (!is_readout).then(|| format!("{READOUT} must hold one tensor, `weight`: finite, in BF16, F16 or F32, with a row of the hidden size for each code")),
        (config["model_type"] != "qwen3_5" || config["text_config"]["model_type"] != "qwen3_5_text")
            .then(|| "a Decider's `model_type` must be qwen3_5, and qwen3_5_text in `text_config`".into()),
        has("adapter_config.json").then(|| "a Decider has no adapter_config.json; merge the adapter".into()),
        stray.map(|file| format!("{} must be named in {INDEX}, with no folder", file.path)),
        surplus.map(|name| format!("the backbone has no use for the tensor {name}; remove it")),
    ];
    Ok(violations.into_iter().chain(rest.into_iter().flatten()).collect())
}

//! A language model's folder, opened and checked.

use std::{fs, io::ErrorKind, path::Path, sync::Arc};

use regnal_events::reax::{Limits, evaluation::prompt::Layout};
use regnal_models::{
    Shards,
    language::{Blueprint, Config, Family, Head},
    require,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Vocabulary, decider,
    listing::{self, Listed},
};
use crate::{Fault, Result, host};

const DECIDER: &str = "Qwen3_5Model";
const ARCHITECTURES: [(&str, Family, Layout); 13] = [
    ("LlamaForCausalLM", Family::Llama, Layout::Llama3),
    ("Qwen3ForCausalLM", Family::Qwen3, Layout::Qwen),
    ("Qwen3MoeForCausalLM", Family::Qwen3Moe, Layout::Qwen),
    ("Qwen3_5ForCausalLM", Family::Qwen35, Layout::Qwen),
    ("Qwen3_5ForConditionalGeneration", Family::Qwen35, Layout::Qwen),
    ("Qwen3_5MoeForCausalLM", Family::Qwen35Moe, Layout::Qwen),
    ("Qwen3_5MoeForConditionalGeneration", Family::Qwen35Moe, Layout::Qwen),
    (DECIDER, Family::Qwen35, Layout::Qwen),
    ("Gemma3ForCausalLM", Family::Gemma3, Layout::Gemma3),
    ("Gemma3ForConditionalGeneration", Family::Gemma3, Layout::Gemma3),
    ("Gemma4ForCausalLM", Family::Gemma4, Layout::Gemma4),
    ("Gemma4ForConditionalGeneration", Family::Gemma4, Layout::Gemma4),
    ("Gemma4UnifiedForConditionalGeneration", Family::Gemma4Unified, Layout::Gemma4),
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    Entry,
    /// It needs no manifest or licence, and may hold other files.
    Base,
}

/// Why a folder cannot be used.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Refusal {
    /// Every rule that it breaks.
    Violations(Vec<String>),
    /// Never [`Fault::Broken`].
    Ours(Fault),
}

pub struct Checkpoint {
    pub architecture: &'static str,
    pub blueprint: Blueprint,
    pub vocabulary: Vocabulary,
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        if let Fault::Broken(violation) = fault { Self::Violations(vec![violation]) } else { Self::Ours(fault) }
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Violations(violations) => Self::Broken(violations.join("; ")),
            Refusal::Ours(fault) => fault,
        }
    }
}

impl Refusal {
    /// Both results, or the violations of both. A failing disk makes any violation doubtful, and
    /// a violation makes it idle to wait for another release.
    pub fn both<A, B>(a: Result<A, impl Into<Self>>, b: Result<B, impl Into<Self>>) -> Result<(A, B), Self> {
        match (a.map_err(Into::into), b.map_err(Into::into)) {
            (Ok(a), Ok(b)) => Ok((a, b)),
            (Err(Self::Violations(a)), Err(Self::Violations(b))) => Err(Self::Violations([a, b].concat())),
            (Err(Self::Ours(Fault::Unsupported(_))), Err(refusal)) | (_, Err(refusal @ Self::Ours(Fault::Host(_)))) => {
                Err(refusal)
            }
            (Err(refusal), _) | (_, Err(refusal)) => Err(refusal),
        }
    }

    pub fn unless_none(violations: Vec<String>) -> Result<(), Self> {
        if violations.is_empty() { Ok(()) } else { Err(Self::Violations(violations)) }
    }
}

pub(crate) fn read_file(dir: &Path, name: &str) -> Result<Vec<u8>> {
    fs::read(dir.join(name)).map_err(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::IsADirectory if dir.is_dir() => Fault::Broken(format!("it has no {name}")),
        _ => host(&dir.join(name), error),
    })
}

pub(crate) fn read_json(dir: &Path, name: &str) -> Result<Value> {
    let object = serde_json::from_slice(&read_file(dir, name)?).map(Value::Object);
    object.map_err(|error| {
        Fault::Broken(format!("{name} is not a JSON object ({error}); save it as UTF-8, with no byte-order mark"))
    })
}

pub(crate) fn read_json_or_empty(dir: &Path, name: &str) -> Result<Value> {
    if dir.join(name).exists() { read_json(dir, name) } else { Ok(Value::Null) }
}

/// Every safetensors file, at any depth.
pub fn open_shards(dir: &Path) -> Result<Shards> {
    let mut shards = Shards::default();
    listing::of_folder(dir)?
        .iter()
        .filter(|file| file.is_weights())
        .try_for_each(|file| shards.add(dir, &file.path))?;
    require!(!shards.tensors.is_empty(), "it has no tensors; save the weights as .safetensors");
    Ok(shards)
}

fn architecture(config: &Value) -> Result<(&'static str, Family, Layout)> {
    let named = config["architectures"].as_array().map(Vec::as_slice).unwrap_or_default();
    let known = ARCHITECTURES.into_iter().find(|(name, ..)| named == [*name]);
    known.ok_or_else(|| {
        let names: Vec<_> = ARCHITECTURES.iter().map(|(name, ..)| *name).collect();
        Fault::Broken(format!("`architectures` in config.json must be exactly one of {}", names.join(", ")))
    })
}

impl Checkpoint {
    /// The rules that need no weights, so that a hopeless repository is not downloaded.
    pub fn open_without_weights(dir: &Path) -> Result<(&'static str, Config, Vocabulary, Value), Refusal> {
        let file = read_json(dir, "config.json")?;
        let has_code =
            [&file, &file["text_config"], &file["vision_config"]].iter().any(|part| part.get("auto_map").is_some());
        let code = Refusal::unless_none(Vec::from_iter(
            has_code.then(|| "config.json has an `auto_map`, and no code of a repository is run".into()),
        ));
        let rest = architecture(&file).map_err(Refusal::from).and_then(|(name, family, layout)| {
            Ok((name, Refusal::both(Config::parse(family, &file), Vocabulary::open(dir, layout))?))
        });
        let ((), (name, (config, vocabulary))) = Refusal::both(code, rest)?;
        Ok((name, config, vocabulary, file))
    }

    /// All that the checks for copies need of a base.
    pub fn open_weights(dir: &Path) -> Result<(Shards, Config)> {
        let file = read_json(dir, "config.json")?;
        Ok((open_shards(dir)?, Config::parse(architecture(&file)?.1, &file)?))
    }

    /// Applies every rule but those on the manifest, the licence and other files.
    pub fn open(dir: &Path, limits: &Limits) -> Result<Self, Refusal> {
        if !dir.is_dir() {
            return Err(Refusal::Ours(host(dir, "it is not a folder; give the one that holds config.json")));
        }
        let files: Vec<Listed> = listing::of_folder(dir)?;
        Refusal::unless_none(listing::violations(&files, Role::Base, limits))?;
        let shards = open_shards(dir).and_then(|shards| {
            require!(
                shards.elements() <= limits.parameters,
                "it has {} parameters, and the limit is {}",
                shards.elements(),
                limits.parameters
            );
            Ok(Arc::new(shards))
        });
        let ((architecture, config, vocabulary, file), shards) =
            Refusal::both(Self::open_without_weights(dir), shards)?;
        let mut blueprint = Blueprint { config, shards, head: Head::Tokens(vocabulary.letters.clone()) };
        if architecture == DECIDER {
            blueprint.head = decider::head();
            Refusal::unless_none(decider::violations(dir, &files, &file, &blueprint, &vocabulary)?)?;
        } else {
            blueprint.check()?;
        }
        Ok(Self { architecture, blueprint, vocabulary })
    }
}

//! The list of a model's files, to whose hash a miner commits.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::canonical;
use crate::{Digest, Unfit, rulebook::require};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub schema_version: String,
    pub arch: Architecture,
    pub files: Vec<File>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub name: String,
    pub size: u64,
    pub sha256: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Architecture {
    #[serde(rename = "qwen2.5-omni")]
    Qwen25Omni,
    #[serde(rename = "qwen3-omni")]
    Qwen3Omni,
    #[serde(rename = "salmonn2-pro")]
    Salmonn2Pro,
}

impl Architecture {
    pub const ALL: [Self; 3] = [Self::Qwen25Omni, Self::Qwen3Omni, Self::Salmonn2Pro];

    /// As `config.json` must give it.
    pub fn model_type(self) -> &'static str {
        match self {
            Self::Qwen25Omni => "qwen2_5_omni",
            Self::Qwen3Omni => "qwen3_omni_moe",
            Self::Salmonn2Pro => "qwen3_vl",
        }
    }

    fn most_bytes(self) -> u64 {
        if self == Self::Qwen3Omni { 44_000_000_000 } else { 24_000_000_000 }
    }
}

impl File {
    /// Whether a package may hold a file of this kind.
    pub fn is_allowed(name: &str) -> bool {
        let last = name.rsplit('/').next().unwrap_or_default();
        name != Manifest::FILE
            && ([".safetensors", ".json", ".jinja"].iter().any(|ending| last.ends_with(ending))
                || ["merges.txt", "vocab.txt", "tokenizer.model"].contains(&last))
    }

    pub fn is_weights(&self) -> bool {
        self.name.ends_with(".safetensors")
    }

    fn validate(&self) -> Result<(), Unfit> {
        let Self { name, size, .. } = self;
        let is_plain = |part: &str| {
            !["", ".", ".."].contains(&part)
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
        };
        require!(
            name.len() <= 240 && name.split('/').all(is_plain),
            "the name {name:?} is no path of at most 240 letters, digits, `_`, `.` and `-`"
        );
        require!(Self::is_allowed(name), "a package may not hold {name}");
        require!(*size > 0, "{name} is empty; remove it");
        require!(!name.ends_with(".json") || *size <= 16 << 20, "{name} is larger than 16 MiB");
        Ok(())
    }
}

impl Manifest {
    pub const SCHEMA: &str = "witness-model-2";
    /// Where it is kept, beside the files that it lists.
    pub const FILE: &str = "witness-manifest.json";
    pub const MAX_BYTES: usize = 1 << 20;

    pub fn parse(bytes: &[u8]) -> Result<Self, Unfit> {
        require!(bytes.len() <= Self::MAX_BYTES, "the manifest is larger than 1 MiB");
        let unreadable = |error| Unfit(format!("the manifest cannot be read: {error}"));
        let manifest: Self = serde_json::from_slice(bytes).map_err(unreadable)?;
        // The types alone would take capitals in a hash, or a list in place of an object.
        require!(
            json!(manifest) == serde_json::from_slice::<Value>(bytes).map_err(unreadable)?,
            "the manifest must be made of objects, with its hashes in lower case"
        );
        manifest.validate().map(|()| manifest)
    }

    pub fn validate(&self) -> Result<(), Unfit> {
        let (files, most) = (&self.files, self.arch.most_bytes());
        require!(self.schema_version == Self::SCHEMA, "the manifest's `schema_version` must be {}", Self::SCHEMA);
        require!(files.len() <= 1024, "a package has at most 1,024 files");
        require!(files.is_sorted_by(|a, b| a.name < b.name), "the manifest's names must be sorted, each there once");
        files.iter().try_for_each(File::validate)?;
        let names: BTreeSet<_> = files.iter().map(|file| file.name.as_str()).collect();
        let mut folders = names.iter().flat_map(|name| name.match_indices('/').filter_map(|(end, _)| name.get(..end)));
        require!(
            !folders.any(|folder| names.contains(folder) || folder == Self::FILE),
            "a name in the manifest is both a file and a folder"
        );
        require!(
            names.contains("config.json") && files.iter().any(File::is_weights),
            "a package needs config.json, and weights in a .safetensors file"
        );
        require!(self.bytes() <= most, "the files have {} bytes, and {} may have {most}", self.bytes(), self.arch);
        Ok(())
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().fold(0, |sum, file| sum.saturating_add(file.size))
    }

    pub fn id(&self) -> Digest {
        canonical::hash(self)
    }

    /// The same for the same weights, whatever their files are called.
    pub fn content(&self) -> Digest {
        let mut weights: Vec<_> =
            self.files.iter().filter(|file| file.is_weights()).map(|file| (file.sha256, file.size)).collect();
        weights.sort();
        canonical::hash(&json!({"arch": self.arch, "weights": weights}))
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(json!(self).as_str().unwrap_or_default())
    }
}

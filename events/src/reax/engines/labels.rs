//! What an image says of itself. Each error is a rule that it breaks.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::Rules;
use crate::{Digest, Hotkey, Signature, Uid};

pub const HOTKEY: &str = "ai.reax.engine.hotkey";
pub const MODELS: &str = "ai.reax.engine.models";
pub const PARENTS: &str = "ai.reax.engine.parents";
pub const OWNERSHIP: &str = "ai.reax.engine.ownership";

const MOST_MODELS_CHARS: usize = 256;
const MOST_BYTES: usize = 128 << 10;
const MOST_PARENTS: usize = 64;
const MOST_UIDS: usize = 16;
const MOST_PATHS: usize = 2000;

/// An entry that the image reuses. It has no other fields, which bounds how deep the label nests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parent {
    pub uid: Uid,
    pub digest: Digest,
    /// One that ends in a slash covers a folder.
    pub files: Vec<String>,
}

/// A parent's word that it has the same owner as the child.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proof {
    pub parent_digest: Digest,
    pub parent_hotkey: Hotkey,
    pub signature: String,
}

impl Proof {
    pub fn message(parent: Hotkey, child: Hotkey, digest: Digest) -> String {
        format!("reax-eng/1 same-owner:{parent}>{child}:{digest}")
    }

    pub fn holds_for(&self, child: Hotkey) -> bool {
        let message = Self::message(self.parent_hotkey, child, self.parent_digest);
        hex::FromHex::from_hex(self.signature.trim_start_matches("0x"))
            .is_ok_and(|bytes| Signature::Sr25519(bytes).is_by(&self.parent_hotkey, message.as_bytes()))
    }
}

/// In the order in which they run.
pub fn models(label: Option<&str>, rules: &Rules) -> Result<Vec<String>, String> {
    let (label, known) = (label.unwrap_or("all").to_lowercase(), rules.models.iter().map(|model| model.name.clone()));
    let (names, is_all): (Vec<_>, _) = (label.split(',').map(str::trim).collect(), label.trim() == "all");
    if label.chars().count() > MOST_MODELS_CHARS || !(is_all || names.iter().all(|name| rules.model(name).is_some())) {
        return Err(format!("the label {MODELS} must be `all`, or some of {}", known.collect::<Vec<_>>().join(",")));
    }
    Ok(known.filter(|name| is_all || names.contains(&name.as_str())).collect())
}

fn list<T: DeserializeOwned>(name: &str, label: Option<&str>) -> Result<Vec<T>, String> {
    let label = label.unwrap_or("[]");
    if label.len() > MOST_BYTES {
        return Err(format!("the label {name} is over {} KiB", MOST_BYTES >> 10));
    }
    let list: Vec<T> =
        serde_json::from_str(label).map_err(|error| format!("the label {name} is malformed: {error}"))?;
    (list.len() <= MOST_PARENTS)
        .then_some(list)
        .ok_or_else(|| format!("the label {name} has over {MOST_PARENTS} entries"))
}

pub fn parents(label: Option<&str>) -> Result<Vec<Parent>, String> {
    let parents: Vec<Parent> = list(PARENTS, label)?;
    let is_path = |path: &String| path.starts_with('/') && path != "/" && !path.split('/').any(|part| part == "..");
    if !parents.iter().all(|parent| (1..=MOST_PATHS).contains(&parent.files.len()) && parent.files.iter().all(is_path))
    {
        return Err(format!(
            "each parent in {PARENTS} needs 1 to {MOST_PATHS} absolute paths, other than / and without .."
        ));
    }
    if parents.iter().map(|parent| parent.uid).collect::<BTreeSet<_>>().len() > MOST_UIDS {
        return Err(format!("the label {PARENTS} names over {MOST_UIDS} uids"));
    }
    Ok(parents)
}

/// Those that do not hold are left out, so their parents count as foreign.
pub fn proofs(label: Option<&str>, child: Hotkey) -> Result<Vec<Proof>, String> {
    Ok(list::<Proof>(OWNERSHIP, label)?
        .into_iter()
        .filter(|proof| proof.signature.len() <= 130 && proof.holds_for(child))
        .collect())
}

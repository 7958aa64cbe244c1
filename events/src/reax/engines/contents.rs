//! The files of an image: which look like weights, and which came from earlier images.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{ImageRules, labels::Parent};
use crate::{Digest, reax::EntryId};

const WEIGHTS: &str = "pt pth safetensors bin npy npz gguf ckpt pkl onnx h5 tflite msgpack pte";
/// These may be of any size.
const CODE: &str = "py so cu txt yaml pyc cubin ptx c cc cpp cxx h hpp md toml yml sh ini cfg conf jinja jinja2";
const SEPARATORS: [char; 3] = ['.', '_', '-'];
/// Of the files that one image has from another, so many are named in the log.
const EXAMPLES: usize = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    /// Absolute.
    pub path: String,
    pub size: u64,
    pub hash: Digest,
}

/// The evidence of a screening.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    /// Of every layer that is not stock, whether a later one removes them or not.
    pub files: Vec<File>,
    pub parents: Vec<Parent>,
}

/// Files that first appeared in another entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reuse {
    pub origin: EntryId,
    /// Whether the label lists them, under any parent.
    pub is_declared: bool,
    pub files: usize,
    pub examples: Vec<String>,
}

fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

fn is_among(list: &str, part: &str) -> bool {
    list.split(' ').any(|known| known == part)
}

/// Of a name in lower case. A shared library's version is not its extension.
fn extension(name: &str) -> &str {
    let parts = || name.split('.').skip(1);
    let named = parts().filter(|part| part.parse::<u64>().is_err()).last();
    named.filter(|part| *part == "so").or(parts().last()).unwrap_or_default()
}

fn without_number(text: &str) -> Option<&str> {
    Some(text.trim_end_matches(|c: char| c.is_ascii_digit())).filter(|rest| rest.len() < text.len())
}

/// What the parts of one file have in common.
fn stem(path: &str) -> Option<&str> {
    let rest = without_number(path)?;
    let counted = rest.trim_end_matches(SEPARATORS).strip_suffix("of");
    let rest = counted.and_then(|rest| without_number(rest.trim_end_matches(SEPARATORS))).unwrap_or(rest);
    rest.strip_suffix("part").unwrap_or(rest).strip_suffix(SEPARATORS)
}

impl File {
    /// Compiled code, which must be rebuilt from its source before an award.
    pub fn is_native(&self) -> bool {
        ["so", "cubin"].contains(&extension(&name_of(&self.path).to_lowercase()))
    }
}

impl Contents {
    /// The paths that look like weights.
    pub fn offenders(&self, rules: &ImageRules) -> BTreeSet<&str> {
        let (most, mut offenders) = (rules.data_mib.saturating_mul(1 << 20), BTreeSet::new());
        let mut groups = BTreeMap::<String, (u64, BTreeSet<&str>)>::new();
        for File { path, size, .. } in &self.files {
            let lower = path.to_lowercase();
            let name = name_of(&lower);
            if name == "tokenizer.json"
                || name.split('.').skip(1).any(|part| is_among(WEIGHTS, part))
                || (*size > most && !is_among(CODE, extension(name)))
            {
                offenders.insert(path.as_str());
            }
            if let Some(stem) = stem(&lower) {
                let (total, paths) = groups.entry(stem.into()).or_default();
                *total = total.saturating_add(*size);
                paths.insert(path);
            }
        }
        let multipart = groups.into_values().filter(|(total, paths)| *total > most && paths.len() > 1);
        offenders.extend(multipart.flat_map(|(_, paths)| paths));
        offenders
    }

    /// `earlier` is in the order of commitment.
    pub fn reuse<E>(
        &self,
        rules: &ImageRules,
        earlier: impl Iterator<Item = Result<(EntryId, Self), E>>,
    ) -> Result<Vec<Reuse>, E> {
        let mut unclaimed = BTreeMap::<Digest, Vec<&str>>::new();
        for file in self.files.iter().filter(|file| file.size >= rules.reused_bytes) {
            unclaimed.entry(file.hash).or_default().push(&file.path);
        }
        let declared: BTreeSet<&str> =
            self.parents.iter().flat_map(|parent| &parent.files).map(String::as_str).collect();
        let is_declared = |path: &&str| {
            let folders = path.match_indices('/').filter_map(|(end, _)| path.get(..=end));
            folders.chain([*path]).any(|prefix| declared.contains(prefix))
        };
        let mut reuse = Vec::new();
        for other in earlier {
            let (origin, Self { files, .. }) = other?;
            let paths = files.iter().filter_map(|file| unclaimed.remove(&file.hash)).flatten();
            let (declared, undeclared): (BTreeSet<_>, BTreeSet<_>) = paths.partition(is_declared);
            for (is_declared, paths) in
                [(true, declared), (false, undeclared)].into_iter().filter(|(_, paths)| !paths.is_empty())
            {
                let examples = paths.iter().take(EXAMPLES).map(|path| format!("{path:.200}")).collect();
                reuse.push(Reuse { origin, is_declared, files: paths.len(), examples });
            }
        }
        Ok(reuse)
    }
}

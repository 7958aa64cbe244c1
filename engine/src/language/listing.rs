//! The rules on a repository's list of files, which are applied before anything is downloaded.

use std::path::Path;

use regnal_events::reax::Limits;
use walkdir::WalkDir;

use super::{MANIFEST, Role};
use crate::{Result, host};

const LICENCES: [&str; 5] = ["LICENSE", "LICENSE.md", "LICENSE.txt", "COPYING", "COPYING.txt"];
const OTHER_WEIGHTS: [&str; 12] =
    ["bin", "pt", "pth", "pkl", "pickle", "ckpt", "h5", "msgpack", "gguf", "onnx", "npz", "npy"];

#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    pub path: String,
    /// If the host says.
    pub bytes: Option<u64>,
}

impl Listed {
    pub fn is_weights(&self) -> bool {
        self.path.ends_with(".safetensors")
    }

    /// Whether it is downloaded.
    pub fn is_wanted(&self) -> bool {
        [".safetensors", ".json", ".model", ".tiktoken"].iter().any(|end| self.path.ends_with(end))
            || ["LICENSE", "COPYING"].iter().any(|start| self.path.starts_with(start))
    }

    pub fn limit_mib(&self, limits: &Limits) -> u64 {
        match self.path.rsplit('/').next() {
            Some("tokenizer.json") => 64,
            _ if self.path.ends_with(".json") => 16,
            _ => limits.download_gib.saturating_mul(1024),
        }
    }

    fn is_plain(&self) -> bool {
        self.path.split('/').all(|part| !["", ".", ".."].contains(&part) && part.len() < 256)
            && !self.path.contains(|c: char| c == '\\' || c.is_control())
            && self.path.len() < 1024
    }
}

/// What a folder would list as a repository. Git's and the hub client's own folders are not part of one.
pub fn of_folder(dir: &Path) -> Result<Vec<Listed>> {
    let walk = WalkDir::new(dir).follow_links(true).sort_by_file_name().min_depth(1).into_iter();
    let mut files = Vec::new();
    for entry in walk.filter_entry(|entry| entry.file_name() != ".git" && entry.file_name() != ".cache") {
        let entry = entry.map_err(|error| host(dir, error))?;
        let metadata = entry.metadata().map_err(|error| host(dir, error))?;
        let path = entry.path().strip_prefix(dir).expect("it is below").to_string_lossy().into();
        files.extend(metadata.is_file().then_some(Listed { path, bytes: Some(metadata.len()) }));
    }
    Ok(files)
}

/// Every rule that the list breaks.
pub fn violations(files: &[Listed], role: Role, limits: &Limits) -> Vec<String> {
    let has = |name: &str| files.iter().any(|file| file.path == name);
    let gib = |wanted: fn(&Listed) -> bool| {
        files.iter().filter(|file| wanted(file)).filter_map(|file| file.bytes).fold(0, u64::saturating_add) as f64
            / f64::from(1 << 30)
    };
    let first = |is_bad: &dyn Fn(&Listed) -> bool| files.iter().find(|file| is_bad(file)).map(|file| &file.path);
    let is_other_weights = |file: &Listed| {
        file.path.rsplit_once('.').is_some_and(|(_, end)| OTHER_WEIGHTS.contains(&&*end.to_lowercase()))
    };
    let is_too_large = |file: &Listed| file.path.ends_with(".json") && file.bytes > Some(file.limit_mib(limits) << 20);
    let (weights, all, is_entry) = (gib(Listed::is_weights), gib(Listed::is_wanted), role == Role::Entry);
    let violations = [
        (is_entry && files.len() > limits.files)
            .then(|| format!("it has {} files, and the limit is {}", files.len(), limits.files)),
        first(&|file| !file.is_plain() && (is_entry || file.is_wanted()))
            .map(|path| format!("{path:?} is not a plain relative path")),
        (!files.iter().any(Listed::is_weights)).then(|| "it has no .safetensors file".into()),
        (weights > limits.weights_gib as f64)
            .then(|| format!("its weights take {weights:.1} GiB, and the limit is {}", limits.weights_gib)),
        (all > limits.download_gib as f64)
            .then(|| format!("its files take {all:.1} GiB, and the limit is {}", limits.download_gib)),
        first(&is_too_large)
            .map(|path| format!("{path} is larger than a JSON file may be: 16 MiB, or 64 for tokenizer.json")),
        (is_entry && !has(MANIFEST)).then(|| format!("it has no {MANIFEST}")),
        (is_entry && !LICENCES.into_iter().any(has)).then(|| "it has no LICENSE file".into()),
        first(&|file| is_entry && is_other_weights(file))
            .map(|path| format!("{path} is of a kind that is not allowed; remove it")),
    ];
    violations.into_iter().flatten().collect()
}

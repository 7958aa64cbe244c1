//! A model's folder and its manifest.

use std::path::Path;

use rayon::prelude::*;
use regnal_events::witness::{Architecture, Manifest, manifest::File};
use regnal_models::require;
use serde_json::Value;

use crate::{
    Fault, Result, host,
    language::{
        checkpoint::{read_file, read_json},
        listing::{self, Listed},
    },
    package::file_hash,
};

/// With the files that it leaves out, since a package may not hold them.
pub fn manifest_of(dir: &Path) -> Result<(Manifest, Vec<String>)> {
    if !dir.is_dir() {
        return Err(host(dir, "it is not a folder; give the one that holds config.json"));
    }
    let model_type = read_json(dir, "config.json")?["model_type"].clone();
    let arch = Architecture::ALL.into_iter().find(|arch| model_type == arch.model_type());
    let known = Architecture::ALL.map(Architecture::model_type).join(", ");
    let arch = arch.ok_or_else(|| Fault::Broken(format!("`model_type` in config.json must be one of {known}")))?;
    let (kept, others): (Vec<_>, Vec<_>) =
        listing::of_folder(dir)?.into_iter().partition(|file| File::is_allowed(&file.path));
    let hashed = |Listed { path, bytes }| {
        Ok(File { sha256: file_hash(&dir.join(&path))?, size: bytes.unwrap_or_default(), name: path })
    };
    let mut files = kept.into_par_iter().map(hashed).collect::<Result<Vec<_>>>()?;
    files.sort_by(|a, b| a.name.cmp(&b.name));
    let manifest = Manifest { schema_version: Manifest::SCHEMA.into(), arch, files };
    manifest.validate().map_err(|unfit| Fault::Broken(unfit.0))?;
    Ok((manifest, others.into_iter().map(|file| file.path).filter(|path| path != Manifest::FILE).collect()))
}

/// The rules on what the files say. Their hashes have been checked.
pub fn check(dir: &Path, manifest: &Manifest) -> Result<()> {
    let is_listed = |name: &Value| manifest.files.iter().any(|file| *name == file.name);
    for File { name, .. } in manifest.files.iter().filter(|file| file.name.ends_with(".json")) {
        let file: Value = serde_json::from_slice(&read_file(dir, name)?).map_err(|error| {
            Fault::Broken(format!("{name} is not JSON ({error}); save it as UTF-8, with no byte-order mark"))
        })?;
        let code = &file["auto_map"];
        require!(
            code.is_null() || ["{}", "[]", "\"\""].contains(&code.to_string().as_str()),
            "{name} has an `auto_map`, and no code of a package is run"
        );
        require!(
            name != "config.json" || file["model_type"] == manifest.arch.model_type(),
            "`model_type` in config.json must be {}",
            manifest.arch.model_type()
        );
        require!(
            !name.ends_with(".safetensors.index.json")
                || file["weight_map"].as_object().is_some_and(|map| map.values().all(is_listed)),
            "{name} needs a `weight_map` that names only files of the package"
        );
    }
    if manifest.arch != Architecture::Qwen25Omni {
        return Err(Fault::Unsupported(format!("this release cannot run the architecture {}", manifest.arch)));
    }
    Ok(())
}

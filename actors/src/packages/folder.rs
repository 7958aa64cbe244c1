//! A folder as a store of packages.

use std::{
    fs::File,
    io::{ErrorKind, Seek, SeekFrom},
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use regnal_engine::language::listing;
use regnal_events::reax::Revision;

use super::{Listing, ModelHost, Opened, Repo};

/// Keys are paths inside the folder. A repository is in `OWNER/NAME/COMMIT`.
pub struct FolderHost(pub PathBuf);

impl FolderHost {
    pub fn folder_of(&self, model: &Revision) -> PathBuf {
        self.0.join(&model.repo).join(&model.commit)
    }

    /// While this file exists, the repository counts as gated, with access for us.
    pub fn gate_of(&self, model: &Revision) -> PathBuf {
        self.0.join(&model.repo).join("gated")
    }

    /// The path of a key on the hub, if this folder has its revision.
    pub(super) fn mirrored(&self, key: &str) -> Option<String> {
        let (repo, rest) = key.strip_prefix("hf:")?.split_once('@')?;
        let (commit, path) = rest.split_once('/')?;
        self.folder_of(&format!("{repo}@{commit}").parse().ok()?).is_dir().then(|| format!("{repo}/{commit}/{path}"))
    }

    fn check(&self) -> Result<()> {
        ensure!(self.0.is_dir(), "the folder of packages, {}, is missing", self.0.display());
        Ok(())
    }
}

impl ModelHost for FolderHost {
    fn folder(&self) -> Option<&Path> {
        Some(&self.0)
    }

    fn repo(&self, model: &Revision) -> Result<Repo> {
        self.check()?;
        if !self.folder_of(model).is_dir() {
            return Ok(if self.0.join(&model.repo).is_dir() { Repo::NoRevision } else { Repo::Unreachable });
        }
        let files = listing::of_folder(&self.folder_of(model))?.into_iter().map(|file| (file, None)).collect();
        Ok(Repo::Listed(Listing { files, is_gated: self.gate_of(model).exists() }))
    }

    fn open(&self, key: &str, from: u64) -> Result<Opened> {
        self.check()?;
        let mirrored = self.mirrored(key);
        let key = mirrored.as_deref().unwrap_or(key);
        if !Path::new(key).components().all(|part| matches!(part, Component::Normal(_))) {
            return Ok(Opened::nothing_under(key));
        }
        let path = self.0.join(key);
        match path.metadata() {
            Ok(metadata) if metadata.is_file() => {
                let mut file = File::open(&path)?;
                let from = file.seek(SeekFrom::Start(from.min(metadata.len())))?;
                Ok(Opened::Content { bytes: Box::new(file), from, size: Some(metadata.len()) })
            }
            Ok(_) => Ok(Opened::nothing_under(key)),
            Err(error) => match error.kind() {
                ErrorKind::NotFound
                | ErrorKind::NotADirectory
                | ErrorKind::InvalidFilename
                | ErrorKind::InvalidInput => Ok(Opened::nothing_under(key)),
                _ => Err(error).with_context(|| format!("cannot read {}", path.display())),
            },
        }
    }
}

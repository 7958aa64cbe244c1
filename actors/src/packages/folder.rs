//! A folder as a store of packages.

use std::{
    fs::File,
    io::{ErrorKind, Seek, SeekFrom},
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::{ModelHost, Opened};

/// Keys are paths inside the folder.
pub struct FolderHost(pub PathBuf);

impl ModelHost for FolderHost {
    fn open(&self, key: &str, from: u64) -> Result<Opened> {
        ensure!(self.0.is_dir(), "the folder of packages, {}, is missing", self.0.display());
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

//! Where miners' packages come from.

use std::{
    fs::File,
    io::{ErrorKind, Read},
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

pub trait ModelHost: Send + Sync {
    /// The object under a miner's key, and its size. `None` means that the host works and has no
    /// such object. An error means that it does not work.
    fn open(&self, key: &str) -> Result<Option<(Box<dyn Read>, u64)>>;
}

/// Keys are paths inside a folder.
pub struct FolderHost(pub PathBuf);

impl ModelHost for FolderHost {
    fn open(&self, key: &str) -> Result<Option<(Box<dyn Read>, u64)>> {
        ensure!(self.0.is_dir(), "the folder of packages, {}, is missing", self.0.display());
        if !Path::new(key).components().all(|part| matches!(part, Component::Normal(_))) {
            return Ok(None);
        }
        let path = self.0.join(key);
        match path.metadata() {
            Ok(metadata) if metadata.is_file() => Ok(Some((Box::new(File::open(&path)?), metadata.len()))),
            Ok(_) => Ok(None),
            Err(error) => match error.kind() {
                ErrorKind::NotFound
                | ErrorKind::NotADirectory
                | ErrorKind::InvalidFilename
                | ErrorKind::InvalidInput => Ok(None),
                _ => Err(error).with_context(|| format!("cannot read {}", path.display())),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_reaches_only_files_inside_the_folder() {
        let host = FolderHost(Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
        assert!(host.open("host.rs").unwrap().is_some());
        let absolute = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
        for key in ["../Cargo.toml", absolute, "chain", "", "absent.zip", "host.rs/x", "nul\0", &"x".repeat(500)] {
            assert!(host.open(key).unwrap().is_none(), "{key:?}");
        }
    }

    #[test]
    fn a_missing_folder_is_our_fault() {
        assert!(FolderHost("no/such/folder".into()).open("a.zip").is_err());
    }
}

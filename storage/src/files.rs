//! Files named by their SHA-256: packages and evidence.

use std::{
    fs,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use regnal_events::Digest;
use sha2::{Digest as _, Sha256};
use tempfile::NamedTempFile;

use crate::{
    At, Error, Result,
    durable::{self, Access},
};

#[derive(Clone, Debug)]
pub struct Files {
    dir: PathBuf,
}

/// A file that disappears unless it is kept.
pub struct Staged {
    pub digest: Digest,
    draft: NamedTempFile,
}

impl Staged {
    pub fn path(&self) -> &Path {
        self.draft.path()
    }
}

impl Files {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir }
    }

    pub fn exists(&self) -> bool {
        self.dir.exists()
    }

    pub fn path(&self, digest: &Digest) -> PathBuf {
        self.dir.join(digest.to_string())
    }

    /// The file is durable when this returns, and only its owner may read it.
    pub fn put(&self, content: impl Read) -> Result<Digest> {
        let staged = self.stage(content)?;
        let digest = staged.digest;
        self.keep(staged).map(|()| digest)
    }

    pub fn keep(&self, staged: Staged) -> Result<()> {
        durable::publish(staged.draft, &self.path(&staged.digest))
    }

    /// Copies and hashes a file, so that it can be looked at before it is kept.
    pub fn stage(&self, mut content: impl Read) -> Result<Staged> {
        durable::create_dir(&self.dir)?;
        let mut draft = durable::draft(&self.dir, Access::Owner)?;
        let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 1 << 18]);
        while let length @ 1.. = content.read(&mut buffer).at(&self.dir)? {
            hasher.update(&buffer[..length]);
            draft.write_all(&buffer[..length]).at(&self.dir)?;
        }
        Ok(Staged { digest: hasher.into(), draft })
    }

    /// The file, checked against its name, or `None` if it is not here.
    pub fn get(&self, digest: &Digest) -> Result<Option<Vec<u8>>> {
        let path = self.path(digest);
        match fs::read(&path) {
            Ok(bytes) if Digest::of(&bytes) == *digest => Ok(Some(bytes)),
            Ok(_) => Err(Error::Damaged(format!("{} does not have the hash in its name", path.display()))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).at(&path),
        }
    }
}

//! Files named by their SHA-256: packages and evidence.

use std::{
    fs,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use regnal_events::Digest;
use sha2::{Digest as _, Sha256};

use crate::{
    At, Error, Result,
    durable::{self, Access},
};

#[derive(Clone, Debug)]
pub struct Files {
    dir: PathBuf,
}

impl Files {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn exists(&self) -> bool {
        self.dir.exists()
    }

    pub fn path(&self, digest: &Digest) -> PathBuf {
        self.dir.join(digest.to_string())
    }

    /// The file is durable when this returns, and only its owner may read it.
    pub fn put(&self, mut content: impl Read) -> Result<Digest> {
        durable::create_dir(&self.dir)?;
        let mut draft = durable::draft(&self.dir, Access::Owner)?;
        let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 1 << 18]);
        while let length @ 1.. = content.read(&mut buffer).at(&self.dir)? {
            hasher.update(&buffer[..length]);
            draft.write_all(&buffer[..length]).at(&self.dir)?;
        }
        let digest = hasher.into();
        durable::publish(draft, &self.path(&digest)).map(|()| digest)
    }

    /// Moves in a file whose hash is known, durably.
    pub fn adopt(&self, file: &Path, digest: &Digest) -> Result<()> {
        durable::create_dir(&self.dir)?;
        fs::File::open(file).and_then(|file| file.sync_all()).at(file)?;
        fs::rename(file, self.path(digest)).at(file)?;
        durable::sync_dir(&self.dir)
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

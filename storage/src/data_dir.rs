//! The layout of a node's data directory.

use std::{
    fs::{self, File, TryLockError},
    path::{self, Path, PathBuf},
};

use regnal_events::{Digest, codec};

use crate::{
    At, Error, Files, Result,
    durable::{self, Access},
    export::Export,
};

#[derive(Clone, Debug)]
pub struct DataDir(PathBuf);

/// The sole use of a data directory.
pub(crate) struct Lock(File);

impl Drop for Lock {
    /// Closing would not be enough while a child that is being started shares the file.
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

impl DataDir {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self(root.into())
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    /// The public copy of the log, which the node keeps current.
    pub fn export(&self) -> PathBuf {
        self.0.join("export")
    }

    pub fn evidence(&self) -> Files {
        Files::new(self.0.join("evidence"), Access::Owner)
    }

    pub fn packages(&self) -> Files {
        Files::new(self.0.join("packages"), Access::Owner)
    }

    /// Copies of repositories on the hub, each in a folder named by its key.
    pub fn repos(&self) -> PathBuf {
        self.0.join("repos")
    }

    pub fn repo(&self, key: &Digest) -> PathBuf {
        self.repos().join(key.to_string())
    }

    /// The repository's own files, apart from our notes on them.
    pub fn repo_files(&self, key: &Digest) -> PathBuf {
        self.repo(key).join("files")
    }

    /// Samples from hosts, and those of the robustness pass.
    pub fn samples(&self) -> PathBuf {
        self.0.join("datasets")
    }

    /// Generators' prompts, media and embeddings, until they are filed or forgotten.
    pub fn spool(&self) -> Files {
        Files::new(self.0.join("spool"), Access::Owner)
    }

    /// Packages on their way.
    pub fn downloads(&self) -> PathBuf {
        self.0.join("downloads")
    }

    /// Those that Witness has cut for a window.
    pub fn clips(&self, window: u32) -> Files {
        Files::new(self.0.join("clips").join(window.to_string()), Access::Owner)
    }

    pub fn secret(&self) -> PathBuf {
        self.0.join("secret")
    }

    /// What a follower remembers of its leader's log.
    pub fn audits(&self) -> PathBuf {
        self.0.join("audits")
    }

    /// Marks the holdouts that are retired.
    pub fn retired(&self) -> Files {
        Files::new(self.0.join("retired"), Access::Owner)
    }

    /// Holds the operator's socket.
    pub fn control(&self) -> PathBuf {
        self.0.join("control")
    }

    /// What a restore has left for the node to log.
    pub fn restored(&self) -> PathBuf {
        self.0.join("restored")
    }

    /// Lists the evidence that a restore could not bring back.
    pub fn lost(&self) -> PathBuf {
        self.0.join("lost")
    }

    pub fn lost_evidence(&self) -> Vec<Digest> {
        fs::read(self.lost()).ok().and_then(|bytes| codec::unseal(&bytes)).unwrap_or_default()
    }

    pub fn suites(&self) -> PathBuf {
        self.0.join("suites")
    }

    /// Where the suite file with this salted hash is.
    pub fn suite(&self, salted_hash: &Digest) -> Result<PathBuf> {
        let note = self.suites().join(salted_hash.to_string());
        Ok(fs::read_to_string(&note).at(&note)?.trim_end_matches('\n').into())
    }

    pub fn note_suite(&self, salted_hash: &Digest, suite: &Path) -> Result<()> {
        let (dir, suite) = (self.suites(), path::absolute(suite).at(suite)?);
        durable::create_dir(&dir)?;
        durable::write(&dir.join(salted_hash.to_string()), suite.as_os_str().as_encoded_bytes(), Access::Owner)
    }

    /// Empties the cache of model outputs.
    pub fn forget_outputs(&self) -> Result<()> {
        let outputs = self.cache().join("outputs");
        if outputs.exists() { fs::remove_dir_all(&outputs).at(&outputs) } else { Ok(()) }
    }

    /// Whatever is here can be made again.
    pub fn cache(&self) -> PathBuf {
        self.0.join("cache")
    }

    /// What the embedded chain and its model host keep.
    pub fn simulation(&self) -> PathBuf {
        self.0.join("simulation")
    }

    pub(crate) fn sled(&self) -> PathBuf {
        self.0.join("log")
    }

    pub(crate) fn head(&self) -> PathBuf {
        self.0.join("head")
    }

    pub(crate) fn snapshot(&self) -> PathBuf {
        self.0.join("snapshot")
    }

    pub fn holds_log(&self) -> bool {
        self.head().is_file() || self.sled().join("db").exists()
    }

    /// Makes the directory, unless it holds anything at all.
    pub fn create_empty(&self) -> Result<()> {
        durable::create_dir(&self.0)?;
        if durable::is_occupied(&self.0, &[])? {
            return Err(Error::Occupied { path: self.0.clone(), what: "other files" });
        }
        Ok(())
    }

    /// Makes the directory, unless it is a folder of someone's other files.
    pub(crate) fn create(&self) -> Result<()> {
        durable::create_dir(&self.0)?;
        if !self.holds_log() && Export::is_at(&self.export()) {
            return Err(Error::Damaged("its store is missing".into()));
        }
        if !self.holds_log() && durable::is_occupied(&self.0, &["lock", "secret", "cache"])? {
            return Err(Error::Occupied { path: self.0.clone(), what: "other files, and no log" });
        }
        Ok(())
    }

    pub(crate) fn lock(&self) -> Result<Lock> {
        let path = self.0.join("lock");
        let file = File::options().create(true).append(true).open(&path).at(&path)?;
        match file.try_lock() {
            Ok(()) => Ok(Lock(file)),
            Err(TryLockError::WouldBlock) => Err(Error::Busy(self.0.clone())),
            Err(TryLockError::Error(error)) => Err(error).at(&path),
        }
    }
}

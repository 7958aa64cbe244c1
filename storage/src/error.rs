use std::{
    io,
    path::{Path, PathBuf},
};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    /// What is stored is not what was written.
    #[error("the log is damaged: {0}")]
    Damaged(String),
    #[error("{} is neither a data directory nor an export; give the folder that `--data` or `export` named, or the URL of such an export", .0.display())]
    NotALog(PathBuf),
    #[error("{} is in use by another regnal process; wait for it to end, or use another folder", .0.display())]
    Busy(PathBuf),
    #[error("{} holds {what}; choose an empty folder", path.display())]
    Occupied { path: PathBuf, what: &'static str },
    #[error("the export cannot be fetched: {0}")]
    Web(String),
    #[error("event {index} cannot be read: {cause}")]
    Event { index: u64, cause: regnal_events::codec::Error },
}

impl Error {
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged(_))
    }

    pub(crate) fn misnamed(path: &Path) -> Self {
        Self::Damaged(format!("{} does not have the hash in its name", path.display()))
    }
}

/// Names the file in an I/O error.
pub trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { path: path.into(), cause })
    }
}

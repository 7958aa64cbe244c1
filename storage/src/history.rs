//! Opening whatever a user names as a log: a data directory, an export or a URL.

use std::{io::ErrorKind, path::Path};

use regnal_events::{
    Digest,
    evidence::{Inventory, Seal},
};

use crate::{
    Attested, DataDir, Error, Files, Result, Source, Store,
    export::{Export, Folder},
    mirror::Mirror,
};

/// A log opened for reading, with the files that lie beside it.
pub struct History {
    /// It can be ahead of the export.
    store: Option<Store>,
    pub export: Export,
    /// Where the unreleased evidence is, if this copy is meant to have it.
    pub sealed: Option<Files>,
    /// `Some` if this is a node's own directory.
    pub data: Option<DataDir>,
    mirror: Option<Mirror>,
}

impl History {
    /// A URL is mirrored under `cache`, so that only what is new is fetched the next time.
    pub fn open(log: &Path, cache: &Path) -> Result<Self> {
        Self::open_with(log, cache, false)
    }

    /// Fetches all of a URL's events, whatever the cache has.
    pub fn open_afresh(log: &Path, cache: &Path) -> Result<Self> {
        Self::open_with(log, cache, true)
    }

    fn open_with(log: &Path, cache: &Path, is_afresh: bool) -> Result<Self> {
        let Some(url) = Mirror::url(log)? else { return Self::on_disk(log) };
        let mirror = Mirror::open(url, cache)?;
        Ok(Self { store: None, export: mirror.update(is_afresh)?, sealed: None, data: None, mirror: Some(mirror) })
    }

    pub fn on_disk(path: &Path) -> Result<Self> {
        let dir = DataDir::new(path);
        if dir.holds_log() {
            // sled admits one process, and writes even to open. The node's own export serves instead.
            let store = match Store::open(&dir) {
                Ok(store) => Some(store),
                Err(Error::Busy(_)) => None,
                Err(Error::Io { cause, .. })
                    if matches!(cause.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem) =>
                {
                    None
                }
                Err(error) => return Err(error),
            };
            Ok(Self {
                store,
                export: Export::open(&dir.export())?,
                sealed: Some(dir.evidence()),
                data: Some(dir),
                mirror: None,
            })
        } else if Export::is_at(path) {
            let sealed = Some(Folder::Sealed.of(path)).filter(Files::exists);
            Ok(Self { store: None, export: Export::open(path)?, sealed, data: None, mirror: None })
        } else {
            Err(Error::NotALog(path.into()))
        }
    }

    pub fn source(&self) -> &dyn Source {
        self.store.as_ref().map_or(&self.export, |store| store)
    }

    pub fn attested(&self) -> &Attested {
        self.export.attested()
    }

    pub fn is_remote(&self) -> bool {
        self.mirror.is_some()
    }

    /// A file of evidence. `None` if it is sealed and this copy is not meant to have it, or if
    /// it is known to be lost.
    pub fn evidence(&self, inventory: &Inventory, seal: &Seal, digest: &Digest) -> Result<Option<Vec<u8>>> {
        let (bytes, folder) = match &self.sealed {
            _ if inventory.lost.contains(digest) => return Ok(None),
            _ if inventory.released.contains_key(seal) => (self.published(Folder::Evidence, digest)?, "released"),
            Some(sealed) => match sealed.get(digest)? {
                // The log says so only once the file is due for release.
                None if self.data.as_ref().is_some_and(|data| data.lost_evidence().contains(digest)) => {
                    return Ok(None);
                }
                bytes => (bytes, "sealed"),
            },
            None => return Ok(None),
        };
        bytes.map(Some).ok_or_else(|| Error::Damaged(format!("the {folder} evidence {digest}, of {seal}, is missing")))
    }

    fn published(&self, folder: Folder, digest: &Digest) -> Result<Option<Vec<u8>>> {
        match &self.mirror {
            Some(mirror) => mirror.get(folder, digest),
            None => folder.of(self.export.dir()).get(digest),
        }
    }

    /// Copies a file that the export should have, unless `to` has it, and says whether `to` now does.
    pub fn copy_published(&self, folder: Folder, digest: &Digest, to: &Files) -> Result<bool> {
        match &self.mirror {
            _ if to.holds(digest) => Ok(true),
            Some(mirror) => mirror.download(folder, digest, to),
            None => to.copy_from(&folder.of(self.export.dir()), digest),
        }
    }
}

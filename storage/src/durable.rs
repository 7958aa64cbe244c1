//! Writing a file so that a crash leaves the old one or the new one, whole.

use std::{
    fs::{self, File, Permissions},
    io::Write,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use tempfile::NamedTempFile;

use crate::{At, Result};

#[derive(Clone, Copy, Debug)]
pub enum Access {
    Owner = 0o600,
    Everyone = 0o644,
}

pub fn write(path: &Path, bytes: &[u8], access: Access) -> Result<()> {
    let mut draft = draft(parent(path), access)?;
    draft.write_all(bytes).at(path)?;
    publish(draft, path)
}

/// A file that disappears unless it is published.
pub fn draft(dir: &Path, access: Access) -> Result<NamedTempFile> {
    tempfile::Builder::new().permissions(Permissions::from_mode(access as u32)).tempfile_in(dir).at(dir)
}

pub fn publish(draft: NamedTempFile, path: &Path) -> Result<()> {
    draft.as_file().sync_all().at(path)?;
    draft.persist(path).map_err(|failure| failure.error).at(path)?;
    sync_dir(parent(path))
}

pub fn create_dir(path: &Path) -> Result<()> {
    if !path.is_dir() {
        fs::create_dir_all(path).at(path)?;
        sync_dir(parent(path))?;
    }
    Ok(())
}

pub(crate) fn sync_dir(path: &Path) -> Result<()> {
    File::open(path).and_then(|dir| dir.sync_all()).at(path)
}

/// The folder that holds a path. A bare name is in the current one.
pub fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Whether this is a draft, which a crash can leave behind.
fn is_draft(entry: &fs::DirEntry) -> bool {
    entry.file_name().as_encoded_bytes().starts_with(b".tmp")
}

/// Whether a folder holds anything besides drafts and the files named in `except`.
pub(crate) fn is_occupied(dir: &Path, except: &[&str]) -> Result<bool> {
    Ok(fs::read_dir(dir)
        .at(dir)?
        .flatten()
        .any(|entry| !is_draft(&entry) && !except.iter().any(|name| entry.file_name() == *name)))
}

//! Files named by their SHA-256: packages, evidence and samples.

use std::{
    fs::{self, File},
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

/// For a file of events or evidence, or a sample. These are read into memory.
pub(crate) const MAX_FILE_BYTES: u64 = 512 << 20;
pub(crate) const MAX_PACKAGE_BYTES: u64 = 128 << 30;

/// `None` if it is not there. A folder from someone else can hold a pipe, or a link to a device.
pub(crate) fn open_plain(path: &Path, limit: u64) -> Result<Option<File>> {
    let metadata = match path.metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        metadata => metadata.at(path)?,
    };
    if !metadata.is_file() || metadata.len() > limit {
        return Err(Error::Damaged(format!("{} is not a plain file of at most {} MiB", path.display(), limit >> 20)));
    }
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some).at(path),
    }
}

#[derive(Clone, Debug)]
pub struct Files {
    dir: PathBuf,
    access: Access,
}

impl Files {
    pub fn new(dir: PathBuf, access: Access) -> Self {
        Self { dir, access }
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

    /// The file is durable when this returns.
    pub fn put(&self, content: impl Read) -> Result<Digest> {
        let (draft, digest) = self.draft(content)?;
        durable::publish(draft, &self.path(&digest)).map(|()| digest)
    }

    /// Stores one of many files, which must have this hash. It is durable only after [`Self::sync`].
    pub fn put_as(&self, content: impl Read, digest: &Digest, origin: &Path) -> Result<()> {
        let (draft, actual) = self.draft(content)?;
        if actual != *digest {
            return Err(Error::misnamed(origin));
        }
        draft.persist(self.path(digest)).map(drop).map_err(|failure| failure.error).at(&self.dir)
    }

    /// Like [`Self::put_as`], and false if `from` lacks the file.
    pub fn copy_from(&self, from: &Self, digest: &Digest) -> Result<bool> {
        let Some(file) = open_plain(&from.path(digest), MAX_PACKAGE_BYTES)? else { return Ok(false) };
        self.put_as(file, digest, &from.path(digest)).map(|()| true)
    }

    /// Takes each wanted file that `from` has and this lacks, and counts those that are damaged there.
    pub fn fill_from(&self, from: &Self, is_wanted: impl Fn(&Digest) -> bool) -> Result<usize> {
        let mut lacking = from.digests().into_iter().filter(|digest| is_wanted(digest) && !self.holds(digest));
        lacking.try_fold(0, |damaged, digest| match self.copy_from(from, &digest) {
            Err(error) if error.is_damage() => Ok(damaged + 1),
            copied => copied.map(|_| damaged),
        })
    }

    /// One call for the whole disk costs far less than one for each of 50,000 files.
    pub fn sync(&self) -> Result<()> {
        if !self.exists() {
            return Ok(());
        }
        File::open(&self.dir).and_then(|dir| Ok(rustix::fs::syncfs(dir)?)).at(&self.dir)
    }

    /// Moves in a file whose hash is known, durably.
    pub fn adopt(&self, file: &Path, digest: &Digest) -> Result<()> {
        durable::create_dir(&self.dir)?;
        File::open(file).and_then(|file| file.sync_all()).at(file)?;
        fs::rename(file, self.path(digest)).at(file)?;
        durable::sync_dir(&self.dir)
    }

    fn draft(&self, content: impl Read) -> Result<(NamedTempFile, Digest)> {
        durable::create_dir(&self.dir)?;
        let mut draft = durable::draft(&self.dir, self.access)?;
        let digest = hash(content, &mut draft).at(&self.dir)?;
        Ok((draft, digest))
    }

    /// Reads the file through, and gives false if it is not here.
    fn read_into(&self, digest: &Digest, limit: u64, out: impl Write) -> Result<bool> {
        let path = self.path(digest);
        let Some(file) = open_plain(&path, limit)? else { return Ok(false) };
        if hash(file, out).at(&path)? == *digest { Ok(true) } else { Err(Error::misnamed(&path)) }
    }

    /// The file, checked against its name, or `None` if it is not here.
    pub fn get(&self, digest: &Digest) -> Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        Ok(self.read_into(digest, MAX_FILE_BYTES, &mut bytes)?.then_some(bytes))
    }

    /// As [`Self::get`], for a file that may be too large for memory.
    pub fn check(&self, digest: &Digest) -> Result<bool> {
        self.read_into(digest, MAX_PACKAGE_BYTES, io::sink())
    }

    /// Whether the file is here and whole.
    pub fn holds(&self, digest: &Digest) -> bool {
        self.check(digest).unwrap_or(false)
    }

    pub fn digests(&self) -> Vec<Digest> {
        let files = fs::read_dir(&self.dir).into_iter().flatten().flatten();
        files.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    pub fn bytes(&self) -> u64 {
        let files = fs::read_dir(&self.dir).into_iter().flatten().flatten();
        files.filter_map(|entry| entry.metadata().ok()).map(|metadata| metadata.len()).sum()
    }
}

pub fn hash_of(content: impl Read) -> io::Result<Digest> {
    hash(content, io::sink())
}

fn hash(content: impl Read, mut copy: impl Write) -> io::Result<Digest> {
    let (mut hasher, mut content) = (Sha256::new(), io::BufReader::with_capacity(1 << 18, content));
    while let part @ [_, ..] = io::BufRead::fill_buf(&mut content)? {
        let length = part.len();
        hasher.update(part);
        copy.write_all(part)?;
        io::BufRead::consume(&mut content, length);
    }
    Ok(hasher.into())
}

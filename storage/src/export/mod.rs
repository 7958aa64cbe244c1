//! The archival form of a log: static files that any web server can host.
//!
//! `checkpoint` gives the length and root, signed with the key in `identity`. `events/N` holds
//! events `1024 N` onwards as a [`Batch`], and never changes. The last, unfilled one is
//! `events/N.p<count>`, so every byte of an export is covered by its checkpoint.

mod copy;

use std::{
    fs,
    io::Read,
    ops::ControlFlow,
    path::{Path, PathBuf},
};

pub use self::copy::{copy, salvage};
use crate::{
    At, Attested, Batch, Checkpoint, Error, Files, Frontier, Identity, Notary, Result, Source,
    durable::{self, Access},
    files::{MAX_FILE_BYTES, open_plain},
    read,
};

const CHUNK: u64 = 1024;
/// How often a reader tries again when a running node replaces the last chunk under it.
pub(crate) const RACES: usize = 5;

/// The folders of an export whose files are named by their hashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Folder {
    /// What has been released.
    Evidence,
    Samples,
    Packages,
    /// All evidence, in an export made for one auditor.
    Sealed,
    /// Unreleased samples, in such an export.
    SealedSamples,
}

impl Folder {
    pub fn name(self) -> &'static str {
        match self {
            Self::Evidence => "evidence",
            Self::Samples => "samples",
            Self::Packages => "packages",
            Self::Sealed => "sealed",
            Self::SealedSamples => "sealed/samples",
        }
    }

    pub fn of(self, export: &Path) -> Files {
        let access = if matches!(self, Self::Sealed | Self::SealedSamples) { Access::Owner } else { Access::Everyone };
        Files::new(export.join(self.name()), access)
    }
}

pub struct Export {
    dir: PathBuf,
    attested: Attested,
    /// The unfilled chunk, read at once, since a running node removes it when it grows.
    tail: Batch,
}

impl Export {
    pub fn is_at(dir: &Path) -> bool {
        dir.join("identity").exists() || dir.join("checkpoint").exists() || dir.join("events").is_dir()
    }

    pub fn open(dir: &Path) -> Result<Self> {
        let open = || Self::with(dir, Self::attested_in(dir)?);
        (1..RACES).fold(open(), |export, _| export.or_else(|_| open()))
    }

    pub fn attested_in(dir: &Path) -> Result<Attested> {
        Attested::open(Self::identity_in(dir)?, &read_part(&dir.join("checkpoint"))?)
    }

    pub fn identity_in(dir: &Path) -> Result<Identity> {
        Identity::parse(&read_part(&dir.join("identity"))?)
    }

    pub(crate) fn with(dir: &Path, attested: Attested) -> Result<Self> {
        let size = attested.checkpoint.size;
        let tail = if size.is_multiple_of(CHUNK) { Batch::default() } else { read_chunk(dir, size)? };
        Ok(Self { dir: dir.into(), attested, tail })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn attested(&self) -> &Attested {
        &self.attested
    }
}

impl Source for Export {
    fn checkpoint(&self) -> Checkpoint {
        self.attested.checkpoint
    }

    fn scan(&self, from: u64, visit: &mut dyn FnMut(u64, Batch) -> ControlFlow<()>) -> Result<()> {
        let full = self.checkpoint().size / CHUNK;
        for chunk in from.saturating_sub(1) / CHUNK..full {
            if visit(chunk * CHUNK, read_chunk(&self.dir, (chunk + 1) * CHUNK)?).is_break() {
                return Ok(());
            }
        }
        _ = visit(full * CHUNK, self.tail.clone());
        Ok(())
    }
}

/// Extends an export. Readers see new events only once they are published.
pub struct Writer {
    dir: PathBuf,
    published: Checkpoint,
    size: u64,
    tail: Batch,
}

impl Writer {
    /// The folder is empty, or holds an export with the same key.
    pub fn open(dir: &Path, identity: &Identity) -> Result<Self> {
        let mut writer =
            Self { dir: dir.into(), published: Frontier::default().checkpoint(), size: 0, tail: Batch::default() };
        durable::create_dir(dir)?;
        let path = dir.join("identity");
        let before = path.exists().then(|| Export::identity_in(dir)).transpose()?;
        match &before {
            Some(before) if before.key() != identity.key() => {
                return Err(writer.occupied("the export of another history"));
            }
            None if dir.join("checkpoint").exists() => {
                return Err(Error::Damaged(format!("{} is missing", path.display())));
            }
            None if durable::is_occupied(
                dir,
                &[Folder::Evidence, Folder::Samples, Folder::Packages].map(Folder::name),
            )? =>
            {
                return Err(writer.occupied("other files"));
            }
            _ => {}
        }
        if dir.join("checkpoint").exists() {
            let export = Export::open(dir)?;
            // Otherwise a flipped bit would be published for ever, and every audit would fail.
            read(&export, Frontier::default(), None, |_, _| Ok(()))?;
            let Export { attested: Attested { checkpoint, .. }, tail, .. } = export;
            writer = Self { published: checkpoint, size: checkpoint.size, tail, ..writer };
        }
        // A signature differs each time that it is made, so only another voucher is worth writing.
        let voucher = |identity: &Identity| identity.voucher().map(|voucher| (voucher.hotkey, voucher.netuid));
        if before.is_none_or(|before| voucher(&before) != voucher(identity)) {
            durable::write(&path, identity.to_string().as_bytes(), Access::Everyone)?;
        }
        Ok(writer)
    }

    fn occupied(&self, what: &'static str) -> Error {
        Error::Occupied { path: self.dir.clone(), what }
    }

    pub fn published(&self) -> Checkpoint {
        self.published
    }

    /// Copies what is new in a log that has been verified, such as the node's own.
    pub fn catch_up(&mut self, source: &dyn Source, notary: &Notary) -> Result<()> {
        let checkpoint = source.checkpoint();
        if self.size > checkpoint.size || (self.size == checkpoint.size && self.published != checkpoint) {
            return Err(Error::Damaged(format!("{} holds events that the store lacks", self.dir.display())));
        }
        let mut written = Ok(());
        source.scan(self.size, &mut |first, batch| {
            written = (first..).zip(batch.iter()).try_for_each(|(index, event)| self.push(index, event));
            if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        written.and_then(|()| self.publish(&notary.attest(checkpoint)))
    }

    /// Verifies a whole export, and that it continues this one.
    pub fn check_source(&self, source: &Export) -> Result<()> {
        if read(source, Frontier::default(), Some(self.published), |_, _| Ok(())).is_err() {
            read(source, Frontier::default(), None, |_, _| Ok(()))?;
            return Err(self.occupied("the export of another or a longer history"));
        }
        Ok(())
    }

    /// Copies what is new, with the source's own signature.
    pub fn copy(&mut self, source: &Export) -> Result<()> {
        self.check_source(source)?;
        read(source, Frontier::default(), None, |index, event| self.push(index, event))?;
        self.publish(source.attested())
    }

    /// Adds the batch that brought the log to that checkpoint.
    pub fn append(&mut self, batch: &Batch, attested: &Attested) -> Result<()> {
        (self.size..).zip(batch.iter()).try_for_each(|(index, event)| self.push(index, event))?;
        self.publish(attested)
    }

    fn push(&mut self, index: u64, event: &[u8]) -> Result<()> {
        if index == self.size {
            self.tail.push_encoded(event);
            self.size += 1;
            if self.tail.len() == CHUNK {
                self.write_tail()?;
                self.tail = Batch::default();
            }
        }
        Ok(())
    }

    fn write_tail(&self) -> Result<()> {
        durable::create_dir(&self.dir.join("events"))?;
        durable::write(&self.dir.join(chunk_name(self.size)), self.tail.as_bytes(), Access::Everyone)
    }

    fn publish(&mut self, attested: &Attested) -> Result<()> {
        if attested.checkpoint == self.published {
            return Ok(());
        }
        if !self.tail.is_empty() {
            self.write_tail()?;
        }
        durable::write(&self.dir.join("checkpoint"), attested.note.as_bytes(), Access::Everyone)?;
        let before = std::mem::replace(&mut self.published, attested.checkpoint).size;
        if !before.is_multiple_of(CHUNK) {
            let path = self.dir.join(chunk_name(before));
            fs::remove_file(&path).at(&path)?;
        }
        Ok(())
    }
}

/// The file whose last event brings the log to `size`.
fn chunk_name(size: u64) -> String {
    let chunk = (size - 1) / CHUNK;
    match size % CHUNK {
        0 => format!("events/{chunk:06}"),
        count => format!("events/{chunk:06}.p{count}"),
    }
}

/// All the files of a log of this size.
pub(crate) fn chunk_names(size: u64) -> impl Iterator<Item = String> {
    (1..=size.div_ceil(CHUNK)).map(move |chunks| chunk_name(size.min(chunks.saturating_mul(CHUNK))))
}

fn read_chunk(dir: &Path, size: u64) -> Result<Batch> {
    let (name, count) = (chunk_name(size), (size - 1) % CHUNK + 1);
    let batch = Batch::from_bytes(read_part(&dir.join(&name))?).filter(|batch| batch.len() == count);
    batch.ok_or_else(|| Error::Damaged(format!("{name} does not hold {count} whole events")))
}

fn read_part(path: &Path) -> Result<Vec<u8>> {
    let missing = || Error::Damaged(format!("{} is missing", path.display()));
    let mut bytes = Vec::new();
    open_plain(path, MAX_FILE_BYTES)?.ok_or_else(missing)?.read_to_end(&mut bytes).at(path)?;
    Ok(bytes)
}

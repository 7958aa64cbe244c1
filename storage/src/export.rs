//! The archival form of a log: static files that any web server can host.
//!
//! `checkpoint` gives the length and root. `events/N` holds events `1024 N` onwards as a [`Batch`],
//! and never changes. The last, unfilled one is `events/N.p<count>`, so every byte of an export is
//! covered by its checkpoint.

use std::{
    fs, io,
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use crate::{
    At, Batch, Checkpoint, Error, Files, Frontier, Result, Source,
    durable::{self, Access},
    read,
};

const CHUNK: u64 = 1024;
/// How often a reader tries again when a running node replaces the last chunk under it.
const RACES: usize = 5;

pub struct Export {
    dir: PathBuf,
    checkpoint: Checkpoint,
    /// The unfilled chunk, read at once, since a running node removes it when it grows.
    tail: Batch,
}

impl Export {
    pub fn is_at(dir: &Path) -> bool {
        dir.join("checkpoint").exists() || dir.join("events").is_dir()
    }

    pub fn open(dir: &Path) -> Result<Self> {
        (1..RACES).fold(Self::open_once(dir), |export, _| export.or_else(|_| Self::open_once(dir)))
    }

    fn open_once(dir: &Path) -> Result<Self> {
        let path = dir.join("checkpoint");
        let checkpoint = Checkpoint::parse(&read_part(&path)?)
            .ok_or_else(|| Error::Damaged(format!("{} is not a checkpoint", path.display())))?;
        let tail = if checkpoint.size % CHUNK == 0 { Batch::default() } else { read_chunk(dir, checkpoint.size)? };
        Ok(Self { dir: dir.into(), checkpoint, tail })
    }

    /// Sealed files, if this export was made for an auditor who may see them.
    pub fn evidence(dir: &Path) -> Files {
        Files::new(dir.join("evidence"))
    }
}

impl Source for Export {
    fn checkpoint(&self) -> Checkpoint {
        self.checkpoint
    }

    fn scan(&self, from: u64, visit: &mut dyn FnMut(u64, Batch) -> ControlFlow<()>) -> Result<()> {
        let full = self.checkpoint.size / CHUNK;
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
    pub fn open(dir: &Path) -> Result<Self> {
        if dir.join("checkpoint").exists() {
            let Export { dir, checkpoint, tail } = Export::open(dir)?;
            return Ok(Self { dir, published: checkpoint, size: checkpoint.size, tail });
        }
        durable::create_dir(dir)?;
        if durable::is_occupied(dir, &["checkpoint"])? {
            return Err(Error::Occupied { path: dir.into(), what: "other files" });
        }
        let published = Frontier::default().checkpoint();
        durable::write(&dir.join("checkpoint"), published.to_string().as_bytes(), Access::Everyone)?;
        Ok(Self { dir: dir.into(), published, size: 0, tail: Batch::default() })
    }

    /// Copies what is new in a log that has been verified, such as the node's own.
    pub fn catch_up(&mut self, source: &dyn Source) -> Result<()> {
        let checkpoint = source.checkpoint();
        if self.size > checkpoint.size || (self.size == checkpoint.size && self.published != checkpoint) {
            return Err(Error::Damaged(format!("{} holds events that the store lacks", self.dir.display())));
        }
        let mut written = Ok(());
        source.scan(self.size, &mut |first, batch| {
            written = (first..).zip(batch.iter()).try_for_each(|(index, event)| self.push(index, event));
            if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        written.and_then(|()| self.publish(checkpoint))
    }

    /// Verifies a whole log, and that it continues this export. Then copies what is new.
    pub fn copy(&mut self, source: &dyn Source) -> Result<Checkpoint> {
        if self.size > 0 && read(source, Frontier::default(), Some(self.published), |_, _| Ok(())).is_err() {
            read(source, Frontier::default(), None, |_, _| Ok(()))?;
            return Err(Error::Occupied { path: self.dir.clone(), what: "the export of another or a longer history" });
        }
        let checkpoint = read(source, Frontier::default(), None, |index, event| self.push(index, event))?.checkpoint();
        self.publish(checkpoint).map(|()| checkpoint)
    }

    /// Adds the batch that brought the log to `checkpoint`.
    pub fn append(&mut self, batch: &Batch, checkpoint: Checkpoint) -> Result<()> {
        (self.size..).zip(batch.iter()).try_for_each(|(index, event)| self.push(index, event))?;
        self.publish(checkpoint)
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
        durable::write(&chunk_path(&self.dir, self.size), self.tail.as_bytes(), Access::Everyone)
    }

    fn publish(&mut self, checkpoint: Checkpoint) -> Result<()> {
        if checkpoint == self.published {
            return Ok(());
        }
        if !self.tail.is_empty() {
            self.write_tail()?;
        }
        durable::write(&self.dir.join("checkpoint"), checkpoint.to_string().as_bytes(), Access::Everyone)?;
        let before = std::mem::replace(&mut self.published, checkpoint).size;
        if !before.is_multiple_of(CHUNK) {
            let path = chunk_path(&self.dir, before);
            fs::remove_file(&path).at(&path)?;
        }
        Ok(())
    }
}

/// The file whose last event brings the log to `size`.
fn chunk_path(dir: &Path, size: u64) -> PathBuf {
    let chunk = (size - 1) / CHUNK;
    dir.join("events").join(match size % CHUNK {
        0 => format!("{chunk:06}"),
        count => format!("{chunk:06}.p{count}"),
    })
}

fn read_chunk(dir: &Path, size: u64) -> Result<Batch> {
    let (path, count) = (chunk_path(dir, size), (size - 1) % CHUNK + 1);
    let batch = Batch::from_bytes(read_part(&path)?).filter(|batch| batch.len() == count);
    batch.ok_or_else(|| Error::Damaged(format!("{} does not hold {count} whole events", path.display())))
}

fn read_part(path: &Path) -> Result<Vec<u8>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Err(Error::Damaged(format!("{} is missing", path.display())))
        }
        result => result.at(path),
    }
}

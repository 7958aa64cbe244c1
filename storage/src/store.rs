//! Batches in sled. No other file names sled, so that the choice can change.
//!
//! A batch is compressed and cut into values. A value's key is the log's length after the batch,
//! then the number of the piece, both big-endian.

use std::{
    fs::File,
    io,
    ops::ControlFlow,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use crate::{At, Batch, Checkpoint, DataDir, Error, Result, Source, data_dir::Lock, durable, head::Head};

/// sled moves a page of over a quarter of a segment to a file that it never syncs. A page holds at
/// most 17 values, so these two sizes keep every page in the one file that we do sync.
const SEGMENT_BYTES: usize = 512 << 10;
const VALUE_BYTES: usize = 4 << 10;
const CACHE_BYTES: u64 = 16 << 20;

pub struct Store {
    db: sled::Db,
    /// A second handle on sled's file: its own flush stops at the drive's cache.
    file: File,
    path: PathBuf,
    head: Head,
    _lock: Lock,
}

impl Store {
    /// Opens the store, or begins an empty one where the directory has none.
    pub fn open_or_create(dir: &DataDir) -> Result<Self> {
        dir.create()?;
        let lock = dir.lock()?;
        if !dir.head().exists() {
            if dir.sled().exists() {
                return Err(Error::Damaged(format!(
                    "{} is missing, so the log's length is unknown",
                    dir.head().display()
                )));
            }
            Head::create(&dir.head())?;
        }
        Self::open_locked(dir, lock)
    }

    pub fn open(dir: &DataDir) -> Result<Self> {
        Self::open_locked(dir, dir.lock()?)
    }

    fn open_locked(dir: &DataDir, lock: Lock) -> Result<Self> {
        let head = Head::open(&dir.head())?;
        let path = dir.sled();
        await_close(&path.join("db"));
        let config = sled::Config::new()
            .path(&path)
            .segment_size(SEGMENT_BYTES)
            .cache_capacity(CACHE_BYTES)
            .flush_every_ms(None);
        let db = config.open().map_err(|error| convert(error, &path))?;
        let file = File::open(path.join("db")).at(&path)?;
        // What a crashed run wrote but never synced is about to be read, and then acted on.
        file.sync_all().at(&path)?;
        durable::sync_dir(&path)?;
        durable::sync_dir(dir.root())?;
        Ok(Self { db, file, path, head, _lock: lock })
    }

    /// Writes the batch that brings the log to `checkpoint`. All of it is durable when this returns.
    pub(crate) fn commit(&mut self, batch: &Batch, checkpoint: Checkpoint) -> Result<()> {
        let mut writes = sled::Batch::default();
        for (piece, value) in (0u32..).zip(lz4_flex::block::compress_prepend_size(batch.as_bytes()).chunks(VALUE_BYTES))
        {
            writes.insert([&checkpoint.size.to_be_bytes()[..], &piece.to_be_bytes()].concat(), value);
        }
        self.db.apply_batch(writes).and_then(|()| self.db.flush()).map_err(|error| convert(error, &self.path))?;
        self.file.sync_data().at(&self.path)?;
        // A crash here leaves the store ahead of its head, which the next start accepts.
        self.advance_head(checkpoint)
    }

    pub(crate) fn advance_head(&mut self, checkpoint: Checkpoint) -> Result<()> {
        if checkpoint == self.head.checkpoint() { Ok(()) } else { self.head.advance(checkpoint) }
    }
}

impl Source for Store {
    fn checkpoint(&self) -> Checkpoint {
        self.head.checkpoint()
    }

    fn scan(&self, from: u64, visit: &mut dyn FnMut(u64, Batch) -> ControlFlow<()>) -> Result<()> {
        let mut pieces = self.db.range(from.to_be_bytes()..).peekable();
        while let Some(piece) = pieces.next() {
            let (key, value) = piece.map_err(|error| convert(error, &self.path))?;
            let end = *key.first_chunk().ok_or_else(|| Error::Damaged("a key is too short".into()))?;
            let mut packed = value.to_vec();
            while let Some(Ok((_, value))) =
                pieces.next_if(|next| next.as_ref().is_ok_and(|(key, _)| key.starts_with(&end)))
            {
                packed.extend_from_slice(&value);
            }
            let end = u64::from_be_bytes(end);
            let batch = lz4_flex::block::decompress_size_prepended(&packed)
                .ok()
                .and_then(Batch::from_bytes)
                .filter(|batch| batch.len() <= end);
            let batch =
                batch.ok_or_else(|| Error::Damaged(format!("the batch before event {end} cannot be unpacked")))?;
            if visit(end - batch.len(), batch).is_break() {
                break;
            }
        }
        Ok(())
    }
}

/// sled's own threads can hold its file for a moment after the last handle is dropped.
fn await_close(file: &Path) {
    let Ok(file) = File::open(file) else { return };
    for _ in (0..2000).take_while(|_| file.try_lock().is_err()) {
        thread::sleep(Duration::from_millis(5));
    }
    // Closing would not be enough if another thread has just forked.
    _ = file.unlock();
}

fn convert(error: sled::Error, path: &Path) -> Error {
    match error {
        sled::Error::Io(cause) if cause.kind() != io::ErrorKind::InvalidData => Error::Io { path: path.into(), cause },
        other => Error::Damaged(format!("{}: {other}", path.display())),
    }
}

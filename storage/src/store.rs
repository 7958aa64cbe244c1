//! Batches in sled. No other file names sled, so that the choice can change.
//!
//! A batch is compressed and cut into pieces. A piece's key is its number in the whole store, and
//! its value is the log's length after its batch, then its bytes. Both numbers are big-endian.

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
const VALUE_BYTES: usize = 7 << 10;
/// More than a page holds.
const KEYS_AHEAD: u64 = 20;
const CACHE_BYTES: u64 = 16 << 20;

pub struct Store {
    db: sled::Db,
    /// A second handle on sled's file: its own flush stops at the drive's cache.
    file: File,
    path: PathBuf,
    head: Head,
    /// How many keys hold a piece, and how many there are.
    used: u64,
    reserved: u64,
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
        let last = db.last().map_err(|error| convert(error, &path))?;
        let reserved =
            last.and_then(|(key, _)| Some(u64::from_be_bytes(*key.first_chunk()?).saturating_add(1))).unwrap_or(0);
        let mut store = Self { db, file, path, head, used: 0, reserved, _lock: lock };
        store.used = store.seek(u64::MAX)?;
        Ok(store)
    }

    /// Writes the batch that brings the log to `size`. All of it is durable when this returns.
    pub(crate) fn write(&mut self, batch: &Batch, size: u64) -> Result<()> {
        let mut writes = sled::Batch::default();
        for bytes in lz4_flex::block::compress_prepend_size(batch.as_bytes()).chunks(VALUE_BYTES) {
            writes.insert(&self.used.to_be_bytes(), [&size.to_be_bytes(), bytes].concat());
            self.used += 1;
        }
        self.reserve()
            .and_then(|()| self.db.apply_batch(writes))
            .and_then(|()| self.db.flush())
            .map_err(|error| convert(error, &self.path))?;
        self.file.sync_data().at(&self.path)
    }

    /// sled writes a page out again when it splits it, which would triple what a commit writes. So
    /// keys go in ahead of time with empty values, and their pages split while there is nothing in them.
    fn reserve(&mut self) -> sled::Result<()> {
        while self.reserved < self.used + KEYS_AHEAD {
            self.db.insert(self.reserved.to_be_bytes(), &[])?;
            self.reserved += 1;
        }
        Ok(())
    }

    /// Durable when it returns.
    pub(crate) fn advance_head(&mut self, checkpoint: Checkpoint) -> Result<()> {
        if checkpoint == self.head.checkpoint() { Ok(()) } else { self.head.advance(checkpoint) }
    }

    /// A piece, with the log's length after its batch.
    ///
    /// Pieces are fetched one by one and never as a range. sled evicts only after some thousands of
    /// look-ups, and a range makes so few that its cache would grow to half a gigabyte.
    fn piece(&self, number: u64) -> Result<Option<(u64, sled::IVec)>> {
        let value = self.db.get(number.to_be_bytes()).map_err(|error| convert(error, &self.path))?.unwrap_or_default();
        Ok(value
            .split_first_chunk()
            .map(|(end, bytes)| (u64::from_be_bytes(*end), value.subslice(end.len(), bytes.len()))))
    }

    /// The first piece that is empty, or whose batch brings the log to `size` or more.
    fn seek(&self, size: u64) -> Result<u64> {
        let (mut low, mut high) = (0, self.reserved);
        while low < high {
            let middle = low.midpoint(high);
            match self.piece(middle)? {
                Some((end, _)) if end < size => low = middle + 1,
                _ => high = middle,
            }
        }
        Ok(low)
    }
}

impl Source for Store {
    fn checkpoint(&self) -> Checkpoint {
        self.head.checkpoint()
    }

    fn scan(&self, from: u64, visit: &mut dyn FnMut(u64, Batch) -> ControlFlow<()>) -> Result<()> {
        let (mut number, mut packed) = (self.seek(from)?, Vec::new());
        let mut next = self.piece(number)?;
        while let Some((end, bytes)) = next {
            packed.extend_from_slice(&bytes);
            number += 1;
            next = self.piece(number)?;
            if next.as_ref().is_none_or(|(next_end, _)| *next_end != end) {
                let batch = lz4_flex::block::decompress_size_prepended(&packed)
                    .ok()
                    .and_then(Batch::from_bytes)
                    .filter(|batch| batch.len() <= end);
                let batch =
                    batch.ok_or_else(|| Error::Damaged(format!("the batch before event {end} cannot be unpacked")))?;
                if visit(end - batch.len(), batch).is_break() {
                    break;
                }
                packed.clear();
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

//! Batches in sled. No other file names sled, so that the choice can change.
//!
//! A batch is compressed and cut into pieces. A piece's key is its number in the whole store, and
//! its value is the log's length after its batch, a byte that is 1 for the batch's last piece, and its
//! bytes. Both numbers are big-endian.

use std::{
    fs::{self, File},
    io,
    ops::ControlFlow,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use crate::{
    At, Batch, Checkpoint, DataDir, Error, Medium, Result, Source,
    data_dir::Lock,
    durable::{self, Access},
    head::Head,
};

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
    snapshot: PathBuf,
    head: Head,
    /// How many keys hold a piece, and how many there are.
    used: u64,
    reserved: u64,
    _lock: Lock,
}

struct Piece {
    end: u64,
    is_last: bool,
    bytes: sled::IVec,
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
        let mut store = Self { db, file, path, snapshot: dir.snapshot(), head, used: 0, reserved, _lock: lock };
        store.used = store.seek(u64::MAX)?;
        store.drop_unfinished_batch()?;
        Ok(store)
    }

    fn set(&self, number: u64, value: &[u8]) -> Result<()> {
        self.db.insert(number.to_be_bytes(), value).map(drop).map_err(|error| convert(error, &self.path))
    }

    /// sled recovers a prefix of its writes, so a crash can leave a batch without its last piece.
    /// Nobody was told of it. If it is within the head, it is damage, and is left for a read to report.
    fn drop_unfinished_batch(&mut self) -> Result<()> {
        while self.used > 0
            && self.piece(self.used - 1)?.is_some_and(|piece| !piece.is_last && piece.end > self.checkpoint().size)
        {
            self.used -= 1;
            self.set(self.used, &[])?;
        }
        Ok(())
    }

    /// Pieces are fetched one by one and never as a range. sled evicts only after some thousands of
    /// look-ups, and a range makes so few that its cache would grow to half a gigabyte.
    fn piece(&self, number: u64) -> Result<Option<Piece>> {
        let value = self.db.get(number.to_be_bytes()).map_err(|error| convert(error, &self.path))?.unwrap_or_default();
        let [a, b, c, d, e, f, g, h, last, ref bytes @ ..] = *value else { return Ok(None) };
        let bytes = value.subslice(value.len() - bytes.len(), bytes.len());
        Ok(Some(Piece { end: u64::from_be_bytes([a, b, c, d, e, f, g, h]), is_last: last == 1, bytes }))
    }

    /// The first piece that is empty, or whose batch brings the log to `size` or more.
    fn seek(&self, size: u64) -> Result<u64> {
        let (mut low, mut high) = (0, self.reserved);
        while low < high {
            let middle = low.midpoint(high);
            match self.piece(middle)? {
                Some(piece) if piece.end < size => low = middle + 1,
                _ => high = middle,
            }
        }
        Ok(low)
    }
}

impl Medium for Store {
    fn write(&mut self, batch: &Batch, size: u64) -> Result<()> {
        let packed = lz4_flex::block::compress_prepend_size(batch.as_bytes());
        let mut pieces = packed.chunks(VALUE_BYTES);
        while let Some(bytes) = pieces.next() {
            // sled writes a page out again when it splits it, which would triple what a commit
            // writes. So keys go in ahead of time, and their pages split while they are empty.
            while self.reserved < self.used + KEYS_AHEAD {
                self.set(self.reserved, &[])?;
                self.reserved += 1;
            }
            self.set(self.used, &[&size.to_be_bytes()[..], &[u8::from(pieces.len() == 0)], bytes].concat())?;
            self.used += 1;
        }
        self.db.flush().map_err(|error| convert(error, &self.path))?;
        self.file.sync_data().at(&self.path)
    }

    fn advance_head(&mut self, checkpoint: Checkpoint) -> Result<()> {
        if checkpoint == self.head.checkpoint() { Ok(()) } else { self.head.advance(checkpoint) }
    }

    fn snapshot(&self) -> Option<Vec<u8>> {
        fs::read(&self.snapshot).ok()
    }

    fn keep_snapshot(&mut self, bytes: &[u8]) -> Result<()> {
        durable::write(&self.snapshot, bytes, Access::Owner)
    }
}

impl Source for Store {
    fn checkpoint(&self) -> Checkpoint {
        self.head.checkpoint()
    }

    fn scan(&self, from: u64, visit: &mut dyn FnMut(u64, Batch) -> ControlFlow<()>) -> Result<()> {
        let mut packed = Vec::new();
        for number in self.seek(from)?..self.used {
            let piece =
                self.piece(number)?.ok_or_else(|| Error::Damaged(format!("piece {number} of the store is missing")))?;
            let Piece { end, is_last, bytes } = piece;
            packed.extend_from_slice(&bytes);
            if is_last {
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

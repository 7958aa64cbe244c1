//! Reading parts of a file, on this machine or on a host.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
    sync::{Arc, Mutex},
};

use parquet::file::reader::{ChunkReader, Length};

/// What is asked of a host at once. It doubles while reading goes forwards.
const REQUEST_BYTES: Range<u64> = 1 << 16..1 << 24;
/// To read through a gap of this size is quicker than to ask again.
const NEAR_BYTES: u64 = 1 << 20;

/// A file on a host.
pub trait Blob: Send + Sync {
    fn size(&self) -> u64;
    /// All of a range that is within its size.
    fn part(&self, range: Range<u64>) -> io::Result<Vec<u8>>;
}

#[derive(Clone)]
pub(super) struct Reader {
    origin: Arc<Origin>,
    size: u64,
    at: u64,
}

enum Origin {
    File(File),
    /// With the last part that was fetched, and where that begins.
    Blob(Arc<dyn Blob>, Mutex<(Vec<u8>, u64)>),
}

impl Reader {
    pub fn of_file(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        Ok(Self { size: file.metadata()?.len(), origin: Origin::File(file).into(), at: 0 })
    }

    pub fn of_blob(blob: Arc<dyn Blob>) -> Self {
        Self { size: blob.size(), origin: Origin::Blob(blob, Mutex::default()).into(), at: 0 }
    }

    pub fn from(&self, at: u64) -> Self {
        Self { at, ..self.clone() }
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match &*self.origin {
            _ if self.at >= self.size => 0,
            Origin::File(file) => file.read_at(buffer, self.at)?,
            Origin::Blob(blob, last) => {
                let (bytes, start) = &mut *last.lock().expect("fetching does not panic");
                let end = *start + bytes.len() as u64;
                if !(*start..end).contains(&self.at) {
                    let ahead = if (end..end + NEAR_BYTES).contains(&self.at) { 2 * bytes.len() } else { 0 };
                    let length = (ahead.max(buffer.len()) as u64).clamp(REQUEST_BYTES.start, REQUEST_BYTES.end);
                    // An index at the end of a file is read backwards.
                    let first = self.at.min(self.size.saturating_sub(REQUEST_BYTES.start));
                    (*bytes, *start) = (blob.part(first..self.size.min(self.at + length))?, first);
                }
                (&bytes[(self.at - *start) as usize..]).read(buffer)?
            }
        };
        self.at += count as u64;
        Ok(count)
    }
}

impl Seek for Reader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let at = match to {
            SeekFrom::Start(at) => Some(at),
            SeekFrom::End(offset) => self.size.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.at.checked_add_signed(offset),
        };
        self.at = at.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.at)
    }
}

impl Length for Reader {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Reader {
    type T = BufReader<Self>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::new(self.from(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<bytes::Bytes> {
        if length as u64 > self.size.saturating_sub(start) {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        let mut bytes = vec![0; length];
        self.from(start).read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

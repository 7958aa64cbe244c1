//! Listing the files of a container image's layer as it streams by: the node's side, and the child's.

use std::{
    io::{self, BufRead, BufReader, Cursor, Read, stdin},
    path::Component,
    time::Instant,
};

use anyhow::{Result, bail, ensure};
use flate2::bufread::MultiGzDecoder;
use regnal_events::{Digest, reax::engines::File};
use regnal_storage::hash_of;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::{
    Sandbox,
    child::PATIENCE,
    protocol::{Duty, Reply, receive_bytes},
};

const CHUNK: u64 = 1 << 20;
const MAX_PATH_BYTES: usize = 4096;
/// As a layer marks a file of a lower one as deleted.
const WHITEOUT: &str = ".wh.";

#[derive(Debug, Serialize, Deserialize)]
pub struct Listed {
    pub files: Vec<File>,
    /// The size and the hash of the unpacked archive.
    pub bytes: u64,
    pub hash: Digest,
}

/// Hashes and counts what passes through it.
struct Tally<R> {
    inner: R,
    hasher: Sha256,
    bytes: u64,
}

impl<R: Read> Read for Tally<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        self.hasher.update(&buffer[..length]);
        self.bytes += length as u64;
        Ok(length)
    }
}

impl Sandbox {
    /// Gives the files, or the rest of a sentence about what is wrong with the layer; and the stream's own hash.
    pub fn list_layer(
        &self,
        stream: impl Read,
        most_bytes: u64,
        most_files: usize,
        is_owed: &dyn Fn() -> bool,
    ) -> Result<(Result<Listed, String>, Digest)> {
        let mut child = self.spawn(Duty::ListLayer { most_bytes, most_files })?;
        let (mut stream, mut chunk) = (Tally { inner: stream, hasher: Sha256::new(), bytes: 0 }, vec![0]);
        while !chunk.is_empty() {
            chunk.clear();
            stream.by_ref().take(CHUNK).read_to_end(&mut chunk)?;
            ensure!(is_owed(), "it is no longer owed");
            child.give_bytes(&chunk);
        }
        let Reply::Listed(listed) = child.reply(Instant::now() + PATIENCE)? else {
            bail!("its process gave another answer")
        };
        Ok((listed, stream.hasher.into()))
    }
}

/// The chunks that the node sends, up to an empty one.
#[derive(Default)]
struct Chunks(Cursor<Vec<u8>>, bool);

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.1 && self.0.fill_buf()?.is_empty() {
            self.0 = Cursor::new(receive_bytes(stdin().lock()).map_err(io::Error::other)?);
            self.1 = self.0.get_ref().is_empty();
        }
        self.0.read(buffer)
    }
}

/// The child's side.
pub(super) fn list(most_bytes: u64, most_files: usize) -> Result<Listed, String> {
    let (mut packed, too_large) = (
        BufReader::with_capacity(1 << 16, Chunks::default()),
        "takes the image past its limit on unpacked bytes or on files",
    );
    let unreadable = |error: io::Error| format!("is not a tar archive, plain or under gzip or zstd ({error})");
    // Runtimes go by these first bytes too, whatever the manifest says.
    let inner: Box<dyn Read> = match packed.fill_buf().map_err(unreadable)? {
        head if infer::archive::is_gz(head) => Box::new(MultiGzDecoder::new(packed)),
        head if infer::archive::is_zst(head) => Box::new(zstd::Decoder::with_buffer(packed).map_err(unreadable)?),
        _ => Box::new(packed),
    };
    let tally = Tally { inner: inner.take(most_bytes.saturating_add(1)), hasher: Sha256::new(), bytes: 0 };
    let (mut archive, mut files, mut total) = (tar::Archive::new(tally), Vec::new(), 0_u64);
    archive.set_ignore_zeros(true);
    let mut walk = || {
        for entry in archive.entries()? {
            let entry = entry?;
            let (kind, size, name) = (entry.header().entry_type(), entry.size(), entry.path()?);
            let parts = name.components().filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir));
            let path: String = parts.map(|part| format!("/{}", part.as_os_str().to_string_lossy())).collect();
            let is_whiteout = size == 0 && path.rsplit('/').next().is_some_and(|name| name.starts_with(WHITEOUT));
            // A sparse file is small in the archive, and is not on disk.
            total = total.saturating_add(size);
            if total > most_bytes || files.len() == most_files || path.len() > MAX_PATH_BYTES {
                return Ok(false);
            } else if size > 0 || ((kind.is_file() || kind.is_hard_link()) && !is_whiteout) {
                files.push(File { path, size, hash: hash_of(entry)? });
            }
        }
        Ok(true)
    };
    let walked = walk();
    let Tally { hasher, bytes, .. } = archive.into_inner();
    if bytes > most_bytes || !walked.map_err(unreadable)? {
        return Err(too_large.into());
    }
    Ok(Listed { files, bytes: bytes.max(total), hash: hasher.into() })
}

//! The reproducible zip of a folder, whose hash is the model's identity.

use std::{
    fs::File,
    io::{self, BufReader, Write},
    path::Path,
};

use regnal_events::Digest;
use sha2::{Digest as _, Sha256};
use zip::{CompressionMethod, DateTime, System, ZipWriter, write::SimpleFileOptions};

use super::contents::list_folder;
use crate::{Result, host};

/// Writes a package as a zip, and returns its hash. A zip is copied as it is.
///
/// A folder's files go in by name, uncompressed, and without times or modes, so that the same
/// files give the same bytes on any machine.
pub fn pack(package: &Path, out: impl Write) -> Result<Digest> {
    let mut out = Hashing { out, hasher: Sha256::new() };
    let copy = |path: &Path, to: &mut dyn Write| {
        io::copy(&mut BufReader::with_capacity(1 << 18, File::open(path)?), to).map(drop)
    };
    let written = if package.is_dir() {
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .last_modified_time(DateTime::DEFAULT)
            .system(System::Unix)
            .unix_permissions(0o644);
        let mut zip = ZipWriter::new_stream(&mut out);
        let add = |(name, size): (String, u64)| {
            zip.start_file(&name, options.large_file(size >= u32::MAX.into()))?;
            copy(&package.join(name), &mut zip)
        };
        list_folder(package)?.into_iter().try_for_each(add).and_then(|()| Ok(zip.finish().map(drop)?))
    } else {
        copy(package, &mut out)
    };
    written.and_then(|()| out.flush()).map_err(|error| host(package, error))?;
    Ok(out.hasher.into())
}

pub fn file_hash(package: &Path) -> Result<Digest> {
    pack(package, io::sink())
}

struct Hashing<W> {
    out: W,
    hasher: Sha256,
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.hasher.update(bytes);
        self.out.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

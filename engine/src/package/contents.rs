//! The files of a package, whether it is a folder or a zip.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufReader, Read, Write},
    ops::Range,
    path::{Path, PathBuf},
};

use regnal_events::gas::Limits;
use regnal_models::require;
use serde::de::DeserializeOwned;
use walkdir::WalkDir;
use zip::{CompressionMethod, ZipArchive, read::Config, result::ZipError, unstable::read::ZipIterable};

use crate::{Fault, Result, host, suite::is_clutter};

const MAX_FILES: usize = 4096;
/// Parsed, it can take eighty times as much.
const MAX_TEXT_BYTES: u64 = 4 << 20;
const LARGE_BYTES: u64 = 16 << 20;
/// Weights hardly compress. A large file that shrinks more than this is a bomb.
const MAX_RATIO: u64 = 100;

pub struct Contents {
    path: PathBuf,
    files: BTreeMap<String, Member>,
    archive: Option<ZipArchive<BufReader<File>>>,
}

#[derive(Clone, Copy)]
struct Member {
    /// Its place in the zip.
    index: usize,
    size: u64,
}

/// The regular files of a folder and their sizes, by their names in a zip.
pub fn list_folder(folder: &Path) -> Result<BTreeMap<String, u64>> {
    let mut files = BTreeMap::new();
    // Links are followed because the hub's cache is made of them. A zip may have none.
    let entries = WalkDir::new(folder).follow_links(true).min_depth(1).into_iter();
    for entry in entries.filter_entry(|entry| !is_clutter(&entry.file_name().to_string_lossy())) {
        let entry = entry.map_err(|error| host(folder, error))?;
        if entry.file_type().is_file() {
            let name = entry.path().strip_prefix(folder).unwrap_or(entry.path()).to_string_lossy().into_owned();
            files.insert(name, entry.metadata().map_err(|error| host(folder, error))?.len());
        }
        require!(files.len() <= MAX_FILES, "it has more than {MAX_FILES} files; name the folder of one model");
    }
    Ok(files)
}

impl Contents {
    pub fn open(path: &Path, limits: &Limits) -> Result<Self> {
        let mut contents = Self { path: path.into(), files: BTreeMap::new(), archive: None };
        if path.is_dir() {
            contents.files =
                list_folder(path)?.into_iter().map(|(name, size)| (name, Member { index: 0, size })).collect();
        } else {
            contents.list_zip()?;
        }
        let mib = contents.files.values().fold(0, |sum, member| member.size.saturating_add(sum)).div_ceil(1 << 20);
        require!(mib <= limits.package_mib, "it unpacks to {mib} MiB, and the limit is {} MiB", limits.package_mib);
        Ok(contents)
    }

    fn list_zip(&mut self) -> Result<()> {
        let file = File::open(&self.path).map_err(|error| host(&self.path, error))?;
        // Counted first, since opening an archive reads its whole directory into memory.
        let files = ZipIterable::try_new(BufReader::new(&file), Config::default()).map_err(blame)?.len();
        require!(files <= MAX_FILES, "it has more than {MAX_FILES} files");
        let archive = ZipArchive::new(BufReader::new(file)).map_err(blame)?;
        require!(!archive.has_duplicate_names(), "it has two files of one name; pack it again");
        for index in 0..archive.len() {
            let entry = archive.by_index_data(index).map_err(blame)?;
            let name = entry.name().map_err(blame)?.replace('\\', "/");
            let escapes =
                name.starts_with('/') || name.get(1..2) == Some(":") || name.split('/').any(|part| part == "..");
            require!(!escapes, "the path {name:?} leaves the package; use relative paths without `..`");
            require!(
                !entry.is_symlink(),
                "{name:?} is a link, whose path could leave the package; pack the file itself"
            );
            let (size, packed) = (entry.size(), entry.compressed_size());
            require!(
                size <= LARGE_BYTES || size / MAX_RATIO <= packed,
                "{name:?} unpacks from {packed} to {size} bytes, as a zip bomb does"
            );
            if !entry.is_dir() && !is_clutter(&name) {
                self.files.insert(name.trim_start_matches("./").into(), Member { index, size });
            }
        }
        // Zipping a folder, and not its contents, puts everything one level down.
        let first_folder = self.names().next().and_then(|name| Some(format!("{}/", name.split_once('/')?.0)));
        if let Some(folder) = first_folder.filter(|folder| self.names().all(|name| name.starts_with(folder))) {
            self.files = self.files.iter().map(|(name, member)| (name[folder.len()..].into(), *member)).collect();
        }
        self.archive = Some(archive);
        Ok(())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str)
    }

    pub fn has(&self, name: &str) -> bool {
        self.files.contains_key(name)
    }

    pub fn text(&mut self, name: &str) -> Result<Option<Vec<u8>>> {
        let Some(member) = self.files.get(name) else { return Ok(None) };
        require!(member.size <= MAX_TEXT_BYTES, "{name} is larger than {} MiB", MAX_TEXT_BYTES >> 20);
        let mut bytes = Vec::new();
        self.copy(name, &mut bytes).map(|()| Some(bytes))
    }

    pub fn json<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        let parse =
            |bytes: Vec<u8>| serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes));
        self.text(name)?.map(parse).transpose().map_err(|error| Fault::Broken(format!("{name} is not valid: {error}")))
    }

    /// A file, and the part of it that holds the named one. Only a compressed one is copied.
    pub fn locate(&mut self, name: &str) -> Result<(File, Range<u64>)> {
        let Member { index, size } = self.files[name];
        let open = |path: &Path| File::open(path).map_err(|error| host(path, error));
        let Some(archive) = &mut self.archive else { return Ok((open(&self.path.join(name))?, 0..size)) };
        let member = archive.by_index(index).map_err(blame)?;
        if let (CompressionMethod::Stored, Some(start)) = (member.compression(), member.data_start()) {
            let (file, end) = (open(&self.path)?, start.saturating_add(size));
            require!(
                end <= file.metadata().map_err(|error| host(&self.path, error))?.len(),
                "the zip is cut short; pack it again"
            );
            return Ok((file, start..end));
        }
        drop(member);
        let mut unpacked = tempfile::tempfile().map_err(|error| host(&std::env::temp_dir(), error))?;
        self.copy(name, &mut unpacked)?;
        Ok((unpacked, 0..size))
    }

    fn copy(&mut self, name: &str, to: &mut impl Write) -> Result<()> {
        let Member { index, size } = self.files[name];
        let from: Box<dyn Read> = match &mut self.archive {
            Some(archive) => Box::new(archive.by_index(index).map_err(blame)?),
            None => Box::new(File::open(self.path.join(name)).map_err(|error| host(&self.path.join(name), error))?),
        };
        let copied = io::copy(&mut from.take(size + 1), to).map_err(|error| blame(error.into()))?;
        require!(copied == size, "{name} is not of the size that the zip states, as in a zip bomb; pack it again");
        Ok(())
    }
}

/// An error from the operating system is ours. Any other says that the zip is bad, as does a seek to
/// an impossible place.
fn blame(error: ZipError) -> Fault {
    match error {
        ZipError::Io(error) if error.raw_os_error().is_some() && error.kind() != io::ErrorKind::InvalidInput => {
            Fault::Host(format!("the package cannot be unpacked: {error}"))
        }
        error => Fault::Broken(format!("it is not a readable zip ({error}); make it with `regnal pack`")),
    }
}

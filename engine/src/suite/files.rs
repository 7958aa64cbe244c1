//! Finding a dataset's files, wherever they are.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use regnal_events::{Digest, codec, gas::Lane};
use walkdir::WalkDir;

use super::{
    Blob, Container, Dataset, Format, Store, Suite,
    container::{self, Items},
    reader::Reader,
};
use crate::{Fault, Result, host, media};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Hub,
    ModelScope,
    S3,
}

/// The hosts that datasets come from.
pub trait Remote: Sync {
    /// The files of a repository or below a bucket's path whose names are wanted.
    fn list(&self, source: Source, path: &str, is_wanted: &dyn Fn(&str) -> bool) -> Result<Vec<RemoteFile>, String>;
}

#[derive(Clone)]
pub struct RemoteFile {
    pub name: String,
    /// Another, whenever its bytes are others.
    pub identity: Digest,
    pub blob: Arc<dyn Blob>,
}

/// A file of a dataset, or a folder of frames.
#[derive(Clone)]
pub(super) struct Entry {
    /// Inside the dataset.
    pub name: String,
    pub format: Format,
    place: Place,
}

#[derive(Clone)]
enum Place {
    Local(PathBuf),
    /// One file, or a folder's frames in order.
    Remote(Vec<RemoteFile>),
}

/// What file managers and tools leave among people's files.
pub(crate) fn is_clutter(name: &str) -> bool {
    name.split('/').any(|part| {
        (part.starts_with('.') && part != "." && part != "..") || part == "__MACOSX" || part == "__pycache__"
    })
}

impl Dataset {
    /// `None` for this machine.
    pub(super) fn source(&self) -> Result<Option<Source>> {
        match self.source.as_deref().unwrap_or("huggingface").trim().to_lowercase().as_str() {
            "local" => Ok(None),
            "huggingface" => Ok(Some(Source::Hub)),
            "modelscope" => Ok(Some(Source::ModelScope)),
            "s3" => Ok(Some(Source::S3)),
            other => Err(Fault::Host(format!("`source` is {other:?}; use huggingface, modelscope, s3 or local"))),
        }
    }

    fn stated_form(&self) -> Result<Option<Format>> {
        let stated = self.source_format.as_deref().map(|stated| stated.trim().trim_start_matches('.'));
        let form = |stated: &str| match self.modality {
            Lane::Video if stated.eq_ignore_ascii_case("frames") => Ok(Format::Frames),
            lane => Format::of(&format!(".{stated}"), lane).ok_or_else(|| {
                Fault::Host(format!(
                    "`source_format` is {stated:?}; use parquet, zip, tar, tar.gz, tgz or an extension of {lane} files"
                ))
            }),
        };
        stated.filter(|stated| !stated.is_empty()).map(form).transpose()
    }

    /// Those of the stated form or, with none stated, of the only one. A repository often has a
    /// picture for its page, or has changed its form, so there the likeliest is taken.
    pub(super) fn of_one_form(&self, mut entries: Vec<Entry>) -> Result<Vec<Entry>> {
        let first = |form: &Format| entries.iter().find(|entry| entry.format.is_like(form));
        let (stated, is_remote) = (self.stated_form()?, self.source()?.is_some());
        let form = match (
            stated.filter(|form| !is_remote || first(form).is_some()),
            Vec::from_iter(Format::BY_LIKELIHOOD.iter().filter_map(first)).as_slice(),
        ) {
            (Some(form), _) => form,
            (None, []) => return Ok(entries),
            (None, [one, other, ..]) if !is_remote => {
                return Err(Fault::Host(format!(
                    "it has both {:?} and {:?}; choose a form with `source_format`",
                    one.name, other.name
                )));
            }
            (None, [likeliest, ..]) => likeliest.format.clone(),
        };
        entries.retain(|entry| entry.format.is_like(&form));
        Ok(entries)
    }
}

impl Suite {
    /// All of a dataset's files that can hold samples.
    pub(super) fn entries(&self, dataset: &Dataset, remote: &dyn Remote) -> Result<Vec<Entry>> {
        let takes_frames =
            dataset.modality == Lane::Video && dataset.stated_form()?.is_none_or(|form| form == Format::Frames);
        let format = |name: &str| {
            let mentions = |parts: &Vec<String>| parts.iter().any(|part| name.contains(part));
            let is_wanted = dataset.include_paths.as_ref().is_none_or(|parts| parts.is_empty() || mentions(parts))
                && !dataset.exclude_paths.as_ref().is_some_and(mentions)
                && !is_clutter(name);
            let frame = || (takes_frames && container::is_media(name, Lane::Image)).then_some(Format::Frames);
            Format::of(name, dataset.modality).or_else(frame).filter(|_| is_wanted)
        };
        let mut files = match dataset.source()? {
            None => self.local_files(dataset)?,
            Some(source) => {
                let listed = remote.list(source, &dataset.path, &|name| format(name).is_some()).map_err(|problem| {
                    let is_here = dataset.source.is_none() && self.root.join(&dataset.path).exists();
                    Fault::Host(if is_here {
                        format!("{problem}. For the files on this machine, set `source: local`")
                    } else {
                        problem
                    })
                })?;
                listed.into_iter().map(|file| (file.name.clone(), Place::Remote(vec![file]))).collect()
            }
        };
        files.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let mut entries = BTreeMap::<String, Entry>::new();
        for (name, place) in files {
            let Some(format) = format(&name) else { continue };
            let (name, place) = match (&format, place) {
                (Format::Frames, place) => {
                    let folder = format!("{}/", name.rsplit_once('/').unwrap_or_default().0);
                    (folder, if let Place::Local(path) = place { Place::Local(path.with_file_name("")) } else { place })
                }
                (_, place) => (name, place),
            };
            match (entries.get_mut(&name).map(|entry| &mut entry.place), place) {
                (Some(Place::Remote(frames)), Place::Remote(next)) => {
                    frames.extend(next.into_iter().take(media::FRAMES - frames.len()))
                }
                (_, place) => _ = entries.insert(name.clone(), Entry { name, format, place }),
            }
        }
        Ok(entries.into_values().collect())
    }

    fn local_files(&self, dataset: &Dataset) -> Result<Vec<(String, Place)>> {
        let (root, mut files) = (self.root.join(&dataset.path), Vec::new());
        for entry in WalkDir::new(&root)
            .follow_links(true)
            .into_iter()
            .filter_entry(|entry| entry.depth() == 0 || !is_clutter(&entry.file_name().to_string_lossy()))
        {
            let entry = entry.map_err(|error| Fault::Host(format!("{error}; `path` is relative to the suite file")))?;
            let inside = entry
                .path()
                .strip_prefix(&root)
                .ok()
                .filter(|_| entry.depth() > 0)
                .unwrap_or(entry.file_name().as_ref());
            if entry.file_type().is_file() {
                files.push((inside.to_string_lossy().into_owned(), Place::Local(entry.into_path())));
            }
        }
        Ok(files)
    }
}

impl Entry {
    pub fn fault(&self, problem: impl std::fmt::Display) -> Fault {
        host(if let Place::Local(path) = &self.place { path } else { self.name.as_ref() }, problem)
    }

    pub fn open(&self) -> Result<Reader> {
        match &self.place {
            Place::Local(path) => Reader::of_file(path).map_err(|error| self.fault(error)),
            Place::Remote(files) => Ok(Reader::of_blob(files[0].blob.clone())),
        }
    }

    /// Where something that was read from it is stored. A local file is read again instead.
    fn key(&self, what: &impl serde::Serialize) -> Option<Digest> {
        let Place::Remote(files) = &self.place else { return None };
        Some(Digest::of(codec::encode(&(Vec::from_iter(files.iter().map(|file| file.identity)), &self.format, what))))
    }

    /// The place and name of each of its items.
    pub fn list(&mut self, dataset: &Dataset, store: &Store) -> Result<Items> {
        if self.format.is_loose() {
            return Ok(vec![(0, String::new())]);
        }
        let filter = (&dataset.filter_column, dataset.filter_value.as_ref().map(ToString::to_string));
        let key = self.key(&("items", dataset.modality, &dataset.data_columns, filter));
        let stored = key.map(|key| store.get(&key)).transpose()?.flatten().and_then(|bytes| codec::unseal(&bytes));
        let listed = match stored {
            Some(listed) => listed,
            None => {
                let listed = self.format.list(self.open()?, dataset).map_err(|error| self.fault(error))?;
                key.iter().try_for_each(|key| store.put(key, &codec::seal(&listed)))?;
                listed
            }
        };
        let items;
        (self.format, items) = listed;
        Ok(items)
    }

    /// Where each of these items can be read from now on, and its place there. `items` ascend.
    pub fn secure(&self, items: &[u64], store: &Store) -> Result<Vec<Option<(Container, u64)>>> {
        let files = match &self.place {
            Place::Remote(files) => files,
            Place::Local(path) => {
                return Ok(items
                    .iter()
                    .map(|item| Some((Container { path: path.clone(), format: self.format.clone() }, *item)))
                    .collect());
            }
        };
        let (key, mut missing) = (|item: &u64| self.key(item).unwrap_or_default(), Vec::new());
        for item in items {
            missing.extend(store.claim(&key(item))?.is_none().then_some(*item));
        }
        let (mut keys, mut outcome) = (missing.iter().map(key), Ok(()));
        let mut keep = |bytes: Vec<u8>| {
            outcome = keys.next().map_or(Ok(()), |key| store.put(&key, &bytes));
            outcome.is_ok()
        };
        match &self.format {
            _ if missing.is_empty() => Ok(()),
            Format::Frames => container::reel(files.iter().map(|file| Ok(Reader::of_blob(file.blob.clone()))))
                .map(|reel| _ = keep(reel)),
            format => format.read(self.open()?, &missing, &mut keep),
        }
        .map_err(|error| self.fault(error))?;
        outcome?;
        let stored = |item| {
            let size =
                store.claim(&key(item))?.ok_or_else(|| self.fault("it has fewer items than when it was listed"))?;
            Ok((size > 0 || !self.format.has_blanks()).then(|| (Container::stored(&key(item)), 0)))
        };
        items.iter().map(stored).collect()
    }
}

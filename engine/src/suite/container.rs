//! The files that hold samples: loose images, parquet, zip and tar.

use std::{
    error::Error,
    fs::File,
    io::{BufReader, Read},
    os::unix::fs::FileExt,
    path::PathBuf,
};

use flate2::bufread::MultiGzDecoder;
use serde::{Deserialize, Serialize};
use zip::ZipArchive;

use super::{Dataset, is_clutter, parquet};
use crate::{Manifest, Result, host};

const IMAGES: [&str; 8] = ["jpg", "jpeg", "png", "bmp", "gif", "tiff", "tif", "webp"];
/// A larger item is read as empty, and so is skipped as undecodable.
const MAX_ITEM_BYTES: u64 = 256 << 20;
/// Fewer items do not repay opening an archive again.
const MIN_SPAN: usize = 256;

pub(super) type Fallible<T> = Result<T, Box<dyn Error>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Container {
    pub path: PathBuf,
    pub format: Format,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Format {
    /// The leaf columns that hold media. Item `i` is in row `i / columns.len()`.
    Parquet {
        columns: Vec<usize>,
    },
    Zip,
    Tar {
        gzipped: bool,
    },
    Media,
}

/// Samples of one container, in their order there, for one thread to read.
pub type Span<'a> = &'a [usize];

impl Format {
    pub fn of(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        Some(match name.rsplit_once('.')? {
            (_, "parquet") => Self::Parquet { columns: Vec::new() },
            (_, "zip") => Self::Zip,
            (_, "tar") => Self::Tar { gzipped: false },
            (_, "tgz") => Self::Tar { gzipped: true },
            (stem, "gz") if stem.ends_with(".tar") => Self::Tar { gzipped: true },
            (_, extension) if IMAGES.contains(&extension) => Self::Media,
            _ => return None,
        })
    }

    pub fn is_like(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other)
    }
}

fn is_image(name: &str) -> bool {
    Format::of(name) == Some(Format::Media) && !is_clutter(name)
}

fn read_item(reader: impl Read, size: u64) -> Fallible<Vec<u8>> {
    let mut bytes = Vec::new();
    if size <= MAX_ITEM_BYTES {
        bytes.reserve_exact(size as usize);
        reader.take(size).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

impl Container {
    /// Opens a file, and gives the place and name of each of its items.
    pub(super) fn list(path: PathBuf, mut format: Format, dataset: &Dataset) -> Result<(Self, Vec<(u64, String)>)> {
        let mut list = || -> Fallible<_> {
            let mut items = Vec::new();
            match &mut format {
                Format::Media => items.push((0, String::new())),
                Format::Parquet { columns } => (*columns, items) = parquet::list(File::open(&path)?, dataset)?,
                Format::Zip => {
                    for (item, name) in (0..).zip(ZipArchive::new(BufReader::new(File::open(&path)?))?.file_names()) {
                        items.push((item, name?.into_owned()));
                    }
                    items.retain(|(_, name)| is_image(name));
                }
                Format::Tar { gzipped } => walk_tar(File::open(&path)?, *gzipped, |item, name, _, _| {
                    items.extend(is_image(name).then(|| (item, name.into())));
                    Ok(true)
                })?,
            }
            Ok(items)
        };
        let items = list().map_err(|error| host(&path, error))?;
        Ok((Self { path, format }, items))
    }

    /// Gives the bytes of each item in turn, while `visit` returns true. `items` ascend.
    fn read(&self, file: File, items: &[u64], visit: &mut dyn FnMut(Vec<u8>) -> bool) -> Fallible<()> {
        match &self.format {
            Format::Media => _ = visit(read_item(&file, file.metadata()?.len())?),
            Format::Parquet { columns } => parquet::read(file, columns, items, visit)?,
            Format::Zip => {
                let mut archive = ZipArchive::new(BufReader::new(file))?;
                for &item in items {
                    let member = archive.by_index(item as usize)?;
                    let size = member.size();
                    if !visit(read_item(member, size)?) {
                        break;
                    }
                }
            }
            Format::Tar { gzipped } => {
                let mut items = items.iter().peekable();
                walk_tar(file, *gzipped, |item, _, size, member| {
                    Ok(items.next_if_eq(&&item).is_none()
                        || (visit(read_item(member, size)?) && items.peek().is_some()))
                })?;
            }
        }
        Ok(())
    }
}

/// Visits each regular file with its place, name and size, while `visit` returns true.
fn walk_tar(
    file: File,
    gzipped: bool,
    visit: impl FnMut(u64, &str, u64, &mut dyn Read) -> Fallible<bool>,
) -> Fallible<()> {
    fn walk<R: Read>(
        entries: tar::Entries<R>,
        mut visit: impl FnMut(u64, &str, u64, &mut dyn Read) -> Fallible<bool>,
    ) -> Fallible<()> {
        for (item, entry) in (0..).zip(entries) {
            let mut entry = entry?;
            let name = entry.path()?.to_string_lossy().into_owned();
            if entry.header().entry_type().is_file() && !visit(item, &name, entry.size(), &mut entry)? {
                break;
            }
        }
        Ok(())
    }
    if gzipped {
        walk(tar::Archive::new(MultiGzDecoder::new(BufReader::new(file))).entries()?, visit)
    } else {
        // Seeking past the end looks like the end, so a cut is found by its lack of the closing zeros.
        let (length, mut closing) = (file.metadata()?.len(), [1; 1024]);
        if !length.is_multiple_of(512)
            || file.read_exact_at(&mut closing, length.saturating_sub(1024)).is_err()
            || closing != [0; 1024]
        {
            return Err("it is cut short, or is not a tar; fetch it again".into());
        }
        walk(tar::Archive::new(file).entries_with_seek()?, visit)
    }
}

impl Manifest {
    /// Divides samples, given in order, so that several threads can read one large archive.
    pub(crate) fn spans<'a>(&self, samples: &'a [usize]) -> Vec<Span<'a>> {
        let divide = |all: &'a [usize]| match self.container_of(all[0]).format {
            Format::Tar { gzipped: true } => all.chunks(all.len()),
            _ => all.chunks(all.len().div_ceil(rayon::current_num_threads()).max(MIN_SPAN)),
        };
        samples.chunk_by(|a, b| self.samples[*a].container == self.samples[*b].container).flat_map(divide).collect()
    }

    pub(crate) fn path_of(&self, sample: usize) -> PathBuf {
        self.root.join(&self.container_of(sample).path)
    }

    fn container_of(&self, sample: usize) -> &Container {
        &self.containers[self.samples[sample].container]
    }

    /// Gives each sample with its bytes, while `visit` returns true.
    pub(crate) fn read(&self, span: Span, mut visit: impl FnMut(usize, Vec<u8>) -> bool) -> Result<()> {
        let container = self.container_of(span[0]);
        let items: Vec<u64> = span.iter().map(|sample| self.samples[*sample].item).collect();
        let (mut samples, mut wanted) = (span.iter(), true);
        let mut give = |bytes| {
            wanted = samples.next().is_some_and(|sample| visit(*sample, bytes));
            wanted
        };
        let path = self.path_of(span[0]);
        File::open(&path)
            .map_err(Into::into)
            .and_then(|file| container.read(file, &items, &mut give))
            .map_err(|error| host(&path, error))?;
        if wanted && samples.len() > 0 {
            return Err(host(&path, "it has fewer items than when it was listed; restore it"));
        }
        Ok(())
    }
}

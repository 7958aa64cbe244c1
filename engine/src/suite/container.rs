//! The files that hold samples: loose media, folders of frames, parquet, zip and tar.

use std::{
    error::Error,
    fs,
    io::{self, BufReader, Read},
    path::{Path, PathBuf},
};

use ::parquet::file::reader::Length;
use flate2::bufread::MultiGzDecoder;
use regnal_events::{Digest, gas::Lane};
use serde::{Deserialize, Serialize};
use zip::ZipArchive;

use super::{Dataset, is_clutter, parquet, reader::Reader};
use crate::{Manifest, Result, host, media};

/// A larger item is read as empty, and so is skipped as undecodable.
pub const MAX_ITEM_BYTES: u64 = 256 << 20;
/// Fewer items do not repay opening an archive again.
const MIN_SPAN: usize = 256;

pub(super) type Fallible<T> = Result<T, Box<dyn Error>>;
/// The place and name of each item.
pub(super) type Items = Vec<(u64, String)>;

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
    /// A folder of pictures, which is one video.
    Frames,
    /// One sample, whose path is its name in the store.
    Stored,
}

/// Samples of one container, in their order there, for one thread to read.
pub type Span<'a> = &'a [usize];

impl Format {
    pub(super) const BY_LIKELIHOOD: [Self; 5] =
        [Self::Parquet { columns: Vec::new() }, Self::Zip, Self::Tar { gzipped: false }, Self::Media, Self::Frames];

    pub fn of(name: &str, lane: Lane) -> Option<Self> {
        let name = name.to_lowercase();
        Some(match name.rsplit_once('.')? {
            (_, "parquet") => Self::Parquet { columns: Vec::new() },
            (_, "zip") => Self::Zip,
            (_, "tar") => Self::Tar { gzipped: false },
            (_, "tgz") => Self::Tar { gzipped: true },
            (stem, "gz") if stem.ends_with(".tar") => Self::Tar { gzipped: true },
            (_, extension) if extensions(lane).split(' ').any(|known| known == extension) => Self::Media,
            _ => return None,
        })
    }

    pub fn is_like(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other)
    }

    pub fn is_loose(&self) -> bool {
        matches!(self, Self::Media | Self::Frames | Self::Stored)
    }

    /// A row without media is no sample, and so no skip either.
    pub fn has_blanks(&self) -> bool {
        matches!(self, Self::Parquet { .. })
    }
}

fn extensions(lane: Lane) -> &'static str {
    match lane {
        Lane::Image => "jpg jpeg png bmp gif tiff tif webp",
        Lane::Video => "mp4 avi mov mkv wmv webm m4v mpeg mpg",
        Lane::Audio => "wav mp3 flac ogg opus m4a aac",
    }
}

pub(super) fn is_media(name: &str, lane: Lane) -> bool {
    Format::of(name, lane) == Some(Format::Media) && !is_clutter(name)
}

pub(super) fn reel(frames: impl Iterator<Item = io::Result<Reader>>) -> Fallible<Vec<u8>> {
    let whole =
        |frame: io::Result<Reader>| frame.map_err(Into::into).and_then(|frame| read_item(frame.clone(), frame.len()));
    Ok(media::reel(frames.take(media::FRAMES).map(whole).collect::<Fallible<Vec<_>>>()?))
}

fn read_folder(folder: &Path) -> Fallible<Vec<u8>> {
    let mut names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    names.retain(|name| is_media(&name.to_string_lossy(), Lane::Image));
    names.sort_unstable();
    reel(names.iter().map(|name| Reader::of_file(&folder.join(name))))
}

fn read_item(mut reader: impl Read, size: u64) -> Fallible<Vec<u8>> {
    let mut bytes = Vec::new();
    if size <= MAX_ITEM_BYTES {
        bytes = vec![0; size as usize];
        reader.read_exact(&mut bytes)?;
    }
    Ok(bytes)
}

impl Container {
    pub(crate) fn stored(key: &Digest) -> Self {
        Self { path: key.to_string().into(), format: Format::Stored }
    }
}

impl Format {
    /// Also gives all that reading will need to know.
    pub(super) fn list(&self, file: Reader, dataset: &Dataset) -> Fallible<(Self, Items)> {
        let (mut items, is_media) = (Items::new(), |name: &str| is_media(name, dataset.modality));
        match self {
            Self::Media | Self::Frames | Self::Stored => items.push((0, String::new())),
            Self::Parquet { .. } => {
                return parquet::list(file, dataset).map(|(columns, items)| (Self::Parquet { columns }, items));
            }
            Self::Zip => {
                for (item, name) in (0..).zip(ZipArchive::new(BufReader::new(file))?.file_names()) {
                    items.push((item, name?.into_owned()));
                }
                items.retain(|(_, name)| is_media(name));
            }
            Self::Tar { gzipped } => walk_tar(file, *gzipped, |item, name, _, _| {
                items.extend(is_media(name).then(|| (item, name.into())));
                Ok(true)
            })?,
        }
        Ok((self.clone(), items))
    }

    /// Gives the bytes of each item in turn, while `visit` returns true. `items` ascend.
    pub(super) fn read(&self, file: Reader, items: &[u64], visit: &mut dyn FnMut(Vec<u8>) -> bool) -> Fallible<()> {
        match self {
            Self::Media | Self::Frames | Self::Stored => _ = visit(read_item(file.clone(), file.len())?),
            Self::Parquet { columns } => parquet::read(file, columns, items, visit)?,
            Self::Zip => {
                let mut archive = ZipArchive::new(BufReader::new(file))?;
                for &item in items {
                    let member = archive.by_index(item as usize)?;
                    let size = member.size();
                    if !visit(read_item(member, size)?) {
                        break;
                    }
                }
            }
            Self::Tar { gzipped } => {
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
    file: Reader,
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
        let (length, mut closing) = (file.len(), [1; 1024]);
        if !length.is_multiple_of(512)
            || length < 1024
            || file.from(length - 1024).read_exact(&mut closing).map(|()| closing != [0; 1024])?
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
        let Container { path, format } = self.container_of(sample);
        if *format == Format::Stored { &self.store } else { &self.root }.join(path)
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
        match &container.format {
            Format::Frames => read_folder(&path).map(|reel| _ = give(reel)),
            format => Reader::of_file(&path).map_err(Into::into).and_then(|file| format.read(file, &items, &mut give)),
        }
        .map_err(|error| host(&path, error))?;
        if wanted && samples.len() > 0 {
            return Err(host(&path, "it has fewer items than when it was listed; restore it"));
        }
        Ok(())
    }
}

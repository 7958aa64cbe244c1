//! Choosing a version's samples.
//!
//! Files and items are ranked by a hash of the seed and their names. So a draw does not depend on
//! the order of a listing, and the exam's samples tend to be among the full run's.

use std::{collections::BTreeMap, path::PathBuf};

use rayon::prelude::*;
use regnal_events::{
    Digest,
    gas::{Draw, Group},
};
use walkdir::WalkDir;

use super::{Container, Dataset, Format, Suite};
use crate::{Fault, Manifest, Result, Sample, host, manifest::Drawn};

const DEFAULT_ARCHIVES: usize = 5;
const DEFAULT_MEDIA: usize = 100;

#[derive(Clone, Copy)]
struct Quota {
    archives: usize,
    media: usize,
    cap: usize,
}

/// A file of a dataset, with its items in order of rank.
struct Listed {
    container: Container,
    items: Vec<(Digest, u64)>,
}

impl Suite {
    pub fn freeze(&self, draw: &Draw, seed: Digest) -> Result<Manifest> {
        let datasets: Vec<&Dataset> = self.datasets.iter().filter(|dataset| dataset.modality == draw.lane).collect();
        if datasets.is_empty() {
            return Err(host(&self.path, format_args!("no dataset has `modality: {}`", draw.lane)));
        }
        let count = |group| datasets.iter().filter(|dataset| Group::of_dataset(&dataset.name) == group).count();
        let full =
            draw.caps.plan(draw.full.samples, count(Group::Public) + count(Group::Holdout), count(Group::Gasstation));
        let exam = draw.caps.plan(draw.exam.samples, count(Group::Public), count(Group::Gasstation));

        let sample = |dataset: &Dataset| {
            let label = dataset.media_type.label(&draw.full.classes);
            let label = label
                .ok_or_else(|| Fault::Host(format!("the {} lane has no class {}", draw.lane, dataset.media_type)))?;
            let (caps, archives, media) = match Group::of_dataset(&dataset.name) {
                Group::Public => ([full.regular, exam.regular], DEFAULT_ARCHIVES, DEFAULT_MEDIA),
                Group::Gasstation => ([full.station, exam.station], DEFAULT_ARCHIVES, DEFAULT_MEDIA),
                Group::Holdout => ([full.regular, 0], usize::MAX, usize::MAX),
            };
            let (archives, media) =
                (limit(dataset.archives_per_dataset, archives)?, limit(dataset.media_per_archive, media)?);
            let for_exam = Quota {
                archives: archives.min(draw.exam.archives_per_dataset),
                media: media.min(draw.exam.media_per_archive),
                cap: caps[1],
            };
            let for_full = Quota { archives, media, cap: caps[0] };
            let files = self.list(dataset, &Manifest::seed_of(&seed, &dataset.name), for_full, for_exam.cap)?;
            Ok((
                Drawn { name: dataset.name.clone(), label },
                [for_full, for_exam].map(|quota| choose(&files, quota)),
                files,
            ))
        };
        let named = |dataset: &&Dataset| {
            sample(dataset)
                .map_err(|fault: Fault| host(&self.path, format_args!("dataset {:?}: {fault}", dataset.name)))
        };

        let mut manifest =
            Manifest { seed, classes: draw.full.classes.clone(), ..Manifest::default() }.beside(&self.path);
        for (dataset, (drawn, [full, exam], files)) in
            datasets.par_iter().map(named).collect::<Result<Vec<_>>>()?.into_iter().enumerate()
        {
            let mut chosen = BTreeMap::<_, Sample>::new();
            full.into_iter().for_each(|place| chosen.entry(place).or_default().in_full = true);
            exam.into_iter().for_each(|place| chosen.entry(place).or_default().in_exam = true);
            let mut last = None;
            for ((file, item), sample) in chosen {
                if last.replace(file) != Some(file) {
                    let Container { path, format } = files[file].container.clone();
                    manifest
                        .containers
                        .push(Container { path: path.strip_prefix(&manifest.root).unwrap_or(&path).into(), format });
                }
                manifest.samples.push(Sample { dataset, container: manifest.containers.len() - 1, item, ..sample });
            }
            manifest.datasets.push(drawn);
        }
        manifest.hash_samples()?;
        // A row without an image is no sample, and so no skip either.
        let (empty, containers) = (Digest::of([]), &manifest.containers);
        manifest.samples.retain(|sample| {
            sample.digest != empty || !matches!(containers[sample.container].format, Format::Parquet { .. })
        });
        Ok(manifest)
    }

    /// The files that a draw can reach, in order of rank.
    fn list(&self, dataset: &Dataset, seed: &Digest, quota: Quota, exam_cap: usize) -> Result<Vec<Listed>> {
        let rank = |file: &str, item: &str| Digest::of_parts(&[&seed.0, file.as_bytes(), item.as_bytes()]);
        let mut files = self.files(dataset)?;
        files.sort_by_cached_key(|(name, ..)| rank(name, ""));
        let is_loose = files.first().is_some_and(|(.., format)| *format == Format::Media);
        files.truncate(if is_loose {
            quota.archives.saturating_mul(quota.media).min(quota.cap.max(exam_cap)).max(1)
        } else {
            quota.archives
        });

        let open = |(name, path, format): (String, PathBuf, Format)| {
            let (container, items) = Container::list(path, format, dataset)?;
            let mut items: Vec<_> = items.into_iter().map(|(item, id)| (rank(&name, &id), item)).collect();
            items.sort_unstable();
            items.truncate(quota.media);
            Ok(Listed { container, items })
        };
        let listed = files.into_par_iter().map(open).collect::<Result<Vec<_>>>()?;
        if listed.iter().all(|file| file.items.is_empty()) {
            return Err(Fault::Host("it has no images, loose or in parquet, zip, tar or tar.gz; check its `path`, `source_format` and filters".into()));
        }
        Ok(listed)
    }

    /// The dataset's files of one form, each with its name inside the dataset.
    fn files(&self, dataset: &Dataset) -> Result<Vec<(String, PathBuf, Format)>> {
        let source = dataset.source.as_deref().unwrap_or("huggingface");
        if !source.trim().eq_ignore_ascii_case("local") {
            return Err(Fault::Host(format!(
                "this release reads no {source} datasets; for files on this machine, set `source: local`"
            )));
        }
        let root = self.path.with_file_name("").join(&dataset.path);
        let mut files = Vec::new();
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
            let name = inside.to_string_lossy().into_owned();
            let mentions = |parts: &Vec<String>| parts.iter().any(|part| name.contains(part));
            let is_wanted = dataset.include_paths.as_ref().is_none_or(|parts| parts.is_empty() || mentions(parts))
                && !dataset.exclude_paths.as_ref().is_some_and(mentions);
            if let Some(format) = Format::of(&name).filter(|_| is_wanted && entry.file_type().is_file()) {
                files.push((name, entry.into_path(), format));
            }
        }

        let form = match dataset.source_format.as_deref().map(|stated| stated.trim().trim_start_matches('.')) {
            None | Some("") => match files.iter().find(|(.., format)| !format.is_like(&files[0].2)) {
                Some((other, ..)) => {
                    return Err(Fault::Host(format!(
                        "it has both {:?} and {other:?}; choose a form with `source_format`",
                        files[0].0
                    )));
                }
                None => return Ok(files),
            },
            Some(stated) => {
                let unknown = || {
                    Fault::Host(format!(
                        "`source_format` is {stated:?}; use parquet, zip, tar, tar.gz, tgz or an image extension"
                    ))
                };
                Format::of(&format!(".{stated}")).ok_or_else(unknown)?
            }
        };
        files.retain(|(.., format)| format.is_like(&form));
        Ok(files)
    }
}

/// What file managers and tools leave among people's files.
pub(crate) fn is_clutter(name: &str) -> bool {
    name.split('/').any(|part| {
        (part.starts_with('.') && part != "." && part != "..") || part == "__MACOSX" || part == "__pycache__"
    })
}

fn limit(stated: Option<i64>, default: usize) -> Result<usize> {
    match stated {
        None => Ok(default),
        Some(-1) => Ok(usize::MAX),
        Some(count @ 1..) => Ok(count as usize),
        Some(count) => {
            Err(Fault::Host(format!("a count of files or media is {count}; use a positive number, or -1 for all")))
        }
    }
}

/// The chosen items, each with the index of its file.
fn choose(files: &[Listed], quota: Quota) -> Vec<(usize, u64)> {
    // Loose files count as the items of archives.
    let is_loose = files.first().is_some_and(|file| file.container.format == Format::Media);
    let files = files.iter().take(if is_loose { quota.archives.saturating_mul(quota.media) } else { quota.archives });
    let mut items: Vec<_> = files
        .enumerate()
        .flat_map(|(index, file)| file.items.iter().take(quota.media).map(move |(rank, item)| (rank, index, *item)))
        .collect();
    items.sort_unstable();
    items.into_iter().take(quota.cap).map(|(_, index, item)| (index, item)).collect()
}

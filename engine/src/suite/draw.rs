//! Choosing a version's samples.
//!
//! Files and items are ranked by a hash of the seed and their names. So a draw does not depend on
//! the order of a listing, and the exam's samples tend to be among the full run's.

use std::collections::BTreeMap;

use rayon::prelude::*;
use regnal_events::{
    Digest, Hotkey, Time,
    gas::{Draw, Group},
};

use super::{Container, Dataset, Remote, Store, Suite, files::Entry, station};
use crate::{Fault, Manifest, Result, Sample, host, manifest::Drawn, media::Transcoder};

const DEFAULT_ARCHIVES: usize = 5;
const DEFAULT_MEDIA: usize = 100;
/// A host's archives are opened this many at a time, until they hold so many times the samples wanted.
const ARCHIVES_AT_ONCE: usize = 5;
const PLENTY: usize = 10;
/// Most of a draw from a host is waiting.
const FETCHERS: usize = 16;

#[derive(Clone, Copy)]
struct Quota {
    archives: usize,
    media: usize,
    cap: usize,
}

/// What a draw needs besides its suite.
pub struct Supply<'a> {
    pub store: &'a Store,
    pub remote: &'a dyn Remote,
    pub transcoder: &'a dyn Transcoder,
    /// It chooses GAS-Station's week.
    pub now: Time,
}

/// A file of a dataset, with its items in order of rank.
pub(super) struct Listed {
    pub entry: Entry,
    pub items: Vec<(Digest, u64)>,
    /// Who made each, where that is known.
    pub generators: BTreeMap<u64, Hotkey>,
}

impl Suite {
    /// Every sample is then on this machine. One dataset that cannot be read fails the whole draw.
    pub fn freeze(&self, draw: &Draw, seed: Digest, supply: &Supply) -> Result<Manifest> {
        let is_hosted = self
            .datasets
            .iter()
            .any(|dataset| dataset.modality == draw.lane && matches!(dataset.source(), Ok(Some(_))));
        if is_hosted || draw.full.aug_per_dataset > 0 {
            supply.store.reserve()?;
        }
        let mut manifest = if is_hosted {
            let fetchers = rayon::ThreadPoolBuilder::new().num_threads(FETCHERS).build();
            fetchers.map_err(|error| Fault::Host(error.to_string()))?.install(|| self.draw(draw, seed, supply))
        } else {
            self.draw(draw, seed, supply)
        }?;
        manifest.hash_samples()?;
        let (empty, containers) = (Digest::of([]), &manifest.containers);
        manifest.samples.retain(|sample| sample.digest != empty || !containers[sample.container].format.has_blanks());
        manifest.add_damaged(draw, supply)?;
        Ok(manifest)
    }

    fn draw(&self, draw: &Draw, seed: Digest, supply: &Supply) -> Result<Manifest> {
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
            let files = self.list(dataset, &Manifest::seed_of(&seed, &dataset.name), for_full, for_exam.cap, supply)?;
            Ok((Drawn { name: dataset.name.clone(), label }, secure(&files, [for_full, for_exam], supply.store)?))
        };
        let drawn: Vec<Result<_>> = datasets.par_iter().map(|dataset| sample(dataset)).collect();
        let faults = drawn
            .iter()
            .zip(&datasets)
            .filter_map(|(drawn, dataset)| Some(format!("dataset {:?}: {}", dataset.name, drawn.as_ref().err()?)));
        if let faults @ [_, ..] = Vec::from_iter(faults).as_slice() {
            return Err(host(&self.path, faults.join("\n")));
        }

        let mut manifest = Manifest { seed, classes: draw.full.classes.clone(), ..Manifest::default() }
            .beside(&self.path, supply.store.dir());
        for (drawn, samples) in drawn.into_iter().flatten() {
            manifest.add(drawn, samples);
        }
        Ok(manifest)
    }

    /// The files that a draw can reach, in order of rank.
    fn list(
        &self,
        dataset: &Dataset,
        seed: &Digest,
        quota: Quota,
        exam_cap: usize,
        supply: &Supply,
    ) -> Result<Vec<Listed>> {
        let (mut entries, cap) = (self.entries(dataset, supply.remote)?, quota.cap.max(exam_cap).max(1));
        if Group::of_dataset(&dataset.name) == Group::Gasstation
            && let Some(week) = station::latest_week(&entries, supply.now)
        {
            if let Some(listed) = station::newest(&week, dataset, cap, supply.store)? {
                listed
                    .is_empty()
                    .then(|| tracing::warn!("{} has had no media for five weeks, and gives no samples", dataset.name));
                return Ok(listed);
            }
            entries = week;
        }
        let rank = |file: &str, item: &str| Digest::of_parts(&[&seed.0, file.as_bytes(), item.as_bytes()]);
        let mut entries = dataset.of_one_form(entries)?;
        entries.sort_by_cached_key(|entry| rank(&entry.name, ""));
        let is_loose = entries.first().is_some_and(|entry| entry.format.is_loose());
        entries.truncate(if is_loose { quota.archives.saturating_mul(quota.media).min(cap) } else { quota.archives });

        let open = |entry: &Entry| {
            let mut entry = entry.clone();
            let mut items = Vec::from_iter(
                entry.list(dataset, supply.store)?.into_iter().map(|(item, id)| (rank(&entry.name, &id), item)),
            );
            items.sort_unstable();
            items.truncate(quota.media.min(cap * PLENTY));
            Ok(Listed { entry, items, generators: BTreeMap::new() })
        };
        let mut listed: Vec<Listed> = Vec::new();
        let count = |listed: &[Listed]| listed.iter().map(|file| file.items.len()).sum::<usize>();
        for some in entries.chunks(if is_loose || dataset.source()?.is_none() { usize::MAX } else { ARCHIVES_AT_ONCE })
        {
            if count(&listed) < cap * PLENTY {
                listed.extend(some.par_iter().map(open).collect::<Result<Vec<_>>>()?);
            }
        }
        if count(&listed) == 0 {
            return Err(Fault::Host(format!(
                "it has no {} files, loose or in parquet, zip, tar or tar.gz; check its `path`, `source_format` and filters",
                dataset.modality
            )));
        }
        Ok(listed)
    }
}

/// The samples of the full run and of the exam, in the order in which they are stored.
fn secure(files: &[Listed], [full, exam]: [Quota; 2], store: &Store) -> Result<Vec<(Container, Sample)>> {
    let mut chosen = BTreeMap::<_, Sample>::new();
    choose(files, full).into_iter().for_each(|place| chosen.entry(place).or_default().in_full = true);
    choose(files, exam).into_iter().for_each(|place| chosen.entry(place).or_default().in_exam = true);
    let of_file = |chosen: &[((usize, u64), Sample)]| {
        let Listed { entry, generators, .. } = &files[chosen[0].0.0];
        let places = entry.secure(&Vec::from_iter(chosen.iter().map(|((_, item), _)| *item)), store)?;
        let place = |(place, ((_, listed), sample)): (Option<_>, &((_, u64), Sample))| {
            place.map(|(container, item)| {
                (container, Sample { item, generator: generators.get(listed).copied(), ..sample.clone() })
            })
        };
        Ok(Vec::from_iter(places.into_iter().zip(chosen).filter_map(place)))
    };
    Ok(Vec::from_iter(chosen).par_chunk_by(|a, b| a.0.0 == b.0.0).map(of_file).collect::<Result<Vec<_>>>()?.concat())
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
    let is_loose = files.first().is_some_and(|file| file.entry.format.is_loose());
    let files = files.iter().take(if is_loose { quota.archives.saturating_mul(quota.media) } else { quota.archives });
    let mut items: Vec<_> = files
        .enumerate()
        .flat_map(|(index, file)| file.items.iter().take(quota.media).map(move |(rank, item)| (rank, index, *item)))
        .collect();
    items.sort_unstable();
    items.into_iter().take(quota.cap).map(|(_, index, item)| (index, item)).collect()
}

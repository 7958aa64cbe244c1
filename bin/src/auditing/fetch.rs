//! Choosing what to rerun, and fetching what that needs.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use regnal_actors::packages::{Budget, Download, Hosts, Shelf, Wanted};
use regnal_config::{Models, Store};
use regnal_events::{
    Digest, Need, codec,
    gas::{self, Output as SampleOutput, Outputs, Row, RunKind},
};
use regnal_storage::{DataDir, Error, Files, History, durable, export::Folder};
use serde_json::json;

use super::recorded::{Recorded, Run};
use crate::{
    output::{Output, Verdict},
    places,
};

/// So that a log cannot fill an auditor's disk.
const BUDGET: Budget = Budget { bytes: 100 << 30, reserve: 1 << 28, past_kings: 0 };

/// Fetch the packages and samples that a rerun needs, and check each against the log
#[derive(clap::Args)]
#[command(after_help = "Example: regnal fetch https://example.org/log --event 1234 --fetched rerun")]
pub struct Fetch {
    /// A data directory, an export, or the URL of one
    log: PathBuf,
    /// Of each run [default: all that are public]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    samples: Option<u64>,
    #[command(flatten)]
    choice: ChoiceArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Choosing and fetching runs")]
pub struct ChoiceArgs {
    /// The run with this event number. Repeat it for more
    #[arg(long, value_name = "N")]
    event: Vec<u64>,
    /// Otherwise how many to choose at random: one loser's run, and kings' runs first
    #[arg(long, value_name = "N", default_value_t = 3)]
    runs: usize,
    /// Make the same choice as an earlier audit. Never let the validator know it beforehand
    #[arg(long)]
    seed: Option<u64>,
    /// Where packages with a plain key are, if you may read it: a folder, https://… or s3://…
    #[arg(long)]
    store: Option<Store>,
    /// Where to keep packages and samples [default: ~/.cache/regnal/fetched]
    #[arg(long, value_name = "DIR")]
    fetched: Option<PathBuf>,
}

pub struct Fetcher<'a> {
    history: &'a History,
    pub recorded: Recorded,
    data: DataDir,
    shelf: Shelf,
    hosts: Hosts,
}

/// A run with all that is needed to make part of it again.
pub struct Ready<'a> {
    pub run: &'a Run,
    pub package: PathBuf,
    pub rows: Vec<(Row, PathBuf)>,
    /// How many rows could have been chosen.
    pub available: u64,
}

impl Fetch {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let history = places::open_log(&self.log)?;
        let fetcher = self.choice.fetcher(&history)?;
        let (ready, gaps) = match fetcher.choose(&self.choice, self.choice.seed(), self.samples.unwrap_or(u64::MAX)) {
            Ok(chosen) => chosen,
            Err(error) => {
                let finding = regnal_audit::as_finding(error)?;
                output.record(&json!({"finding": finding}))?;
                return output.say(finding).map(|()| Verdict::Negative);
            }
        };
        gaps.iter().for_each(|gap| eprintln!("{}", crate::output::printable(&format!("Not fetched: {gap}"))));
        ensure!(!ready.is_empty(), "no run has both its package and its samples at hand");
        for Ready { run, package, rows, .. } in ready {
            let samples: Vec<_> = rows
                .iter()
                .map(|(row, path)| json!({"file": path, "dataset": row.dataset, "output": row.output}))
                .collect();
            output.record(
                &json!({"event": run.event, "run": run.id.to_string(), "package": package, "samples": samples}),
            )?;
            output.say(format_args!(
                "event {}, {}: {} and {} samples",
                run.event,
                run.id,
                package.display(),
                rows.len()
            ))?;
        }
        output.say(format_args!(
            "Each file has the hash that the log gives. The samples are in {}",
            fetcher.samples().dir().display()
        ))?;
        Ok(Verdict::Done)
    }
}

impl ChoiceArgs {
    pub fn seed(&self) -> u64 {
        // It must survive a reader that takes JSON's numbers as floats.
        self.seed.unwrap_or_else(|| fastrand::u64(..1 << 53))
    }

    pub fn fetcher<'a>(&self, history: &'a History) -> Result<Fetcher<'a>> {
        Fetcher::new(history, self.store.clone(), self.fetched.clone())
    }

    pub fn folder(&self) -> Option<&Path> {
        if let Some(Store::Folder(folder)) = &self.store { Some(folder) } else { None }
    }

    pub fn shelf(&self) -> Result<(Shelf, Hosts)> {
        place_and_hosts(self.store.clone(), self.fetched.clone()).map(|(data, hosts)| (Shelf::new(data, BUDGET), hosts))
    }

    /// The runs to try, in order, and how many are wanted. `standing` says whether a run matters
    /// little, and whether its model was crowned.
    pub fn order<'a, T>(
        &self,
        mut runs: Vec<&'a T>,
        event: impl Fn(&T) -> u64,
        standing: impl Fn(&T) -> (bool, bool),
        rng: &mut Rng,
    ) -> Result<(Vec<&'a T>, usize)> {
        if !self.event.is_empty() {
            let named = |wanted: &u64| {
                runs.iter()
                    .copied()
                    .find(|run| event(run) == *wanted)
                    .with_context(|| format!("event {wanted} is not a run with outputs"))
            };
            return Ok((self.event.iter().map(named).collect::<Result<_>>()?, self.event.len()));
        }
        rng.shuffle(&mut runs);
        // False outputs can sink a challenger as well as raise a king, so one draw is a loser's.
        let loser = runs.iter().position(|run| self.runs > 1 && !standing(run).1).map(|index| runs.remove(index));
        runs.sort_by_key(|run| (standing(run).0, !standing(run).1));
        loser.into_iter().for_each(|run| runs.insert(runs.len().min(1), run));
        Ok((runs, self.runs))
    }
}

fn place_and_hosts(store: Option<Store>, dir: Option<PathBuf>) -> Result<(DataDir, Hosts)> {
    let data = DataDir::new(dir.map_or_else(|| places::cache().map(|cache| cache.join("fetched")), Ok)?);
    ensure!(!data.holds_log(), "--fetched must not be a node's data directory");
    durable::create_dir(data.root())?;
    Ok((data, Hosts::new(&Models { store, ..Models::default() })?))
}

/// The packages of a log's kings, oldest first, or why each is not to be had.
pub fn kings(log: &std::path::Path, store: Option<Store>) -> Result<Vec<Result<PathBuf, String>>> {
    let history = places::open_log(log)?;
    let (fetcher, mut seen) = (Fetcher::new(&history, store, None)?, std::collections::BTreeSet::new());
    let kings = fetcher.recorded.reigns.iter().filter(|reign| seen.insert(reign.file_hash));
    kings
        .map(|reign| Ok(fetcher.package(&reign.file_hash)?.map_err(|reason| format!("{}: {reason}", reign.model))))
        .collect()
}

impl<'a> Fetcher<'a> {
    pub fn new(history: &'a History, store: Option<Store>, dir: Option<PathBuf>) -> Result<Self> {
        let (data, hosts) = place_and_hosts(store, dir)?;
        Ok(Fetcher { history, recorded: Recorded::of(history)?, shelf: Shelf::new(data.clone(), BUDGET), data, hosts })
    }

    fn samples(&self) -> Files {
        Folder::Samples.of(self.data.root())
    }

    /// The runs that could be made ready, and why others could not.
    pub fn choose(&self, choice: &ChoiceArgs, seed: u64, samples: u64) -> Result<(Vec<Ready<'_>>, Vec<String>)> {
        let (mut rng, Recorded { runs, crowned, .. }) = (Rng::with_seed(seed), &self.recorded);
        let runs =
            runs.iter().filter(|run| !choice.event.is_empty() || run.parts.iter().any(|part| self.has_samples(part)));
        let standing = |run: &Run| (run.id.kind == RunKind::Exam, crowned.contains(&run.id.submission));
        let (candidates, wanted) = choice.order(runs.collect(), |run| run.event, standing, &mut rng)?;

        let (mut ready, mut gaps, mut unavailable) = (Vec::new(), Vec::new(), Vec::new());
        if candidates.is_empty() {
            gaps.push(
                "any run, since no samples are at hand: a version's are published when the next one opens".into(),
            );
        }
        for run in candidates {
            if ready.len() == wanted || unavailable.contains(&run.package) {
                continue;
            }
            match self.package(&run.package)? {
                Ok(package) => match self.rows(run, &mut Rng::with_seed(seed ^ run.event), samples)? {
                    (_, 0) => gaps.push(format!("the run in event {}, whose samples are sealed", run.event)),
                    (rows, available) => ready.push(Ready { run, package, rows, available }),
                },
                Err(reason) => {
                    gaps.push(format!("the runs of {}, as in event {}: {reason}", run.id.submission, run.event));
                    unavailable.push(run.package);
                }
            }
        }
        Ok((ready, gaps))
    }

    /// Where a part's samples are, if they are anywhere.
    fn folder_of(&self, part: &regnal_events::evidence::Sealed) -> Option<Folder> {
        match self.recorded.inventory.released.get(&part.seal) {
            Some(true) => Some(Folder::Samples),
            _ => Some(Folder::SealedSamples).filter(|folder| folder.of(self.history.export.dir()).exists()),
        }
    }

    fn has_samples(&self, part: &regnal_events::evidence::Sealed) -> bool {
        self.folder_of(part).is_some()
    }

    fn rows(&self, run: &Run, rng: &mut Rng, samples: u64) -> Result<(Vec<(Row, PathBuf)>, u64)> {
        let mut rows = Vec::new();
        for (part, folder) in run.parts.iter().filter_map(|part| Some((part, self.folder_of(part)?))) {
            let Some(bytes) = self.history.evidence(&self.recorded.inventory, &part.seal, &part.digest)? else {
                continue;
            };
            let outputs: Outputs = codec::decode(&bytes)
                .map_err(|error| Error::Damaged(format!("the evidence {} cannot be read: {error}", part.digest)))?;
            rows.extend(
                outputs.rows.into_iter().filter(|row| row.output != SampleOutput::Unreached).map(|row| (row, folder)),
            );
        }
        let available = rows.len() as u64;
        rng.shuffle(&mut rows);
        rows.truncate(samples.min(available) as usize);
        let fetch = |(row, folder): (Row, Folder)| {
            let is_there = self.history.copy_published(folder, &row.sample, &self.samples())?;
            let path = is_there.then(|| self.samples().path(&row.sample));
            path.map(|path| (row.clone(), path))
                .ok_or_else(|| Error::Damaged(format!("{}/{} is missing", folder.name(), row.sample)))
        };
        Ok((rows.into_iter().map(fetch).collect::<Result<_, _>>()?, available))
    }

    /// The inner error says why the package is not to be had.
    pub fn package(&self, file_hash: &Digest) -> Result<Result<PathBuf, String>> {
        let kept = self.data.packages();
        let is_published = self.recorded.inventory.packages.contains(file_hash);
        if let Some(own) = self.history.data.as_ref().map(DataDir::packages).filter(|own| own.holds(file_hash)) {
            return Ok(Ok(own.path(file_hash)));
        } else if is_published && !self.history.copy_published(Folder::Packages, file_hash, &kept)? {
            return Err(Error::Damaged(format!("packages/{file_hash} is missing")).into());
        } else if is_published || kept.holds(file_hash) {
            return Ok(Ok(kept.path(file_hash)));
        }
        let source = self.recorded.sources.get(file_hash).context("the operator adopted it, and has not published it");
        Ok(match source.and_then(|job| self.download(job)) {
            Ok(download) if download.file_hash == *file_hash => download.keep().map(|()| Ok(kept.path(file_hash)))?,
            Ok(_) => Err("its key now holds another file".into()),
            Err(error) => Err(format!("{error:#}")),
        })
    }

    /// Whatever is now under a commitment's key.
    pub fn download(&self, gas::Fetch { submission, commitment, limits }: &gas::Fetch) -> Result<Download<'_>> {
        ensure!(
            commitment.is_self_hosted() || self.hosts.has_store(),
            "its package is in the validator's store; pass --store if you may read that"
        );
        let wanted = Wanted {
            name: Digest::of(submission.to_string()),
            key: &commitment.key,
            limit_mib: limits.package_mib,
            is_expected: &|file_hash| commitment.binds(file_hash, &submission.hotkey),
            is_owed: &|| true,
        };
        self.shelf.download(&self.hosts, &wanted, &|_| Need::Now)?.map_err(Into::into)
    }
}

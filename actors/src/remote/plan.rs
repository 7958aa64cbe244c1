//! A pass, made ready to leave the node: its shards, its files, and how their answers add up.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufWriter, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail};
use rayon::prelude::*;
use regnal_engine::{Fault, Manifest, language::listing};
use regnal_events::{
    Digest, codec,
    gas::{Lane, Output},
};
use regnal_storage::{DataDir, hash_of};

use super::wire::{Place, Task, What};
use crate::worker::{Answer, Detection, Order, Outputs, read_manifest, send_bytes};

/// The outputs of eight models on so many fit one message.
const LARGEST_SHARD: usize = 4096;
/// Each shard loads its models again, which fewer samples would not repay.
const SMALLEST_SHARD: usize = 16;
/// The last shards of a pass are this many times smaller than a worker's share of it.
const TAIL: usize = 8;

pub struct Plan {
    /// Runs with the same one are compared, so they must be made alike.
    pub window: Digest,
    pub orders: Vec<Order>,
    /// Of the models' own files.
    pub model_bytes: u64,
    /// `None` for a run that is not split.
    pub samples: Option<Vec<u32>>,
    task: Task,
    sources: BTreeMap<Digest, Source>,
    manifest: Option<Arc<Frozen>>,
    scratch: PathBuf,
}

#[derive(Clone)]
enum Source {
    Path(PathBuf),
    Spooled(Arc<File>),
}

struct Frozen {
    /// Its hash, and its suite file.
    key: (Digest, PathBuf),
    located: Manifest,
    /// Without its seed, its names, its labels or its paths.
    portable: (Digest, Arc<File>),
}

/// Remembers what is slow to work out.
pub struct Planner {
    data: DataDir,
    manifest: Mutex<Option<Arc<Frozen>>>,
    hashes: Mutex<BTreeMap<(PathBuf, SystemTime), Digest>>,
}

fn spool(dir: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Arc<File>> {
    std::fs::create_dir_all(dir)?;
    let mut file = BufWriter::new(tempfile::tempfile_in(dir)?);
    write(&mut file)?;
    Ok(file.into_inner()?.into())
}

impl Planner {
    pub fn new(data: DataDir) -> Self {
        Self { data, manifest: Mutex::default(), hashes: Mutex::default() }
    }

    fn frozen(&self, Detection { manifest, suite, .. }: &Detection) -> Result<Arc<Frozen>> {
        let (mut last, key) = (self.manifest.lock().expect("a panic ends the process"), (*manifest, suite.clone()));
        if let Some(frozen) = last.as_ref().filter(|frozen| frozen.key == key) {
            return Ok(frozen.clone());
        }
        let located = read_manifest(&self.data, manifest)?.beside(suite, &self.data.samples());
        let bytes = codec::encode(&located.portable());
        let portable = (Digest::of(&bytes), spool(&self.data.cache(), |file| Ok(file.write_all(&bytes)?))?);
        Ok(last.insert(Frozen { key, located, portable }.into()).clone())
    }

    /// Each file of a model's folder.
    fn tree(&self, dir: &Path) -> Result<Vec<(Place, Digest, PathBuf)>> {
        let hashed = |file: &listing::Listed| {
            let (path, hashes) = (dir.join(&file.path), || self.hashes.lock().expect("a panic ends the process"));
            let key = (path.clone(), path.metadata()?.modified()?);
            let known = hashes().get(&key).copied();
            let hash = known.map_or_else(|| hash_of(File::open(&path)?), Ok)?;
            hashes().insert(key, hash);
            anyhow::Ok((file.path.clone(), hash, path))
        };
        let files = listing::of_folder(dir)?.par_iter().map(hashed).collect::<Result<Vec<_>>>()?;
        let key = Digest::of(codec::encode(&Vec::from_iter(files.iter().map(|(name, hash, _)| (name, hash)))));
        Ok(files.into_iter().map(|(name, hash, path)| (Place::Model(key, name), hash, path)).collect())
    }

    pub fn plan(&self, orders: Vec<Order>) -> Result<Plan> {
        let (data, mut sent, mut files, mut manifest, mut samples) =
            (&self.data, orders.clone(), Vec::new(), None, None);
        let mut window = Digest::default();
        for order in &mut sent {
            match order {
                Order::Detect(order) => {
                    let frozen = manifest.insert(self.frozen(order)?);
                    let selected = (0..).zip(&frozen.located.samples).filter(|(_, sample)| sample.is_in(order.kind));
                    samples.get_or_insert_with(|| selected.map(|(index, _)| index).collect());
                    files.push((Place::Package, order.file_hash, data.packages().path(&order.file_hash)));
                    // A worker has no labels, so a lost exam is cut short here.
                    (window, order.manifest, order.suite, order.tolerated) =
                        (order.manifest, frozen.portable.0, PathBuf::new(), None);
                }
                Order::Answer(run) => {
                    files.extend(self.tree(&data.repo_files(&run.model.key()))?);
                    files.push((Place::Evidence, run.sheet, data.evidence().path(&run.sheet)));
                    window = run.sheet;
                }
                Order::Watch(viewing) => {
                    let (model, clip) = (std::mem::take(&mut viewing.model), std::mem::take(&mut viewing.reel.path));
                    files.extend(self.tree(&model)?);
                    window = Digest::of(clip.parent().and_then(Path::file_name).unwrap_or_default().as_encoded_bytes());
                    files.push((Place::Evidence, viewing.sha256, clip));
                }
            }
        }
        let weights = files.iter().filter(|(place, ..)| matches!(place, Place::Model(..)));
        let model_bytes = weights.map(|(.., path)| Ok(path.metadata()?.len())).sum::<Result<_>>()?;
        let portable = manifest.iter().map(|frozen: &Arc<Frozen>| {
            (Place::Evidence, frozen.portable.0, Source::Spooled(frozen.portable.1.clone()))
        });
        let files = files.into_iter().map(|(place, hash, path)| (place, hash, Source::Path(path))).chain(portable);
        let (files, sources) = files.map(|(place, hash, source)| ((place, hash), (hash, source))).unzip();
        Ok(Plan {
            window,
            orders,
            model_bytes,
            samples,
            task: Task { orders: sent, files },
            sources,
            manifest,
            scratch: data.cache(),
        })
    }
}

impl Plan {
    /// Its time is scored.
    pub fn is_timed(&self) -> bool {
        matches!(self.orders[..], [Order::Watch(_)])
    }

    pub fn models(&self) -> impl Iterator<Item = &Digest> {
        self.task.files.iter().filter(|(place, _)| !matches!(place, Place::Evidence)).map(|(_, hash)| hash)
    }

    /// Large at first and small at the end, so that the workers finish together.
    pub fn shards(&self, workers: usize) -> Vec<Vec<u32>> {
        let Some(mut rest) = self.samples.as_deref().filter(|samples| !samples.is_empty()) else {
            return vec![Vec::new()];
        };
        let is_video = matches!(self.orders.first(), Some(Order::Detect(Detection { lane: Lane::Video, .. })));
        // A shard's samples are spooled whole, and a video can take 100 MB.
        let largest = if is_video { 4 * SMALLEST_SHARD } else { LARGEST_SHARD };
        let (smallest, mut shards) = ((rest.len() / (TAIL * workers)).clamp(SMALLEST_SHARD, largest), Vec::new());
        while !rest.is_empty() {
            let size = if workers == 1 { largest } else { (rest.len() / (2 * workers)).clamp(smallest, largest) };
            shards.extend(rest.split_off(..size.min(rest.len())).map(Vec::from));
        }
        shards
    }

    pub fn task(&self, samples: &[u32]) -> Task {
        let mut task = self.task.clone();
        for order in &mut task.orders {
            if let Order::Detect(order) = order {
                order.only = Some(samples.into());
            }
        }
        task
    }

    /// A worker that takes longer over one task hangs.
    pub fn patience(&self) -> Duration {
        let limit = |order: &Order| match order {
            Order::Detect(order) => order.time_limit.as_secs(),
            Order::Answer(run) => run.running.seconds.0,
            Order::Watch(_) => 0,
        };
        Duration::from_secs(
            2 * self.orders.iter().map(|order| limit(order).min(u32::MAX.into())).sum::<u64>() + 6 * 3600,
        )
    }

    /// It may take long. The samples are among the plan's own.
    pub fn open(&self, what: &What) -> Result<Arc<File>> {
        match (what, &self.manifest) {
            (What::File(hash), _) => match self.sources.get(hash).context("that file is not the task's")? {
                Source::Path(path) => {
                    Ok(File::open(path).with_context(|| format!("the node cannot read its file {hash}"))?.into())
                }
                Source::Spooled(file) => Ok(file.clone()),
            },
            (What::Samples(samples), Some(frozen)) => spool(&self.scratch, |file| {
                let (wanted, mut written) = (Vec::from_iter(samples.iter().map(|sample| *sample as usize)), Ok(()));
                frozen.located.read_samples(&wanted, |_, bytes| {
                    written = send_bytes(&mut *file, bytes);
                    written.is_ok()
                })?;
                written
            }),
            _ => bail!("the task has no such thing"),
        }
    }

    /// Whether a worker's answers are of the shape that was asked for, and none is its own failure.
    pub fn check(&self, samples: &[u32], answers: &[Answer]) -> Result<(), String> {
        let is_sound = |logits: &Vec<f32>| !logits.is_empty() && logits.iter().all(|logit| logit.is_finite());
        let is_output = |output: &Output| {
            matches!(output, Output::Skipped) || matches!(output, Output::Logits(logits) if is_sound(logits))
        };
        let misshapen = || Err("its answers are not of the shape that was asked for".into());
        (answers.len() == self.orders.len()).then_some(()).map_or_else(misshapen, Ok)?;
        self.orders.iter().zip(answers).try_for_each(|(order, answer)| match (order, &answer.outputs) {
            (_, Err(fault @ (Fault::Host(_) | Fault::Unsupported(_)))) => Err(fault.to_string()),
            (_, Err(_)) | (Order::Watch(_), Ok(Outputs::Text { .. } | Outputs::Unloadable(_))) => Ok(()),
            (Order::Detect(_), Ok(Outputs::Samples(outputs)))
                if outputs.len() == samples.len() && outputs.iter().all(is_output) =>
            {
                Ok(())
            }
            (Order::Answer(_), Ok(Outputs::Letters(letters))) if letters.iter().flatten().all(is_sound) => Ok(()),
            _ => misshapen(),
        })
    }

    /// One order's answer, from those of its shards in order.
    pub fn merge(&self, order: &Order, shards: Vec<Answer>) -> Result<Answer> {
        let (mut shards, mut outputs) = (shards.into_iter(), Vec::new());
        let first = shards.next().context("a run has no shards")?;
        let (Order::Detect(order), Some(frozen)) = (order, &self.manifest) else { return Ok(first) };
        let (profile, mut spent) = (first.profile.clone(), Duration::ZERO);
        for shard in [first].into_iter().chain(shards) {
            spent = spent.saturating_add(shard.spent);
            let Ok(Outputs::Samples(part)) = shard.outputs else { return Ok(shard) };
            outputs.extend(part);
        }
        frozen.located.cut_short(order.kind, &mut outputs, order.tolerated);
        let is_late = spent > order.time_limit && !outputs.contains(&Output::Unreached);
        Ok(Answer {
            profile,
            spent,
            outputs: if is_late { Err(Fault::OutOfTime) } else { Ok(Outputs::Samples(outputs)) },
        })
    }
}

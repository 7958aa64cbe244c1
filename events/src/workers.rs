//! Remote workers, as far as the log knows them. No rule looks at any of this.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fmt,
};

use serde::{Deserialize, Serialize};

use crate::{Block, Digest, Hardware, story::list};

/// More windows than this are never open at once.
const WINDOWS_KEPT: usize = 32;

/// An Ed25519 public key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct WorkerKey(pub Digest);

/// Who ran the shards of some runs on the same samples.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Work {
    /// Runs with the same one are compared, so they are made on the same kind of device.
    pub window: Digest,
    pub credits: Vec<Credit>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Credit {
    pub key: WorkerKey,
    pub name: String,
    pub hardware: Hardware,
    /// Each is its first place among the run's samples, and its length. A run that is not split has one sample.
    pub shards: Vec<[u32; 2]>,
    /// Samples that another worker ran too, with the same result.
    pub confirmed: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub name: String,
    pub hardware: Hardware,
    pub shards: u64,
    pub samples: u64,
    pub confirmed: u64,
    pub last_block: Block,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Roster {
    records: BTreeMap<WorkerKey, Record>,
    set_aside: BTreeSet<WorkerKey>,
    /// The latest first.
    windows: VecDeque<(Digest, WorkerKey)>,
}

impl Roster {
    pub fn records(&self) -> &BTreeMap<WorkerKey, Record> {
        &self.records
    }

    pub fn is_set_aside(&self, worker: &WorkerKey) -> bool {
        self.set_aside.contains(worker)
    }

    /// A worker of that window's latest run.
    pub fn last_on(&self, window: &Digest) -> Option<(WorkerKey, &Record)> {
        let (_, worker) = self.windows.iter().find(|(own, _)| own == window)?;
        Some((*worker, self.records.get(worker)?))
    }

    pub(crate) fn name(&self, worker: &WorkerKey) -> String {
        self.records.get(worker).map_or_else(|| worker.to_string(), |record| record.name.clone())
    }

    pub(crate) fn note(&mut self, now: Block, Work { window, credits }: &Work) {
        credits.iter().for_each(|credit| self.credit(now, credit));
        self.windows.retain(|(own, _)| own != window);
        credits.first().into_iter().for_each(|credit| self.windows.push_front((*window, credit.key)));
        self.windows.truncate(WINDOWS_KEPT);
    }

    pub(crate) fn credit(&mut self, last_block: Block, credit: &Credit) {
        let before = self.records.get(&credit.key).map_or([0; 3], |own| [own.shards, own.samples, own.confirmed]);
        let [shards, samples, confirmed] = before;
        let record = Record {
            name: credit.name.clone(),
            hardware: credit.hardware.clone(),
            shards: shards.saturating_add(credit.shards.len() as u64),
            samples: samples.saturating_add(credit.samples()),
            confirmed: confirmed.saturating_add(credit.confirmed.into()),
            last_block,
        };
        self.records.insert(credit.key, record);
    }

    pub(crate) fn set_aside(&mut self, worker: WorkerKey, is_set_aside: bool) {
        _ = if is_set_aside { self.set_aside.insert(worker) } else { self.set_aside.remove(&worker) };
    }
}

impl Credit {
    fn samples(&self) -> u64 {
        self.shards.iter().map(|[_, length]| u64::from(*length)).sum()
    }
}

/// The workers' names, with their samples if there are several to a run.
impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&list(self.credits.iter().map(|credit| match credit.samples() {
            0 | 1 => credit.name.clone(),
            samples => format!("{} ({samples} samples)", credit.name),
        })))
    }
}

impl fmt::Display for WorkerKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

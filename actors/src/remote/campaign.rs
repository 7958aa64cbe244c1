//! One pass on its way: its shards, and then second opinions on a secret share of what each worker did.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    sync::{Arc, Mutex},
    time::Instant,
};

use anyhow::{Result, anyhow};
use fastrand::Rng;
use regnal_events::{Digest, workers::WorkerKey};

use super::{
    opinion::Opinion,
    plan::Plan,
    wire::{Task, What},
};
use crate::worker::Answer;

/// Of each worker's samples, at least so many are run again.
const FEWEST_CHECKED: usize = 8;
const MOST_CHECKED: usize = 2048;
/// Workers that may fail at one part before its pass does.
const ATTEMPTS: u32 = 3;

pub struct Campaign {
    pub plan: Arc<Plan>,
    pub parts: Vec<Part>,
    pub failure: Option<String>,
    /// How many of each worker's samples another has run too.
    pub confirmed: BTreeMap<WorkerKey, u32>,
}

/// What a worker last asked for, since it asks for that a chunk at a time.
pub type Spool = Arc<Mutex<Option<(What, Arc<File>)>>>;

pub struct Part {
    pub id: Digest,
    pub task: Task,
    pub samples: Vec<u32>,
    pub progress: Progress,
    /// Those that may not run it.
    pub barred: BTreeSet<WorkerKey>,
    /// Those that have failed at it, and come last.
    pub failed: Vec<WorkerKey>,
    pub spool: Spool,
    purpose: Purpose,
}

pub enum Progress {
    Open,
    /// `seen` is when it was last sent, or the worker last said that it had it.
    Held {
        worker: WorkerKey,
        since: Instant,
        seen: Instant,
    },
    Done(WorkerKey, Vec<Answer>),
}

enum Purpose {
    Shard {
        is_checked: bool,
    },
    /// What has been said of its samples so far, for each order. The first worker is the one in question.
    Check(Vec<(WorkerKey, Vec<Opinion>)>),
}

impl Part {
    fn new(plan: &Plan, samples: Vec<u32>, purpose: Purpose) -> Self {
        let task = plan.task(&samples);
        let barred = if let Purpose::Check(said) = &purpose {
            said.iter().map(|(worker, _)| *worker).collect()
        } else {
            BTreeSet::new()
        };
        Self {
            id: task.id(),
            task,
            samples,
            progress: Progress::Open,
            barred,
            failed: Vec::new(),
            spool: Spool::default(),
            purpose,
        }
    }

    pub fn holder(&self) -> Option<WorkerKey> {
        if let Progress::Held { worker, .. } = self.progress { Some(worker) } else { None }
    }

    pub fn done(&self) -> Option<(WorkerKey, &[Answer])> {
        if let Progress::Done(worker, answers) = &self.progress { Some((*worker, answers)) } else { None }
    }

    /// The two that a third must decide between.
    pub fn dispute(&self) -> Option<[WorkerKey; 2]> {
        let Purpose::Check(said) = &self.purpose else { return None };
        if let [(first, _), (second, _)] = said[..] { Some([first, second]) } else { None }
    }

    fn reopen(&mut self) {
        self.progress = Progress::Open;
        if let Purpose::Shard { is_checked } = &mut self.purpose {
            *is_checked = false;
        }
    }
}

impl Campaign {
    pub fn new(plan: Arc<Plan>, workers: usize) -> Self {
        let shard = |samples| Part::new(&plan, samples, Purpose::Shard { is_checked: false });
        let parts = plan.shards(workers).into_iter().map(shard).collect();
        Self { plan, parts, failure: None, confirmed: BTreeMap::new() }
    }

    /// Gives the workers that it shows to be wrong.
    pub fn take(&mut self, index: usize, worker: WorkerKey, answers: Result<Vec<Answer>, String>) -> Vec<WorkerKey> {
        let part = &mut self.parts[index];
        let answers = match answers.and_then(|answers| self.plan.check(&part.samples, &answers).map(|()| answers)) {
            Ok(answers) => answers,
            Err(failure) => {
                part.failed.push(worker);
                part.reopen();
                // A timed run that is made again is for the rules to allow.
                let attempts = if self.plan.is_timed() { 1 } else { ATTEMPTS };
                self.failure = self.failure.take().or((part.failed.len() as u32 >= attempts).then_some(failure));
                return Vec::new();
            }
        };
        part.spool = Spool::default();
        let Purpose::Check(said) = &mut part.purpose else {
            part.progress = Progress::Done(worker, answers);
            return Vec::new();
        };
        said.push((worker, answers.iter().map(Opinion::of).collect()));
        let (said, samples) = (std::mem::take(said), self.parts.remove(index).samples);
        let pairs = |a: usize, b: usize| said[a].1.iter().zip(&said[b].1);
        match said[..] {
            [_, _] if pairs(0, 1).any(|(a, b)| a.contradicts(b)) => {
                self.parts.push(Part::new(&self.plan, samples, Purpose::Check(said)))
            }
            [(suspect, _), _] if pairs(0, 1).any(|(a, b)| *a == Opinion::Short && *b != Opinion::Short) => {
                self.redo_shortfalls(suspect)
            }
            [(suspect, _), _] => *self.confirmed.entry(suspect).or_default() += samples.len().max(1) as u32,
            // A model on which no two agree is erratic by itself, and shows nothing of them.
            _ => {
                let is_outvoted = |own: usize| {
                    pairs(1 - own, 2)
                        .zip(&said[own].1)
                        .any(|((other, third), own)| other.agrees_with(third) && own.contradicts(third))
                };
                return (0..2).filter(|own| is_outvoted(*own)).map(|own| said[own].0).collect();
            }
        }
        Vec::new()
    }

    /// Another has had room and time enough for what this worker had not.
    fn redo_shortfalls(&mut self, worker: WorkerKey) {
        for part in &mut self.parts {
            if part.done().is_some_and(|(by, answers)| {
                by == worker && answers.iter().any(|answer| Opinion::of(answer) == Opinion::Short)
            }) {
                part.failed.push(worker);
                part.reopen();
                self.failure = self
                    .failure
                    .take()
                    .or((part.failed.len() as u32 >= ATTEMPTS).then(|| "workers differ on whether it has room".into()));
            }
        }
    }

    /// Nothing that the worker has said counts any more.
    pub fn disown(&mut self, worker: WorkerKey) {
        self.parts.retain(|part| !matches!(&part.purpose, Purpose::Check(said) if said[0].0 == worker));
        for part in &mut self.parts {
            if let Purpose::Check(said) = &mut part.purpose {
                said.retain(|(by, _)| *by != worker);
            }
            if part.holder().or(part.done().map(|(by, _)| by)) == Some(worker) {
                part.reopen();
            }
        }
    }

    /// Once every shard is in, chooses what to run again. `has_other` says whether anyone else could.
    pub fn review(&mut self, share: f64, rng: &mut Rng, has_other: impl Fn(&BTreeSet<WorkerKey>) -> bool) {
        let is_hopeless =
            |part: &Part| matches!(&part.purpose, Purpose::Check(said) if said.len() == 1) && !has_other(&part.barred);
        if self.parts.iter().all(|part| part.done().is_some()) && share > 0.0 && !self.plan.is_timed() {
            let mut unchecked = BTreeMap::<_, Vec<_>>::new();
            for part in
                self.parts.iter_mut().filter(|part| matches!(part.purpose, Purpose::Shard { is_checked: false }))
            {
                part.purpose = Purpose::Shard { is_checked: true };
                let part = &*part;
                part.done().into_iter().for_each(|(worker, answers)| {
                    unchecked.entry(worker).or_default().push((part.samples.as_slice(), answers))
                });
            }
            let check = |(worker, shards): (_, Vec<_>)| {
                let (samples, opinions) = choose(&shards, share, rng)?;
                Some(Part::new(&self.plan, samples, Purpose::Check(vec![(worker, opinions)])))
            };
            let checks = Vec::from_iter(unchecked.into_iter().filter_map(check));
            self.parts.extend(checks);
        }
        self.parts.retain(|part| !is_hopeless(part));
    }

    pub fn is_over(&self) -> bool {
        self.failure.is_some() || self.parts.iter().all(|part| part.done().is_some())
    }

    /// One for each order.
    pub fn answers(self) -> Vec<Result<Answer>> {
        let answers = |part: Part| if let Progress::Done(_, answers) = part.progress { answers } else { Vec::new() };
        let mut shards = Vec::from_iter(self.parts.into_iter().map(|part| answers(part).into_iter()));
        let merge = |order| match &self.failure {
            Some(failure) => Err(anyhow!("a remote worker: {failure}")),
            None => self.plan.merge(order, shards.iter_mut().filter_map(Iterator::next).collect()),
        };
        self.plan.orders.iter().map(merge).collect()
    }
}

/// Some of one worker's samples, with what it said of them. A fault would cost a miner, so its shard is always among them.
fn choose(shards: &[(&[u32], &[Answer])], share: f64, rng: &mut Rng) -> Option<(Vec<u32>, Vec<Opinion>)> {
    let opinions = Vec::from_iter(shards.iter().map(|(_, answers)| Vec::from_iter(answers.iter().map(Opinion::of))));
    let is_fault = |opinion: &Opinion| !matches!(opinion, Opinion::Logits { .. });
    let faulted = opinions.iter().position(|own| own.iter().any(is_fault));
    let places = Vec::from_iter(
        shards.iter().enumerate().flat_map(|(shard, (samples, _))| (0..samples.len()).map(move |row| (shard, row))),
    );
    if let Some(shard) = faulted.or((places.is_empty() && rng.f64() < share).then_some(0)) {
        return Some((shards[shard].0.into(), opinions[shard].clone()));
    }
    let count = ((places.len() as f64 * share).ceil() as usize).clamp(FEWEST_CHECKED, MOST_CHECKED);
    let mut chosen = rng.choose_multiple(places, count);
    chosen.sort();
    let opinion = |order: usize| {
        let row = |&(shard, row): &(usize, usize)| {
            if let Opinion::Logits { rows, .. } = &opinions[shard][order] { rows[row].clone() } else { None }
        };
        Opinion::Logits {
            rows: chosen.iter().map(row).collect(),
            is_fp32: matches!(opinions[0][order], Opinion::Logits { is_fp32: true, .. }),
        }
    };
    let samples = Vec::from_iter(chosen.iter().map(|&(shard, row)| shards[shard].0[row]));
    (!samples.is_empty()).then(|| (samples, (0..opinions[0].len()).map(opinion).collect()))
}

//! The Crown's own logic, with no actor, clock or disk around it, so that the fault simulation runs
//! the very code that a validator does.
//!
//! Its caller gives it one input, makes [`Court::take_pending`] durable, and only then shows the
//! view and starts what [`Court::assign`] gives.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::Result;
use regnal_events::{
    Block, Blocks, Digest, Event, Hotkey, Need, Observation, Rulebook, State, Unfit,
    chain::{Change, Header},
    jobs::{Job, JobKey, Owed},
};
use regnal_storage::Batch;
use tracing::{debug, error};

use crate::{Pacing, Ruling};

const EVENTS_PER_SNAPSHOT: u64 = 10_000;
/// Finality comes in small jumps. A larger one means that we were not there.
const OUTAGE: Blocks = Blocks(25);
/// After a crash the node reads again from its last logged block, and a pruned node keeps only 256.
const LONGEST_QUIET: Blocks = Blocks(50);

/// The state from which a node starts.
pub enum Origin<R: Rulebook> {
    Logged(Box<State<R>>),
    /// A log with no events begins with these rules.
    New(R::Rules),
}

/// What anyone may see of the node, once it is durable.
#[derive(Clone)]
pub struct View<R: Rulebook> {
    pub state: Arc<State<R>>,
    /// The latest block, while it is quiet and so not in the log.
    pub quiet: Option<Header>,
    /// The chain's finalized head, once it has been seen.
    pub finalized: Option<Block>,
    /// Why jobs last failed. These can name paths and holdouts, so they are for the operator alone.
    pub causes: BTreeMap<JobKey, String>,
    /// Why the node cannot go on.
    pub failure: Option<String>,
}

pub struct Court<R: Rulebook> {
    /// Ahead of the log between a decision and its commit. After a failure it is never used again.
    pub now: View<R>,
    pacing: Pacing,
    names: BTreeMap<Hotkey, String>,
    batch: Batch,
    sentences: Vec<(Block, String)>,
    since_snapshot: u64,
    /// A job is handed out once, so this bounds every mailbox.
    under_way: BTreeSet<JobKey>,
}

/// What has been decided, and is not yet in the log.
pub struct Pending<R: Rulebook> {
    pub batch: Batch,
    /// The state after the batch, if it is time to keep one.
    pub snapshot: Option<Arc<State<R>>>,
    pub sentences: Vec<(Block, String)>,
}

pub struct Assignments<R: Rulebook> {
    pub started: Vec<Owed<R>>,
    /// Every run that is owed, started or not, most urgent first.
    pub runs: Vec<JobKey>,
}

impl<R: Rulebook> View<R> {
    pub fn need(&self, file_hash: &Digest) -> Need {
        self.state.rulebook().need(self.state.chain(), file_hash)
    }

    /// The last block that the node has decided on.
    pub fn head(&self) -> Block {
        self.quiet.map_or(self.state.chain().block(), |header| header.number)
    }
}

impl<R: Rulebook> Pending<R> {
    pub fn needs_writing(&self) -> bool {
        !self.batch.is_empty() || self.snapshot.is_some()
    }
}

impl<R: Rulebook> Court<R> {
    /// A new log's genesis is then pending.
    pub fn new(origin: Origin<R>, pacing: Pacing, names: BTreeMap<Hotkey, String>) -> Self {
        let mut batch = Batch::default();
        let state = match origin {
            Origin::Logged(state) => *state,
            Origin::New(rules) => {
                batch.push(&Event::<R>::genesis(rules.clone()));
                State::new(rules)
            }
        };
        let now = View { state: Arc::new(state), quiet: None, finalized: None, causes: BTreeMap::new(), failure: None };
        Self { now, pacing, names, batch, sentences: Vec::new(), since_snapshot: 0, under_way: BTreeSet::new() }
    }

    /// Gives what follows, in words.
    pub fn observe(&mut self, observation: Observation<R>) -> Result<Vec<String>> {
        self.log_quiet_block()?;
        let name = |hotkey: &Hotkey| self.names.get(hotkey).cloned().unwrap_or_else(|| hotkey.to_string());
        let Ruling { state, events, sentences } = Ruling::of(&self.now.state, &observation, &name)?;
        events.iter().for_each(|event| self.batch.push(event));
        self.sentences.extend(sentences.iter().map(|sentence| (state.chain().block(), sentence.clone())));
        self.now.state = Arc::new(state);
        Ok(sentences)
    }

    /// An observation is dated by the block before it in the log.
    fn log_quiet_block(&mut self) -> Result<()> {
        let Some(header) = self.now.quiet.take() else { return Ok(()) };
        self.observe(Observation::Block { header, changes: Vec::new() }).map(drop)
    }

    /// The chain's finalized head, before the blocks up to it are reported.
    pub fn sight(&mut self, head: Block) -> Result<()> {
        let expected = self.now.head().max(self.now.state.chain().caught_up_at());
        if self.now.finalized.replace(head).is_some() && head.since(expected) <= OUTAGE {
            return Ok(());
        }
        // A start that finds nothing missed and nothing to retry is not worth an event.
        let (resumed, mut after) = (Observation::Resumed { head }, State::clone(&self.now.state));
        after.apply(&Event::Observed(resumed.clone()));
        if after == *self.now.state { Ok(()) } else { self.observe(resumed).map(drop) }
    }

    /// Every finalized block is given, in order.
    pub fn finalize(&mut self, header: Header, changes: Vec<Change>) -> Result<()> {
        let is_overdue =
            matches!(self.pacing, Pacing::Free) && header.number.since(self.now.state.chain().block()) >= LONGEST_QUIET;
        if changes.is_empty() && self.now.state.can_skip(&header) && !is_overdue {
            self.now.quiet = Some(header);
            return Ok(());
        }
        let before = self.now.quiet.take();
        self.observe(Observation::Block { header, changes }).map(drop).inspect_err(|_| self.now.quiet = before)
    }

    /// The end of a job. An error is our fault. If it is an [`Unfit`], its words go into the log.
    pub fn finish(&mut self, key: JobKey, result: Result<Observation<R>>) -> Result<()> {
        self.under_way.remove(&key);
        if !self.now.state.owed().iter().any(|owed| owed.key == key) {
            debug!(%key, "dropping the result of a job that is no longer owed");
            return Ok(());
        }
        let Err(cause) = result.and_then(|observation| self.observe(observation)) else { return Ok(()) };
        let reason = match cause.downcast() {
            Ok(Unfit(reason)) => reason,
            Err(cause) => {
                error!("{key}: {cause:#}");
                self.now.causes.insert(key.clone(), format!("{cause:#}"));
                "a disk, device, dataset or network error".into()
            }
        };
        self.observe(Observation::JobFailed { key, reason }).map(drop)
    }

    /// With the last block logged, the next start knows where the outage began.
    pub fn adjourn(&mut self) -> Result<()> {
        self.since_snapshot = EVENTS_PER_SNAPSHOT;
        self.log_quiet_block()
    }

    pub fn take_pending(&mut self) -> Pending<R> {
        self.since_snapshot += self.batch.len();
        let snapshot = (self.since_snapshot >= EVENTS_PER_SNAPSHOT).then(|| {
            self.since_snapshot = 0;
            self.now.state.clone()
        });
        Pending { batch: std::mem::take(&mut self.batch), snapshot, sentences: std::mem::take(&mut self.sentences) }
    }

    pub fn jobs_under_way(&self) -> usize {
        self.under_way.len()
    }

    /// Marks as under way the jobs that can start now.
    pub fn assign(&mut self) -> Assignments<R> {
        let (head, jobs, is_run) =
            (self.now.head(), self.now.state.owed(), |owed: &Owed<R>| matches!(owed.job, Job::Run(_)));
        self.now.causes.retain(|key, _| jobs.iter().any(|owed| owed.key == *key));
        let runs = jobs.iter().filter(|owed| is_run(owed)).map(|owed| owed.key.clone()).collect();
        let run_blocks = if let Pacing::Lockstep { run_blocks } = self.pacing { Some(run_blocks) } else { None };
        let can_start = |owed: &Owed<R>| match owed.job {
            _ if self.under_way.contains(&owed.key) => false,
            Job::Run(_) => owed.from + run_blocks.unwrap_or_default() <= head,
            // Until the chain has been seen, nobody knows how far behind it the log is.
            Job::Sign { .. } | Job::Anchor | Job::Announce(_) | Job::Send(_) => {
                owed.from <= head && self.now.finalized.is_some()
            }
            Job::Fetch(_) | Job::Freeze(_) | Job::Publish(_) => owed.from <= head,
        };
        let mut started: Vec<_> = jobs.into_iter().filter(can_start).collect();
        // In lockstep, runs go last and all at once, so that no race between jobs shapes the history.
        if run_blocks.is_some() && !(self.under_way.is_empty() && started.iter().all(is_run)) {
            started.retain(|owed| !is_run(owed));
        }
        self.under_way.extend(started.iter().map(|owed| owed.key.clone()));
        Assignments { started, runs }
    }
}

//! The Crown: holds the state, and turns each observation into decisions.
//!
//! It decides, commits, and only then acts. It takes no other message while a commit is under way,
//! so nothing that is not durable is ever shown or worked on.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use actix::{WeakRecipient, prelude::*};
use anyhow::{Result, anyhow};
use regnal_events::{
    Block, Blocks, Digest, Event, Need, Observation, Rulebook, State, Unfit,
    chain::{Change, Header},
    jobs::{Job, JobKey, Owed},
};
use regnal_storage::Batch;
use tokio::sync::{oneshot, watch};
use tracing::{debug, error};

use crate::{
    Competition, Notice, Pacing, Ruling, Surroundings,
    journal::{Commit, Journal},
    outbox::{Errand, Post},
    publisher::Publish,
    submissions::Fetch,
    windows::{Freeze, Run, Runs},
};

const EVENTS_PER_SNAPSHOT: u64 = 10_000;
/// Finality comes in small jumps. A larger one means that we were not there.
const OUTAGE: Blocks = Blocks(25);
/// After a crash the node reads again from its last logged block, and a pruned node keeps only 256.
const LONGEST_QUIET: Blocks = Blocks(50);

/// The chain's finalized head, before the blocks up to it are reported.
#[derive(Message)]
#[rtype("Result<()>")]
pub struct Sighted(pub Block);

/// A finalized block. Every one is reported, in order.
#[derive(Message)]
#[rtype("Result<()>")]
pub struct Finalized(pub Header, pub Vec<Change>);

/// Something that the operator did. Answered with what followed, in words.
#[derive(Message)]
#[rtype("Result<Vec<String>>")]
pub struct Observe<R: Rulebook>(pub Observation<R>);

/// The end of a job. An error is our fault. If it is an [`Unfit`], its words go into the log.
#[derive(Message)]
#[rtype("()")]
pub struct Finished<R: Rulebook>(pub JobKey, pub Result<Observation<R>>);

/// Answered when no job is under way and none can start, with whether the node is idle.
#[derive(Message)]
#[rtype("Result<bool>")]
pub struct Settle;

/// Commits what it holds, stops, and gives the state.
#[derive(Message)]
#[rtype("Result<State<R>>")]
pub struct Stop<R: Rulebook>(pub std::marker::PhantomData<R>);

/// Who does each kind of job.
pub struct Staff<R: Competition> {
    pub journal: Addr<Journal>,
    pub submissions: Recipient<Fetch<R>>,
    /// Threads of their own, for hosts that may be slow on purpose.
    pub strangers: Recipient<Fetch<R>>,
    pub freezes: Recipient<Freeze<R>>,
    pub runs: Recipient<Runs<R>>,
    pub publisher: Recipient<Publish>,
    pub outbox: Recipient<Post>,
}

/// What anyone may see of the node. All of it is durable.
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

pub struct Crown<R: Competition> {
    /// Ahead of the log between a decision and its commit. After a failure it is never used again.
    now: View<R>,
    shown: watch::Sender<View<R>>,
    staff: Staff<R>,
    surroundings: Arc<Surroundings>,
    pacing: Pacing,
    batch: Batch,
    /// To be told once the batch is durable.
    notices: Vec<Notice>,
    since_snapshot: u64,
    /// A job is handed out once, so this bounds every mailbox.
    under_way: BTreeSet<JobKey>,
    /// In lockstep, results wait here for the last job of their round.
    finished: Vec<Finished<R>>,
    settling: Vec<oneshot::Sender<()>>,
}

impl<R: Rulebook> View<R> {
    pub fn new(state: State<R>) -> Self {
        Self { state: Arc::new(state), quiet: None, finalized: None, causes: BTreeMap::new(), failure: None }
    }

    pub fn need(&self, file_hash: &Digest) -> Need {
        self.state.rulebook().need(self.state.chain(), file_hash)
    }

    /// The last block that the node has decided on.
    pub fn head(&self) -> Block {
        self.quiet.map_or(self.state.chain().block(), |header| header.number)
    }
}

impl<R: Competition> Actor for Crown<R> {
    type Context = Context<Self>;
}

impl<R: Competition> Crown<R> {
    pub fn new(
        shown: watch::Sender<View<R>>,
        staff: Staff<R>,
        surroundings: Arc<Surroundings>,
        pacing: Pacing,
    ) -> Self {
        let now = shown.borrow().clone();
        Self {
            now,
            shown,
            staff,
            surroundings,
            pacing,
            batch: Batch::default(),
            notices: Vec::new(),
            since_snapshot: 0,
            under_way: BTreeSet::new(),
            finished: Vec::new(),
            settling: Vec::new(),
        }
    }

    fn health(&self) -> Result<()> {
        self.now.failure.as_ref().map_or(Ok(()), |failure| Err(anyhow!("{failure}")))
    }

    fn decide(&mut self, observation: Observation<R>) -> Result<Vec<String>> {
        self.log_quiet_block()?;
        let Ruling { state, events, sentences } =
            Ruling::of(&self.now.state, &observation, &|hotkey| self.surroundings.name(hotkey))?;
        events.iter().for_each(|event| self.batch.push(event));
        let block = state.chain().block();
        self.notices.extend(sentences.iter().map(|sentence| Notice::Told { block, sentence: sentence.clone() }));
        self.now.state = Arc::new(state);
        Ok(sentences)
    }

    /// An observation is dated by the block before it in the log.
    fn log_quiet_block(&mut self) -> Result<()> {
        let Some(header) = self.now.quiet.take() else { return Ok(()) };
        self.decide(Observation::Block { header, changes: Vec::new() }).map(drop)
    }

    /// Makes what was decided durable. Then shows it, and starts the work that follows.
    fn commit<T: 'static>(&mut self, decided: Result<T>) -> ResponseActFuture<Self, Result<T>> {
        let (batch, notices) = (std::mem::take(&mut self.batch), std::mem::take(&mut self.notices));
        self.since_snapshot += batch.len();
        let snapshot = (self.since_snapshot >= EVENTS_PER_SNAPSHOT).then(|| {
            self.since_snapshot = 0;
            self.now.state.clone()
        });
        let is_needed = self.now.failure.is_none() && (!batch.is_empty() || snapshot.is_some());
        let request = is_needed.then(|| self.staff.journal.send(Commit { batch, snapshot }));
        let durable = async move {
            match request {
                Some(request) => Ok(request.await??),
                None => anyhow::Ok(()),
            }
        };
        Box::pin(durable.into_actor(self).map(move |durable, crown, _| {
            if let Err(error) = durable {
                crown.fail(format!(
                    "the log cannot be written ({error}); mend the cause and start again, and nothing is lost"
                ));
            }
            crown.health()?;
            crown.shown.send_replace(crown.now.clone());
            notices.into_iter().for_each(|notice| (crown.surroundings.notify)(notice));
            crown.dispatch();
            decided
        }))
    }

    fn fail(&mut self, failure: String) {
        self.now.failure = Some(failure);
        self.shown.send_modify(|view| view.failure.clone_from(&self.now.failure));
        self.settling.clear();
    }

    fn dispatch(&mut self) {
        let run_blocks = match self.pacing {
            Pacing::Free => None,
            Pacing::Lockstep { run_blocks } if !self.settling.is_empty() => Some(run_blocks),
            Pacing::Lockstep { .. } => return,
        };
        let (head, jobs, mut runs) = (self.now.head(), self.now.state.owed(), Vec::new());
        self.now.causes.retain(|key, _| jobs.iter().any(|owed| owed.key == *key));
        let owed = jobs.iter().filter(|owed| matches!(owed.job, Job::Run(_))).map(|owed| owed.key.clone()).collect();
        for Owed { key, job, from, trouble, is_at_miners_mercy } in jobs {
            if from > head || self.under_way.contains(&key) {
                continue;
            }
            match job {
                Job::Run(job) => {
                    // A model that crashed a worker must not take the others down a second time.
                    let is_ripe = from + run_blocks.unwrap_or_default() <= head;
                    runs.extend(is_ripe.then(|| Run { key, job, alone: trouble.is_some() }));
                    continue;
                }
                Job::Fetch(job) if is_at_miners_mercy => self.staff.strangers.do_send(Fetch(key.clone(), job)),
                Job::Fetch(job) => self.staff.submissions.do_send(Fetch(key.clone(), job)),
                Job::Freeze(job) => self.staff.freezes.do_send(Freeze(key.clone(), job)),
                Job::Publish(seals) => self.staff.publisher.do_send(Publish(key.clone(), seals)),
                // Until the chain has been seen, nobody knows how far behind it the log is.
                _ if self.now.finalized.is_none() => continue,
                Job::Sign { chosen_at, row } => {
                    self.staff.outbox.do_send(Post(key.clone(), Errand::Sign { chosen_at, row }))
                }
                Job::Anchor => self.staff.outbox.do_send(Post(key.clone(), Errand::Anchor)),
                Job::Send(transaction) => self.staff.outbox.do_send(Post(key.clone(), Errand::Send(transaction))),
            }
            self.under_way.insert(key);
        }
        // In lockstep, runs go last and all at once, so that no race between jobs shapes the history.
        if run_blocks.is_none() || (self.under_way.is_empty() && !runs.is_empty()) {
            self.under_way.extend(runs.iter().map(|run| run.key.clone()));
            self.staff.runs.do_send(Runs { new: runs, owed });
        }
        if self.under_way.is_empty() {
            self.settling.drain(..).for_each(|waiter| _ = waiter.send(()));
        }
    }

    fn finish(&mut self, key: JobKey, result: Result<Observation<R>>) -> Result<()> {
        if !self.now.state.owed().iter().any(|owed| owed.key == key) {
            debug!(%key, "dropping the result of a job that is no longer owed");
            return Ok(());
        }
        let Err(cause) = result.and_then(|observation| self.decide(observation)) else { return Ok(()) };
        let reason = match cause.downcast() {
            Ok(Unfit(reason)) => reason,
            Err(cause) => {
                error!("{key}: {cause:#}");
                self.now.causes.insert(key.clone(), format!("{cause:#}"));
                "a disk, device, dataset or network error".into()
            }
        };
        self.decide(Observation::JobFailed { key, reason }).map(drop)
    }

    /// A start that finds nothing missed and nothing to retry is not worth an event.
    fn resume(&mut self, head: Block) -> Result<()> {
        let (resumed, mut after) = (Observation::Resumed { head }, State::clone(&self.now.state));
        after.apply(&Event::Observed(resumed.clone()));
        if after == *self.now.state { Ok(()) } else { self.decide(resumed).map(drop) }
    }
}

impl<R: Competition> Handler<Sighted> for Crown<R> {
    type Result = AtomicResponse<Self, Result<()>>;

    fn handle(&mut self, Sighted(head): Sighted, _: &mut Context<Self>) -> Self::Result {
        let expected = self.now.head().max(self.now.state.chain().caught_up_at());
        let was_away = self.now.finalized.replace(head).is_none() || head.since(expected) > OUTAGE;
        let decided = if was_away { self.resume(head) } else { Ok(()) };
        AtomicResponse::new(self.commit(decided))
    }
}

impl<R: Competition> Handler<Finalized> for Crown<R> {
    type Result = AtomicResponse<Self, Result<()>>;

    fn handle(&mut self, Finalized(header, changes): Finalized, _: &mut Context<Self>) -> Self::Result {
        let is_overdue =
            matches!(self.pacing, Pacing::Free) && header.number.since(self.now.state.chain().block()) >= LONGEST_QUIET;
        let decided = if changes.is_empty() && self.now.state.can_skip(&header) && !is_overdue {
            self.now.quiet = Some(header);
            Ok(())
        } else {
            let before = self.now.quiet.take();
            self.decide(Observation::Block { header, changes }).map(drop).inspect_err(|_| self.now.quiet = before)
        };
        AtomicResponse::new(self.commit(decided))
    }
}

impl<R: Competition> Handler<Observe<R>> for Crown<R> {
    type Result = AtomicResponse<Self, Result<Vec<String>>>;

    fn handle(&mut self, Observe(observation): Observe<R>, _: &mut Context<Self>) -> Self::Result {
        let decided = self.decide(observation);
        AtomicResponse::new(self.commit(decided))
    }
}

impl<R: Competition> Handler<Finished<R>> for Crown<R> {
    type Result = AtomicResponse<Self, ()>;

    fn handle(&mut self, finished: Finished<R>, _: &mut Context<Self>) -> Self::Result {
        self.finished.push(finished);
        let is_waiting = matches!(self.pacing, Pacing::Lockstep { .. }) && self.finished.len() < self.under_way.len();
        if is_waiting || self.now.failure.is_some() {
            return AtomicResponse::new(Box::pin(fut::ready(())));
        }
        let (mut round, owed, mut decided) = (std::mem::take(&mut self.finished), self.now.state.owed(), Ok(()));
        round.sort_by_cached_key(|Finished(key, _)| owed.iter().position(|owed| owed.key == *key));
        for Finished(key, result) in round {
            self.under_way.remove(&key);
            decided = decided.and(self.finish(key, result));
        }
        AtomicResponse::new(Box::pin(
            self.commit(decided).map(|outcome, _, _| _ = outcome.inspect_err(|error| error!("{error:#}"))),
        ))
    }
}

impl<R: Competition> Handler<Settle> for Crown<R> {
    type Result = ResponseActFuture<Self, Result<bool>>;

    fn handle(&mut self, _: Settle, _: &mut Context<Self>) -> Self::Result {
        let (waiter, settled) = oneshot::channel();
        if self.now.failure.is_none() {
            self.settling.push(waiter);
            self.dispatch();
        }
        Box::pin(settled.into_actor(self).map(|_, crown, _| crown.health().map(|()| crown.now.state.is_idle())))
    }
}

impl<R: Competition> Handler<Stop<R>> for Crown<R> {
    type Result = AtomicResponse<Self, Result<State<R>>>;

    fn handle(&mut self, _: Stop<R>, _: &mut Context<Self>) -> Self::Result {
        // With the last block logged, the next start knows where the outage began.
        let decided = self.log_quiet_block();
        self.since_snapshot = EVENTS_PER_SNAPSHOT;
        AtomicResponse::new(Box::pin(self.commit(decided).map(|committed, crown, _| {
            crown.fail("the node has stopped".into());
            committed.map(|()| State::clone(&crown.now.state))
        })))
    }
}

impl<R: Rulebook> Finished<R> {
    /// The staff hold the Crown weakly, so that the node ends when it is let go. A result that finds
    /// it gone is simply owed again at the next start.
    pub fn report(self, crown: &WeakRecipient<Self>) {
        if let Some(crown) = crown.upgrade() {
            crown.do_send(self);
        }
    }
}

//! The Crown: holds the state, and turns each observation into decisions.
//!
//! It decides, commits, and only then acts. It takes no other message while a commit is under way,
//! so nothing that is not durable is ever shown or worked on.

use std::{collections::BTreeSet, fs, sync::Arc};

use actix::{WeakRecipient, prelude::*};
use anyhow::{Result, anyhow};
use regnal_events::{
    Block, Decision, Digest, Event, Observation, Rulebook, State,
    chain::{Change, Header},
    jobs::{Job, JobKey, Owed},
};
use regnal_storage::Batch;
use tokio::sync::oneshot;
use tracing::{debug, error};

use crate::{
    Competition, Notice, Pacing, Surroundings,
    journal::{Commit, Journal},
    outbox::SetWeights,
    submissions::Fetch,
    windows::{Freeze, Run, Runs},
};

const EVENTS_PER_SNAPSHOT: u64 = 10_000;

/// A finalized block. Every one is reported, in order.
#[derive(Message)]
#[rtype("Result<()>")]
pub struct Finalized(pub Header, pub Vec<Change>);

/// Something that the operator did.
#[derive(Message)]
#[rtype("Result<()>")]
pub struct Observe<R: Rulebook>(pub Observation<R>);

/// The end of a job. An error is our fault.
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
    pub freezes: Recipient<Freeze<R>>,
    pub runs: Recipient<Runs<R>>,
    pub outbox: Recipient<SetWeights>,
}

pub struct Crown<R: Competition> {
    state: State<R>,
    staff: Staff<R>,
    surroundings: Arc<Surroundings>,
    pacing: Pacing,
    /// The latest block, while it is quiet and so not in the log.
    quiet: Option<Header>,
    uncommitted: Uncommitted,
    since_snapshot: u64,
    /// A job is handed out once, so this bounds every mailbox.
    under_way: BTreeSet<JobKey>,
    /// In lockstep, results wait here for the last job of their round.
    finished: Vec<Finished<R>>,
    settling: Vec<oneshot::Sender<()>>,
    /// Why the node cannot go on. The state may then be ahead of the log, and is never used again.
    failure: Option<String>,
}

/// Events that the state has and the log has not, and what is to follow once it has.
#[derive(Default)]
struct Uncommitted {
    batch: Batch,
    notices: Vec<Notice>,
    discarded: Vec<Digest>,
}

impl<R: Competition> Actor for Crown<R> {
    type Context = Context<Self>;
}

impl<R: Competition> Crown<R> {
    pub fn new(state: State<R>, staff: Staff<R>, surroundings: Arc<Surroundings>, pacing: Pacing) -> Self {
        Self {
            state,
            staff,
            surroundings,
            pacing,
            quiet: None,
            uncommitted: Default::default(),
            since_snapshot: 0,
            under_way: BTreeSet::new(),
            finished: Vec::new(),
            settling: Vec::new(),
            failure: None,
        }
    }

    fn health(&self) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |failure| Err(anyhow!("{failure}")))
    }

    fn head(&self) -> Block {
        self.quiet.map_or(self.state.chain().block(), |header| header.number)
    }

    fn decide(&mut self, observation: Observation<R>) -> Result<()> {
        self.log_quiet_block()?;
        let (Uncommitted { batch, notices, discarded }, surroundings) = (&mut self.uncommitted, &self.surroundings);
        let block = if let Observation::Block { header, .. } = &observation {
            header.number
        } else {
            self.state.chain().block()
        };
        Ok(self.state.decide(observation, |state, event| {
            batch.push(event);
            if let Event::Decided(Decision::Ruled(verdict)) = event {
                discarded.extend(state.rulebook().discards(verdict));
            }
            notices.extend(
                state.tell(event, &|hotkey| surroundings.name(hotkey)).map(|sentence| Notice::Told { block, sentence }),
            );
        })?)
    }

    /// An observation is dated by the block before it in the log.
    fn log_quiet_block(&mut self) -> Result<()> {
        self.quiet.take().map_or(Ok(()), |header| self.decide(Observation::Block { header, changes: Vec::new() }))
    }

    /// Makes what was decided durable. Then tells of it, and starts the work that follows.
    fn commit(&mut self, decided: Result<()>) -> ResponseActFuture<Self, Result<()>> {
        let Uncommitted { batch, notices, discarded } = std::mem::take(&mut self.uncommitted);
        self.since_snapshot += batch.len();
        let snapshot = (self.since_snapshot >= EVENTS_PER_SNAPSHOT).then(|| {
            self.since_snapshot = 0;
            self.state.clone()
        });
        let is_needed = self.failure.is_none() && (!batch.is_empty() || snapshot.is_some());
        let request = is_needed.then(|| self.staff.journal.send(Commit { batch, snapshot }));
        let durable = async move {
            match request {
                Some(request) => Ok(request.await??),
                None => anyhow::Ok(()),
            }
        };
        Box::pin(durable.into_actor(self).map(move |durable, crown, _| {
            if let Err(error) = durable {
                crown.failure = Some(format!(
                    "the log cannot be written ({error}); mend the cause and start again, and nothing is lost"
                ));
                crown.settling.clear();
            }
            crown.health()?;
            notices.into_iter().for_each(|notice| (crown.surroundings.notify)(notice));
            // Before any fetch starts, since that could bring the same package again.
            discarded.iter().for_each(|package| _ = fs::remove_file(crown.surroundings.data.packages().path(package)));
            crown.dispatch();
            decided
        }))
    }

    fn dispatch(&mut self) {
        let run_blocks = match self.pacing {
            Pacing::Free => None,
            Pacing::Lockstep { run_blocks } if !self.settling.is_empty() => Some(run_blocks),
            Pacing::Lockstep { .. } => return,
        };
        let (head, jobs, mut runs) = (self.head(), self.state.owed(), Vec::new());
        let owed = jobs.iter().filter(|owed| matches!(owed.job, Job::Run(_))).map(|owed| owed.key.clone()).collect();
        for Owed { key, job, from, trouble } in jobs {
            if from > head || self.under_way.contains(&key) {
                continue;
            }
            match job {
                Job::Run(job) => {
                    // A model that crashed a worker must not take the others down a second time.
                    runs.extend((from + run_blocks.unwrap_or_default() <= head).then(|| Run {
                        key,
                        job,
                        alone: trouble.is_some(),
                    }));
                    continue;
                }
                Job::Fetch(job) => self.staff.submissions.do_send(Fetch(key.clone(), job)),
                Job::Freeze(job) => self.staff.freezes.do_send(Freeze(key.clone(), job)),
                Job::SetWeights { chosen_at, row } => {
                    self.staff.outbox.do_send(SetWeights { key: key.clone(), chosen_at, row })
                }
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
        if !self.state.owed().iter().any(|owed| owed.key == key) {
            debug!(%key, "dropping the result of a job that is no longer owed");
            return Ok(());
        }
        let reason = match result {
            Ok(observation) => match self.state.check(&observation) {
                Ok(()) => return self.decide(observation),
                Err(unfit) => unfit.0,
            },
            Err(cause) => {
                // The cause can name paths and holdouts, so only the operator sees it.
                error!("{key}: {cause:#}");
                "a disk, device, dataset or network error".into()
            }
        };
        self.decide(Observation::JobFailed { key, reason })
    }
}

impl<R: Competition> Handler<Finalized> for Crown<R> {
    type Result = AtomicResponse<Self, Result<()>>;

    fn handle(&mut self, Finalized(header, changes): Finalized, _: &mut Context<Self>) -> Self::Result {
        let is_quiet =
            changes.is_empty() && self.state.chain().head().is_some() && header.number < self.state.wakes_at();
        self.quiet = is_quiet.then_some(header);
        let decided = if is_quiet { Ok(()) } else { self.decide(Observation::Block { header, changes }) };
        AtomicResponse::new(self.commit(decided))
    }
}

impl<R: Competition> Handler<Observe<R>> for Crown<R> {
    type Result = AtomicResponse<Self, Result<()>>;

    fn handle(&mut self, Observe(observation): Observe<R>, _: &mut Context<Self>) -> Self::Result {
        let decided = self.decide(observation);
        AtomicResponse::new(self.commit(decided))
    }
}

impl<R: Competition> Handler<Finished<R>> for Crown<R> {
    type Result = AtomicResponse<Self, ()>;

    fn handle(&mut self, finished: Finished<R>, _: &mut Context<Self>) -> Self::Result {
        self.finished.push(finished);
        if matches!(self.pacing, Pacing::Lockstep { .. }) && self.finished.len() < self.under_way.len() {
            return AtomicResponse::new(Box::pin(fut::ready(())));
        }
        let (mut round, owed, mut decided) = (std::mem::take(&mut self.finished), self.state.owed(), Ok(()));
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
        if self.failure.is_none() {
            self.settling.push(waiter);
            self.dispatch();
        }
        Box::pin(settled.into_actor(self).map(|_, crown, _| crown.health().map(|()| crown.state.is_idle())))
    }
}

impl<R: Competition> Handler<Stop<R>> for Crown<R> {
    type Result = AtomicResponse<Self, Result<State<R>>>;

    fn handle(&mut self, _: Stop<R>, _: &mut Context<Self>) -> Self::Result {
        // With the last block logged, the next start knows where the outage began.
        let decided = self.log_quiet_block();
        self.since_snapshot = EVENTS_PER_SNAPSHOT;
        AtomicResponse::new(Box::pin(self.commit(decided).map(|committed, crown, _| {
            crown.failure = Some("the node has stopped".into());
            committed.map(|()| crown.state.clone())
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

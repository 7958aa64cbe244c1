//! The Crown: holds the state, and turns each observation into decisions.
//!
//! It decides, commits, and only then acts. It takes no other message while a commit is under way,
//! so nothing that is not durable is ever shown or worked on.

mod court;

use std::sync::Arc;

use actix::{WeakRecipient, prelude::*};
use anyhow::{Result, anyhow};
use regnal_events::{
    Block, Observation, Rulebook, State,
    chain::{Change, Header},
    jobs::{Job, JobKey, Owed},
};
use tokio::sync::{oneshot, watch};
use tracing::error;

pub use self::court::{Assignments, Court, Origin, Pending, View};
use crate::{
    Competition, Pacing, Surroundings,
    journal::{Commit, Journal},
    outbox::{Errand, Post},
    publisher::Publish,
    submissions::Fetch,
    windows::{Freeze, Run, Runs},
};

#[derive(Message)]
#[rtype("Result<()>")]
pub struct Sighted(pub Block);

#[derive(Message)]
#[rtype("Result<()>")]
pub struct Finalized(pub Header, pub Vec<Change>);

/// Something that the operator did. Answered with what followed, in words.
#[derive(Message)]
#[rtype("Result<Vec<String>>")]
pub struct Observe<R: Rulebook>(pub Observation<R>);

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

pub struct Crown<R: Competition> {
    court: Court<R>,
    shown: watch::Sender<View<R>>,
    staff: Staff<R>,
    surroundings: Arc<Surroundings>,
    is_in_lockstep: bool,
    /// In lockstep, results wait here for the last job of their round.
    finished: Vec<Finished<R>>,
    settling: Vec<oneshot::Sender<()>>,
}

impl<R: Competition> Actor for Crown<R> {
    type Context = Context<Self>;
}

impl<R: Competition> Crown<R> {
    pub fn new(
        court: Court<R>,
        shown: watch::Sender<View<R>>,
        staff: Staff<R>,
        surroundings: Arc<Surroundings>,
        pacing: Pacing,
    ) -> Self {
        let is_in_lockstep = matches!(pacing, Pacing::Lockstep { .. });
        Self { court, shown, staff, surroundings, is_in_lockstep, finished: Vec::new(), settling: Vec::new() }
    }

    fn health(&self) -> Result<()> {
        self.court.now.failure.as_ref().map_or(Ok(()), |failure| Err(anyhow!("{failure}")))
    }

    /// Makes what was decided durable. Then shows it, and starts the work that follows.
    fn commit<T: 'static>(&mut self, decided: Result<T>) -> ResponseActFuture<Self, Result<T>> {
        let pending = self.court.take_pending();
        let is_needed = self.health().is_ok() && pending.needs_writing();
        let Pending { batch, snapshot, sentences } = pending;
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
            crown.shown.send_replace(crown.court.now.clone());
            crown.surroundings.tell(sentences);
            crown.dispatch();
            decided
        }))
    }

    fn fail(&mut self, failure: String) {
        self.court.now.failure = Some(failure);
        self.shown.send_modify(|view| view.failure.clone_from(&self.court.now.failure));
        self.settling.clear();
    }

    fn dispatch(&mut self) {
        if self.is_in_lockstep && self.settling.is_empty() {
            return;
        }
        let (Assignments { started, runs: owed }, staff, mut new) = (self.court.assign(), &self.staff, Vec::new());
        for Owed { key, job, trouble, is_at_miners_mercy, .. } in started {
            match job {
                // A model that crashed a worker must not take the others down a second time.
                Job::Run(job) => new.push(Run { key, job, alone: trouble.is_some() }),
                Job::Fetch(job) if is_at_miners_mercy => staff.strangers.do_send(Fetch(key, job)),
                Job::Fetch(job) => staff.submissions.do_send(Fetch(key, job)),
                Job::Freeze(job) => staff.freezes.do_send(Freeze(key, job)),
                Job::Publish(seals) => staff.publisher.do_send(Publish(key, seals)),
                Job::Sign { chosen_at, row } => staff.outbox.do_send(Post(key, Errand::Sign { chosen_at, row })),
                Job::Anchor => staff.outbox.do_send(Post(key, Errand::Anchor)),
                Job::Announce(text) => staff.outbox.do_send(Post(key, Errand::Announce(text))),
                Job::Send(transaction) => staff.outbox.do_send(Post(key, Errand::Send(transaction))),
            }
        }
        if !self.is_in_lockstep || !new.is_empty() {
            staff.runs.do_send(Runs { new, owed, roster: self.court.now.state.roster().clone() });
        }
        if self.court.jobs_under_way() == 0 {
            self.settling.drain(..).for_each(|waiter| _ = waiter.send(()));
        }
    }
}

impl<R: Competition> Handler<Sighted> for Crown<R> {
    type Result = AtomicResponse<Self, Result<()>>;

    fn handle(&mut self, Sighted(head): Sighted, _: &mut Context<Self>) -> Self::Result {
        let decided = self.court.sight(head);
        AtomicResponse::new(self.commit(decided))
    }
}

impl<R: Competition> Handler<Finalized> for Crown<R> {
    type Result = AtomicResponse<Self, Result<()>>;

    fn handle(&mut self, Finalized(header, changes): Finalized, _: &mut Context<Self>) -> Self::Result {
        let decided = self.court.finalize(header, changes);
        AtomicResponse::new(self.commit(decided))
    }
}

impl<R: Competition> Handler<Observe<R>> for Crown<R> {
    type Result = AtomicResponse<Self, Result<Vec<String>>>;

    fn handle(&mut self, Observe(observation): Observe<R>, _: &mut Context<Self>) -> Self::Result {
        let decided = self.court.observe(observation);
        AtomicResponse::new(self.commit(decided))
    }
}

impl<R: Competition> Handler<Finished<R>> for Crown<R> {
    type Result = AtomicResponse<Self, ()>;

    fn handle(&mut self, finished: Finished<R>, _: &mut Context<Self>) -> Self::Result {
        self.finished.push(finished);
        if (self.is_in_lockstep && self.finished.len() < self.court.jobs_under_way()) || self.health().is_err() {
            return AtomicResponse::new(Box::pin(fut::ready(())));
        }
        let (mut round, owed, mut decided) = (std::mem::take(&mut self.finished), self.court.now.state.owed(), Ok(()));
        round.sort_by_cached_key(|Finished(key, _)| owed.iter().position(|owed| owed.key == *key));
        for Finished(key, result) in round {
            decided = decided.and(self.court.finish(key, result));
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
        if self.health().is_ok() {
            self.settling.push(waiter);
            self.dispatch();
        }
        Box::pin(settled.into_actor(self).map(|_, crown, _| crown.health().map(|()| crown.court.now.state.is_idle())))
    }
}

impl<R: Competition> Handler<Stop<R>> for Crown<R> {
    type Result = AtomicResponse<Self, Result<State<R>>>;

    fn handle(&mut self, _: Stop<R>, _: &mut Context<Self>) -> Self::Result {
        let decided = self.court.adjourn();
        AtomicResponse::new(Box::pin(self.commit(decided).map(|committed, crown, _| {
            crown.fail("the node has stopped".into());
            committed.map(|()| State::clone(&crown.court.now.state))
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

//! Windows: freezes samples, hands runs to workers, and measures their outputs.

use std::{
    collections::VecDeque,
    rc::Rc,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Instant,
};

use actix::{WeakRecipient, prelude::*};
use anyhow::anyhow;
use regnal_events::{Observation, jobs::JobKey, workers::Roster};
use tokio::task::spawn_blocking;
use tracing::info_span;

use crate::{
    Competition, Stage, Surroundings,
    crown::{Finished, Observe},
    panics::reading_datasets,
    worker::{Done, Order, Pass, REST_AFTER, Station},
};

/// More models in a pass save little more decoding, and delay the first result.
const MAX_PASS: usize = 8;

pub struct Windows<R: Competition> {
    surroundings: Arc<Surroundings>,
    crown: WeakRecipient<Finished<R>>,
    observer: WeakRecipient<Observe<R>>,
    /// Taken in turn, so that a retry goes to another device if there is one.
    idle: VecDeque<Rc<dyn Station>>,
    /// Any of them, since remote ones are all one fleet.
    first: Option<Rc<dyn Station>>,
    roster: Roster,
    /// Each pass's runs, and its flag.
    under_way: Vec<(Vec<JobKey>, Weak<AtomicBool>)>,
    queue: Vec<Queued<R>>,
    /// When a worker last became idle, unless all have rested since.
    last_pass: Option<Instant>,
}

/// Ends the children of workers that have been idle for a while.
#[derive(Message)]
#[rtype("()")]
pub struct Rest;

#[derive(Message)]
#[rtype("()")]
pub struct Freeze<R: Competition>(pub JobKey, pub R::Freeze);

#[derive(Message)]
#[rtype("()")]
pub struct Runs<R: Competition> {
    pub new: Vec<Run<R>>,
    /// Every run that is still owed, most urgent first.
    pub owed: Vec<JobKey>,
    pub roster: Roster,
}

pub struct Run<R: Competition> {
    pub key: JobKey,
    pub job: R::Run,
    /// Whether it must have a pass to itself.
    pub alone: bool,
}

struct Queued<R: Competition> {
    run: Run<R>,
    order: Order,
    since: Instant,
}

impl<R: Competition> Actor for Windows<R> {
    type Context = Context<Self>;
}

impl<R: Competition> Windows<R> {
    pub fn new(
        surroundings: Arc<Surroundings>,
        crown: WeakRecipient<Finished<R>>,
        observer: WeakRecipient<Observe<R>>,
        stations: Vec<Rc<dyn Station>>,
    ) -> Self {
        let (first, (roster, under_way, queue, last_pass)) = (stations.first().cloned(), Default::default());
        Self { surroundings, crown, observer, idle: stations.into(), first, roster, under_way, queue, last_pass }
    }

    /// The most urgent run, with its share of those that need the same samples.
    fn next_pass(&mut self, station: &dyn Station) -> Vec<Queued<R>> {
        let first = self.queue.remove(0);
        let can_join =
            |other: &Queued<R>| !first.run.alone && !other.run.alone && first.order.shares_samples_with(&other.order);
        let alike = 1 + self.queue.iter().filter(|other| can_join(other)).count();
        let share = alike.div_ceil(if station.splits() { 1 } else { self.idle.len() + 1 }).min(MAX_PASS);
        let others: Vec<_> = self.queue.extract_if(.., |other| can_join(other)).take(share - 1).collect();
        [first].into_iter().chain(others).collect()
    }

    fn hand_out(&mut self, context: &mut Context<Self>) {
        while !self.queue.is_empty()
            && let Some(station) = self.idle.pop_front()
        {
            let (pass, surroundings, crown) =
                (self.next_pass(&*station), self.surroundings.clone(), self.crown.clone());
            pass.iter().for_each(|queued| surroundings.timings.record(Stage::Queueing, queued.since.elapsed()));
            let (jobs, orders): (Vec<_>, _) =
                pass.iter().map(|queued| (queued.run.key.clone(), queued.order.clone())).unzip();
            let is_wanted = Arc::new(AtomicBool::new(true));
            self.under_way.retain(|(_, is_wanted)| is_wanted.strong_count() > 0);
            self.under_way.push((jobs.clone(), Arc::downgrade(&is_wanted)));
            let request = station.run(Pass { orders, is_wanted });
            context.spawn(request.into_actor(self).map(move |Done { answers, work, outvoted }, windows, context| {
                let credits = outvoted
                    .into_iter()
                    .map(Observation::Outvoted)
                    .chain(work.map(|work| Observation::Worked { jobs, work }));
                if let Some(crown) = windows.observer.upgrade() {
                    credits.for_each(|credit| crown.do_send(Observe(credit)));
                }
                windows.idle.push_back(station);
                windows.last_pass = Some(Instant::now());
                windows.hand_out(context);
                let mut answers = answers.into_iter();
                spawn_blocking(move || {
                    for Queued { run: Run { key, job, .. }, .. } in pass {
                        let _span = info_span!("measure", %key).entered();
                        let answer = answers.next().unwrap_or_else(|| Err(anyhow!("the worker gave no answer")));
                        let fact = answer.and_then(|answer| R::measure(&surroundings, &job, answer));
                        Finished(key, fact.map(Observation::Reported)).report(&crown);
                    }
                });
            }));
        }
    }
}

impl<R: Competition> Handler<Runs<R>> for Windows<R> {
    type Result = ();

    fn handle(&mut self, Runs { new, owed, roster }: Runs<R>, context: &mut Context<Self>) {
        if roster != self.roster {
            self.first.iter().for_each(|station| station.enlist(&roster));
            self.roster = roster;
        }
        let unwanted = self.under_way.iter().filter(|(jobs, _)| !jobs.iter().any(|job| owed.contains(job)));
        unwanted.filter_map(|(_, is_wanted)| is_wanted.upgrade()).for_each(|is_wanted| is_wanted.store(false, Relaxed));
        for run in new {
            match R::order(&self.surroundings, &run.job) {
                Ok(order) => self.queue.push(Queued { run, order, since: Instant::now() }),
                Err(error) => Finished(run.key, Err(error)).report(&self.crown),
            }
        }
        // A defence must not wait behind a backlog, least of all one from the version before.
        let rank = |queued: &Queued<R>| owed.iter().position(|key| *key == queued.run.key);
        for stale in self.queue.extract_if(.., |queued| rank(queued).is_none()) {
            Finished(stale.run.key, Err(anyhow!("it is no longer owed"))).report(&self.crown);
        }
        self.queue.sort_by_cached_key(rank);
        self.hand_out(context);
    }
}

impl<R: Competition> Handler<Rest> for Windows<R> {
    type Result = ();

    fn handle(&mut self, _: Rest, _: &mut Context<Self>) {
        if self.last_pass.take_if(|at| at.elapsed() > REST_AFTER).is_some() {
            self.idle.iter().for_each(|station| station.rest());
        }
    }
}

impl<R: Competition> Handler<Freeze<R>> for Windows<R> {
    type Result = ();

    fn handle(&mut self, Freeze(key, job): Freeze<R>, _: &mut Context<Self>) {
        let (surroundings, crown) = (self.surroundings.clone(), self.crown.clone());
        spawn_blocking(move || {
            let _span = info_span!("freeze", %key).entered();
            Finished(key, reading_datasets(|| R::freeze(&surroundings, &job)).map(Observation::Reported))
                .report(&crown);
        });
    }
}

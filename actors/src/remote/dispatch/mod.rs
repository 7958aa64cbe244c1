//! Who is alive, who gets which task, and whose word counts. It does no I/O, and is told the time.

mod alarms;
mod crews;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::anyhow;
use fastrand::Rng;
use regnal_config::Workers;
use regnal_events::{
    Digest,
    workers::{Credit, Roster, Work, WorkerKey},
};
use tokio::sync::oneshot;
use tracing::{info, warn};

use self::crews::Pin;
use super::{
    campaign::{Campaign, Part, Progress, Spool},
    plan::Plan,
    wire::{Beat, Outcome, Task, Want, What},
};
use crate::worker::Done;

/// A task that a worker has not owned to for this long has been lost on the way, or its result has.
const RESEND: Duration = Duration::from_secs(3);
const STRANGERS: usize = 16;

pub struct Pending {
    pub plan: Arc<Plan>,
    pub is_wanted: Arc<AtomicBool>,
    pub reply: oneshot::Sender<Done>,
}

struct Member {
    beat: Beat,
    heard: Instant,
    /// It has been heard without a break since then.
    since: Instant,
}

pub struct Dispatcher {
    config: Workers,
    names: BTreeMap<WorkerKey, String>,
    started: Instant,
    members: BTreeMap<WorkerKey, Member>,
    roster: Roster,
    /// Found wrong, and not yet in the log's roster. The flag says whether the node has been told.
    culprits: BTreeMap<WorkerKey, bool>,
    pins: BTreeMap<Digest, Pin>,
    strangers: BTreeMap<WorkerKey, Instant>,
    refused: u64,
    /// Oldest first. A campaign begins once there is a worker for it.
    passes: Vec<(Pending, Option<Campaign>)>,
    rng: Rng,
}

impl Dispatcher {
    pub fn new(config: Workers, now: Instant) -> Self {
        let (members, roster, culprits, pins, strangers, refused, passes) = Default::default();
        Self {
            names: config.keys.iter().map(|(name, key)| (*key, name.clone())).collect(),
            config,
            started: now,
            members,
            roster,
            culprits,
            pins,
            strangers,
            refused,
            passes,
            rng: Rng::with_seed(crate::entropy().seed()),
        }
    }

    fn name(&self, worker: &WorkerKey) -> Option<&String> {
        self.names.get(worker)
    }

    fn is_trusted(&self, worker: &WorkerKey) -> bool {
        self.name(worker).is_some() && !self.culprits.contains_key(worker) && !self.roster.is_set_aside(worker)
    }

    fn is_heard(&self, member: &Member, now: Instant) -> bool {
        now.duration_since(member.heard).as_secs_f64() < self.config.silence_seconds
    }

    fn live(&self, now: Instant) -> impl Iterator<Item = (WorkerKey, &Beat)> {
        let usable = move |(key, member): &(&WorkerKey, &Member)| {
            self.is_heard(member, now) && member.beat.engine_revision == regnal_engine::REVISION && self.is_trusted(key)
        };
        self.members.iter().filter(usable).map(|(key, member)| (*key, &member.beat))
    }

    pub fn enlist(&mut self, roster: Roster) {
        self.culprits.retain(|worker, _| !roster.is_set_aside(worker));
        let newly = Vec::from_iter(
            self.members.keys().copied().filter(|key| roster.is_set_aside(key) && !self.roster.is_set_aside(key)),
        );
        self.roster = roster;
        newly.into_iter().for_each(|worker| self.disown(worker));
    }

    fn disown(&mut self, worker: WorkerKey) {
        self.passes.iter_mut().flat_map(|(_, campaign)| campaign).for_each(|campaign| campaign.disown(worker));
    }

    pub fn submit(&mut self, pending: Pending) {
        self.passes.push((pending, None));
    }

    fn parts(&mut self) -> impl Iterator<Item = &mut Part> {
        self.passes.iter_mut().flat_map(|(_, campaign)| campaign).flat_map(|campaign| &mut campaign.parts)
    }

    pub fn hear(&mut self, worker: WorkerKey, beat: Beat, now: Instant) {
        let Some(name) = self.name(&worker) else {
            if (self.strangers.len() < STRANGERS || self.strangers.contains_key(&worker))
                && self.strangers.insert(worker, now).is_none()
            {
                warn!("A worker with the key {worker} is not listed, and gets no work");
            }
            return;
        };
        let since = self.members.get(&worker).filter(|member| self.is_heard(member, now)).map(|member| member.since);
        if since.is_none() {
            info!("The worker {name} is here, with {}", beat.hardware.name);
        }
        for part in self.parts().filter(|part| beat.tasks.contains(&part.id)) {
            if let Progress::Held { worker: holder, seen, .. } = &mut part.progress
                && *holder == worker
            {
                *seen = now;
            }
        }
        self.members.insert(worker, Member { beat, heard: now, since: since.unwrap_or(now) });
    }

    /// The first result for a task stands, from whichever worker may run it. `None` is one that is not signed.
    pub fn take(&mut self, signed: Option<(WorkerKey, Outcome)>, now: Instant) {
        let Some((worker, Outcome { task, answers })) = signed.filter(|(worker, _)| self.name(worker).is_some()) else {
            self.refused += 1;
            if self.refused.is_power_of_two() {
                warn!("{} results that no listed worker signed have been refused", self.refused);
            }
            return;
        };
        let awaiting = self.passes.iter().enumerate().find_map(|(pass, (pending, campaign))| {
            // An error counts only from the worker that has the task now, so that none counts twice.
            let awaits = |part: &Part| {
                part.id == task
                    && part.done().is_none()
                    && !part.barred.contains(&worker)
                    && (answers.is_ok() || part.holder() == Some(worker))
            };
            Some((pass, campaign.as_ref()?.parts.iter().position(awaits)?))
                .filter(|_| self.crew(&pending.plan, now).contains(&worker))
        });
        let Some((pass, part)) = awaiting else { return };
        let name = self.name(&worker).cloned().unwrap_or_default();
        let answers = answers
            .map_err(|failure| format!("{name}: {failure}"))
            .inspect_err(|failure| warn!("The worker {failure}"));
        let culprits = self.passes[pass].1.as_mut().map(|campaign| campaign.take(part, worker, answers));
        for culprit in culprits.into_iter().flatten() {
            self.culprits.insert(culprit, false);
            self.disown(culprit);
        }
    }

    /// Where to find what a worker asks for, if that belongs to a task that it holds.
    pub fn source(&mut self, worker: WorkerKey, want: &Want) -> Option<(Arc<Plan>, Spool)> {
        self.passes.iter().find_map(|(pending, campaign)| {
            let part =
                campaign.as_ref()?.parts.iter().find(|part| part.id == want.task && part.holder() == Some(worker))?;
            let is_own = |samples: &[u32]| {
                samples.is_sorted_by(|a, b| a < b) && samples.iter().all(|it| part.samples.binary_search(it).is_ok())
            };
            (!matches!(&want.what, What::Samples(samples) if !is_own(samples)))
                .then(|| (pending.plan.clone(), part.spool.clone()))
        })
    }

    /// Does all that is due, and gives the tasks to send.
    pub fn advance(&mut self, now: Instant) -> Vec<(WorkerKey, Task)> {
        let (mut passes, mut sent) = (std::mem::take(&mut self.passes), Vec::new());
        let mut loads = BTreeMap::<WorkerKey, usize>::new();
        passes
            .iter()
            .flat_map(|(_, campaign)| campaign)
            .flat_map(|campaign| &campaign.parts)
            .filter_map(Part::holder)
            .for_each(|worker| *loads.entry(worker).or_default() += 1);
        let mut crews = Vec::new();
        for (pending, campaign) in &mut passes {
            let plan = &pending.plan;
            if self.pin(plan).is_none() {
                self.pins.extend(self.choose_pin(now).map(|pin| (plan.window, pin)));
            }
            let crew = self.crew(plan, now);
            if campaign.is_none() && !crew.is_empty() {
                *campaign = Some(Campaign::new(plan.clone(), crew.len()));
            }
            if let Some(campaign) = campaign {
                sent.extend(self.chase(campaign, &crew, now));
                let expected = [crew.clone(), self.awaited(plan, &crew, now)].concat();
                campaign.review(self.config.check_share, &mut self.rng, |barred| {
                    expected.iter().any(|worker| !barred.contains(worker))
                });
            }
            crews.push(crew);
        }
        let is_open = |part: &&mut Part| matches!(part.progress, Progress::Open);
        let mut open = passes
            .iter_mut()
            .flat_map(|(_, campaign)| campaign)
            .flat_map(|campaign| &mut campaign.parts)
            .filter(is_open)
            .count();
        for ((pending, campaign), crew) in passes.iter_mut().zip(&crews) {
            let models = BTreeSet::from_iter(pending.plan.models().map(Digest::seed));
            let held = |worker: &WorkerKey| {
                self.members[worker].beat.holds.iter().filter(|model| models.contains(model)).count()
            };
            for part in campaign.iter_mut().flat_map(|campaign| &mut campaign.parts).filter(is_open) {
                // A second task lets a worker fetch while it runs. Near the end, it would leave another idle.
                let depth = if open > crew.len() { 2 } else { 1 };
                let load = |worker: &WorkerKey| loads.get(worker).copied().unwrap_or_default();
                if crew.iter().all(|worker| load(worker) >= depth) {
                    break;
                }
                let allowed = Vec::from_iter(crew.iter().filter(|worker| !part.barred.contains(worker)));
                let has_fresh = allowed.iter().any(|worker| !part.failed.contains(worker));
                let free = allowed
                    .into_iter()
                    .filter(|worker| load(worker) < depth && !(has_fresh && part.failed.contains(worker)));
                let Some(&worker) = free.min_by_key(|worker| (load(worker), Reverse(held(worker)))) else { continue };
                (part.progress, open) = (Progress::Held { worker, since: now, seen: now }, open - 1);
                *loads.entry(worker).or_default() += 1;
                sent.push((worker, part.task.clone()));
            }
        }
        let has_ended = |(pending, campaign): &mut (Pending, Option<Campaign>)| {
            !pending.is_wanted.load(Relaxed) || campaign.as_ref().is_some_and(Campaign::is_over)
        };
        Vec::from_iter(passes.extract_if(.., has_ended))
            .into_iter()
            .for_each(|(pending, campaign)| self.conclude(pending, campaign));
        self.passes = passes;
        self.strangers.retain(|_, heard| now.duration_since(*heard).as_secs_f64() < self.config.silence_seconds);
        sent
    }

    /// Takes back the tasks of workers that are gone or hang, and gives those to send again.
    fn chase(&self, campaign: &mut Campaign, crew: &[WorkerKey], now: Instant) -> Vec<(WorkerKey, Task)> {
        let (mut again, mut hung) = (Vec::new(), None);
        for (index, part) in campaign.parts.iter_mut().enumerate() {
            let Progress::Held { worker, since, seen } = &mut part.progress else { continue };
            if crew.binary_search(worker).is_err() {
                info!("A shard is taken back from the worker {}", self.name(worker).map_or("", String::as_str));
                part.progress = Progress::Open;
            } else if now.duration_since(*since) > campaign.plan.patience() {
                hung = Some((index, *worker));
            } else if self.members[worker].heard.saturating_duration_since(*seen) > RESEND {
                *seen = now;
                again.push((*worker, part.task.clone()));
            }
        }
        hung.into_iter().for_each(|(index, worker)| _ = campaign.take(index, worker, Err("it never finished".into())));
        again
    }

    fn conclude(&mut self, Pending { plan, reply, .. }: Pending, campaign: Option<Campaign>) {
        let untold = self
            .culprits
            .iter_mut()
            .filter_map(|(worker, is_told)| (!std::mem::replace(is_told, true)).then_some(*worker));
        let outvoted = Vec::from_iter(untold).into_iter().filter_map(|worker| self.credit(worker)).collect();
        let Some(campaign) = campaign.filter(Campaign::is_over) else {
            let answers = plan.orders.iter().map(|_| Err(anyhow!("it is no longer owed"))).collect();
            _ = reply.send(Done { answers, work: None, outvoted });
            return;
        };
        let (mut credits, mut first) = (BTreeMap::<WorkerKey, Credit>::new(), 0);
        for (part, (worker, _)) in campaign.parts.iter().filter_map(|part| Some((part, part.done()?))) {
            let (count, Some(credit)) = (part.samples.len().max(1) as u32, self.credit(worker)) else { continue };
            let confirmed = campaign.confirmed.get(&worker).copied().unwrap_or_default();
            credits.entry(worker).or_insert(Credit { confirmed, ..credit }).shards.push([first, count]);
            first += count;
        }
        let work =
            campaign.failure.is_none().then(|| Work { window: plan.window, credits: credits.into_values().collect() });
        _ = reply.send(Done { answers: campaign.answers(), work, outvoted });
    }

    fn credit(&self, key: WorkerKey) -> Option<Credit> {
        let (name, hardware) = (self.name(&key)?.clone(), self.members.get(&key)?.beat.hardware.clone());
        Some(Credit { key, name, hardware, shards: Vec::new(), confirmed: 0 })
    }
}

//! Who is alive, who gets which task, and whose word counts. It does no I/O, and is told the time.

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
    Alarm, DeviceKind, Digest, Hardware,
    workers::{Credit, Roster, Work, WorkerKey},
};
use tokio::sync::oneshot;
use tracing::{info, warn};

use super::{
    campaign::{Campaign, Part, Progress, Spool},
    plan::Plan,
    report::{Condition, Report, Standing},
    wire::{Beat, Outcome, Task, Want, What},
};
use crate::worker::Done;

/// A task that a worker has not owned to for this long has been lost on the way, or its result has.
const RESEND: Duration = Duration::from_secs(3);
/// After a start, every worker has been heard from by then.
const GATHERING: Duration = Duration::from_millis(2500);
const STRANGERS: usize = 16;

pub struct Pending {
    pub plan: Arc<Plan>,
    pub is_wanted: Arc<AtomicBool>,
    pub reply: oneshot::Sender<Done>,
}

/// Who may run a window's work.
#[derive(Clone, Debug)]
struct Pin {
    worker: WorkerKey,
    hardware: Hardware,
}

struct Member {
    beat: Beat,
    heard: Instant,
}

pub struct Dispatcher {
    config: Workers,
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

fn is_alike(a: &Hardware, b: &Hardware) -> bool {
    (a.kind, &a.name) == (b.kind, &b.name)
}

impl Dispatcher {
    pub fn new(config: Workers, now: Instant) -> Self {
        let (members, roster, culprits, pins, strangers, refused, passes) = Default::default();
        Self {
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
        self.config.keys.iter().find(|(_, key)| *key == worker).map(|(name, _)| name)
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
        if !self.members.get(&worker).is_some_and(|member| self.is_heard(member, now)) {
            info!("The worker {name} is here, with {}", beat.hardware.name);
        }
        for part in self.parts().filter(|part| beat.tasks.contains(&part.id)) {
            if let Progress::Held { worker: holder, seen, .. } = &mut part.progress
                && *holder == worker
            {
                *seen = now;
            }
        }
        self.members.insert(worker, Member { beat, heard: now });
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

    /// A window keeps its kind of device, and a timed one its very worker, for as long as one is listed.
    fn pin(&self, plan: &Plan) -> Option<Pin> {
        let logged =
            self.roster.last_on(&plan.window).map(|(worker, record)| Pin { worker, hardware: record.hardware.clone() });
        let known = self.members.iter().map(|(key, member)| (key, &member.beat.hardware));
        let known = known.chain(
            self.roster
                .records()
                .iter()
                .filter(|(key, _)| !self.members.contains_key(key))
                .map(|(key, record)| (key, &record.hardware)),
        );
        let known = Vec::from_iter(known.filter(|(key, _)| self.is_trusted(key)));
        let holds = |pin: &Pin| {
            known
                .iter()
                .any(|(key, hardware)| is_alike(hardware, &pin.hardware) && (!plan.is_timed() || **key == pin.worker))
        };
        self.pins.get(&plan.window).cloned().filter(holds).or(logged.filter(holds))
    }

    /// The live workers that may run a plan.
    fn crew(&self, plan: &Plan, now: Instant) -> Vec<WorkerKey> {
        let Some(pin) = self.pin(plan) else { return Vec::new() };
        let crew =
            Vec::from_iter(self.live(now).filter(|(key, beat)| {
                is_alike(&beat.hardware, &pin.hardware) && (!plan.is_timed() || *key == pin.worker)
            }));
        // If it fits none, one must still try, so that the rules can say whose fault that is.
        let fits = |beat: &Beat| {
            beat.hardware.kind == DeviceKind::Cpu || u64::from(beat.hardware.memory_gib) << 30 >= plan.model_bytes
        };
        let any_fits = crew.iter().any(|(_, beat)| fits(beat));
        crew.into_iter().filter(|(_, beat)| !any_fits || fits(beat)).map(|(key, _)| key).collect()
    }

    /// A new window gets GPUs before CPUs, and then the kind with the most memory in all.
    fn choose_pin(&self, now: Instant) -> Option<Pin> {
        (now.duration_since(self.started) >= GATHERING || self.members.len() == self.config.keys.len()).then_some(())?;
        let worth = |own: &Hardware| {
            let alike = self.live(now).filter(|(_, beat)| is_alike(&beat.hardware, own));
            (
                own.kind == DeviceKind::Cuda,
                alike.map(|(_, beat)| u64::from(beat.hardware.memory_gib.max(1))).sum::<u64>(),
            )
        };
        self.live(now)
            .max_by_key(|(_, beat)| worth(&beat.hardware))
            .map(|(worker, beat)| Pin { worker, hardware: beat.hardware.clone() })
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
                campaign.review(self.config.check_share, &mut self.rng, |barred| {
                    crew.iter().any(|worker| !barred.contains(worker))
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
                let allowed = Vec::from_iter(crew.iter().filter(|worker| !part.barred.contains(worker)));
                let has_fresh = allowed.iter().any(|worker| !part.failed.contains(worker));
                let load = |worker: &WorkerKey| loads.get(worker).copied().unwrap_or_default();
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
            if !crew.contains(worker) {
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

    pub fn report(&self, is_connected: bool, now: Instant) -> Report {
        let standing = |(name, key): (&String, &WorkerKey)| {
            let member = self.members.get(key);
            let state = match member.filter(|member| self.is_heard(member, now)) {
                _ if !self.is_trusted(key) => Condition::SetAside,
                None => Condition::Absent,
                Some(member) if member.beat.engine_revision != regnal_engine::REVISION => Condition::OtherRelease,
                Some(member) if member.beat.tasks.is_empty() => Condition::Idle,
                Some(_) => Condition::Busy,
            };
            let (samples, busy_ms) = member.map_or((0, 0), |member| (member.beat.samples, member.beat.busy_ms));
            Standing {
                name: name.clone(),
                state,
                device: member.map(|it| it.beat.hardware.name.clone()),
                samples,
                busy_seconds: busy_ms as f64 / 1e3,
            }
        };
        let (workers, mut alarms) = (Vec::from_iter(self.config.keys.iter().map(standing)), Vec::new());
        let mut raise = |key: String, text: String| alarms.push(Alarm::new(format!("workers/{key}"), text));
        let has_waited = now.duration_since(self.started).as_secs_f64() > self.config.silence_seconds;
        if !is_connected {
            raise("broker".into(), "the broker cannot be reached, so nothing runs".into());
        }
        for Standing { name, state, .. } in
            workers.iter().filter(|it| it.state != Condition::Absent || (is_connected && has_waited))
        {
            state
                .remedy()
                .into_iter()
                .for_each(|remedy| raise(name.clone(), format!("the worker {name} is {state}; {remedy}")));
        }
        self.strangers.keys().for_each(|key| {
            raise(
                key.to_string(),
                format!("a worker with the key {key} is not listed; if it is yours, add it under [workers.keys]"),
            )
        });
        let mut waiting = 0;
        for (pending, campaign) in &self.passes {
            let crew = self.crew(&pending.plan, now);
            let open = Vec::from_iter(
                campaign
                    .iter()
                    .flat_map(|campaign| &campaign.parts)
                    .filter(|part| matches!(part.progress, Progress::Open)),
            );
            waiting += open.len().max(campaign.is_none().into());
            if crew.is_empty() && has_waited {
                raise("none".into(), "a run waits, since no live worker has its window's kind of device; start one, or take those that had it off the list".into());
            }
            for pair in open
                .iter()
                .filter(|part| crew.iter().all(|worker| part.barred.contains(worker)))
                .filter_map(|part| part.dispute())
            {
                let [a, b] = pair.map(|worker| self.name(&worker).cloned().unwrap_or_default());
                raise(
                    "dispute".into(),
                    format!(
                        "the workers {a} and {b} disagree, and their run waits; add a third, or run `regnal order worker NAME --set-aside`"
                    ),
                );
            }
        }
        alarms.dedup();
        Report { workers, waiting, refused: self.refused, alarms }
    }
}

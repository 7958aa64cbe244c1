//! One history: a node that is started, fed, crashed and started again, as its actors would do it.

use anyhow::{Result, anyhow};
use fastrand::Rng;
use regnal_actors::{Court, Origin, Pacing, Pending};
use regnal_events::{
    Block, Decision, Event, Observation, Order, Role,
    jobs::{JobKey, Owed},
};
use regnal_storage::Log;

use crate::{
    Bug, Outcome,
    chain::Chain,
    checks::{Checker, Checks},
    disk::{Disk, Mishap},
    game::Game,
    script::{Deed, Script, hotkey},
    staff::Staff,
};

/// A block comes about every other tick.
const FAULTY_TICKS: u64 = 400;
/// After those, the node has this long to finish everything.
/// Long enough for an inference miner's average to stop moving the weights.
const CALM_TICKS: u64 = 900;

struct Node<G: Game> {
    log: Log<Disk>,
    court: Court<G>,
    /// Each with the tick at which it is done.
    working: Vec<(u64, Owed<G>)>,
}

/// A job's result on its way. A remote worker's can outlive the node that asked for it.
struct Parcel<G: Game> {
    arrives: u64,
    key: JobKey,
    result: Result<Observation<G>, String>,
}

pub struct World<G: Game> {
    rng: Rng,
    bug: Option<Bug>,
    tick: u64,
    script: Script,
    chain: Chain,
    disk: Disk,
    node: Option<Node<G>>,
    parcels: Vec<Parcel<G>>,
    /// The ticks until which each of these lasts.
    down_until: u64,
    stalled_until: u64,
    cut_off_until: u64,
    full_until: u64,
    checks: Checks<G>,
    trace: Option<Vec<String>>,
}

impl<G: Game> World<G> {
    pub fn new(seed: u64, bug: Option<Bug>, is_traced: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            script: Script::new::<G>(&mut rng),
            chain: Chain::new::<G>(&mut rng),
            rng,
            bug,
            tick: 0,
            disk: Disk::new(),
            node: None,
            parcels: Vec::new(),
            down_until: 0,
            stalled_until: 0,
            cut_off_until: 0,
            full_until: 0,
            checks: Checks::new(),
            trace: is_traced.then(Vec::new),
        }
    }

    pub fn play(mut self) -> Outcome {
        while self.is_faulty() || !(self.is_settled() || self.tick > FAULTY_TICKS + CALM_TICKS) {
            self.advance();
            self.tick += 1;
        }
        if !self.is_settled() {
            let owed = self
                .node
                .as_ref()
                .map(|node| node.court.now.state.owed().into_iter().map(|owed| owed.key.0).collect::<Vec<_>>());
            self.checks
                .violate(Checker::QueueDrains, format!("long after the faults ended, these jobs are owed: {owed:?}"));
        }
        let live = self.node.take().map(|node| node.court.now.state);
        let events =
            |_| self.disk.platter().batches.iter().flat_map(|(_, batch, _)| batch.iter().map(Vec::from)).collect();
        let log = self.trace.as_ref().map(events).unwrap_or_default();
        let (totals, violations) = self.checks.conclude(&self.disk, &self.chain, &self.script, live.as_deref());
        Outcome { totals, violations, trace: self.trace.unwrap_or_default(), log }
    }

    fn is_faulty(&self) -> bool {
        self.tick < FAULTY_TICKS
    }

    fn is_unlucky(&mut self, one_in: u16) -> bool {
        self.is_faulty() && self.rng.u16(..one_in) == 0
    }

    fn say(&mut self, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("tick {:>4}, block {:>3}: {}", self.tick, self.chain.best().0, line()));
        }
    }

    /// Nothing waits, and the chain pays what the rules say.
    fn is_settled(&self) -> bool {
        let Some(Node { court, .. }) = &self.node else { return false };
        let state = &court.now.state;
        court.now.head() == self.chain.best()
            && !state.chain().is_paused()
            && G::is_drained(state)
            && state.owed().iter().all(|owed| owed.is_vigil || owed.key.0.starts_with("anchor"))
            && state
                .payout()
                .resolve(state.chain())
                .is_ok_and(|row| regnal_events::weights::on_chain(&row) == self.chain.applied)
    }

    fn advance(&mut self) {
        for (fault, one_in) in [("the chain stalls", 300), ("no endpoint answers", 200), ("the disk is full", 400)] {
            if self.is_unlucky(one_in) {
                let until = (self.tick + self.rng.u64(..90)).min(FAULTY_TICKS);
                match one_in {
                    300 => self.stalled_until = until,
                    200 => self.cut_off_until = until,
                    _ => self.full_until = until,
                }
                self.say(|| format!("{fault} until tick {until}"));
            }
        }
        self.disk.platter().is_full = self.tick < self.full_until;
        let order = self.grow_chain();
        if self.node.is_none() && self.tick >= self.down_until {
            self.start();
        }
        if self.tick >= self.cut_off_until && !self.is_unlucky(4) {
            self.follow();
        }
        self.give_orders(order);
        self.work();
        self.deliver();
        self.listen();
        if self.is_unlucky(150) {
            self.step(Court::adjourn);
            self.crash("the node is stopped");
        } else if self.is_unlucky(100) {
            self.crash("the node is killed");
        }
    }

    fn grow_chain(&mut self) -> Option<Order<G>> {
        if self.tick < self.stalled_until || self.rng.bool() {
            return None;
        }
        let (is_faulty, miners) = (self.is_faulty(), &self.chain.neurons()[2..]);
        let deed = is_faulty.then(|| self.script.deed(&mut self.rng, miners, self.chain.best())).flatten();
        self.chain.grow(&mut self.rng, deed.as_ref(), is_faulty);
        if !self.is_unlucky(2) {
            self.chain.finalized = self.chain.best();
        }
        if let Some(Deed::Order(order)) = deed { Some(order) } else { None }
    }

    fn start(&mut self) {
        self.say(|| "the node starts".into());
        let (log, state) = match Log::resume::<G>(self.disk.clone()) {
            Ok(opened) => opened,
            Err(error) if error.is_damage() => {
                return self.checks.violate(Checker::NothingIsLost, format!("the node cannot start: {error}"));
            }
            Err(_) => return,
        };
        self.checks.restarted(&log, state.as_ref());
        let is_new = state.is_none();
        let origin = state.map_or_else(|| Origin::New(G::short_rules()), |state| Origin::Logged(state.into()));
        self.node =
            Some(Node { log, court: Court::new(origin, Pacing::Free, Default::default()), working: Vec::new() });
        let role = Role { validator: Some(hotkey(1)), shadow: false, anchors: true };
        let opening = [Observation::Configured(role), Observation::ordered(G::opening(), "the history begins")];
        let opening = Vec::from_iter(
            opening.into_iter().chain(
                G::equipment()
                    .into_iter()
                    .map(|order| Observation::ordered(Order::Rulebook(order), "as the configuration says")),
            ),
        );
        self.step(|court| {
            opening.into_iter().filter(|_| is_new).try_for_each(|observation| court.observe(observation).map(drop))
        });
    }

    fn crash(&mut self, how: &str) {
        let Some(_) = self.node.take() else { return };
        self.checks.totals.crashes += 1;
        let pause = if self.rng.u8(..4) == 0 { self.rng.u64(..120) } else { self.rng.u64(..4) };
        self.down_until = (self.tick + pause).min(FAULTY_TICKS);
        self.parcels.retain(|_| self.rng.u8(..4) == 0);
        let mut platter = self.disk.platter();
        platter.mishap = None;
        if self.rng.u8(..8) == 0 {
            platter.snapshot.iter_mut().for_each(|bytes| bytes[40] ^= 1);
        }
        if self.bug == Some(Bug::EarlyAcknowledgement)
            && let Some((.., head)) = platter.batches.pop()
        {
            platter.head = head;
        }
        drop(platter);
        self.say(|| how.into());
    }

    /// Gives the Crown one input, then commits and acts as its actor does. False if the node is down.
    fn step(&mut self, input: impl FnOnce(&mut Court<G>) -> Result<()>) -> bool {
        let mishaps = [Mishap::WriteIsLost, Mishap::WriteLandsAnyway, Mishap::HeadIsLost, Mishap::HeadLandsAnyway];
        let mishap = self.is_unlucky(40).then(|| mishaps[self.rng.usize(..mishaps.len())]);
        let (dies_after_commit, invents) =
            (self.is_unlucky(120), self.bug == Some(Bug::InventedDecision) && self.is_unlucky(20));
        let Some(Node { log, court, working }) = &mut self.node else { return false };
        if let Err(error) = input(court) {
            self.checks.violate(Checker::QueueDrains, format!("the Crown refuses its input: {error:#}"));
        }
        let pending = court.take_pending();
        if pending.needs_writing() {
            let Pending { mut batch, snapshot, sentences } = pending;
            if invents {
                batch.push(&Event::<G>::Decided(Decision::RulesChanged));
            }
            self.disk.platter().mishap = mishap;
            let committed = log.append(&batch);
            self.checks.committed(committed.as_ref().ok(), &court.now.state);
            if committed.is_err() || dies_after_commit {
                self.crash(&format!("the node dies at a commit: {mishap:?}"));
                return false;
            }
            snapshot.into_iter().for_each(|state| _ = log.snapshot(&state));
            self.trace.iter_mut().for_each(|trace| {
                trace.extend(sentences.iter().map(|(block, sentence)| format!("    [{block}] {sentence}")))
            });
        }
        let is_faulty = self.tick < FAULTY_TICKS;
        let mut delay = || if is_faulty && self.rng.u8(..6) == 0 { self.rng.u64(..40) } else { self.rng.u64(..2) };
        working.extend(court.assign().started.into_iter().map(|owed| (self.tick + delay(), owed)));
        true
    }

    fn follow(&mut self) {
        let Some(Node { court, .. }) = &self.node else { return };
        let (head, is_fresh) = (self.chain.finalized, court.now.finalized.is_none());
        let next = court.now.state.chain().head().map_or(0, |_| court.now.head().0 + 1);
        if (is_fresh || next <= head.0) && self.step(|court| court.sight(head)) {
            for number in next..=head.0 {
                let (header, mut changes) = self.chain.blocks[number as usize].clone();
                if self.bug == Some(Bug::SkipsBlock) && is_fresh && header.number > Block(0) {
                    changes.retain(|change| !matches!(change, regnal_events::chain::Change::Committed { .. }));
                }
                if !self.step(|court| court.finalize(header, changes)) {
                    return;
                }
            }
        }
    }

    fn give_orders(&mut self, scripted: Option<Order<G>>) {
        let Some(Node { court, .. }) = &self.node else { return };
        let state = &court.now.state;
        // Once the faults are over, the operator undoes whatever would stop the work.
        let remedy = || if state.chain().is_paused() { Some(Order::Resume) } else { G::remedy(state) };
        let Some(order) = (!self.is_faulty()).then(remedy).flatten().or(scripted) else { return };
        let is_unlogged = self.bug == Some(Bug::UnloggedOrder);
        self.step(|court| {
            // An order may be refused.
            _ = court.observe(Observation::ordered(order, "the script"));
            is_unlogged.then(|| court.take_pending());
            Ok(())
        });
    }

    fn work(&mut self) {
        let (tick, is_faulty) = (self.tick, self.is_faulty());
        let done: Vec<_> =
            self.node.iter_mut().flat_map(|node| node.working.extract_if(.., |(at, _)| *at <= tick)).collect();
        for (_, Owed { key, job, .. }) in done {
            let received = self.chain.received.len();
            let mut staff =
                Staff { rng: &mut self.rng, chain: &mut self.chain, script: &self.script, is_faulty, bug: self.bug };
            let result = staff.work(job).map_err(|error| error.to_string());
            if let Some((transaction, has_twin)) = self.chain.received.get(received) {
                self.checks.sent(transaction, *has_twin);
                if self.is_unlucky(8) {
                    return self.crash("the node dies just after a send");
                }
            }
            if result.is_err() && self.bug == Some(Bug::ForgetsJob) {
                continue;
            }
            for _ in 0..1 + u8::from(self.is_unlucky(10)) {
                let delay = if self.is_unlucky(6) { self.rng.u64(..40) } else { 0 };
                self.parcels.push(Parcel { arrives: tick + delay, key: key.clone(), result: result.clone() });
            }
        }
    }

    fn listen(&mut self) {
        if let Some(fact) = self.node.as_ref().and_then(|node| G::unasked(&node.court.now.state, &mut self.rng)) {
            // A paused node refuses it.
            self.step(|court| court.observe(Observation::Reported(fact)).map(drop).or(Ok(())));
        }
    }

    fn deliver(&mut self) {
        let mut arrived: Vec<_> = self.parcels.extract_if(.., |parcel| parcel.arrives <= self.tick).collect();
        self.rng.shuffle(&mut arrived);
        for Parcel { key, result, .. } in arrived {
            self.step(|court| court.finish(key, result.map_err(|error| anyhow!(error))));
        }
    }
}

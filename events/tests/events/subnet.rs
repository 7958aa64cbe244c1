//! A subnet to play the rules on. Miners and models go by name.

use regnal_events::{
    Block, Blocks, Decision, DeviceKind, Digest, Event, Hardware, Hotkey, Observation, Order, Profile, Rulebook, State,
    Uid, Unfit,
    chain::{Change, Header},
    evidence::Publication,
    gas::{
        self, Commitment, Dataset, Fact, Fetch, Fetched, Gas, Group, Inspection, Lane, Measurement, Outcome, Rules,
        Run, RunKind, Tally, Verdict, Window,
    },
    jobs::Job,
    sending::{Route, Transaction},
};

pub const SAMPLES: u32 = 100;

pub fn rules() -> Rules {
    toml::from_str(include_str!("../../../config/presets/gas.toml")).unwrap()
}

pub fn hotkey(name: &str) -> Hotkey {
    Hotkey(Digest::of(name).0)
}

pub fn profile(kind: DeviceKind, memory_gib: u32) -> Profile {
    Profile {
        hardware: Hardware { kind, name: "a device".into(), memory_gib },
        precision: "fp32".into(),
        engine_revision: 1,
    }
}

pub fn window(version: u32) -> Window {
    let dataset = |label| Dataset {
        name: format!("set-{label}"),
        group: Group::Public,
        label,
        exam_samples: SAMPLES,
        full_samples: SAMPLES,
    };
    Window {
        lane: Lane::Image,
        version,
        suite: Digest::default(),
        manifest: Digest::default(),
        parts: vec![Digest::default()],
        classes: 3,
        datasets: vec![dataset(0), dataset(1)],
    }
}

/// Two datasets, the first changed by `change`. With no change, every answer is right and the
/// Brier score alone makes `score`.
pub fn measured(score: f64, change: impl FnOnce(&mut Tally)) -> Outcome {
    let brier = f64::from(SAMPLES) * 2.0 / 3.0 * (1.0 - libm::pow(score, 1.0 / 0.9));
    let mut tallies =
        [[SAMPLES, 0, 0, 0], [0, SAMPLES, 0, 0]].map(|predicted| Tally { predicted, brier, ..Tally::default() });
    change(&mut tallies[0]);
    Outcome::Measured {
        measurement: Measurement { tallies: tallies.into(), ..Measurement::default() },
        evidence: vec![Digest::default()],
    }
}

/// An exam of 200 samples.
pub fn answered(wrong: u32) -> Outcome {
    measured(0.5, |tally| tally.predicted = [SAMPLES - wrong, wrong, 0, 0])
}

pub fn found(model: &str) -> Fetched {
    Fetched::Found {
        file_hash: Digest::of(model),
        inspection: Inspection::Sound { name: model.into(), lane: Lane::Image },
    }
}

pub struct Subnet {
    pub state: State<Gas>,
    pub log: Vec<Event<Gas>>,
    next_uid: u16,
}

impl Subnet {
    /// With an owner and benchmark version 1.
    pub fn new() -> Self {
        Self::adopting([])
    }

    pub fn adopting(orders: impl IntoIterator<Item = gas::Order>) -> Self {
        let mut subnet = Self { state: State::new(rules()), log: vec![Event::genesis(rules())], next_uid: 1 };
        orders.into_iter().for_each(|order| drop(subnet.direct(order)));
        let owner = hotkey("owner");
        let mut changes = vec![Change::Registered { hotkey: owner, uid: Uid(0) }, Change::Owner(owner)];
        for reign in subnet.state.rulebook().reigns() {
            changes.push(Change::Registered { hotkey: reign.hotkey, uid: Uid(subnet.next_uid) });
            subnet.next_uid += 1;
        }
        subnet.block(changes);
        subnet.new_version();
        subnet
    }

    /// The rulebook's verdicts on an observation.
    pub fn try_observe(&mut self, observation: Observation<Gas>) -> Result<Vec<Verdict>, Unfit> {
        let before = self.log.len();
        self.state.decide(observation, |_, event| self.log.push(event.clone()))?;
        let verdict = |event: &Event<Gas>| {
            if let Event::Decided(Decision::Ruled(verdict)) = event { Some(verdict.clone()) } else { None }
        };
        Ok(self.log[before..].iter().filter_map(verdict).collect())
    }

    pub fn observe(&mut self, observation: Observation<Gas>) -> Vec<Verdict> {
        self.try_observe(observation).unwrap()
    }

    pub fn now(&self) -> Block {
        self.state.chain().block()
    }

    fn block_at(&mut self, number: Block, changes: Vec<Change>) -> Vec<Verdict> {
        let header = Header { number, hash: Digest::default(), unix_ms: number.0 * 12_000, epoch: number.0 / 360 };
        self.observe(Observation::Block { header, changes })
    }

    pub fn block(&mut self, changes: Vec<Change>) -> Vec<Verdict> {
        self.block_at(self.now() + Blocks(1), changes)
    }

    pub fn wait(&mut self, blocks: u64) -> Vec<Verdict> {
        let (end, mut verdicts) = (self.now() + Blocks(blocks), Vec::new());
        while self.now() < end {
            verdicts.extend(self.block_at(self.state.wakes_at().min(end), Vec::new()));
        }
        verdicts
    }

    pub fn outage(&mut self, blocks: u64) -> Vec<Verdict> {
        self.observe(Observation::Resumed { head: self.now() + Blocks(blocks) });
        self.wait(blocks)
    }

    pub fn announce(&mut self) {
        self.direct(gas::Order::Open { lanes: vec![Lane::Image], suite: Digest::default() });
    }

    pub fn try_order(&mut self, order: Order<Gas>) -> Result<Vec<Verdict>, Unfit> {
        self.try_observe(Observation::ordered(order, "a test"))
    }

    pub fn order(&mut self, order: Order<Gas>) -> Vec<Verdict> {
        self.try_order(order).unwrap()
    }

    pub fn direct(&mut self, order: gas::Order) -> Vec<Verdict> {
        self.order(Order::Rulebook(order))
    }

    pub fn change_rules(&mut self, rules: Rules) {
        self.order(Order::ChangeRules { from: self.now().into(), rules: Box::new(rules) });
    }

    pub fn swap(&mut self, old: &str, new: &str) -> Vec<Verdict> {
        self.block(vec![Change::Swapped { old: hotkey(old), new: hotkey(new) }])
    }

    /// Signs the row that is waiting, for 32 blocks.
    pub fn sign(&mut self, route: Route) -> Transaction {
        let chosen_at =
            self.jobs().find_map(|job| if let Job::Sign { chosen_at, .. } = job { Some(chosen_at) } else { None });
        let transaction =
            Transaction { bytes: self.log.len().to_le_bytes().into(), last_block: self.now() + Blocks(32), route };
        self.observe(Observation::Signed { chosen_at: chosen_at.unwrap(), transaction: transaction.clone() });
        transaction
    }

    pub fn new_version(&mut self) -> Vec<Verdict> {
        self.announce();
        let version = self.jobs().find_map(|job| {
            if let Job::Freeze(gas::Chore::Freeze(freeze)) = job { Some(freeze.version) } else { None }
        });
        let verdicts = self.observe(Observation::Reported(Fact::Frozen(window(version.unwrap()))));
        self.publish();
        verdicts
    }

    pub fn publish(&mut self) {
        let seals: Vec<_> = self.state.unpublished().iter().cloned().collect();
        if !seals.is_empty() {
            self.observe(Observation::Published(Publication { seals, has_samples: true, ..Publication::default() }));
        }
    }

    pub fn jobs(&self) -> impl Iterator<Item = Job<Gas>> + use<> {
        self.state.owed().into_iter().map(|owed| owed.job)
    }

    /// Registers the miner if need be.
    pub fn write(&mut self, miner: &str, text: &[u8]) -> Vec<Verdict> {
        let (hotkey, mut changes) = (hotkey(miner), Vec::new());
        if self.state.chain().uid(&hotkey).is_none() {
            changes.push(Change::Registered { hotkey, uid: Uid(self.next_uid) });
            self.next_uid += 1;
        }
        changes.push(Change::Committed { hotkey, fields: vec![text.into()] });
        self.block(changes)
    }

    /// The model's name is also its key.
    pub fn commit(&mut self, miner: &str, model: &str) -> Vec<Verdict> {
        self.write(miner, Commitment::new(model.into(), &Digest::of(model), &hotkey(miner)).to_string().as_bytes())
    }

    pub fn deregister(&mut self, miner: &str) -> Vec<Verdict> {
        self.block(vec![Change::Deregistered(hotkey(miner))])
    }

    pub fn fetch_job(&self, miner: &str) -> Option<Fetch> {
        self.jobs().find_map(|job| {
            if let Job::Fetch(fetch) = job {
                Some(fetch).filter(|fetch| fetch.submission.hotkey == hotkey(miner))
            } else {
                None
            }
        })
    }

    pub fn run_job(&self, miner: &str) -> Option<Run> {
        self.jobs().find_map(|job| {
            if let Job::Run(run) = job {
                Some(run).filter(|run| run.id.submission.hotkey == hotkey(miner))
            } else {
                None
            }
        })
    }

    pub fn fetch_as(&mut self, miner: &str, fetched: Fetched) -> Vec<Verdict> {
        let submission = self.fetch_job(miner).unwrap().submission;
        self.observe(Observation::Reported(Fact::Fetched { submission, fetched }))
    }

    pub fn fetch(&mut self, miner: &str) -> Vec<Verdict> {
        self.fetch_as(miner, found(&self.fetch_job(miner).unwrap().commitment.key))
    }

    pub fn try_run(&mut self, miner: &str, profile: Profile, outcome: Outcome) -> Result<Vec<Verdict>, Unfit> {
        let run = self.run_job(miner).unwrap().id;
        self.try_observe(Observation::Reported(Fact::Ran { run, profile, outcome }))
    }

    pub fn run(&mut self, miner: &str, outcome: Outcome) -> Vec<Verdict> {
        self.try_run(miner, profile(DeviceKind::Cuda, 80), outcome).unwrap()
    }

    /// Takes a model up to its full run.
    pub fn qualify(&mut self, miner: &str, model: &str) {
        self.commit(miner, model);
        self.fetch(miner);
        self.run(miner, answered(0));
        assert_eq!(self.run_job(miner).unwrap().id.kind, RunKind::Full);
    }

    /// The verdicts that follow the one that records the score.
    pub fn score(&mut self, miner: &str, score: f64) -> Vec<Verdict> {
        let mut verdicts = self.run(miner, measured(score, |_| {}));
        verdicts.retain(|verdict| !matches!(verdict, Verdict::Scored { .. }));
        verdicts
    }

    /// With a model named after the miner.
    pub fn enter(&mut self, miner: &str, score: f64) -> Vec<Verdict> {
        self.qualify(miner, miner);
        self.score(miner, score)
    }

    pub fn kings(&self) -> Vec<String> {
        self.state.rulebook().reigns().into_iter().map(|reign| reign.model).collect()
    }

    /// These miners get these percentages of the image lane, and all else burns.
    #[track_caller]
    pub fn assert_pays(&self, percentages: &[(&str, f64)]) {
        let payout = self.state.payout();
        assert_eq!(payout.shares.len(), percentages.len(), "{payout:?}");
        for (miner, percentage) in percentages {
            assert!((payout.shares[&hotkey(miner)] - 0.004 * percentage).abs() < 1e-12, "{miner}: {payout:?}");
        }
        assert!((payout.burn + payout.shares.values().sum::<f64>() - 1.0).abs() < 1e-12);
    }
}

macro_rules! assert_verdicts {
    ($verdicts:expr, $pattern:pat $(if $guard:expr)?) => {
        let verdicts = $verdicts;
        assert!(matches!(verdicts.as_slice(), $pattern $(if $guard)?), "{verdicts:?}");
    };
}
pub(crate) use assert_verdicts;

//! A subnet under REAX, with a hub and workers that do as a test tells them. Every event is audited.

use std::collections::BTreeMap;

use regnal_events::{
    Block, Blocks, DeviceKind, Digest, Event, Hardware, Hotkey, Observation, Order as AnyOrder, Profile, Rulebook,
    State, Time, Uid, Unfit,
    audit::Auditor,
    chain::{Change, Header, Tenure},
    codec,
    jobs::Job,
    reax::{
        evaluation::{likeness::Likeness, measurement::Pair},
        *,
    },
};

pub use super::vectors::{key, rules};

/// A Friday, at midnight.
const START: u64 = 1_798_761_600;
pub const HOUR: u64 = 3600;
pub const DAY: u64 = 24 * HOUR;
pub const MONDAY: u64 = 3 * DAY + 14 * HOUR + 1800;
pub const THURSDAY: u64 = MONDAY + 3 * DAY;
const OWNER_SEED: [u8; 32] = [5; 32];

#[derive(Clone)]
pub struct Model {
    /// On each of its draws. The last one stands for all later ones.
    pub scores: Vec<f64>,
    pub competence: Option<f64>,
    /// Models with one name here have the same tensors.
    pub weights: String,
    /// And with one name here, nearly the same.
    pub lineage: String,
    /// And with one name here, the same answers.
    pub voice: String,
    pub base: Revision,
    pub sight: fn(Digest) -> Sight,
    pub suspicions: Vec<String>,
    pub public_lead: f64,
    pub breaks: bool,
    pub stock: Stock,
}

pub struct Track {
    pub state: State<Reax>,
    auditor: Auditor<Reax>,
    pub story: Vec<String>,
    pub models: BTreeMap<Revision, Model>,
    /// Jobs whose keys hold this fail by our fault.
    pub failing: Option<String>,
    pub picks: Vec<Pick>,
    pub is_pool_empty: bool,
    pub se: f64,
    pub engines: BTreeMap<Digest, super::engines::Engine>,
    names: BTreeMap<Hotkey, String>,
    approvals: Vec<Approval>,
    answers: BTreeMap<Digest, (Revision, f64)>,
}

pub fn revision(name: &str) -> Revision {
    let repo = if name.contains('/') {
        name.split('#').next().unwrap().into()
    } else {
        format!("{}/model", name.split('#').next().unwrap())
    };
    Revision { repo, commit: format!("{:.40}", Digest::of(name)) }
}

pub fn at(seconds: u64) -> Time {
    Time(START + seconds)
}

fn hashes(weights: &str) -> Hashes {
    Hashes { named: Digest::of(weights), unnamed: Digest::of(weights), backbone: Digest::of(weights) }
}

impl Model {
    fn new(name: &str, scores: &[f64]) -> Self {
        let (weights, lineage, voice, base) = (name.into(), name.into(), name.into(), revision("stock"));
        let (competence, suspicions, public_lead, breaks) = Default::default();
        Self {
            scores: scores.into(),
            competence,
            weights,
            lineage,
            voice,
            base,
            sight: Sight::Public,
            suspicions,
            public_lead,
            breaks,
            stock: Stock::Held,
        }
    }
}

impl Track {
    /// The base scores 50, and every paired error is 0.5.
    pub fn new() -> Self {
        let mut rules = rules();
        rules.awards.key = Approval::public_key(&OWNER_SEED);
        let (state, auditor) = (State::new(rules.clone()), Auditor::new(Event::genesis(rules)).unwrap());
        let (story, failing, picks, is_pool_empty, names, approvals, answers) = Default::default();
        let models = [(revision("stock"), Model::new("stock", &[50.0]))].into();
        let mut track = Self {
            state,
            auditor,
            story,
            models,
            failing,
            picks,
            is_pool_empty,
            se: 0.5,
            engines: BTreeMap::new(),
            names,
            approvals,
            answers,
        };
        track.block(
            Block(0),
            vec![Change::Registered { hotkey: key("owner"), uid: Uid(0) }, Change::Owner(key("owner"))],
        );
        track.install();
        track
    }

    pub fn install(&mut self) {
        let panel = [Part::SameSkill, Part::NewDomain].map(|part| (part, Statistics { mean: 50.0, sd: 10.0 }));
        let pool = Pool {
            version: "1".into(),
            digest: Digest::default(),
            scale: Scale { panel: panel.into(), ..Scale::default() },
        };
        self.order(Order::Install { pool, draws: 100 });
    }

    pub fn observe(&mut self, observation: Observation<Reax>) -> Result<(), Unfit> {
        let names = |hotkey: &Hotkey| self.names.get(hotkey).cloned().unwrap_or_default();
        self.state.decide(observation, |state, event| {
            assert_eq!(codec::decode::<Event<Reax>>(&codec::encode(event)).as_ref().ok(), Some(event));
            self.story.extend(state.tell(event, &names));
            self.auditor.check(event);
        })
    }

    pub fn order(&mut self, order: Order) {
        self.observe(Observation::ordered(AnyOrder::Rulebook(order), "a test")).unwrap();
    }

    fn block(&mut self, number: Block, changes: Vec<Change>) {
        let header = Header { number, hash: Digest::default(), unix_ms: 1000 * (START + 12 * number.0), epoch: 0 };
        self.observe(Observation::Block { header, changes }).unwrap();
    }

    pub fn change(&mut self, changes: Vec<Change>) {
        self.block(self.state.chain().block() + Blocks(1), changes);
    }

    /// `miner` is `coldkey.hotkey`, or a name for both. No work is done until time passes.
    pub fn commit(&mut self, miner: &str, name: &str, scores: &[f64]) -> &mut Model {
        self.write(miner, &[revision(name).commitment()]);
        self.models.entry(revision(name)).or_insert_with(|| Model::new(name, scores))
    }

    pub fn write(&mut self, miner: &str, fields: &[String]) {
        let (coldkey, miner) = miner.split_once('.').unwrap_or((miner, miner));
        let (hotkey, mut changes) = (key(miner), Vec::new());
        self.names.insert(hotkey, miner.into());
        if self.state.chain().uid(&hotkey).is_none() {
            let tenure = Tenure { coldkey: key(coldkey), registered_at: self.state.chain().block() };
            let uid = (1..).map(Uid).find(|uid| self.state.chain().holder(*uid).is_none()).unwrap();
            changes.extend([Change::Registered { hotkey, uid }, Change::Held { hotkey, tenure }]);
        }
        changes.push(Change::Committed { hotkey, fields: fields.iter().map(|field| field.clone().into()).collect() });
        self.change(changes);
    }

    pub fn enter(&mut self, miner: &str, scores: &[f64]) -> &mut Model {
        self.commit(miner, miner.rsplit('.').next().unwrap(), scores)
    }

    pub fn model(&mut self, name: &str) -> &mut Model {
        self.models.get_mut(&revision(name)).unwrap()
    }

    pub fn approve(&mut self, miner: &str) {
        self.approve_entry(miner, &Submission::Model(revision(miner)));
    }

    pub fn approve_entry(&mut self, miner: &str, entry: &Submission) {
        self.approvals.push(entry.award(key(miner), self.state.chain().time(), None).sign(&OWNER_SEED));
        self.order(Order::Approvals(self.approvals.clone()));
    }

    /// Does all the work, until so many seconds after the start.
    pub fn until(&mut self, seconds: u64) -> &mut Self {
        let end = Block(seconds.div_ceil(12));
        loop {
            let (now, owed) = (self.state.chain().block(), self.state.rulebook().owed(self.state.chain()));
            let own: Vec<_> =
                self.state.owed().into_iter().filter(|job| owed.iter().any(|other| other.key == job.key)).collect();
            match own.iter().find(|owed| owed.from <= now) {
                Some(owed) if self.failing.as_ref().is_some_and(|part| owed.key.0.contains(part)) => {
                    self.observe(Observation::JobFailed { key: owed.key.clone(), reason: "a test".into() }).unwrap();
                }
                Some(owed) => {
                    let fact = self.work(&owed.job);
                    self.observe(Observation::Reported(fact)).unwrap();
                }
                None if now >= end => return self,
                None => self.block(
                    own.iter().map(|owed| owed.from).fold(self.state.wakes_at().min(end), Block::min),
                    Vec::new(),
                ),
            }
        }
    }

    pub fn wait(&mut self, seconds: u64) -> &mut Self {
        self.until(self.state.chain().time().0 - START + seconds)
    }

    fn work(&mut self, job: &Job<Reax>) -> Fact {
        match job.clone() {
            Job::Fetch(Fetch::Look { entry, model }) => {
                Fact::Looked { entry, sight: (self.models[&model].sight)(model.key()) }
            }
            Job::Fetch(Fetch::Inspect(job)) => {
                let model = &self.models[&job.model];
                let Some(base) = self.models.get(&model.base) else {
                    return Fact::Inspected {
                        entry: job.entry,
                        inspection: Inspection::BaseUnobtainable(model.base.clone()),
                    };
                };
                let (sketch, base_hashes) = (Digest::of(&model.lineage), hashes(&base.weights));
                let alike = job.sketches.iter().filter(|(_, _, other)| *other == sketch);
                let close = alike
                    .map(|(entry, ..)| (*entry, Closeness { cosine: 0.999, relative_l2: 0.01, alpha: 1.0 }))
                    .collect();
                let (base, suspicions) = (model.base.clone(), model.suspicions.clone());
                let checked = Checked {
                    hashes: hashes(&model.weights),
                    parameters: 1,
                    base,
                    base_hashes,
                    sketch: Some(sketch),
                    suspicions,
                };
                Fact::Inspected { entry: job.entry, inspection: Inspection::Sound { checked: checked.into(), close } }
            }
            Job::Fetch(Fetch::Stock { draw, seat, model, .. }) => {
                Fact::Stocked { draw, seat, stock: self.models[&model].stock }
            }
            Job::Freeze(Freeze::Pick(pick)) if self.is_pool_empty => {
                Fact::Exhausted { draw: pick.draw, reason: String::new() }
            }
            Job::Freeze(Freeze::Pick(pick)) => {
                self.picks.push(pick.clone());
                Fact::Drawn { draw: pick.draw, sheet: Digest::of(pick.draw.to_string()), questions: 1, draws_left: 99 }
            }
            Job::Run(Run { draw, seat, model: name, .. }) => {
                let (model, answers) = (self.models.get_mut(&name).unwrap(), Digest::of(format!("{draw}/{seat}")));
                let outcome =
                    if model.breaks { Outcome::Broken("it breaks".into()) } else { Outcome::Answered(answers) };
                self.answers.insert(
                    answers,
                    (name, if model.scores.len() > 1 { model.scores.remove(0) } else { model.scores[0] }),
                );
                let hardware = Hardware { kind: DeviceKind::Cuda, name: String::new(), memory_gib: 96 };
                Fact::Ran {
                    draw,
                    seat,
                    profile: Profile { hardware, precision: "bf16".into(), engine_revision: 1 },
                    outcome,
                }
            }
            Job::Freeze(Freeze::Measure(job)) => {
                let sat: Vec<_> = job
                    .responses
                    .iter()
                    .map(|answers| &self.answers[answers])
                    .map(|(name, total)| (&self.models[name], *total))
                    .collect();
                let score = |&(model, total): &(&Model, f64)| {
                    let public =
                        evaluation::score::PartScore { scaled: total + model.public_lead, ..Default::default() };
                    Score {
                        total,
                        competence: model.competence.unwrap_or(total),
                        parts: [(Part::Public, public)].into(),
                    }
                };
                let pair = |a: &Model, b: &Model| Pair {
                    se: self.se,
                    competence_se: self.se,
                    gap_se: 0.5,
                    likeness: Likeness { bits: f64::from(a.voice != b.voice), same_ranks: 0.0 },
                };
                let pairs = sat
                    .iter()
                    .enumerate()
                    .map(|(index, own)| sat[..index].iter().map(|other| pair(own.0, other.0)).collect())
                    .collect();
                Fact::Measured {
                    draw: job.draw,
                    measurement: Measurement { scores: sat.iter().map(score).collect(), pairs },
                }
            }
            Job::Fetch(Fetch::Engine(job)) => Fact::Engine(super::engines::work(&mut self.engines, job)),
            other => panic!("{other:?}"),
        }
    }

    pub fn count(&self, words: &str) -> usize {
        self.story.iter().filter(|sentence| sentence.contains(words)).count()
    }

    /// Each has been said, in this order, since the last call.
    #[track_caller]
    pub fn told(&mut self, parts: &[&str]) -> &mut Self {
        let mut story = self.story.iter();
        for part in parts {
            assert!(story.any(|sentence| sentence.contains(part)), "{part:?} is not told in turn: {:#?}", self.story);
        }
        self.story.clear();
        self
    }

    pub fn stage(&self, miner: &str) -> String {
        self.state
            .rulebook()
            .queue(self.state.chain())
            .into_iter()
            .find(|waiting| waiting.hotkey == key(miner))
            .map_or("none".into(), |waiting| waiting.stage)
    }

    pub fn champions(&self) -> Vec<&str> {
        self.state.kings().map(|reign| self.names[&reign.hotkey].as_str()).collect()
    }

    pub fn has_alarm(&self, kind: &str) -> bool {
        self.state.alarms().iter().any(|alarm| alarm.kind() == kind)
    }

    #[track_caller]
    pub fn pays(&self, expected: &[(&str, f64)]) {
        let shares = self.state.payout().shares;
        let round = |share: f64| (share * 1e9).round();
        let actual: BTreeMap<_, _> =
            shares.iter().map(|(hotkey, share)| (self.names[hotkey].as_str(), round(*share))).collect();
        assert_eq!(actual, expected.iter().map(|(miner, share)| (*miner, round(*share))).collect());
    }
}

impl Drop for Track {
    fn drop(&mut self) {
        let fresh = Auditor::new(Event::genesis(rules())).unwrap();
        let conclusion = std::mem::replace(&mut self.auditor, fresh).finish();
        assert!(
            std::thread::panicking() || (conclusion.findings.is_empty() && conclusion.state == self.state),
            "{:?}",
            conclusion.findings
        );
    }
}

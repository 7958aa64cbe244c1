//! Several nodes on one chain, whose jobs go as a test tells them. Every event is audited.

use std::collections::BTreeMap;

use regnal_events::{
    Block, Blocks, DeviceKind, Digest, Event, Hardware, Hotkey, Observation, Order as AnyOrder, Profile, Role, State,
    Uid,
    audit::Auditor,
    chain::{Change, Header},
    jobs::{Job, Owed},
    sending::{Route, Transaction},
    witness::*,
};

use super::{key, name};

pub const WINDOW: u64 = 200;

pub struct Node {
    pub state: State<Witness>,
    auditor: Auditor<Witness>,
    pub story: Vec<String>,
    /// Jobs whose keys hold this fail by our fault.
    pub failing: Option<&'static str>,
    /// And these never end.
    pub hanging: Option<&'static str>,
    pub control: f64,
    /// Where it disagrees with the others.
    pub rewards: BTreeMap<Hotkey, f64>,
    pub runs: BTreeMap<Hotkey, usize>,
}

pub struct Network {
    pub nodes: Vec<Node>,
    pub rewards: BTreeMap<Hotkey, f64>,
    pub packages: BTreeMap<Hotkey, Package>,
    pub changes: Vec<Change>,
    block: Block,
}

impl Node {
    pub fn observe(&mut self, observation: Observation<Witness>) {
        let record = |state: &State<Witness>, event: &Event<Witness>| {
            self.story.extend(state.tell(event, &name));
            self.auditor.check(event);
        };
        self.state.decide(observation, record).unwrap();
    }

    /// Each has been said, in this order, since the last call.
    #[track_caller]
    pub fn told(&mut self, parts: &[&str]) {
        let mut story = self.story.iter();
        for part in parts {
            assert!(story.any(|sentence| sentence.contains(part)), "{part:?} is not told in turn: {:#?}", self.story);
        }
        self.story.clear();
    }

    pub fn has_alarm(&self, words: &str) -> bool {
        self.state.alarms().iter().any(|alarm| alarm.text.contains(words))
    }

    fn next_job(&self) -> Option<Owed<Witness>> {
        let can_start = |owed: &Owed<Witness>| {
            owed.from <= self.state.chain().block()
                && !matches!(owed.job, Job::Sign { .. } | Job::Publish(_))
                && self.hanging.is_none_or(|part| !owed.key.0.contains(part))
        };
        self.state.owed().into_iter().find(can_start)
    }
}

impl Network {
    /// Node `n` is the evaluator `vn`, with so many million alpha. The last node only follows.
    pub fn new(rules: Rules, stakes: &[u64]) -> Self {
        let voters =
            Vec::from_iter((0..).zip(stakes).map(|(n, stake)| (key(&format!("v{n}")), stake * 10_u64.pow(15))));
        let node = |validator: Option<Hotkey>| {
            let (state, auditor) = (State::new(rules.clone()), Auditor::new(Event::genesis(rules.clone())).unwrap());
            let (story, failing, hanging, control, rewards, runs) = Default::default();
            let mut node = Node { state, auditor, story, failing, hanging, control, rewards, runs };
            node.observe(Observation::Configured(Role { validator, ..Role::default() }));
            let catalogue =
                Catalogue { digest: Digest::default(), identifiers: Digest::default(), videos: 10, is_offline: false };
            validator.into_iter().for_each(|_| {
                node.observe(Observation::ordered(AnyOrder::Rulebook(Order::Evaluate(catalogue)), "a test"))
            });
            node
        };
        let nodes = voters.iter().map(|(voter, _)| Some(*voter)).chain([None]).map(node).collect();
        let changes = vec![
            Change::Registered { hotkey: key("owner"), uid: Uid(0) },
            Change::Owner(key("owner")),
            Change::Staked(voters),
        ];
        Self { nodes, rewards: BTreeMap::new(), packages: BTreeMap::new(), changes, block: Block(0) }
    }

    pub fn submit(&mut self, miner: &str, reward: f64) -> &mut Self {
        let (hotkey, manifest) = (key(miner), Digest::of(miner));
        if self.rewards.insert(hotkey, reward).is_none() {
            self.changes.push(Change::Registered { hotkey, uid: Uid(self.rewards.len() as u16) });
        }
        self.changes.push(Change::Committed {
            hotkey,
            fields: vec![Submission { manifest, certificate: manifest }.to_string().into()],
        });
        self
    }

    pub fn blocks(&mut self, count: u64) -> &mut Self {
        for _ in 0..count {
            let (number, changes) = (self.block, std::mem::take(&mut self.changes));
            let header =
                Header { number, hash: Digest::default(), unix_ms: number.0 * 12_000, epoch: number.0 / (WINDOW / 2) };
            for index in 0..self.nodes.len() {
                self.nodes[index].observe(Observation::Block { header, changes: changes.clone() });
                while let Some(owed) = self.nodes[index].next_job() {
                    let observation = self.work(index, owed);
                    self.nodes[index].observe(observation);
                }
            }
            self.block = number + Blocks(1);
        }
        self
    }

    /// Until that window has just opened.
    pub fn open(&mut self, window: u64) -> &mut Self {
        self.blocks(window * WINDOW + 1 - self.block.0)
    }

    fn work(&mut self, index: usize, Owed { key, job, .. }: Owed<Witness>) -> Observation<Witness> {
        let (node, digest) = (&mut self.nodes[index], Digest::of(&key.0));
        Observation::Reported(match job {
            _ if node.failing.is_some_and(|part| key.0.contains(part)) => {
                return Observation::JobFailed { key, reason: "a test".into() };
            }
            Job::Announce(text) => {
                return Observation::Committing(Transaction {
                    bytes: text.into(),
                    last_block: self.block + Blocks(8),
                    route: Route::Direct,
                });
            }
            Job::Send(transaction) => {
                let (hotkey, hash) = (node.state.role().validator.unwrap(), transaction.hash());
                self.changes.extend([
                    Change::Committed { hotkey, fields: vec![transaction.bytes] },
                    Change::Included { hash, failure: None },
                ]);
                return Observation::Sent(hash);
            }
            Job::Fetch(Fetch { miner: Reservation { hotkey, submission, .. }, .. }) => Fact::Fetched {
                hotkey,
                package: self.packages.get(&hotkey).cloned().unwrap_or(Package::Sound(submission.manifest)),
            },
            Job::Freeze(Freeze::Prepare(_)) => {
                Fact::Prepared { batch: digest, control: node.control, banned: Vec::new() }
            }
            Job::Run(Run { miner: Reservation { hotkey, .. }, clip, .. }) => {
                *node.runs.entry(hotkey).or_default() += 1;
                let hardware = Hardware { kind: DeviceKind::Cuda, name: String::new(), memory_gib: 80 };
                Fact::Ran {
                    hotkey,
                    clip,
                    profile: Profile { hardware, precision: "bf16".into(), engine_revision: 1 },
                    outcome: Outcome::Answered(digest),
                }
            }
            Job::Freeze(Freeze::Grade(Grade { hotkey, video, .. })) => {
                let reward = *node.rewards.get(&hotkey).unwrap_or(&self.rewards[&hotkey]);
                Fact::Graded { hotkey, video, replies: digest, marks: Marks { quality: reward, reward } }
            }
            other => panic!("{other:?}"),
        })
    }

    /// On whom all the nodes agree.
    #[track_caller]
    pub fn king(&self) -> String {
        assert!(
            self.nodes.iter().all(|node| node.state.rulebook().ledger() == self.nodes[0].state.rulebook().ledger())
        );
        self.nodes[0].state.kings().map(|reign| name(&reign.hotkey)).collect()
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        for Node { state, auditor, .. } in self.nodes.drain(..).filter(|_| !std::thread::panicking()) {
            let conclusion = auditor.finish();
            assert!(conclusion.findings.is_empty() && conclusion.state == state, "{:?}", conclusion.findings);
        }
    }
}

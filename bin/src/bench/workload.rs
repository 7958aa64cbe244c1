//! An endless, valid history of a busy subnet, made by the real rules from invented observations.

use anyhow::Result;
use fastrand::Rng;
use regnal_events::{
    Blocks, DeviceKind, Digest, Event, Hardware, Hotkey, Observation, Order, Profile, State, Uid,
    chain::{Change, Header},
    evidence::Publication,
    gas::{
        self, Commitment, Dataset, Fact, Fetched, Gas, Group, Inspection, Lane, Measurement, Outcome, Rules, Run,
        Tally, Window,
    },
    jobs::Job,
    sending::{Route, Transaction},
    weights::on_chain,
};
use regnal_storage::Batch;

const NEURONS: usize = 256;
const DATASETS: usize = 24;
const WEEK: u64 = 50_400;

pub struct Workload {
    pub state: State<Gas>,
    rng: Rng,
    neurons: Vec<Hotkey>,
    /// For the next block.
    changes: Vec<Change>,
    batch: Batch,
}

impl Workload {
    pub fn new(rules: Rules) -> Self {
        let (mut rng, mut batch) = (Rng::with_seed(0), Batch::default());
        batch.push(&Event::<Gas>::genesis(rules.clone()));
        let neurons: Vec<Hotkey> = (0..NEURONS).map(|_| Hotkey(random(&mut rng).0)).collect();
        let registrations = (0..).zip(&neurons).map(|(uid, &hotkey)| Change::Registered { hotkey, uid: Uid(uid) });
        let changes = registrations.chain([Change::Owner(neurons[0])]).collect();
        Self { state: State::new(rules), rng, neurons, changes, batch }
    }

    /// At least this many events, and at most a few more.
    pub fn batch(&mut self, events: u64) -> Result<Batch> {
        while self.batch.len() < events {
            let observation = self.observe();
            self.state.decide(observation, |_, event| self.batch.push(event))?;
        }
        Ok(std::mem::take(&mut self.batch))
    }

    fn observe(&mut self) -> Observation<Gas> {
        let Some(owed) = self.state.owed().into_iter().next() else {
            if self.state.chain().head().is_some() && self.state.orders() as u64 <= self.state.chain().block().0 / WEEK
            {
                let open = gas::Order::Open { lanes: vec![Lane::Image], suite: random(&mut self.rng) };
                return Observation::ordered(Order::Rulebook(open), "the weekly version");
            }
            return self.block();
        };
        Observation::Reported(match owed.job {
            Job::Sign { chosen_at, row } => {
                // A key, a signature and a row.
                let mut bytes = vec![0; 110 + 4 * row.len()];
                self.rng.fill(&mut bytes);
                let transaction = Transaction { bytes, last_block: chosen_at + Blocks(400), route: Route::Direct };
                self.changes.push(Change::Included { hash: transaction.hash(), failure: None });
                self.changes.push(Change::WeightsApplied(on_chain(&row)));
                return Observation::Signed { chosen_at, transaction };
            }
            Job::Publish(seals) => {
                return Observation::Published(Publication { seals, has_samples: true, ..Publication::default() });
            }
            Job::Anchor | Job::Announce(_) => unreachable!("this history has no validator's hotkey"),
            Job::Send(transaction) => return Observation::Sent(transaction.hash()),
            Job::Freeze(gas::Chore::Generators(_)) => unreachable!("this history challenges no generators"),
            Job::Freeze(gas::Chore::Freeze(freeze)) => {
                let dataset = |index| {
                    let (group, label) = (Group::ALL[index % 3], index / 3 % 3);
                    Dataset {
                        name: format!("{group}-dataset-{index}"),
                        group,
                        label,
                        exam_samples: if group == Group::Holdout { 0 } else { 100 },
                        full_samples: 2000,
                    }
                };
                let datasets = (0..DATASETS).map(dataset).collect();
                Fact::Frozen(Window {
                    lane: Lane::Image,
                    version: freeze.version,
                    suite: freeze.suite,
                    manifest: random(&mut self.rng),
                    parts: (0..=DATASETS / 3).map(|_| random(&mut self.rng)).collect(),
                    classes: 3,
                    datasets,
                })
            }
            Job::Fetch(fetch) => {
                let inspection =
                    Inspection::Sound { name: format!("detector-v{}", self.rng.u16(..)), lane: Lane::Image };
                Fact::Fetched {
                    submission: fetch.submission,
                    fetched: Fetched::Found { file_hash: Digest::of(fetch.commitment.key), inspection },
                }
            }
            Job::Run(run) => self.ran(&run),
        })
    }

    /// About one block in three brings a new miner with a commitment.
    fn block(&mut self) -> Observation<Gas> {
        let number = (self.state.chain().block() + Blocks(self.rng.u64(1..360))).min(self.state.wakes_at());
        if self.rng.u8(..3) == 0 {
            let (uid, hotkey) = (self.rng.usize(1..NEURONS), Hotkey(random(&mut self.rng).0));
            let key = format!("models/{number}/detector.zip");
            let text = Commitment::new(key.clone(), &Digest::of(key), &hotkey).to_string();
            self.changes.extend([
                Change::Deregistered(std::mem::replace(&mut self.neurons[uid], hotkey)),
                Change::Registered { hotkey, uid: Uid(uid as u16) },
                Change::Committed { hotkey, fields: vec![text.into_bytes()] },
            ]);
        }
        let header = Header {
            number,
            hash: random(&mut self.rng),
            unix_ms: 1_800_000_000_000 + 12_000 * number.0,
            epoch: number.0 / 360,
        };
        Observation::Block { header, changes: std::mem::take(&mut self.changes) }
    }

    fn ran(&mut self, run: &Run) -> Fact {
        let error_rate = 0.03 + 0.25 * self.rng.f64();
        let tally = |dataset: &Dataset| {
            let samples = dataset.samples(run.id.kind);
            let errors = f64::from(samples) * error_rate * (0.5 + self.rng.f64());
            let mut predicted = [0; 4];
            (predicted[dataset.label], predicted[(dataset.label + 1) % 3]) = (samples - errors as u32, errors as u32);
            let [brier, binary_brier, cross_entropy] =
                [1.5, 0.6, 2.0].map(|factor| errors * (factor + 0.1 * self.rng.f64()));
            Tally { predicted, flagged: samples - predicted[0], brier, binary_brier, cross_entropy, ..Tally::default() }
        };
        let measurement =
            Measurement { tallies: run.window.datasets.iter().map(tally).collect(), ..Measurement::default() };
        let hardware = Hardware { kind: DeviceKind::Cuda, name: "NVIDIA H100 80GB HBM3".into(), memory_gib: 78 };
        let profile = Profile { hardware, precision: "bf16".into(), engine_revision: 1 };
        let evidence = (0..run.window.parts_in(run.id.kind)).map(|_| random(&mut self.rng)).collect();
        Fact::Ran { run: run.id, profile, outcome: Outcome::Measured { measurement, evidence } }
    }
}

fn random(rng: &mut Rng) -> Digest {
    let mut digest = Digest::default();
    rng.fill(&mut digest.0);
    digest
}

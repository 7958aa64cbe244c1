//! The model host, the workers and the outbox: each job's true result, or a fault of ours.

use anyhow::{Result, anyhow, bail};
use fastrand::Rng;
use regnal_events::{
    DeviceKind, Digest, Hardware, Observation, Profile, Unfit,
    evidence::Publication,
    gas::{
        Dataset, Fact, Fetch, Fetched, Freeze, Gas, Group, Inspection, Lane, Measurement, Outcome, Run, RunKind, Tally,
        Window,
    },
    jobs::Job,
    weights::on_chain,
};

use crate::{
    Bug,
    chain::Chain,
    script::{Nature, Script, file_hash},
};

const SAMPLES: u32 = 100;

pub struct Staff<'a> {
    pub rng: &'a mut Rng,
    pub chain: &'a mut Chain,
    pub script: &'a Script,
    pub is_faulty: bool,
    pub bug: Option<Bug>,
}

impl Staff<'_> {
    fn is_unlucky(&mut self, one_in: u8) -> bool {
        self.is_faulty && self.rng.u8(..one_in) == 0
    }

    pub fn work(&mut self, job: Job<Gas>) -> Result<Observation<Gas>> {
        if self.is_unlucky(5) {
            return match job {
                Job::Run(run) if self.bug == Some(Bug::BlamesMiner) => {
                    Ok(ran(&run, 80, Outcome::Broken("it died".into())))
                }
                _ => Err(anyhow!("a host, a worker or an endpoint gave no answer before its deadline")),
            };
        }
        Ok(match job {
            Job::Fetch(fetch) => Observation::Reported(self.fetch(&fetch)),
            Job::Freeze(freeze) => Observation::Reported(Fact::Frozen(window(&freeze))),
            Job::Run(run) => self.run(&run),
            Job::Publish(seals) => Observation::Published(Publication { seals, ..Publication::default() }),
            Job::Anchor => Observation::Anchoring(self.chain.sign(None)),
            Job::Sign { chosen_at, row } => match self.chain.postponement(&row) {
                Some(postponement) => Observation::Postponed { chosen_at, postponement },
                None => {
                    let mut row = on_chain(&row);
                    if self.bug == Some(Bug::WrongRow) && self.is_unlucky(4) {
                        row[0].0.0 += 1;
                    }
                    let transaction = self.chain.sign(Some(row));
                    if self.bug == Some(Bug::SendsUnlogged) {
                        _ = self.chain.submit(&transaction);
                    }
                    Observation::Signed { chosen_at, transaction }
                }
            },
            Job::Send(transaction) => {
                self.chain.submit(&transaction).map_err(Unfit)?;
                if self.is_unlucky(5) {
                    bail!("the socket closed after the transaction had gone out");
                }
                Observation::Sent(transaction.hash())
            }
        })
    }

    fn fetch(&self, Fetch { submission, commitment, .. }: &Fetch) -> Fact {
        let model = commitment.key.parse().expect("a key is a model's number");
        let found = |inspection| Fetched::Found { file_hash: file_hash(model), inspection };
        let fetched = match self.script.models[model] {
            Nature::Missing => Fetched::Missing("it was never uploaded".into()),
            Nature::Broken => found(Inspection::Broken("it holds a pickle".into())),
            _ => found(Inspection::Sound { name: model.to_string(), lane: Lane::Image }),
        };
        Fact::Fetched { submission: *submission, fetched }
    }

    fn run(&mut self, run: &Run) -> Observation<Gas> {
        let model = (0..self.script.models.len()).find(|model| file_hash(*model) == run.file_hash);
        // These look like the miner's fault, and it is for the rules to see that they are not.
        if self.is_unlucky(8) {
            let outcome = if self.rng.bool() { Outcome::OutOfMemory } else { Outcome::OutOfTime };
            return ran(run, 24, outcome);
        } else if self.is_unlucky(8) {
            return ran(
                run,
                80,
                measured(0.9, |tally| (tally.predicted[0], tally.skipped, tally.brier) = (1, SAMPLES - 1, 0.0)),
            );
        }
        let outcome = match model.map(|model| self.script.models[model]) {
            Some(Nature::Sound(score)) => measured(score, |_| {}),
            Some(Nature::FailsExam) if run.id.kind == RunKind::Exam => {
                measured(0.5, |tally| tally.predicted = [0, SAMPLES, 0, 0])
            }
            _ => Outcome::Broken("it gave a logit that is not finite".into()),
        };
        ran(run, 80, outcome)
    }
}

fn window(freeze: &Freeze) -> Window {
    let dataset = |label| Dataset {
        name: String::new(),
        group: Group::Public,
        label,
        exam_samples: SAMPLES,
        full_samples: SAMPLES,
    };
    let (suite, manifest, datasets) = (freeze.suite, Digest::default(), vec![dataset(0), dataset(1)]);
    Window { lane: Lane::Image, version: freeze.version, suite, manifest, parts: vec![manifest], classes: 3, datasets }
}

fn ran(run: &Run, memory_gib: u32, outcome: Outcome) -> Observation<Gas> {
    let hardware = Hardware { kind: DeviceKind::Cuda, name: String::new(), memory_gib };
    Observation::Reported(Fact::Ran {
        run: run.id,
        profile: Profile { hardware, precision: String::new(), engine_revision: 1 },
        outcome,
    })
}

/// Every answer is right, and the Brier score alone makes `score`, until `change`.
fn measured(score: f64, change: impl FnOnce(&mut Tally)) -> Outcome {
    let brier = f64::from(SAMPLES) * 2.0 / 3.0 * (1.0 - libm::pow(score, 1.0 / 0.9));
    let mut tallies =
        [[SAMPLES, 0, 0, 0], [0, SAMPLES, 0, 0]].map(|predicted| Tally { predicted, brier, ..Tally::default() });
    change(&mut tallies[0]);
    Outcome::Measured { measurement: Measurement { tallies: tallies.into() }, evidence: vec![Digest::default()] }
}

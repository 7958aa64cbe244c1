//! GAS under faults.

use std::{collections::BTreeMap, sync::LazyLock};

use fastrand::Rng;
use regnal_config::Preset;
use regnal_events::{
    Block, Blocks, Digest, Hotkey, Order, Rulebook, State,
    gas::{
        self, Chore, Commitment, Dataset, Deposal, Fact, Fetch, Fetched, Gas, Group, Inspection, Lane, Measurement,
        Outcome, Refusal, Rules, Run, RunKind, Tally, Verdict, Window,
    },
};

use crate::{
    chain::Chain,
    game::{Bearing, Game, profile, short_schedule},
    generators,
    script::{Nature, Script, file_hash},
    staff::Staff,
};

const SAMPLES: u32 = 100;

fn new_version() -> gas::Order {
    gas::Order::Open { lanes: vec![Lane::Image], suite: Digest([0; 32]) }
}

impl Game for Gas {
    fn short_rules() -> Rules {
        static RULES: LazyLock<Rules> = LazyLock::new(|| {
            let mut rules =
                Gas::NAME.parse().and_then(|preset: Preset| preset.rules::<Gas>([])).expect("the preset is sound");
            (rules.crown.patience_blocks, rules.crown.defence_blocks) = (Blocks(600), Blocks(1200));
            generators::shorten(&mut rules.generators);
            Rules { schedule: short_schedule(&rules.schedule), ..rules }
        });
        RULES.clone()
    }

    fn other_rules(rng: &mut Rng) -> Rules {
        let mut rules = Self::short_rules();
        (rules.crown.margin, rules.schedule.attempts) = (0.001 + 0.004 * f64::from(rng.u8(..5)), rng.u32(1..5));
        rules.crown.patience_blocks = Blocks(rng.u64(5..100));
        rules
    }

    fn opening() -> Order<Self> {
        Order::Rulebook(new_version())
    }

    fn order(roll: u16, miner: Hotkey, _: Block) -> Option<gas::Order> {
        Some(match roll {
            0 => gas::Order::Withdraw(Lane::Image),
            1 => gas::Order::Block(miner),
            2 => gas::Order::Unblock(miner),
            3..6 => gas::Order::Void(miner),
            6..10 => new_version(),
            10 => gas::Order::Generators(None),
            11..30 => gas::Order::Generators(Some(generators::terms(roll == 11))),
            _ => return None,
        })
    }

    fn remedy(state: &State<Self>) -> Option<Order<Self>> {
        // Rounds never end of themselves.
        let rounds = state.rulebook().generators().terms().map(|_| Order::Rulebook(gas::Order::Generators(None)));
        state
            .rulebook()
            .alarms(state.chain())
            .iter()
            .any(|alarm| alarm.key == "benchmark")
            .then(Self::opening)
            .or(rounds)
    }

    fn commitment(model: usize, miner: &Hotkey, _: Block) -> String {
        Commitment::new(model.to_string(), &file_hash(model), miner).to_string()
    }

    fn fetch(staff: &mut Staff, Fetch { submission, commitment, .. }: &Fetch) -> Fact {
        let model = commitment.key.parse().expect("a key is a model's number");
        let found = |inspection| Fetched::Found { file_hash: file_hash(model), inspection };
        let fetched = match staff.script.models[model] {
            Nature::Missing => Fetched::Missing("it was never uploaded".into()),
            Nature::Broken => found(Inspection::Broken("it holds a pickle".into())),
            _ => found(Inspection::Sound { name: model.to_string(), lane: Lane::Image }),
        };
        Fact::Fetched { submission: *submission, fetched }
    }

    fn unasked(state: &State<Self>, rng: &mut Rng) -> Option<Fact> {
        generators::delivery(state, rng).map(Fact::Generators)
    }

    fn freeze(job: &Chore) -> Fact {
        let job = match job {
            Chore::Freeze(job) => job,
            Chore::Generators(job) => return Fact::Generators(generators::work(job)),
        };
        let dataset = |label| Dataset {
            name: String::new(),
            group: Group::Public,
            label,
            exam_samples: SAMPLES,
            full_samples: SAMPLES,
        };
        let (suite, manifest, datasets) = (job.suite, Digest::default(), vec![dataset(0), dataset(1)]);
        Fact::Frozen(Window {
            lane: Lane::Image,
            version: job.version,
            suite,
            manifest,
            parts: vec![manifest],
            classes: 3,
            datasets,
        })
    }

    fn run(staff: &mut Staff, run: &Run) -> Fact {
        // These look like the miner's fault, and it is for the rules to see that they are not.
        if staff.is_unlucky(8) {
            return ran(run, 24, if staff.rng.bool() { Outcome::OutOfMemory } else { Outcome::OutOfTime });
        } else if staff.is_unlucky(8) {
            return ran(
                run,
                80,
                measured(0.9, |tally| (tally.predicted[0], tally.skipped, tally.brier) = (1, SAMPLES - 1, 0.0)),
            );
        }
        let outcome = match staff.script.nature_of(&run.file_hash) {
            Some(Nature::Sound(score)) => measured(score, |_| {}),
            Some(Nature::Weak) if run.id.kind == RunKind::Exam => {
                measured(0.5, |tally| tally.predicted = [0, SAMPLES, 0, 0])
            }
            _ => Outcome::Broken("it gave a logit that is not finite".into()),
        };
        ran(run, 80, outcome)
    }

    fn blame(run: &Run) -> Fact {
        ran(run, 80, Outcome::Broken("it died".into()))
    }

    fn bearing(_: &State<Self>, verdict: &Verdict) -> Bearing {
        let is_crowning = matches!(verdict, Verdict::Crowned { .. });
        let is_last_word = is_crowning
            || matches!(
                verdict,
                Verdict::Refused { .. }
                    | Verdict::ExamFailed { .. }
                    | Verdict::RunFailed { .. }
                    | Verdict::FellShort { .. }
                    | Verdict::Rescored { .. }
            );
        Bearing {
            committed_at: Vec::from_iter(verdict.submission().map(|submission| submission.block)),
            is_last_word,
            is_crowning,
        }
    }

    fn is_fair(_: &State<Self>, verdict: &Verdict, nature: Option<Nature>, _: &Script) -> bool {
        match verdict {
            Verdict::Refused { refusal: Refusal::Missing(_), .. } => nature == Some(Nature::Missing),
            Verdict::Refused { refusal: Refusal::Broken(_), .. } => nature == Some(Nature::Broken),
            Verdict::Generators(verdict) => generators::is_fair(verdict),
            Verdict::ExamFailed { .. } => nature == Some(Nature::Weak),
            Verdict::RunFailed { .. } => nature == Some(Nature::FailsToRun),
            Verdict::Scored { score, .. } => {
                matches!(nature, Some(Nature::Sound(truth)) if (truth - score).abs() < 1e-9)
            }
            Verdict::Refused { refusal: Refusal::HashMismatch, .. }
            | Verdict::Deposed { deposal: Deposal::RunFailed(_) | Deposal::OutOfTime, .. } => false,
            _ => true,
        }
    }

    fn may_be_paid(state: &State<Self>, _: &Chain, hotkey: Hotkey) -> bool {
        state
            .rulebook()
            .reigns()
            .iter()
            .any(|reign| !reign.voided && state.chain().heir(reign.hotkey, reign.from_block) == hotkey)
            || state.rulebook().generators().records().any(|(holder, record)| *holder == hotkey && record.score() > 0.0)
    }

    /// The published rules, for one benchmark version, with each commitment judged before the next.
    fn kings_without_faults(chain: &Chain, script: &Script) -> Option<Vec<(Hotkey, String)>> {
        let (mut owners, mut used, mut kings, mut bar) = (BTreeMap::new(), Vec::new(), Vec::new(), f64::MIN);
        for &(_, miner, model) in &chain.commitments {
            let is_owner = *owners.entry(model).or_insert(miner) == miner;
            if let (Nature::Sound(score), true) = (script.models[model], is_owner && !used.contains(&miner)) {
                used.push(miner);
                if score >= bar + Self::short_rules().crown.margin {
                    kings.push((miner, model.to_string()));
                    bar = score;
                }
            }
        }
        Some(kings)
    }
}

fn ran(run: &Run, memory_gib: u32, outcome: Outcome) -> Fact {
    Fact::Ran { run: run.id, profile: profile(memory_gib), outcome }
}

/// Every answer is right, and the Brier score alone makes `score`, until `change`.
fn measured(score: f64, change: impl FnOnce(&mut Tally)) -> Outcome {
    let brier = f64::from(SAMPLES) * 2.0 / 3.0 * (1.0 - libm::pow(score, 1.0 / 0.9));
    let mut tallies =
        [[SAMPLES, 0, 0, 0], [0, SAMPLES, 0, 0]].map(|predicted| Tally { predicted, brier, ..Tally::default() });
    change(&mut tallies[0]);
    Outcome::Measured {
        measurement: Measurement { tallies: tallies.into(), ..Measurement::default() },
        evidence: vec![Digest::default()],
    }
}

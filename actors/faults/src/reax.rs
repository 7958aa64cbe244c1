//! REAX under faults. A model's answers are stood in for by its true score, carried in their hash.

use std::sync::LazyLock;

use fastrand::Rng;
use regnal_config::Preset;
use regnal_events::{
    Block, Blocks, Digest, Hotkey, Order, Rulebook, Seconds, State, Time, codec,
    reax::{
        self, Approval, Checked, Closure, Commitment, Exit, Fact, Fetch, Freeze, Hashes, Inspection, Measurement,
        Outcome, Part, Pool, Reax, Revision, Rules, Run, Scale, Score, Sight, Statistics, Step, Stock, Submission,
        Verdict, engines,
        evaluation::{likeness::Likeness, measurement::Pair},
        inference,
    },
};

use crate::{
    chain::Chain,
    game::{Bearing, Game, profile, short_schedule},
    script::{Nature, Script, file_hash},
    services,
    staff::Staff,
};

const OWNER_SEED: [u8; 32] = [9; 32];
const BASE_SCORE: f64 = 55.0;
/// Leads come in steps of 0.4, so with this error some are close calls and some need an extra draw.
const ERROR: f64 = 0.75;
/// A private entry is made public this long after its commitment.
const PRIVATE_FOR: Blocks = Blocks(30);

fn blocks(count: u64) -> Seconds {
    Seconds(count * Seconds::BLOCK.0)
}

/// Each commitment has a revision of its own, whatever its weights.
fn revision(model: usize, miner: &Hotkey, block: Block) -> Revision {
    Revision { repo: format!("{:.8}/{model}", miner.to_string()), commit: format!("{:040}", block.0) }
}

fn submission(model: usize, miner: &Hotkey, block: Block) -> Submission {
    if services::is_engine(model) {
        Submission::Engine(services::image(model, block))
    } else {
        Submission::Model(revision(model, miner, block))
    }
}

pub fn model_in(repo: &str) -> usize {
    repo.rsplit('/').next().and_then(|model| model.parse().ok()).expect("a repository's name is a model's number")
}

fn hashes(hash: Digest) -> Hashes {
    Hashes { named: hash, unnamed: hash, backbone: hash }
}

fn score_of(nature: Nature) -> Option<f64> {
    match nature {
        Nature::Sound(score) => Some(100.0 * score),
        Nature::Weak => Some(BASE_SCORE),
        _ => None,
    }
}

fn engine_slot_after(now: Block) -> reax::Order {
    reax::Order::Engine(engines::Order::Slot(Time(0) + blocks(now.0 + 4)))
}

fn slot_after(now: Block) -> reax::Order {
    reax::Order::Slot { at: Time(0) + blocks(now.0 + 4), confirm_after: None }
}

impl Game for Reax {
    const MODELS: usize = 15;

    fn short_rules() -> Rules {
        static RULES: LazyLock<Rules> = LazyLock::new(|| {
            let mut rules =
                Reax::NAME.parse().and_then(|preset: Preset| preset.rules::<Reax>([])).expect("the preset is sound");
            (rules.entries.look_every, rules.entries.new_per_coldkey, rules.draw.seconds_a_model) =
                (Blocks(2), 100, Seconds(1));
            (rules.stages.confirm_after_seconds, rules.reveal.seconds, rules.draw.models_ahead) =
                (blocks(4), blocks(40), 8);
            (rules.slots.cutoff_seconds, rules.slots.due_seconds, rules.slots.last_seconds) =
                (blocks(3), blocks(1), blocks(60));
            (rules.slots.weekdays, rules.emission.generalist.keep_share_seconds) = (Vec::new(), blocks(30));
            rules.awards = reax::Awards {
                key: Approval::public_key(&OWNER_SEED),
                source: "approvals.json".into(),
                read_every: Blocks(40),
            };
            services::shorten(&mut rules);
            Rules { schedule: short_schedule(&rules.schedule), ..rules }
        });
        RULES.clone()
    }

    fn other_rules(rng: &mut Rng) -> Rules {
        let mut rules = Self::short_rules();
        (rules.draw.challengers, rules.draw.models_ahead, rules.schedule.attempts) =
            (rng.usize(1..6), rng.usize(2..6), rng.u32(1..5));
        (rules.playoff.rounds, rules.emission.generalist.paused) = (rng.usize(1..4), rng.u8(..4) == 0);
        rules
    }

    fn opening() -> Order<Self> {
        let panel = [Part::SameSkill, Part::NewDomain].map(|part| (part, Statistics { mean: 50.0, sd: 10.0 }));
        let pool = Pool {
            version: "1".into(),
            digest: Digest::default(),
            scale: Scale { panel: panel.into(), ..Scale::default() },
        };
        Order::Rulebook(reax::Order::Install { pool, draws: 1000 })
    }

    fn equipment() -> Vec<reax::Order> {
        services::equipment(&Self::short_rules()).into()
    }

    fn order(roll: u16, miner: Hotkey, now: Block) -> Option<reax::Order> {
        Some(match roll {
            0 => reax::Order::Block(miner),
            1 => reax::Order::Unblock(miner),
            2 => reax::Order::Void(miner),
            3 => reax::Order::Engine(engines::Order::Copy(miner)),
            4 | 5 => reax::Order::Engine(engines::Order::Source { hotkey: miner, is_held: roll == 4 }),
            6..20 => reax::Order::Review { hotkey: miner, is_released: true },
            20..26 => engine_slot_after(now),
            _ => slot_after(now),
        })
    }

    fn remedy(state: &State<Self>) -> Option<Order<Self>> {
        let (reax, chain) = (state.rulebook(), state.chain());
        let (queue, soon, now) = (state.queue(), chain.block() + Blocks(10), chain.time());
        let order = |waiting: &regnal_events::Waiting| match (
            waiting.stage.as_str(),
            services::is_engine(model_in(waiting.model.as_deref().unwrap_or("0"))),
        ) {
            ("confirmed", false) => reax.slot_after(now).is_none().then(|| slot_after(soon)),
            ("confirmed", true) => {
                reax.engines().slot_after(&reax.rules().engines, now).is_none().then(|| engine_slot_after(soon))
            }
            ("held for review", true) => Some(reax::Order::Review { hotkey: waiting.hotkey, is_released: true }),
            _ => None,
        };
        queue.iter().find_map(order).map(Order::Rulebook)
    }

    fn commitment(model: usize, miner: &Hotkey, block: Block) -> String {
        let entry = match submission(model, miner, block) {
            Submission::Model(model) => model.commitment(),
            Submission::Engine(image) => image.commitment(),
        };
        if model.is_multiple_of(2) { entry + "\n" + &Commitment::serving(&services::manifests()) } else { entry }
    }

    fn fetch(staff: &mut Staff, job: &Fetch) -> Fact {
        match job {
            Fetch::Look { entry, model } => {
                let number = model_in(&model.repo);
                let is_private = number.is_multiple_of(3) && staff.chain.best() < entry.block + PRIVATE_FOR;
                let sight = match staff.script.models[number] {
                    Nature::Missing => Sight::NoRevision,
                    _ if is_private => Sight::Gated(model.key()),
                    _ => Sight::Public(model.key()),
                };
                Fact::Looked { entry: *entry, sight }
            }
            Fetch::Inspect(job) => {
                let (number, base) =
                    (model_in(&job.model.repo), Revision { repo: "stock/base".into(), commit: "0".repeat(40) });
                let (sketch, base_hashes) = (Some(Digest::default()), hashes(Digest::default()));
                let checked = Checked {
                    hashes: hashes(file_hash(number)),
                    parameters: 1,
                    base,
                    base_hashes,
                    sketch,
                    suspicions: Vec::new(),
                };
                let inspection = match staff.script.models[number] {
                    Nature::Broken => {
                        Inspection::Broken { violations: vec!["it holds a pickle".into()], has_weights: true }
                    }
                    _ => Inspection::Sound { checked: checked.into(), close: Vec::new() },
                };
                Fact::Inspected { entry: job.entry, inspection }
            }
            &Fetch::Stock { draw, seat, .. } => Fact::Stocked { draw, seat, stock: Stock::Held },
            Fetch::Engine(job) => Fact::Engine(services::work(staff, job)),
            Fetch::Roll(hotkeys) => Fact::Inference(inference::Fact::Rolled(
                hotkeys.iter().skip(2).take(3).map(|hotkey| (*hotkey, services::manifests())).collect(),
            )),
            Fetch::Approvals { known, .. } => {
                let approve = |&(block, miner, model): &(Block, Hotkey, usize)| {
                    submission(model, &miner, block).award(miner, Time(0), None).sign(&OWNER_SEED)
                };
                let approvals: Vec<_> =
                    staff.chain.commitments.iter().filter(|(.., model)| model % 2 == 0).map(approve).collect();
                Fact::Approvals((Digest::of(codec::encode(&approvals)) != *known).then_some(approvals))
            }
        }
    }

    fn freeze(job: &Freeze) -> Fact {
        match job {
            Freeze::Pick(pick) => Fact::Drawn {
                draw: pick.draw,
                sheet: Digest::of(pick.draw.to_le_bytes()),
                questions: 1,
                draws_left: 1000,
            },
            Freeze::Round(round) => Fact::Inference(services::round(round)),
            Freeze::Measure(job) => {
                let total =
                    |answers: &Digest| f64::from_le_bytes(*answers.0.first_chunk().expect("a digest is longer"));
                let scores =
                    job.responses.iter().map(|answers| Score { total: total(answers), ..Score::default() }).collect();
                let pair = Pair {
                    se: ERROR,
                    competence_se: ERROR,
                    gap_se: 0.0,
                    likeness: Likeness { bits: 0.5, same_ranks: 0.5 },
                };
                Fact::Measured {
                    draw: job.draw,
                    measurement: Measurement {
                        scores,
                        pairs: (0..job.responses.len()).map(|earlier| vec![pair; earlier]).collect(),
                    },
                }
            }
        }
    }

    fn run(staff: &mut Staff, run: &Run) -> Fact {
        // This looks like the miner's fault, and it is for the rules to see that it is not.
        if staff.is_unlucky(12) {
            return Fact::Ran { draw: run.draw, seat: run.seat, profile: profile(24), outcome: Outcome::OutOfMemory };
        }
        let Some(score) = staff.script.nature_of(&run.hashes.named).map_or(Some(BASE_SCORE), score_of) else {
            return Self::blame(run);
        };
        let mut answers = Digest::default();
        answers.0[..8].copy_from_slice(&score.to_le_bytes());
        Fact::Ran { draw: run.draw, seat: run.seat, profile: profile(96), outcome: Outcome::Answered(answers) }
    }

    fn blame(run: &Run) -> Fact {
        Fact::Ran {
            draw: run.draw,
            seat: run.seat,
            profile: profile(96),
            outcome: Outcome::Broken("it cannot be loaded".into()),
        }
    }

    fn bearing(_: &State<Self>, verdict: &Verdict) -> Bearing {
        match verdict {
            Verdict::Crowned { winners, .. } => Bearing {
                committed_at: winners.iter().map(|(entry, _)| entry.block).collect(),
                is_last_word: true,
                is_crowning: true,
            },
            Verdict::Engine(engines::Verdict::Crowned { entry, .. }) => {
                Bearing { committed_at: vec![entry.block], is_last_word: true, is_crowning: true }
            }
            _ => Bearing {
                committed_at: Vec::from_iter(verdict.entry().map(|entry| entry.block)),
                is_last_word: matches!(
                    verdict,
                    Verdict::Closed { .. } | Verdict::Engine(engines::Verdict::Closed { .. })
                ),
                is_crowning: false,
            },
        }
    }

    fn is_fair(state: &State<Self>, verdict: &Verdict, nature: Option<Nature>, script: &Script) -> bool {
        let champions = state
            .kings()
            .filter(|king| king.lane == reax::GENERALIST)
            .filter_map(|king| score_of(script.models[model_in(&king.model)]));
        let (score, bar) = (nature.and_then(score_of), champions.fold(BASE_SCORE, f64::max));
        match verdict {
            Verdict::Closed { closure: Closure::NoRevision, .. } => nature == Some(Nature::Missing),
            Verdict::Closed { closure: Closure::Broken { .. }, .. } => nature == Some(Nature::Broken),
            Verdict::Closed { closure: Closure::KeepsFailing, .. }
            | Verdict::Deferred { cause: reax::Deferral::OwnFailure, .. } => nature == Some(Nature::FailsToRun),
            Verdict::Closed {
                closure: Closure::Unobtainable | Closure::Changed | Closure::LeftSlot(Exit::Failed),
                ..
            }
            | Verdict::Voided(_) => false,
            // Nobody who is three errors ahead is turned away, and nobody is crowned who is not ahead.
            Verdict::Judged(judged) => {
                score == Some(judged.score) && (judged.step != Step::NotBetter || judged.score < bar + 3.0 * ERROR)
            }
            Verdict::Crowned { .. } => score >= Some(bar + 1.0),
            Verdict::Engine(verdict) => services::is_fair(verdict, nature, state),
            Verdict::Inference(verdict) => services::is_fair_to_server(verdict),
            _ => true,
        }
    }

    fn may_be_paid(state: &State<Self>, chain: &Chain, hotkey: Hotkey) -> bool {
        let latest =
            chain.commitments.iter().rfind(|(block, miner, _)| *miner == hotkey && *block <= state.chain().block());
        let is_waiting = state.queue().iter().any(|waiting| waiting.hotkey == hotkey);
        let has_played = |&(block, _, model): &(Block, Hotkey, usize)| {
            model.is_multiple_of(3)
                || state
                    .rulebook()
                    .reigns()
                    .iter()
                    .any(|reign| reign.hotkey == hotkey && reign.from_block > block && !reign.voided)
        };
        let is_serving = services::is_honest(&hotkey) && latest.is_none_or(|(.., model)| model.is_multiple_of(2));
        is_serving || latest.is_some_and(|latest| is_waiting || has_played(latest))
    }

    fn kings_without_faults(_: &Chain, _: &Script) -> Option<Vec<(Hotkey, String)>> {
        None
    }
}

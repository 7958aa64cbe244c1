//! Witness under faults. A model's answers are stood in for by its true score, carried in their hash.

use std::sync::LazyLock;

use fastrand::Rng;
use regnal_config::Preset;
use regnal_events::{
    Block, Blocks, Digest, Hotkey, Order, Rulebook, Seconds, State,
    witness::{
        self, Catalogue, Ending, Fact, Failure, Fetch, Freeze, Grade, Marks, Outcome, Package, Rules, Run, Scores,
        Submission, Verdict, Witness,
    },
};

use crate::{
    chain::Chain,
    game::{Bearing, Game, profile, short_schedule},
    script::{Nature, Script, file_hash},
    staff::Staff,
};

/// In 255ths. Sound models differ by enough that some lead by the margin, and some do not.
fn level(nature: Nature) -> Option<u8> {
    match nature {
        Nature::Sound(score) => Some((1200.0 * (score - 0.55)) as u8),
        Nature::Weak => Some(10),
        _ => None,
    }
}

fn marks(level: Option<u8>) -> Marks {
    let score = f64::from(level.unwrap_or_default()) / 255.0;
    Marks { quality: score, reward: score }
}

impl Game for Witness {
    /// A hotkey submits only once, and one copy stalls its whole pair.
    const MINERS: u32 = 16;
    const MODELS: usize = 60;

    fn short_rules() -> Rules {
        static RULES: LazyLock<Rules> = LazyLock::new(|| {
            let mut rules = Witness::NAME
                .parse()
                .and_then(|preset: Preset| preset.rules::<Witness>([]))
                .expect("the preset is sound");
            (rules.windows.epochs, rules.clips.videos, rules.clips.per_video) = (2, 2, 1);
            (rules.score.futility_after, rules.score.futility_odds) = (1, 2);
            (rules.attempts.seconds, rules.attempts.least_alpha) = (Seconds::from(Blocks(12)), 0);
            let [model, labeller, judge, reviewer] = ["model", "labeller", "judge", "reviewer"].map(String::from);
            Rules {
                schedule: short_schedule(&rules.schedule),
                prompts: witness::Prompts { model, labeller, judge, reviewer }.into(),
                ..rules
            }
        });
        RULES.clone()
    }

    fn other_rules(rng: &mut Rng) -> Rules {
        let mut rules = Self::short_rules();
        (rules.clips.videos, rules.schedule.attempts, rules.crown.margin) =
            (rng.usize(1..4), rng.u32(1..5), 0.01 * f64::from(rng.u8(..4)));
        rules
    }

    fn opening() -> Order<Self> {
        Order::Rulebook(witness::Order::Evaluate(Catalogue {
            digest: Digest::default(),
            identifiers: Digest::default(),
            videos: 10,
            is_offline: false,
        }))
    }

    fn order(roll: u16, _: Hotkey, _: Block) -> Option<witness::Order> {
        match (roll, Self::opening()) {
            (0, _) => Some(witness::Order::Follow),
            (1..20, Order::Rulebook(order)) => Some(order),
            _ => None,
        }
    }

    fn remedy(state: &State<Self>) -> Option<Order<Self>> {
        state.rulebook().catalogue().is_none().then(Self::opening)
    }

    /// With no king, a miner can wait for ever for a partner that can be fetched.
    fn is_drained(state: &State<Self>) -> bool {
        let (witness, chain) = (state.rulebook(), state.chain());
        let has_turn =
            |waiting: &regnal_events::Waiting| witness.ledger().king.is_some() || waiting.stage != "a later window";
        witness.announcement().is_none() && !witness.awaits_chain(chain) && !state.queue().iter().any(has_turn)
    }

    fn commitment(model: usize, _: &Hotkey, _: Block) -> String {
        Submission { manifest: file_hash(model), certificate: Digest::default() }.to_string()
    }

    fn fetch(staff: &mut Staff, Fetch { miner, .. }: &Fetch) -> Fact {
        let package = match staff.script.nature_of(&miner.submission.manifest) {
            Some(Nature::Missing) => Package::Unreachable("it has no axon".into()),
            Some(Nature::Broken) => Package::Broken("a wrong hash".into()),
            _ => Package::Sound(miner.submission.manifest),
        };
        Fact::Fetched { hotkey: miner.hotkey, package }
    }

    fn freeze(job: &Freeze) -> Fact {
        let Freeze::Grade(Grade { hotkey, video, answers, .. }) = job else {
            return Fact::Prepared { batch: Digest::default(), control: 0.0, banned: Vec::new() };
        };
        Fact::Graded {
            hotkey: *hotkey,
            video: *video,
            replies: Digest::default(),
            marks: marks(answers[0].map(|answer| answer.0[0])),
        }
    }

    fn run(staff: &mut Staff, Run { miner, clip, .. }: &Run) -> Fact {
        let (memory_gib, outcome) = match staff.script.nature_of(&miner.submission.manifest).and_then(level) {
            // A small device cannot blame a model.
            _ if staff.is_unlucky(10) => (8, Outcome::Failed(Failure::OutOfMemory)),
            Some(level) => (80, Outcome::Answered(Digest([level; 32]))),
            None => (80, Outcome::Unloadable(Failure::Broken("it lacks a tensor".into()))),
        };
        Fact::Ran { hotkey: miner.hotkey, clip: *clip, profile: profile(memory_gib), outcome }
    }

    fn blame(Run { miner, clip, .. }: &Run) -> Fact {
        Fact::Ran {
            hotkey: miner.hotkey,
            clip: *clip,
            profile: profile(80),
            outcome: Outcome::Failed(Failure::Broken("the worker died".into())),
        }
    }

    fn bearing(state: &State<Self>, verdict: &Verdict) -> Bearing {
        let is_last_word = matches!(verdict, Verdict::Reserved(_) | Verdict::Readmitted(_) | Verdict::Ignored(_));
        let reserved =
            Self::subject(verdict).and_then(|hotkey| Some(state.rulebook().ledger().reserved.get(&hotkey)?.block));
        let committed_at = Vec::from_iter(is_last_word.then(|| state.chain().block()).or(reserved));
        Bearing {
            committed_at,
            is_last_word,
            is_crowning: matches!(verdict, Verdict::Closed(closing) if closing.count.pick.is_some()),
        }
    }

    fn is_fair(state: &State<Self>, verdict: &Verdict, nature: Option<Nature>, _: &Script) -> bool {
        let (truth, manifest) = (marks(nature.and_then(level)), |hotkey| {
            state.rulebook().ledger().reserved.get(hotkey).map(|miner| miner.submission.manifest)
        });
        match verdict {
            Verdict::Scored { record, .. } | Verdict::Voted { record, .. } => {
                record.own.reward.abs_diff(Scores::nearest(truth).reward) <= 1
                    || (record.kind() == witness::Kind::Bound && record.own.marks().reward >= truth.reward)
            }
            Verdict::Ended { ending: Ending::Unreachable(_), .. } => nature == Some(Nature::Missing),
            Verdict::Ended { ending: Ending::Broken(_), .. } => nature == Some(Nature::Broken),
            Verdict::Ended { ending: Ending::Duplicate(first), hotkey } => {
                first != hotkey && manifest(first) == manifest(hotkey)
            }
            Verdict::Closed(closing) => closing.count.pick.is_none() || matches!(nature, Some(Nature::Sound(_))),
            _ => true,
        }
    }

    fn may_be_paid(state: &State<Self>, _: &Chain, hotkey: Hotkey) -> bool {
        state.kings().any(|king| king.hotkey == hotkey)
    }

    fn kings_without_faults(_: &Chain, _: &Script) -> Option<Vec<(Hotkey, String)>> {
        None
    }
}

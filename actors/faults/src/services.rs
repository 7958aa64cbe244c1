//! REAX's engine track and inference lane under faults. An image's number is its model's, and gives its speed.

use regnal_events::{
    Block, Blocks, Digest, Hotkey, State,
    reax::{
        self, Image, Reax,
        distance::Comparison,
        engines::{self, Build, Closure, Dossier, Finding, Leg, Outcome, Reading, Verdict},
        inference::{self, Load, Manifests, Reply, Round, Strain, Tested, Trial},
    },
};

use crate::{
    script::{Nature, file_hash},
    staff::Staff,
};

const POOL: &str = "s1-cpu";
const SAME: Comparison = Comparison { mean: 0.0, largest: 0.0, agreement: 1.0 };
const OTHER: Comparison = Comparison { mean: 3.0, largest: 3.0, agreement: 0.0 };

pub fn is_engine(model: usize) -> bool {
    model % 3 == 2
}

pub fn image(model: usize, block: Block) -> Image {
    Image { name: format!("ghcr.io/{model}"), digest: Digest::of_parts(&[&file_hash(model).0, &block.0.to_le_bytes()]) }
}

pub fn manifests() -> Manifests {
    [(POOL.into(), "0".repeat(16))].into()
}

pub fn shorten(rules: &mut reax::Rules) {
    (rules.inference.every, rules.inference.smoothing, rules.engines.weekdays) = (Blocks(12), 0.4, Vec::new());
    // The weights never stand still while the pot decays.
    rules.emission.engine.decay_seconds.0 = 1200;
    rules.engines.models.truncate(1);
    rules.engines.models[0].weight = 1.0;
    rules.engines.models[0].noise = 0.01;
}

pub fn equipment(rules: &reax::Rules) -> [reax::Order; 2] {
    let references = rules.engines.models.iter().map(|model| (model.name.clone(), image(usize::MAX, Block(0))));
    [reax::Order::Serve(manifests()), reax::Order::Engine(engines::Order::Equip(references.collect()))]
}

fn speed_of(nature: Nature) -> f64 {
    if let Nature::Sound(score) = nature { 1.1 + 10.0 * (score - 0.6) } else { 1.0 }
}

pub fn work(staff: &mut Staff, job: &engines::Job) -> engines::Fact {
    match job {
        engines::Job::Screen(job) => {
            let build = Build { image: job.image.clone(), models: vec![job.rules.models[0].name.clone()] };
            let finding = match staff.script.models[crate::reax::model_in(&job.image.name)] {
                _ if staff.is_unlucky(6) => Finding::Unreachable,
                Nature::Broken | Nature::Missing => Finding::Refused(vec!["it holds weights".into()]),
                _ => Finding::Sound(
                    Dossier {
                        build,
                        contents: Digest::default(),
                        parents: Vec::new(),
                        proofs: Vec::new(),
                        reuse: Vec::new(),
                    }
                    .into(),
                ),
            };
            engines::Fact::Screened { entry: job.entry, finding }
        }
        engines::Job::Measure(session) => {
            let nature = staff.script.models[crate::reax::model_in(&session.build.image.name)];
            // A machine that has slowed down is our fault, and it is for the rules to see that.
            let pace = if staff.is_unlucky(4) { 0.5 } else { 1.0 };
            let comparison = if nature == Nature::FailsToRun { OTHER } else { SAME };
            let run = Reading::Run { candidate: pace * speed_of(nature), reference: pace, comparison };
            let readings = vec![
                Reading::Solo { throughput: 1.0, latency: 1.0, comparison: SAME },
                run.clone(),
                run,
                Reading::Cache(SAME),
                Reading::Repeat(SAME),
                Reading::Latency { candidate: 1.0, reference: 1.0, comparison: SAME },
                Reading::Memory(1),
            ];
            let legs = vec![Leg { model: session.build.models[0].clone(), readings }];
            engines::Fact::Measured { session: session.number, transcript: Digest::default(), legs }
        }
    }
}

pub fn is_fair(verdict: &Verdict, nature: Option<Nature>, state: &State<Reax>) -> bool {
    let held = state.rulebook().engines().champion().and_then(|(_, champion)| champion.lowest());
    let is_ahead = nature.map(speed_of) >= Some(held.unwrap_or(1.0) * 1.03);
    match verdict {
        Verdict::Closed { closure: Closure::Common(reax::Closure::Broken { .. }), .. } => {
            matches!(nature, Some(Nature::Broken | Nature::Missing))
        }
        Verdict::Closed { closure: Closure::Invalid | Closure::Vacated, .. }
        | Verdict::Measured { outcome: Outcome::Invalid { .. }, .. } => nature == Some(Nature::FailsToRun),
        Verdict::Closed { closure: Closure::Short { .. }, .. } => !is_ahead,
        Verdict::Crowned { .. } => is_ahead,
        _ => true,
    }
}

/// A miner's conduct follows from its hotkey.
fn reply_of(hotkey: &Hotkey) -> Reply {
    match Digest::of(hotkey.0).0[0] % 5 {
        0 => Reply::Invalid,
        1 => Reply::Checked { seconds: 1.0, comparison: OTHER },
        _ => Reply::Checked { seconds: 1.0, comparison: SAME },
    }
}

pub fn is_honest(hotkey: &Hotkey) -> bool {
    matches!(reply_of(hotkey), Reply::Checked { comparison: SAME, .. })
}

pub fn round(round: &Round) -> inference::Fact {
    // Every other probe swamps us, and one reference in seven fails.
    let is_swamped = round.number.is_multiple_of(2);
    let strain = round.has_newcomer.then_some(Strain { busy: f64::from(is_swamped), ..Strain::default() });
    let load = strain.map(|_| Load { answered: 60, sample: Some(if is_swamped { OTHER } else { SAME }) });
    let trials = round.seats.iter().map(|seat| Trial { hotkey: seat.hotkey, reply: reply_of(&seat.hotkey), load });
    let trials = (!round.number.is_multiple_of(7)).then(|| trials.collect());
    let pools = vec![Tested { pool: POOL.into(), manifest: manifests()[POOL].clone(), trials }];
    inference::Fact::Tested { round: round.number, transcript: Digest::default(), pools, strain }
}

pub fn is_fair_to_server(verdict: &inference::Verdict) -> bool {
    !matches!(verdict, inference::Verdict::Turned { hotkey, outcome, .. } if is_honest(hotkey) != (*outcome == inference::Outcome::Sound))
}

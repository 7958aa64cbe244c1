//! What the dashboard needs from a rulebook, besides what all of them give.

use regnal_events::{
    Block, Event, Hotkey, Rulebook, State,
    gas::{self, Gas},
    reax::{self, GENERALIST, Reax},
};
use regnal_storage::History;
use serde_json::{Value, json};

use crate::{
    reax::{annals, panels},
    research::{chronicle, report::Findings},
};

/// A run, as lists show it.
pub struct Run {
    pub event: u64,
    pub block: Block,
    pub hotkey: Hotkey,
    /// The block of its submission.
    pub submitted: Block,
    pub model: String,
    pub lane: String,
    /// The window whose scores can be compared.
    pub version: u32,
    pub kind: String,
    pub score: Option<f64>,
    /// Where it is in the annals.
    pub place: [usize; 2],
}

pub trait Shown: Rulebook {
    type Annals: Default + Send + Sync;

    /// Takes in an event that is about to be applied, and gives the runs that it completes.
    fn see(annals: &mut Self::Annals, index: u64, state: &State<Self>, event: &Event<Self>) -> Vec<Run>;
    /// Whose stories a fact belongs to, if it completes no run.
    fn concerned(_state: &State<Self>, _fact: &Self::Fact) -> Vec<Hotkey> {
        Vec::new()
    }
    /// The fields of a run's own page.
    fn detail(annals: &Self::Annals, history: &History, run: &Run) -> Value;
    /// Each window's lane, number and first block.
    fn versions(annals: &Self::Annals) -> Vec<(String, u32, Block)>;
    /// The stage that a verdict ends, with the block of its submission.
    fn stage(state: &State<Self>, verdict: &Self::Verdict) -> Option<(&'static str, Block)>;
    /// A word for where a hotkey stands.
    fn status(_state: &State<Self>, _hotkey: &Hotkey) -> Option<&'static str> {
        None
    }
    /// Its words and constants, and any tables of its own, for the pages.
    fn terms(state: &State<Self>) -> Value;
}

pub fn panel(title: &str, header: &[&str], rows: impl IntoIterator<Item = Value>, note: &str) -> Value {
    json!({"title": title, "header": header, "rows": Value::from_iter(rows), "note": note})
}

pub fn link(hotkey: &Hotkey) -> Value {
    json!({"hotkey": hotkey})
}

fn generators(state: &State<Gas>) -> Option<Value> {
    let (gas, shares) = (state.rulebook(), state.payout().shares);
    let mut records = Vec::from_iter(gas.generators().records());
    records.sort_by(|a, b| b.1.score().total_cmp(&a.1.score()));
    let row = |(hotkey, record): &(&Hotkey, &gas::generators::Record)| {
        let (lanes, fooling) = record.counts(&gas.rules().generators.rewards, state.chain().working());
        let [images, videos] = lanes.map(|lane| format!("{} of {}", lane.verified, lane.verified + lane.failed));
        let share = crate::output::percent(shares.get(hotkey).copied().unwrap_or_default());
        json!([
            link(hotkey),
            images,
            videos,
            format!("{} of {}", fooling.fooled, fooling.predictions),
            format!("{:.4}", record.score()),
            share
        ])
    };
    let header = ["Hotkey", "Images verified", "Videos verified", "Taken for real", "Score", "Share"];
    (!records.is_empty())
        .then(|| panel("Generators", &header, records.iter().map(row), "Their share is divided by score."))
}

impl Shown for Gas {
    type Annals = chronicle::Annals;

    fn see(annals: &mut Self::Annals, index: u64, state: &State<Self>, event: &Event<Self>) -> Vec<Run> {
        let before = annals.runs.len();
        annals.see(index, state, event);
        let brief = |(place, run): (usize, &chronicle::Run)| Run {
            event: run.event,
            block: run.block,
            hotkey: run.hotkey(),
            submitted: run.id.submission.block,
            model: run.model.clone(),
            lane: run.id.lane.to_string(),
            version: run.id.version,
            kind: run.id.kind.to_string(),
            score: run.score,
            place: [place, 0],
        };
        annals.runs.iter().enumerate().skip(before).map(brief).collect()
    }

    fn detail(annals: &Self::Annals, _: &History, run: &Run) -> Value {
        let run = &annals.runs[run.place[0]];
        let tallies = run.tallies().ok().filter(|tallies| tallies.scored() > 0);
        json!({"profile": run.profile, "report": tallies.as_ref().map(Findings::of)})
    }

    fn versions(annals: &Self::Annals) -> Vec<(String, u32, Block)> {
        annals
            .versions
            .iter()
            .map(|version| (version.window.lane.to_string(), version.window.version, version.block))
            .collect()
    }

    fn stage(_: &State<Self>, verdict: &gas::Verdict) -> Option<(&'static str, Block)> {
        let stage = match verdict {
            gas::Verdict::Admitted(_) => "admission",
            gas::Verdict::Confirmed { .. } | gas::Verdict::ExamFailed { .. } => "exam",
            gas::Verdict::Scored { .. } => "score",
            gas::Verdict::Crowned { .. } | gas::Verdict::FellShort { .. } => "verdict",
            _ => return None,
        };
        Some((stage, verdict.submission()?.block))
    }

    fn terms(state: &State<Self>) -> Value {
        json!({
            "margin": state.rulebook().rules().crown.margin, "window": "version", "king": "King", "decimals": 4, "top": 1,
            "has_standing_scores": true, "stages": ["download", "exam", "full run", "scored", "held"],
            "panels": {"kings": Vec::from_iter(generators(state)), "validator": []},
        })
    }
}

impl Shown for Reax {
    type Annals = annals::Annals;

    fn see(annals: &mut Self::Annals, index: u64, state: &State<Self>, event: &Event<Self>) -> Vec<Run> {
        let draws = annals.draws.len();
        let Some(measured) = annals.see(index, state, event) else { return Vec::new() };
        let brief = |(place, (sitter, score)): (usize, (&annals::Sitter, &reax::Score))| {
            Some(Run {
                event: sitter.event,
                block: measured.block,
                hotkey: sitter.entry?.hotkey,
                submitted: sitter.entry?.block,
                model: sitter.model.clone(),
                lane: GENERALIST.into(),
                version: measured.draw.number,
                kind: sitter.role.into(),
                score: Some(score.total),
                place: [draws, place],
            })
        };
        let mut runs: Vec<_> =
            measured.sitters.iter().zip(&measured.measurement.scores).enumerate().filter_map(brief).collect();
        runs.sort_by_key(|run| run.event);
        runs
    }

    fn concerned(state: &State<Self>, fact: &reax::Fact) -> Vec<Hotkey> {
        match fact {
            reax::Fact::Ran { seat, .. } => {
                Vec::from_iter(state.rulebook().draw().and_then(|draw| Some(draw.seats.get(*seat)?.entry?.hotkey)))
            }
            reax::Fact::Inference(round) => {
                round.trials().filter(|(_, trial)| trial.load.is_some()).map(|(_, trial)| trial.hotkey).collect()
            }
            _ => Vec::new(),
        }
    }

    fn detail(annals: &Self::Annals, _: &History, &Run { place: [draw, place], .. }: &Run) -> Value {
        let measured = &annals.draws[draw];
        let rival = |(other, sitter): (usize, &annals::Sitter)| {
            let duel = measured.measurement.duel(place, other)?;
            Some(
                json!({"model": sitter.model, "role": sitter.role, "score": duel.other.total, "gain": duel.gain(), "se": duel.pair.se, "bits": duel.pair.likeness.bits}),
            )
        };
        let rivals: Vec<_> = measured.sitters.iter().enumerate().filter_map(rival).collect();
        json!({"profile": measured.profile(), "feedback": measured.feedback(place), "rivals": rivals})
    }

    fn versions(annals: &Self::Annals) -> Vec<(String, u32, Block)> {
        annals.draws.iter().map(|measured| (GENERALIST.into(), measured.draw.number, measured.block)).collect()
    }

    fn stage(_: &State<Self>, verdict: &reax::Verdict) -> Option<(&'static str, Block)> {
        let stage = match verdict {
            reax::Verdict::Admitted { .. } => "admission",
            reax::Verdict::Judged(judgement) if judgement.step == reax::Step::Confirmed => "confirmation",
            reax::Verdict::Judged(judgement) if judgement.pooled == judgement.gain => "first draw",
            _ => return None,
        };
        Some((stage, verdict.entry()?.block))
    }

    fn terms(state: &State<Self>) -> Value {
        let (reax, now) = (state.rulebook(), state.chain().time());
        json!({
            "margin": reax.rules().stages.margin, "window": "draw", "king": "Champion", "decimals": 2, "top": 100,
            "has_standing_scores": false, "stages": ["download", "first draw", "close call", "confirmation", "confirmed"],
            "next_slot": reax.slot_after(now).map(|slot| slot.to_string()),
            "panels": {"kings": Vec::from_iter(panels::engines(state).into_iter().chain(panels::inference(state))), "validator": []},
        })
    }
}

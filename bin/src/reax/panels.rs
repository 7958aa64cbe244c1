//! The engine track and the inference lane on the dashboard.

use regnal_events::{
    Rulebook, State,
    reax::{Reax, inference::Outcome},
};
use serde_json::{Value, json};

use crate::{
    dashboard::{link, panel},
    output::percent,
};

pub fn engines(state: &State<Reax>) -> Option<Value> {
    let (reax, chain, shares) = (state.rulebook(), state.chain(), state.payout().shares);
    let (track, rules) = (reax.engines(), &reax.rules().engines);
    let rows = track.entries().iter().map(|(id, entry)| {
        let scores = Vec::from_iter(entry.trials.iter().map(|trial| format!("{:.3}", trial.score)));
        let share = percent(shares.get(&id.hotkey).copied().unwrap_or_default());
        json!([link(&id.hotkey), entry.image.name, reax.image_stage(chain, *id, entry).0, scores.join(", "), share])
    });
    let bar = track.champion().and_then(|(_, champion)| champion.lowest()).unwrap_or(1.0) * (1.0 + rules.margin());
    let slot =
        track.slot_after(rules, chain.time()).map(|slot| format!(" The next slot is on {slot}.")).unwrap_or_default();
    let note = format!("A score is a speed over the reference's, and a challenger needs {bar:.3}.{slot}");
    (!track.entries().is_empty())
        .then(|| panel("Engines", &["Hotkey", "Image", "Stage", "Scores", "Share"], rows, &note))
}

pub fn inference(state: &State<Reax>) -> Option<Value> {
    let (reax, weights) = (state.rulebook(), state.rulebook().serving(state.chain()));
    let weight = |hotkey| weights.get(&hotkey).copied().unwrap_or_default();
    let mut records = Vec::from_iter(reax.inference().records());
    records.sort_by(|a, b| a.0.cmp(b.0).then(weight(b.1).total_cmp(&weight(a.1))));
    let rows = records.iter().map(|(pool, hotkey, record)| {
        let last = record.outcome.map_or("none yet", |outcome| match outcome {
            Outcome::Sound => "sound",
            Outcome::Silent => "no reply",
            Outcome::Invalid => "forged or malformed",
            Outcome::Inexact => "inexact",
            Outcome::Struck => "a strike",
        });
        let capacity = record.capacity.map_or("–".into(), |rate| format!("{rate:.1}"));
        json!([link(hotkey), pool, last, format!("{:.3}", record.average), capacity, percent(weight(*hotkey))])
    });
    let header = ["Hotkey", "Pool", "Last round", "Average", "Decisions a second", "Of the lane"];
    (!records.is_empty()).then(|| panel("Inference", &header, rows, "A pool is shared by average times capacity."))
}

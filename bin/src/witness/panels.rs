//! Witness on the dashboard.

use regnal_events::{
    Block, Event, Hotkey, Rulebook, State,
    witness::{Fact, Kind, LANE, Verdict, Witness},
};
use regnal_storage::History;
use serde_json::{Value, json};

use super::annals::{Annals, ClipRow, Evaluation};
use crate::{
    dashboard::{Run, Shown, link, panel},
    output::percent,
};

fn figure(value: f64, is_bound: bool) -> String {
    format!("{}{value:.4}", if is_bound { "at most " } else { "" })
}

fn window(state: &State<Witness>) -> Option<Value> {
    let (ledger, rules) = (state.rulebook().ledger(), state.rulebook().rules());
    let open = ledger.window.as_ref()?;
    let first = ledger.first_epoch(rules)?.saturating_add(u64::from(open.number).saturating_mul(rules.windows.epochs));
    let epochs = format!("{first} to {}", first.saturating_add(rules.windows.epochs - 1));
    let note = match (state.rulebook().is_stalled(), open.king) {
        (true, _) => "Everything burns, since every evaluator has consumed one of this window's pair.",
        (_, None) => "There is no king, so this window is a bootstrap.",
        _ => "",
    };
    let row = json!([open.number, open.opened_at, epochs, open.era.prefix, open.candidates.len()]);
    Some(panel("The open window", &["Window", "From block", "Epochs", "Policy", "Candidates"], [row], note))
}

fn decision(state: &State<Witness>) -> Option<Value> {
    let last = state.rulebook().ledger().last.as_ref()?;
    let rows = last.count.tallies.iter().map(|tally| {
        let [quality, reward, lead] =
            [tally.quality, tally.reward, tally.lead].map(|value| figure(value, tally.is_bounded()));
        let standing = if last.count.pick == Some(tally.hotkey) { "crowned" } else { tally.standing.phrase() };
        json!([
            link(&tally.hotkey),
            quality,
            reward,
            lead,
            percent(tally.stake as f64 / last.count.evaluating_stake.max(1) as f64),
            standing
        ])
    });
    let note = if last.count.tallies.is_empty() { "No vote was counted." } else { "Means are by stake." };
    Some(panel(
        &format!("The decision of window {}", last.window),
        &["Hotkey", "Quality", "Reward", "Lead", "Of the evaluating stake", ""],
        rows,
        note,
    ))
}

fn evaluator(state: &State<Witness>) -> Value {
    let (witness, (stage, clips)) = (state.rulebook(), state.rulebook().stage(state.chain()));
    let Some(catalogue) = witness.catalogue() else { return panel("This node", &["Role"], [json!(["Follower"])], "") };
    let note = if catalogue.is_offline {
        "Its videos are generated, so its scores are not comparable with mainnet's."
    } else {
        "Its references are model-labelled."
    };
    let row = json!(["Evaluator", stage, format!("{clips} of {}", witness.rules().clips.count()), catalogue.videos]);
    panel("This node", &["Role", "Stage", "Clips done", "Videos in its catalogue"], [row], note)
}

fn validators(state: &State<Witness>) -> Value {
    let ledger = state.rulebook().ledger();
    let mut voters = Vec::from_iter(ledger.stakes.iter());
    voters.sort_by_key(|(_, stake)| std::cmp::Reverse(**stake));
    let rows = voters.into_iter().map(|(voter, stake)| {
        let (heard, consumed) = (ledger.heard.get(voter), ledger.consumed.get(voter).map_or(0, |miners| miners.len()));
        let role = if heard.is_some() { "Evaluator" } else { "Follower" };
        let last = heard.map_or("–".into(), |(window, block)| format!("block {block}, window {window}"));
        json!([
            voter,
            role,
            format!("{:.0}", *stake as f64 / 1e9),
            last,
            consumed,
            ledger.reserved.len().saturating_sub(consumed)
        ])
    });
    panel(
        "Validators, as the chain shows them",
        &["Hotkey", "Role", "Stake in alpha", "Last record", "Consumed", "Reserved"],
        rows,
        "",
    )
}

impl Shown for Witness {
    type Annals = Annals;

    fn see(annals: &mut Annals, index: u64, state: &State<Self>, event: &Event<Self>) -> Vec<Run> {
        let place = annals.evaluations.len();
        let brief = |&Evaluation { event, block, miner, record, .. }: &Evaluation| Run {
            event,
            block,
            hotkey: miner.hotkey,
            submitted: miner.block,
            model: miner.model(),
            lane: LANE.into(),
            version: record.window,
            kind: record.kind().to_string(),
            score: (record.kind() != Kind::Bound).then(|| record.own.marks().reward),
            place: [place, 0],
        };
        annals.see(index, state, event).into_iter().map(brief).collect()
    }

    fn concerned(_: &State<Self>, fact: &Fact) -> Vec<Hotkey> {
        if let Fact::Ran { hotkey, .. } | Fact::Graded { hotkey, .. } = fact { vec![*hotkey] } else { Vec::new() }
    }

    fn detail(annals: &Annals, history: &History, run: &Run) -> Value {
        let evaluation @ Evaluation { record, videos, beside, profile, .. } = &annals.evaluations[run.place[0]];
        let (own, is_bound, header) = (
            record.own.marks(),
            record.kind() == Kind::Bound,
            ["Quality", "Reward", "King's quality", "King's reward"],
        );
        let kings = |marks: Option<regnal_events::witness::Marks>| {
            marks.map_or(["–".into(), "–".into()], |marks| {
                [figure(marks.quality, false), figure(marks.reward, false)]
            })
        };
        let [quality, reward] = kings(beside.first().map(|_| record.king.marks()));
        let totals = json!([figure(own.quality, is_bound), figure(own.reward, is_bound), quality, reward]);
        let means = videos.iter().enumerate().map(|(index, video)| {
            let [quality, reward] = kings(beside.get(index).map(|video| video.marks));
            json!([index + 1, figure(video.marks.quality, false), figure(video.marks.reward, false), quality, reward])
        });
        let clips = annals.clips(history, evaluation);
        let sealed = if clips.is_none() { "These appear when the window has closed." } else { "" };
        let panels = [
            panel(
                "In all",
                &header,
                [totals],
                if is_bound { "It was stopped early, so these are upper bounds." } else { "" },
            ),
            panel("By video", &[&["Video"][..], &header].concat(), means, ""),
            panel("By clip", &ClipRow::HEADER, clips.iter().flatten().map(|row| json!(row.cells())), sealed),
        ];
        json!({"profile": profile, "panels": panels, "clips": clips})
    }

    fn versions(annals: &Annals) -> Vec<(String, u32, Block)> {
        let windows = annals.evaluations.chunk_by(|a, b| a.record.window == b.record.window);
        windows.map(|evaluations| (LANE.into(), evaluations[0].record.window, evaluations[0].block)).collect()
    }

    fn stage(state: &State<Self>, verdict: &Verdict) -> Option<(&'static str, Block)> {
        let Verdict::Scored { miner, record } = verdict else { return None };
        Some((
            "result",
            state.rulebook().ledger().reserved.get(miner).filter(|_| record.kind() != Kind::Baseline)?.block,
        ))
    }

    fn status(state: &State<Self>, hotkey: &Hotkey) -> Option<&'static str> {
        let ledger = state.rulebook().ledger();
        let statuses = [
            (ledger.king.is_some_and(|king| king.hotkey == *hotkey), "king"),
            (ledger.retired.contains(hotkey), "retired"),
            (ledger.consumed.values().any(|miners| miners.contains_key(hotkey)), "consumed"),
            (ledger.reserved.contains_key(hotkey), "reserved"),
        ];
        statuses.into_iter().find_map(|(holds, status)| holds.then_some(status))
    }

    fn terms(state: &State<Self>) -> Value {
        json!({
            "margin": state.rulebook().rules().crown.margin, "window": "window", "king": "King", "decimals": 4, "top": 1,
            "has_standing_scores": false, "stages": ["waiting", "downloading", "preparing", "evaluating", "judging"],
            "panels": {"kings": Vec::from_iter(window(state).into_iter().chain(decision(state))), "validator": [evaluator(state), validators(state)]},
        })
    }
}

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Context, Result, ensure};
use regnal_config::Override;
use regnal_events::{
    Review, Rulebook, State, Unfit, WhatIf,
    gas::{self, Gas},
    with_rulebook,
};
use regnal_storage::{Source, replay::rulebook_of};
use serde_json::json;

use super::{
    chronicle::Chronicle,
    compare::Duel,
    history,
    moment::{AtArg, Calendar},
    predictions::Formula,
};
use crate::output::{Output, Verdict, percent};

/// Give the reigns and the pay that other rules would have made of a log's recorded runs
#[derive(clap::Args)]
#[command(after_help = "Example: regnal what-if data --set crown.margin=0.001")]
pub struct Suppose {
    /// A data directory, an export, or the URL of one
    log: PathBuf,
    /// Change a constant, from the start and through every later change of rules
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<Override>,
    /// Also crown only if a paired test puts the chance of no lead at most this high, such as 0.05
    #[arg(long, value_name = "LEVEL")]
    significance: Option<f64>,
    /// Use sealed evidence for that test, if it is at hand
    #[arg(long, requires = "significance")]
    sealed: bool,
    #[command(flatten)]
    at: AtArg,
}

impl Suppose {
    pub fn run(self, output: Output) -> Result<Verdict> {
        if let Some(level) = self.significance {
            ensure!(level > 0.0 && level < 1.0, "--significance lies between 0 and 1, such as 0.05");
            let chronicle = Chronicle::read(&self.log, &self.at, |_, _, _| {})?;
            let review = |state: &State<Gas>, verdict| self.test(&chronicle, state, verdict, level);
            return self.suppose::<Gas>(chronicle.history.source(), Some(&review), output);
        }
        let history = crate::places::open_log(&self.log)?;
        with_rulebook!(rulebook_of(history.source())?.as_str(), R => self.suppose::<R>(history.source(), None, output))
    }

    fn test(
        &self,
        chronicle: &Chronicle,
        state: &State<Gas>,
        verdict: gas::Verdict,
        level: f64,
    ) -> Result<gas::Verdict, String> {
        let gas::Verdict::Crowned { submission, lane, score, bar: Some(bar) } = verdict else { return Ok(verdict) };
        let (gas, now) = (state.rulebook(), state.chain().block());
        let king = state.kings().rfind(|reign| reign.lane == lane.to_string());
        let latest =
            |hotkey| {
                chronicle.annals.runs.iter().rfind(|run| {
                    run.block <= now && run.score.is_some() && (run.id.lane, run.hotkey()) == (lane, hotkey)
                })
            };
        let runs =
            latest(submission.hotkey).zip(king.and_then(|king| latest(king.hotkey))).ok_or("a run of the king")?;
        let (rules, scoring) = gas.formula(lane).cloned().ok_or("a benchmark version")?;
        match Duel::of(chronicle, &Formula { rules, scoring }, runs.into(), self.sealed, 0)
            .map_err(|error| format!("evidence, but {error:#}"))?
        {
            Duel { lead: Some(lead), at_hand, all } if at_hand == all => {
                Ok(if lead.p_no_lead <= level { verdict } else { gas::Verdict::FellShort { submission, score, bar } })
            }
            _ => Err(format!(
                "the outputs of the runs in events {} and {}, some of which are sealed",
                runs.0.event, runs.1.event
            )),
        }
    }

    fn suppose<R: Rulebook>(&self, source: &dyn Source, review: Option<Review<R>>, output: Output) -> Result<Verdict> {
        let amend = |rules: &R::Rules| Override::amend::<R>(rules, &self.set).map_err(|error| Unfit(error.to_string()));
        let (mut what_if, mut calendar) = (None, Calendar::default());
        self.at.walk::<R>(source, |_, state, event| {
            calendar.see(state, event);
            let supposed = what_if.get_or_insert_with(|| {
                let mut supposed = WhatIf::new(state.rulebook().rules(), &amend)?;
                supposed.review = review.map(|review| review as Review<R>);
                Ok(supposed)
            });
            if let Some(unfit) = supposed.as_mut().ok().and_then(|supposed| supposed.see(event).err()) {
                *supposed = Err(unfit);
            }
        })?;
        let WhatIf { real, other, lacks, .. } = what_if.context("nothing has happened in this log")??.finish();

        history::show(&other.state.rulebook().reigns(), &calendar, output)?;
        let [real_pay, other_pay] = [&real, &other].map(|timeline| timeline.mean_payout().shares);
        let hotkeys: BTreeSet<_> = real_pay.keys().chain(other_pay.keys()).collect();
        let changes: Vec<_> = hotkeys
            .into_iter()
            .map(|hotkey| (hotkey, [&real_pay, &other_pay].map(|pay| pay.get(hotkey).copied().unwrap_or(0.0))))
            .filter(|(_, [real, other])| (real - other).abs() > 1e-9)
            .collect();
        for (hotkey, [real, other]) in &changes {
            output.record(&json!({"payee": hotkey, "mean_share": real, "mean_share_if": other}))?;
        }
        if !changes.is_empty() {
            let rows =
                changes.iter().map(|(hotkey, [real, other])| vec![hotkey.to_string(), percent(*real), percent(*other)]);
            output.table(&["Mean share of emission", "As it was", "What if"], rows)?;
        }
        let Some(lack) = lacks else { return Ok(Verdict::Done) };
        let block = other.state.chain().block();
        output.record(&json!({"stops_at": block, "needs": lack}))?;
        output.say(format_args!(
            "This stops at block {}. From there the other history needs {lack}",
            calendar.tell(block)
        ))?;
        Ok(Verdict::Negative)
    }
}

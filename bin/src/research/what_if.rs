use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Context, Result};
use regnal_config::Override;
use regnal_events::{Rulebook, Unfit, WhatIf, with_rulebook};
use regnal_storage::{Source, replay::rulebook_of};
use serde_json::json;

use super::{
    history,
    moment::{AtArg, Calendar},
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
    #[command(flatten)]
    at: AtArg,
}

impl Suppose {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let history = crate::places::open_log(&self.log)?;
        with_rulebook!(rulebook_of(history.source())?.as_str(), R => self.suppose::<R>(history.source(), output))
    }

    fn suppose<R: Rulebook>(&self, source: &dyn Source, output: Output) -> Result<Verdict> {
        let amend = |rules: &R::Rules| Override::amend::<R>(rules, &self.set).map_err(|error| Unfit(error.to_string()));
        let (mut what_if, mut calendar) = (None, Calendar::default());
        self.at.walk::<R>(source, |_, state, event| {
            calendar.see(state, event);
            let supposed = what_if.get_or_insert_with(|| WhatIf::new(state.rulebook().rules(), &amend));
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
        let Some(job) = lacks else { return Ok(Verdict::Done) };
        let block = other.state.chain().block();
        output.record(&json!({"stops_at": block, "needs": job}))?;
        output.say(format_args!(
            "This stops at block {}. From there the other history needs the job {job}, which was never done as it would have been",
            calendar.tell(block)
        ))?;
        Ok(Verdict::Negative)
    }
}

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use regnal_config::Preset;
use regnal_faults::{Totals, play_all, player};
use serde_json::json;

use crate::output::{Output, Verdict};

/// Put the node's logic through simulated crashes, full disks and lost results, and check each history
#[derive(clap::Args)]
#[command(after_help = "Example: regnal simulate-faults --seeds 100000")]
pub struct Faults {
    /// gas, reax or witness
    #[arg(long, default_value = "gas")]
    rules: Preset,
    /// How many histories
    #[arg(long, default_value_t = 1000)]
    seeds: u64,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    first: u64,
    /// Play this seed alone, and show what happens in it
    #[arg(long, conflicts_with_all = ["seeds", "first"])]
    seed: Option<u64>,
}

impl Faults {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let play = player(self.rules.rulebook)
            .context("those rules are no competition of their own; try gas, reax or witness")?;
        let (totals, failure) = match self.seed {
            Some(seed) => {
                let outcome = play(seed, None, true);
                outcome.trace.iter().try_for_each(|line| output.say(line))?;
                (
                    Totals { seeds: 1, ..outcome.totals },
                    Some((seed, outcome.violations)).filter(|(_, violations)| !violations.is_empty()),
                )
            }
            None => {
                let bar = ProgressBar::new(self.seeds);
                let played = play_all(play, self.first, self.seeds, || bar.inc(1));
                bar.finish_and_clear();
                played
            }
        };
        let (seed, violations) = failure.clone().unzip();
        output.record(&json!({"ok": failure.is_none(), "totals": totals, "seed": seed, "violations": violations}))?;
        let Totals { seeds, events, crashes, failed_jobs, lost_transactions, crownings } = totals;
        output.say(format_args!(
            "{seeds} histories, with {events} events, {crashes} crashes, {failed_jobs} failed jobs, {lost_transactions} lost transactions and {crownings} crownings"
        ))?;
        let Some((seed, violations)) = failure else { return output.say("Every check holds.").map(|()| Verdict::Done) };
        violations.iter().try_for_each(|violation| {
            output.say(format_args!("{:?} FAILS: {}", violation.checker, violation.detail))
        })?;
        output.say(format_args!(
            "See it again with `regnal simulate-faults --rules {} --seed {seed}`",
            self.rules.name
        ))?;
        Ok(Verdict::Negative)
    }
}

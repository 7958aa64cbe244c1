use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;
use serde_json::json;

use super::{chronicle::Chronicle, moment::AtArg};
use crate::output::{Output, Verdict};

/// Rank the scores of each benchmark version by itself, since those of different ones are not comparable
#[derive(clap::Args)]
#[command(after_help = "Example: regnal leaderboard data --last 3")]
pub struct Leaderboard {
    /// A data directory, an export, or the URL of one
    log: PathBuf,
    /// Only each lane's latest N versions
    #[arg(long, value_name = "N")]
    last: Option<usize>,
    #[command(flatten)]
    at: AtArg,
}

impl Leaderboard {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let chronicle = Chronicle::read(&self.log, &self.at, |_, _, _| {})?;
        let mut lanes = BTreeMap::<_, BTreeMap<_, BTreeMap<_, _>>>::new();
        for (run, score) in chronicle.runs.iter().filter_map(|run| Some((run, run.score?))) {
            // A run that was struck out gives way to the one that replaced it.
            lanes
                .entry(run.id.lane)
                .or_default()
                .entry(run.id.version)
                .or_default()
                .insert(run.id.submission, (run, score));
        }
        if lanes.is_empty() {
            output.say("Nothing has been scored.")?;
        }
        for (lane, versions) in lanes {
            let older = versions.len().saturating_sub(self.last.unwrap_or(usize::MAX));
            for (version, runs) in versions.into_iter().skip(older) {
                let (mut runs, mut rows): (Vec<_>, _) = (runs.into_values().collect(), Vec::new());
                runs.sort_by(|a, b| b.1.total_cmp(&a.1));
                for (rank, (run, score)) in (1..).zip(runs) {
                    output.record(&json!({
                        "lane": lane.to_string(), "version": version, "rank": rank, "model": run.model, "hotkey": run.hotkey(),
                        "score": score, "event": run.event, "block": run.block, "utc": chronicle.calendar.time(run.block),
                    }))?;
                    let when = chronicle.calendar.tell(run.block);
                    rows.push(vec![
                        rank.to_string(),
                        run.model.clone(),
                        run.hotkey().to_string(),
                        format!("{score:.4}"),
                        run.event.to_string(),
                        when,
                    ]);
                }
                output.table(&[&format!("{lane} v{version}"), "Model", "Hotkey", "Score", "Event", "Block"], rows)?;
            }
        }
        Ok(Verdict::Done)
    }
}

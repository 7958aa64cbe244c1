use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;
use serde_json::json;

use super::{
    chronicle::{Chronicle, Run},
    moment::AtArg,
};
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
        let mut lanes = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for run in chronicle.annals.runs.iter().filter(|run| run.score.is_some()) {
            lanes.entry(run.id.lane).or_default().entry(run.id.version).or_default().push(run);
        }
        if lanes.is_empty() {
            output.say("Nothing has been scored.")?;
        }
        for (lane, versions) in lanes {
            let older = versions.len().saturating_sub(self.last.unwrap_or(usize::MAX));
            for (version, runs) in versions.into_iter().skip(older) {
                let mut rows = Vec::new();
                for (rank, run) in (1..).zip(Run::ranked(runs.into_iter())) {
                    let score = run.score.unwrap_or_default();
                    output.record(&json!({
                        "lane": lane.to_string(), "version": version, "rank": rank, "model": run.model, "hotkey": run.hotkey(),
                        "score": score, "event": run.event, "block": run.block, "utc": chronicle.annals.calendar.time(run.block),
                    }))?;
                    let when = chronicle.annals.calendar.tell(run.block);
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

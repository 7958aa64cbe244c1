use std::path::PathBuf;

use anyhow::Result;
use regnal_events::{Block, Event, Observation, Reign, Rulebook, with_rulebook};
use regnal_storage::{
    Source,
    replay::{Replayed, rulebook_of},
};

use crate::output::{Output, Verdict};

/// List a log's reigns, oldest first
#[derive(clap::Args)]
#[command(after_help = "Example: regnal history data --at 500")]
pub struct History {
    /// A data directory, an export, or the URL of one
    log: PathBuf,
    /// As things stood at the end of this block
    #[arg(long, value_name = "BLOCK")]
    at: Option<u64>,
}

impl History {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let history = crate::places::open_log(&self.log)?;
        let source = history.source();
        let until = Block(self.at.unwrap_or(u64::MAX));
        show(&with_rulebook!(rulebook_of(source)?.as_str(), R => reigns::<R>(source, until)?), output)?;
        Ok(Verdict::Done)
    }
}

fn reigns<R: Rulebook>(source: &dyn Source, until: Block) -> Result<Vec<Reign>> {
    let mut is_past = false;
    let replayed = Replayed::<R>::default().finish(source, |_, event| {
        is_past |= matches!(event, Event::Observed(Observation::Block { header, .. }) if header.number > until);
        !is_past
    })?;
    Ok(replayed.state.map(|state| state.rulebook().reigns()).unwrap_or_default())
}

pub fn show(reigns: &[Reign], output: Output) -> Result<()> {
    reigns.iter().try_for_each(|reign| output.record(reign))?;
    if reigns.is_empty() {
        return output.say("Nobody has been crowned.");
    }
    let row = |reign: &Reign| {
        let blocks = match (reign.adopted, reign.to_block) {
            (true, Some(Block(0))) => "before the log".into(),
            (adopted, to) => {
                let from = if adopted { "before the log".into() } else { reign.from_block.to_string() };
                format!("{from} to {}", to.map_or("now".into(), |block| block.to_string()))
            }
        };
        let score = match (reign.adopted, reign.voided) {
            (true, _) => "adopted".into(),
            (_, voided) => format!("{:.4} (v{}){}", reign.score, reign.window, if voided { ", voided" } else { "" }),
        };
        vec![
            reign.lane.clone(),
            reign.model.clone(),
            reign.hotkey.to_string(),
            score,
            blocks,
            reign.defences.to_string(),
        ]
    };
    output.table(&["Lane", "Model", "Hotkey", "Crowned with", "Blocks", "Defences"], reigns.iter().map(row))
}

use std::path::PathBuf;

use anyhow::{Result, ensure};
use regnal_events::{Block, Hotkey, Reign, Rulebook, with_rulebook};
use regnal_storage::replay::rulebook_of;
use serde::Serialize;

use super::moment::{AtArg, Calendar, Utc};
use crate::output::{Output, Verdict};

/// List a log's reigns, oldest first
#[derive(clap::Args)]
#[command(after_help = "Example: regnal history data --at 500")]
pub struct History {
    /// A data directory, an export, or the URL of one
    log: PathBuf,
    #[command(flatten)]
    at: AtArg,
    /// Only this lane's, such as image
    #[arg(long)]
    lane: Option<String>,
    /// Only this hotkey's
    #[arg(long, value_name = "SS58")]
    hotkey: Option<Hotkey>,
}

#[derive(Serialize)]
pub struct Dated<'a> {
    #[serde(flatten)]
    reign: &'a Reign,
    from_utc: Option<Utc>,
    to_utc: Option<Utc>,
}

impl<'a> Dated<'a> {
    pub fn of(reign: &'a Reign, calendar: &Calendar) -> Self {
        Self {
            reign,
            from_utc: calendar.time(reign.from_block),
            to_utc: reign.to_block.and_then(|block| calendar.time(block)),
        }
    }
}

impl History {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let (history, mut calendar) = (crate::places::open_log(&self.log)?, Calendar::default());
        let mut reigns = with_rulebook!(rulebook_of(history.source())?.as_str(), R => {
            let is_known = |lane: &String| R::LANES.iter().any(|known| known.eq_ignore_ascii_case(lane));
            ensure!(self.lane.as_ref().is_none_or(is_known), "this log's lanes are: {}", R::LANES.join(", "));
            Rulebook::reigns(self.at.walk::<R>(history.source(), |_, state, event| calendar.see(state, event))?.rulebook())
        });
        reigns.retain(|reign| {
            self.lane.as_ref().is_none_or(|lane| lane.eq_ignore_ascii_case(&reign.lane))
                && self.hotkey.is_none_or(|hotkey| hotkey == reign.hotkey)
        });
        show(&reigns, &calendar, output).map(|()| Verdict::Done)
    }
}

pub fn show(reigns: &[Reign], calendar: &Calendar, output: Output) -> Result<()> {
    reigns.iter().try_for_each(|reign| output.record(&Dated::of(reign, calendar)))?;
    if reigns.is_empty() {
        return output.say("Nobody has been crowned.");
    }
    let row = |reign: &Reign| {
        let blocks = match (reign.adopted, reign.to_block) {
            (true, Some(Block(0))) => "before the log".into(),
            (adopted, to) => {
                let from = if adopted { "before the log".into() } else { calendar.tell(reign.from_block) };
                format!("{from} to {}", to.map_or("now".into(), |block| calendar.tell(block)))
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

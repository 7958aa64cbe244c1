use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use regnal_events::{Hotkey, Rulebook, witness::Witness};
use regnal_storage::replay::{rulebook_of, walk};

use super::annals::{Annals, ClipRow};
use crate::output::{Output, Verdict};

/// Compute a hotkey's reward on each clip again, from the evidence that a closed window has released
#[derive(clap::Args)]
#[command(after_help = "Example: regnal witness clips https://example.org/log 5Grw...")]
pub struct Clips {
    /// A data directory, an export, or the URL of one
    log: PathBuf,
    hotkey: Hotkey,
    /// [default: the latest in which the log's validator evaluated it]
    #[arg(long)]
    window: Option<u32>,
}

impl Clips {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let (history, mut annals) = (crate::places::open_log(&self.log)?, Annals::default());
        ensure!(rulebook_of(history.source())? == Witness::NAME, "this log does not follow the rules of Witness");
        walk::<Witness>(history.source(), |index, state, event| _ = annals.see(index, state, event))?;
        let found = annals
            .evaluations
            .iter()
            .rfind(|it| it.miner.hotkey == self.hotkey && self.window.is_none_or(|window| window == it.record.window));
        let evaluation =
            found.context("the log has no such evaluation; `regnal explain` says where the hotkey stands")?;
        let window = evaluation.record.window;
        let rows = annals.clips(&history, evaluation).with_context(|| {
            format!("the evidence of window {window} is not at hand; it is released when the window closes")
        })?;
        rows.iter().try_for_each(|row| output.record(row))?;
        output.say(format_args!("In window {window}, the evaluator gave it {}", evaluation.record.phrase()))?;
        output.table(&ClipRow::HEADER, rows.iter().map(ClipRow::cells)).map(|()| Verdict::Done)
    }
}

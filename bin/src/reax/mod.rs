//! The commands that only REAX has, and its side of those that every rulebook has.

pub mod annals;
mod approve;
#[cfg(feature = "node")]
mod copies;
#[cfg(feature = "node")]
pub mod eval;
mod feedback;
pub mod generate;
#[cfg(feature = "node")]
pub mod pack;
mod panel;
#[cfg(feature = "node")]
pub mod rerun;
pub mod scoring;
mod slots;

use anyhow::Result;

use crate::output::{Output, Verdict};

#[derive(clap::Subcommand)]
pub enum Command {
    Items(generate::Generate),
    Panel(panel::Panel),
    Key(approve::Key),
    Approve(approve::Approve),
    #[cfg(feature = "node")]
    Copies(copies::Copies),
    Feedback(feedback::Feedback),
    Slots(slots::Slots),
}

impl Command {
    pub fn run(self, output: Output) -> Result<Verdict> {
        match self {
            Self::Items(generate) => generate.run(output),
            Self::Panel(panel) => panel.run(output),
            Self::Key(key) => key.run(output),
            Self::Approve(approve) => approve.run(output),
            #[cfg(feature = "node")]
            Self::Copies(copies) => copies.run(output),
            Self::Feedback(feedback) => feedback.run(output),
            Self::Slots(slots) => slots.run(output),
        }
    }
}

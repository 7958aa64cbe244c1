//! The commands that need no engine.

mod diff;
mod explain;
mod export;
pub mod history;
pub mod moment;
pub mod score;
mod what_if;

use anyhow::Result;

use crate::{
    auditing,
    output::{Output, Verdict},
};

#[derive(clap::Subcommand)]
pub enum Command {
    Score(score::Score),
    History(history::History),
    Explain(explain::Explain),
    WhatIf(what_if::Suppose),
    Diff(diff::Diff),
    Export(export::Export),
    Audit(Box<auditing::Audit>),
    Receipt(auditing::receipt::Issue),
    VerifyReceipt(auditing::receipt::Verify),
}

impl Command {
    pub fn run(self, output: Output) -> Result<Verdict> {
        match self {
            Self::Score(score) => score.run(output),
            Self::History(history) => history.run(output),
            Self::Explain(explain) => explain.run(output),
            Self::WhatIf(what_if) => what_if.run(output),
            Self::Diff(diff) => diff.run(output),
            Self::Export(export) => export.run(output),
            Self::Audit(audit) => audit.run(output),
            Self::Receipt(receipt) => receipt.run(output),
            Self::VerifyReceipt(receipt) => receipt.run(output),
        }
    }
}

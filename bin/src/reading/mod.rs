//! The commands that need no engine.

mod export;
pub mod score;

use anyhow::Result;

use crate::{
    auditing,
    output::{Output, Verdict},
    research,
};

#[derive(clap::Subcommand)]
pub enum Command {
    Score(score::Score),
    #[command(flatten)]
    Research(research::Command),
    Export(export::Export),
    Audit(Box<auditing::Audit>),
    Receipt(auditing::receipt::Issue),
    VerifyReceipt(auditing::receipt::Verify),
}

impl Command {
    pub fn run(self, output: Output) -> Result<Verdict> {
        match self {
            Self::Score(score) => score.run(output),
            Self::Research(research) => research.run(output),
            Self::Export(export) => export.run(output),
            Self::Audit(audit) => audit.run(output),
            Self::Receipt(receipt) => receipt.run(output),
            Self::VerifyReceipt(receipt) => receipt.run(output),
        }
    }
}

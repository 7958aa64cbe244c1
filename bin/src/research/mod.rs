//! Questions that a log can answer.

pub mod chronicle;
mod compare;
mod dictionary;
mod diff;
mod ensemble;
pub mod explain;
pub mod history;
mod leaderboard;
mod models;
pub mod moment;
mod predictions;
pub mod report;
mod sheet;
mod statistics;
mod table_file;
mod tables;
mod what_if;

use anyhow::Result;

use crate::output::{Output, Verdict};

#[derive(clap::Subcommand)]
pub enum Command {
    History(history::History),
    Leaderboard(leaderboard::Leaderboard),
    Explain(explain::Explain),
    Compare(compare::Compare),
    Report(report::Report),
    WhatIf(what_if::Suppose),
    Diff(diff::Diff),
    Tables(tables::Tables),
}

impl Command {
    pub fn run(self, output: Output) -> Result<Verdict> {
        match self {
            Self::History(history) => history.run(output),
            Self::Leaderboard(leaderboard) => leaderboard.run(output),
            Self::Explain(explain) => explain.run(output),
            Self::Compare(compare) => compare.run(output),
            Self::Report(report) => report.run(output),
            Self::WhatIf(what_if) => what_if.run(output),
            Self::Diff(diff) => diff.run(output),
            Self::Tables(tables) => tables.run(output),
        }
    }
}

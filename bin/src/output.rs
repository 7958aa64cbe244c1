//! Results on stdout, for people or as JSON.

use std::{
    fmt::Display,
    io::{self, Write},
};

use anyhow::Result;
use comfy_table::{Table, presets};
use serde::Serialize;

/// How a command that ran to its end turned out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Done,
    /// A failed audit, a rejected package.
    Negative,
}

impl Verdict {
    pub fn of(is_positive: bool) -> Self {
        if is_positive { Self::Done } else { Self::Negative }
    }
}

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// A line that only programs get.
    pub fn record(self, record: &impl Serialize) -> Result<()> {
        if self.json {
            writeln!(io::stdout(), "{}", serde_json::to_string(record)?)?;
        }
        Ok(())
    }

    /// A line that only people get.
    pub fn say(self, line: impl Display) -> Result<()> {
        if !self.json {
            writeln!(io::stdout(), "{}", printable(&line.to_string()))?;
        }
        Ok(())
    }

    /// A table that only people get.
    pub fn table(self, header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
        let mut table = Table::new();
        table.load_style(presets::UTF8_FULL_CONDENSED).set_header(header.iter().map(|cell| printable(cell)));
        table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| printable(cell)).collect::<Vec<_>>()));
        table.lines().try_for_each(|line| self.say(line))
    }
}

/// Names and reasons come from miners and from strangers' logs, and must not drive the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

#[cfg(feature = "node")]
pub fn gib(bytes: u64) -> String {
    format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30))
}

//! Checking a log without trusting its validator.
//!
//! An [`Audit`] is opened, which checks integrity, and is then taken deeper one step at a time.
//! Whatever is wrong with the log is a finding in its [`Report`]. An error means only that the
//! audit could not be done.

mod chain;
mod decisions;
mod files;
mod integrity;
mod memory;
mod receipt;
mod report;

use std::path::PathBuf;

use anyhow::Result;
use regnal_events::{Hotkey, audit::Finding, codec};
use regnal_storage::{Error, History};

use self::memory::Memory;
pub use self::{
    chain::Archive,
    receipt::Receipt,
    report::{ChainCheck, Counts, Depth, Report, Rerun},
};

#[derive(Clone, Debug, Default)]
pub struct Request {
    /// A data directory, an export or a URL.
    pub log: PathBuf,
    /// Who must vouch for the log.
    pub hotkey: Option<Hotkey>,
    /// Logs, checkpoints or receipts that others were shown, which must be of this history.
    pub against: Vec<PathBuf>,
    /// Where earlier audits are remembered. `None` remembers nothing.
    pub state: Option<PathBuf>,
    /// Whether to leave out the files that an earlier audit checked.
    pub is_incremental: bool,
    /// Whether to begin again, as if there had been no earlier audit.
    pub forgets: bool,
    /// Where a URL is mirrored.
    pub cache: PathBuf,
}

pub struct Audit {
    pub history: History,
    pub report: Report,
    memory: Memory,
    is_incremental: bool,
}

/// Opens the log, and lets `deepen` go on if it is whole.
pub fn audit(request: &Request, deepen: impl FnOnce(&mut Audit) -> Result<()>) -> Result<Report> {
    let mut audit = match Audit::open(request) {
        Ok(audit) => audit,
        Err(error) => return Ok(Report { findings: vec![as_finding(error)?], ..Report::default() }),
    };
    let is_one_history = audit.report.findings.is_empty();
    if let Err(error) = deepen(&mut audit) {
        audit.report.findings.push(as_finding(error)?);
    }
    let Audit { history, mut report, memory, .. } = audit;
    report.close();
    // The checkpoint that a fork contradicts is the proof of it, and must not be replaced.
    if is_one_history && let Err(error) = memory.save(history.attested(), report.ok) {
        tracing::warn!("This audit will not be remembered: {error:#}");
    }
    Ok(report)
}

/// The error itself if it says nothing about the log.
pub fn as_finding(error: anyhow::Error) -> Result<Finding> {
    match error.downcast()? {
        damage @ Error::Damaged(_) => Ok(Finding::general(damage)),
        // The hashes hold, so this is what the validator wrote.
        unreadable @ Error::Event { index, cause: codec::Error::Malformed(_) } => {
            Ok(Finding { event: Some(index), ..Finding::general(unreadable) })
        }
        other => Err(other.into()),
    }
}

//! The auditor's commands.

#[cfg(feature = "node")]
pub mod fetch;
#[cfg(feature = "node")]
mod recorded;
#[cfg(feature = "node")]
mod refusals;
mod report;
#[cfg(feature = "node")]
pub mod rerun;

pub mod receipt;

use std::{path::PathBuf, thread, time::Duration};

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use regnal_audit::{Archive, Report, Request, audit};
use regnal_events::{Block, Hotkey, Rulebook, audit::Finding, with_rulebook};
use regnal_storage::replay::rulebook_of;
use url::Url;

use crate::{
    output::{Output, Verdict},
    places,
};

/// Prove a log unaltered, derive every score, crown and weight again, and check it against the world
#[derive(clap::Args)]
#[command(after_help = "Example: regnal audit https://example.org/log --hotkey 5Grw... --rerun 500")]
pub struct Audit {
    /// A data directory, an export, or the URL of one
    log: PathBuf,
    /// The validator that must vouch for the log
    #[arg(long, value_name = "SS58")]
    hotkey: Option<Hotkey>,
    /// How far to go [default: decisions, or observations with --archive or --rerun]
    #[arg(long, value_enum)]
    depth: Option<Depth>,
    /// Compare the log with the chain, as this archive node has it. Repeat it for more endpoints
    #[arg(long, value_name = "wss://…")]
    archive: Vec<Url>,
    /// Leave out the blocks before this one
    #[arg(long, value_name = "BLOCK", requires = "archive")]
    from_block: Option<u64>,
    /// A log, checkpoint or receipt that someone else was shown, which must be of the same history
    #[arg(long, value_name = "LOG|FILE")]
    against: Vec<PathBuf>,
    /// Keep watching, and report each time that the log grows, until there is a finding
    #[arg(long)]
    follow: bool,
    /// Seconds between looks
    #[arg(long, value_name = "SECONDS", default_value_t = 60.0, requires = "follow")]
    every: f64,
    /// Fetch and check again the events and evidence that an earlier audit of this URL checked
    #[arg(long)]
    full: bool,
    /// Begin again, as if this log had never been audited
    #[arg(long)]
    forget: bool,
    /// Where audits are remembered [default: ~/.local/state/regnal/audits]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// List every note, and not only the latest
    #[arg(long)]
    notes: bool,
    /// Rerun this many samples, chosen at random, of each of a few runs, and check refused packages
    #[arg(long, value_name = "SAMPLES", value_parser = clap::value_parser!(u64).range(1..))]
    rerun: Option<u64>,
    #[cfg(feature = "node")]
    #[command(flatten)]
    rerunning: rerun::RerunArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Depth {
    /// The events are those that the validator signed, and extend all that it signed before
    Integrity,
    /// Also: every decision and measurement follows from what was observed, and none is missing
    Decisions,
    /// Also: what --archive and --rerun check. Without either, it reruns 200 samples
    Observations,
}

impl Audit {
    pub fn run(mut self, output: Output) -> Result<Verdict> {
        let is_observing = !self.archive.is_empty() || self.rerun.is_some();
        ensure!(
            !is_observing || self.depth.is_none_or(|depth| depth == Depth::Observations),
            "--archive and --rerun need the depth `observations`"
        );
        ensure!(
            self.archive.iter().all(|url| ["ws", "wss"].contains(&url.scheme())),
            "--archive begins with wss:// or ws://"
        );
        let every = Duration::try_from_secs_f64(self.every).ok().filter(|every| !every.is_zero());
        let every = every.ok_or_else(|| anyhow::anyhow!("--every must be above 0"))?;
        if self.depth == Some(Depth::Observations) && !is_observing {
            self.rerun = Some(200);
        }
        ensure!(
            cfg!(feature = "node") || self.rerun.is_none(),
            "a rerun needs the inference engine; install regnal with its default features"
        );

        let mut request = Request {
            log: self.log.clone(),
            hotkey: self.hotkey,
            against: self.against.clone(),
            state: self.state.clone().or_else(places::audits),
            // Files on a disk are cheap to read again, and can have changed.
            is_incremental: !self.full && !self.log.exists(),
            forgets: self.forget,
            cache: places::cache()?,
        };
        let mut last = self.examine(&request)?;
        report::show(&last, self.notes, output)?;
        (request.is_incremental, request.forgets, request.against) = (true, false, Vec::new());
        while self.follow && last.ok {
            thread::sleep(every);
            let has_news = audit(&request, |_| Ok(())).map(|glance| !glance.ok || glance.root != last.root);
            match has_news.and_then(|has_news| has_news.then(|| self.examine(&request)).transpose()) {
                Ok(None) => {}
                Ok(Some(mut report)) => {
                    report.notes.retain(|note| note.event >= last.events);
                    report::show(&report, self.notes, output)?;
                    last = report;
                }
                Err(error) if matches!(error.downcast_ref(), Some(regnal_storage::Error::NotALog(_))) => {
                    last =
                        Report { findings: vec![Finding::general("the log has been taken away")], ..Report::default() };
                    report::show(&last, self.notes, output)?;
                }
                Err(error) => tracing::warn!("The log cannot be audited now, and will be tried again: {error:#}"),
            }
        }
        Ok(Verdict::of(last.ok))
    }

    fn examine(&self, request: &Request) -> Result<Report> {
        audit(request, |audit| match self.depth {
            Some(Depth::Integrity) => Ok(()),
            _ => with_rulebook!(rulebook_of(audit.history.source())?.as_str(), R => self.deepen::<R>(audit)),
        })
    }

    fn deepen<R: Rulebook>(&self, audit: &mut regnal_audit::Audit) -> Result<()> {
        audit.decisions::<R>()?;
        if !self.archive.is_empty() {
            let (archive, bar) = (
                Archive { endpoints: self.archive.clone(), from: self.from_block.map(Block) },
                ProgressBar::no_length(),
            );
            let checked = audit.chain::<R>(&archive, |read, total| {
                bar.set_length(total);
                bar.set_position(read);
            });
            bar.finish_and_clear();
            checked?;
        }
        #[cfg(feature = "node")]
        if let Some(samples) = self.rerun {
            self.rerunning.check(audit, samples)?;
        }
        Ok(())
    }
}

/// The first two depths, remembering nothing.
#[cfg(feature = "node")]
pub fn audit_once(log: &std::path::Path, output: Output) -> Result<Verdict> {
    let request = Request { log: log.into(), ..Request::default() };
    let report = audit(
        &request,
        |audit| with_rulebook!(rulebook_of(audit.history.source())?.as_str(), R => audit.decisions::<R>().map(drop)),
    )?;
    report::show(&report, false, output).map(|()| Verdict::of(report.ok))
}

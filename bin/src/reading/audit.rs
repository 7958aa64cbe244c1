use std::path::PathBuf;

use anyhow::Result;
use regnal_events::{
    Digest, Rulebook,
    audit::{Auditor, Counts, Finding},
};
use regnal_storage::{
    Error, Frontier, History, read,
    replay::{decode, rulebook_of},
};
use serde::Serialize;

use crate::{
    output::{Output, Verdict},
    rulebooks::with_rulebook,
};

/// Prove a log unaltered, and derive every score, crown and weight in it again
#[derive(clap::Args)]
#[command(after_help = "Example: regnal audit public")]
pub struct Audit {
    /// A data directory or an export
    pub log: PathBuf,
    /// How far to go
    #[arg(long, value_enum, default_value_t = Depth::Decisions)]
    pub depth: Depth,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Depth {
    /// The events are those that the checkpoint names
    Integrity,
    /// Also: every decision follows from the observations, and none is missing
    Decisions,
}

#[derive(Default, Serialize)]
struct Report {
    ok: bool,
    events: u64,
    root: Option<Digest>,
    /// The depths that were reached.
    checked: Vec<Depth>,
    counts: Counts,
    not_checked: Vec<String>,
    findings: Vec<Finding>,
}

impl Audit {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let mut report = Report::default();
        if let Err(error) = self.examine(&mut report) {
            report.findings.push(match error.downcast()? {
                damage @ Error::Damaged(_) => Finding::general(damage),
                // The hashes hold, so this is what the validator wrote.
                unreadable @ Error::Event { index, cause: regnal_events::codec::Error::Malformed(_) } => {
                    Finding { event: Some(index), ..Finding::general(unreadable) }
                }
                other => return Err(other.into()),
            });
        }
        report.ok = report.findings.is_empty();
        report
            .not_checked
            .push("who made the checkpoint, which is unsigned: compare the root with one that you trust".into());
        report.not_checked.push("that the observations are true of the chain and of the models".into());
        if report.counts.sealed > 0 {
            report
                .not_checked
                .push(format!("{} measurements and manifests, whose evidence is sealed", report.counts.sealed));
        }
        report.show(output)?;
        Ok(Verdict::of(report.ok))
    }

    fn examine(&self, report: &mut Report) -> Result<()> {
        let history = History::open(&self.log)?;
        // First, so that damage is never mistaken for a wrong decision or a newer format.
        let checkpoint = read(&*history.source, Frontier::default(), None, |_, _| Ok(()))?.checkpoint();
        (report.events, report.root) = (checkpoint.size, Some(checkpoint.root));
        report.checked.push(Depth::Integrity);
        if self.depth == Depth::Decisions {
            with_rulebook!(rulebook_of(&*history.source)?.as_str(), R => check_decisions::<R>(&history, report)?);
            report.checked.push(Depth::Decisions);
        }
        Ok(())
    }
}

fn check_decisions<R: Rulebook>(history: &History, report: &mut Report) -> Result<()> {
    let mut auditor: Option<Auditor<R>> = None;
    read(&*history.source, Frontier::default(), None, |index, bytes| {
        let event = decode::<R>(index, bytes)?;
        let Some(auditor) = &mut auditor else {
            auditor = Some(Auditor::new(event).map_err(|unfit| Error::Damaged(unfit.0))?);
            return Ok(());
        };
        let evidence = event.fact().and_then(R::evidence).map_or(Ok(None), |digest| history.evidence.get(&digest))?;
        auditor.check(&event, evidence.as_deref());
        Ok(())
    })?;
    (report.counts, report.findings) = auditor.map(Auditor::finish).unwrap_or_default();
    if history.is_original && report.counts.sealed > 0 {
        let lost = std::mem::take(&mut report.counts.sealed);
        report
            .findings
            .push(Finding::general(format_args!("{lost} files of evidence are missing from the data directory")));
    }
    Ok(())
}

impl Report {
    fn show(&self, output: Output) -> Result<()> {
        output.record(self)?;
        output.say(if self.ok { "The audit passes." } else { "The audit FAILS." })?;
        if let Some(root) = self.root {
            output.say(format_args!("  Integrity:   {} events, with the root {root}", self.events))?;
        }
        if self.checked.contains(&Depth::Decisions) {
            let Counts { decisions, evidence, .. } = self.counts;
            output.say(format_args!(
                "  Decisions:   {decisions} derived again, and {evidence} facts checked against their evidence"
            ))?;
        }
        for Finding { event, block, problem } in &self.findings {
            let place =
                event.zip(*block).map(|(event, block)| format!("event {event}, block {block}: ")).unwrap_or_default();
            output.say(format_args!("  Finding:     {place}{problem}"))?;
        }
        self.not_checked.iter().try_for_each(|gap| output.say(format_args!("  Not checked: {gap}")))
    }
}

//! The events are those that the validator signed, and all that it has signed is one history.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use regnal_events::audit::Finding;
use regnal_storage::{Attested, Checkpoint, Frontier, History, Source, read, roots_at};

use crate::{Audit, Depth, Receipt, Report, Request, memory::Memory};

/// How a checkpoint stands to a log.
#[derive(PartialEq)]
pub(crate) enum Standing {
    Extended,
    Contradicted,
    /// It is longer, so the log cannot say.
    Ahead,
}

pub(crate) fn standings(source: &dyn Source, checkpoints: &[Checkpoint]) -> Result<Vec<Standing>> {
    let roots = roots_at(source, &checkpoints.iter().map(|checkpoint| checkpoint.size).collect())?;
    let standing = |checkpoint: &Checkpoint| match roots.get(&checkpoint.size) {
        Some(root) if *root == checkpoint.root => Standing::Extended,
        Some(_) => Standing::Contradicted,
        None => Standing::Ahead,
    };
    Ok(checkpoints.iter().map(standing).collect())
}

impl Audit {
    pub(crate) fn open(request: &Request) -> Result<Self> {
        let open = if request.is_incremental { History::open } else { History::open_afresh };
        let history = open(&request.log, &request.cache)?;
        let Attested { identity, checkpoint: signed, .. } = history.attested();
        // First, so that damage is never mistaken for a wrong decision or a newer format.
        let Checkpoint { size, root } =
            read(history.source(), Frontier::default(), Some(*signed), |_, _| Ok(()))?.checkpoint();
        let (origin, hotkey) = (Some(identity.origin().into()), identity.hotkey());
        let report = Report {
            events: size,
            root: Some(root),
            origin,
            hotkey,
            checked: vec![Depth::Integrity],
            ..Report::default()
        };
        let mut audit =
            Self { memory: Memory::load(request, &history)?, history, report, is_incremental: request.is_incremental };

        match (request.hotkey, hotkey) {
            (Some(expected), Some(actual)) if expected != actual => {
                audit.find(format!("{actual} vouches for this log, and not {expected}"))
            }
            (Some(expected), None) => {
                audit.find(format!("no hotkey vouches for this log, so it may not be {expected}'s"))
            }
            (None, None) => {
                audit.report.not_checked.push("whose log this is, since no hotkey vouches for its key".into())
            }
            (None, Some(_)) => {
                audit.report.not_checked.push("that this is the hotkey that you expect; pass --hotkey".into())
            }
            _ => {}
        }
        audit.check_memory()?;
        request.against.iter().try_for_each(|other| audit.check_against(other, request))?;
        Ok(audit)
    }

    pub(crate) fn find(&mut self, problem: String) {
        self.report.findings.push(Finding::general(problem));
    }

    fn check_memory(&mut self) -> Result<()> {
        let (seen, size) = (self.memory.seen.clone(), self.report.events);
        let checkpoints: Vec<_> = seen.iter().map(|(_, attested, _)| attested.checkpoint).collect();
        for ((place, earlier, file), standing) in seen.iter().zip(standings(self.history.source(), &checkpoints)?) {
            let (Checkpoint { size: had, root }, file) = (earlier.checkpoint, file.display());
            let is_same_key = earlier.identity.key() == self.history.attested().identity.key();
            match standing {
                Standing::Extended => self.report.counts.checkpoints += 1,
                Standing::Ahead if is_same_key && *place != self.memory.place => {
                    self.report.not_checked.push(format!("that this is an early copy of the log at {place}; the next audit of that will tell"));
                }
                Standing::Ahead => self.find(format!("the history was rolled back: {had} events were signed at {place}, and now there are {size}. The proof is in {file}")),
                Standing::Contradicted => self.find(format!(
                    "the history was rewritten or forked: at {place} its first {had} events were signed with the root {root}, which they now lack. The proof is in {file}"
                )),
            }
            if standing != Standing::Extended {
                self.memory.distrust_progress();
            }
        }
        Ok(())
    }

    fn check_against(&mut self, other: &Path, request: &Request) -> Result<()> {
        let ours = self.history.attested().clone();
        let unusable =
            |error: anyhow::Error| anyhow::anyhow!("{} cannot be used with --against: {error:#}", other.display());
        let (theirs, log) = Self::open_other(other, &ours, request).map_err(unusable)?;
        let is_same_validator = theirs.identity.key() == ours.identity.key()
            || theirs
                .identity
                .voucher()
                .zip(ours.identity.voucher())
                .is_some_and(|(a, b)| (a.hotkey, a.netuid) == (b.hotkey, b.netuid));
        ensure!(is_same_validator, "{} is of another validator or subnet, so it may well differ", other.display());

        let mut standing = standings(self.history.source(), &[theirs.checkpoint])?.remove(0);
        if let (Standing::Ahead, Some(log)) = (&standing, log) {
            standing = standings(log.source(), &[ours.checkpoint]).map_err(unusable)?.remove(0);
        }
        let (other, shared) = (other.display(), theirs.checkpoint.size.min(ours.checkpoint.size));
        match standing {
            Standing::Extended => self.report.counts.checkpoints += 1,
            Standing::Contradicted => self.find(format!(
                "the validator has signed two histories: this one and {other} differ within their first {shared} events"
            )),
            // A URL was read after the other was signed. A folder may be an early copy.
            Standing::Ahead if !self.history.is_remote() => self.report.not_checked.push(format!(
                "{other}, which was signed at {} events and so is ahead of this copy",
                theirs.checkpoint.size
            )),
            Standing::Ahead => self.find(format!(
                "{other} was signed at {} events, and this log has only {shared}",
                theirs.checkpoint.size
            )),
        }
        Ok(())
    }

    fn open_other(other: &Path, ours: &Attested, request: &Request) -> Result<(Attested, Option<History>)> {
        if !other.is_file() {
            let log = History::open(other, &request.cache)?;
            return Ok((log.attested().clone(), Some(log)));
        }
        let bytes = fs::read(other)?;
        let attested = match serde_json::from_slice::<Receipt>(&bytes) {
            Ok(receipt) => receipt.signed.open()?,
            Err(_) => Attested::open(ours.identity.clone(), &bytes)
                .ok()
                .context("it is neither a receipt nor a checkpoint with this log's key")?,
        };
        Ok((attested, None))
    }
}

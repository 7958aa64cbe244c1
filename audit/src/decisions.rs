//! Every decision follows from the observations, and every measurement from its evidence.

use anyhow::Result;
use regnal_events::{
    Anchor, Block, Event, Observation, Rulebook, State,
    audit::{Auditor, Conclusion, Finding},
    chain::Change,
};
use regnal_storage::{
    Checkpoint, Error, Frontier, read,
    replay::{decode, inventory},
};

use crate::{
    Audit, Depth,
    files::FileCheck,
    integrity::{Standing, standings},
};

/// An anchor that the log itself records, with where.
type Anchored = (u64, Block, Anchor);

impl Audit {
    /// Gives the state at the end of the log.
    pub fn decisions<R: Rulebook>(&mut self) -> Result<State<R>> {
        let source = self.history.source();
        // Evidence is released long after its event, so the releases must be known beforehand.
        let inventory = inventory::<R>(source)?;
        let checked = self.is_incremental.then_some(&self.memory.progress.seals);
        let mut files = FileCheck::new(&self.history, &inventory, checked, &mut self.report.counts);
        let origin = self.history.attested().identity.origin();
        let (mut auditor, mut anchors, mut is_discontinuous) = (None::<Auditor<R>>, Vec::new(), false);
        read(source, Frontier::default(), None, |index, bytes| {
            let event = decode::<R>(index, bytes)?;
            let Some(auditor) = &mut auditor else {
                auditor = Some(Auditor::new(event).map_err(|unfit| Error::Damaged(unfit.0))?);
                return Ok(());
            };
            if let Some(fact) = event.fact() {
                files.check(auditor.state().rulebook(), fact)?.into_iter().for_each(|problem| auditor.find(problem));
            }
            if let Event::Observed(Observation::Restored { discontinuity }) = &event {
                is_discontinuous = discontinuity.is_some();
            }
            // While it catches up after a discontinuity, the node meets the anchors of what it lost.
            if !(is_discontinuous && auditor.state().is_silent()) {
                anchors
                    .extend(own_anchor(auditor.state(), &event, origin).map(|(block, anchor)| (index, block, anchor)));
            }
            auditor.check(&event);
            Ok(())
        })?;
        let (problems, gaps) = files.finish(self.is_incremental)?;
        let auditor = auditor.ok_or_else(|| Error::Damaged("it has no events".into()))?;
        let Conclusion { state, decisions, findings, notes } = auditor.finish();

        self.memory.progress.seals.extend(inventory.released.into_keys());
        (self.report.counts.decisions, self.report.notes) = (decisions, notes);
        self.report.last_block = state.chain().head().map(|head| head.number);
        self.report.findings.extend(findings.into_iter().chain(problems.into_iter().map(Finding::general)));
        self.report.not_checked.extend(gaps);
        self.check_identity::<R>(&state);
        self.check_anchors(&anchors)?;
        self.report.reach(Depth::Decisions);
        Ok(state)
    }

    fn check_identity<R: Rulebook>(&mut self, state: &State<R>) {
        let identity = self.history.attested().identity.clone();
        if identity.rulebook() != R::NAME {
            self.find(format!(
                "the log follows the rulebook {:?}, and its key is for {:?}",
                R::NAME,
                identity.rulebook()
            ));
        }
        let Some(voucher) = identity.voucher() else { return };
        if let Some(validator) = state.role().validator.filter(|validator| *validator != voucher.hotkey) {
            self.find(format!("{} vouches for the log, which records the weights of {validator}", voucher.hotkey));
        }
        if let Some(subnet) = state.chain().subnet().filter(|subnet| Some(subnet.netuid) != voucher.netuid) {
            self.find(format!(
                "the log follows subnet {}, which is not the one that its hotkey vouches for",
                subnet.netuid
            ));
        }
    }

    fn check_anchors(&mut self, anchors: &[Anchored]) -> Result<()> {
        let checkpoints: Vec<_> =
            anchors.iter().map(|(.., anchor)| Checkpoint { size: anchor.size, root: anchor.root }).collect();
        for ((event, block, anchor), standing) in anchors.iter().zip(standings(self.history.source(), &checkpoints)?) {
            if standing == Standing::Extended {
                self.report.counts.checkpoints += 1;
            } else {
                self.report.findings.push(Finding::at(
                    *event,
                    *block,
                    format!("the validator anchored another history on chain: {anchor}"),
                ));
            }
        }
        Ok(())
    }
}

/// A shadow or a node that is catching up can meet the anchors of the validator before it.
fn own_anchor<R: Rulebook>(state: &State<R>, event: &Event<R>, origin: &str) -> Option<(Block, Anchor)> {
    let Event::Observed(Observation::Block { header, changes }) = event else { return None };
    let has_been_live = !state.role().shadow && state.sending().applied.is_some() && state.chain().working().0 > 0;
    changes.iter().find_map(|change| match change {
        Change::Committed { hotkey, fields } if Some(*hotkey) == state.role().validator => {
            Some((header.number, Anchor::parse(fields).filter(|anchor| has_been_live || anchor.origin == origin)?))
        }
        _ => None,
    })
}

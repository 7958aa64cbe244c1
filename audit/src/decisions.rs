//! Every decision follows from the observations, and every measurement from its evidence.

use anyhow::Result;
use regnal_config::{PRESETS, Preset};
use regnal_events::{
    Anchor, Block, Event, Observation, Rulebook, State,
    audit::{Auditor, Conclusion, Finding, Note},
    chain::Change,
    rule_changes,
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
        let checked = self.memory.progress.seals.get(&self.memory.place).filter(|_| self.is_incremental);
        let mut files = FileCheck::new(&self.history, &inventory, checked, &mut self.report.counts);
        let origin = self.history.attested().identity.origin();
        let (mut auditor, mut anchors, mut own_rules) = (None::<Auditor<R>>, Anchors::default(), None);
        read(source, Frontier::default(), None, |index, bytes| {
            let event = decode::<R>(index, bytes)?;
            let Some(auditor) = &mut auditor else {
                let begun = auditor.insert(Auditor::new(event).map_err(|unfit| Error::Damaged(unfit.0))?);
                own_rules = note_on_rules(begun.state().rulebook());
                return Ok(());
            };
            if let Some(fact) = event.fact() {
                files.check(auditor.state().rulebook(), fact)?.into_iter().for_each(|problem| auditor.find(problem));
            }
            anchors.see(index, auditor.state(), &event, origin);
            auditor.check(&event);
            Ok(())
        })?;
        let (problems, gaps) = files.finish(self.is_incremental)?;
        let auditor = auditor.ok_or_else(|| Error::Damaged("it has no events".into()))?;
        let Conclusion { state, decisions, findings, notes } = auditor.finish();

        self.memory.progress.seals.entry(self.memory.place.clone()).or_default().extend(inventory.released.into_keys());
        (self.report.counts.decisions, self.report.notes) = (decisions, notes);
        self.report.notes.extend(own_rules);
        (self.report.subnet, self.report.shadow) = (state.chain().subnet(), state.role().shadow);
        if state.role().shadow {
            self.report
                .not_checked
                .push("the hotkey's weights on chain, since this log is a shadow's and sets none".into());
        }
        self.report.last_block = state.chain().head().map(|head| head.number);
        self.report.findings.extend(findings.into_iter().chain(problems.into_iter().map(Finding::general)));
        self.report.not_checked.extend(gaps);
        self.check_identity::<R>(&state);
        self.check_anchors(&anchors.seen, &state)?;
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
        if state.chain().subnet().is_some() && state.role().validator.is_none() {
            self.find(format!("{} vouches for the log, which records no validator's weights", voucher.hotkey));
        }
        if let Some(subnet) = state.chain().subnet().filter(|subnet| Some(subnet.netuid) != voucher.netuid) {
            self.find(format!(
                "the log follows subnet {}, which is not the one that its hotkey vouches for",
                subnet.netuid
            ));
        }
    }

    fn check_anchors<R: Rulebook>(&mut self, anchors: &[Anchored], state: &State<R>) -> Result<()> {
        if state.chain().subnet().is_some() {
            let covered = anchors.iter().map(|(.., anchor)| anchor.size).max().unwrap_or(0);
            let gap = format!(
                "that others are shown the same log from event {covered} on, since no anchor on chain covers that"
            );
            self.report.not_checked.push(gap);
        }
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

/// Decisions are derived from the log's own rules, so an auditor must know if those are unusual.
fn note_on_rules<R: Rulebook>(rulebook: &R) -> Option<Note> {
    let against =
        |preset: &'static Preset| Some((preset, rule_changes(&preset.rules::<R>([]).ok()?, rulebook.rules())));
    let (preset, changes) = PRESETS.iter().filter_map(against).min_by_key(|(_, changes)| changes.len())?;
    let text = format!("The log begins with the rules `{}`, but changes {}", preset.name, changes.join(", "));
    (!changes.is_empty()).then_some(Note { event: 0, block: Block(0), kind: "rules", text, gained: Vec::new() })
}

#[derive(Default)]
struct Anchors {
    seen: Vec<Anchored>,
    /// Until a transaction of this log has landed, the hotkey may be in another validator's hands.
    has_sent: bool,
    is_discontinuous: bool,
}

impl Anchors {
    fn see<R: Rulebook>(&mut self, index: u64, state: &State<R>, event: &Event<R>, origin: &str) {
        let Event::Observed(observation) = event else { return };
        match observation {
            Observation::Restored { discontinuity } => self.is_discontinuous = discontinuity.is_some(),
            Observation::Configured(role) => self.has_sent &= !role.shadow,
            // While it catches up after a discontinuity, the node meets the anchors of what it lost.
            Observation::Block { header, changes } if !(self.is_discontinuous && state.is_silent()) => {
                let live = state.sending().live.as_ref().map(|live| live.transaction.hash());
                for change in changes {
                    match change {
                        Change::Included { hash, .. } => self.has_sent |= Some(*hash) == live,
                        Change::Committed { hotkey, fields } if Some(*hotkey) == state.role().validator => {
                            let anchor =
                                Anchor::parse(fields).filter(|anchor| self.has_sent || anchor.origin == origin);
                            self.seen.extend(anchor.map(|anchor| (index, header.number, anchor)));
                        }
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }
}

//! Deriving every decision of a log again.

mod notes;

use std::{collections::VecDeque, fmt};

use serde::Serialize;

use self::notes::Notes;
pub use self::notes::{Note, Remark};
use crate::{
    Block, Blocks, Decision, Event, Observation, Rulebook, State, Unfit,
    chain::Change,
    weights::{Row, on_chain},
};

/// After this many, a log has made its point.
pub const MAX_FINDINGS: usize = 100;
/// A timelocked row applies up to an epoch and its reveal period after it is sent, and the
/// validator that this one replaced may have had such rows on their way.
const HANDOVER_ROWS: u64 = 3;
/// No more rows than this can be signed and still be on their way.
const ROWS_IN_FLIGHT: usize = 128;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    /// The event's index, where one is to blame.
    pub event: Option<u64>,
    pub block: Option<Block>,
    pub problem: String,
}

impl Finding {
    pub fn general(problem: impl ToString) -> Self {
        Self { event: None, block: None, problem: problem.to_string() }
    }

    pub fn at(event: u64, block: Block, problem: impl ToString) -> Self {
        Self { event: Some(event), block: Some(block), problem: problem.to_string() }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((event, block)) = self.event.zip(self.block) {
            write!(f, "event {event}, block {block}: ")?;
        }
        f.write_str(&self.problem)
    }
}

pub struct Conclusion<R: Rulebook> {
    pub state: State<R>,
    pub decisions: u64,
    pub findings: Vec<Finding>,
    pub notes: Vec<Note>,
}

/// Follows the recorded events, so one wrong decision is one finding and the rest is still checked.
pub struct Auditor<R: Rulebook> {
    state: State<R>,
    /// The index of the event being checked.
    index: u64,
    /// A withheld decision stays due for ever, and is reported once.
    withheld: Option<Decision<R>>,
    /// When the first row was chosen since the node last took on a role.
    in_role_since: Option<Block>,
    /// The rows that were signed, from the last that applied, each with when another was chosen.
    signed: VecDeque<(Row, Option<Block>)>,
    decisions: u64,
    findings: Vec<Finding>,
    notes: Notes,
}

impl<R: Rulebook> Auditor<R> {
    pub fn new(genesis: Event<R>) -> Result<Self, Unfit> {
        Ok(Self {
            state: State::from_genesis(genesis)?,
            index: 1,
            withheld: None,
            in_role_since: None,
            signed: VecDeque::new(),
            decisions: 0,
            findings: Vec::new(),
            notes: Notes::default(),
        })
    }

    /// Before the next event.
    pub fn state(&self) -> &State<R> {
        &self.state
    }

    pub fn check(&mut self, event: &Event<R>) {
        match event {
            Event::Genesis { .. } => self.find("a second genesis".into()),
            Event::Observed(observation) => {
                self.check_nothing_is_due();
                self.notes.settle(&self.state);
                if let Err(unfit) = self.state.check(observation) {
                    self.find(format!("the observation cannot be accepted: {unfit}"));
                }
                self.check_weights(observation);
            }
            Event::Decided(recorded) => {
                self.decisions += 1;
                match self.state.due() {
                    Some(due) if due == *recorded => {}
                    Some(due) => self.find(format!("recorded {recorded:?}, but {due:?} was due")),
                    None => self.find(format!("recorded {recorded:?}, but nothing was due")),
                }
                if let Decision::WeightsChosen(row) = recorded {
                    let (row, now) = (on_chain(row), self.state.chain().block());
                    let superseded = self.signed.iter_mut().filter(|(signed, _)| *signed != row);
                    superseded.for_each(|(_, since)| _ = since.get_or_insert(now));
                }
                if matches!(recorded, Decision::WeightsChosen(_) | Decision::WeightsWithheld(_)) {
                    self.in_role_since.get_or_insert(self.state.chain().block());
                }
            }
        }
        self.notes.see(self.index, &self.state, event);
        self.state.apply(event);
        self.index += 1;
    }

    pub fn finish(mut self) -> Conclusion<R> {
        self.check_nothing_is_due();
        let notes = self.notes.finish(self.index - 1, &self.state);
        Conclusion { state: self.state, decisions: self.decisions, findings: self.findings, notes }
    }

    fn check_nothing_is_due(&mut self) {
        let due = self.state.due();
        if let Some(decision) = due.as_ref().filter(|_| due != self.withheld) {
            self.find(format!("{decision:?} was due, and is missing"));
        }
        self.withheld = due;
    }

    /// What the hotkey has on chain must be a row that the rules chose.
    fn check_weights(&mut self, observation: &Observation<R>) {
        let chosen = &self.state.sending().chosen;
        match observation {
            Observation::Configured(role)
                if (role.validator, role.shadow) != (self.state.role().validator, self.state.role().shadow) =>
            {
                self.in_role_since = None;
            }
            Observation::Restored { discontinuity: Some(_) } => self.in_role_since = None,
            Observation::Signed { .. } => {
                self.signed.push_back((on_chain(chosen), None));
                self.signed.drain(..self.signed.len().saturating_sub(ROWS_IN_FLIGHT));
            }
            Observation::Block { header, changes } if !self.state.role().shadow => {
                let Some(Change::WeightsApplied(row)) =
                    changes.iter().find(|change| matches!(change, Change::WeightsApplied(_)))
                else {
                    return;
                };
                let handover = Blocks(self.state.rulebook().schedule().weights_every.0.saturating_mul(HANDOVER_ROWS));
                let is_past = |since: &Option<Block>| since.is_some_and(|since| header.number > since + handover);
                if let Some(position) = self.signed.iter().position(|(signed, since)| signed == row && !is_past(since))
                {
                    self.signed.drain(..position);
                } else if *row == on_chain(chosen) || !is_past(&self.in_role_since) {
                    // Nothing else was yet due.
                } else if self.state.sending().is_committed(row) {
                    self.notes.add_stale_row(self.index, &self.state, row);
                } else {
                    let problem =
                        format!("the validator's weights on chain became {row:?}, but {:?} was due", on_chain(chosen));
                    self.report(Finding::at(self.index, header.number, problem));
                }
            }
            _ => {}
        }
    }

    /// Blames the event that is about to be checked.
    pub fn find(&mut self, problem: String) {
        self.report(Finding::at(self.index, self.state.chain().block(), problem));
    }

    fn report(&mut self, finding: Finding) {
        if self.findings.len() < MAX_FINDINGS {
            self.findings.push(finding);
        }
    }
}

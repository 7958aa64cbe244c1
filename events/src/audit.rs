//! Deriving every decision of a log again.

use serde::Serialize;

use crate::{Block, Decision, Event, Rulebook, State, Unfit};

/// After this many, a log has made its point.
const MAX_FINDINGS: usize = 100;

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
}

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Counts {
    pub decisions: u64,
    /// Facts that were checked against their evidence.
    pub evidence: u64,
    /// Facts whose evidence was not at hand.
    pub sealed: u64,
}

/// Follows the recorded events, so one wrong decision is one finding and the rest is still checked.
pub struct Auditor<R: Rulebook> {
    state: State<R>,
    /// The index of the event being checked.
    index: u64,
    /// A withheld decision stays due for ever, and is reported once.
    withheld: Option<Decision<R>>,
    counts: Counts,
    findings: Vec<Finding>,
}

impl<R: Rulebook> Auditor<R> {
    pub fn new(genesis: Event<R>) -> Result<Self, Unfit> {
        Ok(Self {
            state: State::from_genesis(genesis)?,
            index: 1,
            withheld: None,
            counts: Counts::default(),
            findings: Vec::new(),
        })
    }

    /// Checks the next event. `evidence` is the file that its fact commits to, if that is at hand.
    pub fn check(&mut self, event: &Event<R>, evidence: Option<&[u8]>) {
        match event {
            Event::Genesis { .. } => self.find("a second genesis".into()),
            Event::Observed(observation) => {
                self.check_nothing_is_due();
                if let Err(unfit) = self.state.check(observation) {
                    self.find(format!("the observation cannot be accepted: {unfit}"));
                }
            }
            Event::Decided(recorded) => {
                self.counts.decisions += 1;
                match self.state.due() {
                    Some(due) if due == *recorded => {}
                    Some(due) => self.find(format!("recorded {recorded:?}, but {due:?} was due")),
                    None => self.find(format!("recorded {recorded:?}, but nothing was due")),
                }
            }
        }
        if let Some(fact) = event.fact().filter(|fact| R::evidence(fact).is_some()) {
            match evidence.map(|evidence| self.state.rulebook().verify(fact, evidence)) {
                None => self.counts.sealed += 1,
                Some(Ok(())) => self.counts.evidence += 1,
                Some(Err(unfit)) => self.find(unfit.0),
            }
        }
        self.state.apply(event);
        self.index += 1;
    }

    pub fn finish(mut self) -> (Counts, Vec<Finding>) {
        self.check_nothing_is_due();
        (self.counts, self.findings)
    }

    fn check_nothing_is_due(&mut self) {
        let due = self.state.due();
        if let Some(decision) = due.as_ref().filter(|_| due != self.withheld) {
            self.find(format!("{decision:?} was due, and is missing"));
        }
        self.withheld = due;
    }

    fn find(&mut self, problem: String) {
        if self.findings.len() < MAX_FINDINGS {
            self.findings.push(Finding { event: Some(self.index), block: Some(self.state.chain().block()), problem });
        }
    }
}

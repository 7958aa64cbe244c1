//! The rulebook of GAS, BitMind's subnet 34: detectors of media provenance, one king a lane.
//!
//! A commitment becomes an entry. It is fetched and admitted (`admission`), examined and scored
//! (`runs`), and then judged against the king (`crowning`).

mod admission;
mod commitment;
mod crowning;
mod entry;
mod events;
mod jobs;
mod lane;
mod measurement;
pub mod metrics;
pub mod payout;
mod rules;
mod runs;
pub mod sampling;
mod story;
mod throne;
mod window;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use self::{
    commitment::Commitment,
    events::{Deposal, Fact, Fetched, Inspection, Outcome, Refusal, RunId, RunKind, Submission, Verdict},
    jobs::{Fetch, Freeze, Run},
    lane::{Group, Lane, MediaType},
    measurement::{Measurement, Output, Outputs, Row, Tally},
    rules::{Composition, Draw, Limits, Rules, ScoreRules, Scoring, Split},
    window::{Dataset, Window},
};
use self::{
    entry::{Entries, Stage},
    throne::Throne,
};
use crate::{
    Digest, Hotkey, Names, Reign, Rulebook, Schedule, Unfit, Working,
    chain::{Chain, Change},
    jobs::{JobKey, Owed},
    rulebook::require,
    weights::Payout,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gas {
    rules: Rules,
    /// Submissions that await a final verdict. The log remembers the others.
    entries: Entries,
    /// Hotkeys that have had their counted submission in this registration.
    used: BTreeSet<Hotkey>,
    /// Each package's earliest commitment.
    owners: BTreeMap<Digest, Submission>,
    /// The latest commitments that were refused before their package was seen. They still own it.
    claims: BTreeMap<Submission, Commitment>,
    thrones: BTreeMap<Lane, Throne>,
}

impl Gas {
    fn window(&self, lane: Lane) -> Option<&Window> {
        self.thrones.get(&lane)?.window.as_ref()
    }
}

impl Rulebook for Gas {
    const NAME: &'static str = "gas";

    type Rules = Rules;
    type Fact = Fact;
    type Verdict = Verdict;
    type Fetch = Fetch;
    type Freeze = Freeze;
    type Run = Run;

    fn validate(rules: &Rules) -> Result<(), Unfit> {
        rules.validate()
    }

    fn new(rules: Rules) -> Self {
        Self {
            rules,
            entries: Entries::default(),
            used: BTreeSet::new(),
            owners: BTreeMap::new(),
            claims: BTreeMap::new(),
            thrones: BTreeMap::new(),
        }
    }

    fn rules(&self) -> &Rules {
        &self.rules
    }

    fn change_rules(&mut self, rules: Rules) {
        self.rules = rules;
    }

    fn schedule(&self) -> &Schedule {
        &self.rules.schedule
    }

    fn follow(&mut self, chain: &Chain, change: &Change) {
        match change {
            Change::Committed { hotkey, fields } if chain.uid(hotkey).is_some() => {
                if let Some(commitment) = Commitment::parse(&fields.concat()) {
                    self.entries.open(Submission { block: chain.block(), hotkey: *hotkey }, commitment);
                }
            }
            Change::Deregistered(hotkey) => {
                self.used.remove(hotkey);
                for submission in self.entries.of_hotkey(*hotkey).collect::<Vec<_>>() {
                    self.entries.advance(chain, &submission, Stage::Orphaned);
                }
            }
            _ => {}
        }
    }

    fn resume(&mut self, chain: &Chain) {
        let deferred = self.entries.iter().filter(|(_, entry)| entry.stage == Stage::Deferred);
        for submission in deferred.map(|(submission, _)| *submission).collect::<Vec<_>>() {
            self.entries.advance(chain, &submission, Stage::Committed);
        }
    }

    fn excuse(&mut self, job: &JobKey) {
        self.thrones.values_mut().for_each(|throne| throne.excuse(job));
    }

    fn check(&self, fact: &Fact) -> Result<(), Unfit> {
        match fact {
            Fact::Announced { .. } => Ok(()),
            Fact::Frozen(window) => {
                let announced = self.thrones.get(&window.lane).and_then(|throne| throne.announced.as_ref());
                require!(
                    announced.is_some_and(|next| next.version == window.version),
                    "that benchmark version is not the one announced"
                );
                window.check()
            }
            Fact::Fetched { submission, .. } => {
                require!(self.awaits_fetch(submission), "the submission {submission} does not await its package");
                Ok(())
            }
            Fact::Ran { run, profile, outcome } => self.check_run(run, profile, outcome),
        }
    }

    fn observe(&mut self, chain: &Chain, fact: &Fact) {
        match fact {
            Fact::Announced { lane, suite } => self.thrones.entry(*lane).or_default().announce(chain, *suite),
            Fact::Frozen(window) => self.thrones.entry(window.lane).or_default().freeze(chain, window, &self.rules),
            Fact::Fetched { submission, fetched } => {
                self.entries.advance(chain, submission, Stage::Fetched(fetched.clone()))
            }
            Fact::Ran { run, profile, outcome } => self.observe_run(chain, run, profile, outcome),
        }
    }

    fn due(&self, chain: &Chain) -> Option<Verdict> {
        let for_entry =
            |(submission, entry)| self.admission(submission, entry).or_else(|| self.after_run(submission, entry));
        let for_lane = |(lane, throne): (&Lane, _)| self.crowning(chain, *lane, throne);
        self.entries.iter().find_map(for_entry).or_else(|| self.thrones.iter().find_map(for_lane))
    }

    fn apply(&mut self, chain: &Chain, verdict: &Verdict) {
        match verdict {
            Verdict::Admitted(submission) | Verdict::Deferred(submission) => self.admit(chain, submission),
            Verdict::Confirmed { submission, .. } => {
                self.used.insert(submission.hotkey);
                self.entries.advance(chain, submission, Stage::Running);
            }
            Verdict::Requeued(submission) => self.entries.advance(chain, submission, Stage::Running),
            &Verdict::Scored { submission, version, score } => {
                self.entries.advance(chain, &submission, Stage::Scored { version, score, since: chain.working() });
            }
            Verdict::SetAside(submission) => self.entries.set_aside(submission),
            Verdict::Held(submission) => self.entries.hold(submission),
            Verdict::Refused { submission, .. } => self.refuse(submission),
            Verdict::ExamFailed { submission, .. }
            | Verdict::RunFailed { submission, .. }
            | Verdict::FellShort { submission, .. } => _ = self.entries.close(submission),
            &Verdict::Crowned { submission, lane, score, .. } => {
                if let Some(package) = self.entries.close(&submission) {
                    self.thrones.entry(lane).or_default().crown(chain, submission, package, score);
                }
            }
            &Verdict::Rescored { submission, lane, score } => {
                self.entries.close(&submission);
                self.thrones.entry(lane).or_default().rescore(score);
            }
            &Verdict::DefenceOpened { lane, version } => {
                self.thrones.entry(lane).or_default().open_defence(version, chain.working());
            }
            &Verdict::Defended { lane, score } => self.thrones.entry(lane).or_default().defend(score),
            Verdict::Deposed { lane, .. } => self.thrones.entry(*lane).or_default().vacate(chain),
        }
    }

    fn deadline(&self) -> Option<Working> {
        let defences = self.thrones.values().filter_map(|throne| self.defence_deadline(throne));
        defences.chain(self.entries.iter().filter_map(|(_, entry)| self.patience_ends(entry))).min()
    }

    fn owed(&self) -> Vec<Owed<Self>> {
        self.jobs()
    }

    fn payout(&self, chain: &Chain) -> Payout {
        let kings =
            self.thrones.iter().map(|(lane, throne)| (*lane, throne.ranks(self.rules.crown.ranks.len()))).collect();
        payout::payout(&self.rules.split, &self.rules.crown.ranks, &kings, &BTreeMap::new(), chain)
    }

    fn reigns(&self) -> Vec<Reign> {
        let mut reigns: Vec<Reign> = self.thrones.values().flat_map(|throne| throne.reigns.clone()).collect();
        reigns.sort_by_key(|reign| reign.from_block);
        reigns
    }

    fn evidence(fact: &Fact) -> Option<Digest> {
        match fact {
            Fact::Frozen(window) => Some(window.manifest),
            Fact::Ran { outcome: Outcome::Measured { evidence, .. }, .. } => Some(*evidence),
            _ => None,
        }
    }

    fn verify(&self, fact: &Fact, evidence: &[u8]) -> Result<(), Unfit> {
        require!(
            Self::evidence(fact) == Some(Digest::of(evidence)),
            "the evidence is not the file that the event commits to"
        );
        if let Fact::Ran { run, outcome: Outcome::Measured { measurement, .. }, .. } = fact {
            let outputs: Outputs = crate::codec::decode(evidence)
                .map_err(|error| Unfit(format!("the evidence cannot be read: {error}")))?;
            let derived = self.window(run.lane).map(|window| outputs.measure(window));
            require!(
                derived.as_ref() == Some(measurement),
                "the measurement of {run} does not follow from its evidence"
            );
        }
        Ok(())
    }

    /// A failed exam is free, so its packages could otherwise fill the disk.
    fn discards(&self, verdict: &Verdict) -> Option<Digest> {
        let (Verdict::ExamFailed { submission, .. } | Verdict::RunFailed { submission, kind: RunKind::Exam, .. }) =
            verdict
        else {
            return None;
        };
        let package = self.entries.get(submission)?.package.as_ref()?;
        let has_reigned =
            self.thrones.get(&package.lane)?.reigns.iter().any(|reign| reign.file_hash == package.file_hash);
        (!has_reigned).then_some(package.file_hash)
    }

    fn tell(&self, verdict: &Verdict, names: Names) -> String {
        self.sentence(verdict, names)
    }
}

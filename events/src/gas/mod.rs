//! The rulebook of GAS, BitMind's subnet 34: detectors of media provenance, one king a lane.
//!
//! A commitment becomes an entry. It is fetched and admitted (`admission`), examined and scored
//! (`runs`), and then judged against the king (`crowning`). Miners who make media instead are `generators`.

mod admission;
mod commitment;
mod crowning;
mod entry;
mod events;
mod evidence;
pub mod generators;
mod jobs;
mod lane;
mod measurement;
pub mod metrics;
mod orders;
pub mod payout;
mod reasons;
mod remarks;
mod rules;
mod runs;
pub mod sampling;
mod story;
mod throne;
mod views;
mod window;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use self::{
    commitment::Commitment,
    entry::Package,
    events::{Deposal, Fact, Fetched, Inspection, Outcome, Refusal, RunId, RunKind, Submission, Verdict},
    evidence::{Listed, Listing, Samples},
    jobs::{Chore, Fetch, Freeze, Run},
    lane::{Group, Lane, MediaType},
    measurement::{Measurement, Output, Outputs, Row, Tally},
    orders::Order,
    rules::{Composition, Draw, Limits, Rules, ScoreRules, Scoring, Split},
    window::{DAMAGED, Dataset, Window},
};
use self::{
    entry::{Entries, Stage},
    generators::Generators,
    throne::Throne,
};
use crate::{
    Alarm, Digest, Event, Hotkey, Names, Need, Observation, Reign, Rulebook, Schedule, Unfit, Waiting, Working,
    audit::Remark,
    chain::{Chain, Change},
    evidence::{Seal, Sealed},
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
    blocked: BTreeSet<Hotkey>,
    /// Each package's earliest commitment.
    owners: BTreeMap<Digest, Submission>,
    /// The latest commitments that were refused before their package was seen. They still own it.
    claims: BTreeMap<Submission, Commitment>,
    thrones: BTreeMap<Lane, Throne>,
    generators: Generators,
}

impl Gas {
    /// The current benchmark version.
    pub fn window(&self, lane: Lane) -> Option<&Window> {
        self.thrones.get(&lane).filter(|throne| !throne.is_withdrawn)?.window.as_ref()
    }

    /// The one that the current version was frozen with.
    pub fn formula(&self, lane: Lane) -> Option<&(ScoreRules, Scoring)> {
        self.thrones.get(&lane)?.formula.as_ref()
    }

    pub fn generators(&self) -> &Generators {
        &self.generators
    }

    fn is_payable(&self, chain: &Chain, hotkey: &Hotkey) -> bool {
        chain.uid(hotkey).is_some() && !self.blocked.contains(hotkey)
    }

    fn submit(&mut self, chain: &Chain, submission: Submission, fields: &[Vec<u8>]) {
        if let (Some(commitment), Some(_)) = (Commitment::parse(&fields.concat()), chain.uid(&submission.hotkey)) {
            self.entries.open(chain, submission, commitment);
        }
    }
}

impl Rulebook for Gas {
    const NAME: &'static str = "gas";
    const LANES: &[&str] = &["image", "video", "audio"];
    const MAY_ANCHOR: bool = true;

    type Rules = Rules;
    type Fact = Fact;
    type Order = Order;
    type Verdict = Verdict;
    type Fetch = Fetch;
    type Freeze = Chore;
    type Run = Run;

    fn validate(rules: &Rules) -> Result<(), Unfit> {
        rules.validate()
    }

    fn new(rules: Rules) -> Self {
        Self {
            rules,
            entries: Entries::default(),
            used: BTreeSet::new(),
            blocked: BTreeSet::new(),
            owners: BTreeMap::new(),
            claims: BTreeMap::new(),
            thrones: BTreeMap::new(),
            generators: Generators::default(),
        }
    }

    fn rules(&self) -> &Rules {
        &self.rules
    }

    fn change_rules(&mut self, _: &Chain, rules: Rules) {
        self.rules = rules;
    }

    fn schedule(&self) -> &Schedule {
        &self.rules.schedule
    }

    fn follow(&mut self, chain: &Chain, change: &Change) {
        match change {
            Change::Committed { hotkey, fields } => {
                self.submit(chain, Submission { block: chain.block(), hotkey: *hotkey }, fields)
            }
            // The sealed text bound its package from the start, so its priority dates from then.
            Change::Revealed { hotkey, fields } => {
                let block = chain.sealed_at(hotkey).unwrap_or(chain.block());
                self.submit(chain, Submission { block, hotkey: *hotkey }, fields);
            }
            Change::Swapped { old, new } => {
                for marked in [&mut self.used, &mut self.blocked] {
                    if marked.contains(old) {
                        marked.insert(*new);
                    }
                }
                self.used.remove(old);
                self.generators.leave(*old, Some(*new));
                // Left in line beside the new hotkey's, these could give one registration two turns.
                self.entries.drop_all(chain, Refusal::Swapped, |submission, entry| {
                    submission.hotkey == *old
                        && !entry.is_counted
                        && matches!(entry.stage, Stage::Committed | Stage::Deferred | Stage::Examining)
                });
            }
            Change::Deregistered(hotkey) => {
                self.used.remove(hotkey);
                self.generators.leave(*hotkey, None);
                self.entries.deregister(chain, *hotkey);
            }
            _ => {}
        }
    }

    fn resume(&mut self, chain: &Chain) {
        self.generators.resume();
        let deferred = self.entries.iter().filter(|(_, entry)| entry.stage == Stage::Deferred);
        for submission in deferred.map(|(submission, _)| *submission).collect::<Vec<_>>() {
            self.entries.advance(chain, &submission, Stage::Committed);
        }
    }

    fn excuse(&mut self, _: &Chain, job: &JobKey) {
        self.thrones.values_mut().for_each(|throne| throne.excuse(job));
        self.entries.count_failure(job);
    }

    fn check(&self, fact: &Fact) -> Result<(), Unfit> {
        match fact {
            Fact::Frozen(window) => {
                let announced = self.thrones.get(&window.lane).and_then(|throne| throne.announced.as_ref());
                require!(
                    announced.is_some_and(|next| (next.version, next.suite) == (window.version, window.suite)),
                    "that benchmark version is not the one announced"
                );
                window.check()
            }
            Fact::Fetched { submission, .. } => {
                require!(self.awaits_fetch(submission), "the submission {submission} does not await its package");
                Ok(())
            }
            Fact::Ran { run, profile, outcome } => self.check_run(run, profile, outcome),
            Fact::Generators(fact) => self.generators.check(&self.rules.generators, fact),
        }
    }

    fn observe(&mut self, chain: &Chain, fact: &Fact) {
        match fact {
            Fact::Frozen(window) => self.thrones.entry(window.lane).or_default().freeze(chain, window, &self.rules),
            Fact::Fetched { submission, fetched } => {
                self.entries.advance(chain, submission, Stage::Fetched(fetched.clone()))
            }
            Fact::Ran { run, profile, outcome } => self.observe_run(chain, run, profile, outcome),
            Fact::Generators(fact) => self.generators.observe(chain, fact),
        }
    }

    fn check_order(&self, chain: &Chain, order: &Order) -> Result<(), Unfit> {
        self.check_gas_order(chain, order)
    }

    fn obey(&mut self, chain: &Chain, order: &Order) {
        self.obey_gas_order(chain, order);
    }

    fn due(&self, chain: &Chain) -> Option<Verdict> {
        let for_entry = |(submission, entry)| {
            self.admission(chain, submission, entry).or_else(|| self.after_run(chain, submission, entry))
        };
        let for_lane =
            |(lane, throne): (&Lane, _)| self.crowning(chain, *lane, throne).or_else(|| self.renewal(chain, throne));
        let for_generators = || self.generators.due(&self.rules.generators, chain).map(Verdict::Generators);
        self.entries
            .iter()
            .find_map(for_entry)
            .or_else(|| self.thrones.iter().find_map(for_lane))
            .or_else(for_generators)
    }

    fn apply(&mut self, chain: &Chain, verdict: &Verdict) {
        match verdict {
            Verdict::Admitted(submission) | Verdict::Deferred(submission) => self.admit(chain, submission),
            Verdict::Confirmed { submission, .. } => {
                self.used.insert(submission.heir(chain));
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
                let commitment = self.entries.get(&submission).map(|entry| entry.commitment.clone());
                if let Some((commitment, package)) = commitment.zip(self.entries.close(&submission)) {
                    self.thrones.entry(lane).or_default().crown(chain, submission, commitment, package, score);
                }
            }
            &Verdict::Rescored { submission, lane, score } => {
                self.entries.close(&submission);
                self.thrones.entry(lane).or_default().rescore(score);
            }
            Verdict::Generators(verdict) => self.generators.apply(&self.rules.generators, chain, verdict),
            &Verdict::Renewed { lane, suite } => self.thrones.entry(lane).or_default().announce(chain, suite),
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

    fn routine(&self) -> Option<Working> {
        self.thrones
            .values()
            .filter_map(|throne| self.renews_at(throne))
            .chain(self.generators.routine(&self.rules.generators))
            .min()
    }

    fn owed(&self, chain: &Chain) -> Vec<Owed<Self>> {
        let mut jobs = self.jobs();
        jobs.extend(self.generators.owed(&self.rules.generators, chain, |hotkey| !self.blocked.contains(hotkey)));
        jobs
    }

    fn payout(&self, chain: &Chain) -> Payout {
        let kings = self
            .thrones
            .iter()
            .map(|(lane, throne)| (*lane, throne.ranks(chain, self.rules.crown.ranks.len())))
            .collect();
        let is_payable = |hotkey: &Hotkey| self.is_payable(chain, hotkey);
        payout::payout(&self.rules.split, &self.rules.crown.ranks, &kings, &self.generators.scores(), is_payable)
    }

    fn reigns(&self) -> Vec<Reign> {
        let mut reigns: Vec<Reign> = self.thrones.values().flat_map(|throne| throne.reigns.clone()).collect();
        reigns.sort_by_key(|reign| reign.from_block);
        reigns
    }

    fn queue(&self, _: &Chain) -> Vec<Waiting> {
        self.waiting()
    }

    fn alarms(&self, _: &Chain) -> Vec<Alarm> {
        self.open_alarms()
    }

    fn need(&self, chain: &Chain, file_hash: &Digest) -> Need {
        self.need_of(chain, file_hash)
    }

    fn evidence(&self, fact: &Fact) -> Vec<Sealed> {
        self.sealed(fact).unwrap_or_default()
    }

    fn verify(&self, fact: &Fact, sealed: &Sealed, bytes: &[u8], samples: &[u8]) -> Result<(), Unfit> {
        self.check_evidence(fact, sealed, bytes, samples)
    }

    fn samples(list: &[u8]) -> Vec<Digest> {
        Samples::digests(list)
    }

    fn releases(&self, observation: &Observation<Self>) -> Vec<Seal> {
        self.released_by(observation)
    }

    fn remark(&self, event: &Event<Self>) -> Option<Remark> {
        self.remark_on(event)
    }

    fn reason(&self, chain: &Chain, event: &Event<Self>, hotkey: &Hotkey) -> Option<String> {
        self.reason_for(chain, event, hotkey)
    }

    fn standing(&self, chain: &Chain, hotkey: &Hotkey) -> Vec<String> {
        self.standing_of(chain, hotkey)
    }

    fn subject(verdict: &Verdict) -> Option<Hotkey> {
        match verdict {
            Verdict::Generators(verdict) => verdict.task().map(|task| task.hotkey),
            _ => verdict.submission().map(|submission| submission.hotkey),
        }
    }

    fn tell(&self, verdict: &Verdict, names: Names) -> String {
        self.sentence(verdict, names)
    }

    fn tell_order(&self, order: &Order, names: Names) -> String {
        order.phrase(names)
    }
}

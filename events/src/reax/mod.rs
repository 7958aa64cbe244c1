//! The rulebook of REAX, subnet 92: language models that answer multiple-choice questions.
//!
//! Its `emission` goes to `engines`, to `inference` and to the generalist track, which is here.
//! A commitment becomes an entry, which is fetched and checked (`admission`, `copies`). It is then
//! drawn against the champions and its own base (`queue`, `draw`, `judging`) until it is confirmed
//! or found not better (`stages`). The title changes only in a slot (`slots`, `playoff`, `titles`).

mod admission;
mod approval;
pub mod commitment;
mod copies;
pub mod distance;
mod draw;
pub mod emission;
pub mod engines;
mod entry;
pub mod evaluation;
mod events;
mod evidence;
pub mod inference;
mod jobs;
mod judging;
mod orders;
mod pay;
mod playoff;
mod queue;
mod reveals;
mod rules;
mod slots;
mod stages;
mod story;
mod titles;
mod views;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use self::{
    admission::Inspecting,
    entry::{Conduct, Entry, Past},
    jobs::Task,
    reveals::Reveal,
    slots::Slot,
    titles::Titles,
};
pub use self::{
    approval::{Approval, Award, MAX_FILE_BYTES as MAX_APPROVALS_BYTES, Submission},
    commitment::{Commitment, ENGINES, Element, GENERALIST, Image, Revision},
    draw::{Draw, Seat},
    evaluation::{
        item::{Area, Item, Part, Question, TaskType},
        marks::{Answer, Letters},
        measurement::Measurement,
        pool::{Plan, Pool, Sheet, Uses},
        score::{Marks, Scale, Score, Scorer, Statistics},
        sketch::{Closeness, Hashes, Sketch},
    },
    events::*,
    evidence::draw_seal,
    jobs::{Fetch, Freeze, Inspect, Measure, Pick, Responses, Run},
    orders::Order,
    playoff::{Exit, Playoff, Round},
    queue::MOST_AVOIDED,
    rules::*,
    stages::{Gain, Step},
};
use crate::{
    Alarm, Block, Digest, Event, Hotkey, Names, Need, Reign, Rulebook, Schedule, Seconds, Time, Unfit, Waiting,
    audit::Remark,
    chain::{Chain, Change},
    evidence::{Reader, Sealed},
    jobs::{JobKey, Owed},
    rulebook::require,
    weights::Payout,
};

/// Many entries share a few bases, so the latest are worth their room on disk.
const BASES_KEPT: usize = 4;

/// What grows with the history is behind an `Arc`, since the state is copied for each observation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reax {
    rules: Rules,
    /// The rules of slots up to the time of the last change.
    former_rules: Option<(Time, Slots, PlayoffRules)>,
    supply: Option<Supply>,
    /// Each hotkey's element on chain, whatever has become of its entry.
    committed: BTreeMap<Hotkey, Revision>,
    /// Those that are open, or hold a place.
    entries: BTreeMap<EntryId, Entry>,
    past: Arc<BTreeMap<EntryId, Past>>,
    /// By coldkey.
    conduct: Arc<BTreeMap<Hotkey, Conduct>>,
    /// When each hotkey's last keep-alive for an unverified model began.
    windows: BTreeMap<Hotkey, Time>,
    blocked: BTreeSet<Hotkey>,
    urged_at: Block,
    inspecting: Option<Inspecting>,
    bases: VecDeque<Revision>,
    draws: u32,
    draw: Option<Draw>,
    last_sheet: Option<(u32, Digest)>,
    /// Paces the draws outside a slot.
    rest_until: Time,
    /// Holds every draw back after one was abandoned.
    retry_at: Time,
    has_abandoned: bool,
    slot: Option<Slot>,
    last_slot: Time,
    extra_slots: BTreeMap<Time, Option<Seconds>>,
    titles: Titles,
    reveals: BTreeMap<EntryId, Reveal>,
    approvals: Arc<Vec<Approval>>,
    approvals_read_at: Option<Block>,
    engines: engines::Track,
    inference: inference::Lane,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Supply {
    pool: Pool,
    draws_left: u32,
    is_spent: bool,
}

impl Reax {
    /// The one that is under way.
    pub fn draw(&self) -> Option<&Draw> {
        self.draw.as_ref()
    }

    pub fn pool(&self) -> Option<&Pool> {
        Some(&self.supply.as_ref()?.pool)
    }

    /// An entry's model, and whether only the validator is known to be able to read it.
    pub fn model(&self, id: &EntryId) -> Option<(&Revision, bool)> {
        let is_private = self.entries.get(id).and_then(|entry| entry.access).is_some_and(|access| access.is_private);
        let is_private = is_private && self.reveals.get(id).is_none_or(|reveal| reveal.due.is_some());
        Some((&self.identity(id)?.model, is_private))
    }

    /// The entry with this model, if that is private.
    pub fn private_entry(&self, model: &Revision) -> Option<EntryId> {
        self.entries.keys().copied().find(|id| self.model(id) == Some((model, true)))
    }

    /// Takes an entry out of its draw and its slot, and back to the queue.
    fn start_again(&mut self, chain: &Chain, id: EntryId) {
        self.entries.get_mut(&id).into_iter().for_each(|entry| entry.requeue(chain.time()));
        self.dismiss(id);
    }

    fn dismiss(&mut self, id: EntryId) {
        self.draw.iter_mut().for_each(|draw| draw.challengers.retain(|challenger| *challenger != id));
        self.slot.iter_mut().for_each(|slot| slot.lose(id));
    }

    fn due_for_contest(&self, chain: &Chain) -> Option<Verdict> {
        let opening = self.slot.is_none().then(|| self.slot_to_open(chain)).flatten();
        opening.or_else(|| match (&self.draw, &self.slot) {
            (Some(draw), _) => self.due_for_draw(draw).or_else(|| self.slot_interrupts(chain, draw.number)),
            (None, Some(slot)) => self.due_for_slot(chain, slot),
            (None, None) => self.next_draw(chain),
        })
    }
}

impl Rulebook for Reax {
    const NAME: &'static str = "reax";
    const LANES: &[&str] = &[GENERALIST, engines::LANE];
    const MAY_ANCHOR: bool = true;

    type Rules = Rules;
    type Fact = Fact;
    type Order = Order;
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
            former_rules: None,
            supply: None,
            committed: BTreeMap::new(),
            entries: BTreeMap::new(),
            past: Arc::default(),
            conduct: Arc::default(),
            windows: BTreeMap::new(),
            blocked: BTreeSet::new(),
            urged_at: Block(0),
            inspecting: None,
            bases: VecDeque::new(),
            draws: 0,
            draw: None,
            last_sheet: None,
            rest_until: Time(0),
            retry_at: Time(0),
            has_abandoned: false,
            slot: None,
            last_slot: Time(0),
            extra_slots: BTreeMap::new(),
            titles: Titles::default(),
            reveals: BTreeMap::new(),
            approvals: Arc::default(),
            approvals_read_at: None,
            engines: engines::Track::default(),
            inference: inference::Lane::default(),
        }
    }

    fn rules(&self) -> &Rules {
        &self.rules
    }

    fn change_rules(&mut self, chain: &Chain, rules: Rules) {
        let Rules { slots, playoff, .. } = std::mem::replace(&mut self.rules, rules);
        self.former_rules = Some((chain.time(), slots, playoff));
        // Smaller draws may fit what is left of the pool, and another key has approved nothing yet.
        self.supply.iter_mut().for_each(|supply| supply.is_spent = false);
        Arc::make_mut(&mut self.approvals).retain(|approval| approval.is_signed_by(&self.rules.awards.key));
    }

    fn schedule(&self) -> &Schedule {
        &self.rules.schedule
    }

    fn follow(&mut self, chain: &Chain, change: &Change) {
        self.follow_chain(chain, change);
    }

    fn resume(&mut self, _: &Chain) {
        self.try_again();
    }

    fn excuse(&mut self, chain: &Chain, job: &JobKey) {
        if self.inspecting.is_some_and(|inspecting| inspecting.entry.inspection_key() == job.0) {
            self.excuse_inspection(chain);
        }
        self.draw.iter_mut().for_each(|draw| draw.excuse(job, self.rules.schedule.attempts));
        self.engines.excuse(chain, &self.rules, job);
        self.inference.excuse(chain, job);
    }

    fn check(&self, fact: &Fact) -> Result<(), Unfit> {
        match *fact {
            Fact::Looked { entry, .. } => {
                require!(self.awaits_look(&entry), "the entry {entry} does not await a look at its repository");
                Ok(())
            }
            Fact::Inspected { entry, ref inspection } => {
                require!(
                    self.inspecting.is_some_and(|own| own.entry == entry),
                    "the entry {entry} is not being inspected"
                );
                let close = if let Inspection::Sound { close, .. } = inspection { close.as_slice() } else { &[] };
                let is_possible = |(other, Closeness { cosine, relative_l2, alpha }): &(EntryId, Closeness)| {
                    *other != entry && [cosine, relative_l2, alpha].iter().all(|value| value.is_finite())
                };
                require!(close.iter().all(is_possible), "no sketches could give those comparisons");
                Ok(())
            }
            Fact::Approvals(ref approvals) => {
                require!(!self.rules.awards.source.is_empty(), "the rules name no source of approvals");
                self.check_approvals(approvals.as_deref().unwrap_or_default())
            }
            Fact::Drawn { draw, .. } | Fact::Exhausted { draw, .. } => self.check_for_draw(draw, Task::Pick, fact),
            Fact::Stocked { draw, seat, .. } => self.check_for_draw(draw, Task::Stock(seat), fact),
            Fact::Ran { draw, seat, .. } => self.check_for_draw(draw, Task::Run(seat), fact),
            Fact::Measured { draw, .. } => self.check_for_draw(draw, Task::Measure, fact),
            Fact::Engine(ref fact) => self.engines.check(fact),
            Fact::Inference(ref fact) => self.inference.check(fact),
        }
    }

    fn observe(&mut self, chain: &Chain, fact: &Fact) {
        match fact {
            Fact::Looked { entry, sight } if self.reveals.contains_key(entry) => self.see_reveal(chain, *entry, *sight),
            Fact::Looked { entry, sight } => self.see_entry(chain, *entry, *sight),
            Fact::Inspected { entry, inspection } => {
                if let Inspection::Sound { checked, .. } = inspection {
                    self.bases.retain(|base| *base != checked.base);
                    self.bases.push_front(checked.base.clone());
                    self.bases.truncate(BASES_KEPT);
                }
                self.see_inspection(chain, *entry, inspection);
            }
            Fact::Approvals(approvals) => {
                self.approvals_read_at = Some(chain.block());
                approvals.iter().for_each(|approvals| self.approvals = approvals.clone().into());
            }
            Fact::Engine(fact) => self.engines.observe(chain, &self.rules, fact),
            Fact::Inference(fact) => self.inference.observe(chain, &self.rules.inference, fact),
            _ => self.see_for_draw(chain, fact),
        }
    }

    fn check_order(&self, chain: &Chain, order: &Order) -> Result<(), Unfit> {
        self.check_reax_order(chain, order)
    }

    fn obey(&mut self, chain: &Chain, order: &Order) {
        self.obey_reax_order(chain, order);
    }

    fn due(&self, chain: &Chain) -> Option<Verdict> {
        let evaluation =
            || (!chain.is_paused()).then(|| self.next_inspection(chain).or_else(|| self.due_for_contest(chain)))?;
        (self.due_for_entries(chain).or_else(|| self.due_for_reveals()).or_else(evaluation))
            .or_else(|| self.due_for_engines(chain).map(Verdict::Engine))
            .or_else(|| self.inference.due().map(Verdict::Inference))
    }

    fn apply(&mut self, chain: &Chain, verdict: &Verdict) {
        match verdict {
            Verdict::Entered(entry) => self.enter(chain, *entry),
            Verdict::Closed { entry, closure } => self.close(chain, *entry, closure),
            Verdict::Waits { entry, wait } => self.announce_wait(*entry, wait),
            &Verdict::Inspecting(entry) => self.inspecting = Some(Inspecting { entry, troubles: 0 }),
            Verdict::Admitted { entry, parents, children, carried } => {
                self.admit(chain, *entry, parents, children, *carried)
            }
            Verdict::DrawCalled { draw, challengers, is_playoff } => {
                self.call_draw(chain, *draw, challengers, *is_playoff)
            }
            Verdict::Deferred { entry, cause } => self.defer(chain, *entry, *cause),
            Verdict::Judged(judgement) => self.apply_judgement(chain, judgement),
            Verdict::Concluded(_) => self.end_draw(chain, None),
            Verdict::Abandoned { cause, .. } => self.end_draw(chain, Some(*cause)),
            Verdict::SlotOpened { at, players, awaited } => self.open_slot(*at, players, awaited),
            Verdict::Crowned { winners, .. } => self.end_slot(chain, winners),
            Verdict::SlotVoid(_) => self.end_slot(chain, &[]),
            Verdict::Disclosed { entry, is_public } => self.disclose(chain, *entry, *is_public),
            Verdict::Voided(entry) => self.void(chain, *entry),
            Verdict::Engine(verdict) => {
                self.engines.is_urgent(chain, &self.rules, verdict).then(|| self.urged_at = chain.block());
                self.engines.apply(chain, &self.rules, verdict);
            }
            Verdict::Inference(verdict) => self.inference.apply(verdict),
        }
    }

    fn appointment(&self, chain: &Chain) -> Option<Time> {
        let can_draw = self.draw.is_none() && self.has_pool();
        let inspections = self.unchecked().filter(|(_, entry)| entry.wait.is_none()).map(|(_, entry)| entry.not_before);
        let draws = self.in_line(chain).into_iter().filter(|_| can_draw).map(|(.., from)| from);
        let may_play = |entry: &Entry| {
            entry.has_passed() && entry.holds.is_empty() && (self.has_pool() || self.ready_at(entry).is_none())
        };
        let opening = self.entries.values().any(may_play).then(|| self.slot_after(chain.time())).flatten();
        let in_slot = self.slot.iter().flat_map(|slot| [slot.ends, self.retry_at]);
        inspections
            .chain(draws)
            .chain(opening)
            .chain(in_slot)
            .chain(self.engines.appointments(chain, &self.rules.engines))
            .filter(|time| *time > chain.time() && !chain.is_paused())
            .min()
    }

    fn weights_urged_at(&self) -> Block {
        self.urged_at
    }

    fn owed(&self, chain: &Chain) -> Vec<Owed<Self>> {
        self.jobs(chain)
    }

    fn payout(&self, chain: &Chain) -> Payout {
        self.rules.emission.payout(&self.claims(chain))
    }

    fn reigns(&self) -> Vec<Reign> {
        let mut reigns: Vec<_> =
            self.titles.reigns.iter().map(|(_, reign)| reign).chain(self.engines.reigns()).cloned().collect();
        reigns.sort_by_key(|reign| reign.from_block);
        reigns
    }

    fn queue(&self, chain: &Chain) -> Vec<Waiting> {
        self.waiting().into_iter().chain(self.waiting_images(chain)).collect()
    }

    fn alarms(&self, chain: &Chain) -> Vec<Alarm> {
        self.open_alarms(chain)
    }

    fn need(&self, _: &Chain, key: &Digest) -> Need {
        self.need_of(key)
    }

    fn evidence(&self, fact: &Fact) -> Vec<Sealed> {
        self.sealed(fact).into_iter().collect()
    }

    fn verify(&self, fact: &Fact, sealed: &Sealed, bytes: &[u8], _: &[u8]) -> Result<(), Unfit> {
        self.check_evidence(fact, sealed, bytes)
    }

    fn derive_again(&self, fact: &Fact, read: Reader) -> Result<(), Unfit> {
        self.rederive(fact, read).unwrap_or(Ok(()))
    }

    fn remark(&self, event: &Event<Self>) -> Option<Remark> {
        self.remark_on(event)
    }

    fn reason(&self, _: &Chain, event: &Event<Self>, hotkey: &Hotkey) -> Option<String> {
        self.reason_for(event, hotkey)
    }

    fn standing(&self, chain: &Chain, hotkey: &Hotkey) -> Vec<String> {
        self.standing_of(chain, hotkey)
    }

    fn subject(verdict: &Verdict) -> Option<Hotkey> {
        match verdict {
            Verdict::Inference(inference::Verdict::Turned { hotkey, .. }) => Some(*hotkey),
            _ => verdict.entry().map(|entry| entry.hotkey),
        }
    }

    fn tell(&self, verdict: &Verdict, names: Names) -> String {
        self.sentence(verdict, names)
    }

    fn tell_order(&self, order: &Order, names: Names) -> String {
        order.phrase(names)
    }
}

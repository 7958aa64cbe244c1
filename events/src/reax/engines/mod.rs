//! The engine track: container images that serve pinned models faster than the reference does.
//!
//! An image is screened without being run (`admission`, `labels`, `contents`), and then reviewed by
//! a person. It is timed beside the reference (`session`) until it has cleared every bar or missed
//! one (`contest`). The title changes only at a slot (`title`).

mod admission;
mod contents;
mod contest;
mod events;
pub mod labels;
mod orders;
mod rules;
mod session;
mod story;
mod title;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

pub use self::{contents::*, events::*, rules::*, session::*};
use super::{EntryId, Fetch, Image, Reax};
use crate::{
    Block, Digest, Hotkey, Reign, Time, Unfit,
    chain::Chain,
    jobs::{self, Owed},
    rulebook::require,
};

/// The lane, as reigns name it.
pub const LANE: &str = "engine";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Track {
    references: References,
    /// Each hotkey's image on chain, whatever has become of its entry.
    committed: BTreeMap<Hotkey, Image>,
    /// Those that are open, or hold a place.
    entries: BTreeMap<EntryId, Entry>,
    /// Every entry that has passed its screening.
    origins: Arc<BTreeMap<EntryId, Origin>>,
    /// Each hotkey's image with the best valid score.
    bests: Arc<BTreeMap<Hotkey, Best>>,
    /// When each coldkey's latest entries were made.
    entered: Vec<(Hotkey, Time)>,
    /// The hotkeys that have copied, each with the end of its pause.
    copiers: BTreeMap<Hotkey, Time>,
    sessions: u32,
    session: Option<Box<Session>>,
    /// Of that session, until it is judged.
    legs: Option<Vec<Leg>>,
    /// Newest first, each with the time of its crowning.
    places: Vec<(Time, EntryId)>,
    reigns: Arc<Vec<Reign>>,
    last_slot: Time,
    extra_slots: BTreeSet<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub image: Image,
    pub stage: Stage,
    /// Its valid sessions. A champion holds the lowest score among them.
    pub trials: Vec<Trial>,
    pub lineage: Lineage,
    pub is_source_held: bool,
    coldkey: Hotkey,
    committed_at: Time,
    immune_until: Time,
    /// When it is next screened, if that is still to be done.
    screen_at: Option<Time>,
    finding: Option<Finding>,
    build: Option<Build>,
    /// The last session in which it was judged, or given up on.
    last_session: u32,
    last_session_at: Time,
    /// Inconclusive sessions, or failed screenings, in a row.
    attempts: u32,
    invalid_in_a_row: u32,
    doom: Option<Closure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Committed,
    Screening,
    Held,
    Measuring,
    Confirmed(Time),
    Seated,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub session: u32,
    pub at: Time,
    pub score: f64,
    /// What each parent scored on the same items, if it could be run.
    parents: BTreeMap<Hotkey, Option<f64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Origin {
    digest: Digest,
    coldkey: Hotkey,
    contents: Digest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Best {
    entry: EntryId,
    build: Build,
    highest: f64,
    lowest: f64,
}

impl Entry {
    pub fn is_open(&self) -> bool {
        !matches!(self.stage, Stage::Committed | Stage::Seated)
    }

    pub fn lowest(&self) -> Option<f64> {
        self.trials.iter().map(|trial| trial.score).reduce(f64::min)
    }

    fn condemn(&mut self, closure: Closure) {
        self.doom.get_or_insert(closure);
    }
}

impl Track {
    pub fn references(&self) -> &References {
        &self.references
    }

    pub fn entries(&self) -> &BTreeMap<EntryId, Entry> {
        &self.entries
    }

    /// The one that is under way.
    pub fn session(&self) -> Option<&Session> {
        self.session.as_deref()
    }

    pub(super) fn reigns(&self) -> &[Reign] {
        &self.reigns
    }

    pub(super) fn entry_of(&self, hotkey: &Hotkey) -> Option<(&EntryId, &Entry)> {
        self.entries.iter().rfind(|(id, _)| id.hotkey == *hotkey)
    }

    fn entries_of(&mut self, hotkey: Hotkey) -> impl Iterator<Item = &mut Entry> {
        self.entries.iter_mut().filter(move |(id, _)| id.hotkey == hotkey).map(|(_, entry)| entry)
    }

    pub(super) fn check(&self, fact: &Fact) -> Result<(), Unfit> {
        match fact {
            Fact::Screened { entry, .. } => {
                require!(
                    self.next_screened().is_some_and(|(id, _)| id == *entry),
                    "the image of {entry} is not being screened"
                );
            }
            Fact::Measured { session, legs, .. } => {
                require!(
                    self.session().is_some_and(|own| own.number == *session),
                    "session {session} is not under way"
                );
                require!(
                    legs.iter().flat_map(|leg| &leg.readings).all(Reading::is_possible),
                    "no session could give those readings"
                );
            }
        }
        Ok(())
    }

    pub(super) fn observe(&mut self, chain: &Chain, rules: &super::Rules, fact: &Fact) {
        match fact {
            Fact::Screened { entry, finding } => self.see_screening(chain, rules, *entry, finding),
            Fact::Measured { legs, .. } => self.legs = self.session.as_ref().map(|_| legs.clone()),
        }
    }

    pub(super) fn apply(&mut self, chain: &Chain, rules: &super::Rules, verdict: &Verdict) {
        match *verdict {
            Verdict::Entered(entry) => self.enter(chain, rules, entry),
            Verdict::Closed { entry, ref closure } => self.close(chain, &rules.engines, entry, closure),
            Verdict::Passed { entry, ref lineage } => self.pass(chain, entry, lineage),
            Verdict::Called { session, entry, role } => self.call(&rules.engines, session, entry, role),
            Verdict::Measured { ref outcome, .. } => self.count(chain, &rules.engines, outcome),
            Verdict::Confirmed(entry) => {
                self.entries.get_mut(&entry).into_iter().for_each(|entry| entry.stage = Stage::Confirmed(chain.time()))
            }
            Verdict::Crowned { entry, slot, score } => {
                self.last_slot = slot;
                self.crown(chain, rules, entry, score, false);
            }
        }
    }
}

impl Reax {
    pub fn engines(&self) -> &Track {
        &self.engines
    }

    pub(super) fn due_for_engines(&self, chain: &Chain) -> Option<Verdict> {
        let (track, rules) = (&self.engines, &self.rules.engines);
        let contest = || {
            (track
                .judgement(rules)
                .or_else(|| track.crowning(chain, rules))
                .or_else(|| track.next_session(chain, rules)))
            .filter(|_| !chain.is_paused())
        };
        self.due_for_images(chain).or_else(contest)
    }

    pub(super) fn engine_jobs(&self, chain: &Chain) -> impl Iterator<Item = Owed<Self>> {
        let owed = |key, from, job| Owed::new(key, from, jobs::Job::Fetch(Fetch::Engine(job)));
        let screening = self.engines.next_screened().zip(self.screening()).map(|((id, at), job)| Owed {
            is_vigil: self.engines.entries.get(&id).is_some_and(|entry| entry.finding.is_some()),
            ..owed(admission::key(id, at), chain.block_by(crate::Start::Time(at)), Job::Screen(job.into()))
        });
        let session = self.engines.session.clone();
        session
            .map(|job| owed(format!("session/{}/{}", job.number, job.entry), Block(0), Job::Measure(job)))
            .into_iter()
            .chain(screening)
    }
}

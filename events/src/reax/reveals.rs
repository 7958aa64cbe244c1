//! A private entry that has played a slot must become public, and every entry must stay so while it holds a place.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Closure, EntryId, Reax, Revision, Sight, Verdict, admission::SLOWER, entry::Entry};
use crate::{Blocks, Digest, Hotkey, Seconds, Time, chain::Chain};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Reveal {
    pub model: Revision,
    pub coldkey: Hotkey,
    /// It names the hash of each file that was measured, so the same listing means the same tensors.
    listing: Digest,
    /// `None` while it is public.
    pub due: Option<Time>,
    pub look_at: Time,
    /// What the last look calls for.
    finding: Option<Finding>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Finding {
    Public,
    HiddenAgain,
    TooLate,
}

impl Reveal {
    pub fn of(entry: &Entry) -> Option<Self> {
        let listing = entry.access?.listing;
        let (model, coldkey) = (entry.identity.model.clone(), entry.identity.coldkey);
        Some(Self { model, coldkey, listing, due: None, look_at: Time(0), finding: None })
    }

    pub fn due(self, now: Time, within: Seconds) -> Self {
        Self { due: Some(now + within), look_at: now, ..self }
    }
}

impl Reax {
    /// Only a look that was made after the deadline can void an entry, so our own failures never do.
    pub(super) fn see_reveal(&mut self, chain: &Chain, id: EntryId, sight: Sight) {
        let Some(reveal) = self.reveals.get_mut(&id) else { return };
        let is_public = sight == Sight::Public(reveal.listing);
        reveal.finding = match reveal.due {
            Some(_) if is_public => Some(Finding::Public),
            Some(due) => (reveal.look_at >= due).then_some(Finding::TooLate),
            None => (!is_public).then_some(Finding::HiddenAgain),
        };
        let every = Blocks(self.rules.entries.look_every.0.saturating_mul(if is_public { SLOWER } else { 1 }));
        let next = chain.time() + Seconds::from(every);
        reveal.look_at = reveal.due.filter(|_| !is_public).map_or(next, |due| next.min(due));
    }

    pub(super) fn due_for_reveals(&self) -> Option<Verdict> {
        self.reveals.iter().find_map(|(&entry, reveal)| match reveal.finding? {
            Finding::TooLate => Some(Verdict::Voided(entry)),
            finding => Some(Verdict::Disclosed { entry, is_public: finding == Finding::Public }),
        })
    }

    pub(super) fn disclose(&mut self, chain: &Chain, id: EntryId, is_public: bool) {
        if let Some(reveal) = self.reveals.get_mut(&id) {
            (reveal.due, reveal.finding) = ((!is_public).then(|| chain.time() + self.rules.reveal.seconds), None);
        }
        self.forget_reveals();
    }

    /// Those that are public, and hold no place.
    pub(super) fn forget_reveals(&mut self) {
        self.reveals.retain(|id, reveal| reveal.due.is_some() || self.entries.contains_key(id));
    }

    pub(super) fn void(&mut self, chain: &Chain, id: EntryId) {
        let Some(reveal) = self.reveals.remove(&id) else { return };
        let until = self.slots_from(chain.time(), self.rules.reveal.ban_slots);
        Arc::make_mut(&mut self.conduct).entry(reveal.coldkey).or_default().banned_until = until;
        match self.entries.get_mut(&id) {
            Some(entry) => entry.condemn(Closure::Void),
            None => {
                Arc::make_mut(&mut self.past).get_mut(&id).into_iter().for_each(|past| past.closure = Closure::Void)
            }
        }
    }

    /// Its files must not be kept, or fetched again.
    pub(super) fn is_void(&self, id: &EntryId) -> bool {
        self.past.get(id).is_some_and(|past| past.closure == Closure::Void)
    }

    pub(super) fn is_hidden(&self, id: &EntryId) -> bool {
        self.reveals.get(id).is_some_and(|reveal| reveal.due.is_some())
    }
}

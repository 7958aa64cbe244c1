//! From a commitment to a checked entry, and an entry's end.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Closure, Commitment, EntryId, Inspection, Reax, Revision, Sight, Verdict, Wait,
    entry::{Access, Entry, Past, Stage},
};
use crate::{
    Block, Blocks, Hotkey, Seconds, Time,
    chain::{Chain, Change},
};

/// What is unlikely to have changed is looked at this many times less often.
pub(super) const SLOWER: u64 = 6;

/// Entries are fetched and checked one at a time, since each can be as large as the disk allows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Inspecting {
    pub entry: EntryId,
    pub troubles: u32,
}

impl Reax {
    pub(super) fn follow_chain(&mut self, chain: &Chain, change: &Change) {
        match change {
            Change::Committed { hotkey, fields } => {
                let commitment = Commitment::parse(fields).unwrap_or_default();
                self.commit(chain, *hotkey, commitment.generalist());
                self.engines.commit(chain, &self.rules, *hotkey, commitment.engine());
                if chain.uid(hotkey).is_some() {
                    self.inference.commit(*hotkey, commitment.inference.unwrap_or_default());
                }
            }
            Change::Deregistered(hotkey) => {
                self.withdraw(hotkey, Closure::Pruned);
                self.engines.withdraw(*hotkey, Closure::Pruned);
                self.inference.forget(*hotkey);
            }
            // An entry's manifest and its approval both name the hotkey, so neither can follow a swap.
            Change::Swapped { old, new } => {
                self.withdraw(old, Closure::Withdrawn);
                self.engines.swap(*old, *new);
                self.inference.forget(*old);
                if self.blocked.contains(old) {
                    self.blocked.insert(*new);
                }
            }
            _ => {}
        }
    }

    fn withdraw(&mut self, hotkey: &Hotkey, closure: Closure) {
        self.committed.remove(hotkey);
        self.entries_of(*hotkey).for_each(|entry| entry.condemn(closure.clone()));
    }

    pub(super) fn entries_of(&mut self, hotkey: Hotkey) -> impl Iterator<Item = &mut Entry> {
        self.entries.iter_mut().filter(move |(id, _)| id.hotkey == hotkey).map(|(_, entry)| entry)
    }

    pub(super) fn commit(&mut self, chain: &Chain, hotkey: Hotkey, model: Option<Revision>) {
        if self.committed.get(&hotkey) == model.as_ref() {
            return;
        }
        self.withdraw(&hotkey, Closure::Withdrawn);
        let Some((model, uid)) = model.zip(chain.uid(&hotkey)) else { return };
        let (coldkey, registered_at) =
            chain.tenure(&hotkey).map_or((hotkey, Block(0)), |held| (held.coldkey, held.registered_at));
        let entry =
            Entry::new(model.clone(), coldkey, chain.time(), registered_at + self.rules.entries.immunity_blocks);
        self.committed.insert(hotkey, model);
        self.entries.insert(EntryId { block: chain.block(), uid, hotkey }, entry);
    }

    /// What is due for entries by themselves. Closures go first, since they make room under the limits.
    pub(super) fn due_for_entries(&self, chain: &Chain) -> Option<Verdict> {
        let closed =
            |(&entry, state): (&EntryId, &Entry)| Some(Verdict::Closed { entry, closure: state.doom.clone()? });
        let other = |(&id, entry): (&EntryId, &Entry)| {
            if entry.stage == Stage::Committed {
                Some(
                    self.refusal(chain, id, entry)
                        .map_or(Verdict::Entered(id), |closure| Verdict::Closed { entry: id, closure }),
                )
            } else if let Some(close) = &entry.close {
                Some(self.lineage(id, entry, close))
            } else {
                entry.wait.clone().filter(|_| entry.wait != entry.told).map(|wait| Verdict::Waits { entry: id, wait })
            }
        };
        self.entries.iter().find_map(closed).or_else(|| self.entries.iter().find_map(other))
    }

    fn refusal(&self, chain: &Chain, id: EntryId, entry: &Entry) -> Option<Closure> {
        let (rules, coldkey) = (&self.rules.entries, entry.identity.coldkey);
        let open = self.entries.values().filter(|other| other.is_open() && other.identity.coldkey == coldkey).count();
        let entered = self.conduct.get(&coldkey).into_iter().flat_map(|conduct| &conduct.entered);
        let recent = entered.filter(|at| chain.time().since(**at) < rules.new_seconds).count();
        self.blocked.contains(&id.hotkey).then_some(Closure::Blocked).or(rules.refusal(open, recent))
    }

    pub(super) fn enter(&mut self, chain: &Chain, id: EntryId) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        let (now, rules) = (chain.time(), &self.rules);
        let entered = &mut Arc::make_mut(&mut self.conduct).entry(entry.identity.coldkey).or_default().entered;
        entered.retain(|at| now.since(*at) < rules.entries.new_seconds);
        entered.push(now);
        self.windows.retain(|_, began| now.since(*began) < rules.keep_alive.unverified_every_seconds);
        (entry.stage, entry.has_window) = (Stage::Queued, !self.windows.contains_key(&id.hotkey));
        if entry.immune_until.since(chain.block()) <= rules.entries.urgent_blocks {
            self.urged_at = chain.block();
        }
    }

    pub(super) fn close(&mut self, chain: &Chain, id: EntryId, closure: &Closure) {
        let Some(entry) = self.entries.remove(&id) else { return };
        let now = chain.time();
        self.inspecting.take_if(|inspecting| inspecting.entry == id);
        self.dismiss(id);
        self.forget_reveals();
        self.titles.end_reign(
            chain,
            id,
            matches!(closure, Closure::Copy(_) | Closure::Void | Closure::RejectedOnReview),
        );
        if matches!(closure, Closure::TooManyOpen | Closure::TooManyNew | Closure::PrivateBan | Closure::Blocked) {
            // Nothing was wrong with the model, so the same commitment may be made again.
            self.committed.remove(&id.hotkey);
        }
        if closure.is_no_model() {
            let strikes = &mut Arc::make_mut(&mut self.conduct).entry(entry.identity.coldkey).or_default().strikes;
            strikes.retain(|at| now.since(*at) < self.rules.keep_alive.strike_seconds);
            strikes.push(now);
        }
        // A copy owns nothing, or it could stand in the way of its own original.
        if entry.is_checked() && !matches!(closure, Closure::Copy(_) | Closure::SameAsBase) {
            let trial = (*closure == Closure::Pruned && entry.has_passed()).then(|| entry.trial.first_stage());
            let past = Past { identity: entry.identity, closure: closure.clone(), closed_at: now, trial };
            Arc::make_mut(&mut self.past).insert(id, past);
        }
    }

    pub(super) fn announce_wait(&mut self, id: EntryId, wait: &Wait) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        entry.told = Some(wait.clone());
        if entry.has_window && !matches!(wait, Wait::Release(_)) {
            self.windows.insert(id.hotkey, entry.committed_at);
        }
    }

    pub(super) fn see_entry(&mut self, chain: &Chain, id: EntryId, sight: Sight) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        let (now, is_private) = (chain.time(), matches!(sight, Sight::Gated(_)));
        entry.access = sight.listing().map(|listing| Access { since: entry.look_at, listing, is_private });
        let is_stale = now.since(entry.committed_at) >= self.rules.keep_alive.unverified_seconds;
        let every = Blocks(self.rules.entries.look_every.0.saturating_mul(if is_stale { SLOWER } else { 1 }));
        entry.look_at = now + Seconds::from(every);
        entry.wait = match sight {
            Sight::NoAccess => Some(Wait::Access),
            Sight::Unreachable => Some(Wait::Repo),
            _ => None,
        };
        if sight == Sight::NoRevision {
            entry.condemn(Closure::NoRevision);
        } else if is_private
            && self.conduct.get(&entry.identity.coldkey).is_some_and(|conduct| now < conduct.banned_until)
        {
            entry.condemn(Closure::PrivateBan);
        }
    }

    /// The entries that await their checks.
    pub(super) fn unchecked(&self) -> impl Iterator<Item = (&EntryId, &Entry)> {
        let can_be_checked = |entry: &Entry| matches!(entry.wait, None | Some(Wait::Base(_)));
        self.entries
            .iter()
            .filter(move |(_, entry)| entry.access.is_some() && !entry.is_checked() && can_be_checked(entry))
    }

    pub(super) fn next_inspection(&self, chain: &Chain) -> Option<Verdict> {
        let ready = self.unchecked().filter(|(_, entry)| self.inspecting.is_none() && entry.not_before <= chain.time());
        let first =
            ready.min_by_key(|(id, entry)| (entry.stage != Stage::Seated, entry.immune_until.max(chain.block()), **id));
        first.map(|(id, _)| Verdict::Inspecting(*id))
    }

    pub(super) fn see_inspection(&mut self, chain: &Chain, id: EntryId, inspection: &Inspection) {
        self.inspecting = None;
        let later = chain.time() + Seconds::from(Blocks(self.rules.entries.look_every.0.saturating_mul(SLOWER)));
        let Some(entry) = self.entries.get_mut(&id) else { return };
        entry.is_troubled = false;
        entry.wait = match inspection.clone() {
            Inspection::Sound { checked, close } => {
                let wait = checked.sketch.is_none().then_some(Wait::Unverified);
                entry.holds.clone_from(&checked.suspicions);
                (entry.identity.checked, entry.close) = (Some(*checked), Some(close));
                wait
            }
            Inspection::Broken { violations, has_weights } => {
                return entry.condemn(Closure::Broken { violations, has_weights });
            }
            Inspection::Denied => {
                (entry.access, entry.look_at) = (None, later);
                Some(Wait::Access)
            }
            Inspection::BaseUnobtainable(base) => {
                entry.not_before = later;
                Some(Wait::Base(base))
            }
            Inspection::Unsupported(reason) => Some(Wait::Release(reason)),
        };
    }

    /// An inspection that keeps failing gives way to the next.
    pub(super) fn excuse_inspection(&mut self, chain: &Chain) {
        let attempts = self.rules.schedule.attempts;
        let has_failed_enough = |inspecting: &mut Inspecting| {
            inspecting.troubles = inspecting.troubles.saturating_add(1);
            inspecting.troubles >= attempts
        };
        if let Some(Inspecting { entry, .. }) = self.inspecting.take_if(has_failed_enough) {
            self.set_aside(chain, entry, true);
        }
    }

    /// For long enough that the rest of the queue gets its turn.
    pub(super) fn set_aside(&mut self, chain: &Chain, id: EntryId, is_our_fault: bool) {
        if let Some(entry) = self.entries.get_mut(&id) {
            (entry.not_before, entry.is_troubled) =
                (chain.time() + Seconds::from(self.rules.schedule.parked_for), is_our_fault);
        }
    }

    /// A restart may have mended what held entries up, or brought a release that can run them.
    pub(super) fn try_again(&mut self) {
        for entry in self.entries.values_mut() {
            entry.wait.take_if(|wait| matches!(wait, Wait::Release(_)));
            if entry.is_troubled {
                entry.not_before = Time(0);
            }
        }
    }
}

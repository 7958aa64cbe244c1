//! Who is drawn next, and with whom.

use std::collections::BTreeSet;

use super::{
    Draw, EntryId, Plan, Reax, Verdict, Wait,
    entry::{Entry, Stage},
};
use crate::{Seconds, Time, chain::Chain};

/// The most that one entry can have had. A draw that several share avoids no more, so that any
/// pool that serves one challenger serves a group.
pub const MOST_AVOIDED: usize = 3;

impl Reax {
    pub(super) fn confirmation_due(&self, entry: &Entry) -> Time {
        let shortened = self
            .extra_slots
            .iter()
            .filter(|(at, _)| **at > self.last_slot && self.makes_cutoff(entry, **at, &self.rules.slots));
        // A shorter wait is for its own slot, and must bring nobody into an earlier one.
        let sooner =
            shortened.filter_map(|(at, wait)| Some((entry.trial.first_at + (*wait)?).max(self.slot_before(*at))));
        sooner.fold(entry.trial.first_at + self.rules.stages.confirm_after_seconds, Time::min)
    }

    /// When it can next be drawn, if it awaits a draw.
    pub(super) fn ready_at(&self, entry: &Entry) -> Option<Time> {
        let from = match entry.stage {
            _ if !entry.is_checked() || entry.wait == Some(Wait::Unverified) => return None,
            Stage::Queued | Stage::CloseCall => Time(0),
            Stage::Pending if entry.holds.is_empty() => self.confirmation_due(entry),
            Stage::Extra if entry.holds.is_empty() => Time(0),
            _ => return None,
        };
        Some(from.max(entry.not_before))
    }

    pub(super) fn has_pool(&self) -> bool {
        self.supply.as_ref().is_some_and(|supply| !supply.is_spent)
    }

    /// The entries that await a draw, most urgent first, each with when it may have one.
    pub(super) fn in_line(&self, chain: &Chain) -> Vec<(EntryId, &Entry, Time)> {
        let waiting = self.entries.iter().filter_map(|(id, entry)| {
            // What a slot waits for goes ahead of everything, and nothing else is drawn meanwhile.
            let from = match &self.slot {
                Some(slot) => slot.awaited.contains(id).then_some(self.retry_at)?,
                None => self.retry_at.max(self.rest_until),
            };
            Some((*id, entry, self.ready_at(entry)?.max(from)))
        });
        let mut line: Vec<_> = waiting.collect();
        line.sort_by_key(|(id, entry, _)| {
            (!entry.has_passed(), entry.stage == Stage::Queued, entry.immune_until.max(chain.block()), *id)
        });
        line
    }

    pub(super) fn next_draw(&self, chain: &Chain) -> Option<Verdict> {
        // A champion that cannot sit would lose its title to anything that beats a base.
        if !self.has_pool() || self.champions(chain).any(|(_, entry)| !entry.is_checked()) {
            return None;
        }
        let (mut challengers, mut avoided) = (Vec::new(), BTreeSet::new());
        for (id, entry, _) in self.in_line(chain).into_iter().filter(|(.., from)| *from <= chain.time()) {
            let joined: BTreeSet<_> = avoided.iter().chain(&entry.trial.sheets).copied().collect();
            if challengers.is_empty()
                || (challengers.len() < self.rules.draw.challengers && joined.len() <= MOST_AVOIDED)
            {
                challengers.push(id);
                avoided = joined;
            }
        }
        (!challengers.is_empty()).then(|| Verdict::DrawCalled {
            draw: self.draws.saturating_add(1),
            challengers,
            is_playoff: false,
        })
    }

    pub(super) fn call_draw(&mut self, chain: &Chain, number: u32, challengers: &[EntryId], is_playoff: bool) {
        let Some(supply) = &self.supply else { return };
        let entries = challengers.iter().filter_map(|id| Some((*id, self.entries.get(id)?)));
        let champions: Vec<_> = self.champions(chain).filter(|(_, entry)| !is_playoff && entry.is_checked()).collect();
        let rounds = self.slot.as_ref().filter(|_| is_playoff).map(|slot| &slot.sheets);
        let mut draw = Draw {
            number,
            is_playoff,
            challengers: challengers.into(),
            champions: champions.iter().map(|(id, _)| *id).collect(),
            seats: Vec::new(),
            pool: supply.pool.clone(),
            plan: Plan::of(&self.rules, &supply.pool.scale),
            scoring: self.rules.score.clone(),
            running: self.rules.run.clone(),
            avoided: match rounds {
                Some(rounds) => rounds.iter().copied().collect(),
                None => entries.clone().flat_map(|(_, entry)| entry.trial.sheets.iter().copied()).collect(),
            },
            sheet: None,
            profile: None,
            measurement: None,
            troubles: 0,
            doom: None,
        };
        for (id, entry) in entries.clone().chain(champions) {
            let (own, has_retry) = (&entry.identity, is_playoff || entry.stage == Stage::Seated);
            own.checked.iter().for_each(|checked| draw.seat(&own.model, checked.hashes, Some(id), has_retry));
        }
        for (_, Entry { identity, .. }) in entries.filter(|_| rounds.is_none_or(Vec::is_empty)) {
            let base =
                identity.checked.iter().filter(|_| !is_playoff).map(|checked| (&checked.base, checked.base_hashes));
            let parents = identity.parents.iter().filter(|id| !self.is_void(id)).filter_map(|id| self.identity(id));
            let parents = parents.filter_map(|parent| Some((&parent.model, parent.checked.as_ref()?.hashes)));
            base.chain(parents).for_each(|(model, hashes)| draw.seat(model, hashes, None, false));
        }
        self.rest_until =
            chain.time() + Seconds(self.rules.draw.seconds_a_model.0.saturating_mul(draw.seats.len() as u64));
        (self.draws, self.draw) = (number, Some(draw));
    }
}

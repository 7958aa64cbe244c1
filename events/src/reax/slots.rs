//! The hours at which the title can change hands.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    Abandonment, Closure, EntryId, Playoff, PlayoffRules, Reax, Round, Slots, Verdict,
    entry::{Entry, Stage},
    reveals::Reveal,
    rules::{DAY, Weekday},
};
use crate::{Digest, Seconds, Time, chain::Chain};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Slot {
    pub at: Time,
    pub ends: Time,
    /// Entries whose confirmation was due in time, and has been kept waiting by our queue.
    pub awaited: BTreeSet<EntryId>,
    pub playoff: Playoff,
    /// Those of its rounds.
    pub sheets: Vec<(u32, Digest)>,
    void_rounds: u32,
    /// What its private players will owe, whether they win or not.
    reveals: BTreeMap<EntryId, Reveal>,
}

impl Slot {
    pub fn join(&mut self, id: EntryId, entry: &Entry) {
        self.awaited.remove(&id);
        self.playoff.join(id, entry.identity.coldkey, entry.identity.model.account());
        let is_private = entry.access.is_some_and(|access| access.is_private);
        self.reveals.extend(Reveal::of(entry).filter(|_| is_private).map(|reveal| (id, reveal)));
    }

    pub fn lose(&mut self, id: EntryId) {
        self.awaited.remove(&id);
        if self.playoff.players.remove(&id) && self.playoff.rounds.is_empty() {
            self.reveals.remove(&id);
        }
    }

    pub fn count_round(&mut self, round: Round, sheet: Option<(u32, Digest)>) {
        self.playoff.rounds.push(round);
        self.sheets.extend(sheet);
        self.void_rounds = 0;
    }

    /// The first round is run again until it works.
    pub fn void_round(&mut self) {
        self.void_rounds = self.void_rounds.saturating_add(1);
        self.playoff.is_cut_short |= !self.playoff.rounds.is_empty() && self.void_rounds > self.playoff.retries();
    }
}

/// The slots of a weekly calendar that are within a week of a time, in order.
pub(super) fn weekly(weekdays: &[Weekday], after_midnight: Seconds, time: Time) -> impl Iterator<Item = Time> {
    let days = (time.0 / DAY).saturating_sub(7)..=time.0 / DAY + 7;
    let days = days.filter(|day| weekdays.iter().any(|weekday| *weekday as u64 == day % 7));
    days.map(move |day| Time(day.saturating_mul(DAY)) + after_midnight)
}

impl Slots {
    fn around(&self, time: Time) -> impl Iterator<Item = Time> {
        weekly(&self.weekdays, self.time_seconds, time)
    }
}

impl Reax {
    fn slots_around<'a>(&'a self, time: Time, rules: &'a Slots) -> impl Iterator<Item = Time> {
        rules.around(time).chain(self.extra_slots.keys().copied())
    }

    pub fn slot_after(&self, time: Time) -> Option<Time> {
        self.slots_around(time, &self.rules.slots).filter(|slot| *slot > time).min()
    }

    pub(super) fn slot_before(&self, time: Time) -> Time {
        self.slots_around(time, &self.rules.slots).filter(|slot| *slot < time).max().unwrap_or_default()
    }

    pub(super) fn makes_cutoff(&self, entry: &Entry, slot: Time, rules: &Slots) -> bool {
        let access = entry.access.filter(|access| access.is_private).map(|access| access.since);
        entry.committed_at.max(access.unwrap_or_default()) + rules.cutoff_seconds <= slot
    }

    /// The rules that were in force a second before a slot.
    fn rules_for(&self, slot: Time) -> (&Slots, &PlayoffRules) {
        match &self.former_rules {
            Some((until, slots, playoff)) if slot <= *until => (slots, playoff),
            _ => (&self.rules.slots, &self.rules.playoff),
        }
    }

    /// A slot with nobody in it passes with no event.
    pub(super) fn slot_to_open(&self, chain: &Chain) -> Option<Verdict> {
        let now = chain.time();
        self.entries.values().find(|entry| entry.has_passed())?;
        let former =
            self.former_rules.iter().flat_map(|(until, slots, _)| slots.around(now).filter(move |slot| slot <= until));
        let current = self
            .rules
            .slots
            .around(now)
            .filter(|slot| self.former_rules.as_ref().is_none_or(|(until, ..)| slot > until));
        let at = former.chain(current).chain(self.extra_slots.keys().copied()).filter(|slot| *slot <= now).max()?;
        let (rules, _) = self.rules_for(at);
        if at <= self.last_slot || now.since(at) >= rules.last_seconds {
            return None;
        }
        let those = |is_in: &dyn Fn(&Entry) -> bool| -> Vec<EntryId> {
            self.entries
                .iter()
                .filter(|(_, entry)| is_in(entry) && self.makes_cutoff(entry, at, rules))
                .map(|(id, _)| *id)
                .collect()
        };
        let players = those(&|entry| matches!(entry.stage, Stage::Confirmed(when) if when < at));
        let awaited = those(&|entry| {
            let was_due = self.confirmation_due(entry) + rules.due_seconds <= at
                && entry.queued_at < at
                && entry.trial.first_at < at;
            let is_ready = self.ready_at(entry).is_some_and(|from| from <= at || entry.is_troubled);
            entry.has_passed() && was_due && self.has_pool() && is_ready
        });
        (!players.is_empty() || !awaited.is_empty()).then_some(Verdict::SlotOpened { at, players, awaited })
    }

    pub(super) fn open_slot(&mut self, at: Time, players: &[EntryId], awaited: &[EntryId]) {
        let (rules, playoff) = self.rules_for(at);
        let mut slot = Slot {
            at,
            ends: at + rules.last_seconds,
            awaited: awaited.iter().copied().collect(),
            playoff: Playoff::new(playoff.clone()),
            sheets: Vec::new(),
            void_rounds: 0,
            reveals: BTreeMap::new(),
        };
        players.iter().filter_map(|id| Some((*id, self.entries.get(id)?))).for_each(|(id, entry)| slot.join(id, entry));
        for id in awaited {
            self.entries.get_mut(id).into_iter().for_each(|entry| entry.not_before = Time(0));
        }
        self.slot = Some(slot);
    }

    /// A draw that is under way is given up when the slot's hours run out.
    pub(super) fn slot_interrupts(&self, chain: &Chain, draw: u32) -> Option<Verdict> {
        self.slot.as_ref().filter(|slot| slot.ends <= chain.time())?;
        Some(Verdict::Abandoned { draw, cause: Abandonment::SlotEnded })
    }

    /// With no draw under way.
    pub(super) fn due_for_slot(&self, chain: &Chain, slot: &Slot) -> Option<Verdict> {
        let can_go_on = chain.time() < slot.ends && self.has_pool();
        if can_go_on && !slot.awaited.is_empty() {
            return self.next_draw(chain);
        }
        let mut playoff = slot.playoff.clone();
        playoff.is_cut_short |= !can_go_on;
        if let Some((entry, exit)) = playoff.exit() {
            return Some(Verdict::Closed { entry, closure: Closure::LeftSlot(exit) });
        }
        let players: Vec<_> = playoff.players.iter().copied().collect();
        if !playoff.is_over() {
            let draw = self.draws.saturating_add(1);
            (self.retry_at <= chain.time()).then_some(Verdict::DrawCalled {
                draw,
                challengers: players,
                is_playoff: true,
            })
        } else if players.len() == 1 || !(players.is_empty() || playoff.rounds.is_empty()) {
            let score =
                |id: &EntryId| playoff.mean(id).or_else(|| Some(self.entries.get(id)?.trial.score)).unwrap_or_default();
            Some(Verdict::Crowned { slot: slot.at, winners: players.iter().map(|id| (*id, score(id))).collect() })
        } else {
            Some(Verdict::SlotVoid(slot.at))
        }
    }

    pub(super) fn end_slot(&mut self, chain: &Chain, winners: &[(EntryId, f64)]) {
        let Some(slot) = self.slot.take() else { return };
        self.last_slot = slot.at;
        self.extra_slots.retain(|at, _| *at > slot.at);
        if !winners.is_empty() || !slot.playoff.rounds.is_empty() {
            let begun =
                slot.reveals.into_iter().map(|(id, reveal)| (id, reveal.due(chain.time(), self.rules.reveal.seconds)));
            self.reveals.extend(begun);
        }
        for (id, reveal) in winners.iter().filter_map(|(id, _)| Some((*id, Reveal::of(self.entries.get(id)?)?))) {
            self.reveals.entry(id).or_insert(reveal);
        }
        if !winners.is_empty() {
            return self.crown(chain, winners, None);
        }
        for id in &slot.playoff.players {
            let Some(entry) = self.entries.get_mut(id) else { continue };
            entry.stage = Stage::Pending;
            entry.trial = entry.trial.first_stage();
        }
    }

    /// When the last of so many coming slots is.
    pub(super) fn slots_from(&self, now: Time, count: usize) -> Time {
        (0..count).fold(now, |time, _| self.slot_after(time).unwrap_or(time + Seconds(7 * DAY)))
    }
}

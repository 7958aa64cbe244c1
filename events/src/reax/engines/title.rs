//! Slots, the title and its former holders, and who has a claim on the track's pay.

use std::sync::Arc;

use super::{Closure, Entry, LANE, Rules, Stage, Track, Verdict, contest::Outlook};
use crate::{
    Reign, Time,
    chain::Chain,
    reax::{
        self, ENGINES, EntryId, Reax,
        distance::mean,
        emission::{self, Member, Place},
        slots::weekly,
    },
};

impl Track {
    pub fn champion(&self) -> Option<(EntryId, &Entry)> {
        let (_, id) = self.places.first()?;
        Some((*id, self.entries.get(id)?))
    }

    fn slots_around<'a>(&'a self, rules: &'a Rules, time: Time) -> impl Iterator<Item = Time> {
        weekly(&rules.weekdays, rules.time_seconds, time).chain(self.extra_slots.iter().copied())
    }

    pub fn slot_after(&self, rules: &Rules, time: Time) -> Option<Time> {
        self.slots_around(rules, time).filter(|slot| *slot > time).min()
    }

    /// A later entry displaces an earlier one only by the margin over its mean.
    pub(super) fn crowning(&self, chain: &Chain, rules: &Rules) -> Option<Verdict> {
        let now = chain.time();
        self.entries.values().find(|entry| matches!(entry.stage, Stage::Confirmed(_)))?;
        let slot = self.slots_around(rules, now).filter(|slot| self.last_slot < *slot && *slot <= now).max()?;
        let ready = self.challengers(rules).filter(|(_, entry, outlook)| {
            *outlook == Outlook::Clear && matches!(entry.stage, Stage::Confirmed(at) if at <= slot)
        });
        let scored = ready.filter_map(|(id, entry, _)| {
            Some((id, entry.lowest()?, mean(&Vec::from_iter(entry.trials.iter().map(|trial| trial.score)))))
        });
        let (entry, score, _) =
            scored.reduce(|leader, later| if later.1 >= leader.2 * (1.0 + rules.margin()) { later } else { leader })?;
        Some(Verdict::Crowned { entry, slot, score })
    }

    pub(in crate::reax) fn appointments<'a>(
        &'a self,
        chain: &Chain,
        rules: &'a Rules,
    ) -> impl Iterator<Item = Time> + use<'a> {
        let slot = self.slot_after(rules, chain.time());
        let confirmed = self
            .challengers(rules)
            .filter(|(_, entry, outlook)| *outlook == Outlook::Clear && matches!(entry.stage, Stage::Confirmed(_)));
        confirmed.flat_map(move |(_, entry, _)| slot.into_iter().chain(self.again_at(rules, entry)))
    }

    pub(super) fn crown(&mut self, chain: &Chain, rules: &reax::Rules, id: EntryId, score: f64, adopted: bool) {
        self.champion().map(|(former, _)| former).into_iter().for_each(|former| self.end_reign(chain, former, false));
        let Some(entry) = self.entries.get_mut(&id) else { return };
        entry.stage = Stage::Seated;
        Arc::make_mut(&mut self.reigns).push(Reign {
            lane: LANE.into(),
            hotkey: id.hotkey,
            model: entry.image.name.clone(),
            score,
            from_block: chain.block(),
            to_block: None,
            file_hash: entry.image.digest,
            window: entry.last_session,
            defences: 0,
            adopted,
            voided: false,
        });
        self.extra_slots.retain(|slot| *slot > self.last_slot);
        self.places.insert(0, (chain.time(), id));
        for (_, id) in self.places.drain(rules.emission.places.len().min(self.places.len())..) {
            self.entries
                .get_mut(&id)
                .into_iter()
                .for_each(|entry| entry.condemn(Closure::Common(reax::Closure::PushedOut)));
        }
    }

    pub(super) fn end_reign(&mut self, chain: &Chain, id: EntryId, is_voided: bool) {
        if self.places.iter().any(|(_, holder)| *holder == id)
            && let Some(reign) = Arc::make_mut(&mut self.reigns).iter_mut().rfind(|reign| reign.hotkey == id.hotkey)
        {
            reign.to_block.get_or_insert(chain.block());
            reign.voided |= is_voided;
        }
    }

    /// The champion has seen off a challenger that had beaten the reference.
    pub(super) fn count_defence(&mut self) {
        let sitting = Arc::make_mut(&mut self.reigns).iter_mut().filter(|reign| reign.to_block.is_none());
        sitting.for_each(|reign| reign.defences = reign.defences.saturating_add(1));
    }
}

impl Reax {
    pub(super) fn is_image_approved(&self, chain: &Chain, id: &EntryId, entry: &Entry) -> bool {
        self.awards(chain, ENGINES, id.hotkey, entry.image.submission_id()).next().is_some()
    }

    pub(in crate::reax) fn engine_claims(&self, chain: &Chain) -> emission::Track {
        let (track, now, rules) = (&self.engines, chain.time(), &self.rules.engines.keep_alive);
        let place = |&(crowned_at, id): &(Time, EntryId)| {
            let entry = track.entries.get(&id);
            let is_approved =
                entry.is_some_and(|entry| !entry.is_source_held && self.is_image_approved(chain, &id, entry));
            Place {
                crowned_at,
                members: vec![Member { hotkey: id.hotkey, is_committed: entry.is_some(), is_approved }],
            }
        };
        let is_waiting = |entry: &Entry| {
            let (since, span) = entry
                .trials
                .first()
                .map_or((entry.committed_at, rules.waiting_seconds), |first| (first.at, rules.pending_seconds));
            entry.is_open() && now.since(since.max(entry.immune_until - rules.before_immunity_seconds)) < span
        };
        // The emission drops those that their place pays.
        let beaten_at = [now].into_iter().chain(track.places.iter().map(|(at, _)| *at));
        let holders = track.places.iter().zip(beaten_at).filter(|((_, id), beaten_at)| {
            track.entries.contains_key(id) && now.since(*beaten_at) < self.rules.emission.engine.place_seconds
        });
        let waiting = track.entries.iter().filter(|(_, entry)| is_waiting(entry)).map(|(id, _)| id.hotkey);
        let keep_alive = waiting.chain(holders.map(|((_, id), _)| id.hotkey)).collect();
        emission::Track { places: track.places.iter().map(place).collect(), keep_alive, ..Default::default() }
    }
}

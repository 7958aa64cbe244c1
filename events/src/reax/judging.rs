//! What a finished draw means for those who sat in it.

use super::{
    Abandonment, Closure, Deferral, Draw, EntryId, Gain, Judgement, Reax, Revision, Round, Step, Verdict,
    draw::Sitting,
    entry::{Entry, Stage, Trial},
};
use crate::{Seconds, chain::Chain};

impl Reax {
    fn model_of(&self, id: &EntryId) -> Option<&Revision> {
        Some(&self.identity(id)?.model)
    }

    pub(super) fn due_for_draw(&self, draw: &Draw) -> Option<Verdict> {
        if draw.measurement.is_some() {
            let judged = draw.challengers.iter().filter(|_| !draw.is_playoff).find_map(|id| self.judge(draw, *id));
            return Some(judged.map_or(Verdict::Concluded(draw.number), |judgement| Verdict::Judged(judgement.into())));
        }
        let abandoned = |cause| Some(Verdict::Abandoned { draw: draw.number, cause });
        let sitting = |id: &EntryId| draw.sitting(self.model_of(id)?);
        let has_answered = |id: &EntryId| matches!(sitting(id), Some(Sitting::Answered(_)));
        if let Some(cause) = draw.doom {
            abandoned(cause)
        } else if draw.challengers.len() < 1 + usize::from(draw.is_playoff) {
            abandoned(Abandonment::NobodyLeft)
        } else if !draw.has_sat() {
            None
        } else if draw.is_playoff {
            let is_ours = draw.challengers.iter().any(|id| sitting(id) == Some(Sitting::Excused));
            if is_ours || !draw.challengers.iter().any(has_answered) { abandoned(Abandonment::OurFault) } else { None }
        } else if let Some(champion) =
            draw.champions.iter().find(|id| self.entries.contains_key(id) && !has_answered(id))
        {
            let is_ours = sitting(champion) == Some(Sitting::Excused) || draw.answered().next().is_none();
            abandoned(if is_ours { Abandonment::OurFault } else { Abandonment::ChampionFailed })
        } else {
            draw.challengers
                .iter()
                .find_map(|&entry| Some(Verdict::Deferred { entry, cause: self.deferral(draw, entry)? }))
        }
    }

    /// Why a challenger cannot be judged on a draw in which every model has sat.
    fn deferral(&self, draw: &Draw, id: EntryId) -> Option<Deferral> {
        let own = self.identity(&id)?;
        let parents = own.parents.iter().filter_map(|parent| Some((self.model_of(parent)?, Deferral::Parent(*parent))));
        let mut needed = [(&own.model, Deferral::OwnFailure), (&own.checked.as_ref()?.base, Deferral::BaseFailure)]
            .into_iter()
            .chain(parents);
        needed.find_map(|(model, cause)| match draw.sitting(model) {
            Some(Sitting::Answered(_)) => None,
            Some(Sitting::Excused) => Some(Deferral::OurFault),
            Some(Sitting::Failed) if draw.answered().next().is_none() => Some(Deferral::OurFault),
            _ => Some(cause),
        })
    }

    /// A challenger's parents, with the earlier entries of this draw that answer as it does; and
    /// the first of them that it is not far enough ahead of.
    fn kin(&self, draw: &Draw, id: EntryId, entry: &Entry) -> (Vec<EntryId>, Option<EntryId>) {
        let (own, rules) = (&entry.identity, &self.rules.copies);
        let duel = |other: &EntryId| draw.duel(&own.model, self.model_of(other)?);
        let is_twin = |other: &EntryId| {
            self.precedes(other, &id) && duel(other).is_some_and(|duel| duel.pair.likeness.is_twin(rules))
        };
        let twins = draw.seats.iter().filter_map(|seat| seat.entry).filter(is_twin);
        let parents: Vec<_> = (&own.parents | &self.with_ancestors(twins)).into_iter().collect();
        let too_like =
            parents.iter().find(|parent| duel(parent).is_some_and(|duel| !duel.clears_copy_margin(rules))).copied();
        (parents, too_like)
    }

    fn judge(&self, draw: &Draw, id: EntryId) -> Option<Judgement> {
        let entry = self.entries.get(&id)?;
        let (own, base) = (&entry.identity.model, &entry.identity.checked.as_ref()?.base);
        let rivals = draw
            .champions
            .iter()
            .filter(|id| self.entries.contains_key(id))
            .filter_map(|id| self.model_of(id))
            .chain([base]);
        let duels = rivals.filter_map(|rival| Some((rival, draw.duel(own, rival)?)));
        let (reference, duel) = duels.max_by(|a, b| a.1.other.total.total_cmp(&b.1.other.total))?;
        let gain = Gain { gain: duel.gain(), se: duel.pair.se };
        let Trial { first, confirmation, .. } = self.trial_after(draw, entry, gain);
        let (parents, too_like) = self.kin(draw, id, entry);
        let gap = draw.duel(own, base).and_then(|duel| duel.gap(&draw.scoring));
        Some(Judgement {
            entry: id,
            draw: draw.number,
            score: duel.own.total,
            reference: reference.clone(),
            gain,
            pooled: Gain::pooled(first.iter().chain(&confirmation)),
            step: if too_like.is_some() { Step::NotBetter } else { self.rules.stages.step(&first, &confirmation) },
            parents,
            too_like,
            gap: gap.filter(|(gap, allowed)| gap > allowed).map(|(gap, _)| gap),
        })
    }

    /// Only draws against the same champions are pooled, so any other begins a new trial.
    fn trial_after(&self, draw: &Draw, entry: &Entry, gain: Gain) -> Trial {
        let champions: Vec<_> = draw.champions.iter().filter(|id| self.entries.contains_key(id)).copied().collect();
        let goes_on = entry.trial.champions == champions;
        let mut trial = if goes_on { entry.trial.clone() } else { Trial { champions, ..Trial::default() } };
        if goes_on && entry.has_passed() { &mut trial.confirmation } else { &mut trial.first }.push(gain);
        trial.sheets.extend(draw.sheet.map(|(sheet, _)| (draw.number, sheet)));
        trial
    }

    pub(super) fn apply_judgement(&mut self, chain: &Chain, judgement: &Judgement) {
        let (id, now) = (judgement.entry, chain.time());
        let trial = self
            .draw
            .as_ref()
            .zip(self.entries.get(&id))
            .map(|(draw, entry)| self.trial_after(draw, entry, judgement.gain));
        self.draw.iter_mut().for_each(|draw| draw.challengers.retain(|challenger| *challenger != id));
        let (Some(trial), Some(entry)) = (trial, self.entries.get_mut(&id)) else { return };
        let is_first = trial.first.len() + trial.confirmation.len() == 1;
        entry.trial = Trial { first_at: if is_first { now } else { trial.first_at }, score: judgement.score, ..trial };
        entry.identity.parents = judgement.parents.iter().copied().collect();
        (entry.flagged_at, entry.is_troubled) = (judgement.gap.map(|_| now).or(entry.flagged_at), false);
        entry.stage = match judgement.step {
            Step::CloseCall => Stage::CloseCall,
            Step::Passed => Stage::Pending,
            Step::Extra => Stage::Extra,
            Step::Confirmed => Stage::Confirmed(now),
            Step::NotBetter => {
                self.titles.count_defence();
                return entry.condemn(Closure::NotBetter);
            }
        };
        match (&mut self.slot, judgement.step) {
            (Some(slot), Step::Confirmed) if slot.awaited.contains(&id) => slot.join(id, entry),
            (Some(slot), Step::CloseCall | Step::Passed) => slot.lose(id),
            _ => {}
        }
    }

    pub(super) fn defer(&mut self, chain: &Chain, id: EntryId, cause: Deferral) {
        let keeps_slot =
            cause == Deferral::OurFault && self.slot.as_ref().is_some_and(|slot| slot.awaited.contains(&id));
        self.dismiss(id);
        self.slot.iter_mut().filter(|_| keeps_slot).for_each(|slot| _ = slot.awaited.insert(id));
        let Some(entry) = self.entries.get_mut(&id) else { return };
        let soon = chain.time() + Seconds::from(self.rules.entries.look_every);
        match cause {
            Deferral::OurFault if keeps_slot => (entry.not_before, entry.is_troubled) = (soon, true),
            Deferral::OwnFailure => entry.not_before = soon,
            Deferral::Parent(parent) => {
                entry.identity.parents.remove(&parent);
                entry.holds.push(format!("it is derived from the entry {parent}, which can no longer be run"));
            }
            Deferral::BaseFailure | Deferral::OurFault => self.set_aside(chain, id, cause == Deferral::OurFault),
        }
    }

    pub(super) fn end_draw(&mut self, chain: &Chain, abandonment: Option<Abandonment>) {
        let Some(draw) = self.draw.take() else { return };
        self.record_sittings(chain, &draw);
        self.has_abandoned =
            abandonment == Some(Abandonment::OurFault) || (self.has_abandoned && abandonment.is_some());
        let sheet = draw.sheet.map(|(sheet, _)| (draw.number, sheet));
        match abandonment {
            None => self.last_sheet = sheet,
            Some(Abandonment::OurFault | Abandonment::ChampionFailed) => {
                self.retry_at = chain.time() + Seconds::from(self.rules.entries.look_every)
            }
            Some(_) => {}
        }
        let round = self.round_of(&draw);
        let Some(slot) = self.slot.as_mut().filter(|_| draw.is_playoff) else { return };
        match abandonment {
            None => slot.count_round(round, sheet),
            Some(Abandonment::OurFault) => slot.void_round(),
            Some(_) => {}
        }
    }

    fn round_of(&self, draw: &Draw) -> Round {
        let (mut round, is_first) =
            (Round::default(), self.slot.as_ref().is_some_and(|slot| slot.playoff.rounds.is_empty()));
        let players = || draw.challengers.iter().filter_map(|id| Some((*id, self.entries.get(id)?)));
        for (id, entry) in players() {
            let own = &entry.identity.model;
            round.scores.extend(draw.score(own).map(|score| (id, score)));
            round.copies.extend(self.kin(draw, id, entry).1.filter(|_| is_first).map(|parent| (id, parent)));
            let error =
                |(other, rival): (EntryId, &Entry)| Some(((other, id), draw.duel(own, &rival.identity.model)?.pair.se));
            round.errors.extend(players().filter(|(other, _)| *other < id).filter_map(error));
        }
        round
    }

    /// Failures count against a model only if another one ran.
    fn record_sittings(&mut self, chain: &Chain, draw: &Draw) {
        let (rules, now, is_host_sound) = (&self.rules.entries, chain.time(), draw.answered().next().is_some());
        for seat in &draw.seats {
            let Some(entry) = seat.entry.and_then(|id| self.entries.get_mut(&id)) else { continue };
            entry.failures.extend(std::iter::repeat_n(true, if is_host_sound { seat.failures } else { 0 }));
            match seat.sitting {
                Some(Sitting::Answered(_)) => {
                    entry.failures.push_back(false);
                    entry.denials.clear();
                }
                Some(Sitting::Denied)
                    if is_host_sound
                        && entry
                            .denials
                            .last()
                            .is_none_or(|last| now.since(*last) >= Seconds::from(rules.look_every)) =>
                {
                    entry.denials.push(now);
                }
                Some(Sitting::Changed) => entry.condemn(Closure::Changed),
                _ => {}
            }
            entry.failures.drain(..entry.failures.len().saturating_sub(rules.failures_among));
            if entry.failures.iter().filter(|has_failed| **has_failed).count() >= rules.failures {
                entry.condemn(Closure::KeepsFailing);
            } else if entry.denials.len() >= rules.denials as usize {
                entry.condemn(Closure::Unobtainable);
            }
        }
    }
}

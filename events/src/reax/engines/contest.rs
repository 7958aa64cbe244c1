//! The bars that a challenger must clear, and the sessions that show whether it does.

use std::{collections::BTreeMap, sync::Arc};

use super::{Bar, Best, Build, Closure, Entry, Outcome, Role, Rules, Session, Stage, Track, Trial, Verdict};
use crate::{Hotkey, Time, chain::Chain, reax::EntryId};

/// Where a challenger stands on the sessions that it has had.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Outlook {
    Clear,
    Short(Closure),
    /// It cannot be judged until this has been measured.
    Awaits(EntryId, Role),
    /// A parent that it declares has no valid score.
    Unscored(Hotkey),
}

impl Entry {
    /// Of a champion, whose next session may vacate the title.
    fn is_doubted(&self, rules: &Rules) -> bool {
        self.invalid_in_a_row > 0 && !self.is_given_up(rules)
    }

    fn is_given_up(&self, rules: &Rules) -> bool {
        self.attempts > 0 && self.attempts.is_multiple_of(rules.title.attempts)
    }
}

impl Track {
    pub(super) fn can_run(&self, build: Option<&Build>) -> bool {
        build.is_some_and(|build| build.models.iter().all(|model| self.references.contains_key(model)))
    }

    pub(super) fn outlook(&self, rules: &Rules, id: EntryId, entry: &Entry) -> Outlook {
        let Some((first, lowest)) = entry.trials.first().zip(entry.lowest()) else { return Outlook::Clear };
        let raise = 1.0 + rules.margin();
        let short = |score, bar, line| (score < line).then_some(Outlook::Short(Closure::Short { score, bar, line }));
        let champion = || {
            let (king, champion) = self.champion()?;
            let held = champion.lowest()?;
            let is_stale = lowest >= held && champion.last_session < first.session;
            let is_challenged = (is_stale || champion.is_doubted(rules)) && self.can_run(champion.build.as_ref());
            is_challenged.then_some(Outlook::Awaits(king, Role::Champion)).or(short(
                lowest,
                Bar::Champion,
                held * raise,
            ))
        };
        let parent = |&hotkey: &Hotkey| {
            let best = self.bests.get(&hotkey)?;
            let stored = best.highest * raise;
            entry.trials.iter().find_map(|trial| {
                let is_close = trial.score < stored * raise && trial.parents.len() < rules.title.parent_runs;
                match trial.parents.get(&hotkey) {
                    Some(Some(beside)) => short(trial.score, Bar::Parent(hotkey), beside.max(best.lowest) * raise),
                    None if is_close && self.can_run(Some(&best.build)) => {
                        Some(Outlook::Awaits(best.entry, Role::Parent(id)))
                    }
                    _ => short(trial.score, Bar::Parent(hotkey), stored),
                }
            })
        };
        let (declared, detected) = (&entry.lineage.declared, &entry.lineage.detected);
        short(lowest, Bar::Reference, raise)
            .or_else(champion)
            .or_else(|| declared.iter().chain(detected).find_map(parent))
            .or_else(|| declared.iter().find(|hotkey| !self.bests.contains_key(hotkey)).copied().map(Outlook::Unscored))
            .unwrap_or(Outlook::Clear)
    }

    /// Those that have been reviewed, and hold no place.
    pub(super) fn challengers<'a>(&'a self, rules: &'a Rules) -> impl Iterator<Item = (EntryId, &'a Entry, Outlook)> {
        let entries =
            self.entries.iter().filter(|(_, entry)| matches!(entry.stage, Stage::Measuring | Stage::Confirmed(_)));
        entries.map(|(id, entry)| (*id, entry, self.outlook(rules, *id, entry)))
    }

    pub(super) fn judgement(&self, rules: &Rules) -> Option<Verdict> {
        if let Some((session, legs)) = self.session().zip(self.legs.as_ref()) {
            let outcome = session.rules.outcome(&session.build.models, legs);
            return Some(Verdict::Measured { session: session.number, entry: session.entry, outcome });
        }
        self.challengers(rules).find_map(|(id, entry, outlook)| match outlook {
            Outlook::Short(closure) => Some(Verdict::Closed { entry: id, closure }),
            Outlook::Clear if entry.stage == Stage::Measuring && entry.trials.len() >= rules.title.sessions => {
                Some(Verdict::Confirmed(id))
            }
            _ => None,
        })
    }

    /// When each confirmed challenger is to be measured again.
    pub(super) fn again_at(&self, rules: &Rules, entry: &Entry) -> Option<Time> {
        let is_due = matches!(entry.stage, Stage::Confirmed(_)) && self.can_run(entry.build.as_ref());
        is_due.then_some(entry.last_session_at + rules.title.again_seconds)
    }

    /// What has been begun is finished first. New images go by how soon they lose their immunity.
    pub(super) fn next_session(&self, chain: &Chain, rules: &Rules) -> Option<Verdict> {
        self.session.is_none().then_some(())?;
        let doubted =
            self.champion().filter(|(_, entry)| entry.is_doubted(rules) && self.can_run(entry.build.as_ref()));
        let wanted = self.challengers(rules).filter_map(|(id, entry, outlook)| {
            let (rank, subject) = match (outlook, entry.stage) {
                (Outlook::Awaits(other, role), _) => (0, (other, role)),
                (Outlook::Clear, Stage::Measuring) if self.can_run(entry.build.as_ref()) => {
                    (1 + u8::from(entry.trials.is_empty()), (id, Role::Challenger))
                }
                (Outlook::Clear, _) if self.again_at(rules, entry)? <= chain.time() => (3, (id, Role::Challenger)),
                _ => return None,
            };
            Some(((rank, entry.immune_until.max(chain.time()), id), subject))
        });
        let first = || wanted.min_by_key(|(order, _)| *order).map(|(_, subject)| subject);
        let (entry, role) = doubted.map(|(id, _)| (id, Role::Champion)).or_else(first)?;
        Some(Verdict::Called { session: self.sessions.saturating_add(1), entry, role })
    }

    pub(super) fn call(&mut self, rules: &Rules, number: u32, entry: EntryId, role: Role) {
        let (build, items_of, seconds) = if let Role::Parent(child) = role {
            let mut trials = self.entries.get(&child).into_iter().flat_map(|child| &child.trials);
            let beside = trials.rfind(|trial| !trial.parents.contains_key(&entry.hotkey)).map(|trial| trial.session);
            (self.bests.get(&entry.hotkey).map(|best| best.build.clone()), beside, Some(rules.title.parent_seconds))
        } else {
            (self.entries.get(&entry).and_then(|entry| entry.build.clone()), None, None)
        };
        let (items_of, rules, references) = (items_of.unwrap_or(number), rules.clone(), self.references.clone());
        self.session =
            build.map(|build| Session { number, items_of, entry, role, build, rules, references, seconds }.into());
        (self.sessions, self.legs) = (number, None);
    }

    pub(super) fn count(&mut self, chain: &Chain, rules: &Rules, outcome: &Outcome) {
        let Some(Session { number, items_of, entry: id, role, build, .. }) =
            self.session.take().map(|session| *session)
        else {
            return;
        };
        self.legs = None;
        let score = if let Outcome::Valid { score, .. } = outcome { Some(*score) } else { None };
        if let Role::Parent(child) = role {
            let trials = self.entries.get_mut(&child).into_iter().flat_map(|child| &mut child.trials);
            return trials
                .filter(|trial| trial.session == items_of)
                .for_each(|trial| _ = trial.parents.insert(id.hotkey, score));
        }
        let Some(entry) = self.entries.get_mut(&id) else { return };
        let is_inconclusive = matches!(outcome, Outcome::Inconclusive(_));
        entry.attempts = if is_inconclusive { entry.attempts.saturating_add(1) } else { 0 };
        if is_inconclusive && !entry.is_given_up(rules) {
            return;
        }
        (entry.last_session, entry.last_session_at) = (number, chain.time());
        match (score, entry.stage) {
            (Some(score), _) => {
                entry.invalid_in_a_row = 0;
                entry.trials.push(Trial { session: number, at: chain.time(), score, parents: BTreeMap::new() });
                let lowest = entry.lowest().unwrap_or(score);
                let best = Arc::make_mut(&mut self.bests).entry(id.hotkey).or_insert(Best {
                    entry: id,
                    build: build.clone(),
                    highest: score,
                    lowest,
                });
                if score > best.highest || best.entry == id {
                    *best = Best { entry: id, build, highest: score.max(best.highest), lowest };
                }
            }
            // What has been shown already is not lost to a session that shows nothing.
            (None, Stage::Seated | Stage::Confirmed(_)) if is_inconclusive => {}
            (None, Stage::Seated) => {
                entry.invalid_in_a_row = entry.invalid_in_a_row.saturating_add(1);
                (entry.invalid_in_a_row >= rules.title.invalid_sessions).then(|| entry.condemn(Closure::Vacated));
            }
            // It may be upsetting the reference on purpose, and would otherwise hold the GPU for ever.
            (None, _) if is_inconclusive => entry.stage = Stage::Held,
            (None, _) => entry.condemn(Closure::Invalid),
        }
    }
}

//! Who has a claim on the emission: the places, and the keep-alives.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Award, EntryId, GENERALIST, Reax, Wait,
    emission::{Claims, Member, Place, Track},
    entry::{Entry, Stage},
};
use crate::{Hotkey, Seconds, chain::Chain};

/// How far an entry that has not passed a draw is known to be a model. The best known sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Proof {
    /// It is checked, or waits on our side.
    Checked,
    Unseen,
    Unverified,
}

impl Reax {
    /// The approvals of one entry that are in force.
    pub(super) fn awards(
        &self,
        chain: &Chain,
        track: &'static str,
        hotkey: Hotkey,
        submission: String,
    ) -> impl Iterator<Item = &Award> {
        let (now, awards) = (chain.time(), self.approvals.iter().map(|approval| &approval.payload));
        // An address is slow to write, and most approvals are of other entries.
        let awards = awards.filter(move |award| award.submission_id == submission && award.holds_at(now));
        awards.filter(move |award| award.is_for(track, &hotkey.to_string(), &award.submission_id))
    }

    pub(super) fn is_approved(&self, chain: &Chain, id: &EntryId, entry: &Entry) -> bool {
        let mut awards = self.awards(chain, GENERALIST, id.hotkey, entry.identity.model.to_string());
        awards.any(|award| entry.flagged_at.is_none_or(|flagged| award.approved_at >= flagged))
    }

    pub(super) fn claims(&self, chain: &Chain) -> Claims {
        let now = chain.time();
        let places = self.titles.places.iter().map(|title| {
            let member = |id: &EntryId| {
                let entry = self.entries.get(id).filter(|_| title.lasts(now));
                let is_approved = entry.is_some_and(|entry| self.is_approved(chain, id, entry) && !self.is_hidden(id));
                Member { hotkey: id.hotkey, is_committed: entry.is_some(), is_approved }
            };
            Place { crowned_at: title.crowned_at, members: title.members.iter().map(member).collect() }
        });
        let keep_alive = self.kept_alive(chain);
        let provisional = &self.provisionally_kept(chain) - &keep_alive;
        let generalist = Track { places: places.collect(), keep_alive, provisional };
        Claims {
            now,
            owner: chain.owner(),
            serving: self.serving(chain),
            generalist,
            engine: self.engine_claims(chain),
        }
    }

    /// Of pairs of coldkey and hotkey, the first few of each coldkey, each with its rank there.
    fn few_of_each(&self, ranked: impl Iterator<Item = (Hotkey, Hotkey)>) -> impl Iterator<Item = (usize, Hotkey)> {
        let mut taken = BTreeMap::new();
        ranked.filter_map(move |(coldkey, hotkey)| {
            let rank = *taken.entry(coldkey).and_modify(|rank| *rank += 1).or_insert(0);
            (rank < self.rules.keep_alive.per_coldkey).then_some((rank, hotkey))
        })
    }

    /// After a first draw, or while an award or a reveal is awaited.
    fn kept_alive(&self, chain: &Chain) -> BTreeSet<Hotkey> {
        let (now, rules) = (chain.time(), &self.rules.keep_alive);
        let is_new =
            self.titles.places.first().is_some_and(|title| now.since(title.crowned_at) < rules.unapproved_seconds);
        let champions = self.champions(chain).filter(|(id, entry)| is_new && !self.is_approved(chain, id, entry));
        let hidden = self.reveals.iter().filter(|(id, reveal)| {
            reveal.due.is_some()
                && self.committed.get(&id.hotkey) == Some(&reveal.model)
                && !self.blocked.contains(&id.hotkey)
        });
        let passed = self.entries.iter().filter(|(_, entry)| {
            let is_in_time = now.since(entry.trial.first_at) < rules.waiting_seconds;
            entry.has_passed() && is_in_time && entry.holds.is_empty() && entry.denials.is_empty()
        });
        let ranked = (champions.map(|(id, entry)| (entry.identity.coldkey, id.hotkey)))
            .chain(hidden.map(|(id, reveal)| (reveal.coldkey, id.hotkey)))
            .chain(passed.map(|(id, entry)| (entry.identity.coldkey, id.hotkey)));
        let mut seen = BTreeSet::new();
        self.few_of_each(ranked.filter(|(_, hotkey)| seen.insert(*hotkey))).map(|(_, hotkey)| hotkey).collect()
    }

    /// `None` if it has no claim.
    fn proof(&self, chain: &Chain, entry: &Entry) -> Option<Proof> {
        let (now, rules) = (chain.time(), &self.rules.keep_alive);
        let strikes = self.conduct.get(&entry.identity.coldkey).into_iter().flat_map(|conduct| &conduct.strikes);
        let strikes = strikes.filter(|at| now.since(**at) < rules.strike_seconds).count();
        let window = if entry.has_window && strikes == 0 { rules.unverified_seconds } else { Seconds(0) };
        let (proof, since, span) = match (&entry.wait, entry.access) {
            (None | Some(Wait::Release(_) | Wait::Unverified), Some(_)) => {
                (Proof::Checked, entry.queued_at, rules.checked_seconds)
            }
            (None, None) => (Proof::Unseen, entry.committed_at, window.max(rules.unseen_seconds)),
            _ => (Proof::Unverified, entry.committed_at, window),
        };
        let is_undecided =
            matches!(entry.stage, Stage::Queued | Stage::CloseCall) || (entry.has_passed() && !entry.holds.is_empty());
        (is_undecided && strikes < 2 && now.since(since) < span).then_some(proof)
    }

    fn provisionally_kept(&self, chain: &Chain) -> BTreeSet<Hotkey> {
        let mut claimants: Vec<_> =
            self.entries.iter().filter_map(|(id, entry)| Some((self.proof(chain, entry)?, entry, *id))).collect();
        claimants.sort_by_key(|(proof, entry, id)| (*proof, entry.immune_until, *id));
        let ranks = self.few_of_each(claimants.iter().map(|(_, entry, id)| (entry.identity.coldkey, id.hotkey)));
        let ranks: BTreeMap<Hotkey, usize> = ranks.map(|(rank, hotkey)| (hotkey, rank)).collect();
        let mut chosen: Vec<_> =
            claimants.iter().filter_map(|(proof, _, id)| Some((*proof, *ranks.get(&id.hotkey)?, *id))).collect();
        chosen.sort();
        let known = chosen.partition_point(|(proof, ..)| *proof < Proof::Unverified);
        chosen
            .iter()
            .take(known.saturating_add(self.rules.keep_alive.unverified_entries))
            .map(|(.., id)| id.hotkey)
            .collect()
    }
}

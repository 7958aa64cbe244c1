//! Who owns a set of weights, and which entries are derived from which.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Closeness, Closure, EntryId, Reax, Verdict,
    entry::{Entry, Identity, Stage},
};
use crate::chain::Chain;

impl Reax {
    /// Every entry that is open, holds a place or is remembered.
    pub(super) fn identities(&self) -> impl Iterator<Item = (EntryId, &Identity)> {
        let past = self.past.iter().map(|(id, past)| (*id, &past.identity));
        past.chain(self.entries.iter().map(|(id, entry)| (*id, &entry.identity)))
    }

    pub(super) fn identity(&self, id: &EntryId) -> Option<&Identity> {
        self.entries.get(id).map(|entry| &entry.identity).or_else(|| Some(&self.past.get(id)?.identity))
    }

    /// Whether the first has the older claim.
    pub(super) fn precedes(&self, first: &EntryId, second: &EntryId) -> bool {
        let rank = |id: &EntryId| (self.identity(id).is_none_or(|identity| !identity.is_adopted), *id);
        rank(first) < rank(second)
    }

    /// The other entries with exactly these weights.
    fn doubles<'a>(&'a self, id: EntryId, own: &'a Identity) -> impl Iterator<Item = (EntryId, &'a Identity)> {
        let is_same = |other: &Identity| {
            own.checked.as_ref().zip(other.checked.as_ref()).is_some_and(|(a, b)| a.hashes.is_copy_of(&b.hashes))
        };
        self.identities().filter(move |(other_id, other)| *other_id != id && is_same(other))
    }

    /// Each of these, with its own parents.
    pub(super) fn with_ancestors(&self, parents: impl IntoIterator<Item = EntryId>) -> BTreeSet<EntryId> {
        let inherited =
            |id: EntryId| self.identity(&id).into_iter().flat_map(|parent| parent.parents.iter().copied()).chain([id]);
        parents.into_iter().flat_map(inherited).collect()
    }

    /// The verdict on an entry that has just been inspected.
    pub(super) fn lineage(&self, id: EntryId, entry: &Entry, close: &[(EntryId, Closeness)]) -> Verdict {
        let (own, closed) = (&entry.identity, |closure| Verdict::Closed { entry: id, closure });
        let Some(checked) = own.checked.as_ref().filter(|checked| !checked.hashes.is_copy_of(&checked.base_hashes))
        else {
            return closed(Closure::SameAsBase);
        };
        let is_own = |(other_id, other): &(EntryId, &Identity)| {
            other.has_owner_of(own) && self.past.get(other_id).is_some_and(|past| past.closure.frees_weights())
        };
        let (former_selves, originals): (Vec<_>, Vec<_>) =
            self.doubles(id, own).filter(|(other, _)| self.precedes(other, &id)).partition(is_own);
        if let Some(original) = originals.iter().map(|(original, _)| *original).min() {
            return closed(Closure::Copy(original));
        }

        // A model that is entered again is derived neither from itself, nor from those who copied it meanwhile.
        let is_self = |other: &EntryId| former_selves.iter().any(|(former, _)| former == other);
        let is_stranger = |other: &EntryId| {
            !is_self(other) && self.identity(other).is_some_and(|other| !other.parents.iter().any(is_self))
        };
        let near =
            close.iter().filter(|(_, closeness)| closeness.is_derived(&self.rules.copies)).map(|(other, _)| *other);
        let declared =
            self.identities().filter(|(other, identity)| self.precedes(other, &id) && own.declares(identity));
        let inherited = former_selves.iter().flat_map(|(_, former)| former.parents.iter().copied());
        let parents = near
            .clone()
            .filter(|other| self.precedes(other, &id) && is_stranger(other))
            .chain(declared.map(|(other, _)| other));
        let is_child = |(other, entry): &(&EntryId, &Entry)| {
            self.precedes(&id, other) && (entry.identity.declares(own) || near.clone().any(|near| near == **other))
        };
        let carries = |former: &EntryId| {
            self.past.get(former).is_some_and(|past| {
                let is_same = past
                    .identity
                    .checked
                    .as_ref()
                    .is_some_and(|old| (old.hashes, &old.base) == (checked.hashes, &checked.base));
                is_same
                    && past.trial.is_some()
                    && entry.committed_at.since(past.closed_at) <= self.rules.entries.carry_seconds
            })
        };
        Verdict::Admitted {
            entry: id,
            parents: self.with_ancestors(parents.chain(inherited)).into_iter().collect(),
            children: self.entries.iter().filter(is_child).map(|(child, _)| *child).collect(),
            carried: former_selves.iter().map(|(former, _)| *former).filter(carries).max().filter(|_| entry.is_open()),
        }
    }

    pub(super) fn admit(
        &mut self,
        chain: &Chain,
        id: EntryId,
        parents: &[EntryId],
        children: &[EntryId],
        carried: Option<EntryId>,
    ) {
        let carried = carried.and_then(|former| Arc::make_mut(&mut self.past).get_mut(&former)?.trial.take());
        let Some(entry) = self.entries.get_mut(&id) else { return };
        (entry.close, entry.identity.parents) = (None, parents.iter().copied().collect());
        if let Some(trial) = carried {
            (entry.stage, entry.trial) = (Stage::Pending, trial);
        }
        let own = entry.identity.clone();
        for copy in
            self.doubles(id, &own).map(|(copy, _)| copy).filter(|copy| self.precedes(&id, copy)).collect::<Vec<_>>()
        {
            self.entries.get_mut(&copy).into_iter().for_each(|entry| entry.condemn(Closure::Copy(id)));
        }
        for child in children {
            let Some(entry) = self.entries.get_mut(child) else { continue };
            entry.identity.parents.extend(parents.iter().chain([&id]));
            // None of its draws so far had this parent in it.
            if entry.stage == Stage::Seated {
                entry.flagged_at = Some(chain.time());
            } else {
                self.start_again(chain, *child);
            }
        }
    }
}

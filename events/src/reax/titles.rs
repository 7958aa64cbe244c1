//! The champions, the former champions, and the record of their reigns.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Closure, EntryId, GENERALIST, Reax,
    entry::{Entry, Stage},
};
use crate::{Reign, Time, chain::Chain};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Titles {
    /// Newest first. A title keeps its place even when all its members have left.
    pub places: Vec<Title>,
    pub reigns: Arc<Vec<(EntryId, Reign)>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Title {
    pub crowned_at: Time,
    pub members: Vec<EntryId>,
    /// The end that the operator set for a title that was not won.
    pub until: Option<Time>,
}

impl Title {
    pub fn lasts(&self, now: Time) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}

impl Titles {
    pub fn end_reign(&mut self, chain: &Chain, id: EntryId, is_voided: bool) {
        if self.places.iter().any(|title| title.members.contains(&id)) {
            for (_, reign) in Arc::make_mut(&mut self.reigns).iter_mut().filter(|(of, _)| *of == id) {
                reign.to_block.get_or_insert(chain.block());
                reign.voided |= is_voided;
            }
        }
    }

    pub fn count_defence(&mut self) {
        let sitting = Arc::make_mut(&mut self.reigns).iter_mut().filter(|(_, reign)| reign.to_block.is_none());
        sitting.for_each(|(_, reign)| reign.defences = reign.defences.saturating_add(1));
    }
}

impl Reax {
    pub(super) fn champions(&self, chain: &Chain) -> impl Iterator<Item = (EntryId, &Entry)> {
        let title = self.titles.places.first().filter(|title| title.lasts(chain.time()));
        title.into_iter().flat_map(|title| &title.members).filter_map(|id| Some((*id, self.entries.get(id)?)))
    }

    /// `seated` is for a title that the operator gives, with its end if it has one.
    pub(super) fn crown(&mut self, chain: &Chain, winners: &[(EntryId, f64)], seated: Option<Option<Time>>) {
        let (now, reigns) = (chain.time(), Arc::make_mut(&mut self.titles.reigns));
        reigns.iter_mut().for_each(|(_, reign)| _ = reign.to_block.get_or_insert(chain.block()));
        for &(id, score) in winners {
            let Some(entry) = self.entries.get_mut(&id) else { continue };
            entry.stage = Stage::Seated;
            let reign = Reign {
                lane: GENERALIST.into(),
                hotkey: id.hotkey,
                model: entry.identity.model.repo.clone(),
                score,
                from_block: chain.block(),
                to_block: None,
                file_hash: entry.identity.checked.as_ref().map(|checked| checked.hashes.named).unwrap_or_default(),
                window: self.draws,
                defences: 0,
                adopted: seated.is_some(),
                voided: false,
            };
            reigns.push((id, reign));
        }
        let members = winners.iter().map(|(id, _)| *id).collect();
        self.titles.places.insert(0, Title { crowned_at: now, members, until: seated.flatten() });
        let paid = self.rules.emission.places.len().min(self.titles.places.len());
        for id in self.titles.places.drain(paid..).flat_map(|title| title.members) {
            self.entries.get_mut(&id).into_iter().for_each(|entry| entry.condemn(Closure::PushedOut));
        }
        self.entries.values_mut().filter(|entry| entry.is_open()).for_each(|entry| entry.requeue(now));
    }
}

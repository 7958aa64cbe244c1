//! The operator's orders to the engine track.

use std::collections::BTreeMap;

use super::{Closure, Order, Stage, Track, Trial};
use crate::{
    Hotkey, Names, Unfit,
    chain::Chain,
    reax::{self, Rules},
    rulebook::require,
    story::list,
};

impl Track {
    pub(in crate::reax) fn check_order(&self, chain: &Chain, order: &Order) -> Result<(), Unfit> {
        let entry = |hotkey| {
            self.entry_of(hotkey).ok_or_else(|| Unfit(format!("{hotkey} has no image that is open or holds a place")))
        };
        match order {
            Order::Equip(_) => {}
            Order::Copy(hotkey) => _ = entry(hotkey)?,
            Order::Source { hotkey, is_held } => {
                require!(
                    entry(hotkey)?.1.is_source_held != *is_held,
                    "the award of {hotkey} is {} held for its source",
                    if *is_held { "already" } else { "not" }
                );
            }
            Order::Slot(at) => {
                require!(*at > chain.time(), "{at} has passed; the chain's time is {}", chain.time());
            }
            Order::Seat { hotkey, score, .. } => {
                require!(chain.uid(hotkey).is_some(), "{hotkey} is not registered");
                require!((1.0..1e6).contains(score), "a champion's score is a ratio above 1");
                require!(
                    entry(hotkey)
                        .ok()
                        .is_none_or(|(id, entry)| entry.stage != Stage::Seated && id.block < chain.block()),
                    "{hotkey} already holds a place, or has only just committed"
                );
            }
        }
        Ok(())
    }

    pub(in crate::reax) fn obey(&mut self, chain: &Chain, rules: &Rules, order: &Order) {
        match *order {
            Order::Equip(ref references) => {
                (self.references, self.session, self.legs) = (references.clone(), None, None)
            }
            Order::Copy(hotkey) => self.entries_of(hotkey).for_each(|entry| entry.condemn(Closure::Copy)),
            Order::Source { hotkey, is_held } => {
                self.entries_of(hotkey).for_each(|entry| entry.is_source_held = is_held)
            }
            Order::Slot(at) => _ = self.extra_slots.insert(at),
            Order::Seat { hotkey, ref image, score } => {
                if self.entry_of(&hotkey).is_none() {
                    self.committed.remove(&hotkey);
                }
                self.commit(chain, rules, hotkey, Some(image.clone()));
                let trial = Trial { session: 0, at: chain.time(), score, parents: BTreeMap::new() };
                self.entries_of(hotkey).for_each(|entry| entry.trials = vec![trial.clone()]);
                self.entry_of(&hotkey)
                    .map(|(id, _)| *id)
                    .into_iter()
                    .for_each(|id| self.crown(chain, rules, id, score, true));
            }
        }
    }

    pub(in crate::reax) fn review(&mut self, hotkey: Hotkey, is_released: bool) {
        for entry in self.entries_of(hotkey) {
            if !is_released {
                entry.condemn(Closure::Common(reax::Closure::RejectedOnReview));
            } else if entry.stage == Stage::Held {
                (entry.stage, entry.attempts) = (Stage::Measuring, 0);
            }
        }
    }

    /// Strikes out a challenger's sessions, which were no measure of it.
    pub(in crate::reax) fn void(&mut self, hotkey: Hotkey) {
        for (id, entry) in self
            .entries
            .iter_mut()
            .filter(|(id, entry)| id.hotkey == hotkey && entry.is_open() && !entry.trials.is_empty())
        {
            (entry.stage, entry.trials) = (Stage::Measuring, Vec::new());
            std::sync::Arc::make_mut(&mut self.bests).retain(|_, best| best.entry != *id);
        }
    }
}

impl Order {
    pub(in crate::reax) fn phrase(&self, names: Names) -> String {
        match self {
            Self::Equip(references) if references.is_empty() => "measures no engines, so their track defers".into(),
            Self::Equip(references) => format!(
                "measures engines against {}",
                list(references.iter().map(|(model, image)| format!("{image} for {model}")))
            ),
            Self::Copy(hotkey) => {
                format!("finds that the image of {} reuses files that it does not declare", names(hotkey))
            }
            Self::Source { hotkey, is_held: true } => {
                format!("holds the award of {} until its source is published", names(hotkey))
            }
            Self::Source { hotkey, .. } => format!("finds that the source of {} is published", names(hotkey)),
            Self::Slot(at) => format!("adds a slot for engines at {at}"),
            Self::Seat { hotkey, image, score } => {
                format!("gives the engine title to {} with {image}, at {score:.3}", names(hotkey))
            }
        }
    }
}

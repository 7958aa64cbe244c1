//! The operator's orders to REAX.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{
    Abandonment, Approval, Closure, EntryId, Pool, Reax, Revision, Supply, Wait,
    commitment::is_hex,
    engines,
    entry::{Entry, Stage},
    inference,
};
use crate::{Hotkey, Names, Seconds, Time, Unfit, chain::Chain, rulebook::require};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Order {
    /// Draws from here on come from this pool, which has items for so many.
    Install {
        pool: Pool,
        draws: u32,
    },
    /// Replaces the approvals in force.
    Approvals(Vec<Approval>),
    /// Ends the review of a hotkey's entry.
    Review {
        hotkey: Hotkey,
        is_released: bool,
    },
    /// Adds a slot. Entries that make its cutoff may be confirmed sooner than usual.
    Slot {
        at: Time,
        confirm_after: Option<Seconds>,
    },
    /// Gives the title to entries that have not won it here. The earlier titles move down a place.
    Seat {
        members: Vec<(Hotkey, Revision)>,
        until: Option<Time>,
    },
    /// Closes the hotkey's entry, and refuses its later ones.
    Block(Hotkey),
    Unblock(Hotkey),
    /// Strikes out the draws of the hotkey's open entry, which starts again.
    Void(Hotkey),
    Engine(engines::Order),
    /// The pools of the inference lane that this node has a reference for.
    Serve(inference::Manifests),
}

impl Reax {
    pub(super) fn entry_of(&self, hotkey: &Hotkey) -> Option<(&EntryId, &Entry)> {
        self.entries.iter().rfind(|(id, _)| id.hotkey == *hotkey)
    }

    pub(super) fn check_approvals(&self, approvals: &[Approval]) -> Result<(), Unfit> {
        let key = &self.rules.awards.key;
        require!(
            approvals.iter().all(|approval| approval.is_signed_by(key)),
            "an approval is not signed with the key {key}"
        );
        Ok(())
    }

    pub(super) fn check_reax_order(&self, chain: &Chain, order: &Order) -> Result<(), Unfit> {
        let entry = |hotkey| self.entry_of(hotkey).map(|(_, entry)| entry);
        let image = |hotkey| self.engines.entry_of(hotkey).map(|(_, entry)| entry);
        match order {
            Order::Install { pool, .. } => pool.validate()?,
            Order::Approvals(approvals) => self.check_approvals(approvals)?,
            Order::Engine(order) => self.engines.check_order(chain, order)?,
            Order::Serve(manifests) => {
                let is_sound =
                    |(pool, id): (&String, &String)| self.rules.inference.pools.contains_key(pool) && is_hex(id, 16);
                require!(
                    manifests.iter().all(is_sound),
                    "each pool must be one of the rules', with a manifest of 16 hex digits"
                );
            }
            Order::Review { hotkey, is_released } if image(hotkey).is_some() => {
                require!(
                    !is_released || image(hotkey).is_some_and(|entry| entry.stage == engines::Stage::Held),
                    "the image of {hotkey} is not held for review"
                );
            }
            Order::Void(hotkey) if image(hotkey).is_some_and(|entry| entry.is_open() && !entry.trials.is_empty()) => {}
            Order::Review { hotkey, is_released } => {
                let is_held = |entry: &Entry| !entry.holds.is_empty() || entry.wait == Some(Wait::Unverified);
                require!(entry(hotkey).is_some(), "{hotkey} has no entry that is open or holds a place");
                require!(
                    !is_released || entry(hotkey).is_some_and(is_held),
                    "the entry of {hotkey} is not held for review"
                );
            }
            Order::Slot { at, .. } => {
                require!(*at > chain.time(), "{at} has passed; the chain's time is {}", chain.time());
                require!(self.slot_after(*at - Seconds(1)) != Some(*at), "there is already a slot at {at}");
            }
            Order::Seat { members, until } => {
                let hotkeys: BTreeSet<_> = members.iter().map(|(hotkey, _)| hotkey).collect();
                require!(
                    !members.is_empty() && hotkeys.len() == members.len(),
                    "a title needs members, each named once"
                );
                require!(until.is_none_or(|until| until > chain.time()), "the title would have ended already");
                require!(self.slot.is_none(), "a slot is being decided; wait for its end");
                for hotkey in hotkeys {
                    require!(
                        chain.uid(hotkey).is_some() && !self.blocked.contains(hotkey),
                        "{hotkey} is not registered, or is blocked"
                    );
                    require!(
                        entry(hotkey).is_none_or(|entry| entry.stage != Stage::Seated),
                        "{hotkey} already holds a place"
                    );
                    require!(
                        self.entry_of(hotkey).is_none_or(|(id, _)| id.block < chain.block()),
                        "{hotkey} has only just committed; try again"
                    );
                }
            }
            Order::Block(hotkey) => {
                require!(!self.blocked.contains(hotkey), "{hotkey} is already blocked");
            }
            Order::Unblock(hotkey) => {
                require!(self.blocked.contains(hotkey), "{hotkey} is not blocked");
            }
            Order::Void(hotkey) => {
                let has_draws = |entry: &Entry| entry.is_open() && entry.stage != Stage::Queued;
                require!(entry(hotkey).is_some_and(has_draws), "{hotkey} has no open entry that has had a draw");
            }
        }
        Ok(())
    }

    pub(super) fn obey_reax_order(&mut self, chain: &Chain, order: &Order) {
        match order {
            Order::Install { pool, draws } => {
                self.supply = Some(Supply { pool: pool.clone(), draws_left: *draws, is_spent: false })
            }
            Order::Approvals(approvals) => self.approvals = approvals.clone().into(),
            Order::Engine(order) => self.engines.obey(chain, &self.rules, order),
            Order::Serve(manifests) => self.inference.equip(manifests),
            &Order::Review { hotkey, is_released } if self.engines.entry_of(&hotkey).is_some() => {
                self.engines.review(hotkey, is_released)
            }
            Order::Review { hotkey, is_released: true } => self.entries_of(*hotkey).for_each(|entry| {
                entry.holds.clear();
                entry.wait.take_if(|wait| *wait == Wait::Unverified);
            }),
            Order::Review { hotkey, .. } => {
                self.entries_of(*hotkey).for_each(|entry| entry.condemn(Closure::RejectedOnReview))
            }
            Order::Slot { at, confirm_after } => _ = self.extra_slots.insert(*at, *confirm_after),
            Order::Seat { members, until } => {
                let mut seated = Vec::new();
                for (hotkey, model) in members {
                    if self.entry_of(hotkey).is_none() {
                        self.committed.remove(hotkey);
                    }
                    self.commit(chain, *hotkey, Some(model.clone()));
                    self.entries_of(*hotkey).for_each(|entry| entry.identity.is_adopted = true);
                    seated.extend(self.entry_of(hotkey).map(|(id, _)| (*id, 0.0)));
                }
                self.draw
                    .iter_mut()
                    .for_each(|draw| (draw.doom, draw.measurement) = (Some(Abandonment::NobodyLeft), None));
                self.crown(chain, &seated, Some(*until));
            }
            Order::Block(hotkey) => {
                self.blocked.insert(*hotkey);
                self.entries_of(*hotkey).for_each(|entry| entry.condemn(Closure::Blocked));
            }
            Order::Unblock(hotkey) => _ = self.blocked.remove(hotkey),
            Order::Void(hotkey) => {
                self.engines.void(*hotkey);
                if let Some(id) = self.entry_of(hotkey).map(|(id, _)| *id) {
                    self.start_again(chain, id);
                }
            }
        }
    }
}

impl Order {
    pub(super) fn phrase(&self, names: Names) -> String {
        match self {
            Self::Install { pool, draws } => {
                format!("installs version {} of the pool, with items for {draws} draws", pool.version)
            }
            Self::Approvals(approvals) => {
                let hotkeys = approvals.iter().filter_map(|approval| approval.payload.hotkey.parse().ok());
                format!("gives the owner's approvals, of: {}", crate::story::list(hotkeys.map(|hotkey| names(&hotkey))))
            }
            Self::Review { hotkey, is_released: true } => {
                format!("releases the entry of {} from review", names(hotkey))
            }
            Self::Review { hotkey, .. } => format!("rejects the entry of {} on review", names(hotkey)),
            Self::Slot { at, confirm_after } => {
                let sooner = confirm_after
                    .map(|wait| format!(", with confirmations {} minutes after a first draw", wait.0 / 60));
                format!("adds a slot at {at}{}", sooner.unwrap_or_default())
            }
            Self::Seat { members, until } => {
                let members =
                    crate::story::list(members.iter().map(|(hotkey, model)| format!("{} with {model}", names(hotkey))));
                format!(
                    "gives the title to {members}{}",
                    until.map(|until| format!(", until {until}")).unwrap_or_default()
                )
            }
            Self::Engine(order) => order.phrase(names),
            Self::Serve(manifests) if manifests.is_empty() => "scores no inference".into(),
            Self::Serve(manifests) => format!(
                "scores inference in {}",
                crate::story::list(manifests.iter().map(|(pool, id)| format!("{pool} ({id})")))
            ),
            Self::Block(hotkey) => format!("blocks {}", names(hotkey)),
            Self::Unblock(hotkey) => format!("unblocks {}", names(hotkey)),
            Self::Void(hotkey) => format!("voids the results of {}, which starts again", names(hotkey)),
        }
    }
}

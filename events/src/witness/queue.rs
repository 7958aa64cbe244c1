//! Orders of hotkeys in which no coldkey goes twice before another has gone once.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Reservation;
use crate::Hotkey;

/// An evaluator's own. The coldkey with the lowest turn goes next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Turns(BTreeMap<Hotkey, u64>);

/// By coldkey. Members and groups are both in the order of submission.
pub(super) fn groups<'a>(reservations: impl IntoIterator<Item = &'a Reservation>) -> Vec<Vec<&'a Reservation>> {
    let (mut sorted, mut places, mut groups) = (Vec::from_iter(reservations), BTreeMap::new(), Vec::<Vec<_>>::new());
    sorted.sort_by_key(|reservation| (reservation.block, reservation.hotkey));
    for reservation in sorted {
        let place = *places.entry(reservation.coldkey).or_insert(groups.len());
        match groups.get_mut(place) {
            Some(group) => group.push(reservation),
            None => groups.push(vec![reservation]),
        }
    }
    groups
}

/// One from each group, in rounds.
pub(super) fn deal(groups: Vec<Vec<&Reservation>>) -> Vec<&Reservation> {
    let mut dealt: Vec<_> = groups.into_iter().flat_map(|group| group.into_iter().enumerate()).collect();
    dealt.sort_by_key(|(round, _)| *round);
    dealt.into_iter().map(|(_, reservation)| reservation).collect()
}

impl Turns {
    pub fn meet(&mut self, coldkey: Hotkey) {
        if !self.0.contains_key(&coldkey) {
            self.send_to_back(coldkey);
        }
    }

    pub fn send_to_back(&mut self, coldkey: Hotkey) {
        let last = self.0.values().max().copied().unwrap_or_default();
        self.0.insert(coldkey, last.saturating_add(1));
    }

    /// A coldkey whose earliest is not ready is left out.
    pub fn order<'a>(
        &self,
        waiting: impl IntoIterator<Item = &'a Reservation>,
        is_ready: impl Fn(&Hotkey) -> bool,
    ) -> Vec<&'a Reservation> {
        let mut groups = groups(waiting);
        groups.retain(|group| group.first().is_some_and(|head| is_ready(&head.hotkey)));
        groups.sort_by_key(|group| group.first().and_then(|head| self.0.get(&head.coldkey)).copied());
        deal(groups)
    }
}

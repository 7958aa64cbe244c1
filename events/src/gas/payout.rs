//! The division of emission among kings and generators.

use std::collections::BTreeMap;

use super::{Lane, Split};
use crate::{Hotkey, weights::Payout};

/// `kings` lists each lane's distinct crowned hotkeys, newest first, and nobody while it is vacant.
pub fn payout(
    split: &Split,
    ranks: &[f64],
    kings: &BTreeMap<Lane, Vec<Hotkey>>,
    generators: &BTreeMap<Hotkey, f64>,
    is_payable: impl Fn(&Hotkey) -> bool,
) -> Payout {
    let can_earn = |hotkey: &&Hotkey| is_payable(hotkey);
    let mut payout = Payout::default();
    for &lane in Lane::ALL {
        let kings = kings.get(&lane).map_or(&[][..], Vec::as_slice);
        for (part, payee) in ranks.iter().zip(payees(kings, ranks.len(), &is_payable)) {
            let share = split.share(lane) * part;
            match payee {
                Some(hotkey) => payout.pay(*hotkey, share),
                None => payout.burn += share,
            }
        }
    }

    let earns =
        |(hotkey, score): &(&Hotkey, &f64)| **score > 0.0 && can_earn(hotkey) && !payout.shares.contains_key(hotkey);
    let earners: Vec<_> = generators.iter().filter(earns).collect();
    let total: f64 = earners.iter().map(|(_, score)| **score).sum();
    if earners.is_empty() {
        payout.burn += split.generator;
    }
    for (hotkey, score) in earners {
        payout.pay(*hotkey, split.generator * score / total);
    }
    payout
}

/// Who is paid for each rank. Nobody moves up: an empty or abandoned rank is the king's, or else it burns.
pub(super) fn payees(
    kings: &[Hotkey],
    ranks: usize,
    is_payable: impl Fn(&Hotkey) -> bool,
) -> impl Iterator<Item = Option<&Hotkey>> {
    (0..ranks).map(move |rank| kings.get(rank).into_iter().chain(kings.first()).find(|hotkey| is_payable(hotkey)))
}

/// The first `count` different hotkeys.
pub fn distinct(newest_first: impl IntoIterator<Item = Hotkey>, count: usize) -> Vec<Hotkey> {
    let mut hotkeys = Vec::new();
    for hotkey in newest_first {
        if hotkeys.len() == count {
            break;
        }
        if !hotkeys.contains(&hotkey) {
            hotkeys.push(hotkey);
        }
    }
    hotkeys
}

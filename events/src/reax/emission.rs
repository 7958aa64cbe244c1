//! From places, keep-alives and the inference vector to shares of the subnet's emission.

use std::collections::{BTreeMap, BTreeSet};

use super::{distance::median, rules::Emission};
use crate::{Hotkey, Seconds, Time, weights::Payout};

/// A title. Each member owns a fixed part of its place.
#[derive(Clone, Debug)]
pub struct Place {
    pub crowned_at: Time,
    pub members: Vec<Member>,
}

#[derive(Clone, Copy, Debug)]
pub struct Member {
    pub hotkey: Hotkey,
    /// It holds a uid with that entry.
    pub is_committed: bool,
    /// Its award is approved and, if it was private, it is revealed.
    pub is_approved: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Track {
    /// Newest first.
    pub places: Vec<Place>,
    pub keep_alive: BTreeSet<Hotkey>,
    pub provisional: BTreeSet<Hotkey>,
}

#[derive(Clone, Debug, Default)]
pub struct Claims {
    pub now: Time,
    pub owner: Option<Hotkey>,
    /// The inference lane's vector, which sums to 1 unless it is empty.
    pub serving: BTreeMap<Hotkey, f64>,
    pub generalist: Track,
    pub engine: Track,
}

type Shares = BTreeMap<Hotkey, f64>;

impl Place {
    fn payable(&self) -> impl Iterator<Item = Hotkey> {
        self.members.iter().filter(|member| member.is_committed && member.is_approved).map(|member| member.hotkey)
    }

    fn pay(&self, share: f64, shares: &mut Shares) {
        for hotkey in self.payable().filter(|_| share > 0.0) {
            *shares.entry(hotkey).or_default() += share / self.members.len() as f64;
        }
    }
}

impl Track {
    /// A paused track pays its approved holders a keep-alive, and no more.
    fn paused(&self, is_paused: bool) -> Self {
        let mut track = self.clone();
        if is_paused {
            track.keep_alive.extend(std::mem::take(&mut track.places).iter().flat_map(Place::payable));
        }
        track
    }

    fn hotkeys(&self) -> impl Iterator<Item = &Hotkey> {
        let members = self.places.iter().flat_map(|place| &place.members).map(|member| &member.hotkey);
        members.chain(&self.keep_alive).chain(&self.provisional)
    }
}

impl Emission {
    pub fn payout(&self, claims: &Claims) -> Payout {
        let (generalist, engine) =
            (claims.generalist.paused(self.generalist.paused), claims.engine.paused(self.engine.paused));
        let is_burning = claims.now >= self.burns_from;
        let typical = claims.typical();
        let own = |hotkey: &Hotkey| {
            claims.serving.get(hotkey).unwrap_or(&0.0) * if is_burning { self.inference } else { 1.0 }
        };
        let needy = |candidates: &BTreeSet<Hotkey>, level: f64, paid: &Shares| -> Vec<Hotkey> {
            let is_needy =
                |hotkey: &&Hotkey| own(hotkey) < level && !paid.contains_key(hotkey) && Some(**hotkey) != claims.owner;
            candidates.iter().filter(is_needy).copied().collect()
        };
        let top_up = |hotkeys: &[Hotkey], level: f64, room: f64| -> Shares {
            let level = level.min(room / hotkeys.len() as f64);
            hotkeys.iter().map(|hotkey| (*hotkey, (level - own(hotkey)).max(0.0))).collect()
        };
        let sum = |shares: &Shares| shares.values().sum::<f64>();

        let (places, rules) = (self.generalist_places(&generalist.places, claims.now), &self.generalist);
        let (waiting, provisional) =
            (needy(&generalist.keep_alive, typical, &places), needy(&generalist.provisional, typical / 2.0, &places));
        let (room, provisional_room) = (rules.share * rules.keep_alive_part, rules.share * rules.provisional_part);
        let set_aside =
            if provisional.is_empty() { 0.0 } else { provisional_room.min(provisional.len() as f64 * typical / 2.0) };
        let waiting = top_up(&waiting, typical, room - set_aside);
        let provisional = top_up(&provisional, typical / 2.0, provisional_room.min(room - sum(&waiting)));
        let pot = rules.share - sum(&waiting) - sum(&provisional);

        let engine_places = self.engine_places(&engine.places, claims.now);
        let engine_waiting = needy(&engine.keep_alive, typical / 2.0, &engine_places);
        let engine_waiting = top_up(&engine_waiting, typical / 2.0, self.engine.share * self.engine.keep_alive_part);
        let engine_kept = (1.0 - sum(&engine_waiting) / sum(&engine_places)).max(0.0);

        let mut payout = Payout::default();
        let mut pay = |shares: &Shares, factor: f64| {
            for (hotkey, share) in shares.iter().filter(|(hotkey, _)| Some(**hotkey) != claims.owner) {
                payout.pay(*hotkey, share * factor);
            }
            sum(&payout.shares)
        };
        let parts = [
            (&places, pot),
            (&waiting, 1.0),
            (&provisional, 1.0),
            (&engine_places, engine_kept),
            (&engine_waiting, 1.0),
        ];
        let rest = 1.0 - parts.into_iter().fold(0.0, |_, (shares, factor)| pay(shares, factor));
        let paid = pay(&claims.serving, if is_burning { self.inference.min(rest) } else { rest });
        // Rounding must not put the owner into a row that burns nothing.
        payout.burn = if 1.0 - paid > 1e-12 { 1.0 - paid } else { 0.0 };
        payout
    }

    /// As parts of the track's pot.
    pub(super) fn generalist_places(&self, places: &[Place], now: Time) -> Shares {
        let (mut parts, mut shares) = (self.places.clone(), Shares::new());
        if let (Some(title), Some(&first)) = (places.first(), self.places.first())
            && now.since(title.crowned_at) < self.generalist.keep_share_seconds
        {
            let held = title.members.iter().filter(|member| member.is_committed && !member.is_approved).count();
            let keeper = places.iter().zip(&mut parts).skip(1).find(|(place, _)| place.payable().next().is_some());
            if let Some((_, part)) = keeper.filter(|_| held > 0) {
                *part = first * held as f64 / title.members.len() as f64;
            }
        }
        places.iter().zip(parts).for_each(|(place, part)| place.pay(part, &mut shares));
        shares
    }

    /// As shares of the emission, before keep-alives.
    pub fn engine_places(&self, places: &[Place], now: Time) -> Shares {
        let (rules, mut shares) = (&self.engine, Shares::new());
        let ranked = || places.iter().zip(&self.places).enumerate();
        let paid_as_champion = ranked().find(|(_, (place, _))| place.payable().next().is_some());
        let Some((lead, (champion, _))) = paid_as_champion else { return shares };
        let Seconds(age) = now.since(champion.crowned_at);
        let pot = rules.share * (1.0 - (1.0 - rules.floor) * (age as f64 / rules.decay_seconds.0 as f64).min(1.0));
        let mut rest = 1.0;
        for ((rank, (place, part)), successor) in ranked().skip(1).zip(places) {
            if rank != lead && now.since(successor.crowned_at) < rules.place_seconds {
                place.pay(pot * part, &mut shares);
                rest -= part;
            }
        }
        champion.pay(pot * rest, &mut shares);
        shares
    }
}

impl Claims {
    /// The median weight of the miners that only serve. With none, only the caps bound a keep-alive.
    fn typical(&self) -> f64 {
        let competing: BTreeSet<_> =
            self.generalist.hotkeys().chain(self.engine.hotkeys()).chain(&self.owner).collect();
        let others = self.serving.iter().filter(|(hotkey, weight)| **weight > 0.0 && !competing.contains(hotkey));
        median(others.map(|(_, weight)| *weight).collect()).unwrap_or(f64::INFINITY)
    }
}

//! From averages and capacities to the lane's vector.

use std::collections::BTreeMap;

use super::{PoolRules, Rules};
use crate::{Hotkey, Uid};

/// Of evening out the tiers.
const PASSES: usize = 12;

/// A miner in one pool.
#[derive(Clone, Debug)]
pub struct Contender<'a> {
    pub hotkey: Hotkey,
    pub uid: Uid,
    pub coldkey: Hotkey,
    pub pool: &'a str,
    pub average: f64,
    /// Decisions a second. `None` before its first probe.
    pub capacity: Option<f64>,
}

struct Earner {
    hotkey: Hotkey,
    score: f64,
    /// Below 1 where its coldkey has many in the pool.
    multiplier: f64,
}

/// A tier that has earners.
struct Purse {
    budget: f64,
    size: f64,
    /// Each with its part.
    pools: Vec<(f64, Vec<Earner>)>,
}

impl Rules {
    /// It sums to 1, unless it is empty.
    pub fn weights(&self, contenders: &[Contender]) -> BTreeMap<Hotkey, f64> {
        let purse = |tier: &super::Tier| {
            let pools = self.pools.iter().filter(|(_, pool)| pool.tier == tier.name);
            let pools = pools.map(|(name, pool)| (pool.part, self.earners(name, pool, tier.is_crowded, contenders)));
            let pools: Vec<_> = pools.filter(|(_, earners)| !earners.is_empty()).collect();
            let size = pools.iter().flat_map(|(_, earners)| earners).map(|earner| earner.multiplier).sum();
            (size > 0.0 && tier.budget > 0.0).then_some(Purse { budget: tier.budget, size, pools })
        };
        let mut purses: Vec<_> = self.tiers.iter().filter_map(purse).collect();
        let total: f64 = purses.iter().map(|purse| purse.budget).sum();
        purses.iter_mut().for_each(|purse| purse.budget /= total);
        // A miner of a cheaper tier must not earn more, on average, than one of the tier above.
        for index in (0..PASSES).flat_map(|_| 1..self.tiers.len()) {
            if let Some([upper, lower]) = purses.get_mut(index - 1..=index) {
                let excess = (lower.budget - upper.budget / upper.size * lower.size).max(0.0);
                (upper.budget, lower.budget) = (upper.budget + excess, lower.budget - excess);
            }
        }
        let mut weights = BTreeMap::new();
        for Purse { budget, pools, .. } in purses {
            let parts: f64 = pools.iter().map(|(part, _)| part).sum();
            for (part, earners) in pools {
                let scores: f64 = earners.iter().map(|earner| earner.score * earner.multiplier).sum();
                for Earner { hotkey, score, multiplier } in earners {
                    *weights.entry(hotkey).or_default() += budget * part / parts * score * multiplier / scores;
                }
            }
        }
        weights
    }

    fn earners(&self, name: &str, pool: &PoolRules, is_crowded: bool, contenders: &[Contender]) -> Vec<Earner> {
        let members = || contenders.iter().filter(|contender| contender.pool == name);
        let unprobed = if members().any(|contender| contender.capacity.is_some()) { 0.0 } else { 1.0 };
        let scored = members().filter(|contender| contender.average >= self.least_average);
        let scored = scored.map(|it| (it.average * it.capacity.map_or(unprobed, |rate| pool.units(rate)), it));
        let mut scored: Vec<_> = scored.filter(|(score, _)| *score > 0.0).collect();
        scored.sort_by(|(a, first), (b, second)| b.total_cmp(a).then(first.uid.cmp(&second.uid)));
        let mut ranks = BTreeMap::<Hotkey, usize>::new();
        let earner = |(score, contender): (f64, &Contender)| {
            let rank = *ranks.entry(contender.coldkey).and_modify(|rank| *rank += 1).or_insert(1);
            let beyond = if is_crowded { rank.saturating_sub(self.crowding.free) } else { 0 };
            Earner { hotkey: contender.hotkey, score, multiplier: libm::pow(self.crowding.decay, beyond as f64) }
        };
        scored.into_iter().map(earner).filter(|earner| earner.multiplier > 0.0).collect()
    }
}

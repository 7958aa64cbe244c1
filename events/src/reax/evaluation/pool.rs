//! Drawing items from a pool.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    item::{Area, Item, Part, TaskType},
    score::Scale,
};
use crate::{
    Digest, Unfit,
    reax::{Drawing, Rules},
    rulebook::require,
};

/// What is public of a pool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pool {
    pub version: String,
    /// A salted hash of its files.
    pub digest: Digest,
    pub scale: Scale,
}

/// How often each item has been drawn, by a short hash of its id. An item that stays from one
/// version of a pool to the next keeps its count.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Uses(BTreeMap<u64, u8>);

/// A draw's items. All of this is sealed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sheet {
    pub seed: Digest,
    /// In the order of their ids, as they are served.
    pub items: Vec<Item>,
    /// With this draw counted.
    pub uses: Uses,
}

/// All that a draw depends on, besides the pool and the draws before it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub sizes: Drawing,
    pub gold_weight: f64,
    pub areas: BTreeMap<Area, f64>,
}

fn short(id: &str) -> u64 {
    Digest::of(id).0.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
}

impl Uses {
    pub fn of(&self, item: &Item) -> u8 {
        self.0.get(&short(&item.id)).copied().unwrap_or(0)
    }

    pub fn after(mut self, drawn: &[Item]) -> Self {
        for item in drawn {
            let count = self.0.entry(short(&item.id)).or_default();
            *count = count.saturating_add(1);
        }
        self
    }
}

/// By largest remainders, with ties to the earlier.
fn apportion(total: usize, weights: &[f64]) -> Vec<usize> {
    let sum: f64 = weights.iter().sum();
    let exact: Vec<f64> = weights.iter().map(|weight| total as f64 * weight / sum).collect();
    let mut order: Vec<_> = exact.iter().map(|share| share.fract()).enumerate().collect();
    order.sort_by(|a, b| b.1.total_cmp(&a.1));
    order.truncate(total.saturating_sub(exact.iter().map(|share| *share as usize).sum()));
    exact
        .iter()
        .enumerate()
        .map(|(index, share)| *share as usize + usize::from(order.iter().any(|(raised, _)| *raised == index)))
        .collect()
}

impl Plan {
    pub fn of(rules: &Rules, scale: &Scale) -> Self {
        Self { sizes: rules.draw.clone(), gold_weight: rules.score.gold_weight, areas: scale.areas.clone() }
    }

    /// How many private items of each type. The types are in the order in which the pool first has them.
    pub fn quotas<'a>(&self, types: &[&'a TaskType]) -> Result<BTreeMap<&'a str, usize>, Unfit> {
        let of = |part| types.iter().copied().filter(move |kind| kind.part == part);
        let mut areas: Vec<(Area, f64)> = Vec::new();
        for kind in of(Part::SameSkill) {
            let weight = self.areas.get(&kind.area).copied().filter(|weight| *weight > 0.0);
            if let Some(weight) = weight.filter(|_| areas.iter().all(|(area, _)| *area != kind.area)) {
                areas.push((kind.area, weight));
            }
        }
        for (area, _) in self.areas.iter().filter(|(_, weight)| **weight > 0.0) {
            require!(
                areas.iter().any(|(other, _)| other == area),
                "the area {area} has weight, and no task type in part T"
            );
        }
        let (mut quotas, weights) = (BTreeMap::new(), areas.iter().map(|(_, weight)| *weight).collect::<Vec<_>>());
        for ((area, _), total) in areas.iter().zip(apportion(self.sizes.same_skill, &weights)) {
            let kinds = of(Part::SameSkill).filter(|kind| kind.area == *area);
            let weighted: Vec<_> =
                kinds.map(|kind| (kind.name.as_str(), if kind.gold { self.gold_weight } else { 1.0 })).collect();
            quotas.extend(self.share(total, &weighted, &format!("the area {area}"))?);
        }
        let new: BTreeSet<_> = of(Part::NewDomain).map(|kind| kind.name.as_str()).collect();
        if self.sizes.new_domain > 0 {
            require!(!new.is_empty(), "there is no task type in part N");
            quotas.extend(self.share(
                self.sizes.new_domain,
                &new.into_iter().map(|name| (name, 1.0)).collect::<Vec<_>>(),
                "part N",
            )?);
        }
        Ok(quotas)
    }

    fn share<'a>(
        &self,
        total: usize,
        types: &[(&'a str, f64)],
        group: &str,
    ) -> Result<BTreeMap<&'a str, usize>, Unfit> {
        let (least, (names, weights)): (_, (Vec<_>, Vec<_>)) =
            (self.sizes.least_of_a_type, types.iter().copied().unzip());
        require!(
            least * types.len() <= total,
            "{group} has {} task types, and its {total} items cannot give each of them {least}",
            types.len()
        );
        let mut quotas: BTreeMap<&str, usize> = names.into_iter().zip(apportion(total, &weights)).collect();
        for name in quotas.keys().copied().collect::<Vec<_>>() {
            while quotas.get(name).is_some_and(|quota| *quota < least) {
                quotas.values_mut().max().into_iter().for_each(|largest| *largest -= 1);
                quotas.entry(name).and_modify(|quota| *quota += 1);
            }
        }
        Ok(quotas)
    }

    /// Each private type's items, with its quota.
    fn strata<'a>(&self, pool: &'a [Item]) -> Result<Vec<(Vec<&'a Item>, usize)>, Unfit> {
        let (mut types, mut members) = (Vec::new(), BTreeMap::<&str, Vec<&Item>>::new());
        for item in pool {
            let alike = members.entry(&item.kind.name).or_default();
            types.extend(alike.is_empty().then_some(&item.kind));
            alike.push(item);
        }
        Ok(self
            .quotas(&types)?
            .into_iter()
            .map(|(name, quota)| (members.remove(name).unwrap_or_default(), quota))
            .collect())
    }

    /// The pool is in the order of its ids. An error names no item or type, since it is logged.
    pub fn draw(&self, pool: &[Item], seed: Digest, uses: Uses, avoided: &BTreeSet<String>) -> Result<Sheet, Unfit> {
        let pick = |mut items: Vec<&Item>, count: usize| -> Vec<Item> {
            items.sort_by_cached_key(|item| (uses.of(item), Digest::of_parts(&[&seed.0, item.id.as_bytes()])));
            items.into_iter().take(count).map(|item| item.clone().reduced(&seed)).collect()
        };
        // Public items are no secret, so they are never used up.
        let mut items = pick(pool.iter().filter(|item| item.kind.part == Part::Public).collect(), self.sizes.public);
        for (mut members, quota) in self.strata(pool)? {
            members.retain(|item| uses.of(item) < self.sizes.uses && !avoided.contains(&item.id));
            require!(members.len() >= quota, "a task type has {} items left for its quota of {quota}", members.len());
            items.extend(pick(members, quota));
        }
        items.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(Sheet { seed, uses: uses.after(&items), items })
    }

    /// How many more draws the scarcest type has items for.
    pub fn draws_left(&self, pool: &[Item], uses: &Uses) -> Result<u32, Unfit> {
        let left = |item: &&Item| usize::from(self.sizes.uses.saturating_sub(uses.of(item)));
        let draws = self
            .strata(pool)?
            .into_iter()
            .filter_map(|(members, quota)| members.iter().map(left).sum::<usize>().checked_div(quota));
        Ok(draws.min().unwrap_or(0) as u32)
    }

    /// How many draws in a row can share no item.
    pub fn disjoint_draws(&self, pool: &[Item]) -> Result<usize, Unfit> {
        Ok(self
            .strata(pool)?
            .into_iter()
            .filter_map(|(members, quota)| members.len().checked_div(quota))
            .min()
            .unwrap_or(0))
    }
}

impl Sheet {
    /// What seeds its resamples.
    pub fn resampling_seed(&self) -> u32 {
        self.seed.0.first_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes))
    }
}

impl Pool {
    pub fn validate(&self) -> Result<(), Unfit> {
        let Scale { areas, panel } = &self.scale;
        require!((1..=64).contains(&self.version.len()), "a pool's `version` has 1 to 64 characters");
        require!(
            areas.values().all(|weight| (0.0..1e6).contains(weight)) && areas.values().any(|weight| *weight > 0.0),
            "no weight under `areas` may be negative, and one must be above 0"
        );
        require!(
            [Part::SameSkill, Part::NewDomain].iter().all(|part| panel.contains_key(part)),
            "a pool needs its panel's statistics for T and N; compute them with `regnal reax panel`"
        );
        require!(
            panel.values().all(|part| (0.0..=100.0).contains(&part.mean) && (1e-3..=100.0).contains(&part.sd)),
            "a panel's mean lies between 0 and 100, and its sd is above 0; choose models that differ"
        );
        Ok(())
    }
}

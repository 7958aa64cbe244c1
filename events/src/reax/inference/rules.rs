//! The constants of the inference lane, and the arithmetic of one round and one probe.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Outcome, Reply, Strain};
use crate::{
    Blocks, Unfit,
    reax::{distance::Comparison, rules::tables},
    rulebook::require,
    story::list,
};

/// In one request, by the protocol.
pub const MOST_DECISIONS: u32 = 16;
/// A probe's sample grows once a miner has more units than this...
const SAMPLE_UNITS: f64 = 16.0;
/// ...as this power of them.
const SAMPLE_POWER: f64 = 0.75;

tables! {
    Rules {
        every: Blocks,
        smoothing: f64,
        least_average: f64,
        speed_part: f64,
        strike_item: f64,
        strike_mean: f64,
        probe: Probing,
        crowding: Crowding,
        tiers: Vec<Tier>,
        pools: BTreeMap<String, PoolRules>,
    }
    Probing {
        one_in: u32,
        newcomer_rounds: u32,
        headroom: f64,
        most_requests: u32,
        smoothing: f64,
        spread_ms: f64,
        lag_ms: f64,
        busy: f64,
    }
    Crowding { free: usize, decay: f64 }
    Tier { name: String, budget: f64, is_crowded: bool }
    PoolRules {
        tier: String,
        part: f64,
        temperature: f64,
        items: u32,
        verified: u32,
        tolerance: f64,
        fast_seconds: f64,
        slow_seconds: f64,
        unit: f64,
        cap: f64,
        window_seconds: f64,
        per_request: u32,
        lanes: [u32; 2],
        lane_seconds: f64,
        sample: u32,
    }
}

/// What a probe prepares for one miner.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plan {
    /// Decisions a second.
    pub budget: f64,
    /// Requests that may be under way at once.
    pub lanes: u32,
    pub requests: u32,
}

impl Rules {
    pub(in crate::reax) fn validate(&self) -> Result<(), Unfit> {
        let Self { probe, crowding, .. } = self;
        require!(
            self.every.0 > 0 && probe.one_in > 0,
            "`inference.every` and `inference.probe.one_in` must be at least 1"
        );
        let parts = [self.smoothing, self.least_average, self.speed_part, probe.smoothing, crowding.decay];
        require!(
            parts.into_iter().chain(self.tiers.iter().map(|tier| tier.budget)).all(|part| (0.0..=1.0).contains(&part)),
            "under `inference`, each smoothing, average, part, decay and budget must lie between 0 and 1"
        );
        let is_positive = |value: &f64| (1e-6..1e6).contains(value);
        let limits = [self.strike_item, self.strike_mean, probe.headroom, probe.spread_ms, probe.lag_ms, probe.busy];
        require!(limits.iter().all(is_positive), "the limits under `inference` must be above 0");
        for (name, pool) in &self.pools {
            let PoolRules { lanes: [least, most], fast_seconds, slow_seconds, window_seconds, .. } = *pool;
            require!(
                self.tiers.iter().filter(|tier| tier.name == pool.tier).count() == 1,
                "`inference.pools.{name}.tier` must name one of `inference.tiers`"
            );
            require!(
                [pool.part, pool.temperature, pool.tolerance, pool.unit, pool.cap].iter().all(is_positive)
                    && pool.cap >= 1.0
                    && (0.0..slow_seconds).contains(&fast_seconds)
                    && [slow_seconds, window_seconds].iter().all(|seconds| (0.01..=600.0).contains(seconds))
                    && (0.0..=600.0).contains(&pool.lane_seconds),
                "under `inference.pools.{name}`, amounts are above 0, the cap is at least 1, and fast is below slow, which is at most 600 s"
            );
            require!(
                [pool.items, pool.per_request].iter().all(|count| (1..=MOST_DECISIONS).contains(count))
                    && (1..=pool.items).contains(&pool.verified)
                    && (1..=most).contains(&least)
                    && most <= 1024,
                "under `inference.pools.{name}`, a request has 1 to {MOST_DECISIONS} items, at least one is verified, and there are 1 to 1,024 lanes"
            );
        }
        Ok(())
    }

    pub fn pool(&self, name: &str) -> Result<&PoolRules, Unfit> {
        self.pools.get(name).ok_or_else(|| {
            Unfit(format!("there is no pool {name:?}; choose from {}", list(self.pools.keys().cloned())))
        })
    }

    pub fn is_strike(&self, pool: &PoolRules, comparison: Comparison) -> bool {
        let Comparison { mean, largest, .. } = comparison.at(pool.temperature);
        largest > self.strike_item || mean > self.strike_mean
    }

    /// What a reply amounts to, with its score.
    pub fn mark(&self, pool: &PoolRules, reply: Reply) -> (Outcome, f64) {
        match reply {
            Reply::Silent => (Outcome::Silent, 0.0),
            Reply::Invalid => (Outcome::Invalid, 0.0),
            Reply::Checked { comparison, .. } if self.is_strike(pool, comparison) => (Outcome::Struck, 0.0),
            Reply::Checked { comparison, .. } if comparison.at(pool.temperature).mean > pool.tolerance => {
                (Outcome::Inexact, 0.0)
            }
            Reply::Checked { seconds, .. } => {
                let slowness = (seconds - pool.fast_seconds) / (pool.slow_seconds - pool.fast_seconds);
                (Outcome::Sound, 1.0 - self.speed_part * slowness.clamp(0.0, 1.0))
            }
        }
    }
}

impl Probing {
    /// One for each miner, from its pool and its last measured rate.
    pub fn plan(&self, miners: &[(&PoolRules, Option<f64>)]) -> Vec<Plan> {
        let scaled = |scale: f64| {
            let plan = |(pool, rate): &(&PoolRules, Option<f64>)| {
                pool.plan(((self.headroom * rate.unwrap_or_default()).min(pool.most()) * scale).max(pool.unit))
            };
            miners.iter().map(plan).collect::<Vec<_>>()
        };
        let fits =
            |scale| scaled(scale).iter().map(|plan| u64::from(plan.requests)).sum::<u64>() <= self.most_requests.into();
        if fits(1.0) {
            return scaled(1.0);
        }
        // Lanes and rounding make the count uneven in the scale, so that is found bit by bit.
        scaled(
            (1..=20)
                .map(|bit| 1.0 / f64::from(1 << bit))
                .fold(0.0, |scale, step| if fits(scale + step) { scale + step } else { scale }),
        )
    }

    /// Whether the validator, and not its miners, may have set the pace.
    pub fn discards(&self, strain: Strain) -> bool {
        strain.spread_ms > self.spread_ms || strain.lag_ms > self.lag_ms || strain.busy > self.busy
    }
}

impl PoolRules {
    /// The highest rate that is paid for.
    pub fn most(&self) -> f64 {
        self.unit * self.cap
    }

    fn plan(&self, budget: f64) -> Plan {
        let requests_in = |seconds: f64| (budget * seconds / f64::from(self.per_request)).ceil() as u32;
        let [least, most] = self.lanes;
        let lanes = requests_in(self.lane_seconds).max(least).min(most);
        Plan { budget, lanes, requests: requests_in(self.window_seconds).saturating_add(lanes) }
    }

    /// Of a probe in which so many decisions were answered.
    pub fn rate(&self, answered: u32) -> f64 {
        f64::from(answered) / self.window_seconds
    }

    pub fn units(&self, rate: f64) -> f64 {
        (rate / self.unit).min(self.cap)
    }

    /// How many of a probe's answers are verified.
    pub fn sample_size(&self, answered: u32) -> u32 {
        let growth = libm::pow(self.units(self.rate(answered)) / SAMPLE_UNITS, SAMPLE_POWER).max(1.0);
        answered.div_ceil(4).min((f64::from(self.sample) * growth).ceil() as u32).max(3).min(answered)
    }
}

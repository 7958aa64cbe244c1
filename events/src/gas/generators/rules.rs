//! The generators' constants. The `gas` preset gives their values and meanings.

use serde::{Deserialize, Serialize};

use crate::{Blocks, Seconds, Unfit, rulebook::require};

const MOST_REMEMBERED: usize = 100_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rules {
    pub rounds: Rounds,
    pub checks: Checks,
    pub rewards: Rewards,
    pub prices: Prices,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rounds {
    pub every: Blocks,
    pub drawn: usize,
    pub video_odds: f64,
    pub tier_odds: [f64; 3],
    pub silence_blocks: Blocks,
    pub media_mib: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Checks {
    pub same_prompt_bits: u32,
    pub any_prompt_bits: u32,
    pub hashes: usize,
    pub signers: Vec<String>,
    pub slack_seconds: Seconds,
    pub alignment: f64,
    pub duplicate: f64,
    pub remembered: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rewards {
    pub rule: RewardRule,
    pub every: Blocks,
    pub outcome_blocks: Blocks,
    pub fool_blocks: Blocks,
    pub volume: f64,
    pub video_share: f64,
    pub predictions: f64,
    pub smoothing: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RewardRule {
    Published,
    Bonus,
}

/// Each list of three is by tier.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    pub image: [f64; 3],
    pub image_sides: [u64; 2],
    pub video_pixels: [u64; 2],
    pub video_floor: f64,
    pub shortfall: f64,
    pub unnamed: [f64; 3],
    pub models: Vec<(String, [f64; 3])>,
}

impl Rules {
    pub(crate) fn validate(&self) -> Result<(), Unfit> {
        let Self { rounds, checks, rewards, prices } = self;
        let shares = [
            rounds.video_odds,
            checks.alignment,
            checks.duplicate,
            rewards.video_share,
            rewards.smoothing,
            prices.shortfall,
        ];
        require!(
            shares.iter().chain(&rounds.tier_odds).all(|share| (0.0..=1.0).contains(share)),
            "under `generators`, odds, shares, cosines, `smoothing` and `shortfall` must lie between 0 and 1"
        );
        require!(
            (rounds.tier_odds.iter().sum::<f64>() - 1.0).abs() < 1e-9,
            "`generators.rounds.tier_odds` must sum to 1"
        );
        require!(
            [rounds.every, rounds.silence_blocks, rewards.every].iter().all(|span| span.0 > 0),
            "under `generators`, `every` and `silence_blocks` must be at least 1"
        );
        require!((1..=256).contains(&rounds.media_mib), "`generators.rounds.media_mib` must lie between 1 and 256");
        require!(checks.remembered <= MOST_REMEMBERED, "`generators.checks.remembered` is at most {MOST_REMEMBERED}");
        let rows = prices.models.iter().map(|(_, row)| row).chain([&prices.image, &prices.unnamed]);
        require!(
            rows.flatten()
                .chain([&prices.video_floor, &rewards.volume, &rewards.predictions])
                .all(|value| (1e-6..1e6).contains(value)),
            "under `generators`, each price, `volume` and `predictions` must be above 0 and below a million"
        );
        Ok(())
    }
}

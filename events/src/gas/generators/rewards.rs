//! From a generator's outcomes to its reward.

use serde::{Deserialize, Serialize};

use super::{Prices, RewardRule, Rewards, Tier};
use crate::gas::Lane;

const LEAST_CONFIDENCE: f64 = 0.5;
const MOST_CONFIDENCE: f64 = 2.0;

/// One hotkey's outcomes in one lane.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Outcomes {
    pub verified: u32,
    pub failed: u32,
    /// The sum of the verified items' multipliers.
    pub prices: f64,
}

/// Detectors' predictions on one generator's media.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fooling {
    pub fooled: u32,
    pub predictions: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reward {
    pub image_base: f64,
    pub video_base: f64,
    pub fool_multiplier: f64,
    pub reward: f64,
    /// Smoothed. Pay is in proportion to it.
    pub score: f64,
}

impl Prices {
    /// `size` is in pixels, in either order.
    pub fn multiplier(&self, lane: Lane, model: Option<&str>, size: Option<[u32; 2]>, asked: Tier) -> f64 {
        let Some([a, b]) = size.map(|size| size.map(u64::from)) else { return 1.0 };
        let (measure, bounds) =
            if lane == Lane::Video { (a * b, self.video_pixels) } else { (a.min(b), self.image_sides) };
        let paid = bounds.iter().filter(|bound| measure >= **bound).count().min(asked as usize);
        let price = |row: &[f64; 3]| row.get(paid).copied().unwrap_or_default();
        if lane != Lane::Video {
            return price(&self.image).sqrt();
        }
        let row =
            model.map(str::to_lowercase).and_then(|model| self.models.iter().find(|(name, _)| model.contains(name)));
        let price = price(row.map_or(&self.unnamed, |(_, row)| row)).max(self.video_floor);
        (price / self.video_floor).sqrt() * libm::pow(self.shortfall, (asked as usize - paid) as f64)
    }
}

impl Outcomes {
    pub fn price(&self) -> f64 {
        if self.verified == 0 { 1.0 } else { self.prices / f64::from(self.verified) }
    }
}

impl std::ops::AddAssign for Fooling {
    fn add_assign(&mut self, other: Self) {
        self.fooled = self.fooled.saturating_add(other.fooled);
        self.predictions = self.predictions.saturating_add(other.predictions);
    }
}

impl Rewards {
    fn base(&self, outcomes: Outcomes) -> f64 {
        let verified = f64::from(outcomes.verified);
        let tail =
            if self.rule == RewardRule::Bonus { libm::log2((verified - self.volume + 1.0).max(1.0)) } else { 0.0 };
        verified / (verified + f64::from(outcomes.failed)).max(1.0)
            * (verified.min(self.volume) + tail)
            * outcomes.price()
    }

    pub fn fool_multiplier(&self, Fooling { fooled, predictions }: Fooling) -> f64 {
        let seen = f64::from(predictions) / self.predictions;
        let confidence =
            if seen < 1.0 { seen.max(LEAST_CONFIDENCE) } else { (1.0 + libm::log(seen)).min(MOST_CONFIDENCE) };
        f64::from(fooled) / f64::from(predictions.max(1)) * confidence
    }

    pub fn reward(&self, image: Outcomes, video: Outcomes, fooling: Fooling, previous: f64) -> Reward {
        let (image_base, video_base, fool_multiplier) =
            (self.base(image), self.base(video), self.fool_multiplier(fooling));
        let factor = fool_multiplier + f64::from(self.rule == RewardRule::Bonus);
        let reward = ((1.0 - self.video_share) * image_base + self.video_share * video_base) * factor;
        Reward {
            image_base,
            video_base,
            fool_multiplier,
            reward,
            score: (1.0 - self.smoothing) * reward + self.smoothing * previous,
        }
    }
}

//! From quality and speed to reward, and the bound that can stop a challenger early.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::witness::{Scores, Scoring, window::exactly};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Marks {
    pub quality: f64,
    pub reward: f64,
}

impl Marks {
    pub fn mean(all: &[Self]) -> Self {
        let mean =
            |of: fn(&Self) -> f64| all.iter().map(of).fold(0.0, |sum, value| sum + value) / all.len().max(1) as f64;
        Self { quality: mean(|marks| marks.quality), reward: mean(|marks| marks.reward) }
    }

    pub fn is_possible(&self) -> bool {
        0.0 <= self.reward && self.reward <= self.quality && self.quality <= 1.0
    }
}

fn choose(n: usize, k: usize) -> u128 {
    (0..k).fold(1, |ways, taken| ways * n.saturating_sub(taken) as u128 / (taken as u128 + 1))
}

impl Scoring {
    /// In seconds, as are the clip's duration and the time that an answer took.
    pub fn deadline(&self, duration: f64) -> f64 {
        (self.deadline_factor * duration).min(self.deadline_seconds)
    }

    /// `None` for an answer that is late.
    pub fn time_score(&self, duration: f64, elapsed: f64) -> Option<f64> {
        let deadline = self.deadline(duration);
        (elapsed <= deadline).then(|| (1.0 - elapsed / deadline).clamp(0.0, 1.0))
    }

    pub fn marks(&self, quality: f64, time_score: f64) -> Marks {
        Marks { quality, reward: (quality * (1.0 - self.time_weight + self.time_weight * time_score)).min(quality) }
    }

    /// What all the planned videos could average at best, after these. But for the odds, fewer
    /// than `k` of a random order's videos beat the best of its first few.
    pub fn bound(&self, videos: &[Marks], planned: usize) -> Marks {
        let (seen, all, left) = (videos.len(), planned as f64, planned.saturating_sub(videos.len()) as f64);
        let is_unlikely =
            |k: &usize| u128::from(self.futility_odds) * choose(planned - k, seen) <= choose(planned, seen);
        let k = (1..=planned).find(is_unlikely).unwrap_or(planned) as f64;
        let best = videos.iter().map(|marks| marks.reward).fold(0.0, f64::max);
        let completed = |of: fn(&Marks) -> f64| (videos.iter().map(of).sum::<f64>() + left) / all;
        Marks {
            quality: completed(|marks| marks.quality),
            reward: completed(|marks| marks.reward).min((k - 1.0 + (all - k + 1.0) * best) / all),
        }
    }
}

impl Scores {
    /// Whether it leads by more than the margin.
    pub fn could_beat(self, king: Self, margin: f64) -> bool {
        num_rational::BigRational::new((i32::from(self.reward) - i32::from(king.reward)).into(), Self::WHOLE.into())
            > exactly(margin)
    }
}

impl fmt::Display for Marks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a quality of {:.4} and a reward of {:.4}", self.quality, self.reward)
    }
}

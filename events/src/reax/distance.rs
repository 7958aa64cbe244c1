//! How far a miner's answers are from the reference's. The engine track and the inference lane share it.

use serde::{Deserialize, Serialize};

use crate::Digest;

/// Smaller probabilities count as this.
const FLOOR: f64 = 1e-6;

/// A miner's probabilities for one question, and the reference's.
pub type Pair = [Vec<f64>; 2];

/// Distances are at a temperature of 1, so that a measurement holds under any rules.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    pub mean: f64,
    pub largest: f64,
    /// The share of questions with the same top option.
    pub agreement: f64,
}

/// The evidence of a round or a session.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Transcript {
    /// Gives its items, and salts its hash.
    pub seed: Digest,
    /// One for each comparison in the fact, in order.
    pub checks: Vec<Vec<Pair>>,
}

/// The largest difference between two answers' log-probabilities, with each side's mean taken out.
pub fn distance(a: &[f64], b: &[f64]) -> f64 {
    let centred = |probabilities: &[f64]| {
        let logs: Vec<_> = probabilities.iter().map(|probability| libm::log(probability.max(FLOOR))).collect();
        let mean = mean(&logs);
        logs.into_iter().map(move |log| log - mean)
    };
    centred(a).zip(centred(b)).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max)
}

/// Ties go to the first option.
pub fn top(probabilities: &[f64]) -> usize {
    let largest = probabilities.iter().copied().fold(0.0, f64::max);
    probabilities.iter().position(|probability| *probability == largest).unwrap_or_default()
}

pub(super) fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len().max(1) as f64
}

pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    Some((values.get(values.len().checked_sub(1)? / 2)? + values.get(values.len() / 2)?) / 2.0)
}

impl Comparison {
    pub fn of(pairs: &[Pair]) -> Self {
        let distances: Vec<_> = pairs.iter().map(|[a, b]| distance(a, b)).collect();
        let agreements: Vec<_> = pairs.iter().map(|[a, b]| f64::from(top(a) == top(b))).collect();
        Self {
            mean: mean(&distances),
            largest: distances.into_iter().fold(0.0, f64::max),
            agreement: mean(&agreements),
        }
    }

    /// In logits.
    pub fn at(self, temperature: f64) -> Self {
        Self { mean: self.mean * temperature, largest: self.largest * temperature, ..self }
    }

    pub(super) fn is_possible(&self) -> bool {
        [self.mean, self.largest].iter().all(|distance| (0.0..1e3).contains(distance))
            && (0.0..=1.0).contains(&self.agreement)
    }
}

impl Transcript {
    /// Keeps the answers too.
    pub fn compare(&mut self, pairs: Vec<Pair>) -> Comparison {
        let comparison = Comparison::of(&pairs);
        self.checks.push(pairs);
        comparison
    }

    pub(super) fn gives(&self, comparisons: impl Iterator<Item = Comparison>) -> bool {
        self.checks.iter().map(|pairs| Comparison::of(pairs)).eq(comparisons)
    }
}

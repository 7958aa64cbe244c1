//! Whether two models give the same answers, however they are calibrated.

use std::{cmp::Ordering, f64::consts::LN_2};

use serde::{Deserialize, Serialize};

use super::{
    item::{Item, Part},
    marks::{Answer, questions},
};
use crate::reax::Copies;

/// The powers to which one side is raised, in twentieths.
const POWERS: std::ops::RangeInclusive<u32> = 8..=50;
const RANK_TIE: f64 = 1e-6;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Likeness {
    /// The mean Jensen-Shannon divergence of a question, at the power that makes it least.
    pub bits: f64,
    /// Among questions with three options or more, the share whose options rank alike.
    pub same_ranks: f64,
}

impl Likeness {
    /// On the private questions that both have answered.
    pub fn of(items: &[Item], a: &[Answer], b: &[Answer]) -> Self {
        let private = questions(items).zip(a.iter().zip(b)).filter(|((item, _), _)| item.kind.part != Part::Public);
        let both: Vec<(&[f64], &[f64])> = private.filter_map(|(_, (a, b))| a.as_deref().zip(b.as_deref())).collect();
        let mut sums = vec![0.0; POWERS.count()];
        for (a, b) in &both {
            let (own, logs): (f64, Vec<f64>) =
                (a.iter().copied().map(entropy_term).sum(), b.iter().copied().map(libm::log).collect());
            let steps: Vec<f64> = logs.iter().map(|log| libm::exp(log / 20.0)).collect();
            let mut raised: Vec<f64> =
                logs.iter().map(|log| libm::exp(log * f64::from(*POWERS.start()) / 20.0)).collect();
            for sum in &mut sums {
                let total: f64 = raised.iter().sum();
                let term = |(a, b): (&f64, &f64)| entropy_term(b / total) / 2.0 - entropy_term((a + b / total) / 2.0);
                *sum += own / 2.0 + a.iter().zip(&raised).map(term).sum::<f64>();
                raised.iter_mut().zip(&steps).for_each(|(raised, step)| *raised *= step);
            }
        }
        let ranked = both.iter().filter(|(a, _)| a.len() >= 3);
        let alike = ranked.clone().filter(|(a, b)| orderings(a).eq(orderings(b))).count();
        Self {
            bits: if both.is_empty() {
                1.0
            } else {
                (sums.into_iter().fold(f64::MAX, f64::min) / both.len() as f64 / LN_2).max(0.0)
            },
            same_ranks: alike as f64 / ranked.count().max(1) as f64,
        }
    }

    pub fn is_twin(&self, rules: &Copies) -> bool {
        self.bits < rules.twin_bits || (self.bits < rules.alike_bits && self.same_ranks >= rules.alike_ranks)
    }
}

fn entropy_term(probability: f64) -> f64 {
    if probability > 0.0 { probability * libm::log(probability) } else { 0.0 }
}

/// How each option stands to each later one.
fn orderings(probabilities: &[f64]) -> impl Iterator<Item = Ordering> {
    let compare = |a: f64, b: f64| if (a - b).abs() < RANK_TIE * a.max(b) { Ordering::Equal } else { a.total_cmp(&b) };
    probabilities
        .iter()
        .enumerate()
        .flat_map(move |(index, a)| probabilities.iter().skip(index + 1).map(move |b| compare(*a, *b)))
}

//! From logits to `sn34_score`.
//!
//! Sums run in a fixed order, and `exp`, `ln` and `pow` are libm's, so every platform gets the
//! same bits.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Composition, Group, ScoreRules, Scoring, Tally};

const MCC_EXPONENT: f64 = 1.2;
const BRIER_EXPONENT: f64 = 1.8;
const SQUARED_FLOOR: f64 = 1e-12;
const BINARY_BASELINE: f64 = 0.25;

pub fn widen(logits: &[f32]) -> Vec<f64> {
    logits.iter().copied().map(f64::from).collect()
}

/// Softmax over the whole head, then padded with zeros or cut to `classes` without renormalising.
pub fn probabilities(logits: &[f64], classes: usize) -> Vec<f64> {
    let mut probabilities = if let [logit] = logits {
        let positive = 1.0 / (1.0 + libm::exp(-logit));
        vec![1.0 - positive, positive]
    } else {
        let largest = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let powers: Vec<f64> = logits.iter().map(|logit| libm::exp(logit - largest)).collect();
        let sum: f64 = powers.iter().sum();
        powers.iter().map(|power| power / sum).collect()
    };
    probabilities.resize(classes, 0.0);
    probabilities
}

/// The likeliest class below `classes`. The lowest wins a tie.
pub fn prediction(logits: &[f64], classes: usize) -> usize {
    if let [logit] = logits {
        return usize::from(*logit > 0.0);
    }
    let better = |best: (usize, f64), next: (usize, f64)| if next.1 > best.1 { next } else { best };
    logits.iter().copied().enumerate().take(classes).reduce(better).map_or(0, |(class, _)| class)
}

/// The metrics of one pass over weighted samples.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Metrics {
    /// Indexed by label, then by prediction.
    pub confusion: Vec<Vec<f64>>,
    pub accuracy: f64,
    pub per_class_recall: Vec<f64>,
    pub gorodkin_mcc: f64,
    pub multiclass_brier: f64,
    pub multiclass_sn34_score: f64,
    pub binary_mcc: f64,
    pub binary_brier: f64,
    pub binary_cross_entropy: f64,
    pub binary_sn34_score: f64,
}

impl Metrics {
    /// Takes tallies with their label and the weight of each of their samples.
    pub fn of<'a>(classes: usize, tallies: impl IntoIterator<Item = (&'a Tally, usize, f64)>) -> Self {
        let mut confusion = vec![vec![0.0; classes]; classes];
        let mut collapsed = vec![vec![0.0; 2]; 2];
        let (mut brier, mut binary_brier, mut cross_entropy) = (0.0, 0.0, 0.0);
        for (tally, label, weight) in tallies {
            let flagged = f64::from(tally.flagged);
            add_row(&mut confusion, label, weight, tally.predicted.map(f64::from));
            add_row(&mut collapsed, label.min(1), weight, [tally.scored() as f64 - flagged, flagged]);
            brier += weight * tally.brier;
            binary_brier += weight * tally.binary_brier;
            cross_entropy += weight * tally.cross_entropy;
        }

        let total: f64 = row_sums(&confusion).iter().sum();
        let baseline = multiclass_baseline(classes);
        let (gorodkin_mcc, binary_mcc) = (mcc(&confusion), mcc(&collapsed));
        let multiclass_brier = mean(brier, total).unwrap_or(baseline);
        let binary_brier = mean(binary_brier, total).unwrap_or(BINARY_BASELINE);
        Self {
            accuracy: mean(diagonal(&confusion).sum(), total).unwrap_or(0.0),
            per_class_recall: diagonal(&confusion)
                .zip(row_sums(&confusion))
                .map(|(hit, all)| mean(hit, all).unwrap_or(0.0))
                .collect(),
            gorodkin_mcc,
            multiclass_brier,
            multiclass_sn34_score: pass_score(gorodkin_mcc, multiclass_brier, baseline),
            binary_mcc,
            binary_brier,
            binary_cross_entropy: mean(cross_entropy, total).unwrap_or(0.0),
            binary_sn34_score: pass_score(binary_mcc, binary_brier, BINARY_BASELINE),
            confusion,
        }
    }

    /// How the pass score comes about, as the rest of a sentence.
    pub(super) fn arithmetic(&self, scoring: Scoring) -> String {
        let (mcc, brier, score) = self.scored(scoring);
        let baseline =
            if scoring == Scoring::Binary { BINARY_BASELINE } else { multiclass_baseline(self.confusion.len()) };
        format!(
            "an MCC of {mcc:.4} and a Brier score of {brier:.4}, so √((({mcc:.4} + 1) / 2)^{MCC_EXPONENT} × max(0, 1 − {brier:.4} / {baseline:.4})^{BRIER_EXPONENT}) = {score:.4}"
        )
    }

    /// The MCC, Brier score and pass score that count in a lane.
    pub fn scored(&self, scoring: Scoring) -> (f64, f64, f64) {
        match scoring {
            Scoring::Binary => (self.binary_mcc, self.binary_brier, self.binary_sn34_score),
            Scoring::Multiclass => (self.gorodkin_mcc, self.multiclass_brier, self.multiclass_sn34_score),
        }
    }
}

/// The Brier score of guessing evenly.
fn multiclass_baseline(classes: usize) -> f64 {
    (classes as f64 - 1.0) / classes as f64
}

fn add_row(matrix: &mut [Vec<f64>], row: usize, weight: f64, counts: impl IntoIterator<Item = f64>) {
    for (cell, count) in matrix.get_mut(row).into_iter().flatten().zip(counts) {
        *cell += weight * count;
    }
}

fn row_sums(matrix: &[Vec<f64>]) -> Vec<f64> {
    matrix.iter().map(|row| row.iter().sum()).collect()
}

fn diagonal(matrix: &[Vec<f64>]) -> impl Iterator<Item = f64> {
    matrix.iter().enumerate().filter_map(|(index, row)| row.get(index).copied())
}

fn mean(sum: f64, weight: f64) -> Option<f64> {
    (weight > 0.0).then(|| sum / weight)
}

/// Gorodkin's correlation, which for two classes is Matthews'.
fn mcc(confusion: &[Vec<f64>]) -> f64 {
    let truths = row_sums(confusion);
    let guesses: Vec<f64> =
        (0..confusion.len()).map(|class| confusion.iter().filter_map(|row| row.get(class)).sum()).collect();
    // Rounding can leave a tiny denominator where the true one is zero, so look at the structure.
    let is_varied = |sums: &[f64]| sums.iter().filter(|sum| **sum > 0.0).count() >= 2;
    if !is_varied(&truths) || !is_varied(&guesses) {
        return 0.0;
    }
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let total: f64 = truths.iter().sum();
    let covariance = total * diagonal(confusion).sum::<f64>() - dot(&truths, &guesses);
    let variances = (total * total - dot(&guesses, &guesses)) * (total * total - dot(&truths, &truths));
    mean(covariance, variances.sqrt()).unwrap_or(0.0)
}

fn pass_score(mcc: f64, brier: f64, baseline: f64) -> f64 {
    let skill = libm::pow(((mcc + 1.0) / 2.0).clamp(0.0, 1.0), MCC_EXPONENT);
    let calibration = libm::pow(((baseline - brier) / baseline).max(0.0), BRIER_EXPONENT);
    (skill * calibration).max(SQUARED_FLOOR).sqrt().min(1.0)
}

/// One dataset's contribution to a pass.
#[derive(Clone, Copy, Debug)]
pub struct Part<'a> {
    pub group: Group,
    pub label: usize,
    /// Whether it is of the robustness pass.
    pub is_damaged: bool,
    pub tally: &'a Tally,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Score {
    pub sn34_score: f64,
    /// The weight of one sample of each group that has any.
    pub group_weights: BTreeMap<Group, f64>,
    pub base: Metrics,
    /// The robustness pass, if it made predictions.
    pub aug: Option<Metrics>,
}

impl Score {
    pub fn of(rules: &ScoreRules, scoring: Scoring, classes: usize, parts: &[Part]) -> Self {
        let (aug, base): (Vec<Part>, Vec<Part>) = parts.iter().partition(|part| part.is_damaged);
        let group_weights = group_weights(&rules.composition, &base);
        let pass = |parts: &[Part]| {
            let weight = |part: &Part| group_weights.get(&part.group).copied().unwrap_or(1.0);
            Metrics::of(classes, parts.iter().map(|part| (part.tally, part.label, weight(part))))
        };
        let (base, aug) = (pass(&base), aug.iter().any(|part| part.tally.scored() > 0).then(|| pass(&aug)));
        let (.., base_score) = base.scored(scoring);
        let blend =
            |(.., aug_score): (f64, f64, f64)| (1.0 - rules.aug_weight) * base_score + rules.aug_weight * aug_score;
        Self { sn34_score: aug.as_ref().map_or(base_score, |aug| blend(aug.scored(scoring))), group_weights, base, aug }
    }
}

fn group_weights(composition: &Composition, parts: &[Part]) -> BTreeMap<Group, f64> {
    let mut samples = BTreeMap::<Group, f64>::new();
    for part in parts.iter().filter(|part| part.tally.scored() > 0) {
        *samples.entry(part.group).or_default() += part.tally.scored() as f64;
    }
    let all: f64 = samples.values().sum();
    let shares: f64 = samples.keys().map(|group| composition.share(*group)).sum();
    let weight = |group, count: f64| mean(composition.share(group), shares).map_or(1.0, |share| share * all / count);
    samples.into_iter().map(|(group, count)| (group, weight(group, count))).collect()
}

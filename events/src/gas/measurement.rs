//! Per-sample outputs, which are sealed, and the tallies made of them, which are public.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{MediaType, Window, generators::Fooling, metrics};
use crate::{Digest, Hotkey};

/// Keeps the binary Brier score and cross-entropy finite.
const CLIP: f64 = 1e-7;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Output {
    Logits(Vec<f32>),
    /// The media cannot be decoded.
    Skipped,
    /// The exam was lost before this sample's turn.
    Unreached,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// An index into the window's datasets.
    pub dataset: usize,
    /// The hash of the encoded media.
    pub sample: Digest,
    /// Who made it, if it is of GAS-Station.
    pub generator: Option<Hotkey>,
    pub output: Output,
}

/// The evidence of one run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outputs {
    /// Stops anyone from testing a guess at the rows against the hash in the log.
    pub salt: Digest,
    pub rows: Vec<Row>,
}

/// Unweighted sums over samples that share a label.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// That label's row of the confusion matrix.
    pub predicted: [u32; MediaType::ALL.len()],
    /// Samples that are more likely not real than real. This can disagree with the prediction.
    pub flagged: u32,
    pub brier: f64,
    pub binary_brier: f64,
    pub cross_entropy: f64,
    pub skipped: u32,
    pub unreached: u32,
}

/// One tally for each of the window's datasets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    pub tallies: Vec<Tally>,
    /// By generator.
    pub fooling: BTreeMap<Hotkey, Fooling>,
}

impl Tally {
    pub fn add(&mut self, classes: usize, label: usize, logits: &[f64]) {
        let probabilities = metrics::probabilities(logits, classes);
        if let Some(count) = self.predicted.get_mut(metrics::prediction(logits, classes)) {
            *count += 1;
        }
        let errors = probabilities.iter().enumerate().map(|(class, p)| p - f64::from(class == label));
        self.brier += errors.map(|error| error * error).sum::<f64>();

        let not_real = 1.0 - probabilities.first().copied().unwrap_or_default();
        self.flagged += u32::from(not_real > 0.5);
        let not_real = not_real.clamp(CLIP, 1.0 - CLIP);
        let error = not_real - f64::from(label != 0);
        self.binary_brier += error * error;
        self.cross_entropy -= libm::log(if label != 0 { not_real } else { 1.0 - not_real });
    }

    /// Samples that got a prediction.
    pub fn scored(&self) -> u64 {
        self.predicted.iter().copied().map(u64::from).sum()
    }

    pub fn correct(&self, label: usize) -> u64 {
        self.predicted.get(label).copied().unwrap_or_default().into()
    }

    /// Whether some outputs could have given these sums.
    pub(super) fn is_possible(&self, classes: usize) -> bool {
        let scored = self.scored() as f64;
        self.predicted.iter().skip(classes).all(|count| *count == 0)
            && f64::from(self.flagged) <= scored
            && (0.0..=2.0 * scored + 1e-6).contains(&self.brier)
            && (0.0..=scored).contains(&self.binary_brier)
            && self.cross_entropy.is_finite()
    }
}

impl std::ops::AddAssign<&Self> for Tally {
    #[inline]
    fn add_assign(&mut self, other: &Self) {
        self.predicted.iter_mut().zip(other.predicted).for_each(|(count, more)| *count = count.wrapping_add(more));
        self.flagged = self.flagged.wrapping_add(other.flagged);
        self.skipped = self.skipped.wrapping_add(other.skipped);
        self.unreached = self.unreached.wrapping_add(other.unreached);
        self.brier += other.brier;
        self.binary_brier += other.binary_brier;
        self.cross_entropy += other.cross_entropy;
    }
}

impl Outputs {
    pub fn measure(&self, window: &Window) -> Measurement {
        let mut tallies = vec![Tally::default(); window.datasets.len()];
        let mut fooling = BTreeMap::new();
        for row in &self.rows {
            let (Some(tally), Some(dataset)) = (tallies.get_mut(row.dataset), window.datasets.get(row.dataset)) else {
                continue;
            };
            match &row.output {
                Output::Logits(logits) => {
                    let logits = metrics::widen(logits);
                    tally.add(window.classes, dataset.label, &logits);
                    if let Some(generator) = row.generator.filter(|_| dataset.label != 0 && !dataset.is_damaged()) {
                        let fooled = (metrics::prediction(&logits, window.classes) == 0).into();
                        *fooling.entry(generator).or_default() += Fooling { fooled, predictions: 1 };
                    }
                }
                Output::Skipped => tally.skipped += 1,
                Output::Unreached => tally.unreached += 1,
            }
        }
        Measurement { tallies, fooling }
    }
}

impl Measurement {
    pub fn total(&self, count: impl Fn(&Tally) -> u64) -> u64 {
        self.tallies.iter().map(count).sum()
    }

    pub fn wrong(&self, window: &Window) -> u64 {
        self.tallies
            .iter()
            .zip(&window.datasets)
            .map(|(tally, dataset)| tally.scored() - tally.correct(dataset.label))
            .sum()
    }

    /// The tallies as the input of a score.
    pub fn parts<'a>(&'a self, window: &Window) -> Vec<metrics::Part<'a>> {
        let part = |(tally, dataset): (_, &super::Dataset)| metrics::Part {
            group: dataset.group,
            label: dataset.label,
            is_damaged: dataset.is_damaged(),
            tally,
        };
        self.tallies.iter().zip(&window.datasets).map(part).collect()
    }
}

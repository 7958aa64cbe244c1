//! Whether two workers say the same of one model on the same samples.

use regnal_engine::Fault;
use regnal_events::gas::Output;

use crate::worker::{Answer, Outputs};

/// In logits, or as a part of a logit that is larger than 1.
const FP32_TOLERANCE: f32 = 1e-2;
const REDUCED_TOLERANCE: f32 = 0.25;
/// In reduced precision, one sample in so many may differ by more, since a batch's company shifts its rounding.
const REDUCED_OUTLIERS: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub enum Opinion {
    /// For each sample, unless it was skipped.
    Logits {
        rows: Vec<Option<Vec<f32>>>,
        is_fp32: bool,
    },
    Broken,
    /// It ran out of time or memory, as an honest worker may on a device that others use.
    Short,
}

impl Opinion {
    pub fn of(answer: &Answer) -> Self {
        let logits = |output: &Output| if let Output::Logits(logits) = output { Some(logits.clone()) } else { None };
        let rows = match &answer.outputs {
            Ok(Outputs::Samples(outputs)) => outputs.iter().map(logits).collect(),
            Ok(Outputs::Letters(letters)) => letters.clone(),
            Err(Fault::Broken(_)) => return Self::Broken,
            _ => return Self::Short,
        };
        Self::Logits { rows, is_fp32: answer.profile.precision == "fp32" }
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        let (Self::Logits { rows, is_fp32 }, Self::Logits { rows: others, is_fp32: is_other_fp32 }) = (self, other)
        else {
            return self == other;
        };
        // Claiming a lower precision must not buy a wider tolerance.
        let (tolerance, allowed) = if *is_fp32 || *is_other_fp32 {
            (FP32_TOLERANCE, 0)
        } else {
            (REDUCED_TOLERANCE, rows.len() / REDUCED_OUTLIERS)
        };
        let is_near = |(a, b): (&f32, &f32)| (a - b).abs() <= tolerance * a.abs().min(b.abs()).max(1.0);
        let differs = |(a, b): &(&Option<Vec<f32>>, &Option<Vec<f32>>)| match (a, b) {
            (Some(a), Some(b)) => a.len() != b.len() || !a.iter().zip(b).all(is_near),
            _ => a != b,
        };
        rows.len() == others.len() && rows.iter().zip(others).filter(differs).count() <= allowed
    }

    /// Whether one of the two must be wrong.
    pub fn contradicts(&self, other: &Self) -> bool {
        !self.agrees_with(other) && *self != Self::Short && *other != Self::Short
    }
}

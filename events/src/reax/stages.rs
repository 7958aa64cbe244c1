//! From a challenger's gains to its next step: close calls, passes and confirmations.

use serde::{Deserialize, Serialize};

use super::Stages;

const MAX_Z: f64 = 99.0;

/// A lead in S, with its paired standard error.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gain {
    pub gain: f64,
    pub se: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    /// It gets one more first-stage draw.
    CloseCall,
    /// It awaits its confirmation.
    Passed,
    /// It gets one more confirmation draw.
    Extra,
    Confirmed,
    NotBetter,
}

impl Gain {
    pub fn pooled<'a>(draws: impl IntoIterator<Item = &'a Self>) -> Self {
        let add = |(count, gain, variance), draw: &Self| (count + 1.0, gain + draw.gain, variance + draw.se * draw.se);
        let (count, gain, variance): (f64, f64, f64) = draws.into_iter().fold((0.0, 0.0, 0.0), add);
        Self { gain: gain / count.max(1.0), se: variance.sqrt() / count.max(1.0) }
    }

    /// For showing. The tests multiply, so that no rounding comes between.
    pub fn z(&self) -> f64 {
        if self.gain == 0.0 || !self.se.is_finite() { 0.0 } else { (self.gain / self.se).clamp(-MAX_Z, MAX_Z) }
    }

    fn reaches(&self, z: f64) -> bool {
        self.gain >= z * self.se
    }
}

impl Stages {
    /// After the last of these draws.
    pub fn step(&self, first: &[Gain], confirmation: &[Gain]) -> Step {
        let (all, own) = (Gain::pooled(first.iter().chain(confirmation)), Gain::pooled(confirmation));
        let is_close = all.reaches(self.close_z) && !all.reaches(self.pass_z) && all.gain >= self.close_margin;
        let is_confirmed = all.reaches(self.confirm_z) && all.gain >= self.margin && own.reaches(self.confirm_own_z);
        match confirmation.len() {
            0 if all.reaches(self.pass_z) && all.gain >= self.margin => Step::Passed,
            0 if is_close && first.len() == 1 => Step::CloseCall,
            1.. if is_confirmed && own.gain > 0.0 => Step::Confirmed,
            1 if all.reaches(self.extra_z) && own.gain > 0.0 => Step::Extra,
            _ => Step::NotBetter,
        }
    }
}

//! Changing a sound's rate as ffmpeg's default resampler does: by a sinc of 32 taps under a Kaiser window.

use std::{f64::consts::PI, ops::Range};

use regnal_models::dot;

const TAPS: f64 = 32.0;
const CUTOFF: f64 = 0.97;
const BETA: f64 = 9.0;
/// Beyond this many phases, the two nearest are blended.
const MAX_PHASES: usize = 1024;

pub struct Resampler {
    from: usize,
    to: usize,
    taps: usize,
    phases: usize,
    /// As `[phase, tap]`, with one more phase to blend the last with.
    filters: Vec<f32>,
}

/// The modified Bessel function of order 0.
fn bessel(x: f64) -> f64 {
    (1..30).scan(1.0, |term, k| Some(std::mem::replace(term, *term * (x / 2.0 / f64::from(k)).powi(2)))).sum()
}

impl Resampler {
    /// Rates are in hertz.
    pub fn new(from: usize, to: usize) -> Self {
        let factor = (to as f64 * CUTOFF / from as f64).min(1.0);
        let taps = if from == to { 0 } else { ((TAPS / factor).ceil() as usize).next_multiple_of(2) };
        let phases = (1..MAX_PHASES).find(|phases| (phases * from).is_multiple_of(to)).unwrap_or(MAX_PHASES);
        let weight = |at: usize| {
            let offset = (at % taps) as f64 - ((taps - 1) / 2) as f64 - (at / taps) as f64 / phases as f64;
            let sinc = if offset == 0.0 { 1.0 } else { (PI * offset * factor).sin() / (PI * offset * factor) };
            sinc * bessel(BETA * (1.0 - (2.0 * offset / taps as f64).powi(2)).max(0.0).sqrt())
        };
        let weights = Vec::from_iter((0..(phases + 1) * taps).map(weight));
        let sum: f64 = weights[..taps].iter().sum();
        Self { from, to, taps, phases, filters: weights.iter().map(|weight| (weight / sum) as f32).collect() }
    }

    /// What so many samples become.
    pub fn length(&self, samples: usize) -> usize {
        (samples * self.to).div_ceil(self.from)
    }

    /// A part of the result. The sound is mirrored at its ends.
    pub fn part(&self, sound: &[f32], part: Range<usize>) -> Vec<f32> {
        if self.from == self.to {
            return sound[part].into();
        }
        let (before, mut edge) = ((self.taps - 1) / 2, Vec::new());
        let sample = |index: usize| {
            let (centre, rest) = (index * self.from / self.to, index * self.from % self.to * self.phases);
            let window = match centre.checked_sub(before).and_then(|first| sound.get(first..first + self.taps)) {
                Some(window) => window,
                None => {
                    let places = (centre..centre + self.taps).map(|at| at.abs_diff(before));
                    edge = places.map(|at| sound[at.min((2 * sound.len() - 1).saturating_sub(at))]).collect();
                    &edge
                }
            };
            let filtered = |phase: usize| dot(window, &self.filters[phase * self.taps..][..self.taps]);
            let (near, onward) = (filtered(rest / self.to), (rest % self.to) as f32 / self.to as f32);
            if onward == 0.0 { near } else { near + onward * (filtered(rest / self.to + 1) - near) }
        };
        part.map(sample).collect()
    }
}

//! Rotary positions.

use std::f64::consts::TAU;

use super::config::Settings;
use crate::{Fault, Result, require};

#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    /// The angle for each position, in each pair of channels that turns.
    frequencies: Vec<f32>,
    amplitude: f32,
}

fn frequency(theta: f64, pair: usize, width: usize) -> f32 {
    1.0 / (theta as f32).powf((2 * pair) as f32 / width as f32)
}

impl Rope {
    /// `part` is the share of a head that turns, unless the settings say.
    pub(super) fn new(settings: &Settings, head_width: usize, theta: f64, part: f64) -> Result<Self> {
        let (theta, part) = (settings.number("rope_theta", theta)?, settings.number("partial_rotary_factor", part)?);
        let kind = settings.text("rope_type").or(settings.text("type")).unwrap_or("default");
        let pairs = (head_width as f64 * part) as usize / 2;
        require!(
            head_width.is_multiple_of(2) && (1..=head_width / 2).contains(&pairs),
            "config.json leaves a head no even part to rotate"
        );
        let width = if kind == "proportional" { head_width } else { 2 * pairs };
        let plain = (0..pairs).map(|pair| f64::from(frequency(theta, pair, width)));
        let factor = settings.number("factor", 1.0)?;
        let context = || settings.number("original_max_position_embeddings", f64::NAN);
        let blend = |frequency: f64, kept: f64| frequency * (kept + (1.0 - kept) / factor);
        let (frequencies, amplitude): (Vec<f64>, f64) = match kind {
            "default" | "mrope" => (plain.collect(), 1.0),
            "linear" | "proportional" => {
                (plain.map(|frequency| frequency / factor).chain(std::iter::repeat(0.0)).take(width / 2).collect(), 1.0)
            }
            "llama3" => {
                let (low, high, context) =
                    (settings.number("low_freq_factor", 1.0)?, settings.number("high_freq_factor", 4.0)?, context()?);
                (
                    plain
                        .map(|frequency| {
                            blend(frequency, ((context * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0))
                        })
                        .collect(),
                    1.0,
                )
            }
            "yarn" if !settings.has("mscale") && settings.flag("truncate", true)? => {
                let context = context()?;
                let pair_of = |turns: f64| width as f64 * (context / (turns * TAU)).ln() / (2.0 * theta.ln());
                let low = pair_of(settings.number("beta_fast", 32.0)?).floor().max(0.0);
                let high = pair_of(settings.number("beta_slow", 1.0)?).ceil().min(width as f64 - 1.0);
                let kept = |pair: usize| 1.0 - ((pair as f64 - low) / (high - low).max(0.001)).clamp(0.0, 1.0);
                let amplitude = settings.number("attention_factor", 1.0 + 0.1 * factor.max(1.0).ln())?;
                (plain.enumerate().map(|(pair, frequency)| blend(frequency, kept(pair))).collect(), amplitude)
            }
            _ => {
                return Err(Fault::Unsupported(format!(
                    "this release lacks these rotary positions of the type {kind:?}"
                )));
            }
        };
        require!(
            frequencies.iter().all(|frequency| frequency.is_finite()),
            "the rotary settings in config.json are incomplete"
        );
        Ok(Self {
            frequencies: frequencies.into_iter().map(|frequency| frequency as f32).collect(),
            amplitude: amplitude as f32,
        })
    }

    /// Half of the pairs are for a picture's rows, and half for its columns.
    pub(super) fn axial(head_width: usize, theta: f64) -> Self {
        Self {
            frequencies: Vec::from_iter((0..head_width / 4).map(|pair| frequency(theta, pair, head_width / 2)))
                .repeat(2),
            amplitude: 1.0,
        }
    }

    pub(super) fn channels(&self) -> usize {
        2 * self.frequencies.len()
    }

    /// A row of cosines and then sines for each position.
    pub(super) fn angles(&self, positions: &[usize]) -> Vec<f32> {
        self.angles_by(positions.len(), |row, _| positions[row])
    }

    /// The same, where each pair of a row can have a position of its own.
    pub(super) fn angles_by(&self, rows: usize, position: impl Fn(usize, usize) -> usize) -> Vec<f32> {
        let (mut values, pairs) = (vec![0.0; rows * self.channels()], self.frequencies.len());
        for (row, values) in values.chunks_exact_mut(self.channels()).enumerate() {
            for (pair, frequency) in self.frequencies.iter().enumerate() {
                let (sine, cosine) = (position(row, pair) as f32 * frequency).sin_cos();
                (values[pair], values[pairs + pair]) = (cosine * self.amplitude, sine * self.amplitude);
            }
        }
        values
    }
}

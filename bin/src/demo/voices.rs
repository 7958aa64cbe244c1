//! The demo's sounds: a sung vowel. A throat's pitch wavers and has breath in it, and a vocoder's is steady and clean.

use std::f64::consts::TAU;

use fastrand::Rng;
use regnal_engine::media::wav;

const RATE: u32 = 8000;
const HARMONICS: u32 = 10;

/// How far the pitch wavers as a share of itself, and how loud the breath is, at most.
#[derive(Clone, Copy)]
pub struct Voice {
    waver: f64,
    breath: f64,
}

pub const DATASETS: [(&str, Voice); 4] = [
    ("singers", Voice { waver: 0.06, breath: 0.06 }),
    ("vocoder", Voice { waver: 0.01, breath: 0.012 }),
    ("singers-holdout-a", Voice { waver: 0.05, breath: 0.05 }),
    ("vocoder-holdout-a", Voice { waver: 0.02, breath: 0.02 }),
];

impl Voice {
    /// Most of a second, as a WAV file.
    pub fn sing(self, rng: &mut Rng) -> Vec<u8> {
        let mut between = |low: f64, high: f64| low + (high - low) * rng.f64();
        let (pitch, speed, formant) = (between(110.0, 300.0), between(4.0, 9.0), between(400.0, 1500.0));
        let (waver, breath) = (self.waver * between(0.3, 1.0), self.breath * between(0.3, 1.0));
        let mut phase = 0.0;
        let sample = |at: u32| {
            phase +=
                TAU * pitch * (1.0 + waver * (TAU * speed * f64::from(at) / f64::from(RATE)).sin()) / f64::from(RATE);
            let harmonic = |order: f64| (order * phase).sin() / (8.0 + ((order * pitch - formant) / 100.0).powi(2));
            ((1..=HARMONICS).map(f64::from).map(harmonic).sum::<f64>() + between(-breath, breath)) as f32
        };
        wav(&Vec::from_iter((0..RATE * 3 / 4).map(sample)), RATE)
    }
}

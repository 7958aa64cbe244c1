//! Whisper's log-mel spectrogram.

use std::f64::consts::TAU;

use realfft::RealFftPlanner;

const TOP_HZ: f64 = 8000.0;

/// Lengths are in samples.
#[derive(Clone, Copy, Debug)]
pub struct Mel {
    pub rate: usize,
    pub bins: usize,
    pub window: usize,
    pub hop: usize,
    /// The sound is padded with silence to this length, or cut to it.
    pub length: usize,
}

/// Slaney's scale is linear up to 1 kHz, which is 15 mels, and logarithmic above.
fn hertz(mels: f64) -> f64 {
    if mels < 15.0 { mels * 200.0 / 3.0 } else { 1000.0 * 6.4_f64.powf((mels - 15.0) / 27.0) }
}

impl Mel {
    /// Triangles of equal area, each with the first frequency that it covers.
    fn filters(&self) -> Vec<(usize, Vec<f32>)> {
        let top = 15.0 + 27.0 * (TOP_HZ / 1000.0).ln() / 6.4_f64.ln();
        let filter = |bin: usize| {
            let [low, peak, high] = [0, 1, 2].map(|step| hertz(top * (bin + step) as f64 / (self.bins + 1) as f64));
            let weight = |index: usize| {
                let frequency = index as f64 * (self.rate / 2) as f64 / (self.window / 2) as f64;
                (((frequency - low) / (peak - low)).min((high - frequency) / (high - peak)) * 2.0 / (high - low)) as f32
            };
            let first = (0..=self.window / 2).take_while(|index| weight(*index) <= 0.0).count();
            (first, (first..=self.window / 2).map(weight).take_while(|weight| *weight > 0.0).collect())
        };
        (0..self.bins).map(filter).collect()
    }

    /// As `[frame, bin]`, without the frames that begin in the padding.
    pub fn of(&self, sound: &[f32]) -> Vec<f32> {
        let (fft, filters) = (RealFftPlanner::<f32>::new().plan_fft_forward(self.window), self.filters());
        let hann: Vec<_> =
            (0..self.window).map(|at| (0.5 - 0.5 * (TAU * at as f64 / self.window as f64).cos()) as f32).collect();
        let (mut frame, mut spectrum, mut values) = (fft.make_input_vec(), fft.make_output_vec(), Vec::new());
        let frames = |samples: usize| samples.div_ceil(self.hop).min(self.length / self.hop);
        // A frame that only reaches back into the sound can still be the loudest.
        for start in (0..frames(sound.len() + self.window / 2)).map(|frame| frame * self.hop) {
            for (at, (value, weight)) in frame.iter_mut().zip(&hann).enumerate() {
                let at = (start + at).abs_diff(self.window / 2);
                *value = weight * sound.get(at.min(2 * (self.length - 1) - at)).unwrap_or(&0.0);
            }
            fft.process(&mut frame, &mut spectrum).expect("the plan made the buffers");
            values.extend(filters.iter().map(|(first, weights)| {
                weights
                    .iter()
                    .zip(&spectrum[*first..])
                    .map(|(weight, value)| weight * value.norm_sqr())
                    .sum::<f32>()
                    .max(1e-10)
                    .log10()
            }));
        }
        let floor = values.iter().copied().fold(f32::MIN, f32::max) - 8.0;
        values.iter().take(frames(sound.len()) * self.bins).map(|value| (value.max(floor) + 4.0) / 4.0).collect()
    }
}

//! Kaldi's log-mel filter bank at 16 kHz, as the Audio Spectrogram Transformer takes it.

use std::f64::consts::TAU;

use realfft::RealFftPlanner;

const WINDOW: usize = 400;
const HOP: usize = 160;
const TRANSFORM: usize = 512;
const EMPHASIS: f64 = 0.97;
const LOWEST_HZ: f64 = 20.0;
const HIGHEST_HZ: f64 = 8000.0;

fn mels(hertz: f64) -> f64 {
    1127.0 * (hertz / 700.0).ln_1p()
}

/// As `[bin, frame]`. Frames past the end of the sound are zeros.
pub fn filter_bank(sound: &[f32], [bins, frames]: [usize; 2]) -> Vec<f32> {
    // The triangles overlap by half, so a frequency rises into one and falls out of the one before.
    let place = |index: usize| {
        let above = mels(index as f64 * HIGHEST_HZ / (TRANSFORM / 2) as f64) - mels(LOWEST_HZ);
        let place = above / (mels(HIGHEST_HZ) - mels(LOWEST_HZ)) * (bins + 1) as f64;
        (place >= 0.0).then_some((place as usize, place.fract()))
    };
    let places = Vec::from_iter((0..TRANSFORM / 2).map(place));
    let hann = Vec::from_iter((0..WINDOW).map(|at| 0.5 - 0.5 * (TAU * at as f64 / (WINDOW - 1) as f64).cos()));
    let fft = RealFftPlanner::<f64>::new().plan_fft_forward(TRANSFORM);
    let (mut frame, mut spectrum, mut values) = (fft.make_input_vec(), fft.make_output_vec(), vec![0.0; bins * frames]);
    for (index, samples) in sound.windows(WINDOW).step_by(HOP).take(frames).enumerate() {
        let mean = samples.iter().copied().map(f64::from).sum::<f64>() / WINDOW as f64;
        let centred = |at: usize| f64::from(samples[at]) - mean;
        frame.fill(0.0);
        for (at, (value, weight)) in frame.iter_mut().zip(&hann).enumerate() {
            *value = weight * (centred(at) - EMPHASIS * centred(at.saturating_sub(1)));
        }
        fft.process(&mut frame, &mut spectrum).expect("the plan made the buffers");
        // With one more at each end, for the halves of triangles that are not there.
        let mut energies = vec![0.0; bins + 2];
        for (place, value) in places.iter().zip(&spectrum) {
            if let Some((falling, rise)) = *place {
                energies[falling] += (1.0 - rise) * value.norm_sqr();
                energies[falling + 1] += rise * value.norm_sqr();
            }
        }
        for (bin, energy) in energies[1..=bins].iter().enumerate() {
            values[bin * frames + index] = (*energy as f32).max(f32::EPSILON).ln();
        }
    }
    values
}

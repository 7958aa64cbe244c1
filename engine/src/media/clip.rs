//! Which part of a recording a model sees.

use std::ops::Range;

use regnal_models::AUDIO_SAMPLES;

pub const MAX_FRAMES: usize = 64;
const ASSUMED_FPS: f64 = 30.0;

/// The middle of a long recording, or all of a short one.
pub(super) fn audio_window(samples: usize) -> Range<usize> {
    let start = samples.saturating_sub(AUDIO_SAMPLES) / 2;
    start..samples.min(start + AUDIO_SAMPLES)
}

/// The frame behind each of a model's `wanted` inputs, or `None` for a video that has no frames.
pub fn video_frames(total: usize, fps: Option<f64>, wanted: usize, frame_rate: Option<f64>) -> Option<Vec<usize>> {
    let step = frame_rate.map_or(1, |rate| (fps.unwrap_or(ASSUMED_FPS) / rate).round_ties_even() as usize).max(1);
    let last = total.checked_sub(1)? / step;
    Some((0..wanted.min(MAX_FRAMES)).map(|slot| slot.min(last) * step).collect())
}

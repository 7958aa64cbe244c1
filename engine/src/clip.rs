//! Which part of a recording a model sees.

/// Six seconds at 16 kHz.
pub const AUDIO_SAMPLES: usize = 96_000;
const MAX_FRAMES: usize = 64;
const ASSUMED_FPS: f64 = 30.0;

/// The middle of a long recording, or a short one followed by silence.
pub fn audio_window(pcm: &[i16]) -> Vec<f32> {
    let middle =
        pcm.iter().skip(pcm.len().saturating_sub(AUDIO_SAMPLES) / 2).map(|sample| f32::from(*sample) / 32768.0);
    middle.chain(std::iter::repeat(0.0)).take(AUDIO_SAMPLES).collect()
}

/// The frame behind each of a model's `wanted` inputs, or `None` for a video that has no frames.
pub fn video_frames(total: usize, fps: Option<f64>, wanted: usize, frame_rate: Option<f64>) -> Option<Vec<usize>> {
    let step = frame_rate.map_or(1, |rate| (fps.unwrap_or(ASSUMED_FPS) / rate).round_ties_even() as usize).max(1);
    let last = total.checked_sub(1)? / step;
    Some((0..wanted.min(MAX_FRAMES)).map(|slot| slot.min(last) * step).collect())
}

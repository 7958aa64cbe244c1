//! What a detector is given.

use serde::{Deserialize, Serialize};

/// Six seconds at 16 kHz.
pub const AUDIO_SAMPLES: usize = 96_000;

/// What a sample is made into before it goes to a device. Models with the same form share that work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Form {
    /// Bytes as `[row, column, channel]`. A size is a height, then a width.
    Picture([usize; 2]),
    /// Such pictures in turn. Without a rate, they are the video's first.
    Frames { size: [usize; 2], count: usize, rate: Option<FrameRate> },
    /// Floats, perhaps brought to a mean of 0 and a variance of 1.
    Wave { is_standardised: bool },
    /// Floats as `[bin, frame]`.
    Spectrogram([usize; 2]),
}

/// Frames a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FrameRate(u64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Input {
    pub form: Form,
    /// A value `x` of channel `c` becomes `x * scale[c] + shift[c]`.
    pub scale: [f32; 3],
    pub shift: [f32; 3],
    /// Sound has one, which is repeated for a model that takes three.
    pub channels: usize,
}

impl FrameRate {
    pub fn new(rate: f64) -> Option<Self> {
        (rate.is_finite() && rate > 0.0).then_some(Self(rate.to_bits()))
    }

    pub fn get(self) -> f64 {
        f64::from_bits(self.0)
    }
}

impl Form {
    pub fn size(self) -> [usize; 2] {
        match self {
            Self::Picture(size) | Self::Frames { size, .. } | Self::Spectrogram(size) => size,
            Self::Wave { .. } => [1, AUDIO_SAMPLES],
        }
    }

    pub fn frames(self) -> usize {
        if let Self::Frames { count, .. } = self { count } else { 1 }
    }

    pub fn is_sound(self) -> bool {
        matches!(self, Self::Wave { .. } | Self::Spectrogram(_))
    }

    pub fn frame_bytes(self) -> usize {
        self.size().iter().product::<usize>() * if self.is_sound() { size_of::<f32>() } else { 3 }
    }

    pub fn bytes(self) -> usize {
        self.frames() * self.frame_bytes()
    }
}

impl std::fmt::Display for Form {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Picture(size) => write!(f, "{size:?} pixels"),
            Self::Frames { size, count, rate: None } => write!(f, "the first {count} frames, at {size:?} pixels"),
            Self::Frames { size, count, rate: Some(rate) } => {
                write!(f, "{count} frames, {} a second, at {size:?} pixels", rate.get())
            }
            Self::Wave { is_standardised } => {
                write!(f, "six seconds at 16 kHz{}", if is_standardised { ", standardised" } else { "" })
            }
            Self::Spectrogram([bins, frames]) => write!(f, "a log-mel spectrogram of {bins} bins and {frames} frames"),
        }
    }
}

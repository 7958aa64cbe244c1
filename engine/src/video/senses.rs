//! From footage to what the encoders take, by a package's own settings.

use std::path::Path;

use image::{DynamicImage, RgbImage, imageops::FilterType};
use rayon::prelude::*;
use regnal_cpu::Mel;
use regnal_events::witness::Running;
use regnal_models::{
    language::omni::{Frames, Shape},
    require,
};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Footage, SAMPLE_RATE};
use crate::{Fault, Result, language::checkpoint::read_json_or_empty};

/// Defaults are those of Transformers.
#[derive(Deserialize)]
#[serde(default)]
struct Settings {
    do_rescale: bool,
    rescale_factor: f32,
    do_normalize: bool,
    image_mean: [f32; 3],
    image_std: [f32; 3],
    patch_size: usize,
    temporal_patch_size: usize,
    merge_size: usize,
    feature_size: usize,
    sampling_rate: usize,
    n_fft: usize,
    hop_length: usize,
    chunk_length: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            do_rescale: true,
            rescale_factor: 1.0 / 255.0,
            do_normalize: true,
            image_mean: [0.481_454_66, 0.457_827_5, 0.408_210_73],
            image_std: [0.268_629_54, 0.261_302_6, 0.275_777_1],
            patch_size: 14,
            temporal_patch_size: 2,
            merge_size: 2,
            feature_size: 80,
            sampling_rate: SAMPLE_RATE,
            n_fft: 400,
            hop_length: 160,
            chunk_length: 30,
        }
    }
}

pub(super) struct Senses {
    levels: [[f32; 256]; 3],
    /// A token's side in pixels, and its depth in frames.
    side: usize,
    depth: usize,
    mel: Mel,
}

pub struct Sensed {
    pixels: Vec<Vec<u8>>,
    size: [usize; 2],
    per_second: u32,
    levels: [[f32; 256]; 3],
    /// `[frame, bin]`.
    pub spectrogram: Vec<f32>,
}

impl Sensed {
    pub fn frames(&self) -> Frames<'_> {
        Frames { pixels: &self.pixels, size: self.size, per_second: self.per_second.into(), levels: &self.levels }
    }
}

impl Senses {
    pub fn open(dir: &Path, Shape { vision, audio, .. }: &Shape) -> Result<Self> {
        let [common, video, nested] = ["preprocessor", "video_preprocessor", "processor"]
            .map(|name| read_json_or_empty(dir, &format!("{name}_config.json")));
        let nested = nested?;
        let layers = [&common?, &video?, &nested["feature_extractor"], &nested["video_processor"]];
        let members: Map<_, _> = layers
            .into_iter()
            .filter_map(Value::as_object)
            .flatten()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        let own = Settings::deserialize(Value::Object(members))
            .map_err(|error| Fault::Broken(format!("its preprocessor's settings are wrong: {error}")))?;
        require!(
            [own.patch_size, own.temporal_patch_size, own.merge_size, own.feature_size]
                == [vision.patch, vision.frames, vision.merge, audio.bins],
            "the patches or the `feature_size` in preprocessor_config.json differ from those in config.json"
        );
        require!(
            own.sampling_rate == SAMPLE_RATE
                && (16..=8192).contains(&own.n_fft)
                && (16..=8192).contains(&own.hop_length)
                && (1..=3600).contains(&own.chunk_length)
                && audio.bins <= 1024,
            "preprocessor_config.json must ask for sound at 16 kHz, with `n_fft` and `hop_length` from 16 to 8192"
        );
        let level = |channel: usize, byte: usize| {
            let scaled = byte as f32 * if own.do_rescale { own.rescale_factor } else { 1.0 };
            if own.do_normalize { (scaled - own.image_mean[channel]) / own.image_std[channel] } else { scaled }
        };
        Ok(Self {
            levels: std::array::from_fn(|channel| std::array::from_fn(|byte| level(channel, byte))),
            side: vision.patch * vision.merge,
            depth: vision.frames,
            mel: Mel {
                rate: SAMPLE_RATE,
                bins: audio.bins,
                window: own.n_fft,
                hop: own.hop_length,
                length: own.chunk_length * SAMPLE_RATE,
            },
        })
    }

    /// The nearest size of whole tokens, within the rules' limits on pixels.
    fn fit(&self, size: [usize; 2], rules: &Running) -> [usize; 2] {
        let scaled = |pixels: f64, round: fn(f64) -> f64| {
            let shrink = ((size[0] * size[1]) as f64 / pixels).sqrt();
            size.map(|length| (round(length as f64 / shrink / self.side as f64) as usize).max(1) * self.side)
        };
        match scaled((size[0] * size[1]) as f64, f64::round_ties_even) {
            [rows, columns] if rows * columns > rules.most_pixels as usize => {
                scaled(rules.most_pixels.into(), f64::floor)
            }
            [rows, columns] if rows * columns < rules.least_pixels as usize => {
                scaled(rules.least_pixels.into(), f64::ceil)
            }
            nearest => nearest,
        }
    }

    pub fn take(&self, Footage { size: from, frames, sound }: Footage, rules: &Running) -> Sensed {
        let size = self.fit(from, rules);
        let resize = |pixels| {
            let frame = RgbImage::from_raw(from[1] as u32, from[0] as u32, pixels).expect("the footage has that size");
            DynamicImage::from(frame).resize_exact(size[1] as u32, size[0] as u32, FilterType::CatmullRom).into_bytes()
        };
        let (mut pixels, spectrogram): (Vec<_>, _) =
            rayon::join(|| frames.into_par_iter().map(resize).collect(), || self.mel.of(&sound));
        pixels.resize(pixels.len().next_multiple_of(self.depth), pixels.last().cloned().unwrap_or_default());
        Sensed { pixels, size, per_second: rules.fps, levels: self.levels, spectrogram }
    }
}

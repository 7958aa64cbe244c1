//! A package's input: its `preprocessing` section, or Transformers' `preprocessor_config.json`.

use regnal_events::gas::Lane;
use regnal_models::{Architecture, Form, FrameRate, Input, Medium, require};
use serde::Deserialize;

use crate::{Fault, Result, media::clip::MAX_FRAMES, other_keys::OtherKeys};

const DEFAULT_SIZE: [usize; 2] = [224, 224];
const DEFAULT_FRAMES: usize = 16;
/// Bins, then frames.
const MAX_SPECTROGRAM: [usize; 2] = [256, 2048];
/// What Transformers' extractor for the Audio Spectrogram Transformer has. It divides by twice its `std`.
const AST: LogMel = LogMel { bins: 128, frames: 1024, mean: -4.2677393, std: Some(2.0 * 4.5689974) };

#[derive(Default, Deserialize)]
pub struct Preprocessing {
    resize: Option<[usize; 2]>,
    normalize: Option<Normalize>,
    num_frames: Option<usize>,
    max_frames: Option<usize>,
    frame_rate: Option<f64>,
    #[serde(alias = "standardise")]
    standardize: Option<bool>,
    log_mel: Option<LogMel>,
    /// What a byte is first multiplied by, if not a 255th.
    #[serde(skip)]
    rescale: Option<f64>,
    #[serde(flatten)]
    other: OtherKeys,
}

#[derive(Deserialize)]
struct Normalize {
    mean: [f64; 3],
    std: [f64; 3],
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LogMel {
    bins: usize,
    frames: usize,
    #[serde(default)]
    mean: f64,
    std: Option<f64>,
}

#[derive(Deserialize)]
pub struct Preprocessor {
    size: Option<Size>,
    do_center_crop: Option<bool>,
    crop_size: Option<Size>,
    do_rescale: Option<bool>,
    rescale_factor: Option<f64>,
    do_normalize: Option<bool>,
    image_mean: Option<[f64; 3]>,
    image_std: Option<[f64; 3]>,
    num_mel_bins: Option<usize>,
    max_length: Option<usize>,
    mean: Option<f64>,
    std: Option<f64>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a size is a number, a height and width, or a shortest edge")]
enum Size {
    Side(usize),
    List([usize; 2]),
    Both { height: usize, width: usize },
    Shortest { shortest_edge: usize },
}

impl Preprocessing {
    /// Looks for slips here, and for these keys among the file's `outer` ones.
    pub fn check_keys(&self, outer: &OtherKeys) -> Result<(), String> {
        let keys = [
            ("preprocessing.resize", self.resize.is_some()),
            ("preprocessing.normalize", self.normalize.is_some()),
            ("preprocessing.num_frames", self.num_frames.is_some()),
            ("preprocessing.frame_rate", self.frame_rate.is_some()),
            ("preprocessing.standardize", self.standardize.is_some()),
            ("preprocessing.log_mel", self.log_mel.is_some()),
        ];
        outer.check(&keys).and(self.other.check(&keys))
    }

    pub fn input(self, lane: Lane) -> Result<Input> {
        let size = self.resize.unwrap_or(DEFAULT_SIZE);
        let form = match (lane, &self.log_mel) {
            (Lane::Image, _) => Form::Picture(size),
            (Lane::Video, _) => {
                let count = self.num_frames.or(self.max_frames).unwrap_or(DEFAULT_FRAMES).min(MAX_FRAMES);
                require!(count > 0, "`preprocessing.num_frames` must be at least 1");
                let rate = |rate| {
                    FrameRate::new(rate)
                        .ok_or_else(|| Fault::Broken("`preprocessing.frame_rate` must be above 0".into()))
                };
                Form::Frames { size, count, rate: self.frame_rate.map(rate).transpose()? }
            }
            (Lane::Audio, None) => Form::Wave { is_standardised: self.standardize == Some(true) },
            (Lane::Audio, Some(LogMel { bins, frames, .. })) => {
                let [most_bins, most_frames] = MAX_SPECTROGRAM;
                require!(
                    (1..=most_bins).contains(bins) && (1..=most_frames).contains(frames),
                    "`preprocessing.log_mel` has 1 to {most_bins} bins, and 1 to {most_frames} frames"
                );
                require!(
                    self.standardize != Some(true),
                    "`preprocessing.standardize` is for a wave; remove it, or `log_mel`"
                );
                Form::Spectrogram([*bins, *frames])
            }
        };
        let plain = |mean, std| Normalize { mean: [mean; 3], std: [std; 3] };
        let (rescale, Normalize { mean, std }, channels) = match lane {
            Lane::Audio => {
                (1.0, self.log_mel.map_or(plain(0.0, 1.0), |mel| plain(mel.mean, mel.std.unwrap_or(1.0))), 1)
            }
            _ => (self.rescale.unwrap_or(1.0 / 255.0), self.normalize.unwrap_or(plain(0.0, 1.0)), 3),
        };
        let (scale, shift) = (std.map(|std| (rescale / std) as f32), [0, 1, 2].map(|c| (-mean[c] / std[c]) as f32));
        require!(
            scale.iter().chain(&shift).all(|value| value.is_finite()),
            "its normalisation is not finite; no `std` may be 0"
        );
        Ok(Input { form, scale, shift, channels })
    }
}

impl Preprocessor {
    /// What is left out has the default of Transformers' processors for these families.
    pub fn preprocessing(self, architecture: &Architecture) -> Preprocessing {
        let resize =
            self.crop_size.filter(|_| self.do_center_crop == Some(true)).or(self.size).map(|size| match size {
                Size::Side(side) | Size::Shortest { shortest_edge: side } => [side; 2],
                Size::List([height, width]) | Size::Both { height, width } => [height, width],
            });
        let normalises = self.do_normalize != Some(false);
        let log_mel = LogMel {
            bins: self.num_mel_bins.unwrap_or(AST.bins),
            frames: self.max_length.unwrap_or(AST.frames),
            mean: if normalises { self.mean.unwrap_or(AST.mean) } else { 0.0 },
            std: self.std.map(|std| 2.0 * std).or(AST.std).filter(|_| normalises),
        };
        Preprocessing {
            resize,
            normalize: normalises.then(|| Normalize {
                mean: self.image_mean.unwrap_or([0.5; 3]),
                std: self.image_std.unwrap_or([0.5; 3]),
            }),
            num_frames: architecture.frames(),
            standardize: Some(normalises && architecture.medium() == Medium::Wave),
            log_mel: (architecture.medium() == Medium::Spectrogram).then_some(log_mel),
            rescale: if self.do_rescale == Some(false) { Some(1.0) } else { self.rescale_factor },
            ..Preprocessing::default()
        }
    }
}

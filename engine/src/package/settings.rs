//! `model_config.yaml`, or in its absence Transformers' `preprocessor_config.json`.

use regnal_events::gas::Lane;
use regnal_models::{Input, Precision, require};
use serde::{Deserialize, de::IgnoredAny};

use super::contents::Contents;
use crate::{Fault, Result, other_keys::OtherKeys};

/// Each alias is a copy, so the product of these bounds the memory.
const MAX_YAML_BYTES: usize = 256 << 10;
const MAX_ALIASED_NODES: usize = 500;
const DEFAULT_SIZE: [usize; 2] = [224, 224];
const DEFAULT_WEIGHTS: &str = "model.safetensors";

pub struct Settings {
    pub name: Option<String>,
    pub lane: Lane,
    pub precision: Precision,
    pub input: Input,
    pub classes: Option<usize>,
    pub weights_file: String,
    pub declares_architecture: bool,
}

#[derive(Default, Deserialize)]
struct ModelConfig {
    name: Option<String>,
    modality: Option<String>,
    dtype: Option<String>,
    preprocessing: Option<Preprocessing>,
    model: Option<Model>,
    architecture: Option<IgnoredAny>,
    #[serde(flatten)]
    other: OtherKeys,
}

#[derive(Default, Deserialize)]
struct Preprocessing {
    resize: Option<[usize; 2]>,
    normalize: Option<Normalize>,
    #[serde(flatten)]
    other: OtherKeys,
}

#[derive(Deserialize)]
struct Normalize {
    mean: [f64; 3],
    std: [f64; 3],
}

#[derive(Default, Deserialize)]
struct Model {
    num_classes: Option<usize>,
    weights_file: Option<String>,
}

#[derive(Deserialize)]
struct Preprocessor {
    size: Option<Size>,
    do_center_crop: Option<bool>,
    crop_size: Option<Size>,
    do_rescale: Option<bool>,
    rescale_factor: Option<f64>,
    do_normalize: Option<bool>,
    image_mean: Option<[f64; 3]>,
    image_std: Option<[f64; 3]>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a size is a number, a height and width, or a shortest edge")]
enum Size {
    Side(usize),
    List([usize; 2]),
    Both { height: usize, width: usize },
    Shortest { shortest_edge: usize },
}

impl Settings {
    pub fn read(contents: &mut Contents) -> Result<Self> {
        let (config, input) = if let Some(bytes) = contents.text("model_config.yaml")? {
            ModelConfig::parse(&bytes)?
        } else {
            let missing = || {
                Fault::Broken(
                    "it has neither model_config.yaml nor preprocessor_config.json; add one at its top level".into(),
                )
            };
            (
                ModelConfig::default(),
                contents.json::<Preprocessor>("preprocessor_config.json")?.ok_or_else(missing)?.input()?,
            )
        };

        let precision = match config.dtype.as_deref().unwrap_or("fp32").trim().to_lowercase().as_str() {
            "float32" | "fp32" => Precision::Fp32,
            "float16" | "fp16" => Precision::Fp16,
            "bfloat16" | "bf16" => Precision::Bf16,
            other => return Err(Fault::Broken(format!("`dtype` is {other:?}; use float32, float16 or bfloat16"))),
        };
        let lane = config.modality.map_or(Ok(Lane::Image), |modality| modality.parse());
        let Model { num_classes, weights_file } = config.model.unwrap_or_default();
        let weights_file = weights_file.as_deref().unwrap_or(DEFAULT_WEIGHTS).trim_start_matches("./");
        let escapes = weights_file.starts_with('/') || weights_file.split('/').any(|part| part == "..");
        require!(
            !escapes,
            "the path {weights_file:?} in `model.weights_file` leaves the package; name a file inside it"
        );
        Ok(Self {
            name: config.name.filter(|name| !name.trim().is_empty()),
            lane: lane.map_err(|problem| Fault::Broken(format!("`modality`: {problem}")))?,
            precision,
            input,
            classes: num_classes,
            weights_file: weights_file.into(),
            declares_architecture: config.architecture.is_some(),
        })
    }
}

impl ModelConfig {
    fn parse(bytes: &[u8]) -> Result<(Self, Input)> {
        let invalid =
            |problem: &dyn std::fmt::Display| Fault::Broken(format!("model_config.yaml is not valid: {problem}"));
        require!(bytes.len() <= MAX_YAML_BYTES, "model_config.yaml is larger than {} KiB", MAX_YAML_BYTES >> 10);
        let options = serde_saphyr::options! {
            alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIASED_NODES },
        };
        let config: Option<Self> =
            serde_saphyr::from_reader_with_options(bytes, options).map_err(|error| invalid(error.without_snippet()))?;
        let mut config = config.ok_or_else(|| invalid(&"it is empty; fill it in, or remove it"))?;
        let section = ("preprocessing", config.preprocessing.is_some());
        let Preprocessing { resize, normalize, other } = config.preprocessing.take().unwrap_or_default();
        let keys =
            [section, ("preprocessing.resize", resize.is_some()), ("preprocessing.normalize", normalize.is_some())];
        config.other.check(&keys).and(other.check(&keys)).map_err(|slip| invalid(&slip))?;
        let Normalize { mean, std } = normalize.unwrap_or(Normalize { mean: [0.0; 3], std: [1.0; 3] });
        Ok((config, input(resize.unwrap_or(DEFAULT_SIZE), 1.0 / 255.0, mean, std)?))
    }
}

impl Preprocessor {
    /// What is left out has the default of Transformers' processors for these families.
    fn input(self) -> Result<Input> {
        let size = match self.crop_size.filter(|_| self.do_center_crop == Some(true)).or(self.size) {
            None => DEFAULT_SIZE,
            Some(Size::Side(side) | Size::Shortest { shortest_edge: side }) => [side; 2],
            Some(Size::List([height, width]) | Size::Both { height, width }) => [height, width],
        };
        let rescale = if self.do_rescale == Some(false) { 1.0 } else { self.rescale_factor.unwrap_or(1.0 / 255.0) };
        match self.do_normalize {
            Some(false) => input(size, rescale, [0.0; 3], [1.0; 3]),
            _ => input(size, rescale, self.image_mean.unwrap_or([0.5; 3]), self.image_std.unwrap_or([0.5; 3])),
        }
    }
}

fn input(size: [usize; 2], rescale: f64, mean: [f64; 3], std: [f64; 3]) -> Result<Input> {
    let input = Input {
        size,
        scale: std.map(|std| (rescale / std) as f32),
        shift: [0, 1, 2].map(|c| (-mean[c] / std[c]) as f32),
    };
    require!(
        input.scale.iter().chain(&input.shift).all(|value| value.is_finite()),
        "its normalisation is not finite; no `std` may be 0"
    );
    Ok(input)
}

//! What a package says of itself: `model_config.yaml`, and Transformers' files beside it.

use regnal_events::gas::Lane;
use regnal_models::{Architecture, Input, Medium, Precision, require};
use serde::Deserialize;
use serde_json::Value;

use super::{
    contents::Contents,
    preprocessing::{Preprocessing, Preprocessor},
};
use crate::{Fault, Result, other_keys::OtherKeys};

/// Each alias is a copy, so the product of these bounds the memory.
const MAX_YAML_BYTES: usize = 256 << 10;
const MAX_ALIASED_NODES: usize = 500;
const DEFAULT_WEIGHTS: &str = "model.safetensors";

pub struct Settings {
    pub name: Option<String>,
    pub lane: Lane,
    pub precision: Precision,
    pub architecture: Architecture,
    pub input: Input,
    pub classes: Option<usize>,
    pub weights_file: String,
}

#[derive(Default, Deserialize)]
struct ModelConfig {
    name: Option<String>,
    modality: Option<String>,
    dtype: Option<String>,
    preprocessing: Option<Preprocessing>,
    model: Option<Model>,
    architecture: Option<Value>,
    #[serde(flatten)]
    other: OtherKeys,
}

#[derive(Default, Deserialize)]
struct Model {
    num_classes: Option<usize>,
    weights_file: Option<String>,
}

impl Settings {
    pub fn read(contents: &mut Contents) -> Result<Self> {
        let (config, preprocessor) = match contents.text("model_config.yaml")? {
            Some(bytes) => (ModelConfig::parse(&bytes)?, None),
            None => {
                let preprocessor = contents.json::<Preprocessor>("preprocessor_config.json")?;
                require!(
                    preprocessor.is_some(),
                    "it has neither model_config.yaml nor preprocessor_config.json; add one at its top level"
                );
                (ModelConfig::default(), preprocessor)
            }
        };
        let precision = match config.dtype.as_deref().unwrap_or("fp32").trim().to_lowercase().as_str() {
            "float32" | "fp32" => Precision::Fp32,
            "float16" | "fp16" => Precision::Fp16,
            "bfloat16" | "bf16" => Precision::Bf16,
            other => return Err(Fault::Broken(format!("`dtype` is {other:?}; use float32, float16 or bfloat16"))),
        };
        let Model { num_classes, weights_file } = config.model.unwrap_or_default();
        let weights_file = weights_file.as_deref().unwrap_or(DEFAULT_WEIGHTS).trim_start_matches("./");
        let escapes = weights_file.starts_with('/') || weights_file.split('/').any(|part| part == "..");
        require!(
            !escapes,
            "the path {weights_file:?} in `model.weights_file` leaves the package; name a file inside it"
        );
        let stated = config.modality.map(|modality| modality.parse()).transpose();
        let stated = stated.map_err(|problem| Fault::Broken(format!("`modality`: {problem}")))?;
        let architecture = architecture(contents, config.architecture.as_ref())?;
        let lane = stated.unwrap_or(match architecture.medium() {
            Medium::Picture => Lane::Image,
            Medium::Video => Lane::Video,
            Medium::Wave | Medium::Spectrogram => Lane::Audio,
        });
        let preprocessing = match preprocessor {
            Some(preprocessor) => preprocessor.preprocessing(&architecture),
            None => config.preprocessing.unwrap_or_default(),
        };
        Ok(Self {
            name: config.name.filter(|name| !name.trim().is_empty()),
            lane,
            precision,
            architecture,
            input: preprocessing.input(lane)?,
            classes: num_classes,
            weights_file: weights_file.into(),
        })
    }
}

fn architecture(contents: &mut Contents, block: Option<&Value>) -> Result<Architecture> {
    let config: Option<Value> = contents.json("config.json")?;
    if let Some(block) = block {
        return Architecture::declared(block, config.as_ref());
    }
    require!(
        !contents.has("model.py"),
        "it has a model.py, which is never run; say what that builds in an `architecture` block of \
         model_config.yaml, or remove it if config.json names a stock classifier"
    );
    let missing = "it has no config.json; save the model with Transformers, or add an `architecture` block";
    Architecture::stock(&config.ok_or_else(|| Fault::Broken(missing.into()))?)
}

impl ModelConfig {
    fn parse(bytes: &[u8]) -> Result<Self> {
        let invalid =
            |problem: &dyn std::fmt::Display| Fault::Broken(format!("model_config.yaml is not valid: {problem}"));
        require!(bytes.len() <= MAX_YAML_BYTES, "model_config.yaml is larger than {} KiB", MAX_YAML_BYTES >> 10);
        let options = serde_saphyr::options! {
            alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIASED_NODES },
        };
        let config: Option<Self> =
            serde_saphyr::from_reader_with_options(bytes, options).map_err(|error| invalid(error.without_snippet()))?;
        let config = config.ok_or_else(|| invalid(&"it is empty; fill it in, or remove it"))?;
        let sections = [("preprocessing", config.preprocessing.is_some()), ("modality", config.modality.is_some())];
        let (unstated, other) = (Preprocessing::default(), &config.other);
        let preprocessing = config.preprocessing.as_ref().unwrap_or(&unstated);
        other.check(&sections).and(preprocessing.check_keys(other)).map_err(|slip| invalid(&slip))?;
        Ok(config)
    }
}

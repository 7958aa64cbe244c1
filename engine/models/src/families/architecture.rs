//! What a detector is made of: as its stock class implies, or as its `architecture` block says.

use std::collections::BTreeMap;

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use super::{
    convnext,
    head::Step,
    loader::EPSILON,
    resnet, speech, swin,
    vit::{self, Kind},
};
use crate::{Activation, Fault, Form, Result, require};

/// Each family's name in the block, its stock classifier, and the prefix of its tensors there.
const FAMILIES: [(&str, &str, &str); 10] = [
    ("resnet", "ResNetForImageClassification", "resnet"),
    ("vit", "ViTForImageClassification", "vit"),
    ("convnext", "ConvNextForImageClassification", "convnext"),
    ("clip", "CLIPForImageClassification", "vision_model"),
    ("dinov2", "Dinov2ForImageClassification", "dinov2"),
    ("swin", "SwinForImageClassification", "swin"),
    ("videomae", "VideoMAEForVideoClassification", "videomae"),
    ("wav2vec2", "Wav2Vec2ForSequenceClassification", "wav2vec2"),
    ("wavlm", "WavLMForSequenceClassification", "wavlm"),
    ("ast", "ASTForAudioClassification", "audio_spectrogram_transformer"),
];
const MAX_STEPS: usize = 64;

#[derive(Clone, Debug)]
pub struct Architecture {
    pub(super) family: Family,
    /// Of the backbone's tensors.
    pub(super) prefix: String,
    pub(super) pool: Pool,
    pub(super) head: Vec<Step>,
    pub(super) temperature: f32,
    pub(super) class_order: Option<Vec<usize>>,
    /// The starts of the names of tensors that are passed over.
    pub(super) unused: Vec<String>,
    /// The classes' names by index, where a stock config.json has them.
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub(super) enum Family {
    ResNet(resnet::Config),
    Vit(Kind, vit::Config),
    ConvNext(convnext::Config),
    Swin(swin::Config),
    Speech { config: speech::Config, is_wavlm: bool },
}

/// What a backbone was made for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Medium {
    Picture,
    Video,
    Wave,
    Spectrogram,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Pool {
    ClassToken,
    FirstToken,
    #[serde(alias = "spatial_mean")]
    TokenMean,
    PatchMean,
    ClassTokenAndPatchMean,
}

#[derive(Deserialize)]
struct Header {
    architectures: Option<Vec<String>>,
    id2label: Option<BTreeMap<String, String>>,
    num_labels: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Block {
    family: String,
    /// Laid over config.json.
    #[serde(default)]
    config: Map<String, Value>,
    #[serde(default)]
    prefix: String,
    pool: Pool,
    temporal: Option<Temporal>,
    head: Vec<Stated>,
    temperature: Option<f32>,
    class_order: Option<Vec<usize>>,
    #[serde(default)]
    unused: Vec<String>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Temporal {
    Native,
    Mean,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Stated {
    layer_norm: Option<String>,
    eps: Option<f32>,
    linear: Option<String>,
    activation: Option<String>,
}

fn parse<T: DeserializeOwned>(config: &Value) -> Result<T> {
    T::deserialize(config).map_err(|error| Fault::Broken(format!("config.json is not valid: {error}")))
}

fn laid_over(mut under: Value, over: impl IntoIterator<Item = (String, Value)>) -> Value {
    if let Some(under) = under.as_object_mut() {
        under.extend(over.into_iter().filter(|(_, value)| !value.is_null()));
    }
    under
}

fn members(value: &Value) -> Map<String, Value> {
    value.as_object().cloned().unwrap_or_default()
}

impl Family {
    fn of(name: &str, config: &Value) -> Result<Self> {
        let vit = |kind, defaults| Ok(Self::Vit(kind, parse(&laid_over(defaults, members(config)))?));
        match name {
            "resnet" => parse(config).map(Self::ResNet),
            "convnext" => parse(config).map(Self::ConvNext),
            "swin" => parse(config).map(Self::Swin),
            "vit" => vit(Kind::Vit, json!({})),
            "clip" => vit(Kind::Clip, json!({"patch_size": 32, "hidden_act": "quick_gelu", "layer_norm_eps": 1e-5})),
            "dinov2" => vit(Kind::Dinov2, json!({"patch_size": 14, "layer_norm_eps": 1e-6})),
            "videomae" => vit(Kind::VideoMae, json!({})),
            "ast" => vit(Kind::Ast, json!({})),
            "wav2vec2" | "wavlm" => Ok(Self::Speech { config: parse(config)?, is_wavlm: name == "wavlm" }),
            _ => Err(Fault::Unsupported(format!(
                "this release cannot run the family {name:?}; it has {}",
                FAMILIES.map(|(name, ..)| name).join(", ")
            ))),
        }
    }
}

impl Stated {
    fn step(self) -> Result<Step> {
        match self {
            Self { layer_norm: Some(name), eps, linear: None, activation: None } => {
                Ok(Step::Norm { name, epsilon: eps.unwrap_or(EPSILON) })
            }
            Self { layer_norm: None, eps: None, linear: Some(name), activation: None } => {
                Ok(Step::Linear { name, outputs: None })
            }
            Self { layer_norm: None, eps: None, linear: None, activation: Some(name) } => {
                match name.trim().to_lowercase().as_str() {
                    "tanh" => Ok(Step::Tanh),
                    name => Activation::named(name).map(Step::Activation),
                }
            }
            _ => Err(Fault::Broken(
                "each step of `architecture.head` is one of `layer_norm: NAME`, `linear: NAME` and `activation: NAME`"
                    .into(),
            )),
        }
    }
}

impl Architecture {
    /// From a Transformers classifier's config.json.
    pub fn stock(config: &Value) -> Result<Self> {
        let header: Header = parse(config)?;
        let (class, all) = (
            header.architectures.unwrap_or_default().into_iter().next().unwrap_or_default(),
            FAMILIES.map(|(_, class, _)| class).join(", "),
        );
        let Some((name, _, prefix)) = FAMILIES.into_iter().find(|(_, stock, _)| *stock == class) else {
            return Err(match class.contains("Classification") {
                true => Fault::Unsupported(format!("this release cannot run {class:?}; it runs {all}")),
                false => Fault::Broken(format!(
                    "`architectures` in config.json must name a Transformers classifier, or model_config.yaml have an `architecture` block. The classifiers are {all}"
                )),
            });
        };
        let family = Family::of(name, config.get("vision_config").unwrap_or(config))?;
        let classes = header.id2label.as_ref().map(BTreeMap::len).or(header.num_labels).unwrap_or(2);
        let linear = |name: &str, outputs| Step::Linear { name: name.into(), outputs: Some(outputs) };
        let (norm, classifier) =
            (|name: &str, epsilon| Step::Norm { name: name.into(), epsilon }, linear("classifier", classes));
        let (pool, head) = match &family {
            Family::ResNet(_) => (Pool::TokenMean, vec![linear("classifier.1", classes)]),
            Family::ConvNext(_) | Family::Swin(_) => (Pool::TokenMean, vec![classifier]),
            Family::Vit(Kind::Vit, _) => (Pool::ClassToken, vec![classifier]),
            Family::Vit(Kind::Clip, _) => (Pool::PatchMean, vec![classifier]),
            Family::Vit(Kind::Dinov2, _) => (Pool::ClassTokenAndPatchMean, vec![classifier]),
            Family::Vit(Kind::VideoMae, config) if config.use_mean_pooling => {
                (Pool::TokenMean, vec![norm("fc_norm", EPSILON), classifier])
            }
            Family::Vit(Kind::VideoMae, _) => (Pool::FirstToken, vec![classifier]),
            Family::Vit(Kind::Ast, config) => (
                Pool::ClassToken,
                vec![norm("classifier.layernorm", config.layer_norm_eps), linear("classifier.dense", classes)],
            ),
            // The projector is linear, so it can as well come after the mean.
            Family::Speech { config, .. } => {
                (Pool::TokenMean, vec![linear("projector", config.classifier_proj_size), classifier])
            }
        };
        let labels = header.id2label.unwrap_or_default();
        Ok(Self {
            family,
            prefix: prefix.into(),
            pool,
            head,
            temperature: 1.0,
            class_order: None,
            unused: Vec::new(),
            labels,
        })
    }

    /// From the `architecture` block, and the backbone's config.json if there is one.
    pub fn declared(block: &Value, config: Option<&Value>) -> Result<Self> {
        let block = Block::deserialize(block)
            .map_err(|error| Fault::Broken(format!("the `architecture` block is not valid: {error}")))?;
        let config = config.map_or(json!({}), |config| config.get("vision_config").unwrap_or(config).clone());
        let mut family = Family::of(&block.family.trim().to_lowercase(), &laid_over(config, block.config))?;
        if let Family::Speech { config, .. } = &mut family {
            // Those weights are the stock classifier's.
            config.use_weighted_layer_sum = false;
        }
        let temperature = block.temperature.unwrap_or(1.0);
        require!(temperature.is_normal() && temperature > 0.0, "`architecture.temperature` must be above 0");
        require!(
            block.head.len().max(block.unused.len()) <= MAX_STEPS,
            "`architecture.head` and `unused` have at most {MAX_STEPS} entries"
        );
        let head = block.head.into_iter().map(Stated::step).collect::<Result<_>>()?;
        let Block { prefix, pool, class_order, unused, temporal, .. } = block;
        let own = Self { family, prefix, pool, head, temperature, class_order, unused, labels: BTreeMap::new() };
        require!(
            temporal.is_none_or(|temporal| (temporal == Temporal::Native) == (own.medium() == Medium::Video)),
            "`architecture.temporal` is `native` for videomae, and `mean` for every other family"
        );
        Ok(own)
    }

    pub fn medium(&self) -> Medium {
        match self.family {
            Family::Vit(Kind::VideoMae, _) => Medium::Video,
            Family::Vit(Kind::Ast, _) => Medium::Spectrogram,
            Family::Speech { .. } => Medium::Wave,
            _ => Medium::Picture,
        }
    }

    /// The frames that a video backbone was made for.
    pub fn frames(&self) -> Option<usize> {
        if let Family::Vit(Kind::VideoMae, config) = &self.family { Some(config.num_frames) } else { None }
    }

    pub(super) fn check(&self, form: Form) -> Result<()> {
        let (fits, needs) = match self.medium() {
            Medium::Picture => (!matches!(form, Form::Wave { .. }), "pictures: for audio, add `preprocessing.log_mel`"),
            Medium::Video => (matches!(form, Form::Frames { .. }), "video: set `modality: video`"),
            Medium::Wave => {
                (matches!(form, Form::Wave { .. }), "a wave: set `modality: audio`, with no `preprocessing.log_mel`")
            }
            Medium::Spectrogram => (
                matches!(form, Form::Spectrogram(_)),
                "a spectrogram: set `modality: audio`, and add `preprocessing.log_mel`",
            ),
        };
        require!(fits, "it would be given {form}, but its backbone takes {needs}");
        Ok(())
    }
}

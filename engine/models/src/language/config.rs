//! From a `config.json` to the shape of each layer. Defaults are those of Transformers.

use serde_json::{Map, Value, json};

use super::{Heads, rope::Rope};
use crate::{Activation, Fault, Result, require};

const MAX_SIZE: u64 = 1 << 22;
const MAX_LAYERS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Llama,
    /// Only as the decoder of a thinker.
    Qwen2,
    Qwen3,
    Qwen3Moe,
    Qwen35,
    Qwen35Moe,
    Gemma3,
    Gemma4,
    Gemma4Unified,
}

#[derive(Clone, Debug)]
pub struct Config {
    pub family: Family,
    pub width: usize,
    pub(super) epsilon: f32,
    pub(super) activation: Activation,
    pub(super) has_attention_bias: bool,
    pub(super) has_mlp_bias: bool,
    pub(super) is_tied: bool,
    pub(super) softcap: Option<f32>,
    /// The width of the embedding that each layer has of its own, or 0.
    pub(super) layer_input: usize,
    pub(super) ropes: Vec<Rope>,
    pub(super) layers: Vec<LayerShape>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct LayerShape {
    pub mixer: MixerShape,
    /// The width of its dense or shared MLP, or 0.
    pub inner: usize,
    pub experts: Option<ExpertsShape>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum MixerShape {
    Attention(AttentionShape),
    Delta(DeltaShape),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct AttentionShape {
    pub heads: Heads,
    pub head_width: usize,
    pub scale: f32,
    pub window: Option<usize>,
    pub rope: usize,
    pub has_keys_as_values: bool,
    /// The earlier layer whose keys and values it uses.
    pub borrows: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct DeltaShape {
    pub heads: Heads,
    pub key_width: usize,
    pub value_width: usize,
    pub taps: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ExpertsShape {
    pub count: usize,
    pub chosen: usize,
    pub inner: usize,
    pub is_normalised: bool,
}

/// A JSON object, in which null is the same as absent.
#[derive(Clone, Default)]
pub(super) struct Settings(Map<String, Value>);

impl Settings {
    pub fn of<'a>(layers: impl IntoIterator<Item = &'a Value>) -> Self {
        let members = layers.into_iter().filter_map(Value::as_object).flatten().filter(|(_, value)| !value.is_null());
        Self(members.map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    pub fn get(&self, key: &str) -> &Value {
        self.0.get(key).unwrap_or(&Value::Null)
    }

    fn read<T>(&self, key: &str, default: Option<T>, kind: &str, read: impl Fn(&Value) -> Option<T>) -> Result<T> {
        self.0
            .get(key)
            .map_or(default, read)
            .ok_or_else(|| Fault::Broken(format!("`{key}` in config.json must be {kind}")))
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key).as_str()
    }

    pub fn flag(&self, key: &str, default: bool) -> Result<bool> {
        self.read(key, Some(default), "true or false", Value::as_bool)
    }

    pub fn number(&self, key: &str, default: f64) -> Result<f64> {
        self.read(key, Some(default), "a number above 0", |value| value.as_f64().filter(|number| *number > 0.0))
    }

    /// It may be 0, as it is when absent.
    pub fn count(&self, key: &str) -> Result<usize> {
        self.read(key, Some(0), "a whole number", |value| {
            Some(value.as_u64().filter(|count| *count <= MAX_SIZE)? as usize)
        })
    }

    pub fn size(&self, key: &str) -> Result<usize> {
        let size = self.count(key)?;
        require!(size > 0, "config.json must give `{key}`, above 0");
        Ok(size)
    }

    fn size_or(&self, key: &str, default: usize) -> Result<usize> {
        if self.has(key) { self.size(key) } else { Ok(default) }
    }

    fn heads(&self, many: &str, keys: &str) -> Result<Heads> {
        let heads = Heads { many: self.size(many)?, keys: self.size_or(keys, self.size(many)?)? };
        require!(heads.many.is_multiple_of(heads.keys), "`{many}` in config.json must be a multiple of `{keys}`");
        Ok(heads)
    }
}

impl Family {
    pub(super) fn is_gemma(self) -> bool {
        self == Self::Gemma3 || self.is_gemma4()
    }

    pub(super) fn is_gemma4(self) -> bool {
        matches!(self, Self::Gemma4 | Self::Gemma4Unified)
    }

    pub(super) fn is_qwen35(self) -> bool {
        matches!(self, Self::Qwen35 | Self::Qwen35Moe)
    }

    /// What is added to a norm's stored weight.
    pub fn norm_offset(self) -> f32 {
        f32::from(self == Self::Gemma3 || self.is_qwen35())
    }

    fn defaults(self) -> [Value; 2] {
        let sizes = |width, inner, layers, heads| json!({"hidden_size": width, "intermediate_size": inner, "num_hidden_layers": layers, "num_attention_heads": heads});
        let qwen35 = |key_heads| {
            json!({"num_key_value_heads": key_heads, "head_dim": 256, "partial_rotary_factor": 0.25, "full_attention_interval": 4,
                "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_key_heads": 16,
                "linear_num_value_heads": 32, "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512,
                "num_experts_per_tok": 8, "num_experts": 256})
        };
        let gemma = |window, layer_input| {
            json!({"num_key_value_heads": 4, "head_dim": 256, "global_head_dim": 512, "query_pre_attn_scalar": 256,
                "sliding_window": window, "sliding_window_pattern": 6, "tie_word_embeddings": true,
                "hidden_activation": "gelu_pytorch_tanh", "hidden_size_per_layer_input": layer_input})
        };
        match self {
            Self::Llama => [sizes(4096, 11008, 32, 32), Value::Null],
            Self::Qwen2 => [
                sizes(3584, 18944, 28, 28),
                json!({"num_key_value_heads": 4, "rope_theta": 1e6, "sliding_window": 32768, "max_window_layers": 28}),
            ],
            Self::Qwen3 => [
                sizes(4096, 22016, 32, 32),
                json!({"num_key_value_heads": 32, "head_dim": 128, "sliding_window": 4096, "max_window_layers": 28}),
            ],
            Self::Qwen3Moe => [
                sizes(2048, 6144, 24, 32),
                json!({"num_key_value_heads": 4, "sliding_window": 4096, "decoder_sparse_step": 1, "moe_intermediate_size": 768,
                    "num_experts_per_tok": 8, "num_experts": 128}),
            ],
            Self::Qwen35 => [sizes(4096, 12288, 32, 16), qwen35(4)],
            Self::Qwen35Moe => [sizes(2048, 0, 40, 16), qwen35(2)],
            Self::Gemma3 => [sizes(2304, 9216, 26, 8), gemma(4096, 0)],
            Self::Gemma4 => [sizes(2304, 9216, 30, 8), gemma(512, 256)],
            Self::Gemma4Unified => [sizes(2304, 9216, 30, 8), gemma(1024, 0)],
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Full,
    Sliding,
    Linear,
}

struct Reading {
    family: Family,
    settings: Settings,
    kinds: Vec<Kind>,
    ropes: Vec<Rope>,
}

impl Config {
    /// Of a layer's attention, if it has that.
    pub fn head_width(&self, layer: usize) -> Option<usize> {
        if let MixerShape::Attention(shape) = self.layers.get(layer)?.mixer { Some(shape.head_width) } else { None }
    }

    /// Of a multimodal model, only the text's part is read.
    pub fn parse(family: Family, file: &Value) -> Result<Self> {
        let text = file.get("text_config").filter(|text| text.is_object()).unwrap_or(file);
        let outer = json!({"tie_word_embeddings": file.get("tie_word_embeddings")});
        let settings = Settings::of(family.defaults().iter().chain([text, &outer]));
        let is_bidirectional = [json!(true), json!("all")].contains(settings.get("use_bidirectional_attention"));
        let lacks = [
            (Settings::of([file, text]).has("quantization_config"), "quantised weights"),
            (settings.has("attn_logit_softcapping"), "a cap on attention's logits"),
            (is_bidirectional, "Gemma's bidirectional attention"),
        ];
        if let Some((_, feature)) = lacks.iter().find(|(has, _)| *has) {
            return Err(Fault::Unsupported(format!("this release cannot run a model with {feature}")));
        }
        let mut reading = Reading { family, kinds: kinds(family, &settings)?, settings, ropes: Vec::new() };
        let layers = (0..reading.kinds.len()).map(|index| reading.layer(index)).collect::<Result<_>>()?;
        let Reading { settings, ropes, .. } = reading;
        let softcap = family.is_gemma() && settings.has("final_logit_softcapping");
        Ok(Self {
            family,
            width: settings.size("hidden_size")?,
            epsilon: settings.number("rms_norm_eps", 1e-6)? as f32,
            activation: Activation::named(
                settings.text(if family.is_gemma() { "hidden_activation" } else { "hidden_act" }).unwrap_or("silu"),
            )?,
            has_attention_bias: family == Family::Qwen2 || settings.flag("attention_bias", false)?,
            has_mlp_bias: family == Family::Llama && settings.flag("mlp_bias", false)?,
            is_tied: settings.flag("tie_word_embeddings", false)?,
            softcap: softcap.then_some(settings.number("final_logit_softcapping", 1.0)? as f32),
            layer_input: if family == Family::Gemma4 { settings.count("hidden_size_per_layer_input")? } else { 0 },
            ropes,
            layers,
        })
    }
}

fn kinds(family: Family, settings: &Settings) -> Result<Vec<Kind>> {
    let count = settings.size("num_hidden_layers")?;
    require!(count <= MAX_LAYERS, "config.json has more than {MAX_LAYERS} layers");
    let slides = matches!(family, Family::Qwen2 | Family::Qwen3 | Family::Qwen3Moe)
        && settings.flag("use_sliding_window", false)?;
    let listed = settings.get("layer_types").as_array().filter(|_| !matches!(family, Family::Llama | Family::Qwen3Moe));
    let kind = |index: usize| {
        let is_every = |key| Ok::<_, Fault>((index + 1).is_multiple_of(settings.size(key)?));
        Ok(match listed.map(|listed| listed.get(index).and_then(Value::as_str)) {
            _ if family.is_gemma4() && index + 1 == count => Kind::Full,
            Some(Some("full_attention")) => Kind::Full,
            Some(Some("sliding_attention")) if family.is_gemma() || slides => Kind::Sliding,
            Some(Some("linear_attention")) if family.is_qwen35() => Kind::Linear,
            Some(_) => {
                return Err(Fault::Broken(format!(
                    "`layer_types` in config.json gives layer {index} no type that its family has"
                )));
            }
            None if family.is_gemma() && !is_every("sliding_window_pattern")? => Kind::Sliding,
            None if family.is_qwen35() && !is_every("full_attention_interval")? => Kind::Linear,
            None if slides && (family == Family::Qwen3Moe || index >= settings.count("max_window_layers")?) => {
                Kind::Sliding
            }
            None => Kind::Full,
        })
    };
    (0..count).map(kind).collect()
}

impl Reading {
    fn layer(&mut self, index: usize) -> Result<LayerShape> {
        let mixer = match self.kinds[index] {
            Kind::Linear => MixerShape::Delta(DeltaShape {
                heads: self.settings.heads("linear_num_value_heads", "linear_num_key_heads")?,
                key_width: self.settings.size("linear_key_head_dim")?,
                value_width: self.settings.size("linear_value_head_dim")?,
                taps: self.settings.size("linear_conv_kernel_dim")?,
            }),
            _ => MixerShape::Attention(self.attention(index)?),
        };
        let settings = &self.settings;
        let experts = |chosen, is_normalised| {
            let (count, chosen) =
                (settings.size_or("num_local_experts", settings.count("num_experts")?)?, settings.size(chosen)?);
            require!(chosen <= count, "config.json chooses more experts than it has");
            Ok(Some(ExpertsShape { count, chosen, inner: settings.size("moe_intermediate_size")?, is_normalised }))
        };
        let is_listed_dense =
            settings.get("mlp_only_layers").as_array().is_some_and(|layers| layers.contains(&json!(index)));
        let is_doubled = matches!(mixer, MixerShape::Attention(shape) if shape.borrows.is_some())
            && settings.flag("use_double_wide_mlp", false)?;
        let dense = || Ok::<_, Fault>(settings.size("intermediate_size")? << u8::from(is_doubled));
        let (inner, experts) = match self.family {
            Family::Qwen3Moe
                if !is_listed_dense && (index + 1).is_multiple_of(settings.size("decoder_sparse_step")?) =>
            {
                (0, experts("num_experts_per_tok", settings.flag("norm_topk_prob", false)?)?)
            }
            Family::Qwen35Moe => {
                (settings.size("shared_expert_intermediate_size")?, experts("num_experts_per_tok", true)?)
            }
            Family::Gemma4 if settings.flag("enable_moe_block", false)? => (dense()?, experts("top_k_experts", true)?),
            _ => (dense()?, None),
        };
        Ok(LayerShape { mixer, inner, experts })
    }

    /// The settings of one layer. Gemma 4's full layers have heads of their own.
    fn of_layer(&self, index: usize) -> Result<Settings> {
        let all = &self.settings;
        let own = match all.get("per_layer_config").as_object() {
            _ if !self.family.is_gemma4() => Value::Null,
            Some(layers) => {
                layers.iter().find(|(key, _)| key.parse() == Ok(index)).map(|(_, own)| own.clone()).unwrap_or_default()
            }
            None if self.kinds[index] == Kind::Full => {
                let key_heads = all.flag("attention_k_eq_v", false)?.then(|| all.get("num_global_key_value_heads"));
                json!({"head_dim": all.get("global_head_dim"), "num_key_value_heads": key_heads})
            }
            None => Value::Null,
        };
        Ok(Settings(all.0.clone().into_iter().chain(Settings::of([&own]).0).collect()))
    }

    fn attention(&mut self, index: usize) -> Result<AttentionShape> {
        let (settings, family, kind) = (self.of_layer(index)?, self.family, self.kinds[index]);
        let heads = settings.heads("num_attention_heads", "num_key_value_heads")?;
        let head_width = settings.size_or("head_dim", settings.size("hidden_size")? / heads.many)?;
        let rope = rope(family, kind, &settings, head_width)?;
        if !self.ropes.contains(&rope) {
            self.ropes.push(rope.clone());
        }
        let lenders = self.kinds.len().saturating_sub(if family.is_gemma4() {
            settings.count("num_kv_shared_layers")?
        } else {
            0
        });
        let borrows = self.kinds[..lenders].iter().rposition(|other| *other == kind).filter(|_| index >= lenders);
        require!(
            index < lenders || borrows.is_some(),
            "in config.json, layer {index} has no earlier one whose keys it could share"
        );
        let scale = match family {
            Family::Gemma3 => settings.number("query_pre_attn_scalar", 1.0)?,
            _ if family.is_gemma4() => 1.0,
            _ => head_width as f64,
        };
        Ok(AttentionShape {
            heads,
            head_width,
            scale: scale.powf(-0.5) as f32,
            window: (kind == Kind::Sliding).then(|| settings.size("sliding_window")).transpose()?,
            rope: self.ropes.iter().position(|other| *other == rope).expect("it was put there"),
            has_keys_as_values: family.is_gemma4() && kind == Kind::Full && settings.flag("attention_k_eq_v", false)?,
            borrows,
        })
    }
}

/// Both the older keys and the newer `rope_parameters` are in use.
fn rope(family: Family, kind: Kind, settings: &Settings, head_width: usize) -> Result<Rope> {
    let (parameters, scaling) = (settings.get("rope_parameters"), settings.get("rope_scaling"));
    let older = json!({"rope_theta": settings.get("rope_theta"), "original_max_position_embeddings": settings.get("max_position_embeddings")});
    let (layers, theta) = match (family.is_gemma(), kind) {
        (false, _) => ([&older, if scaling.is_object() { scaling } else { parameters }, &Value::Null], 1e4),
        (true, Kind::Sliding) => (
            [
                &json!({"rope_theta": settings.get("rope_local_base_freq")}),
                &parameters["sliding_attention"],
                &Value::Null,
            ],
            1e4,
        ),
        _ if family.is_gemma4() && parameters.is_null() => {
            ([&json!({"rope_type": "proportional", "partial_rotary_factor": 0.25}), &Value::Null, &Value::Null], 1e6)
        }
        _ => ([&older, &parameters["full_attention"], scaling], 1e6),
    };
    let part = if family.is_qwen35() { settings.number("partial_rotary_factor", 1.0)? } else { 1.0 };
    Rope::new(&Settings::of(layers), head_width, theta, part)
}

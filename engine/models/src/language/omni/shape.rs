//! From a `config.json` to the shapes of the thinker. Defaults are those of Transformers.

use serde_json::{Value, json};

use crate::{
    Activation, Fault, Result,
    language::{
        Config, Family,
        config::{MixerShape, Settings},
    },
    require,
};

#[derive(Clone, Debug)]
pub struct Shape {
    pub(super) text: Config,
    /// For each pair of channels that turns: whether by time, row or column.
    pub(super) axes: Vec<usize>,
    pub vision: VisionShape,
    pub audio: AudioShape,
    pub(super) positions_a_second: usize,
    pub(super) chunk_seconds: f64,
    pub(super) video_token: u32,
    /// Those before and after the sound.
    pub(super) audio_marks: [u32; 2],
}

#[derive(Clone, Copy, Debug)]
pub(super) struct EncoderShape {
    pub width: usize,
    pub inner: usize,
    pub heads: usize,
    pub layers: usize,
    pub activation: Activation,
}

#[derive(Clone, Debug)]
pub struct VisionShape {
    pub(super) encoder: EncoderShape,
    /// The side of a patch, in pixels, and its depth in frames.
    pub patch: usize,
    pub frames: usize,
    /// The side of a token, in patches.
    pub merge: usize,
    /// The side of a window of attention, in tokens.
    pub(super) window: usize,
    /// The layers that see the whole picture.
    pub(super) full: Vec<usize>,
    pub(super) theta: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct AudioShape {
    pub(super) encoder: EncoderShape,
    pub bins: usize,
    /// Frames of the spectrogram that attend to one another.
    pub(super) chunk: usize,
}

fn numbers(value: &Value, key: &str) -> Result<Vec<usize>> {
    serde_json::from_value(value.clone())
        .map_err(|_| Fault::Broken(format!("`{key}` in config.json must be a list of whole numbers")))
}

impl EncoderShape {
    fn parse(settings: &Settings, [width, inner, heads, layers, activation]: [&str; 5]) -> Result<Self> {
        let shape = Self {
            width: settings.size(width)?,
            inner: settings.size(inner)?,
            heads: settings.size(heads)?,
            layers: settings.size(layers)?,
            activation: Activation::named(settings.text(activation).unwrap_or_default())?,
        };
        require!(
            shape.width.is_multiple_of(shape.heads) && shape.width.is_multiple_of(2) && shape.width > 2,
            "`{width}` in config.json must be even, above 2, and a multiple of `{heads}`"
        );
        Ok(shape)
    }
}

impl VisionShape {
    fn parse(file: &Value) -> Result<Self> {
        let defaults = json!({"depth": 32, "hidden_size": 3584, "hidden_act": "silu", "intermediate_size": 3420, "num_heads": 16, "patch_size": 14,
            "spatial_merge_size": 2, "temporal_patch_size": 2, "window_size": 112, "fullatt_block_indexes": [7, 15, 23, 31]});
        let settings = Settings::of([&defaults, file, &file["rope_parameters"]]);
        let (patch, merge) = (settings.size("patch_size")?, settings.size("spatial_merge_size")?);
        let shape = Self {
            encoder: EncoderShape::parse(
                &settings,
                ["hidden_size", "intermediate_size", "num_heads", "depth", "hidden_act"],
            )?,
            patch,
            frames: settings.size("temporal_patch_size")?,
            merge,
            window: settings.size("window_size")? / merge / patch,
            full: numbers(settings.get("fullatt_block_indexes"), "fullatt_block_indexes")?,
            theta: settings.number("rope_theta", 1e4)?,
        };
        require!(
            shape.window > 0 && patch * merge <= 448 && shape.frames <= 16,
            "the patches and windows in config.json do not fit a clip"
        );
        require!(
            (shape.encoder.width / shape.encoder.heads).is_multiple_of(4),
            "a head of the vision encoder needs a multiple of 4 channels"
        );
        Ok(shape)
    }
}

impl AudioShape {
    fn parse(file: &Value) -> Result<Self> {
        let defaults = json!({"num_mel_bins": 128, "encoder_layers": 32, "encoder_attention_heads": 20, "encoder_ffn_dim": 5120, "d_model": 1280,
            "activation_function": "gelu", "n_window": 100});
        let settings = Settings::of([&defaults, file]);
        let keys = ["d_model", "encoder_ffn_dim", "encoder_attention_heads", "encoder_layers", "activation_function"];
        Ok(Self {
            encoder: EncoderShape::parse(&settings, keys)?,
            bins: settings.size("num_mel_bins")?,
            chunk: 2 * settings.size("n_window")?,
        })
    }
}

impl Shape {
    pub fn parse(file: &Value) -> Result<Self> {
        let thinker = &file["thinker_config"];
        require!(thinker.is_object(), "config.json has no `thinker_config`");
        let defaults = json!({"video_token_index": 151656, "audio_start_token_id": 151647, "audio_end_token_id": 151648, "position_id_per_seconds": 25});
        let (settings, text) = (Settings::of([&defaults, thinker]), Config::parse(Family::Qwen2, thinker)?);
        let slides = text
            .layers
            .iter()
            .any(|layer| matches!(layer.mixer, MixerShape::Attention(shape) if shape.window.is_some()));
        if slides || Settings::of([file]).has("quantization_config") {
            return Err(Fault::Unsupported(
                "this release cannot run a thinker with quantised weights or a sliding window".into(),
            ));
        }
        let rotary = Settings::of([
            &json!({"mrope_section": [16, 24, 24]}),
            &thinker["text_config"]["rope_parameters"],
            &thinker["text_config"]["rope_scaling"],
        ]);
        let sections = numbers(rotary.get("mrope_section"), "mrope_section")?;
        let pairs = text.ropes[0].channels() / 2;
        require!(
            sections.iter().try_fold(0, |sum: usize, section| sum.checked_add(*section)) == Some(pairs),
            "`mrope_section` in config.json must add up to {pairs}"
        );
        let token = |key| Ok::<_, Fault>(settings.count(key)? as u32);
        Ok(Self {
            axes: sections
                .iter()
                .enumerate()
                .flat_map(|(index, pairs)| std::iter::repeat_n(index % 3, *pairs))
                .collect(),
            text,
            vision: VisionShape::parse(&thinker["vision_config"])?,
            audio: AudioShape::parse(&thinker["audio_config"])?,
            positions_a_second: settings.size("position_id_per_seconds")?,
            chunk_seconds: settings.number("seconds_per_chunk", 2.0)?,
            video_token: token("video_token_index")?,
            audio_marks: [token("audio_start_token_id")?, token("audio_end_token_id")?],
        })
    }
}

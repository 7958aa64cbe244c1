//! The Vision Transformer, and those that differ from it only at their ends: CLIP, DINOv2, VideoMAE and the
//! Audio Spectrogram Transformer.

use serde::Deserialize;

use super::{
    Architecture, Loader, Outlet, Pool, Sides,
    block::{Block, Plan},
    loader::{EPSILON, check_table},
};
use crate::{Activation, Fault, Filter, Gather, Geometry, Input, Norm, Ops, Result, require};

const TIMM_EPSILON: f32 = 1e-6;
const TIMM_HEAD_WIDTH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Vit,
    Clip,
    Dinov2,
    VideoMae,
    Ast,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
pub(super) struct Config {
    hidden_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: Option<usize>,
    intermediate_size: usize,
    hidden_act: String,
    pub layer_norm_eps: f32,
    image_size: Sides,
    patch_size: Sides,
    qkv_bias: bool,
    // DINOv2's.
    mlp_ratio: f64,
    use_swiglu_ffn: bool,
    num_register_tokens: usize,
    // VideoMAE's.
    pub num_frames: usize,
    tubelet_size: usize,
    pub use_mean_pooling: bool,
    // The Audio Spectrogram Transformer's.
    frequency_stride: usize,
    time_stride: usize,
    num_mel_bins: usize,
    max_length: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            hidden_size: 768,
            num_hidden_layers: 12,
            num_attention_heads: None,
            intermediate_size: 3072,
            hidden_act: "gelu".into(),
            layer_norm_eps: 1e-12,
            image_size: Sides::Square(224),
            patch_size: Sides::Square(16),
            qkv_bias: true,
            mlp_ratio: 4.0,
            use_swiglu_ffn: false,
            num_register_tokens: 0,
            num_frames: 16,
            tubelet_size: 2,
            use_mean_pooling: true,
            frequency_stride: 10,
            time_stride: 10,
            num_mel_bins: 128,
            max_length: 1024,
        }
    }
}

pub(super) struct Vit<O: Ops> {
    /// Puts the frames of a tubelet side by side, as channels.
    tubelets: Option<O::Order>,
    stem: Stem<O>,
    norm_before: Option<Norm<O>>,
    heads: usize,
    blocks: Vec<Block<O>>,
    /// If the head reads only the first token, the last block computes no other.
    is_first_enough: bool,
    norm: Option<Norm<O>>,
}

struct Stem<O: Ops> {
    patches: O::Conv,
    /// The position embeddings, with the class tokens added to the first.
    positions: O::Vector,
    tokens: usize,
    lead: usize,
}

impl<O: Ops> Stem<O> {
    fn new(loader: &Loader<O>, patches: &Filter, mut positions: Vec<f32>, leading: &[f32]) -> Result<Self> {
        let width = patches.geometry.outputs;
        positions.iter_mut().zip(leading).for_each(|(position, class)| *position += class);
        Ok(Self {
            patches: loader.ops.prepare_conv(patches)?,
            tokens: positions.len() / width,
            lead: leading.len() / width,
            positions: loader.ops.prepare_vector(positions, width)?,
        })
    }

    fn of_transformers(loader: &Loader<O>, kind: Kind, config: &Config, input: &mut Input) -> Result<Self> {
        let name =
            if kind == Kind::Clip { "embeddings.patch_embedding" } else { "embeddings.patch_embeddings.projection" };
        let (width, size, tensors) = (config.hidden_size, input.form.size(), &loader.tensors);
        let mut geometry = Geometry::patches(loader.channels(name, input), width, config.patch_size.get()?);
        let (stated, key) = match kind {
            Kind::Ast => ([config.num_mel_bins, config.max_length], "[`num_mel_bins`, `max_length`]"),
            _ => (config.image_size.get()?, "`image_size`"),
        };
        require!(
            kind == Kind::Dinov2 || stated == size,
            "the input is resized to {size:?}, but {key} in config.json is {stated:?}; make them equal"
        );
        if kind == Kind::Ast {
            geometry.stride = Sides::Both([config.frequency_stride, config.time_stride]).get()?;
        }
        let grid = geometry.output_size(size);
        if kind == Kind::VideoMae {
            return Self::of_tubelets(loader, name, config, geometry, grid[0] * grid[1], input.form.frames());
        }
        let patches = Filter::conv(tensors, name, geometry, kind != Kind::Clip)?;
        let token = |name| loader.values(&format!("embeddings.{name}"), &[1, 1, width]);
        let table = |tokens| loader.values("embeddings.position_embeddings", &[1, tokens, width]);
        let (leading, positions) = match kind {
            Kind::Clip => (
                loader.values("embeddings.class_embedding", &[width])?,
                loader.values("embeddings.position_embedding.weight", &[1 + grid[0] * grid[1], width])?,
            ),
            Kind::Ast => ([token("cls_token")?, token("distillation_token")?].concat(), table(2 + grid[0] * grid[1])?),
            Kind::Dinov2 => {
                let side = geometry.output_size(stated)[0];
                check_table(&[grid[0], grid[1], width])?;
                (
                    token("cls_token")?,
                    stretched(&table(side.saturating_mul(side).saturating_add(1))?, side, grid, width)?,
                )
            }
            _ => (token("cls_token")?, table(1 + grid[0] * grid[1])?),
        };
        Self::new(loader, &patches, positions, &leading)
    }

    fn of_tubelets(
        loader: &Loader<O>,
        name: &str,
        config: &Config,
        geometry: Geometry,
        patches: usize,
        frames: usize,
    ) -> Result<Self> {
        let (depth, width, [rows, columns]) = (config.tubelet_size, geometry.outputs, geometry.kernel);
        require!(
            frames == config.num_frames && depth > 0 && frames.is_multiple_of(depth),
            "it is given {frames} frames, which must be `num_frames` in config.json, and a multiple of its `tubelet_size`"
        );
        let (geometry, shape) = (Geometry { inputs: 3 * depth, ..geometry }, [width, 3, depth, rows, columns]);
        let filter =
            Filter::shaped(&loader.tensors, format!("{name}.weight"), Some(format!("{name}.bias")), geometry, &shape)?;
        // It is stored by channel and then by frame, and a gathered pixel is the other way round.
        let filter = filter.then(move |mut dense| {
            for inputs in dense.weights.chunks_exact_mut(3 * depth) {
                let stored = inputs.to_vec();
                inputs.iter_mut().enumerate().for_each(|(at, weight)| *weight = stored[at % 3 * depth + at / 3]);
            }
            Ok(dense)
        });
        let tokens = patches * frames / depth;
        check_table(&[tokens, width])?;
        let paces =
            Vec::from_iter((0..width).map(|channel| 10_000_f64.powf(-((channel / 2 * 2) as f64) / width as f64)));
        let wave = |at: usize| {
            let angle = (at / width) as f64 * paces[at % width];
            (if (at % width).is_multiple_of(2) { angle.sin() } else { angle.cos() }) as f32
        };
        Self::new(loader, &filter, (0..tokens * width).map(wave).collect(), &[])
    }

    fn of_timm(loader: &Loader<O>, input: &mut Input) -> Result<Self> {
        let name = "patch_embed.proj";
        let (width, kernel) = (loader.side(name, 0)?, [loader.side(name, 2)?, loader.side(name, 3)?]);
        let geometry = Geometry::patches(loader.channels(name, input), width, kernel);
        let patches = Filter::conv(&loader.tensors, name, geometry, loader.tensors.has("patch_embed.proj.bias"))?;
        let tokens = 1 + geometry.output_size(input.form.size()).iter().product::<usize>();
        Self::new(
            loader,
            &patches,
            loader.values("pos_embed", &[1, tokens, width])?,
            &loader.values("cls_token", &[1, 1, width])?,
        )
    }
}

/// A class token's position and a square of others, with the square brought to `grid` by PyTorch's bicubic method.
fn stretched(table: &[f32], side: usize, grid: [usize; 2], width: usize) -> Result<Vec<f32>> {
    const SHARPNESS: f32 = -0.75;
    require!(side > 0, "`image_size` in config.json is less than its `patch_size`");
    let taps = |index: usize, count: usize| {
        let position = (index as f32 + 0.5) * side as f32 / count as f32 - 0.5;
        [-1.0, 0.0, 1.0, 2.0].map(|step| {
            let (at, far) = (position.floor() + step, (position.floor() + step - position).abs());
            let weight = match far <= 1.0 {
                true => ((SHARPNESS + 2.0) * far - SHARPNESS - 3.0) * far * far + 1.0,
                false => SHARPNESS * (((far - 5.0) * far + 8.0) * far - 4.0),
            };
            ((at as usize).min(side - 1), weight)
        })
    };
    let mut out = table[..width].to_vec();
    out.resize((1 + grid[0] * grid[1]) * width, 0.0);
    for (patch, out) in out[width..].chunks_exact_mut(width).enumerate() {
        for (row, down) in taps(patch / grid[1], grid[0]) {
            for (column, across) in taps(patch % grid[1], grid[1]) {
                out.iter_mut()
                    .zip(&table[(1 + row * side + column) * width..])
                    .for_each(|(sum, value)| *sum += down * across * value);
            }
        }
    }
    Ok(out)
}

impl<O: Ops> Vit<O> {
    pub fn load(
        loader: &Loader<O>,
        kind: Kind,
        config: &Config,
        architecture: &Architecture,
        input: &mut Input,
    ) -> Result<(Self, Outlet)> {
        let (tensors, activation) = (&loader.tensors, Activation::named(&config.hidden_act)?);
        if config.use_swiglu_ffn || config.num_register_tokens > 0 {
            return Err(Fault::Unsupported("this release runs DINOv2 without SwiGLU or registers".into()));
        }
        let is_timm = kind == Kind::Vit && tensors.has("patch_embed.proj.weight");
        let (stem, plan, depth, [before, after]) = if is_timm {
            let (width, has) = (loader.side("patch_embed.proj", 0)?, |name| {
                Some(name).filter(|name| tensors.has(&format!("{name}.weight")))
            });
            let plan = Plan {
                width,
                wide: loader.side("blocks.0.mlp.fc1", 0)?,
                heads: config.num_attention_heads.unwrap_or(width / TIMM_HEAD_WIDTH),
                // Those that were CLIP's have a norm ahead of their blocks, and keep its epsilon.
                epsilon: has("norm_pre").map_or(TIMM_EPSILON, |_| EPSILON),
                activation,
                is_biased: None,
                scales: tensors.has("blocks.0.ls1.gamma").then_some(["ls1.gamma", "ls2.gamma"]),
            };
            (
                Stem::of_timm(loader, input)?,
                plan,
                loader.count(|index| format!("blocks.{index}.norm1")),
                ["norm_pre", "norm"].map(has),
            )
        } else {
            let plan = Plan {
                width: config.hidden_size,
                wide: if kind == Kind::Dinov2 {
                    (config.hidden_size as f64 * config.mlp_ratio) as usize
                } else {
                    config.intermediate_size
                },
                heads: config.num_attention_heads.unwrap_or(12),
                epsilon: config.layer_norm_eps,
                activation,
                is_biased: (kind != Kind::VideoMae).then_some(config.qkv_bias),
                scales: (kind == Kind::Dinov2).then_some(["layer_scale1.lambda1", "layer_scale2.lambda1"]),
            };
            let norms = match kind {
                Kind::Clip => [Some("pre_layrnorm"), None],
                Kind::VideoMae if config.use_mean_pooling => [None, None],
                _ => [None, Some("layernorm")],
            };
            (Stem::of_transformers(loader, kind, config, input)?, plan, config.num_hidden_layers, norms)
        };

        let stack = ["encoder.layers.", "layers.", "blocks."]
            .into_iter()
            .find(|stack| tensors.has_any(stack))
            .unwrap_or("encoder.layer.");
        let norm = |name: Option<&str>| name.map(|name| loader.norm(name, plan.width, plan.epsilon)).transpose();
        let (size @ [rows, columns], frames) = (input.form.size(), config.tubelet_size);
        let tubelets = (kind == Kind::VideoMae && frames > 1).then(|| {
            let unit = frames * rows * columns;
            let sources = (0..unit).map(|at| (at % frames * rows * columns + at / frames) as u32).collect();
            loader.ops.prepare_gather(Gather { unit, sources, merged: frames, size })
        });
        // CLIP's last norm is for its class token alone.
        let is_closed = kind == Kind::Clip && architecture.pool == Pool::ClassToken;
        (kind == Kind::Clip).then(|| tensors.ignore_all("post_layernorm."));
        let outlet = Outlet {
            width: plan.width,
            lead: stem.lead,
            norm: is_closed.then(|| ("post_layernorm".into(), plan.epsilon)),
        };
        let vit = Self {
            tubelets: tubelets.transpose()?,
            norm_before: norm(before)?,
            heads: plan.heads,
            blocks: (0..depth)
                .map(|index| Block::load(loader, &format!("{stack}{index}"), plan))
                .collect::<Result<_>>()?,
            is_first_enough: matches!((architecture.pool, stem.lead), (Pool::FirstToken, _) | (Pool::ClassToken, 1)),
            norm: norm(after)?,
            stem,
        };
        Ok((vit, outlet))
    }

    pub fn run(&self, ops: &O, pixels: O::Map) -> Result<O::Map> {
        let Stem { patches, positions, tokens, lead } = &self.stem;
        let normed =
            |x: O::Map, norm: &Option<Norm<O>>| if let Some(norm) = norm { ops.layer_norm(&x, norm) } else { Ok(x) };
        let pixels = if let Some(order) = &self.tubelets { ops.gather(&pixels, order)? } else { pixels };
        let patches = ops.conv(&pixels, patches, None, Activation::Identity)?;
        let mut x = normed(ops.tokens(&patches, positions, *tokens, *lead)?, &self.norm_before)?;
        for (index, block) in self.blocks.iter().enumerate() {
            let qkv = block.qkv(ops, &ops.layer_norm(&x, &block.norm_before)?)?;
            let is_cut = self.is_first_enough && index + 1 == self.blocks.len();
            if is_cut {
                x = ops.mean(&x, 0..1)?;
            }
            x = block.finish(ops, &ops.attention(&qkv, self.heads, if is_cut { 1 } else { *tokens }, None)?, &x)?;
        }
        normed(x, &self.norm)
    }
}

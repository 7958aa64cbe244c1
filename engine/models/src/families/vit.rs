//! The Vision Transformer.

use serde::Deserialize;

use super::{Loader, Sides};
use crate::{Activation, Filter, Geometry, Norm, Ops, Result, require};

#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
pub(super) struct Config {
    hidden_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    intermediate_size: usize,
    hidden_act: String,
    layer_norm_eps: f32,
    image_size: Sides,
    patch_size: Sides,
    qkv_bias: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            hidden_size: 768,
            num_hidden_layers: 12,
            num_attention_heads: 12,
            intermediate_size: 3072,
            hidden_act: "gelu".into(),
            layer_norm_eps: 1e-12,
            image_size: Sides::Square(224),
            patch_size: Sides::Square(16),
            qkv_bias: true,
        }
    }
}

impl Config {
    pub fn width(&self) -> usize {
        self.hidden_size
    }
}

pub(super) struct Vit<O: Ops> {
    patches: O::Conv,
    /// The position embeddings, with the class token added to the first.
    positions: O::Vector,
    tokens: usize,
    heads: usize,
    blocks: Vec<Block<O>>,
    activation: Activation,
    norm: Norm<O>,
}

struct Block<O: Ops> {
    norm_before: Norm<O>,
    qkv: O::Conv,
    projection: O::Conv,
    norm_after: Norm<O>,
    up: O::Conv,
    down: O::Conv,
}

impl<O: Ops> Vit<O> {
    pub fn load(loader: &Loader<O>, config: &Config, input_size: [usize; 2]) -> Result<Self> {
        let (width, heads, size) = (config.hidden_size, config.num_attention_heads, config.image_size.get()?);
        require!(
            size == input_size,
            "the input is resized to {input_size:?}, but `image_size` in config.json is {size:?}; make them equal"
        );
        require!(
            heads > 0 && width.is_multiple_of(heads),
            "`hidden_size` in config.json must be a multiple of `num_attention_heads`"
        );

        let geometry = Geometry::patches(3, width, config.patch_size.get()?);
        let tokens = 1 + geometry.output_size(size).iter().product::<usize>();
        let Loader { ops, tensors } = loader;
        let patches = Filter::conv(tensors, "vit.embeddings.patch_embeddings.projection", geometry, true)?;
        let mut positions = tensors.take("vit.embeddings.position_embeddings".into(), &[1, tokens, width])?.read()?;
        let class_token = tensors.take("vit.embeddings.cls_token".into(), &[1, 1, width])?.read()?;
        positions.iter_mut().zip(class_token).for_each(|(position, class)| *position += class);

        Ok(Self {
            patches: ops.prepare_conv(&patches)?,
            positions: ops.prepare_vector(positions, width)?,
            tokens,
            heads,
            blocks: (0..config.num_hidden_layers)
                .map(|index| Block::load(loader, config, index))
                .collect::<Result<_>>()?,
            activation: Activation::named(&config.hidden_act)?,
            norm: loader.norm("vit.layernorm", width, config.layer_norm_eps)?,
        })
    }

    pub fn features(&self, ops: &O, pixels: O::Map) -> Result<O::Map> {
        let mut x = ops.tokens(&ops.conv(&pixels, &self.patches, None, Activation::Identity)?, &self.positions)?;
        for (index, block) in self.blocks.iter().enumerate() {
            let qkv = ops.conv(&ops.layer_norm(&x, &block.norm_before)?, &block.qkv, None, Activation::Identity)?;
            // The head reads only the class token, so the last block computes no other.
            let is_last = index + 1 == self.blocks.len();
            let attended = ops.attention(&qkv, self.heads, if is_last { 1 } else { self.tokens })?;
            if is_last {
                x = ops.first_token(&x)?;
            }
            x = ops.conv(&attended, &block.projection, Some(&x), Activation::Identity)?;
            let wide = ops.conv(&ops.layer_norm(&x, &block.norm_after)?, &block.up, None, self.activation)?;
            x = ops.conv(&wide, &block.down, Some(&x), Activation::Identity)?;
        }
        ops.layer_norm(&ops.first_token(&x)?, &self.norm)
    }
}

impl<O: Ops> Block<O> {
    fn load(loader: &Loader<O>, config: &Config, index: usize) -> Result<Self> {
        let (width, wide) = (config.hidden_size, config.intermediate_size);
        let name = |part: &str| format!("vit.encoder.layer.{index}.{part}");
        let attention = |part| {
            Filter::linear(
                &loader.tensors,
                &name(&format!("attention.attention.{part}")),
                width,
                width,
                config.qkv_bias,
            )
        };
        let scale = ((width / config.num_attention_heads) as f64).sqrt().recip();
        Ok(Self {
            norm_before: loader.norm(&name("layernorm_before"), width, config.layer_norm_eps)?,
            qkv: loader.ops.prepare_conv(
                &attention("query")?.times(scale).stacked(attention("key")?).stacked(attention("value")?),
            )?,
            projection: loader.linear(&name("attention.output.dense"), width, width)?,
            norm_after: loader.norm(&name("layernorm_after"), width, config.layer_norm_eps)?,
            up: loader.linear(&name("intermediate.dense"), width, wide)?,
            down: loader.linear(&name("output.dense"), wide, width)?,
        })
    }
}

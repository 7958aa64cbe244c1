//! ConvNeXt.

use serde::Deserialize;

use super::{Loader, Sides, stages};
use crate::{Activation, DEPTHWISE_SIDE, Filter, Geometry, Norm, Ops, Result};

/// Transformers applies `layer_norm_eps` to the final norm alone.
const INNER_EPSILON: f32 = 1e-6;

#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
pub(super) struct Config {
    patch_size: Sides,
    hidden_sizes: Vec<usize>,
    depths: Vec<usize>,
    hidden_act: String,
    layer_norm_eps: f32,
    layer_scale_init_value: f64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            patch_size: Sides::Square(4),
            hidden_sizes: vec![96, 192, 384, 768],
            depths: vec![3, 3, 9, 3],
            hidden_act: "gelu".into(),
            layer_norm_eps: 1e-12,
            layer_scale_init_value: 1e-6,
        }
    }
}

impl Config {
    pub fn width(&self) -> usize {
        self.hidden_sizes.last().copied().unwrap_or_default()
    }
}

pub(super) struct ConvNext<O: Ops> {
    stem: O::Conv,
    stem_norm: Norm<O>,
    stages: Vec<Stage<O>>,
    activation: Activation,
    norm: Norm<O>,
}

struct Stage<O: Ops> {
    downsample: Option<(Norm<O>, O::Conv)>,
    blocks: Vec<Block<O>>,
}

struct Block<O: Ops> {
    depthwise: O::Depthwise,
    norm: Norm<O>,
    up: O::Conv,
    down: O::Conv,
}

impl<O: Ops> ConvNext<O> {
    pub fn load(loader: &Loader<O>, config: &Config) -> Result<Self> {
        let conv =
            |name: &str, geometry| loader.ops.prepare_conv(&Filter::conv(&loader.tensors, name, geometry, true)?);
        let sizes = stages(&config.hidden_sizes, &config.depths)?;
        let (first, _) = sizes[0];
        let stage = |(index, &(width, depth)): (usize, &(usize, usize))| {
            let name = format!("convnext.encoder.stages.{index}");
            let downsample = |(inputs, _)| -> Result<_> {
                let norm = loader.norm(&format!("{name}.downsampling_layer.0"), inputs, INNER_EPSILON)?;
                Ok((norm, conv(&format!("{name}.downsampling_layer.1"), Geometry::patches(inputs, width, [2, 2]))?))
            };
            Ok(Stage {
                downsample: index.checked_sub(1).map(|before| downsample(sizes[before])).transpose()?,
                blocks: (0..depth)
                    .map(|block| Block::load(loader, config, &format!("{name}.layers.{block}"), width))
                    .collect::<Result<_>>()?,
            })
        };
        Ok(Self {
            stem: conv("convnext.embeddings.patch_embeddings", Geometry::patches(3, first, config.patch_size.get()?))?,
            stem_norm: loader.norm("convnext.embeddings.layernorm", first, INNER_EPSILON)?,
            stages: sizes.iter().enumerate().map(stage).collect::<Result<_>>()?,
            activation: Activation::named(&config.hidden_act)?,
            norm: loader.norm("convnext.layernorm", config.width(), config.layer_norm_eps)?,
        })
    }

    pub fn features(&self, ops: &O, pixels: O::Map) -> Result<O::Map> {
        let mut x = ops.layer_norm(&ops.conv(&pixels, &self.stem, None, Activation::Identity)?, &self.stem_norm)?;
        for stage in &self.stages {
            if let Some((norm, conv)) = &stage.downsample {
                x = ops.conv(&ops.layer_norm(&x, norm)?, conv, None, Activation::Identity)?;
            }
            for block in &stage.blocks {
                let mixed = ops.layer_norm(&ops.depthwise(&x, &block.depthwise)?, &block.norm)?;
                let wide = ops.conv(&mixed, &block.up, None, self.activation)?;
                x = ops.conv(&wide, &block.down, Some(&x), Activation::Identity)?;
            }
        }
        ops.layer_norm(&ops.mean(&x)?, &self.norm)
    }
}

impl<O: Ops> Block<O> {
    fn load(loader: &Loader<O>, config: &Config, name: &str, width: usize) -> Result<Self> {
        let Loader { ops, tensors } = loader;
        let depthwise =
            Filter::conv(tensors, &format!("{name}.dwconv"), Geometry::centred(1, width, DEPTHWISE_SIDE, 1), true)?;
        let mut down = Filter::linear(tensors, &format!("{name}.pwconv2"), 4 * width, width, true)?;
        if config.layer_scale_init_value > 0.0 {
            down = down.scaled_by(tensors, format!("{name}.layer_scale_parameter"))?;
        }
        Ok(Self {
            depthwise: ops.prepare_depthwise(&depthwise)?,
            norm: loader.norm(&format!("{name}.layernorm"), width, INNER_EPSILON)?,
            up: loader.linear(&format!("{name}.pwconv1"), width, 4 * width)?,
            down: ops.prepare_conv(&down)?,
        })
    }
}

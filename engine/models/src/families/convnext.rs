//! ConvNeXt.

use serde::Deserialize;

use super::{Loader, Outlet, Sides, stages};
use crate::{Activation, DEPTHWISE_SIDE, Filter, Geometry, Input, Norm, Ops, Result};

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

struct Names {
    stem: [&'static str; 2],
    stages: &'static str,
    downsample: &'static str,
    blocks: &'static str,
    /// The depthwise filter, the norm, the two linear layers and the scale.
    block: [&'static str; 5],
    norm: &'static str,
}

const TRANSFORMERS: Names = Names {
    stem: ["embeddings.patch_embeddings", "embeddings.layernorm"],
    stages: "encoder.stages",
    downsample: "downsampling_layer",
    blocks: "layers",
    block: ["dwconv", "layernorm", "pwconv1", "pwconv2", "layer_scale_parameter"],
    norm: "layernorm",
};
const TIMM: Names = Names {
    stem: ["stem.0", "stem.1"],
    stages: "stages",
    downsample: "downsample",
    blocks: "blocks",
    block: ["conv_dw", "norm", "mlp.fc1", "mlp.fc2", "gamma"],
    norm: "head.norm",
};

impl Config {
    /// timm's checkpoints come without their sizes.
    fn of_timm<O: Ops>(&self, loader: &Loader<O>) -> Result<Self> {
        let name = |stage, block| format!("stages.{stage}.blocks.{block}.conv_dw");
        let stages = 0..loader.count(|stage| name(stage, 0));
        Ok(Self {
            patch_size: Sides::Square(loader.side("stem.0", 2)?),
            hidden_sizes: stages.clone().map(|stage| loader.side(&name(stage, 0), 0)).collect::<Result<_>>()?,
            depths: stages.map(|stage| loader.count(|block| name(stage, block))).collect(),
            layer_norm_eps: INNER_EPSILON,
            layer_scale_init_value: loader.tensors.has("stages.0.blocks.0.gamma").into(),
            ..self.clone()
        })
    }
}

pub(super) struct ConvNext<O: Ops> {
    stem: O::Conv,
    stem_norm: Norm<O>,
    stages: Vec<Stage<O>>,
    activation: Activation,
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
    pub fn load(loader: &Loader<O>, config: &Config, input: &mut Input) -> Result<(Self, Outlet)> {
        let (names, config) = &if loader.tensors.has("stem.0.weight") {
            (TIMM, config.of_timm(loader)?)
        } else {
            (TRANSFORMERS, config.clone())
        };
        let sizes = stages(&config.hidden_sizes, &config.depths)?;
        let ((first, _), (last, _)) = (sizes[0], sizes[sizes.len() - 1]);
        let stage = |(index, &(width, depth)): (usize, &(usize, usize))| {
            let name = format!("{}.{index}", names.stages);
            let downsample = |(inputs, _)| -> Result<_> {
                let [norm, conv] = [0, 1].map(|part| format!("{name}.{}.{part}", names.downsample));
                Ok((
                    loader.norm(&norm, inputs, INNER_EPSILON)?,
                    loader.conv(&conv, Geometry::patches(inputs, width, [2, 2]), true)?,
                ))
            };
            let block = |block| {
                Block::load(
                    loader,
                    config,
                    names.block.map(|part| format!("{name}.{}.{block}.{part}", names.blocks)),
                    width,
                )
            };
            Ok(Stage {
                downsample: index.checked_sub(1).map(|before| downsample(sizes[before])).transpose()?,
                blocks: (0..depth).map(block).collect::<Result<_>>()?,
            })
        };
        let patches = Geometry::patches(loader.channels(names.stem[0], input), first, config.patch_size.get()?);
        let convnext = Self {
            stem: loader.conv(names.stem[0], patches, true)?,
            stem_norm: loader.norm(names.stem[1], first, INNER_EPSILON)?,
            stages: sizes.iter().enumerate().map(stage).collect::<Result<_>>()?,
            activation: Activation::named(&config.hidden_act)?,
        };
        Ok((convnext, Outlet { norm: Some((names.norm.into(), config.layer_norm_eps)), ..Outlet::plain(last) }))
    }

    pub fn run(&self, ops: &O, pixels: O::Map) -> Result<O::Map> {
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
        Ok(x)
    }
}

impl<O: Ops> Block<O> {
    fn load(
        loader: &Loader<O>,
        config: &Config,
        [depthwise, norm, up, down, scale]: [String; 5],
        width: usize,
    ) -> Result<Self> {
        let Loader { ops, tensors } = loader;
        let depthwise = Filter::conv(tensors, &depthwise, Geometry::centred(1, width, DEPTHWISE_SIDE, 1), true)?;
        let mut down = Filter::linear(tensors, &down, 4 * width, width, true)?;
        if config.layer_scale_init_value > 0.0 {
            down = down.scaled_by(tensors, scale)?;
        }
        Ok(Self {
            depthwise: ops.prepare_depthwise(&depthwise)?,
            norm: loader.norm(&norm, width, INNER_EPSILON)?,
            up: loader.linear(&up, width, 4 * width)?,
            down: ops.prepare_conv(&down)?,
        })
    }
}

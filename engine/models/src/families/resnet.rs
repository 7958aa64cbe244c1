//! ResNet, with basic or bottleneck blocks.

use serde::Deserialize;

use super::{Loader, Outlet, stages};
use crate::{Activation, Filter, Geometry, Input, Ops, Result};

#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
pub(super) struct Config {
    embedding_size: usize,
    hidden_sizes: Vec<usize>,
    depths: Vec<usize>,
    layer_type: LayerType,
    hidden_act: String,
    downsample_in_first_stage: bool,
    downsample_in_bottleneck: bool,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum LayerType {
    Basic,
    Bottleneck,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            embedding_size: 64,
            hidden_sizes: vec![256, 512, 1024, 2048],
            depths: vec![3, 4, 6, 3],
            layer_type: LayerType::Bottleneck,
            hidden_act: "relu".into(),
            downsample_in_first_stage: false,
            downsample_in_bottleneck: false,
        }
    }
}

impl Config {
    /// The checkpoints of timm and torchvision come without their sizes.
    fn of_timm<O: Ops>(&self, loader: &Loader<O>) -> Result<Self> {
        let (layer_type, last) = if loader.tensors.has("layer1.0.conv3.weight") {
            (LayerType::Bottleneck, 3)
        } else {
            (LayerType::Basic, 2)
        };
        let stages = 1..=loader.count(|stage| format!("layer{}.0.conv1", stage + 1));
        Ok(Self {
            embedding_size: loader.side("conv1", 0)?,
            hidden_sizes: stages
                .clone()
                .map(|stage| loader.side(&format!("layer{stage}.0.conv{last}"), 0))
                .collect::<Result<_>>()?,
            depths: stages.map(|stage| loader.count(|block| format!("layer{stage}.{block}.conv1"))).collect(),
            layer_type,
            ..self.clone()
        })
    }

    /// The filters of a block before its last, and its last.
    fn block(&self, inputs: usize, outputs: usize, stride: usize) -> (Vec<Geometry>, Geometry) {
        match self.layer_type {
            LayerType::Basic => {
                (vec![Geometry::centred(inputs, outputs, 3, stride)], Geometry::centred(outputs, outputs, 3, 1))
            }
            LayerType::Bottleneck => {
                let narrow = outputs / 4;
                let (first, second) = if self.downsample_in_bottleneck { (stride, 1) } else { (1, stride) };
                let inner =
                    vec![Geometry::centred(inputs, narrow, 1, first), Geometry::centred(narrow, narrow, 3, second)];
                (inner, Geometry::linear(narrow, outputs))
            }
        }
    }
}

pub(super) struct ResNet<O: Ops> {
    stem: O::Conv,
    blocks: Vec<Block<O>>,
    activation: Activation,
}

struct Block<O: Ops> {
    shortcut: Option<O::Conv>,
    inner: Vec<O::Conv>,
    last: O::Conv,
}

impl<O: Ops> ResNet<O> {
    pub fn load(loader: &Loader<O>, config: &Config, input: &mut Input) -> Result<(Self, Outlet)> {
        let is_timm = loader.tensors.has("conv1.weight");
        let config = &if is_timm { config.of_timm(loader)? } else { config.clone() };
        // The names of a convolution and its norm, from Transformers' name for both or from timm's for each.
        let names = |both: String, each: [String; 2]| {
            if is_timm { each } else { [format!("{both}.convolution"), format!("{both}.normalization")] }
        };
        let conv = |[conv, norm]: [String; 2], geometry| {
            loader.ops.prepare_conv(
                &Filter::conv(&loader.tensors, &conv, geometry, false)?.batch_normed(&loader.tensors, &norm)?,
            )
        };
        let (mut inputs, stem) =
            (config.embedding_size, names("embedder.embedder".into(), ["conv1".into(), "bn1".into()]));
        let stem = conv(stem.clone(), Geometry::centred(loader.channels(&stem[0], input), inputs, 7, 2))?;
        let mut blocks = Vec::new();
        for (stage, (outputs, depth)) in stages(&config.hidden_sizes, &config.depths)?.into_iter().enumerate() {
            // Transformers gives a stage its first block whatever its depth.
            for index in 0..depth.max(1) {
                let (name, timm) =
                    (format!("encoder.stages.{stage}.layers.{index}"), format!("layer{}.{index}", stage + 1));
                let stride = if index == 0 && (stage > 0 || config.downsample_in_first_stage) { 2 } else { 1 };
                let (inner, last) = config.block(inputs, outputs, stride);
                let layer = |(index, geometry): (usize, _)| {
                    conv(
                        names(
                            format!("{name}.layer.{index}"),
                            ["conv", "bn"].map(|kind| format!("{timm}.{kind}{}", index + 1)),
                        ),
                        geometry,
                    )
                };
                let shortcut = || {
                    let names =
                        names(format!("{name}.shortcut"), [0, 1].map(|part| format!("{timm}.downsample.{part}")));
                    conv(names, Geometry::centred(inputs, outputs, 1, stride))
                };
                blocks.push(Block {
                    shortcut: (inputs != outputs || stride != 1).then(shortcut).transpose()?,
                    last: layer((inner.len(), last))?,
                    inner: inner.into_iter().enumerate().map(layer).collect::<Result<_>>()?,
                });
                inputs = outputs;
            }
        }
        Ok((Self { stem, blocks, activation: Activation::named(&config.hidden_act)? }, Outlet::plain(inputs)))
    }

    pub fn run(&self, ops: &O, pixels: O::Map) -> Result<O::Map> {
        let mut x = ops.max_pool(&ops.conv(&pixels, &self.stem, None, self.activation)?)?;
        for block in &self.blocks {
            let mut inner = None;
            for conv in &block.inner {
                // Transformers does not apply `hidden_act` inside a block.
                inner = Some(ops.conv(inner.as_ref().unwrap_or(&x), conv, None, Activation::Relu)?);
            }
            let shortcut =
                block.shortcut.as_ref().map(|conv| ops.conv(&x, conv, None, Activation::Identity)).transpose()?;
            x = ops.conv(inner.as_ref().unwrap_or(&x), &block.last, shortcut.as_ref().or(Some(&x)), self.activation)?;
        }
        Ok(x)
    }
}

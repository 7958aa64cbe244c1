//! Transformers' image classifiers, read from their `config.json` and by their tensor names.

mod convnext;
mod resnet;
mod vit;

use std::collections::BTreeMap;

use serde::Deserialize;

use self::{convnext::ConvNext, resnet::ResNet, vit::Vit};
use crate::{Activation, Blueprint, Fault, Filter, Input, Norm, Ops, Pixels, Result, require, weights::Inventory};

const SUPPORTED: &str = "ResNetForImageClassification, ViTForImageClassification and ConvNextForImageClassification";

#[derive(Clone, Debug)]
pub struct Architecture {
    family: Family,
    /// The width of the head.
    pub classes: usize,
    /// The classes' names by index, where config.json has them.
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
enum Family {
    ResNet(resnet::Config),
    Vit(vit::Config),
    ConvNext(convnext::Config),
}

#[derive(Deserialize)]
struct Header {
    architectures: Option<Vec<String>>,
    id2label: Option<BTreeMap<String, String>>,
    num_labels: Option<usize>,
}

impl Architecture {
    pub fn parse(config: serde_json::Value) -> Result<Self> {
        let invalid = |error| Fault::Broken(format!("config.json is not valid: {error}"));
        let header = Header::deserialize(&config).map_err(invalid)?;
        let family = match header.architectures.unwrap_or_default().first().map_or("", String::as_str) {
            "ResNetForImageClassification" => Deserialize::deserialize(config).map(Family::ResNet),
            "ViTForImageClassification" => Deserialize::deserialize(config).map(Family::Vit),
            "ConvNextForImageClassification" => Deserialize::deserialize(config).map(Family::ConvNext),
            name if name.contains("Classification") => {
                return Err(Fault::Unsupported(format!("this release cannot run {name:?}; it runs {SUPPORTED}")));
            }
            _ => {
                return Err(Fault::Broken(format!(
                    "`architectures` in config.json must name a Transformers classifier, such as {SUPPORTED}"
                )));
            }
        };
        let classes = header.id2label.as_ref().map(BTreeMap::len).or(header.num_labels).unwrap_or(2);
        Ok(Self { family: family.map_err(invalid)?, classes, labels: header.id2label.unwrap_or_default() })
    }
}

/// A model with its weights on a device.
pub struct Network<O: Ops> {
    input: Input,
    backbone: Backbone<O>,
    head: O::Conv,
}

enum Backbone<O: Ops> {
    ResNet(ResNet<O>),
    Vit(Vit<O>),
    ConvNext(ConvNext<O>),
}

impl<O: Ops> Network<O> {
    pub fn load(ops: &O, blueprint: &Blueprint) -> Result<Self> {
        let loader = Loader { ops, tensors: blueprint.weights.inventory() };
        let (backbone, width, head) = match &blueprint.architecture.family {
            Family::ResNet(config) => {
                (Backbone::ResNet(ResNet::load(&loader, config)?), config.width(), "classifier.1")
            }
            Family::Vit(config) => {
                (Backbone::Vit(Vit::load(&loader, config, blueprint.input.size)?), config.width(), "classifier")
            }
            Family::ConvNext(config) => {
                (Backbone::ConvNext(ConvNext::load(&loader, config)?), config.width(), "classifier")
            }
        };
        let head = loader.linear(head, width, blueprint.architecture.classes)?;
        loader.tensors.finish()?;
        Ok(Self { input: blueprint.input, backbone, head })
    }

    pub fn logits(&self, ops: &O, samples: &[Pixels]) -> Result<Vec<f32>> {
        let x = ops.input(samples, &self.input)?;
        let features = match &self.backbone {
            Backbone::ResNet(backbone) => backbone.features(ops, x),
            Backbone::Vit(backbone) => backbone.features(ops, x),
            Backbone::ConvNext(backbone) => backbone.features(ops, x),
        }?;
        ops.read(ops.conv(&features, &self.head, None, Activation::Identity)?)
    }
}

/// Builds the layers that several families have.
struct Loader<'a, O: Ops> {
    ops: &'a O,
    tensors: Inventory<'a>,
}

impl<O: Ops> Loader<'_, O> {
    fn linear(&self, name: &str, inputs: usize, outputs: usize) -> Result<O::Conv> {
        self.ops.prepare_conv(&Filter::linear(&self.tensors, name, inputs, outputs, true)?)
    }

    fn norm(&self, name: &str, channels: usize, epsilon: f32) -> Result<Norm<O>> {
        let vector =
            |part| self.ops.prepare_vector(self.tensors.take(format!("{name}.{part}"), &[channels])?.read()?, channels);
        Ok(Norm { scale: vector("weight")?, shift: vector("bias")?, epsilon })
    }
}

/// A size that Transformers takes as one number or as two.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(untagged, expecting = "a size is a number, or a list of two")]
enum Sides {
    Square(usize),
    Both([usize; 2]),
}

impl Sides {
    fn get(self) -> Result<[usize; 2]> {
        let sides = match self {
            Self::Square(side) => [side; 2],
            Self::Both(sides) => sides,
        };
        require!(!sides.contains(&0), "config.json has a size of 0");
        Ok(sides)
    }
}

/// Pairs each stage's width with its depth.
fn stages(widths: &[usize], depths: &[usize]) -> Result<Vec<(usize, usize)>> {
    let is_paired = !widths.is_empty() && widths.len() == depths.len();
    require!(is_paired, "`hidden_sizes` and `depths` in config.json must have one entry for each stage");
    Ok(widths.iter().copied().zip(depths.iter().copied()).collect())
}

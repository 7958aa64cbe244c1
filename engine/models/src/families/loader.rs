//! The layers and settings that several families have.

use serde::Deserialize;

use crate::{Activation, Filter, Geometry, Input, Norm, Ops, Result, require, weights::Inventory};

/// PyTorch's default.
pub(super) const EPSILON: f32 = 1e-5;
/// The most values in a table that is computed from a model's settings, and not read from its weights.
const MAX_TABLE: usize = 1 << 26;

pub(super) struct Loader<'a, O: Ops> {
    pub ops: &'a O,
    pub tensors: Inventory<'a>,
}

impl<O: Ops> Loader<'_, O> {
    pub fn linear(&self, name: &str, inputs: usize, outputs: usize) -> Result<O::Conv> {
        self.ops.prepare_conv(&Filter::linear(&self.tensors, name, inputs, outputs, true)?)
    }

    pub fn conv(&self, name: &str, geometry: Geometry, biased: bool) -> Result<O::Conv> {
        self.ops.prepare_conv(&Filter::conv(&self.tensors, name, geometry, biased)?)
    }

    pub fn values(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        self.tensors.take(name.into(), shape)?.read()
    }

    pub fn norm(&self, name: &str, channels: usize, epsilon: f32) -> Result<Norm<O>> {
        let vector = |part| self.ops.prepare_vector(self.values(&format!("{name}.{part}"), &[channels])?, channels);
        Ok(Norm { scale: vector("weight")?, shift: vector("bias")?, epsilon, activation: Activation::Identity })
    }

    /// One of a layer's sides, for the libraries whose checkpoints come without their sizes.
    pub fn side(&self, layer: &str, axis: usize) -> Result<usize> {
        self.tensors.side(&format!("{layer}.weight"), axis)
    }

    /// How many of the layers that `name` gives there are, from the first.
    pub fn count(&self, name: impl Fn(usize) -> String) -> usize {
        (0..).take_while(|index| self.tensors.has(&format!("{}.weight", name(*index)))).count()
    }

    /// The channels of a model's first layer. A spectrogram is repeated to fill three.
    pub fn channels(&self, stem: &str, input: &mut Input) -> usize {
        if input.form.is_sound() && self.side(stem, 1) == Ok(3) {
            input.channels = 3;
        }
        input.channels
    }
}

pub(super) fn check_table(sides: &[usize]) -> Result<()> {
    require!(
        sides.iter().copied().fold(1, usize::saturating_mul) <= MAX_TABLE,
        "its positions need a table of more than {MAX_TABLE} values; use a smaller input, or larger strides"
    );
    Ok(())
}

/// A size that Transformers takes as one number or as two.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(untagged, expecting = "a size is a number, or a list of two")]
pub(super) enum Sides {
    Square(usize),
    Both([usize; 2]),
}

impl Sides {
    pub fn get(self) -> Result<[usize; 2]> {
        let sides = match self {
            Self::Square(side) => [side; 2],
            Self::Both(sides) => sides,
        };
        require!(!sides.contains(&0), "config.json has a size of 0");
        Ok(sides)
    }
}

/// Pairs each stage's width with its depth.
pub(super) fn stages(widths: &[usize], depths: &[usize]) -> Result<Vec<(usize, usize)>> {
    let is_paired = !widths.is_empty() && widths.len() == depths.len();
    require!(is_paired, "`hidden_sizes` and `depths` in config.json must have one entry for each stage");
    Ok(widths.iter().copied().zip(depths.iter().copied()).collect())
}

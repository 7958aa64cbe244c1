//! The operations that models are made of.

use std::{
    f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI},
    ops::Range,
};

use crate::{Dense, Fault, Filter, Input, Pixels, Result};

/// The side of the one depthwise filter that any family uses.
pub const DEPTHWISE_SIDE: usize = 7;
pub const EVERY_PIXEL: Range<usize> = 0..usize::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activation {
    Identity,
    Relu,
    Gelu,
    GeluTanh,
    QuickGelu,
    Silu,
}

impl Activation {
    /// `[linear, cubic]`, for those that are `x * sigmoid(linear x + cubic x^3)`.
    #[inline(always)]
    pub fn gate(self) -> Option<[f32; 2]> {
        const TANH_SLOPE: f32 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
        match self {
            Self::Identity | Self::Relu | Self::Gelu => None,
            Self::GeluTanh => Some([TANH_SLOPE, TANH_SLOPE * 0.044715]),
            Self::QuickGelu => Some([1.702, 0.0]),
            Self::Silu => Some([1.0, 0.0]),
        }
    }

    /// Takes Transformers' names.
    pub(crate) fn named(name: &str) -> Result<Self> {
        Ok(match name {
            "linear" => Self::Identity,
            "relu" => Self::Relu,
            "gelu" | "gelu_python" => Self::Gelu,
            "gelu_new" | "gelu_fast" | "gelu_accurate" | "gelu_pytorch_tanh" => Self::GeluTanh,
            "quick_gelu" => Self::QuickGelu,
            "silu" | "swish" => Self::Silu,
            _ => {
                return Err(Fault::Unsupported(format!(
                    "this release lacks the activation {name:?}; it has relu, silu and the gelus"
                )));
            }
        })
    }
}

pub struct Norm<O: Ops> {
    pub scale: O::Vector,
    pub shift: O::Vector,
    pub epsilon: f32,
    /// Applied to its output.
    pub activation: Activation,
}

/// A rearrangement of pixels, for padding, windows and merging.
pub struct Gather {
    /// The input, whatever its samples, is taken in runs of this many pixels.
    pub unit: usize,
    /// For each pixel that a run gives, its place in that run.
    pub sources: Vec<u32>,
    /// So many pixels in turn become one, with all their channels.
    pub merged: usize,
    /// Of a sample of the output.
    pub size: [usize; 2],
}

impl Gather {
    /// The source of a pixel of padding.
    pub const ZEROS: u32 = u32::MAX;

    pub fn shape(&self, [samples, rows, columns, channels]: [usize; 4]) -> [usize; 4] {
        let pixels = samples * rows * columns / self.unit * self.sources.len() / self.merged;
        [pixels / (self.size[0] * self.size[1]), self.size[0], self.size[1], channels * self.merged]
    }
}

/// What is added to attention's scores.
pub struct Bias<'a, O: Ops> {
    /// As `[table, head, query, key]`. Samples take the tables in rotation.
    pub table: &'a O::Vector,
    pub tables: usize,
    /// Two logits `a` and `b` for each query and head, and a constant `c` for each head. They scale the query's bias by
    /// `sigmoid(a) (c sigmoid(b) - 1) + 2`.
    pub gates: Option<(&'a O::Map, &'a O::Vector)>,
}

/// Fused operations, each with its weights laid out as its device likes them.
pub trait Ops: Sized {
    /// Activations, as `[sample, row, column, channel]`. Tokens are the columns of a single row.
    type Map;
    type Conv;
    type Depthwise;
    type Vector;
    type Order;

    fn prepare_conv(&self, filter: &Filter) -> Result<Self::Conv>;
    fn prepare_depthwise(&self, filter: &Filter) -> Result<Self::Depthwise>;
    /// Takes rows of `channels` values.
    fn prepare_vector(&self, values: Vec<f32>, channels: usize) -> Result<Self::Vector>;
    fn prepare_gather(&self, gather: Gather) -> Result<Self::Order>;
    /// For a layer that the host computes.
    fn prepare_dense(&self, filter: &Filter) -> Result<Dense> {
        filter.read()
    }

    /// Stacks these frames of each sample, and normalises them.
    fn input(&self, samples: &[Pixels], input: &Input, frames: Range<usize>) -> Result<Self::Map>;
    /// `activation(conv(x) + residual)`. A linear layer is a filter of one pixel.
    fn conv(
        &self,
        x: &Self::Map,
        conv: &Self::Conv,
        residual: Option<&Self::Map>,
        activation: Activation,
    ) -> Result<Self::Map>;
    /// Filters each channel by itself, keeping the size.
    fn depthwise(&self, x: &Self::Map, filter: &Self::Depthwise) -> Result<Self::Map>;
    /// Over each pixel's channels.
    fn layer_norm(&self, x: &Self::Map, norm: &Norm<Self>) -> Result<Self::Map>;
    /// Over each channel's pixels.
    fn time_norm(&self, x: Self::Map, norm: &Norm<Self>) -> Result<Self::Map>;
    /// The sum of two maps, each with its weight.
    fn blend(&self, parts: [(&Self::Map, f32); 2]) -> Result<Self::Map>;
    fn gather(&self, x: &Self::Map, order: &Self::Order) -> Result<Self::Map>;
    /// Over 3 by 3 pixels, with a stride of 2 and a padding of 1.
    fn max_pool(&self, x: &Self::Map) -> Result<Self::Map>;
    /// Over those of these pixels that a sample has.
    fn mean(&self, x: &Self::Map, pixels: Range<usize>) -> Result<Self::Map>;
    /// Lines pixels up as samples of so many tokens, of which the first `lead` are zeros, and adds a row of `table` to each.
    fn tokens(&self, x: &Self::Map, table: &Self::Vector, tokens: usize, lead: usize) -> Result<Self::Map>;
    /// Self-attention for the first `queries` tokens. The channels of `qkv` are the queries,
    /// already scaled, then the keys, then the values.
    fn attention(&self, qkv: &Self::Map, heads: usize, queries: usize, bias: Option<Bias<Self>>) -> Result<Self::Map>;
    fn read(&self, x: Self::Map) -> Result<Vec<f32>>;
}

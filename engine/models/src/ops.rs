//! The operations that models are made of.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use crate::{Fault, Filter, Input, Pixels, Result};

/// The side of the one depthwise filter that any family uses.
pub const DEPTHWISE_SIDE: usize = 7;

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

/// A layer norm over channels.
pub struct Norm<O: Ops> {
    pub scale: O::Vector,
    pub shift: O::Vector,
    pub epsilon: f32,
}

/// Fused operations, each with its weights laid out as its device likes them.
pub trait Ops: Sized {
    /// Activations, as `[sample, row, column, channel]`. Tokens are the columns of a single row.
    type Map;
    type Conv;
    type Depthwise;
    type Vector;

    fn prepare_conv(&self, filter: &Filter) -> Result<Self::Conv>;
    fn prepare_depthwise(&self, filter: &Filter) -> Result<Self::Depthwise>;
    /// Takes rows of `channels` values.
    fn prepare_vector(&self, values: Vec<f32>, channels: usize) -> Result<Self::Vector>;

    /// Stacks samples and normalises them.
    fn input(&self, samples: &[Pixels], input: &Input) -> Result<Self::Map>;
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
    fn layer_norm(&self, x: &Self::Map, norm: &Norm<Self>) -> Result<Self::Map>;
    /// Over 3 by 3 pixels, with a stride of 2 and a padding of 1.
    fn max_pool(&self, x: &Self::Map) -> Result<Self::Map>;
    /// Over rows and columns.
    fn mean(&self, x: &Self::Map) -> Result<Self::Map>;
    /// Lines pixels up as tokens behind a token of zeros, and adds a row of `table` to each.
    fn tokens(&self, x: &Self::Map, table: &Self::Vector) -> Result<Self::Map>;
    fn first_token(&self, x: &Self::Map) -> Result<Self::Map>;
    /// Self-attention for the first `queries` tokens. The channels of `qkv` are the queries,
    /// already scaled, then the keys, then the values.
    fn attention(&self, qkv: &Self::Map, heads: usize, queries: usize) -> Result<Self::Map>;
    fn read(&self, x: Self::Map) -> Result<Vec<f32>>;
}

//! The transformer block, under the names that each library and release gives its tensors.

use super::Loader;
use crate::{Activation, Filter, Norm, Ops, Result, require};

const NORM_BEFORE: &[&str] = &["layernorm_before", "layer_norm1", "norm1", "layer_norm"];
const NORM_AFTER: &[&str] = &["layernorm_after", "layer_norm2", "norm2", "final_layer_norm"];
const QUERY_KEY_VALUE: [&[&str]; 3] = [
    &["attention.attention.query", "attention.self.query", "attention.q_proj", "self_attn.q_proj"],
    &["attention.attention.key", "attention.self.key", "attention.k_proj", "self_attn.k_proj"],
    &["attention.attention.value", "attention.self.value", "attention.v_proj", "self_attn.v_proj"],
];
const PROJECTION: &[&str] =
    &["attention.output.dense", "attention.o_proj", "attention.out_proj", "self_attn.out_proj", "attn.proj"];
const UP: &[&str] = &["intermediate.dense", "mlp.fc1", "feed_forward.intermediate_dense"];
const DOWN: &[&str] = &["output.dense", "mlp.fc2", "feed_forward.output_dense"];

#[derive(Clone, Copy)]
pub(super) struct Plan {
    pub width: usize,
    pub wide: usize,
    pub heads: usize,
    pub epsilon: f32,
    pub activation: Activation,
    /// Whether queries, keys and values have biases. `None` leaves that to the weights.
    pub is_biased: Option<bool>,
    /// The names of the scales on its two branches.
    pub scales: Option<[&'static str; 2]>,
}

pub(super) struct Block<O: Ops> {
    pub norm_before: Norm<O>,
    qkv: O::Conv,
    projection: O::Conv,
    pub norm_after: Norm<O>,
    up: O::Conv,
    down: O::Conv,
    activation: Activation,
}

impl<O: Ops> Block<O> {
    pub fn load(loader: &Loader<O>, block: &str, plan: Plan) -> Result<Self> {
        let (Loader { ops, tensors }, Plan { width, wide, heads, epsilon, .. }) = (loader, plan);
        require!(
            heads > 0 && width.is_multiple_of(heads),
            "`hidden_size` in config.json must be a multiple of `num_attention_heads`"
        );
        let name = |names: &[&str]| {
            let names = Vec::from_iter(names.iter().map(|name| format!("{block}.{name}")));
            names.iter().find(|name| tensors.has(&format!("{name}.weight"))).unwrap_or(&names[0]).clone()
        };
        let part = |names: &[&str], other_bias: &str| {
            let name = name(names);
            let mut biases = [format!("{name}.bias"), format!("{block}.attention.attention.{other_bias}")].into_iter();
            let bias = biases.find(|bias| plan.is_biased.unwrap_or_else(|| tensors.has(bias)));
            Filter::shaped(
                tensors,
                format!("{name}.weight"),
                bias,
                crate::Geometry::linear(width, width),
                &[width, width],
            )
        };
        let (scale, fused) = (((width / heads) as f64).sqrt().recip(), format!("{block}.attn.qkv"));
        let qkv = if tensors.has(&format!("{fused}.weight")) {
            let biased = tensors.has(&format!("{fused}.bias"));
            Filter::linear(tensors, &fused, width, width.saturating_mul(3), biased)?.then(move |mut dense| {
                dense.weights[..width * width]
                    .iter_mut()
                    .chain(&mut dense.bias[..width])
                    .for_each(|value| *value *= scale as f32);
                Ok(dense)
            })
        } else {
            let [query, key, value] = QUERY_KEY_VALUE;
            part(query, "q_bias")?.times(scale).stacked(part(key, "k_bias")?).stacked(part(value, "v_bias")?)
        };
        let branch_end = |names, inputs, branch: usize| {
            let filter = Filter::linear(tensors, &name(names), inputs, width, true)?;
            ops.prepare_conv(&match plan.scales {
                Some(scales) => filter.scaled_by(tensors, format!("{block}.{}", scales[branch]))?,
                None => filter,
            })
        };
        Ok(Self {
            norm_before: loader.norm(&name(NORM_BEFORE), width, epsilon)?,
            qkv: ops.prepare_conv(&qkv)?,
            projection: branch_end(PROJECTION, width, 0)?,
            norm_after: loader.norm(&name(NORM_AFTER), width, epsilon)?,
            up: loader.linear(&name(UP), width, wide)?,
            down: branch_end(DOWN, wide, 1)?,
            activation: plan.activation,
        })
    }

    pub fn qkv(&self, ops: &O, x: &O::Map) -> Result<O::Map> {
        ops.conv(x, &self.qkv, None, Activation::Identity)
    }

    pub fn project(&self, ops: &O, attended: &O::Map, residual: &O::Map) -> Result<O::Map> {
        ops.conv(attended, &self.projection, Some(residual), Activation::Identity)
    }

    pub fn feed(&self, ops: &O, x: &O::Map, residual: &O::Map) -> Result<O::Map> {
        ops.conv(&ops.conv(x, &self.up, None, self.activation)?, &self.down, Some(residual), Activation::Identity)
    }

    /// All that follows the attention, in a block whose norms come before its branches.
    pub fn finish(&self, ops: &O, attended: &O::Map, x: &O::Map) -> Result<O::Map> {
        let x = self.project(ops, attended, x)?;
        self.feed(ops, &ops.layer_norm(&x, &self.norm_after)?, &x)
    }
}

//! The operations that language models are made of.

use std::ops::Range;

use super::{Batch, Prompt};
use crate::{Activation, Result, Tensor};

/// Rows of a stored tensor that make one matrix. Each row gives one output.
pub struct Slab<'a> {
    pub tensor: &'a Tensor,
    pub rows: Vec<Range<usize>>,
}

#[derive(Clone, Copy, Debug)]
pub enum Gate {
    Sigmoid,
    Activation(Activation),
}

/// Each head of keys serves an equal run of the `many`: the queries of attention, or the values of the delta rule.
#[derive(Clone, Copy, Debug)]
pub struct Heads {
    pub many: usize,
    pub keys: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Attending {
    pub heads: Heads,
    pub scale: f32,
    /// How many tokens each one sees, itself included.
    pub window: Option<usize>,
    pub is_causal: bool,
    /// Whether the queries are one for each prompt, its last, and not one for each row.
    pub is_last_only: bool,
}

/// Lays weights out as a device likes them.
pub trait Loader: Send + Sync {
    /// Values in fp32, as `[row, channel]`.
    type Rows: Send + Sync;
    type Matrix: Send + Sync;

    fn matrix(&self, weights: &Slab, bias: Option<Vec<f32>>) -> Result<Self::Matrix>;
    fn rows(&self, values: Vec<f32>, channels: usize) -> Result<Self::Rows>;
}

/// Only the products with a [`Loader::Matrix`] or a [`Self::Cache`] may be in less than fp32.
pub trait TextOps: Loader + Sized {
    /// One layer's keys and values, for the tokens of one sequence.
    type Cache;

    /// Does tasks that do not depend on one another, and joins their results in order.
    fn each(&self, count: usize, task: impl Fn(&Self, usize) -> Result<Vec<f32>> + Sync) -> Result<Vec<f32>> {
        Ok((0..count).map(|index| task(self, index)).collect::<Result<Vec<_>>>()?.concat())
    }
    fn read(&self, x: &Self::Rows) -> Result<Vec<f32>>;
    fn linear(&self, x: &Self::Rows, matrix: &Self::Matrix, residual: Option<&Self::Rows>) -> Self::Rows;
    /// `down(activation(gate(x)) * up(x)) + residual`, from `[gate, up, down]`.
    fn mlp(
        &self,
        x: &Self::Rows,
        matrices: &[Self::Matrix; 3],
        activation: Activation,
        residual: Option<&Self::Rows>,
    ) -> Self::Rows;
    /// Over each run of as many channels as `scale` has.
    fn rms_norm(&self, x: &Self::Rows, scale: &Self::Rows, epsilon: f32) -> Self::Rows;
    /// With a scale and a shift.
    fn layer_norm(&self, x: &Self::Rows, norm: &[Self::Rows; 2], epsilon: f32) -> Self::Rows;
    fn activate(&self, x: Self::Rows, activation: Activation) -> Self::Rows;
    /// Turns each head's first channels in pairs that lie half their number apart. A row of
    /// `angles` is the cosines, then the sines.
    fn rotate(&self, x: Self::Rows, heads: usize, angles: &Self::Rows) -> Self::Rows;
    fn attention(
        &self,
        queries: &Self::Rows,
        keys: &Self::Rows,
        values: &Self::Rows,
        batch: &Batch,
        how: Attending,
    ) -> Self::Rows;
    fn cache(&self, heads: Heads, head_width: usize, capacity: usize) -> Self::Cache;
    /// Adds keys and values to the cache. The queries are those of its last tokens, and each sees
    /// the tokens up to its own.
    fn recall(&self, cache: &mut Self::Cache, queries: &Self::Rows, memory: &[Self::Rows; 2]) -> Self::Rows;
    /// Filters each channel over the tokens up to its own. `taps` has a row for each, oldest first.
    fn causal_conv(&self, x: &Self::Rows, taps: &Self::Rows, batch: &Batch, activation: Activation) -> Self::Rows;
    /// The gated delta rule, from `[queries, keys, values, log of the decay, rate]`. The last two
    /// have a channel for each head of values.
    fn delta_rule(&self, inputs: [&Self::Rows; 5], heads: Heads, batch: &Batch) -> Self::Rows;
    /// `(a + b) * factor`.
    fn add(&self, a: Self::Rows, b: Option<&Self::Rows>, factor: f32) -> Self::Rows;
    /// `x * gate(by)`.
    fn gate(&self, x: Self::Rows, by: &Self::Rows, gate: Gate) -> Self::Rows;
    fn select(&self, x: &Self::Rows, rows: &[usize]) -> Self::Rows;
    /// Adds each row of `x`, times its weight, to its row of `sum`. No row is named twice.
    fn add_to_rows(&self, sum: Self::Rows, x: &Self::Rows, rows: &[usize], weights: &[f32]) -> Self::Rows;
}

impl<'a> Slab<'a> {
    pub fn whole(tensor: &'a Tensor) -> Self {
        Self { tensor, rows: std::iter::once(0..tensor.elements() / tensor.columns().max(1)).collect() }
    }

    /// Outputs, then inputs.
    pub fn shape(&self) -> [usize; 2] {
        [self.rows.iter().map(Range::len).sum(), self.tensor.columns()]
    }

    pub fn read(&self) -> Result<Vec<f32>> {
        match self.rows.as_slice() {
            [rows] => self.tensor.rows(rows.clone()),
            runs => Ok(runs.iter().map(|rows| self.tensor.rows(rows.clone())).collect::<Result<Vec<_>>>()?.concat()),
        }
    }
}

impl Attending {
    /// The rows of the queries that are a prompt's, and the position of the first.
    pub fn queries(&self, index: usize, prompt: &Prompt) -> (Range<usize>, usize) {
        if self.is_last_only {
            (index..index + 1, prompt.path.len() - 1)
        } else {
            (prompt.own.clone(), prompt.shared())
        }
    }

    /// The positions that one sees, in a prompt of this length.
    pub fn seen(&self, position: usize, length: usize) -> Range<usize> {
        self.window.map_or(0, |window| (position + 1).saturating_sub(window))..if self.is_causal {
            position + 1
        } else {
            length
        }
    }
}

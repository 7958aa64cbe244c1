//! The operations of language models.

mod cache;
mod matrix;
mod mixing;
mod rowwise;

use pulp::Arch;
use rayon::prelude::*;
use regnal_models::{
    Activation, Precision, Result,
    language::{Attending, Batch, Gate, Heads, Loader, Slab, TextOps},
};

use self::{cache::Cache, matrix::Matrix};
use crate::{Kernels, pairs::Pairs, simd::dispatch};

#[derive(Clone, Copy, Debug)]
pub struct TextKernels {
    arch: Arch,
    /// With it, weights are kept and multiplied in bf16.
    pairs: Option<Pairs>,
    is_parallel: bool,
}

/// `[row, channel]`. These are plain vectors, since no operation is left to burn.
pub struct Rows {
    values: Vec<f32>,
    channels: usize,
}

impl Rows {
    fn count(&self) -> usize {
        self.values.len() / self.channels
    }

    fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.channels..][..self.channels]
    }

    fn zeros(count: usize, channels: usize) -> Self {
        Self { values: vec![0.0; count * channels], channels }
    }
}

impl TextKernels {
    /// A CPU without products in bf16 computes in fp32.
    pub fn new(Kernels(arch): Kernels, precision: Precision) -> Self {
        Self { arch, pairs: Pairs::of(arch).filter(|_| precision == Precision::Bf16), is_parallel: false }
    }

    /// For one long sequence, which has all the cores.
    pub fn parallel(self) -> Self {
        Self { is_parallel: true, ..self }
    }

    /// How much of a product's depth so many values take.
    fn depth(self, values: usize) -> usize {
        if self.pairs.is_some() { values.div_ceil(2) } else { values }
    }

    /// Rows as the products take them.
    fn narrowed<'a>(self, values: &'a [f32], channels: usize, room: &'a mut Vec<f32>) -> &'a [f32] {
        let Some(pairs) = self.pairs else { return values };
        pairs.narrow(values, channels, room);
        room
    }

    pub fn arithmetic(&self) -> &'static str {
        if self.pairs.is_some() { "bf16" } else { "fp32" }
    }
}

impl Loader for TextKernels {
    type Rows = Rows;
    type Matrix = Matrix;

    fn matrix(&self, weights: &Slab, bias: Option<Vec<f32>>) -> Result<Matrix> {
        Ok(Matrix::new(*self, weights.shape(), &weights.read()?, bias))
    }

    fn rows(&self, values: Vec<f32>, channels: usize) -> Result<Rows> {
        Ok(Rows { values, channels })
    }
}

impl TextOps for TextKernels {
    type Cache = Cache;

    fn each(&self, count: usize, task: impl Fn(&Self, usize) -> Result<Vec<f32>> + Sync) -> Result<Vec<f32>> {
        let kernels = Self { is_parallel: false, ..*self };
        Ok((0..count)
            .into_par_iter()
            .with_max_len(1)
            .map(|index| task(&kernels, index))
            .collect::<Result<Vec<_>>>()?
            .concat())
    }

    fn read(&self, x: &Rows) -> Result<Vec<f32>> {
        Ok(x.values.clone())
    }

    fn linear(&self, x: &Rows, matrix: &Matrix, residual: Option<&Rows>) -> Rows {
        matrix::linear(*self, x, matrix, residual)
    }

    fn mlp(&self, x: &Rows, matrices: &[Matrix; 3], activation: Activation, residual: Option<&Rows>) -> Rows {
        matrix::mlp(*self, x, matrices, activation, residual)
    }

    fn rms_norm(&self, x: &Rows, scale: &Rows, epsilon: f32) -> Rows {
        rowwise::rms_norm(self.arch, x, &scale.values, epsilon)
    }

    fn layer_norm(&self, x: &Rows, norm: &[Rows; 2], epsilon: f32) -> Rows {
        rowwise::layer_norm(self.arch, x, norm, epsilon)
    }

    fn activate(&self, mut x: Rows, activation: Activation) -> Rows {
        dispatch!(self.arch, |simd| rowwise::activate_all(simd, &mut x.values, activation));
        x
    }

    fn rotate(&self, mut x: Rows, heads: usize, angles: &Rows) -> Rows {
        rowwise::rotate(self.arch, &mut x, heads, angles);
        x
    }

    fn attention(&self, queries: &Rows, keys: &Rows, values: &Rows, batch: &Batch, how: Attending) -> Rows {
        mixing::attention(self.arch, [queries, keys, values], batch, how)
    }

    fn cache(&self, heads: Heads, head_width: usize, capacity: usize) -> Cache {
        Cache::new(*self, heads, head_width, capacity)
    }

    fn recall(&self, cache: &mut Cache, queries: &Rows, [keys, values]: &[Rows; 2]) -> Rows {
        cache.append(*self, keys, values);
        cache.attend(*self, queries)
    }

    fn causal_conv(&self, x: &Rows, taps: &Rows, batch: &Batch, activation: Activation) -> Rows {
        mixing::causal_conv(self.arch, x, taps, batch, activation)
    }

    fn delta_rule(&self, inputs: [&Rows; 5], heads: Heads, batch: &Batch) -> Rows {
        mixing::delta_rule(self.arch, inputs, heads, batch)
    }

    fn add(&self, mut a: Rows, b: Option<&Rows>, factor: f32) -> Rows {
        match b {
            Some(b) => a.values.iter_mut().zip(&b.values).for_each(|(a, b)| *a = (*a + b) * factor),
            None => a.values.iter_mut().for_each(|a| *a *= factor),
        }
        a
    }

    fn gate(&self, mut x: Rows, by: &Rows, gate: Gate) -> Rows {
        rowwise::gate(self.arch, &mut x.values, &by.values, gate);
        x
    }

    fn select(&self, x: &Rows, rows: &[usize]) -> Rows {
        Rows { values: rows.iter().map(|row| x.row(*row)).collect::<Vec<_>>().concat(), channels: x.channels }
    }

    fn add_to_rows(&self, mut sum: Rows, x: &Rows, rows: &[usize], weights: &[f32]) -> Rows {
        for ((row, weight), x) in rows.iter().zip(weights).zip(x.values.chunks_exact(x.channels)) {
            sum.values[row * x.len()..].iter_mut().zip(x).for_each(|(sum, x)| *sum += weight * x);
        }
        sum
    }
}

//! Linear layers and MLPs, a block of rows at a time, so that what passes between steps stays in cache.

use regnal_models::{Activation, language::Gate};

use super::{Rows, TextKernels, rowwise};
use crate::{
    product::{self, Epilogue, Packed, TILE_ROWS, evenly, multiply},
    simd::{Unfilled, filled, refill},
};

/// Enough rows to repay reading the weights once.
const BLOCK_ROWS: usize = 32 * TILE_ROWS;

pub struct Matrix {
    packed: Packed,
    bias: Option<Vec<f32>>,
    outputs: usize,
}

/// A block of rows, as the products take them.
struct Operand<'a> {
    values: &'a [f32],
    starts: Vec<usize>,
}

impl TextKernels {
    fn operand<'a>(self, values: &'a [f32], channels: usize, room: &'a mut Vec<f32>) -> Operand<'a> {
        let rows = values.len() / channels;
        let Some(pairs) = self.pairs else { return Operand { values, starts: evenly(rows, channels) } };
        pairs.narrow(values, channels, room);
        Operand { values: room, starts: evenly(rows, channels.div_ceil(2)) }
    }
}

impl Matrix {
    pub fn new(kernels: TextKernels, [outputs, inputs]: [usize; 2], weights: &[f32], bias: Option<Vec<f32>>) -> Self {
        let mut room = Vec::new();
        let values = kernels.operand(weights, inputs, &mut room).values;
        let depth = values.len() / outputs;
        let mut packed = Packed::zeros(kernels.arch, depth, outputs).of_pairs(kernels.pairs);
        packed.set_columns(values, depth);
        Self { packed, bias, outputs }
    }

    fn apply(&self, x: &Operand, residual: Option<&[f32]>, out: &mut Unfilled) {
        let epilogue = Epilogue { bias: self.bias.as_deref(), residual, activation: Activation::Identity };
        multiply(product::Rows::whole(x.values, &x.starts), &self.packed, epilogue, out, self.outputs);
    }
}

/// `fill` gets each block of `x` with its residual, and must write all of its output.
fn by_blocks(
    x: &Rows,
    outputs: usize,
    residual: Option<&Rows>,
    mut fill: impl FnMut(&[f32], Option<&[f32]>, &mut Unfilled),
) -> Rows {
    let block = x.count().div_ceil((x.count() / BLOCK_ROWS).max(1)).next_multiple_of(TILE_ROWS);
    let all = |out: &mut Unfilled| {
        for (index, (x, out)) in x.values.chunks(block * x.channels).zip(out.chunks_mut(block * outputs)).enumerate() {
            fill(x, residual.map(|residual| &residual.values[index * block * outputs..]), out);
        }
    };
    // SAFETY: the blocks cover every row, and a product writes every column of each.
    Rows { values: unsafe { filled(x.count() * outputs, all) }, channels: outputs }
}

pub fn linear(kernels: TextKernels, x: &Rows, matrix: &Matrix, residual: Option<&Rows>) -> Rows {
    let mut room = Vec::new();
    by_blocks(x, matrix.outputs, residual, |block, residual, out| {
        matrix.apply(&kernels.operand(block, x.channels, &mut room), residual, out)
    })
}

pub fn mlp(
    kernels: TextKernels,
    x: &Rows,
    [gate, up, down]: &[Matrix; 3],
    activation: Activation,
    residual: Option<&Rows>,
) -> Rows {
    let (mut room, mut gates, mut inner) = (Vec::new(), Vec::new(), Vec::new());
    by_blocks(x, down.outputs, residual, |block, residual, out| {
        let operand = kernels.operand(block, x.channels, &mut room);
        for (matrix, values) in [(gate, &mut gates), (up, &mut inner)] {
            values.resize(operand.starts.len() * matrix.outputs, 0.0);
            matrix.apply(&operand, None, refill(values));
        }
        rowwise::gate(kernels.arch, &mut inner, &gates, Gate::Activation(activation));
        down.apply(&kernels.operand(&inner, up.outputs, &mut room), residual, out);
    })
}

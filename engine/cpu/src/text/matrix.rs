//! Linear layers and MLPs, a block of rows at a time, so that what passes between steps stays in cache.

use rayon::prelude::*;
use regnal_models::{Activation, language::Gate};

use super::{Rows, TextKernels, rowwise};
use crate::{
    product::{self, Epilogue, PANEL, Packed, TILE_ROWS, evenly, multiply},
    simd::{Unfilled, filled, refill},
};

/// Enough rows to repay reading the weights once.
const BLOCK_ROWS: usize = 32 * TILE_ROWS;
/// Fewer weights are read sooner than another core is woken.
const SHARED_WEIGHTS: usize = 1 << 17;

pub struct Matrix {
    packed: Packed,
    bias: Option<Vec<f32>>,
    inputs: usize,
    outputs: usize,
}

/// A block of rows, as the products take them.
struct Operand<'a> {
    values: &'a [f32],
    starts: Vec<usize>,
    /// A single row is bound by reading the weights, so each core reads some of them.
    is_shared: bool,
}

/// Buffers that last from one block to the next.
type Rooms = [Vec<f32>; 3];

impl TextKernels {
    fn operand<'a>(self, values: &'a [f32], channels: usize, room: &'a mut Vec<f32>) -> Operand<'a> {
        let rows = values.len() / channels;
        let (starts, is_shared) = (evenly(rows, self.depth(channels)), self.is_parallel && rows == 1);
        Operand { values: self.narrowed(values, channels, room), starts, is_shared }
    }

    /// `fill` gets each block of `x` with its residual, and must write all of its output.
    fn by_blocks(
        self,
        x: &Rows,
        outputs: usize,
        residual: Option<&Rows>,
        fill: impl Fn(&mut Rooms, &[f32], Option<&[f32]>, &mut Unfilled) + Sync,
    ) -> Rows {
        let cores = if self.is_parallel { rayon::current_num_threads() } else { 1 };
        let block =
            x.count().div_ceil((x.count() / BLOCK_ROWS).max(1).next_multiple_of(cores)).next_multiple_of(TILE_ROWS);
        let one = |rooms: &mut Rooms, (index, out): (usize, &mut Unfilled)| {
            let x = &x.values[index * block * x.channels..][..out.len() / outputs * x.channels];
            fill(rooms, x, residual.map(|residual| &residual.values[index * block * outputs..]), out);
        };
        let all = |out: &mut Unfilled| {
            if cores > 1 && x.count() > block {
                return out.par_chunks_mut(block * outputs).enumerate().for_each_init(Rooms::default, one);
            }
            let mut rooms = Rooms::default();
            out.chunks_mut(block * outputs).enumerate().for_each(|block| one(&mut rooms, block));
        };
        // SAFETY: the blocks cover every row, and a product writes every column of each.
        Rows { values: unsafe { filled(x.count() * outputs, all) }, channels: outputs }
    }
}

impl Matrix {
    pub fn new(kernels: TextKernels, [outputs, inputs]: [usize; 2], weights: &[f32], bias: Option<Vec<f32>>) -> Self {
        let mut packed = Packed::zeros(kernels.arch, kernels.depth(inputs), outputs).of_pairs(kernels.pairs);
        packed.set_columns(kernels.narrowed(weights, inputs, &mut Vec::new()), kernels.depth(inputs));
        Self { packed, bias, inputs, outputs }
    }

    fn apply(&self, x: &Operand, residual: Option<&[f32]>, out: &mut Unfilled) {
        let columns = |first: usize, count: usize, out: &mut Unfilled| {
            let [bias, residual] = [self.bias.as_deref(), residual].map(|values| values.map(|values| &values[first..]));
            let (rows, epilogue) =
                (product::Rows::whole(x.values, &x.starts), Epilogue { bias, residual, ..Epilogue::NONE });
            multiply(rows, self.packed.columns(first..first + count), epilogue, out, self.outputs);
        };
        if !x.is_shared || self.inputs * self.outputs < SHARED_WEIGHTS {
            return columns(0, self.outputs, out);
        }
        let share = self.outputs.div_ceil(rayon::current_num_threads()).next_multiple_of(PANEL);
        out.par_chunks_mut(share).enumerate().for_each(|(index, out)| columns(index * share, out.len(), out));
    }
}

pub fn linear(kernels: TextKernels, x: &Rows, matrix: &Matrix, residual: Option<&Rows>) -> Rows {
    kernels.by_blocks(x, matrix.outputs, residual, |[room, ..], block, residual, out| {
        matrix.apply(&kernels.operand(block, x.channels, room), residual, out)
    })
}

pub fn mlp(
    kernels: TextKernels,
    x: &Rows,
    [gate, up, down]: &[Matrix; 3],
    activation: Activation,
    residual: Option<&Rows>,
) -> Rows {
    kernels.by_blocks(x, down.outputs, residual, |[room, gates, inner], block, residual, out| {
        let operand = kernels.operand(block, x.channels, room);
        for (matrix, values) in [(gate, &mut *gates), (up, &mut *inner)] {
            values.resize(operand.starts.len() * matrix.outputs, 0.0);
            matrix.apply(&operand, None, refill(values));
        }
        rowwise::gate(kernels.arch, inner, gates, Gate::Activation(activation));
        down.apply(&kernels.operand(inner, up.outputs, room), residual, out);
    })
}

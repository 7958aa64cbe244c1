//! The matrix product under every convolution, linear layer and attention.
//!
//! General libraries pack both operands on each call and leave bias and activation to later passes.
//! Here the weights are packed once, the other operand is read where it lies, and a tile gets its
//! bias, residual and activation while it is still in registers.

use std::{hint::black_box, ops::Range, time::Instant};

use pulp::{Arch, Simd};
use regnal_models::Activation;

use crate::{
    math,
    pairs::Pairs,
    simd::{Unfilled, dispatch, load, prefetch, store},
};

/// With four vectors across, a tile takes 24 of 32 registers; with two, 12 of 16.
pub const TILE_ROWS: usize = 6;
/// The part of a panel that is worked on at once stays in the second-level cache.
const MAX_DEPTH: usize = 1024;
/// So does a block of rows, where they are short enough.
const BLOCK_VALUES: usize = 64 << 10;
const MIN_BLOCK_ROWS: usize = 34 * TILE_ROWS;
const LINE: usize = 16;
/// A whole number of panels, with any instruction set.
pub const PANEL: usize = 64;

#[inline(always)]
fn panel_width<S: Simd>(_: S) -> (usize, usize) {
    (S::F32_LANES, S::F32_LANES * if S::REGISTER_COUNT >= 32 { 4 } else { 2 })
}

/// The right operand, `depth` by `columns`, as panels of a few vectors' width.
pub struct Packed {
    arch: Arch,
    depth: usize,
    columns: usize,
    values: Vec<f32>,
    /// The first value that begins a cache line.
    start: usize,
    pairs: Option<Pairs>,
}

/// Some of a right operand's columns, and some of its depth.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    whole: &'a Packed,
    first_column: usize,
    columns: usize,
    first_depth: usize,
    depth: usize,
}

impl<'a> From<&'a Packed> for Part<'a> {
    fn from(whole: &'a Packed) -> Self {
        Self { whole, first_column: 0, columns: whole.columns, first_depth: 0, depth: whole.depth }
    }
}

impl Packed {
    pub fn zeros(arch: Arch, depth: usize, columns: usize) -> Self {
        let values = vec![0.0; depth * columns.next_multiple_of(LINE) + LINE];
        Self { arch, depth, columns, start: values.as_ptr().align_offset(LINE * size_of::<f32>()), values, pairs: None }
    }

    /// With the proof, each value of both operands is two in bf16.
    pub fn of_pairs(self, pairs: Option<Pairs>) -> Self {
        Self { pairs, ..self }
    }

    /// They begin and end with a panel.
    pub fn columns(&self, columns: Range<usize>) -> Part<'_> {
        assert!(
            columns.start.is_multiple_of(PANEL) && (columns.end == self.columns || columns.end.is_multiple_of(PANEL))
        );
        assert!(columns.end <= self.columns);
        Part { first_column: columns.start, columns: columns.len(), ..self.into() }
    }

    pub fn depths(&self, depths: Range<usize>) -> Part<'_> {
        assert!(depths.end <= self.depth);
        Part { first_depth: depths.start, depth: depths.len(), ..self.into() }
    }

    /// Each panel, with its first column, its columns and its padded width.
    fn panels(&mut self) -> impl Iterator<Item = (&mut [f32], usize, usize, usize)> {
        let (lanes, full) = dispatch!(self.arch, |simd| panel_width(simd));
        let (depth, columns) = (self.depth, self.columns);
        self.values[self.start..].chunks_mut(full * depth).zip((0..columns).step_by(full)).map(move |(panel, first)| {
            let used = full.min(columns - first);
            (panel, first, used, used.next_multiple_of(lanes))
        })
    }

    /// Column `n` is the `depth` values at `n * stride`.
    pub fn set_columns(&mut self, values: &[f32], stride: usize) {
        let depth = self.depth;
        for (panel, first, used, width) in self.panels() {
            // In strips, so that the rows being written stay in the first-level cache.
            for top in (0..depth).step_by(64) {
                for column in 0..used {
                    let source = &values[(first + column) * stride..][top..depth.min(top + 64)];
                    panel[top * width..]
                        .chunks_exact_mut(width)
                        .zip(source)
                        .for_each(|(row, value)| row[column] = *value);
                }
            }
        }
    }

    pub fn set_column(&mut self, column: usize, values: &[f32]) {
        let (panel, first, _, width) =
            self.panels().find(|(_, first, used, _)| column < first + used).expect("the column exists");
        panel[column - first..].iter_mut().step_by(width).zip(values).for_each(|(cell, value)| *cell = *value);
    }

    /// The row is still zeros. With pairs, each value has its bf16 in the low half, and two rows in turn fill one of the depth.
    pub fn set_row(&mut self, row: usize, values: &[f32]) {
        let (row, shift) = if self.pairs.is_some() { (row / 2, row % 2 * 16) } else { (row, 0) };
        for (panel, first, used, width) in self.panels() {
            for (cell, value) in panel[row * width..][..used].iter_mut().zip(&values[first..]) {
                *cell = f32::from_bits(cell.to_bits() | value.to_bits() << shift);
            }
        }
    }

    /// Row `k` is the `columns` values at `k * stride`.
    pub fn set_rows(&mut self, values: &[f32], stride: usize) {
        let depth = self.depth;
        for (panel, first, used, width) in self.panels() {
            for (index, row) in panel.chunks_exact_mut(width).take(depth).enumerate() {
                row[..used].copy_from_slice(&values[index * stride + first..][..used]);
            }
        }
    }
}

/// The left operand. A row is `runs` stretches of `values`, `run_stride` apart: for a convolution,
/// one for each row of its window.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub values: &'a [f32],
    pub starts: &'a [usize],
    pub runs: usize,
    pub run_stride: usize,
}

impl<'a> Rows<'a> {
    pub fn whole(values: &'a [f32], starts: &'a [usize]) -> Self {
        Self { values, starts, runs: 1, run_stride: 0 }
    }
}

pub fn evenly(count: usize, stride: usize) -> Vec<usize> {
    (0..count).map(|row| row * stride).collect()
}

#[derive(Clone, Copy)]
pub struct Epilogue<'a> {
    pub bias: Option<&'a [f32]>,
    /// Laid out as the output is.
    pub residual: Option<&'a [f32]>,
    pub activation: Activation,
}

impl Epilogue<'_> {
    pub const NONE: Self = Self { bias: None, residual: None, activation: Activation::Identity };
}

pub struct Product<'a> {
    a: Rows<'a>,
    b: Part<'a>,
    epilogue: Epilogue<'a>,
    out: &'a mut Unfilled,
    stride: usize,
}

/// Writes row `m` of the product at `out[m * stride..]`.
pub fn multiply<'a>(a: Rows, b: impl Into<Part<'a>>, epilogue: Epilogue, out: &mut Unfilled, stride: usize) {
    multiply_part(a, b.into(), epilogue, out, stride);
}

/// Not generic, so that the kernels are compiled once.
fn multiply_part(a: Rows, b: Part, epilogue: Epilogue, out: &mut Unfilled, stride: usize) {
    let Some(last) = a.starts.iter().max() else { return };
    assert!(b.depth.is_multiple_of(a.runs) && last + (a.runs - 1) * a.run_stride + b.depth / a.runs <= a.values.len());
    let extent = (a.starts.len() - 1) * stride + b.columns;
    assert!(b.depth > 0 && extent <= out.len() && epilogue.residual.is_none_or(|residual| extent <= residual.len()));
    let mut product = Product { a, b, epilogue, out, stride };
    match b.whole.pairs {
        Some(pairs) => pairs.run(&mut product),
        None => dispatch!(b.whole.arch, |simd| product.run::<_, false>(simd)),
    }
}

/// A part of the depth: some whole runs, or a piece of one.
#[derive(Clone, Copy)]
struct Slab {
    first_run: usize,
    runs: usize,
    offset: usize,
    len: usize,
}

impl Product<'_> {
    fn slabs(&self) -> Vec<Slab> {
        let (runs, len) = (self.a.runs, self.b.depth / self.a.runs);
        if len <= MAX_DEPTH {
            let step = MAX_DEPTH / len;
            return (0..runs)
                .step_by(step)
                .map(|first_run| Slab { first_run, runs: step.min(runs - first_run), offset: 0, len })
                .collect();
        }
        let step = len.div_ceil(len.div_ceil(MAX_DEPTH));
        let pieces = |first_run| {
            (0..len).step_by(step).map(move |offset| Slab { first_run, runs: 1, offset, len: step.min(len - offset) })
        };
        (0..runs).flat_map(pieces).collect()
    }

    #[inline(always)]
    pub fn run<S: Simd, const PAIRS: bool>(&mut self, simd: S) {
        let (lanes, full) = panel_width(simd);
        let (count, slabs) = (self.a.starts.len(), self.slabs());
        let blocks = (count / (BLOCK_VALUES / self.b.depth).max(MIN_BLOCK_ROWS)).max(1);
        let block = count.div_ceil(blocks).next_multiple_of(TILE_ROWS);
        for top in (0..count).step_by(block) {
            let rows = top..count.min(top + block);
            for column in (0..self.b.columns).step_by(full) {
                for &slab in &slabs {
                    match (self.b.columns - column).min(full).div_ceil(lanes) {
                        1 => self.strip::<S, 1, PAIRS>(simd, rows.clone(), column, slab),
                        2 => self.strip::<S, 2, PAIRS>(simd, rows.clone(), column, slab),
                        3 if S::REGISTER_COUNT >= 32 => self.strip::<S, 3, PAIRS>(simd, rows.clone(), column, slab),
                        4 if S::REGISTER_COUNT >= 32 => self.strip::<S, 4, PAIRS>(simd, rows.clone(), column, slab),
                        _ => unreachable!("a panel is no wider"),
                    }
                }
            }
        }
    }

    /// Some rows against one slab of a panel that is `V` vectors wide.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the tile in registers")]
    fn strip<S: Simd, const V: usize, const PAIRS: bool>(
        &mut self,
        simd: S,
        rows: Range<usize>,
        column: usize,
        slab: Slab,
    ) {
        let (a, b, lanes) = (self.a, self.b, S::F32_LANES);
        let (skipped, depth) = (slab.first_run * (b.depth / a.runs) + slab.offset, slab.runs * slab.len);
        let first = b.whole.start + (b.first_column + column) * b.whole.depth + (b.first_depth + skipped) * V * lanes;
        let panel = &b.whole.values[first..][..depth * V * lanes];
        let (is_first, is_last) = (skipped == 0, skipped + depth == b.depth);
        let last_width = lanes.min(b.columns - column - (V - 1) * lanes);
        let width = |vector| if vector + 1 < V { lanes } else { last_width };

        let mut bias = [simd.splat_f32s(0.0); V];
        if let Some(values) = self.epilogue.bias.filter(|_| is_first) {
            for vector in 0..V {
                bias[vector] = load(simd, values, column + vector * lanes, width(vector));
            }
        }
        // Most tiles need no more than this, straight from the registers.
        let activation = self.epilogue.activation;
        let is_simple =
            is_first && is_last && last_width == lanes && matches!(activation, Activation::Identity | Activation::Relu);
        let floor = simd.splat_f32s(if activation == Activation::Relu { 0.0 } else { f32::NEG_INFINITY });
        // The next slab follows this one in memory, and is fetched a line at a time meanwhile.
        let mut ahead = panel.as_ptr_range().end;
        let pace = (V * lanes).div_ceil(rows.len().div_ceil(TILE_ROWS)).min(LINE);

        for top in rows.clone().step_by(TILE_ROWS) {
            let mut sums = [bias; TILE_ROWS];
            let mut sources = [a.values.as_ptr(); TILE_ROWS];
            for row in 0..TILE_ROWS {
                // A tile past the end repeats the last row, and stores nothing for it.
                let start = a.starts[(top + row).min(rows.end - 1)] + slab.first_run * a.run_stride + slab.offset;
                sources[row] = sources[row].wrapping_add(start);
            }
            let mut weights = panel.as_ptr().cast::<[S::f32s; V]>();
            for run in 0..slab.runs {
                for k in run * a.run_stride..run * a.run_stride + slab.len {
                    prefetch(ahead);
                    ahead = ahead.wrapping_add(pace);
                    // SAFETY: `panel` holds `V` vectors for each step, and `multiply` checked that
                    // every run of every row lies in `a.values`. Only `Pairs::run` sets `PAIRS`.
                    unsafe {
                        let step = weights.read_unaligned();
                        weights = weights.add(1);
                        for row in 0..TILE_ROWS {
                            let value = simd.splat_f32s(sources[row].add(k).read());
                            for vector in 0..V {
                                sums[row][vector] = match PAIRS {
                                    true => Pairs::mul_add::<S>(value, step[vector], sums[row][vector]),
                                    false => simd.mul_add_e_f32s(value, step[vector], sums[row][vector]),
                                };
                            }
                        }
                    }
                }
            }

            if is_simple && top + TILE_ROWS <= rows.end {
                for row in 0..TILE_ROWS {
                    let at = (top + row) * self.stride + column;
                    let (out, residual) = (
                        &mut self.out[at..][..V * lanes],
                        self.epilogue.residual.map(|values| &values[at..][..V * lanes]),
                    );
                    for vector in 0..V {
                        let mut sum = sums[row][vector];
                        if let Some(residual) = residual {
                            sum = simd.add_f32s(sum, load(simd, residual, vector * lanes, lanes));
                        }
                        store(simd, out, vector * lanes, lanes, simd.max_f32s(floor, sum));
                    }
                }
                continue;
            }
            // A copy, so that only the loop below indexes memory and the sums above stay in registers.
            let tile = black_box(sums);
            for (row, sums) in (top..rows.end).zip(&tile) {
                let at = row * self.stride + column;
                for vector in 0..V {
                    let (at, width, mut sum) = (at + vector * lanes, width(vector), sums[vector]);
                    if !is_first {
                        // SAFETY: the slab before this one stored these values.
                        let earlier = unsafe { self.out[at..][..width].assume_init_ref() };
                        sum = simd.add_f32s(sum, load(simd, earlier, 0, width));
                    }
                    if is_last {
                        if let Some(residual) = self.epilogue.residual {
                            sum = simd.add_f32s(sum, load(simd, residual, at, width));
                        }
                        sum = math::activate(simd, sum, self.epilogue.activation);
                    }
                    store(simd, self.out, at, width, sum);
                }
            }
        }
    }
}

/// One core's limit in floating-point operations a second: multiply-adds that touch no memory.
pub fn matrix_rate() -> f64 {
    #[inline(always)]
    fn spin<S: Simd>(simd: S) -> f64 {
        const STEPS: usize = 20_000_000;
        let (factor, term) = black_box((simd.splat_f32s(0.999), simd.splat_f32s(0.5)));
        let mut sums = black_box([term; 12]);
        let start = Instant::now();
        for _ in 0..STEPS {
            for sum in &mut sums {
                *sum = simd.mul_add_e_f32s(*sum, factor, term);
            }
        }
        (2 * STEPS * black_box(sums).len() * S::F32_LANES) as f64 / start.elapsed().as_secs_f64()
    }
    dispatch!(Arch::new(), |simd| spin(simd))
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::{Kernels, simd::refill};

    #[test]
    fn any_shape_gives_the_plain_sums_and_writes_nothing_else() {
        let mut rng = Rng::with_seed(0);
        for case in 0..300 {
            let (count, columns, runs) =
                (rng.usize(1..[20, 500][usize::from(case % 20 == 0)]), rng.usize(1..140), rng.usize(1..4));
            let len = rng.usize(1..[40, 700, 2500][case % 3]);
            let (depth, run_stride, stride) = (runs * len, len + rng.usize(..9), columns + rng.usize(..3));
            let starts: Vec<usize> = (0..count).map(|_| rng.usize(..100)).collect();
            // Small whole numbers, so that sums are exact in any order.
            let mut numbers = |len| (0..len).map(|_| f32::from(rng.i8(-4..=4))).collect::<Vec<_>>();
            let (a, b, bias, residual) =
                (numbers(100 + runs * run_stride), numbers(columns * depth), numbers(columns), numbers(count * stride));

            let mut expected = vec![-1.0; count * stride];
            for (row, column) in (0..count).flat_map(|row| (0..columns).map(move |column| (row, column))) {
                let sum: f32 =
                    (0..depth).map(|k| a[starts[row] + k / len * run_stride + k % len] * b[column * depth + k]).sum();
                expected[row * stride + column] = (sum + bias[column] + residual[row * stride + column]).max(0.0);
            }
            for Kernels(arch) in Kernels::all() {
                let (mut packed, mut out) = (Packed::zeros(arch, depth, columns), vec![-1.0; count * stride]);
                packed.set_columns(&b, depth);
                let epilogue = Epilogue { bias: Some(&bias), residual: Some(&residual), activation: Activation::Relu };
                multiply(
                    Rows { values: &a, starts: &starts, runs, run_stride },
                    &packed,
                    epilogue,
                    refill(&mut out),
                    stride,
                );
                assert_eq!(out, expected, "case {case} on {arch:?}");
            }
        }
    }
}

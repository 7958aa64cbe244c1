//! 3 by 3 convolution by Winograd's F(4x4, 3x3), which takes a quarter of the multiplications.
//! The transforms are those of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks".

#![expect(clippy::needless_range_loop, reason = "constant indices keep a tile in registers")]

use std::cell::Cell;

use pulp::{Arch, Simd};
use regnal_models::Geometry;

use crate::{
    map::{Map, View, produce},
    math,
    product::{Epilogue, Packed, Rows, TILE_ROWS, evenly, multiply},
    simd::{Unfilled, dispatch, load, refill, store, vectors},
};

/// The sides of a tile of output, and of the input that it needs.
const OUT: usize = 4;
const IN: usize = 6;

thread_local! {
    /// Kept between layers, since zeroing it each time costs 3% of a ResNet.
    static SCRATCH: Cell<Vec<f32>> = const { Cell::new(Vec::new()) };
}

pub struct Winograd {
    arch: Arch,
    inputs: usize,
    outputs: usize,
    /// One matrix for each place in a transformed tile.
    planes: Vec<Packed>,
}

/// A sample, and the row and column at which a tile of its output begins.
type Tile = [usize; 3];

impl Winograd {
    /// Narrow layers spend more on transforms than they save. Very wide ones have small maps, and
    /// spend it on reading four times the weights.
    pub fn suits(geometry: &Geometry) -> bool {
        (geometry.kernel, geometry.stride, geometry.padding) == ([3, 3], [1, 1], 1)
            && (16..=256).contains(&geometry.inputs)
    }

    pub fn new(arch: Arch, &Geometry { inputs, outputs, .. }: &Geometry, weights: &[f32]) -> Self {
        const G: [[f32; 3]; IN] = [
            [1.0 / 4.0, 0.0, 0.0],
            [-1.0 / 6.0, -1.0 / 6.0, -1.0 / 6.0],
            [-1.0 / 6.0, 1.0 / 6.0, -1.0 / 6.0],
            [1.0 / 24.0, 1.0 / 12.0, 1.0 / 6.0],
            [1.0 / 24.0, -1.0 / 12.0, 1.0 / 6.0],
            [0.0, 0.0, 1.0],
        ];
        let combine = |out: &mut [f32], terms: [&[f32]; 3], g: [f32; 3]| {
            for (((out, a), b), c) in out.iter_mut().zip(terms[0]).zip(terms[1]).zip(terms[2]) {
                *out = g[0] * a + g[1] * b + g[2] * c;
            }
        };
        // Transposed once to `[row, column, input, output]`, so that all the rest runs along memory.
        let area = inputs * outputs;
        let mut taps = vec![0.0; 9 * area];
        for (block, filters) in weights.chunks(16 * 9 * inputs).enumerate() {
            for (index, row) in taps.chunks_exact_mut(outputs).enumerate() {
                row[16 * block..]
                    .iter_mut()
                    .zip(filters[index..].iter().step_by(9 * inputs))
                    .for_each(|(to, from)| *to = *from);
            }
        }
        let (mut half, mut plane, mut planes) = (vec![0.0; 3 * area], vec![0.0; area], Vec::new());
        for down in G {
            combine(&mut half, [0, 1, 2].map(|row| &taps[row * 3 * area..]), down);
            for across in G {
                combine(&mut plane, [0, 1, 2].map(|column| &half[column * area..]), across);
                let mut packed = Packed::zeros(arch, inputs, outputs);
                packed.set_rows(&plane, outputs);
                planes.push(packed);
            }
        }
        Self { arch, inputs, outputs, planes }
    }

    pub fn apply(&self, x: &View, epilogue: Epilogue) -> Map {
        let [samples, rows, columns, _] = x.shape;
        let corners = |sample| {
            (0..rows)
                .step_by(OUT)
                .flat_map(move |row| (0..columns).step_by(OUT).map(move |column| [sample, row, column]))
        };
        let tiles: Vec<Tile> = (0..samples).flat_map(corners).collect();
        // Few tiles at a time stay in cache; more of them repay the reading of larger weights.
        let block = tiles
            .len()
            .div_ceil(tiles.len().div_ceil((self.inputs / 2).max(4 * TILE_ROWS)))
            .next_multiple_of(TILE_ROWS);
        // The extra line keeps a plane's rows out of one another's cache sets.
        let (in_stride, out_stride) = (IN * IN * self.inputs + 16, IN * IN * self.outputs + 16);
        let mut scratch = SCRATCH.take();
        scratch.resize(scratch.len().max(block * (in_stride + out_stride)), 0.0);
        let (spread, products) = scratch.split_at_mut(block * in_stride);
        let (starts, shape) = (evenly(block, in_stride), [samples, rows, columns, self.outputs]);

        let fill = |out: &mut Unfilled| {
            for tiles in tiles.chunks(block) {
                for (tile, spread) in tiles.iter().zip(spread.chunks_exact_mut(in_stride)) {
                    dispatch!(self.arch, |simd| transform_input(simd, x, *tile, refill(spread)));
                }
                for (place, plane) in self.planes.iter().enumerate() {
                    let rows = Rows::whole(&spread[place * self.inputs..], &starts[..tiles.len()]);
                    multiply(rows, plane, Epilogue::NONE, refill(&mut products[place * self.outputs..]), out_stride);
                }
                for (tile, products) in tiles.iter().zip(products.chunks_exact(out_stride)) {
                    dispatch!(self.arch, |simd| transform_output(simd, products, *tile, epilogue, out, shape));
                }
            }
        };
        // SAFETY: the tiles cover the map, and each stores all of its pixels.
        let map = unsafe { produce(shape, fill) };
        SCRATCH.set(scratch);
        map
    }
}

#[inline(always)]
fn transform_input<S: Simd>(simd: S, x: &View, [sample, top, left]: Tile, out: &mut Unfilled) {
    let ([_, rows, columns, channels], values) = (x.shape, x.values());
    for (channel, width) in vectors::<S>(channels) {
        let mut half = [[simd.splat_f32s(0.0); IN]; IN];
        for i in 0..IN {
            let row = (top + i).wrapping_sub(1);
            if row < rows {
                let mut line = [simd.splat_f32s(0.0); IN];
                for j in 0..IN {
                    let column = (left + j).wrapping_sub(1);
                    if column < columns {
                        line[j] =
                            load(simd, values, ((sample * rows + row) * columns + column) * channels + channel, width);
                    }
                }
                half[i] = spread(simd, line);
            }
        }
        for j in 0..IN {
            let line = spread(simd, [half[0][j], half[1][j], half[2][j], half[3][j], half[4][j], half[5][j]]);
            for i in 0..IN {
                store(simd, out, (i * IN + j) * channels + channel, width, line[i]);
            }
        }
    }
}

#[inline(always)]
fn transform_output<S: Simd>(
    simd: S,
    products: &[f32],
    [sample, top, left]: Tile,
    epilogue: Epilogue,
    out: &mut Unfilled,
    shape: [usize; 4],
) {
    let [_, rows, columns, channels] = shape;
    for (channel, width) in vectors::<S>(channels) {
        let zero = simd.splat_f32s(0.0);
        let bias = if let Some(bias) = epilogue.bias { load(simd, bias, channel, width) } else { zero };
        let mut half = [[zero; OUT]; IN];
        for j in 0..IN {
            let mut line = [zero; IN];
            for i in 0..IN {
                line[i] = load(simd, products, (i * IN + j) * channels + channel, width);
            }
            half[j] = gather(simd, line);
        }
        for i in 0..OUT.min(rows - top) {
            let line = gather(simd, [half[0][i], half[1][i], half[2][i], half[3][i], half[4][i], half[5][i]]);
            for j in 0..OUT.min(columns - left) {
                let at = ((sample * rows + top + i) * columns + left + j) * channels + channel;
                let mut sum = simd.add_f32s(line[j], bias);
                if let Some(residual) = epilogue.residual {
                    sum = simd.add_f32s(sum, load(simd, residual, at, width));
                }
                store(simd, out, at, width, math::activate(simd, sum, epilogue.activation));
            }
        }
    }
}

/// `factor * a + b`.
#[inline(always)]
fn scaled<S: Simd>(simd: S, factor: f32, a: S::f32s, b: S::f32s) -> S::f32s {
    simd.mul_add_e_f32s(simd.splat_f32s(factor), a, b)
}

/// The input transform along one axis.
#[inline(always)]
fn spread<S: Simd>(simd: S, d: [S::f32s; IN]) -> [S::f32s; IN] {
    let (even, odd) = (scaled(simd, -4.0, d[2], d[4]), scaled(simd, -4.0, d[1], d[3]));
    let (near, far) = (simd.sub_f32s(d[4], d[2]), simd.sub_f32s(d[3], d[1]));
    [
        scaled(simd, 4.0, d[0], scaled(simd, -5.0, d[2], d[4])),
        simd.add_f32s(even, odd),
        simd.sub_f32s(even, odd),
        scaled(simd, 2.0, far, near),
        scaled(simd, -2.0, far, near),
        scaled(simd, 4.0, d[1], scaled(simd, -5.0, d[3], d[5])),
    ]
}

/// The output transform along one axis.
#[inline(always)]
fn gather<S: Simd>(simd: S, m: [S::f32s; IN]) -> [S::f32s; OUT] {
    let (inner_sum, inner_difference) = (simd.add_f32s(m[1], m[2]), simd.sub_f32s(m[1], m[2]));
    let (outer_sum, outer_difference) = (simd.add_f32s(m[3], m[4]), simd.sub_f32s(m[3], m[4]));
    [
        simd.add_f32s(simd.add_f32s(m[0], inner_sum), outer_sum),
        scaled(simd, 2.0, outer_difference, inner_difference),
        scaled(simd, 4.0, outer_sum, inner_sum),
        simd.add_f32s(scaled(simd, 8.0, outer_difference, inner_difference), m[5]),
    ]
}

//! Depthwise convolution.

use pulp::{Arch, Simd};
use regnal_models::{DEPTHWISE_SIDE as SIDE, Dense};

use crate::{
    map::{Map, View, produce},
    simd::{Unfilled, dispatch, load, store, vectors},
};

/// Outputs computed side by side, so that a loaded input serves up to seven of them.
const STRIP: usize = 7;

pub struct Depthwise {
    /// `[row, column, channel]`.
    weights: Vec<f32>,
    bias: Vec<f32>,
}

impl Depthwise {
    pub fn new(dense: Dense) -> Self {
        Self { weights: dense.by_tap(), bias: dense.bias }
    }

    pub fn apply(&self, arch: Arch, x: &View) -> Map {
        let [_, rows, columns, _] = x.shape;
        let framed = x.framed(SIDE / 2, [rows + SIDE - 1, columns.next_multiple_of(STRIP) + SIDE - 1]);
        // SAFETY: `filter` visits every row, strip and channel.
        unsafe { produce(x.shape, |out| dispatch!(arch, |simd| self.filter(simd, &framed, out, x.shape))) }
    }

    #[inline(always)]
    fn filter<S: Simd>(&self, simd: S, x: &View, out: &mut Unfilled, [_, rows, columns, channels]: [usize; 4]) {
        let ([_, framed_rows, framed_columns, _], values) = (x.shape, x.values());
        let stride = framed_columns * channels;
        for (index, out) in out.chunks_exact_mut(columns * channels).enumerate() {
            let top = &values[(index / rows * framed_rows + index % rows) * stride..];
            for (channel, width) in vectors::<S>(channels) {
                for left in (0..columns).step_by(STRIP) {
                    let corner = &top[left * channels + channel..];
                    // Two copies, so that the usual one tests no widths in its loop.
                    let sums = if width == S::F32_LANES {
                        self.strip(simd, corner, stride, channel, S::F32_LANES)
                    } else {
                        self.strip(simd, corner, stride, channel, width)
                    };
                    for (column, sum) in (left..columns).zip(sums) {
                        store(simd, out, column * channels + channel, width, sum);
                    }
                }
            }
        }
    }

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the strip in registers")]
    fn strip<S: Simd>(&self, simd: S, corner: &[f32], stride: usize, channel: usize, width: usize) -> [S::f32s; STRIP] {
        let channels = self.bias.len();
        let mut sums = [load(simd, &self.bias, channel, width); STRIP];
        for row in 0..SIDE {
            let mut line = [simd.splat_f32s(0.0); STRIP + SIDE - 1];
            for column in 0..line.len() {
                line[column] = load(simd, corner, row * stride + column * channels, width);
            }
            for tap in 0..SIDE {
                let weight = load(simd, &self.weights, (row * SIDE + tap) * channels + channel, width);
                for column in 0..STRIP {
                    sums[column] = simd.mul_add_e_f32s(line[column + tap], weight, sums[column]);
                }
            }
        }
        sums
    }
}

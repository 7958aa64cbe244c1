//! The operations that memory bounds: input, norm and pooling.

use pulp::{Arch, Simd};
use regnal_models::{Input, Pixels};

use crate::{
    map::{Map, View, produce},
    simd::{Unfilled, dispatch, load, store, vectors},
};

pub fn input(arch: Arch, samples: &[Pixels], input: &Input) -> Map {
    // A whole number of pixels that is also a whole number of vectors.
    const SPAN: usize = 48;
    let scale: [f32; SPAN] = std::array::from_fn(|index| input.scale[index % 3]);
    let shift: [f32; SPAN] = std::array::from_fn(|index| input.shift[index % 3]);
    let [rows, columns] = input.size;
    let fill = |out: &mut Unfilled| {
        for (sample, out) in samples.iter().zip(out.chunks_exact_mut(rows * columns * 3)) {
            let bytes = sample.held::<Vec<u8>>();
            assert_eq!(bytes.len(), out.len());
            dispatch!(arch, |_simd| for (bytes, out) in bytes.chunks(SPAN).zip(out.chunks_mut(SPAN)) {
                for (((out, byte), scale), shift) in out.iter_mut().zip(bytes).zip(&scale).zip(&shift) {
                    out.write(f32::from(*byte) * scale + shift);
                }
            });
        }
    };
    // SAFETY: each sample has a byte for each of its values.
    unsafe { produce([samples.len(), rows, columns, 3], fill) }
}

pub fn layer_norm(arch: Arch, x: &View, scale: &[f32], shift: &[f32], epsilon: f32) -> Map {
    assert_eq!(x.shape[3], scale.len());
    // SAFETY: `normalise` writes each channel of each pixel.
    unsafe { produce(x.shape, |out| dispatch!(arch, |simd| normalise(simd, x.values(), scale, shift, epsilon, out))) }
}

#[inline(always)]
pub fn normalise<S: Simd>(simd: S, x: &[f32], scale: &[f32], shift: &[f32], epsilon: f32, out: &mut Unfilled) {
    let channels = scale.len();
    for (x, out) in x.chunks_exact(channels).zip(out.chunks_exact_mut(channels)) {
        let (whole, rest) = S::as_simd_f32s(x);
        let mut sum = simd.partial_load_f32s(rest);
        for x in whole {
            sum = simd.add_f32s(sum, *x);
        }
        let mean = simd.splat_f32s(simd.reduce_sum_f32s(sum) / channels as f32);

        let in_rest = simd.mask_between_m32s(0, rest.len() as u32).mask();
        let centred = simd.sub_f32s(simd.select_f32s(in_rest, simd.partial_load_f32s(rest), mean), mean);
        let mut squares = simd.mul_f32s(centred, centred);
        for x in whole {
            let centred = simd.sub_f32s(*x, mean);
            squares = simd.mul_add_e_f32s(centred, centred, squares);
        }
        let factor = simd.splat_f32s((simd.reduce_sum_f32s(squares) / channels as f32 + epsilon).sqrt().recip());

        for (at, width) in vectors::<S>(channels) {
            let normal = simd.mul_f32s(simd.sub_f32s(load(simd, x, at, width), mean), factor);
            store(
                simd,
                out,
                at,
                width,
                simd.mul_add_e_f32s(normal, load(simd, scale, at, width), load(simd, shift, at, width)),
            );
        }
    }
}

pub fn max_pool(arch: Arch, x: &View) -> Map {
    let [samples, rows, columns, channels] = x.shape;
    let shape = [samples, rows.div_ceil(2), columns.div_ceil(2), channels];
    // SAFETY: `pool` writes each channel of each pixel.
    unsafe { produce(shape, |out| dispatch!(arch, |simd| pool(simd, x, out))) }
}

#[inline(always)]
fn pool<S: Simd>(simd: S, x: &View, out: &mut Unfilled) {
    let ([_, rows, columns, channels], values) = (x.shape, x.values());
    // At an edge the window repeats a pixel, which leaves its maximum alone.
    let around = |centre: usize, len: usize| [centre.saturating_sub(1), centre, (centre + 1).min(len - 1)];
    for (index, out) in out.chunks_exact_mut(columns.div_ceil(2) * channels).enumerate() {
        let (sample, row) = (index / rows.div_ceil(2), index % rows.div_ceil(2));
        for (column, out) in out.chunks_exact_mut(channels).enumerate() {
            for (channel, width) in vectors::<S>(channels) {
                let mut largest = simd.splat_f32s(f32::NEG_INFINITY);
                for row in around(2 * row, rows) {
                    for column in around(2 * column, columns) {
                        let at = ((sample * rows + row) * columns + column) * channels + channel;
                        largest = simd.max_f32s(largest, load(simd, values, at, width));
                    }
                }
                store(simd, out, channel, width, largest);
            }
        }
    }
}

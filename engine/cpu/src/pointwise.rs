//! The operations that memory bounds: input, norms, rearranging and pooling.

use std::ops::Range;

use pulp::{Arch, Simd};
use regnal_models::{Activation, Gather, Input, Norm, Pixels};

use crate::{
    Kernels,
    map::{Map, View, from_values, produce},
    math,
    simd::{Unfilled, dispatch, load, refill, store, vectors},
};

pub fn sound(samples: &[Pixels], &Input { form, scale, shift, channels }: &Input) -> Map {
    let ([rows, columns], mut values) =
        (form.size(), Vec::with_capacity(samples.len() * form.bytes() / size_of::<f32>() * channels));
    for bytes in samples.iter().flat_map(|sample| sample.held::<Vec<u8>>().as_chunks().0) {
        values.extend((0..channels).map(|channel| f32::from_ne_bytes(*bytes) * scale[channel] + shift[channel]));
    }
    from_values(values, [samples.len(), rows, columns, channels])
}

pub fn pictures(arch: Arch, samples: &[Pixels], input: &Input, frames: Range<usize>) -> Map {
    // A whole number of pixels that is also a whole number of vectors.
    const SPAN: usize = 48;
    let scale: [f32; SPAN] = std::array::from_fn(|index| input.scale[index % 3]);
    let shift: [f32; SPAN] = std::array::from_fn(|index| input.shift[index % 3]);
    let ([rows, columns], frame) = (input.form.size(), input.form.frame_bytes());
    let fill = |out: &mut Unfilled| {
        for (sample, out) in samples.iter().zip(out.chunks_exact_mut(frames.len() * frame)) {
            let bytes = &sample.held::<Vec<u8>>()[frames.start * frame..][..out.len()];
            dispatch!(arch, |_simd| for (bytes, out) in bytes.chunks(SPAN).zip(out.chunks_mut(SPAN)) {
                for (((out, byte), scale), shift) in out.iter_mut().zip(bytes).zip(&scale).zip(&shift) {
                    out.write(f32::from(*byte) * scale + shift);
                }
            });
        }
    };
    // SAFETY: each sample has a byte for each of its values.
    unsafe { produce([samples.len() * frames.len(), rows, columns, 3], fill) }
}

pub fn layer_norm(arch: Arch, x: &View, Norm { scale, shift, epsilon, activation }: &Norm<Kernels>) -> Map {
    let (scale, shift, channels) = (View::of(scale), View::of(shift), x.shape[3]);
    let (values, scale, shift) = (x.values(), scale.values(), shift.values());
    assert_eq!(channels, scale.len());
    #[inline(always)]
    fn activated<S: Simd>(
        simd: S,
        x: &[f32],
        [scale, shift]: [&[f32]; 2],
        epsilon: f32,
        activation: Activation,
        out: &mut Unfilled,
    ) {
        let mut pixel = vec![0.0; scale.len()];
        for (x, out) in x.chunks_exact(scale.len()).zip(out.chunks_exact_mut(scale.len())) {
            normalise(simd, x, scale, shift, epsilon, refill(&mut pixel));
            for (at, width) in vectors::<S>(scale.len()) {
                store(simd, out, at, width, math::activate(simd, load(simd, &pixel, at, width), activation));
            }
        }
    }
    let fill = |out: &mut Unfilled| match activation {
        Activation::Identity => dispatch!(arch, |simd| normalise(simd, values, scale, shift, *epsilon, out)),
        _ => dispatch!(arch, |simd| activated(simd, values, [scale, shift], *epsilon, *activation, out)),
    };
    // SAFETY: each writes every channel of every pixel.
    unsafe { produce(x.shape, fill) }
}

pub fn time_norm(arch: Arch, x: &View, norm: &Norm<Kernels>) -> Map {
    #[inline(always)]
    fn sample<S: Simd>(simd: S, x: &[f32], [scale, shift]: [&[f32]; 2], norm: &Norm<Kernels>, out: &mut Unfilled) {
        // In f64, so that one pass gives the variance of twenty thousand values.
        let (channels, count) = (scale.len(), (x.len() / scale.len()) as f64);
        let (mut sums, mut squares) = (vec![0.0; channels], vec![0.0; channels]);
        for pixel in x.chunks_exact(channels) {
            for ((sum, square), value) in sums.iter_mut().zip(&mut squares).zip(pixel) {
                *sum += f64::from(*value);
                *square += f64::from(*value) * f64::from(*value);
            }
        }
        let affine = |channel: usize| {
            let mean = sums[channel] / count;
            let factor =
                f64::from(scale[channel]) / (squares[channel] / count - mean * mean + f64::from(norm.epsilon)).sqrt();
            (factor as f32, (f64::from(shift[channel]) - mean * factor) as f32)
        };
        let (factors, terms): (Vec<_>, Vec<_>) = (0..channels).map(affine).unzip();
        for (pixel, out) in x.chunks_exact(channels).zip(out.chunks_exact_mut(channels)) {
            for (at, width) in vectors::<S>(channels) {
                let normal = simd.mul_add_e_f32s(
                    load(simd, pixel, at, width),
                    load(simd, &factors, at, width),
                    load(simd, &terms, at, width),
                );
                store(simd, out, at, width, math::activate(simd, normal, norm.activation));
            }
        }
    }
    let (scale, shift, length) = (View::of(&norm.scale), View::of(&norm.shift), x.shape[1..].iter().product());
    assert_eq!(x.shape[3], scale.values().len());
    let fill = |out: &mut Unfilled| {
        for (x, out) in x.values().chunks_exact(length).zip(out.chunks_exact_mut(length)) {
            dispatch!(arch, |simd| sample(simd, x, [scale.values(), shift.values()], norm, out));
        }
    };
    // SAFETY: `sample` writes each channel of each pixel.
    unsafe { produce(x.shape, fill) }
}

pub fn gather(x: &View, order: &Gather) -> Map {
    let (shape, channels) = (order.shape(x.shape), x.shape[3]);
    let mut values = Vec::with_capacity(shape.iter().product());
    for run in x.values().chunks_exact(order.unit * channels) {
        for &source in &order.sources {
            match source {
                Gather::ZEROS => values.resize(values.len() + channels, 0.0),
                _ => values.extend_from_slice(&run[source as usize * channels..][..channels]),
            }
        }
    }
    from_values(values, shape)
}

pub fn mean(arch: Arch, x: &View, pixels: Range<usize>) -> Map {
    let [samples, rows, columns, channels] = x.shape;
    let (mut means, end) = (vec![0.0; samples * channels], pixels.end.min(rows * columns));
    for (x, means) in x.values().chunks_exact(rows * columns * channels).zip(means.chunks_exact_mut(channels)) {
        dispatch!(arch, |_simd| for pixel in x[pixels.start * channels..end * channels].chunks_exact(channels) {
            means.iter_mut().zip(pixel).for_each(|(sum, value)| *sum += value);
        });
        means.iter_mut().for_each(|sum| *sum /= (end - pixels.start) as f32);
    }
    from_values(means, [samples, 1, 1, channels])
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

//! The operations that memory bounds.

use pulp::{Arch, Simd};
use regnal_models::{Activation, language::Gate};

use super::Rows;
use crate::{
    math, pointwise,
    simd::{Unfilled, dispatch, filled, load, refill, store, vectors},
};

pub fn rms_norm(arch: Arch, x: &Rows, scale: &[f32], epsilon: f32) -> Rows {
    #[inline(always)]
    fn normalise<S: Simd>(simd: S, x: &[f32], scale: &[f32], epsilon: f32, out: &mut Unfilled) {
        for (x, out) in x.chunks_exact(scale.len()).zip(out.chunks_exact_mut(scale.len())) {
            let mut squares = simd.splat_f32s(0.0);
            for (at, width) in vectors::<S>(x.len()) {
                let x = load(simd, x, at, width);
                squares = simd.mul_add_e_f32s(x, x, squares);
            }
            let factor = simd.splat_f32s((simd.reduce_sum_f32s(squares) / x.len() as f32 + epsilon).sqrt().recip());
            for (at, width) in vectors::<S>(x.len()) {
                store(
                    simd,
                    out,
                    at,
                    width,
                    simd.mul_f32s(simd.mul_f32s(load(simd, x, at, width), factor), load(simd, scale, at, width)),
                );
            }
        }
    }
    assert!(x.channels.is_multiple_of(scale.len()));
    // SAFETY: the runs of channels cover each row.
    let values = unsafe {
        filled(x.values.len(), |out| dispatch!(arch, |simd| normalise(simd, &x.values, scale, epsilon, out)))
    };
    Rows { values, channels: x.channels }
}

pub fn layer_norm(arch: Arch, x: &Rows, [scale, shift]: &[Rows; 2], epsilon: f32) -> Rows {
    assert_eq!(x.channels, scale.values.len());
    let fill = |out: &mut Unfilled| {
        dispatch!(arch, |simd| pointwise::normalise(simd, &x.values, &scale.values, &shift.values, epsilon, out))
    };
    // SAFETY: `normalise` writes each channel of each row.
    Rows { values: unsafe { filled(x.values.len(), fill) }, channels: x.channels }
}

#[inline(always)]
pub fn activate_all<S: Simd>(simd: S, values: &mut [f32], activation: Activation) {
    for (at, width) in vectors::<S>(values.len()) {
        let activated = math::activate(simd, load(simd, values, at, width), activation);
        store(simd, refill(values), at, width, activated);
    }
}

pub fn rotate(arch: Arch, x: &mut Rows, heads: usize, angles: &Rows) {
    let (half, width) = (angles.channels / 2, x.channels / heads);
    dispatch!(arch, |_simd| for (row, angles) in
        x.values.chunks_exact_mut(heads * width).zip(angles.values.chunks_exact(2 * half))
    {
        let (cosines, sines) = angles.split_at(half);
        for head in row.chunks_exact_mut(width) {
            let (first, second) = head.split_at_mut(half);
            for ((a, b), (cosine, sine)) in first.iter_mut().zip(second).zip(cosines.iter().zip(sines)) {
                (*a, *b) = (*a * cosine - *b * sine, *b * cosine + *a * sine);
            }
        }
    });
}

pub fn gate(arch: Arch, x: &mut [f32], by: &[f32], gate: Gate) {
    #[inline(always)]
    fn apply<S: Simd>(simd: S, x: &mut [f32], by: &[f32], gate: Gate) {
        for (at, width) in vectors::<S>(x.len()) {
            let factor = match (gate, load(simd, by, at, width)) {
                (Gate::Sigmoid, by) => math::sigmoid(simd, by),
                (Gate::Activation(function), by) => math::activate(simd, by, function),
            };
            let product = simd.mul_f32s(load(simd, x, at, width), factor);
            store(simd, refill(x), at, width, product);
        }
    }
    dispatch!(arch, |simd| apply(simd, x, by, gate));
}

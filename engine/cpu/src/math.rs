//! Exponentials and activations on whole vectors, good to about 1e-6.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use pulp::Simd;
use regnal_models::Activation;

/// Coefficients go from the highest power down.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(simd: S, x: S::f32s, coefficients: [f32; N]) -> S::f32s {
    let mut sum = simd.splat_f32s(coefficients[0]);
    for coefficient in &coefficients[1..] {
        sum = simd.mul_add_e_f32s(sum, x, simd.splat_f32s(*coefficient));
    }
    sum
}

#[inline(always)]
pub fn exp<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    // Adding this rounds to a whole number, and leaves it in the low bits as a biased exponent.
    let rounder = simd.splat_f32s(12_582_912.0 + 127.0);
    let x = simd.min_f32s(simd.splat_f32s(80.0), simd.max_f32s(simd.splat_f32s(-60.0), x));
    let rounded = simd.mul_add_e_f32s(x, simd.splat_f32s(LOG2_E), rounder);
    let rest = simd.mul_add_e_f32s(simd.sub_f32s(rounded, rounder), simd.splat_f32s(-LN_2), x);
    let power = simd.wrapping_dyn_shl_u32s(simd.transmute_u32s_f32s(rounded), simd.splat_u32s(23));
    let series = polynomial(simd, rest, [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0]);
    simd.mul_f32s(series, simd.transmute_f32s_u32s(power))
}

/// x86 returns the second operand when one is NaN, so a NaN is passed on and not hidden.
#[inline(always)]
pub fn relu<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    simd.max_f32s(simd.splat_f32s(0.0), x)
}

/// Uses `erfc(z) = p(z)^-16`, formula 7.1.28 of Abramowitz and Stegun.
#[inline(always)]
pub fn gelu<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let z = simd.mul_f32s(simd.abs_f32s(x), simd.splat_f32s(FRAC_1_SQRT_2));
    let mut power =
        polynomial(simd, z, [4.30638e-5, 2.765672e-4, 1.520143e-4, 9.270527e-3, 4.228201e-2, 7.052308e-2, 1.0]);
    for _ in 0..4 {
        power = simd.mul_f32s(power, power);
    }
    simd.mul_add_e_f32s(simd.div_f32s(z, power), simd.splat_f32s(-FRAC_1_SQRT_2), relu(simd, x))
}

#[inline(always)]
pub fn sigmoid<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let one = simd.splat_f32s(1.0);
    simd.div_f32s(one, simd.add_f32s(one, exp(simd, simd.neg_f32s(x))))
}

/// `x * sigmoid(linear x + cubic x^3)`.
#[inline(always)]
fn gated<S: Simd>(simd: S, x: S::f32s, linear: f32, cubic: f32) -> S::f32s {
    let gate = simd.mul_f32s(x, polynomial(simd, simd.mul_f32s(x, x), [-cubic, -linear]));
    simd.div_f32s(x, simd.add_f32s(simd.splat_f32s(1.0), exp(simd, gate)))
}

#[inline(always)]
pub fn activate<S: Simd>(simd: S, x: S::f32s, activation: Activation) -> S::f32s {
    match (activation, activation.gate()) {
        (_, Some([linear, cubic])) => gated(simd, x, linear, cubic),
        (Activation::Relu, _) => relu(simd, x),
        (Activation::Gelu, _) => gelu(simd, x),
        _ => x,
    }
}

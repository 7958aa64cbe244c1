//! Products in bf16, on the CPUs that have them.
//!
//! Two neighbouring values of the depth travel as the bits of one f32, so packing and tiling are
//! the same as in fp32, and only the multiply-add differs. Sums stay in fp32.

use pulp::Arch;

/// Proof that the CPU has the instructions.
#[derive(Clone, Copy, Debug)]
pub struct Pairs(
    #[cfg(target_arch = "x86_64")] pulp::x86::V4,
    #[cfg(not(target_arch = "x86_64"))] std::convert::Infallible,
);

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::{arch::x86_64::*, mem::transmute_copy};

    use pulp::Simd;

    use super::{Arch, Pairs};
    use crate::product::Product;

    impl Pairs {
        pub fn of(arch: Arch) -> Option<Self> {
            let Arch::V4(simd) = arch else { return None };
            is_x86_feature_detected!("avx512bf16").then_some(Self(simd))
        }

        /// Rounds rows of `channels` values. A row of odd length ends with a zero.
        pub fn narrow(self, values: &[f32], channels: usize, out: &mut Vec<f32>) {
            #[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
            fn narrow_row(row: &[f32], out: &mut [f32]) {
                for (values, out) in row.chunks(32).zip(out.chunks_mut(16)) {
                    let (taken, given) = ((1_u64 << values.len()) - 1, (1_u32 << out.len()) - 1);
                    // SAFETY: the masks cover only the two slices, and the vectors are of one size.
                    unsafe {
                        let low = _mm512_maskz_loadu_ps(taken as u16, values.as_ptr());
                        let high = _mm512_maskz_loadu_ps((taken >> 16) as u16, values.as_ptr().wrapping_add(16));
                        _mm512_mask_storeu_ps(
                            out.as_mut_ptr(),
                            given as u16,
                            transmute_copy(&_mm512_cvtne2ps_pbh(high, low)),
                        );
                    }
                }
            }
            let depth = channels.div_ceil(2);
            out.resize(values.len() / channels * depth, 0.0);
            for (row, out) in values.chunks_exact(channels).zip(out.chunks_exact_mut(depth)) {
                // SAFETY: `self` is the proof.
                unsafe { narrow_row(row, out) }
            }
        }

        pub(crate) fn run(self, product: &mut Product) {
            #[target_feature(enable = "avx2,fma,avx512f,avx512bw,avx512cd,avx512dq,avx512vl,avx512bf16")]
            fn run(simd: pulp::x86::V4, product: &mut Product) {
                product.run::<_, true>(simd);
            }
            // SAFETY: `self` is the proof.
            unsafe { run(self.0, product) }
        }

        /// # Safety
        /// It must be reached through [`Self::run`], which has the instruction and vectors of 512 bits.
        #[inline(always)]
        pub(crate) unsafe fn mul_add<S: Simd>(a: S::f32s, b: S::f32s, sum: S::f32s) -> S::f32s {
            // SAFETY: the caller's promise.
            unsafe { transmute_copy(&_mm512_dpbf16_ps(transmute_copy(&sum), transmute_copy(&a), transmute_copy(&b))) }
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
impl Pairs {
    pub fn of(_: Arch) -> Option<Self> {
        None
    }

    pub fn narrow(self, _: &[f32], _: usize, _: &mut Vec<f32>) {
        match self.0 {}
    }

    pub(crate) fn run(self, _: &mut crate::product::Product) {
        match self.0 {}
    }

    pub(crate) unsafe fn mul_add<S: pulp::Simd>(_: S::f32s, _: S::f32s, _: S::f32s) -> S::f32s {
        unreachable!("no product has pairs here")
    }
}

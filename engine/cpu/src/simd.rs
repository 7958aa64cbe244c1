//! Run-time dispatch, and loads and stores that may cover only part of a vector.

use std::mem::MaybeUninit;

use pulp::Simd;

/// A buffer that a kernel is to fill.
pub type Unfilled = [MaybeUninit<f32>];

/// Evaluates the expression with `simd` bound to the instruction set. All that it calls must be
/// `#[inline(always)]`, or it is compiled without those instructions.
macro_rules! dispatch {
    ($arch:expr, |$simd:ident| $body:expr) => {
        match $arch {
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V4($simd) => $simd.vectorize($crate::simd::once(
                #[inline(always)]
                || $body,
            )),
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V3($simd) => $simd.vectorize($crate::simd::once(
                #[inline(always)]
                || $body,
            )),
            #[cfg(target_arch = "aarch64")]
            pulp::Arch::Neon($simd) => $simd.vectorize($crate::simd::once(
                #[inline(always)]
                || $body,
            )),
            _ => {
                let $simd = pulp::Scalar::new();
                $body
            }
        }
    };
}
pub(crate) use dispatch;

/// Any other kind of closure is called through a shim that is not inlined, and runs 50 times slower.
#[inline(always)]
pub fn once<T>(closure: impl FnOnce() -> T) -> impl FnOnce() -> T {
    closure
}

/// Splits `0..len` into vectors, as offset and width. Only the last can be narrow.
#[inline(always)]
pub fn vectors<S: Simd>(len: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..len.div_ceil(S::F32_LANES))
        .map(move |index| (index * S::F32_LANES, S::F32_LANES.min(len - index * S::F32_LANES)))
}

/// Lanes past `width` are zero.
#[inline(always)]
pub fn load<S: Simd>(simd: S, values: &[f32], at: usize, width: usize) -> S::f32s {
    if width == S::F32_LANES {
        bytemuck::pod_read_unaligned(bytemuck::cast_slice(&values[at..][..S::F32_LANES]))
    } else {
        simd.partial_load_f32s(&values[at..][..width])
    }
}

#[inline(always)]
pub fn store<S: Simd>(simd: S, values: &mut Unfilled, at: usize, width: usize, vector: S::f32s) {
    if width == S::F32_LANES {
        // SAFETY: the slice is as long as a vector.
        unsafe { values[at..][..S::F32_LANES].as_mut_ptr().cast::<S::f32s>().write_unaligned(vector) }
    } else {
        let mask = simd.mask_between_m32s(0, width as u32);
        // SAFETY: the mask covers only the slice.
        unsafe { simd.mask_store_ptr_f32s(mask, values[at..][..width].as_mut_ptr().cast(), vector) }
    }
}

/// A new buffer, spared the cost of zeroing.
///
/// # Safety
/// `fill` must write every element.
#[inline(always)]
pub unsafe fn filled(len: usize, fill: impl FnOnce(&mut Unfilled)) -> Vec<f32> {
    let mut values = Vec::with_capacity(len);
    fill(&mut values.spare_capacity_mut()[..len]);
    // SAFETY: the caller's promise.
    unsafe { values.set_len(len) };
    values
}

/// Lets a kernel overwrite a buffer that is in use.
#[inline(always)]
pub fn refill(values: &mut [f32]) -> &mut Unfilled {
    // SAFETY: the layouts are equal, and no kernel stores anything but numbers.
    unsafe { &mut *(std::ptr::from_mut(values) as *mut Unfilled) }
}

/// Asks for a cache line that will be needed soon. Any address will do.
#[inline(always)]
pub fn prefetch(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing, and cannot fault.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

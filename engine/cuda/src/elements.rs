//! Values in a package's precision, as the device stores them.

use half::{bf16, f16, slice::HalfFloatSliceExt, vec::HalfFloatVecExt};
use regnal_models::Precision;

/// Channels are padded with zeros to a multiple of this, which aligns every row for the tensor cores.
pub const GROUP: usize = 8;

pub fn padded(channels: usize) -> usize {
    channels.next_multiple_of(GROUP)
}

pub fn size_of(precision: Precision) -> usize {
    if precision == Precision::Fp32 { 4 } else { 2 }
}

/// Lengthens each row from `len` to `pitch` with zeros.
pub fn pad_rows(values: Vec<f32>, len: usize, pitch: usize) -> Vec<f32> {
    if len == pitch {
        return values;
    }
    values.chunks_exact(len).flat_map(|row| row.iter().copied().chain(std::iter::repeat_n(0.0, pitch - len))).collect()
}

pub fn narrow<T>(values: &[f32], precision: Precision, use_bytes: impl FnOnce(&[u8]) -> T) -> T {
    match precision {
        Precision::Fp32 => use_bytes(bytemuck::cast_slice(values)),
        Precision::Fp16 => use_bytes(bytemuck::cast_slice(&Vec::<f16>::from_f32_slice(values))),
        Precision::Bf16 => use_bytes(bytemuck::cast_slice(&Vec::<bf16>::from_f32_slice(values))),
    }
}

pub fn widen(bytes: &[u8], precision: Precision) -> Vec<f32> {
    match precision {
        Precision::Fp32 => bytemuck::pod_collect_to_vec(bytes),
        Precision::Fp16 => bytemuck::pod_collect_to_vec::<_, f16>(bytes).to_f32_vec(),
        Precision::Bf16 => bytemuck::pod_collect_to_vec::<_, bf16>(bytes).to_f32_vec(),
    }
}

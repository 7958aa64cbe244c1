//! The operations on burn's `flex` backend, overridden where a profile shows that it matters.
//!
//! Each core gets a batch of its own, so cores never wait for one another. Only a model that
//! generates spreads one kernel over them all. No sum crosses samples: a detector's output is the same, bit for
//! bit, in any batch. The instruction set is chosen at run time.

#![allow(
    unsafe_code,
    reason = "kernels write to uninitialised buffers, and the product's inner loop has no bounds checks"
)]

mod attention;
mod conv;
mod depthwise;
mod device;
mod fbank;
mod map;
mod math;
mod mel;
mod ops;
mod pairs;
mod pointwise;
mod product;
mod resample;
mod simd;
mod text;
mod winograd;

pub use device::Cpu;
pub use fbank::filter_bank;
pub use mel::Mel;
pub use ops::Kernels;
pub use product::matrix_rate;
pub use resample::Resampler;
pub use text::TextKernels;

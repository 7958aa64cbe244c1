//! The operations on burn's CUDA backend, overridden with cuBLASLt and a few fused kernels.
//!
//! burn's own products do not use Hopper's `wgmma`, and its stream is private, so that each
//! crossing between its kernels and NVIDIA's costs a synchronisation. A forward pass therefore
//! never crosses: burn owns the activations and their pool, and every kernel runs on our stream.

#![cfg(feature = "cuda")]
#![allow(unsafe_code, reason = "the driver, NVRTC and cuBLASLt are C libraries")]

mod blas;
mod compile;
mod device;
mod elements;
mod fault;
mod memory;
mod ops;
mod probe;
mod text;
mod upload;

pub use device::Gpu;
pub use probe::{Card, Lack, cards};
pub use text::TextGpu;

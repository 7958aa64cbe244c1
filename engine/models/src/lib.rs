//! Model families, each written once against the small set of fused operations in [`Ops`].
//!
//! [`Plain`] gives those operations on any burn backend, and is the reference. The CPU and CUDA
//! crates give faster ones on their own backends. [`Device`] is the door between all of this and
//! the rest of the engine: no tensor type passes it.

mod blueprint;
mod cost;
mod device;
mod families;
mod filter;
mod input;
pub mod language;
mod ops;
pub mod plain;
mod shards;
mod weights;

pub use blueprint::{Blueprint, Precision};
pub use cost::Cost;
pub use device::{Capacity, Device, Model, Pixels};
pub use families::{Architecture, CaptionConfig, Captioner, Medium, Network};
pub use filter::{Dense, Filter, Geometry, dot};
pub use input::{AUDIO_SAMPLES, Form, FrameRate, Input};
pub use ops::{Activation, Bias, DEPTHWISE_SIDE, EVERY_PIXEL, Gather, Norm, Ops};
pub use plain::Plain;
pub use safetensors::Dtype;
pub use shards::{Shards, Tensor};
pub use weights::Weights;

pub type Result<T, E = Fault> = std::result::Result<T, E>;

/// A failure, and whose it is.
#[derive(Clone, Debug, PartialEq, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum Fault {
    /// The miner's.
    #[error("{0}")]
    Broken(String),
    /// Ours: the rules allow this model, and we cannot run it.
    #[error("{0}")]
    Unsupported(String),
    /// The miner's on the reference hardware, and ours on less.
    #[error("the device ran out of memory")]
    OutOfMemory,
    /// The miner's on the reference hardware, and ours on less.
    #[error("the run passed its time limit")]
    OutOfTime,
    /// Ours: the disk, the device or the samples.
    #[error("{0}")]
    Host(String),
}

/// Returns [`Fault::Broken`] with the message unless the condition holds.
#[macro_export]
macro_rules! require {
    ($holds:expr, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err($crate::Fault::Broken(format!($($message)+)));
        }
    };
}

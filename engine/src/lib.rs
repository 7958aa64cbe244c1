//! Samples in, outputs out. Nothing here knows of crowns or chains.

pub mod clip;
mod decode;
mod devices;
mod engine;
pub mod language;
mod manifest;
mod other_keys;
mod output_cache;
pub mod package;
mod pass;
mod resize;
pub mod steady;
mod suite;
pub mod video;

pub use decode::{Image, decode};
pub use devices::{DeviceChoice, DeviceId, Survey};
pub use engine::{Engine, Progress, Task};
pub use manifest::{Manifest, Sample};
pub use package::Package;
pub use regnal_models::{Fault, Result};
pub use suite::Suite;

/// Raise this with any change that can alter an output. Runs record it, and cached outputs of
/// another revision are not reused.
pub const REVISION: u32 = 1;

/// Our fault, at a file.
fn host(path: &std::path::Path, problem: impl std::fmt::Display) -> Fault {
    Fault::Host(format!("{}: {problem}", path.display()))
}

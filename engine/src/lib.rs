//! Samples in, outputs out. Nothing here knows of crowns or chains.

pub mod clip;
mod devices;
mod engine;
pub mod ffmpeg;
pub mod language;
mod manifest;
pub mod media;
mod other_keys;
mod output_cache;
pub mod package;
mod pass;
mod resident;
pub mod steady;
pub mod suite;
pub mod video;

pub use devices::{DeviceChoice, DeviceId, Survey};
pub use engine::{Engine, Progress, Task};
pub use manifest::{Manifest, Sample};
pub use media::{Image, decode};
pub use package::Package;
pub use regnal_models::{Fault, Form, Result};
pub use resident::{Resident, Told};
pub use suite::Suite;

/// Raise this with any change that can alter an output. Runs record it, and cached outputs of
/// another revision are not reused.
pub const REVISION: u32 = 2;

/// Our fault, at a file.
fn host(path: &std::path::Path, problem: impl std::fmt::Display) -> Fault {
    Fault::Host(format!("{}: {problem}", path.display()))
}

//! Models that watch a clip and write about it: their packages, their inputs and their runs.

mod chat;
pub mod cutting;
mod footage;
pub mod package;
mod senses;
pub mod sheets;
mod watching;

pub use self::{
    footage::{Footage, Reel, SAMPLE_RATE},
    senses::Sensed,
    watching::{Omni, Watcher},
};

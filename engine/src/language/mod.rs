//! Language models that answer REAX's items: their entry checks, their fingerprints and their runs.

mod answering;
pub(crate) mod checkpoint;
mod decider;
mod disguises;
pub mod hashes;
pub mod listing;
mod manifest;
pub mod sketch;
pub(crate) mod vocabulary;

pub use self::{
    answering::{Answering, Reader, TextEngine},
    checkpoint::{Checkpoint, Refusal, Role, open_shards},
    manifest::{MANIFEST, Manifest},
    vocabulary::Vocabulary,
};

//! Language models that read a prompt once, and give logits at its last position.
//!
//! Every family is one decoder (`decoder`) under other settings (`config`), written against
//! [`TextOps`]. Prompts are packed with no padding and share their prefixes (`batch`), and only
//! what the last position needs is finished. Only `omni` generates.

mod batch;
mod config;
mod decoder;
mod feed;
mod mixers;
pub mod omni;
mod ops;
mod plain;
mod rope;
mod source;

use std::sync::Arc;

pub use self::{
    batch::{Batch, Prompt},
    config::{Config, Family},
    decoder::{Decoder, Head},
    ops::{Attending, Gate, Heads, Loader, Slab, TextOps},
    plain::PlainText,
};
use crate::{Precision, Result, Shards};

/// All that is needed to build a language model on a device.
#[derive(Clone)]
pub struct Blueprint {
    pub config: Config,
    pub shards: Arc<Shards>,
    pub head: Head,
}

/// What the engine asks of a CPU or a GPU.
pub trait TextDevice: Send + Sync {
    /// Batches that can run at once.
    fn lanes(&self) -> usize;
    /// The tokens that a batch should hold.
    fn batch_tokens(&self) -> usize;
    /// The arithmetic in which a model that asks for this precision runs here.
    fn arithmetic(&self, precision: Precision) -> &'static str;
    fn load(&self, blueprint: &Blueprint, precision: Precision) -> Result<Box<dyn TextModel>>;
    /// It has the whole device to itself.
    fn load_thinker(&self, blueprint: &omni::Blueprint, precision: Precision) -> Result<Box<dyn omni::Generator>>;
}

pub trait TextModel: Send + Sync {
    /// A row of the head's logits for each prompt.
    fn logits(&self, batch: &Batch) -> Result<Vec<Vec<f32>>>;
}

/// A decoder with the operations that it was loaded for.
pub struct Loaded<O: TextOps>(O, Decoder<O>);

impl<O: TextOps> Loaded<O> {
    pub fn new(ops: O, blueprint: &Blueprint) -> Result<Self> {
        Decoder::load(&ops, blueprint).map(|decoder| Self(ops, decoder))
    }
}

impl<O: TextOps> TextModel for Loaded<O> {
    fn logits(&self, batch: &Batch) -> Result<Vec<Vec<f32>>> {
        self.1.logits(&self.0, batch)
    }
}

/// Loads nothing.
struct Shapes;

impl Loader for Shapes {
    type Rows = ();
    type Matrix = ();

    fn matrix(&self, _: &Slab, _: Option<Vec<f32>>) -> Result<()> {
        Ok(())
    }

    fn rows(&self, _: Vec<f32>, _: usize) -> Result<()> {
        Ok(())
    }
}

impl Blueprint {
    /// Checks every tensor's name and shape without reading a matrix, and gives the names of the
    /// language model's tensors that it has no use for.
    pub fn check(&self) -> Result<Vec<String>> {
        Ok(Decoder::load(&Shapes, self)?.unused)
    }
}

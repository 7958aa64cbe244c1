//! What the engine asks of a CPU or a GPU.

use std::{any::Any, sync::Arc, time::Duration};

use crate::{Blueprint, Cost, Precision, Result};

/// One decoded sample, in a [`crate::Form`], and in the memory of the device that made it.
#[derive(Clone)]
pub struct Pixels(Arc<dyn Any + Send + Sync>);

impl Pixels {
    pub fn new(held: impl Any + Send + Sync) -> Self {
        Self(Arc::new(held))
    }

    pub fn held<T: Any>(&self) -> &T {
        self.0.downcast_ref().expect("pixels stay on the device that made them")
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// Threads that feed the device at once.
    pub lanes: usize,
    /// Room for decoded samples that wait for a lane.
    pub queue_bytes: usize,
    /// Room for decoded samples that a later run may want.
    pub sample_bytes: u64,
}

pub trait Device: Send + Sync {
    fn capacity(&self) -> Capacity;
    /// The arithmetic in which a package of this precision runs here.
    fn arithmetic(&self, precision: Precision) -> &'static str;
    /// The part of the room for weights that a model takes. Models share a pass while these sum to 1 or less.
    fn share(&self, cost: &Cost) -> f64;
    /// The batch size at which a model runs best here.
    fn batch(&self, cost: &Cost) -> usize;
    fn upload(&self, samples: Vec<Vec<u8>>) -> Result<Vec<Pixels>>;
    fn load(&self, blueprint: &Blueprint) -> Result<Box<dyn Model>>;
}

pub trait Model: Send + Sync {
    /// One row of logits for each sample, and how much of the whole device's time they took. That
    /// leaves out any wait for another model, which must not count against this one.
    fn logits(&self, samples: &[Pixels]) -> Result<(Vec<f32>, Duration)>;
}

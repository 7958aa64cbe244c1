//! All that is needed to build a model on a device.

use crate::{Architecture, Cost, Network, Result, Weights, cost::Meter};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Precision {
    Fp32,
    Fp16,
    Bf16,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Input {
    /// Height, then width.
    pub size: [usize; 2],
    /// A byte `x` of channel `c` becomes `x * scale[c] + shift[c]`.
    pub scale: [f32; 3],
    pub shift: [f32; 3],
}

pub struct Blueprint {
    pub architecture: Architecture,
    pub input: Input,
    pub precision: Precision,
    pub weights: Weights,
}

impl Blueprint {
    /// Checks every tensor's name and shape, and the size of every activation.
    pub fn cost(&self) -> Result<Cost> {
        self.meter(Meter::default())
    }

    /// Also reads every weight, as loading would.
    pub fn check(&self) -> Result<Cost> {
        self.meter(Meter::reading())
    }

    fn meter(&self, meter: Meter) -> Result<Cost> {
        Network::load(&meter, self)?.logits(&meter, &[])?;
        Ok(meter.cost())
    }
}

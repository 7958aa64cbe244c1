//! All that is needed to build a model on a device.

use crate::{Architecture, Cost, Input, Network, Result, Weights, cost::Meter};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Precision {
    Fp32,
    Fp16,
    Bf16,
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
        let network = Network::load(&meter, self)?;
        network.logits(&meter, &[])?;
        Ok(Cost { classes: network.classes(), ..meter.cost() })
    }
}

//! The conditions under which a run was made.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Unfit, rulebook::require};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeviceKind {
    Cpu,
    Cuda,
}

/// What the rules ask a language model's products to be made in.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Arithmetic {
    Bf16,
    Fp32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hardware {
    pub kind: DeviceKind,
    pub name: String,
    /// The device's own memory that was free for us. A CPU has none.
    pub memory_gib: u32,
}

/// Everything besides the package and the sample that an output depends on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub hardware: Hardware,
    /// The arithmetic used: `fp32`, `tf32`, `fp16` or `bf16`.
    pub precision: String,
    pub engine_revision: u32,
}

/// The hardware that a rulebook's limits on time and memory assume.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reference {
    pub device: DeviceKind,
    pub memory_gib: u32,
}

impl Reference {
    pub fn is_met_by(&self, hardware: &Hardware) -> bool {
        (self.device == DeviceKind::Cpu || hardware.kind == self.device) && hardware.memory_gib >= self.memory_gib
    }

    /// Whether it is a model's own fault to have run out of time or memory on that hardware.
    pub(crate) fn check(&self, hardware: &Hardware) -> Result<(), Unfit> {
        require!(
            self.is_met_by(hardware),
            "the run needed more time or memory than {} gave it, but the rules assume {} with {} GiB; use such a device",
            hardware.name,
            self.device,
            self.memory_gib
        );
        Ok(())
    }
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
        })
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}, engine revision {}", self.precision, self.hardware.name, self.engine_revision)
    }
}

//! Typed settings: presets, overrides and scenarios.

mod preset;
mod scenario;

pub use preset::{Override, PRESETS, Preset};
pub use scenario::{Deregister, NewRules, NewSuite, Outage, Scenario, Submit};

/// What is wrong with a setting, and how to mend it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

//! Choosing rules on the command line.

use anyhow::Result;
use regnal_config::{Override, Preset};
use regnal_events::gas::{Gas, Rules};

#[derive(clap::Args)]
pub struct RuleArgs {
    /// The preset of rules
    #[arg(long, default_value = "gas")]
    rules: Preset,
    /// Change one of its constants, such as score.composition.holdout=0
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<Override>,
}

impl RuleArgs {
    pub fn gas(&self) -> Result<Rules> {
        Ok(self.rules.rules::<Gas>(&self.set)?)
    }
}

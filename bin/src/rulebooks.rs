//! Choosing rules on the command line.

use anyhow::Result;
use regnal_config::{Override, Preset};
use regnal_events::{
    Rulebook,
    gas::{self, Gas},
};

#[derive(clap::Args)]
pub struct RuleArgs {
    /// The preset of rules: gas, reax or witness
    #[arg(long, default_value = "gas")]
    rules: Preset,
    /// Change one of its constants, such as score.composition.holdout=0
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<Override>,
}

/// For a command that only one rulebook has.
#[derive(clap::Args)]
pub struct SetArgs {
    /// Change one of the preset's constants
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<Override>,
}

impl RuleArgs {
    pub fn gas(&self) -> Result<gas::Rules> {
        Ok(self.rules.rules::<Gas>(&self.set)?)
    }

    /// `None` under other rules.
    pub fn under<R: Rulebook>(&self) -> Result<Option<R::Rules>> {
        Ok((self.rules.rulebook == R::NAME).then(|| self.rules.rules::<R>(&self.set)).transpose()?)
    }
}

impl SetArgs {
    pub fn of<R: Rulebook>(&self) -> Result<R::Rules> {
        Ok(R::NAME.parse::<Preset>()?.rules::<R>(&self.set)?)
    }
}

//! Choosing rules on the command line.

use anyhow::Result;
use regnal_config::{Override, Preset};
use regnal_events::{
    Rulebook,
    gas::{self, Gas},
    reax::{self, Reax},
};

#[derive(clap::Args)]
pub struct RuleArgs {
    /// The preset of rules: gas or reax
    #[arg(long, default_value = "gas")]
    rules: Preset,
    /// Change one of its constants, such as score.composition.holdout=0
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<Override>,
}

/// For a command that only REAX has.
#[derive(clap::Args)]
pub struct SetArgs {
    /// Change one of the preset's constants, such as copies.cosine=0.95
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<Override>,
}

impl RuleArgs {
    pub fn gas(&self) -> Result<gas::Rules> {
        Ok(self.rules.rules::<Gas>(&self.set)?)
    }

    /// `None` under other rules.
    pub fn reax(&self) -> Result<Option<reax::Rules>> {
        Ok((self.rules.rulebook == Reax::NAME).then(|| self.rules.rules::<Reax>(&self.set)).transpose()?)
    }
}

impl SetArgs {
    pub fn reax(&self) -> Result<reax::Rules> {
        Ok(Reax::NAME.parse::<Preset>()?.rules::<Reax>(&self.set)?)
    }
}

//! The one place where the command line goes from a rulebook's name to its type.

use anyhow::Result;
use regnal_config::{Override, Preset};
use regnal_events::gas::{Gas, Rules};

/// Evaluates the expression with the given identifier standing for the named rulebook.
macro_rules! with_rulebook {
    ($name:expr, $rulebook:ident => $body:expr) => {
        match $name {
            <regnal_events::gas::Gas as regnal_events::Rulebook>::NAME => {
                type $rulebook = regnal_events::gas::Gas;
                $body
            }
            other => anyhow::bail!("this release does not know the rulebook {other:?}; upgrade regnal"),
        }
    };
}
pub(crate) use with_rulebook;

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

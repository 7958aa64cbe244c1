//! The commands that deal with a real chain.

pub mod axon;
mod backup;
pub mod checks;
mod init;
pub mod miner;
pub mod network;
mod order;
mod run;
mod status;
pub mod submit;
pub mod wallet;

use std::path::PathBuf;

use anyhow::{Result, ensure};
pub use regnal_actors::block_on;
use regnal_config::NodeConfig;

use crate::output::{Output, Verdict};

pub const DEFAULT_CONFIG: &str = "regnal.toml";

#[derive(clap::Subcommand)]
pub enum Command {
    Init(init::Init),
    Run(run::Run),
    Status(status::Status),
    Order(order::Order),
    Backup(backup::Backup),
    Restore(backup::Restore),
    Submit(submit::Submit),
}

impl Command {
    pub fn run(self, output: Output) -> Result<Verdict> {
        match self {
            Self::Init(init) => init.run(output),
            Self::Run(run) => run.run(),
            Self::Status(status) => status.run(output),
            Self::Order(order) => order.run(output),
            Self::Backup(backup) => backup.run(output),
            Self::Restore(restore) => restore.run(output),
            Self::Submit(submit) => submit.run(output),
        }
    }
}

#[derive(clap::Args)]
pub struct ConfigArg {
    /// The validator's configuration
    #[arg(long, short, global = true, value_name = "FILE", env = "REGNAL_CONFIG", default_value = DEFAULT_CONFIG)]
    pub config: PathBuf,
}

impl ConfigArg {
    pub fn read(&self) -> Result<NodeConfig> {
        ensure!(
            self.config.exists(),
            "there is no {}; pass --config, or write one with `regnal init`",
            self.config.display()
        );
        Ok(NodeConfig::read(&self.config)?)
    }
}

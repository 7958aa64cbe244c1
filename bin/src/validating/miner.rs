//! The options that say who a miner is, and where.

use std::path::PathBuf;

use anyhow::{Context, Result};
use regnal_chain::wallet::{Keyfile, Signer};
use regnal_config::{ChainConfig, Wallet};

use super::{
    network::NetworkArgs,
    wallet::{self, WalletArgs},
};

#[derive(clap::Args)]
pub struct MinerArgs {
    /// The subnet
    #[arg(long)]
    pub netuid: u16,
    #[command(flatten)]
    pub network: NetworkArgs,
    #[command(flatten)]
    key: SignerArgs,
}

#[derive(clap::Args)]
pub struct SignerArgs {
    #[command(flatten)]
    wallet: WalletArgs,
    /// The password of an encrypted hotkey [default: REGNAL_PASSWORD, or ask]
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
}

impl MinerArgs {
    pub fn chain(&self) -> Result<ChainConfig> {
        self.network.config(self.netuid)
    }

    pub fn signer(&self) -> Result<Signer> {
        self.key.signer()
    }
}

impl SignerArgs {
    pub fn signer(&self) -> Result<Signer> {
        let Keyfile { signer, .. } =
            wallet::unlock(&Wallet { hotkey: self.wallet.path()?, password_file: self.password_file.clone() })?;
        signer.context("the hotkey's file has no secret, so it cannot sign; give the full file")
    }
}

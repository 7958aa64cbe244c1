//! Finding and unlocking a hotkey.

use std::{
    env, fs,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use regnal_chain::wallet::{Keyfile, Password};
use regnal_config::Wallet;

#[derive(clap::Args)]
pub struct WalletArgs {
    /// The wallet's name, under ~/.bittensor/wallets [default: default]
    #[arg(long, value_name = "NAME")]
    pub wallet: Option<String>,
    /// The hotkey's name in that wallet, or the path of its file [default: default]
    #[arg(long, value_name = "NAME|FILE")]
    pub hotkey: Option<PathBuf>,
}

impl WalletArgs {
    pub fn path(&self) -> Result<PathBuf> {
        let hotkey = self.hotkey.as_deref().unwrap_or(Path::new("default"));
        if self.wallet.is_none() && self.hotkey.is_some() && (hotkey.is_file() || hotkey.components().count() > 1) {
            return Ok(hotkey.into());
        }
        let home = env::home_dir().context("there is no home folder; give --hotkey the path of a file")?;
        Ok(home
            .join(".bittensor/wallets")
            .join(self.wallet.as_deref().unwrap_or("default"))
            .join("hotkeys")
            .join(hotkey))
    }
}

pub fn unlock(Wallet { hotkey, password_file }: &Wallet) -> Result<Keyfile> {
    let password = || {
        if let Some(path) = password_file {
            let text =
                Password::new(fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?);
            return Ok(Password::new(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into()));
        }
        if let Ok(password) = env::var("REGNAL_PASSWORD") {
            return Ok(password.into());
        }
        ensure!(io::stdin().is_terminal(), "it is encrypted; give its password in REGNAL_PASSWORD or a password file");
        Ok(rpassword::prompt_password("The hotkey's password: ")?.into())
    };
    let read = || Keyfile::parse(&zeroize::Zeroizing::new(fs::read(hotkey)?), password);
    read().with_context(|| format!("cannot use the hotkey {}", hotkey.display()))
}

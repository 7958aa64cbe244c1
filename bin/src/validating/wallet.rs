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

/// From the file, or else the variable, or else the terminal, where each prompt must get the same answer.
pub fn password(file: Option<&Path>, variable: &str, prompts: &[&str]) -> Result<Password> {
    if let Some(path) = file {
        let text = Password::new(fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?);
        return Ok(Password::new(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into()));
    }
    if let Ok(password) = env::var(variable) {
        return Ok(password.into());
    }
    ensure!(io::stdin().is_terminal(), "a password is needed; give it in {variable} or a password file");
    let mut answers = prompts
        .iter()
        .map(|prompt| rpassword::prompt_password(prompt).map(Password::new))
        .collect::<Result<Vec<_>, _>>()?;
    answers.dedup();
    answers.pop().filter(|_| answers.is_empty()).context("the passwords differ")
}

pub fn unlock(Wallet { hotkey, password_file }: &Wallet) -> Result<Keyfile> {
    let password = || password(password_file.as_deref(), "REGNAL_PASSWORD", &["The hotkey's password: "]);
    let read = || Keyfile::parse(&zeroize::Zeroizing::new(fs::read(hotkey)?), password);
    read().with_context(|| format!("cannot use the hotkey {}", hotkey.display()))
}

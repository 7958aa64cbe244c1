use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use regnal_actors::{Competition, packages::Hosts, validator::subtensor};
use regnal_config::Wallet;
use regnal_engine::{Package, package};
use regnal_events::{Block, Blocks, gas::Gas};
use serde_json::json;

use super::{
    block_on,
    network::NetworkArgs,
    wallet::{self, WalletArgs},
};
use crate::{
    output::{Output, Verdict},
    rulebooks::RuleArgs,
    running::reject,
};

/// Check a package that you have uploaded, commit to it on chain, and wait until that is final
#[derive(clap::Args)]
#[command(
    after_help = "Example: regnal submit my-detector.zip --key models/my-detector.zip --netuid 34 --wallet miner"
)]
pub struct Submit {
    /// The very zip that you uploaded, as `regnal pack` made it
    package: PathBuf,
    /// Where validators find it: a key in their store, https://…, or hf:OWNER/REPO@COMMIT/FILE
    #[arg(long)]
    key: String,
    /// The subnet
    #[arg(long)]
    netuid: u16,
    #[command(flatten)]
    network: NetworkArgs,
    #[command(flatten)]
    wallet: WalletArgs,
    /// The password of an encrypted hotkey [default: REGNAL_PASSWORD, or ask]
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Hide the commitment under a timelock for this many blocks. Its priority dates from now
    #[arg(long, value_name = "BLOCKS", value_parser = clap::value_parser!(u64).range(5..=1_000_000))]
    reveal_in: Option<u64>,
    /// Make every check, and send nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    rules: RuleArgs,
}

impl Submit {
    pub fn run(self, output: Output) -> Result<Verdict> {
        ensure!(
            !self.package.is_dir(),
            "validators fetch a zip; make it with `regnal pack`, upload it, and submit that"
        );
        let (label, chain) = (package::label(&self.package), self.network.config(self.netuid)?);
        Hosts::check_key(&self.key, false).map_err(|problem| anyhow!(problem))?;
        let name = match Package::inspect(&self.package, &label, &self.rules.gas()?.limits) {
            Ok(package) => package.name,
            Err(fault) => return reject(&label, fault, output),
        };
        let keyfile = wallet::unlock(&Wallet { hotkey: self.wallet.path()?, password_file: self.password_file })?;
        let signer =
            keyfile.signer.context("the hotkey's file has no secret, so it cannot sign; give the full file")?;
        let (hotkey, file_hash) = (keyfile.hotkey, package::file_hash(&self.package)?);
        let text = Gas::commitment(self.key, &file_hash, &hotkey);

        let block = block_on(async {
            let chain = subtensor(&chain, None, hotkey);
            let before = chain.finalized(Block(0)).await?;
            let transaction = chain.sign_commitment(&signer, &text, self.reveal_in.map(Blocks)).await?;
            if self.dry_run {
                return Ok(None);
            }
            match chain.send(&transaction).await {
                Ok(taken) => taken.map_err(|refusal| anyhow!(refusal))?,
                Err(error) => eprintln!("It may not have been sent: {error:#}"),
            }
            eprintln!("Waiting for a final block to show the transaction 0x{}", transaction.hash());
            chain.await_inclusion(&transaction, before).await.map(Some)
        })?;

        let commitment = String::from_utf8_lossy(&text);
        output.record(
            &json!({"model": name, "hotkey": hotkey, "file_hash": file_hash, "commitment": commitment, "block": block}),
        )?;
        output.say(match block {
            Some(block) => format!("{hotkey} committed to {name} in block {block}: {commitment}"),
            None => format!("{hotkey} can commit to {name}: {commitment}. This was a dry run, and nothing was sent"),
        })?;
        if let Some((block, blocks)) = block.zip(self.reveal_in) {
            output
                .say(format_args!("It is sealed, and the chain opens it at about block {}", block + Blocks(blocks)))?;
        }
        output.say("A hotkey has one submission that passes the exam. For a validator's verdicts, run `regnal receipt URL HOTKEY`")?;
        Ok(Verdict::Done)
    }
}

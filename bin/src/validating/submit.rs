use std::{net::SocketAddr, path::PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use regnal_actors::{
    packages::Hosts,
    validator::{subtensor, uploads},
};
use regnal_chain::{Subtensor, wallet::Signer};
use regnal_config::is_loopback;
use regnal_engine::{Package, language::hashes, package};
use regnal_events::reax::Reax;
use regnal_events::{
    Block, Blocks, Digest, Hotkey,
    gas::Commitment,
    sending::Transaction,
    witness::{self, Witness},
};
use serde_json::json;
use url::Url;

use super::{block_on, miner::MinerArgs};
use crate::{
    output::{Output, Verdict},
    reax,
    rulebooks::RuleArgs,
    running::reject,
    witness::pack::CertificateArg,
};

/// Check a package that you have uploaded, commit to it on chain, and wait until that is final
#[derive(clap::Args)]
#[command(
    after_help = "Example: regnal submit my-detector.zip --key models/my-detector.zip --netuid 34 --wallet miner"
)]
pub struct Submit {
    /// The very zip that you uploaded, as `regnal pack` made it. Under REAX and Witness, the folder
    package: PathBuf,
    /// Where validators find it: a key in their store, https://…, or hf:OWNER/REPO@COMMIT/FILE. Under REAX, OWNER/NAME@COMMIT; under Witness, your server's IP:PORT
    #[arg(long, required_unless_present = "upload", default_value = "", hide_default_value = true)]
    key: String,
    /// Instead, upload it to the validator at this address, so that it stays private
    #[arg(long, value_name = "URL", conflicts_with = "key")]
    upload: Option<Url>,
    #[command(flatten)]
    miner: MinerArgs,
    /// Hide the commitment under a timelock for this many blocks. Its priority dates from now
    #[arg(long, value_name = "BLOCKS", value_parser = clap::value_parser!(u64).range(5..=1_000_000))]
    reveal_in: Option<u64>,
    /// Make every check, and send nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    rules: RuleArgs,
    #[command(flatten)]
    certificate: CertificateArg,
}

/// A package that has passed its checks.
struct Sound {
    name: String,
    file_hash: Digest,
    commitment: String,
    /// Where the miner serves it.
    axon: Option<SocketAddr>,
}

/// The hotkey's submission to Witness, if that is another than this.
pub async fn other_submission(chain: &Subtensor, commitment: &str) -> Result<Option<String>> {
    let text = chain.own_commitment().await?.concat();
    let is_other = matches!(witness::Commitment::parse(&text), Some(witness::Commitment::Submission(_)))
        && text != commitment.as_bytes();
    Ok(is_other.then(|| String::from_utf8_lossy(&text).into()))
}

/// Gives the final block that has it.
pub async fn land(chain: &Subtensor, transaction: &Transaction, before: Block) -> Result<Block> {
    match chain.send(transaction).await {
        Ok(taken) => taken.map_err(|refusal| anyhow!(refusal))?,
        Err(error) => eprintln!("It may not have been sent: {error:#}"),
    }
    eprintln!("Waiting for a final block to show the transaction 0x{}", transaction.hash());
    chain.await_inclusion(transaction, before).await
}

/// Under REAX: commits one field, and keeps the hotkey's other role. `None` if nothing was sent.
pub async fn commit_beside(chain: &Subtensor, signer: &Signer, field: &str, is_dry_run: bool) -> Result<Option<Block>> {
    let (before, standing) = (chain.finalized(Block(0)).await?, chain.own_commitment().await?);
    let is_serving = field.starts_with("reax-s1");
    // An entry is committed again even so, since that is how one that was turned away comes back.
    if is_serving && standing.contains(&field.into()) {
        return Ok(None);
    }
    let transaction =
        chain.sign_commitment(signer, &regnal_events::reax::Commitment::beside(&standing, field), None).await?;
    if is_dry_run { Ok(None) } else { land(chain, &transaction, before).await.map(Some) }
}

impl Submit {
    /// `None` if it is rejected.
    fn check(&self, hotkey: Hotkey, output: Output) -> Result<Option<Sound>> {
        let label = package::label(&self.package);
        if let Some(url) = &self.upload {
            self.rules.gas().context("only GAS takes uploads")?;
            ensure!(
                url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url)),
                "anyone on the way could read the weights; --upload must begin with https://"
            );
        }
        if let Some(rules) = self.rules.under::<Reax>()? {
            ensure!(
                self.reveal_in.is_none(),
                "REAX reads no timelocked commitment; to keep a model private, gate its repository"
            );
            let commitment = reax::pack::commitment(&self.key)?;
            let Some((_, checkpoint)) = reax::pack::check(&self.package, Some(hotkey), &rules, output)? else {
                return Ok(None);
            };
            return Ok(Some(Sound {
                name: label,
                file_hash: hashes::of(&checkpoint.blueprint.shards)?.named,
                commitment,
                axon: None,
            }));
        }
        if self.rules.under::<Witness>()?.is_some() {
            ensure!(
                self.reveal_in.is_none(),
                "Witness reads no timelocked commitment; its weights are private as it is"
            );
            let axon: SocketAddr = self
                .key
                .parse()
                .context("under Witness, --key is the IP address and port of `regnal witness serve`")?;
            ensure!(
                regnal_web::is_public(axon.ip()) || self.miner.network.genesis().is_none(),
                "validators reach only public addresses, which {} is not",
                axon.ip()
            );
            let Some(manifest) = crate::witness::pack::check(&self.package, output)? else { return Ok(None) };
            let submission =
                witness::Submission { manifest: manifest.id(), certificate: self.certificate.open(hotkey)?.hash() };
            return Ok(Some(Sound {
                name: label,
                file_hash: submission.manifest,
                commitment: submission.to_string(),
                axon: Some(axon),
            }));
        }
        ensure!(
            !self.package.is_dir(),
            "validators fetch a zip; make it with `regnal pack`, upload it, and submit that"
        );
        if self.upload.is_none() {
            Hosts::check_key(&self.key, false).map_err(|problem| anyhow!(problem))?;
        }
        let name = match Package::inspect(&self.package, &label, &self.rules.gas()?.limits) {
            Ok(package) => package.name,
            Err(fault) => return reject(&label, fault, output).map(|_| None),
        };
        let file_hash = package::file_hash(&self.package)?;
        let key = if self.upload.is_some() { uploads::key_of(&hotkey, &file_hash) } else { self.key.clone() };
        Ok(Some(Sound {
            name,
            file_hash,
            commitment: Commitment::new(key, &file_hash, &hotkey).to_string(),
            axon: None,
        }))
    }

    pub fn run(self, output: Output) -> Result<Verdict> {
        let (chain, signer) = (self.miner.chain()?, self.miner.signer()?);
        let hotkey = signer.hotkey();
        let Some(Sound { name, file_hash, commitment, axon }) = self.check(hotkey, output)? else {
            return Ok(Verdict::Negative);
        };

        if let Some(url) = self.upload.as_ref().filter(|_| !self.dry_run) {
            eprintln!("Uploading {}", self.package.display());
            uploads::send(url, &signer, &self.package, file_hash)
                .context("it is not uploaded, and nothing is committed")?;
        }

        let block = block_on(async {
            let chain = subtensor(&chain, None, hotkey, false);
            if self.rules.under::<Reax>()?.is_some() {
                return commit_beside(&chain, &signer, &commitment, self.dry_run).await;
            }
            let before = chain.finalized(Block(0)).await?;
            if let Some(axon) = axon {
                if let Some(other) = other_submission(&chain, &commitment).await? {
                    bail!(
                        "{hotkey} has committed to {other}, and only its first submission counts; register another hotkey"
                    );
                }
                if let Some(transaction) = chain.sign_axon(&signer, axon).await?.filter(|_| !self.dry_run) {
                    land(&chain, &transaction, before).await.context("the axon cannot be announced")?;
                }
            }
            let transaction =
                chain.sign_commitment(&signer, &[commitment.clone().into()], self.reveal_in.map(Blocks)).await?;
            if self.dry_run { Ok(None) } else { land(&chain, &transaction, before).await.map(Some) }
        })?;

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
        let rule = if self.rules.under::<Reax>()?.is_some() {
            "This replaces any entry that the hotkey had"
        } else if axon.is_some() {
            "A hotkey has one submission, for ever; keep its server running"
        } else {
            "A hotkey has one submission that passes the exam"
        };
        output.say(format_args!("{rule}. For a validator's verdicts, run `regnal receipt URL HOTKEY`"))?;
        Ok(Verdict::Done)
    }
}

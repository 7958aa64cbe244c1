use anyhow::{Result, bail, ensure};
use regnal_actors::{block_on, validator::subtensor};
use regnal_events::{
    Hotkey, Signature,
    reax::{Commitment, Image, engines::labels::Proof},
};
use serde_json::json;

use super::ImageArgs;
use crate::{
    output::{Output, Verdict},
    validating::{
        miner::{MinerArgs, SignerArgs},
        submit::commit_beside,
    },
};

/// Screen an image that you have pushed, commit to it on chain, and wait until that is final
///
/// It takes the place of any entry that the hotkey has. What the hotkey serves is kept.
#[derive(clap::Args)]
#[command(
    after_help = "Example: regnal reax engine submit ghcr.io/me/engine@sha256:5d41...c592 --netuid 92 --wallet miner"
)]
pub struct Submit {
    #[command(flatten)]
    image: ImageArgs,
    #[command(flatten)]
    miner: MinerArgs,
    /// Make every check, and send nothing
    #[arg(long)]
    dry_run: bool,
}

/// Sign, with a parent's hotkey, that another hotkey has the same owner and may reuse its image freely
#[derive(clap::Args)]
#[command(
    after_help = "Example: regnal reax engine prove ghcr.io/me/old@sha256:5d41...c592 --child 5FHn... --wallet old"
)]
pub struct Prove {
    /// The parent's image
    image: Image,
    #[arg(long, value_name = "SS58")]
    child: Hotkey,
    #[command(flatten)]
    parent: SignerArgs,
}

impl Submit {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let (chain, signer, commitment) = (self.miner.chain()?, self.miner.signer()?, self.image.image.commitment());
        ensure!(
            Commitment::parse(&[commitment.clone().into()]).is_some(),
            "a commitment has at most 128 bytes; choose a shorter name for the image"
        );
        let hotkey = signer.hotkey();
        if self.image.screen(Some(hotkey), output)?.is_none() {
            return Ok(Verdict::Negative);
        }
        let block = block_on(async {
            commit_beside(&subtensor(&chain, None, hotkey, false), &signer, &commitment, self.dry_run).await
        })?;
        output.record(&json!({"hotkey": hotkey, "commitment": commitment, "block": block}))?;
        output.say(match block {
            Some(block) => format!("{hotkey} committed in block {block}: {commitment}"),
            None => format!("{hotkey} can commit {commitment}. This was a dry run, and nothing was sent"),
        })?;
        Ok(Verdict::Done)
    }
}

impl Prove {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let (signer, parent_digest) = (self.parent.signer()?, self.image.digest);
        let Signature::Sr25519(bytes) =
            signer.sign(Proof::message(signer.hotkey(), self.child, parent_digest).as_bytes())
        else {
            bail!("REAX takes a proof only from an sr25519 hotkey");
        };
        let proof = Proof { parent_digest, parent_hotkey: signer.hotkey(), signature: hex::encode(bytes) };
        output.record(&proof)?;
        output.say(format_args!("ai.reax.engine.ownership={}", json!([proof]))).map(|()| Verdict::Done)
    }
}

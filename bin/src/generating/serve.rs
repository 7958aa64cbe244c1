use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use regnal_actors::{
    generators::{Providers, miner::Miner},
    validator::subtensor,
};
use regnal_events::Block;
use serde_json::json;
use tokio::{sync::watch, time::sleep};

use crate::{
    listening,
    output::{Output, Verdict},
    validating::{block_on, miner::MinerArgs, submit::land},
};

const READ_CHAIN_EVERY: Duration = Duration::from_secs(120);
const RAO_IN_ALPHA: u64 = 1_000_000_000;

/// Be a generator miner: answer validators' challenges from your providers
#[derive(clap::Args)]
#[command(
    after_help = "Example: regnal generator serve --providers providers.toml --netuid 34 --wallet miner --announce 203.0.113.7:8093"
)]
pub struct Serve {
    /// A TOML file: see docs/generators.md
    #[arg(long, value_name = "FILE")]
    providers: PathBuf,
    /// An IP address and port
    #[arg(long, default_value = "0.0.0.0:8093")]
    listen: SocketAddr,
    /// Where validators reach that. It is written on chain, unless it is there already
    #[arg(long, value_name = "IP:PORT")]
    announce: Option<SocketAddr>,
    /// The least stake of a validator that is answered
    #[arg(long, value_name = "ALPHA", default_value_t = 20_000)]
    least_stake: u64,
    /// Deliver to private addresses too. For a local test chain only
    #[arg(long)]
    local_network: bool,
    #[command(flatten)]
    miner: MinerArgs,
}

impl Serve {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let (chain, providers, signer) = (self.miner.chain()?, Providers::read(&self.providers)?, self.miner.signer()?);
        let hotkey = signer.hotkey();
        let is_reachable =
            self.announce.is_none_or(|address| self.local_network || regnal_web::is_public(address.ip()));
        ensure!(is_reachable, "validators reach only public addresses, which --announce is not");
        block_on(async {
            let (chain, (seen, validators)) =
                (subtensor(&chain, None, hotkey, false), watch::channel(Default::default()));
            let look = async || {
                let standing = chain.standing().await?;
                let staked = standing
                    .neurons
                    .iter()
                    .filter(|neuron| neuron.stake >= self.least_stake.saturating_mul(RAO_IN_ALPHA));
                seen.send_replace(staked.map(|neuron| neuron.hotkey).collect());
                ensure!(standing.uid.is_some(), "{hotkey} is not registered on subnet {}", self.miner.netuid);
                Ok(())
            };
            look().await?;
            let listener = listening::bind("the miner", self.listen).await?;
            if let Some(address) = self.announce
                && let (before, Some(transaction)) =
                    (chain.finalized(Block(0)).await?, chain.sign_axon(&signer, address).await?)
            {
                land(&chain, &transaction, before).await.context("the axon cannot be announced")?;
            }
            let axon = chain
                .served(&[hotkey])
                .await?
                .remove(&hotkey)
                .context("validators would not find this miner; pass --announce")?;
            output.record(&json!({"listen": listener.local_addr()?, "axon": axon}))?;
            output.say(format_args!(
                "Generating on {}, which validators know as {axon}, until Ctrl-C",
                listener.local_addr()?
            ))?;
            let follow = async {
                loop {
                    sleep(READ_CHAIN_EVERY).await;
                    _ = look().await.inspect_err(|error| tracing::warn!("{error:#}"));
                }
            };
            tokio::select! {
                served = listening::serve(listener, Miner::routes(signer, providers, validators, self.local_network)) => served.map(|()| Verdict::Done),
                never = follow => never,
            }
        })
    }
}

//! What every miner that validators call on does: announce where it is, and answer only them.

use std::{collections::BTreeSet, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use axum::Router;
use regnal_actors::validator::subtensor;
use regnal_chain::{Subtensor, wallet::Signer};
use regnal_events::{Block, Hotkey};
use serde_json::json;
use tokio::{sync::watch, time::sleep};

use super::{miner::MinerArgs, submit::land};
use crate::{listening, output::Output};

const READ_CHAIN_EVERY: Duration = Duration::from_secs(120);
const RAO_IN_ALPHA: u64 = 1_000_000_000;

#[derive(clap::Args)]
pub struct AxonArgs {
    /// An IP address and port
    #[arg(long, default_value = "0.0.0.0:8093")]
    listen: SocketAddr,
    /// Where validators reach that. It is written on chain, unless it is there already
    #[arg(long, value_name = "IP:PORT")]
    announce: Option<SocketAddr>,
    /// The least stake of a validator that is answered
    #[arg(long, value_name = "ALPHA", default_value_t = 20_000)]
    least_stake: u64,
    /// Allow private addresses too. For a local test chain only
    #[arg(long)]
    pub local_network: bool,
    #[command(flatten)]
    pub miner: MinerArgs,
}

impl AxonArgs {
    /// Runs until Ctrl-C. `routes` comes last, once the chain has the address, and is given who may be answered.
    pub async fn serve(
        &self,
        signer: Arc<Signer>,
        doing: &str,
        routes: impl AsyncFnOnce(&Subtensor, watch::Receiver<BTreeSet<Hotkey>>) -> Result<Router>,
        output: Output,
    ) -> Result<()> {
        let is_reachable =
            self.announce.is_none_or(|address| self.local_network || regnal_web::is_public(address.ip()));
        ensure!(is_reachable, "validators reach only public addresses, which --announce is not");
        let (hotkey, (seen, validators)) = (signer.hotkey(), watch::channel(BTreeSet::new()));
        let chain = subtensor(&self.miner.chain()?, None, hotkey, false);
        let look = async || {
            let standing = chain.standing().await?;
            let staked =
                standing.neurons.iter().filter(|neuron| neuron.stake >= self.least_stake.saturating_mul(RAO_IN_ALPHA));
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
        let routes = routes(&chain, validators).await?;
        output.record(&json!({"listen": listener.local_addr()?, "axon": axon}))?;
        output.say(format_args!(
            "{doing} on {}, which validators know as {axon}, until Ctrl-C",
            listener.local_addr()?
        ))?;
        let follow = async {
            loop {
                sleep(READ_CHAIN_EVERY).await;
                _ = look().await.inspect_err(|error| tracing::warn!("{error:#}"));
            }
        };
        tokio::select! {
            served = listening::serve(listener, routes) => served,
            never = follow => never,
        }
    }
}

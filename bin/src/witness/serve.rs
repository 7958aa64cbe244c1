use std::{
    net::SocketAddr,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use regnal_actors::{
    validator::subtensor,
    witness::transport::{Server, Voters},
};
use regnal_config::Wallet;
use regnal_events::{
    Hotkey,
    witness::{Submission, Witness},
};
use serde_json::json;
use tokio::{net::TcpListener, sync::watch, time::sleep};

use super::pack::{self, CertificateArg};
use crate::{
    output::{Output, Verdict},
    rulebooks::SetArgs,
    validating::{
        block_on,
        network::NetworkArgs,
        wallet::{self, WalletArgs},
    },
};

const READ_CHAIN_EVERY: Duration = Duration::from_secs(24);

/// Serve a model's weights to the subnet's validators, and to nobody else
///
/// Keep it running for as long as the model competes or reigns.
#[derive(clap::Args)]
#[command(after_help = "Example: regnal witness serve my-model --netuid 20 --wallet miner")]
pub struct Serve {
    /// The model's folder
    model: PathBuf,
    /// An IP address and port
    #[arg(long, default_value = "0.0.0.0:8091")]
    listen: SocketAddr,
    /// The subnet
    #[arg(long)]
    netuid: u16,
    #[command(flatten)]
    network: NetworkArgs,
    #[command(flatten)]
    wallet: WalletArgs,
    /// The miner's address, in place of a wallet. The server signs nothing
    #[arg(long, value_name = "SS58", conflicts_with_all = ["wallet", "hotkey"])]
    miner: Option<Hotkey>,
    #[command(flatten)]
    certificate: CertificateArg,
    #[command(flatten)]
    rules: SetArgs,
}

impl Serve {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let (chain, rules) = (self.network.config(self.netuid)?, self.rules.of::<Witness>()?.attempts);
        let own = || anyhow::Ok(wallet::unlock(&Wallet { hotkey: self.wallet.path()?, password_file: None })?.hotkey);
        let hotkey = self.miner.map_or_else(own, Ok)?;
        let Some(manifest) = pack::check(&self.model, output)? else { return Ok(Verdict::Negative) };
        let identity = self.certificate.open(hotkey)?;
        let submission = Submission { manifest: manifest.id(), certificate: identity.hash() };
        block_on(async {
            let (chain, (seen, voters)) = (subtensor(&chain, None, hotkey, false), watch::channel(Voters::default()));
            let look = async || {
                let standing = chain.standing().await?;
                let voters =
                    standing.neurons.iter().filter(|neuron| neuron.has_permit && rules.is_enough(neuron.stake));
                anyhow::Ok(seen.send_replace(Voters(Some((
                    SystemTime::now() - standing.age(),
                    voters.map(|neuron| neuron.hotkey).collect(),
                )))))
            };
            look().await?;
            if let Some(other) = crate::validating::submit::other_submission(&chain, &submission.to_string()).await? {
                anyhow::bail!(
                    "{hotkey} has committed to {other}, and this folder and certificate make {submission}; serve those that it committed to"
                );
            }
            let listener = TcpListener::bind(self.listen)
                .await
                .with_context(|| format!("cannot listen on {}; choose another address", self.listen))?;
            output.record(&json!({"listen": listener.local_addr()?, "commitment": submission.to_string()}))?;
            output.say(format_args!("Serving {submission} on {}, until Ctrl-C", listener.local_addr()?))?;
            let follow = async {
                loop {
                    sleep(READ_CHAIN_EVERY).await;
                    _ = look().await.inspect_err(|error| {
                        tracing::warn!("The chain cannot be read, so validators will soon be refused: {error:#}")
                    });
                }
            };
            tokio::select! {
                ended = Server::new(self.model.clone(), manifest, hotkey, voters).serve(listener, identity) => match ended? {},
                never = follow => never,
                interrupted = tokio::signal::ctrl_c() => Ok(interrupted.map(|()| Verdict::Done)?),
            }
        })
    }
}

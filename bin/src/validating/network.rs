//! Naming a chain on the command line.

use anyhow::{Context, Result};
use regnal_config::ChainConfig;
use regnal_events::Digest;

#[derive(clap::Args)]
pub struct NetworkArgs {
    /// finney, test, local, or the wss:// address of a node. Repeat it for more endpoints [default: finney]
    #[arg(long, value_name = "NETWORK", visible_alias = "endpoint")]
    pub network: Vec<String>,
}

impl NetworkArgs {
    fn names(&self) -> Vec<&str> {
        if self.network.is_empty() { vec!["finney"] } else { self.network.iter().map(String::as_str).collect() }
    }

    pub fn endpoints(&self) -> Vec<String> {
        let endpoints = self.names().into_iter().flat_map(|name| match name.to_lowercase().as_str() {
            "finney" => vec!["wss://entrypoint-finney.opentensor.ai:443", "wss://archive.chain.opentensor.ai:443"],
            "test" => vec!["wss://test.finney.opentensor.ai:443"],
            "local" => vec!["ws://127.0.0.1:9944"],
            _ => vec![name],
        });
        endpoints.map(Into::into).collect()
    }

    pub fn genesis(&self) -> Option<Digest> {
        let is_mainnet = self.names().iter().any(|name| name.eq_ignore_ascii_case("finney"));
        regnal_chain::MAINNET.parse().ok().filter(|_| is_mainnet)
    }

    pub fn config(&self, netuid: u16) -> Result<ChainConfig> {
        let endpoints = self.endpoints().iter().map(|url| url.parse()).collect::<Result<_, _>>();
        let config = ChainConfig {
            netuid,
            mechanism: 0,
            endpoints: endpoints.context("--network is finney, test, local, or an address that begins with wss://")?,
            allow_unencrypted: false,
            genesis: self.genesis(),
            version_key: 0,
            deadline_seconds: ChainConfig::deadline_seconds(),
        };
        config.check().map_err(anyhow::Error::msg)?;
        Ok(config)
    }
}

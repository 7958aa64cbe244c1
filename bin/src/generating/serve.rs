use std::{path::PathBuf, sync::Arc};

use anyhow::Result;
use regnal_actors::{
    block_on,
    generators::{Providers, miner::Miner},
};

use crate::{
    output::{Output, Verdict},
    validating::axon::AxonArgs,
};

/// Be a generator miner: answer validators' challenges from your providers
#[derive(clap::Args)]
#[command(
    after_help = "Example: regnal generator serve --providers providers.toml --netuid 34 --wallet miner --announce 203.0.113.7:8093"
)]
pub struct Serve {
    /// A TOML file: see docs/generators.md
    #[arg(long, value_name = "FILE")]
    providers: PathBuf,
    #[command(flatten)]
    axon: AxonArgs,
}

impl Serve {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let (providers, signer) = (Providers::read(&self.providers)?, Arc::new(self.axon.miner.signer()?));
        let routes =
            async |_: &_, validators| Ok(Miner::routes(signer.clone(), providers, validators, self.axon.local_network));
        block_on(self.axon.serve(signer.clone(), "Generating", routes, output)).map(|()| Verdict::Done)
    }
}

use std::{path::PathBuf, sync::Arc};

use anyhow::{Result, ensure};
use regnal_actors::{
    block_on,
    reax::{
        decisions::{Decider, Pinned},
        inference::{miner::Miner, prober::allow_many_files},
    },
};
use regnal_engine::DeviceChoice;
use regnal_events::reax::{Commitment, Reax};
use serde_json::json;

use super::{named, sandbox};
use crate::{
    output::{Output, Verdict},
    places,
    rulebooks::SetArgs,
    validating::{axon::AxonArgs, submit::commit_beside},
};

/// Be an inference miner: commit to serving pools' models, and answer validators
///
/// A competition entry that the hotkey has is kept.
#[derive(clap::Args)]
#[command(
    after_help = "Example: regnal reax serve --pool s1-cpu=models/s1-cpu --netuid 92 --wallet miner --announce 203.0.113.7:8093"
)]
pub struct Serve {
    /// A pool, and the folder of the model that validators pin for it. Repeat it for up to four
    #[arg(long, required = true, value_name = "POOL=FOLDER", value_parser = named::<PathBuf>)]
    pool: Vec<(String, PathBuf)>,
    /// auto, cpu or cuda:N
    #[arg(long, default_value = "auto")]
    device: DeviceChoice,
    #[command(flatten)]
    axon: AxonArgs,
    #[command(flatten)]
    set: SetArgs,
}

impl Serve {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let (rules, device, sandbox) = (self.set.of::<Reax>()?, self.device.resolve()?[0], sandbox()?);
        let (signer, mut pools) = (Arc::new(self.axon.miner.signer()?), std::collections::BTreeMap::new());
        for (pool, model) in &self.pool {
            ensure!(!pools.contains_key(pool), "{pool} is given twice");
            let pinned = Pinned::for_pool(pool, model, device, &places::cache()?, &rules)?;
            let manifest = pinned.manifest(pool, &sandbox)?;
            output.record(&json!({"pool": pool, "manifest": manifest}))?;
            output.say(format_args!("{pool} runs on {device}, with the manifest {manifest}"))?;
            pools.insert(pool.clone(), (manifest, Decider::start(pinned, &sandbox)?));
        }
        allow_many_files();
        let field =
            Commitment::serving(&pools.iter().map(|(pool, (manifest, _))| (pool.clone(), manifest.clone())).collect());
        let routes = async |chain: &_, validators| {
            commit_beside(chain, &signer, &field, false).await?;
            Ok(Miner { signer: signer.clone(), validators, pools }.routes())
        };
        block_on(self.axon.serve(signer.clone(), "Serving", routes, output)).map(|()| Verdict::Done)
    }
}

use std::env;

use anyhow::Result;
use regnal_actors::{Competition, Secret, end_process_on_panic, validator::Validator};
use regnal_config::NodeConfig;
use regnal_engine::{DeviceChoice, DeviceId};
use regnal_events::with_rulebook;
use regnal_storage::DataDir;

use super::{ConfigArg, wallet};
use crate::{dashboard::Serve, detecting::Detect, output::Verdict};

/// Run the validator, until SIGTERM or Ctrl-C. With --json it logs JSON lines
#[derive(clap::Args)]
#[command(after_help = "Example: regnal run --config regnal.toml")]
pub struct Run {
    #[command(flatten)]
    config: ConfigArg,
}

impl Run {
    pub fn run(self) -> Result<Verdict> {
        let config = self.config.read()?;
        // Before anyone is asked for a password.
        Secret::read(&DataDir::new(&config.data))?;
        let runs_models = with_rulebook!(config.rules.rulebook, R => R::RUNS_MODELS);
        anyhow::ensure!(runs_models || config.workers.is_none(), "this node runs no models; remove [workers]");
        let is_local = runs_models && config.workers.is_none();
        let mut devices = if is_local { device(&config)?.resolve()? } else { Vec::new() };
        if let Some(gpu) = config.engines.as_ref().and_then(|engines| engines.gpu).filter(|_| is_local) {
            devices.retain(|device| *device != DeviceId::Cuda(gpu));
            anyhow::ensure!(!devices.is_empty(), "engines are timed on cuda:{gpu}, so models need another `device`");
        }
        devices.iter().for_each(|device| tracing::info!("Running on {device}"));
        let keyfile = wallet::unlock(&config.wallet)?;
        let _dashboard =
            config.monitor.dashboard.map(|address| Serve::beside_node(&config.data, address)).transpose()?;
        let _detect = Detect::beside_node(&config, &devices)?;
        end_process_on_panic();
        let rulebook = config.rules.rulebook;
        let validator = Validator { config, keyfile, devices, program: env::current_exe()? };
        with_rulebook!(rulebook, R => validator.run::<R>())?;
        Ok(Verdict::Done)
    }
}

pub fn device(config: &NodeConfig) -> Result<DeviceChoice> {
    config.device.as_deref().unwrap_or("auto").parse().map_err(|problem| anyhow::anyhow!("`device`: {problem}"))
}

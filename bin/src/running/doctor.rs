use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, ensure};
use regnal_actors::validator::sandbox;
use regnal_config::Worker;
use regnal_engine::{DeviceChoice, DeviceId, Engine, Survey};
use regnal_events::{Reference, Rulebook, gas::Gas, with_rulebook};
use regnal_storage::durable::{self, Access};
use serde_json::json;

use super::EngineArgs;
use crate::{
    output::{Output, Verdict},
    rulebooks::RuleArgs,
    validating::{
        ConfigArg, DEFAULT_CONFIG,
        checks::{self, Checks},
    },
};

/// Check the devices and cache and, for a validator, its wallet, chain, store and disk
#[derive(clap::Args)]
#[command(after_help = "Example: regnal doctor --config regnal.toml")]
pub struct Doctor {
    /// A validator's configuration [default: regnal.toml, if there is one]
    #[arg(long, short, value_name = "FILE", env = "REGNAL_CONFIG")]
    config: Option<PathBuf>,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    rules: RuleArgs,
}

impl Doctor {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let path = self.config.or_else(|| Some(PathBuf::from(DEFAULT_CONFIG)).filter(|path| path.exists()));
        let (mut checks, mut device, mut reference) = (Checks::new(), self.engine.device, self.rules.gas()?.reference);
        let mut worker = Worker::default();
        if let Some(config) = path.map(|config| ConfigArg { config }.read()).transpose()? {
            checks = with_rulebook!(config.rules.rulebook, R => checks::of_node::<R>(&config));
            worker = config.worker.clone();
            match config.rules.rulebook {
                Gas::NAME if config.workers.is_none() => reference = config.rules::<Gas>()?.reference,
                _ => device = DeviceChoice::Only(DeviceId::Cpu),
            }
            if device == DeviceChoice::Auto {
                device = checks::device(&config)?;
            }
        }
        checks.push(("sandbox".into(), of_sandbox(&worker)));
        checks.extend(of_devices(device, &self.engine.cache()?, &reference)?);

        for (check, outcome) in &checks {
            let detail = outcome.as_ref().map_or_else(|error| format!("{error:#}"), Clone::clone);
            output.record(&json!({"check": check, "ok": outcome.is_ok(), "detail": detail}))?;
            output.say(format_args!("{:<8} {check:<7} {detail}", if outcome.is_ok() { "ok" } else { "PROBLEM" }))?;
        }
        Ok(Verdict::of(checks.iter().all(|(_, outcome)| outcome.is_ok())))
    }
}

fn of_sandbox(worker: &Worker) -> Result<String> {
    let (confinement, escapes) = sandbox(worker, env::current_exe()?).probe()?;
    let remedy =
        if worker.confine { "use Linux 5.13 or later, with Landlock on" } else { "set `worker.confine = true`" };
    ensure!(escapes.is_empty(), "{confinement}, and a worker can {}; {remedy}", escapes.join(", "));
    Ok(confinement.to_string())
}

fn of_devices(choice: DeviceChoice, cache: &Path, reference: &Reference) -> Result<Checks> {
    let writable = durable::create_dir(cache).and_then(|()| durable::draft(cache, Access::Owner));
    let mut checks = vec![(
        "cache".to_owned(),
        writable.map(|_| cache.display().to_string()).map_err(|error| anyhow!("{error}; pass another --cache")),
    )];

    let survey = Survey::take();
    let gpus = match (&survey, choice) {
        (Survey::Usable(cards), _) => Ok(cards.join(", ")),
        (Survey::Absent(_) | Survey::NotBuilt { has_gpu: false }, DeviceChoice::Auto)
        | (_, DeviceChoice::Only(DeviceId::Cpu)) => Ok(format!("none: {}", survey.obstacle().unwrap_or_default())),
        _ => Err(anyhow!("{}", survey.obstacle().unwrap_or_default())),
    };
    let devices = gpus.is_ok().then(|| choice.resolve());
    checks.push(("gpus".into(), gpus));
    for device in devices.transpose()?.into_iter().flatten() {
        let describe = |engine: Engine| {
            let standing = if reference.is_met_by(engine.hardware()) { "meets" } else { "is below" };
            format!(
                "{}, which {standing} the rules' reference ({} with {} GiB free)",
                engine.hardware().name,
                reference.device,
                reference.memory_gib
            )
        };
        checks.push((device.to_string(), Engine::open(device, cache).map(describe).map_err(Into::into)));
    }
    Ok(checks)
}

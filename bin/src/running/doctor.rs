use anyhow::Result;
use regnal_engine::{DeviceChoice, DeviceId, Engine, Survey};
use regnal_storage::durable::{self, Access};
use serde_json::json;

use super::EngineArgs;
use crate::{
    output::{Output, Verdict},
    rulebooks::RuleArgs,
};

/// Check this machine's devices and cache, and name what is missing
#[derive(clap::Args)]
#[command(after_help = "Example: regnal doctor --device cuda:0")]
pub struct Doctor {
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    rules: RuleArgs,
}

impl Doctor {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let (reference, cache) = (self.rules.gas()?.reference, self.engine.cache()?);
        let writable = durable::create_dir(&cache).and_then(|()| durable::draft(&cache, Access::Owner));
        let mut checks = vec![(
            "cache".to_owned(),
            writable.map(|_| cache.display().to_string()).map_err(|error| format!("{error}; pass another --cache")),
        )];

        let survey = Survey::take();
        let gpus = match (&survey, self.engine.device) {
            (Survey::Usable(cards), _) => Ok(cards.join(", ")),
            (Survey::Absent(_) | Survey::NotBuilt { has_gpu: false }, DeviceChoice::Auto)
            | (_, DeviceChoice::Only(DeviceId::Cpu)) => Ok(format!("none: {}", survey.obstacle().unwrap_or_default())),
            _ => Err(survey.obstacle().unwrap_or_default().to_owned()),
        };
        let devices = gpus.is_ok().then(|| self.engine.device.resolve());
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
            checks.push((
                device.to_string(),
                Engine::open(device, &cache).map(describe).map_err(|fault| fault.to_string()),
            ));
        }

        for (check, outcome) in &checks {
            let (Ok(detail) | Err(detail)) = outcome;
            output.record(&json!({"check": check, "ok": outcome.is_ok(), "detail": detail}))?;
            output.say(format_args!("{:<8} {check:<7} {detail}", if outcome.is_ok() { "ok" } else { "PROBLEM" }))?;
        }
        Ok(Verdict::of(checks.iter().all(|(_, outcome)| outcome.is_ok())))
    }
}

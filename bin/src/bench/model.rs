use std::{num::NonZero, path::PathBuf, time::Duration};

use anyhow::Result;
use regnal_engine::{
    Package, package,
    steady::{Steady, cpu_matrix_rate},
};
use regnal_events::DeviceKind;
use serde_json::json;

use crate::{
    output::{Output, Verdict},
    rulebooks::RuleArgs,
    running::EngineArgs,
};

/// Time inference alone, with the inputs already on the device
#[derive(clap::Args)]
#[command(after_help = "Example: regnal bench model resnet-50")]
pub struct BenchModel {
    /// Packages or Transformers checkpoints
    #[arg(required = true, value_name = "PKG")]
    models: Vec<PathBuf>,
    /// Samples in a batch [default: what a run would use]
    #[arg(long)]
    batch: Option<NonZero<u16>>,
    /// For each model
    #[arg(long, default_value_t = 3)]
    seconds: u64,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    rules: RuleArgs,
}

impl BenchModel {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let (engine, limits) = (self.engine.open()?, self.rules.gas()?.limits);
        let limit = (engine.hardware().kind == DeviceKind::Cpu).then(cpu_matrix_rate);
        let mut rows = Vec::new();
        for path in &self.models {
            let package = Package::open_checkpoint(path, &package::label(path), &limits)?;
            let batch = self.batch.map(|batch| batch.get().into());
            let Steady { batch, samples_per_s } = engine.steady(&package, batch, Duration::from_secs(self.seconds))?;
            let (flops, profile) = (samples_per_s * package.cost.flops, engine.profile(&package));
            output.record(&json!({
                "model": package.name, "batch": batch, "samples_per_s": samples_per_s, "flops_per_sample": package.cost.flops,
                "matrix_flops_per_s": limit, "profile": profile,
            }))?;
            let share = limit.map_or("-".into(), |limit| format!("{:.0}%", 100.0 * flops / limit));
            rows.push(vec![
                package.name,
                profile.precision,
                batch.to_string(),
                format!("{samples_per_s:.1}"),
                format!("{:.0}", flops / 1e9),
                share,
            ]);
        }
        output.table(
            &[&engine.hardware().name, "Precision", "Batch", "Samples/s", "GFLOP/s", "Of the matrix rate"],
            rows,
        )?;
        Ok(Verdict::Done)
    }
}

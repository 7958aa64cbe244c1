//! Running a sample of a recorded run again.

use anyhow::{Result, ensure};
use regnal_audit::{Audit, Depth, Rerun};
use regnal_engine::{Engine, Fault, Manifest, Package, Task};
use regnal_events::{
    Profile, Rulebook,
    audit::Finding,
    gas::{Limits, Output, RunKind},
    reax::Reax,
    witness::Witness,
};
use regnal_storage::replay::rulebook_of;

use super::{
    fetch::{ChoiceArgs, Ready},
    refusals,
};
use crate::{
    reax::rerun::Rerunner,
    running::{EngineArgs, progress::Bar},
    witness::eval::Projector,
};

/// Twenty times the largest difference measured between our kernels and PyTorch's.
const FP32_TOLERANCE: f64 = 1e-4;
/// For tf32, fp16 and bf16 on either side. bf16 keeps 8 bits, so one rounding is 0.4%.
const REDUCED_TOLERANCE: f64 = 2e-2;
const CONFIDENCE: f64 = 0.95;

#[derive(clap::Args)]
pub struct RerunArgs {
    /// By how much a logit may differ, as a share of the sample's range of logits or of 1, whichever
    /// is larger [default: 1e-4 if both runs are in fp32, else 0.02]. Under REAX, a distance in logits
    /// [default: 0.01, else 2]
    #[arg(long, value_name = "SHARE")]
    tolerance: Option<f64>,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    choice: ChoiceArgs,
}

impl RerunArgs {
    pub fn check(&self, audit: &mut Audit, samples: u64) -> Result<()> {
        if rulebook_of(audit.history.source())? == Witness::NAME {
            ensure!(self.tolerance.is_none(), "under Witness texts are compared, so there is no --tolerance");
            return crate::witness::rerun::check(audit, &self.choice, Projector::new(&self.engine)?, samples);
        }
        if rulebook_of(audit.history.source())? == Reax::NAME {
            ensure!(self.tolerance.is_none_or(|tolerance| tolerance >= 0.0), "--tolerance must not be negative");
            return Rerunner {
                choice: &self.choice,
                engine: self.engine.open_for_text()?,
                tolerance: self.tolerance,
                samples,
            }
            .check(audit);
        }
        ensure!(
            self.tolerance.is_none_or(|tolerance| (0.0..1.0).contains(&tolerance)),
            "--tolerance lies between 0 and 1"
        );
        let (fetcher, seed, report) = (self.choice.fetcher(&audit.history)?, self.choice.seed(), &mut audit.report);
        refusals::check(&fetcher, report);
        let ((ready, gaps), engine) = (fetcher.choose(&self.choice, seed, samples)?, self.engine.open()?);
        report.not_checked.extend(gaps);
        for ready in ready {
            let (run, find) = (ready.run, |problem| Finding::at(ready.run.event, ready.run.block, problem));
            let (outputs, profile) = match run_again(&engine, &ready)? {
                Ok(ran) => ran,
                Err(Fault::Broken(reason)) => {
                    report.findings.push(find(format!(
                        "{} is recorded with outputs, but its package cannot give any: {reason}",
                        run.id
                    )));
                    continue;
                }
                Err(fault) => {
                    report
                        .not_checked
                        .push(format!("the run in event {}, which this machine cannot make: {fault}", run.event));
                    continue;
                }
            };
            let is_exact = [&profile, &run.profile].iter().all(|profile| profile.precision == "fp32");
            let tolerance = self.tolerance.unwrap_or(if is_exact { FP32_TOLERANCE } else { REDUCED_TOLERANCE });
            let compared: Vec<_> = ready
                .rows
                .iter()
                .zip(&outputs)
                .map(|((row, _), output)| (row, output, difference(&row.output, output)))
                .collect();
            let mismatches = compared.iter().filter(|(.., difference)| *difference > tolerance).count() as u64;
            let Some(&(row, output, largest_difference)) = compared.iter().max_by(|a, b| a.2.total_cmp(&b.2)) else {
                continue;
            };
            let (samples, available) = (compared.len() as u64, ready.available);
            if mismatches > 0 {
                report.findings.push(find(format!(
                    "{mismatches} of {samples} outputs of {} cannot be reproduced. For the sample {}, recorded {:?}, but the model gives {output:?}",
                    run.id, row.sample, row.output
                )));
            }
            report.reruns.push(Rerun {
                event: run.event,
                run: run.id.to_string(),
                seed,
                samples,
                available,
                total: run.samples(),
                mismatches,
                largest_difference,
                tolerance,
                detectable_share: detectable(samples, available) as f64 / available as f64,
            });
            report.reach(Depth::Observations);
        }
        Ok(())
    }
}

/// No cache of outputs is read or written.
fn run_again(engine: &Engine, ready: &Ready) -> Result<Result<(Vec<Output>, Profile), Fault>> {
    let files: Vec<_> = ready.rows.iter().map(|(_, path)| path.clone()).collect();
    let (manifest, bar) = (Manifest::of_files(&files)?, Bar::new());
    Ok(Package::open(&ready.package, "the model", &Limits::NONE).and_then(|package| {
        let task = Task { package: &package, kind: RunKind::Full, file_hash: None, time_limit: None, tolerated: None };
        Ok((engine.run(&manifest, &[task], &|progress| bar.show(progress)).remove(0)?, engine.profile(&package)))
    }))
}

/// The largest difference between two outputs, as a share of the true one's range. At most 1.
fn difference(recorded: &Output, actual: &Output) -> f64 {
    match (recorded, actual) {
        (Output::Logits(recorded), Output::Logits(actual)) if recorded.len() == actual.len() => {
            let (low, high) =
                actual.iter().fold((f32::MAX, f32::MIN), |(low, high), logit| (low.min(*logit), high.max(*logit)));
            // `min` turns a NaN into 1.
            let shares =
                recorded.iter().zip(actual).map(|(a, b)| f64::from((a - b).abs() / (high - low).max(1.0)).min(1.0));
            shares.fold(0.0, f64::max)
        }
        _ => f64::from(recorded != actual),
    }
}

/// The fewest false outputs among `all` of which a draw of `drawn` is likely enough to meet one.
pub fn detectable(drawn: u64, all: u64) -> u64 {
    let mut chance_to_miss = 1.0;
    let is_caught = |false_outputs: &u64| {
        let rest = all - (false_outputs - 1);
        chance_to_miss *= rest.saturating_sub(drawn) as f64 / rest as f64;
        chance_to_miss <= 1.0 - CONFIDENCE
    };
    (1..=all).find(is_caught).unwrap_or(all)
}

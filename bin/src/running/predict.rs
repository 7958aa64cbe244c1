use std::path::PathBuf;

use anyhow::{Result, ensure};
use regnal_engine::{Manifest, Package, Task, media, package, suite::MAX_ITEM_BYTES};
use regnal_events::gas::{Lane, MediaType, Output as SampleOutput, RunKind, metrics};
use serde_json::json;

use super::{EngineArgs, progress::Bar, reject, sandbox};
use crate::{
    output::{Output, Verdict},
    rulebooks::RuleArgs,
};

/// Classify images, videos or sounds
#[derive(clap::Args)]
#[command(after_help = "Example: regnal predict --model detector.zip photo.jpg")]
pub struct Predict {
    /// A package or a Transformers checkpoint, as a folder or a zip
    #[arg(long, value_name = "PKG")]
    model: PathBuf,
    /// For a video model, a folder of frames will do too
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    rules: RuleArgs,
}

impl Predict {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let (rules, label) = (self.rules.gas()?, package::label(&self.model));
        let package = match Package::open_checkpoint(&self.model, &label, &rules.limits) {
            Ok(package) => package,
            Err(fault) => return reject(&label, fault, output),
        };
        for file in &self.files {
            ensure!(
                !file.is_dir() || package.lane == Lane::Video,
                "{} is a folder; name its files, as in {}",
                file.display(),
                file.join("*").display()
            );
        }
        let manifest = Manifest::of_files(&self.files)?;
        let (engine, bar) = (self.engine.open()?, Bar::new());
        let task = Task { package: &package, kind: RunKind::Full, file_hash: None, time_limit: None, tolerated: None };
        let ran = engine.run(&manifest, &[task], &|progress| bar.show(progress)).remove(0);
        drop(bar);
        let outputs = match ran {
            Ok(outputs) => outputs,
            Err(fault) => return reject(&label, fault, output),
        };

        let mut rows = Vec::new();
        for (index, (path, sample)) in self.files.iter().zip(&outputs).enumerate() {
            let file = path.display().to_string();
            let SampleOutput::Logits(logits) = sample else {
                let shaped = media::shape(
                    &manifest.bytes_of(index)?,
                    &[package.blueprint.input.form],
                    &sandbox()?.transcoders(),
                );
                let error =
                    match shaped.err().filter(|_| path.metadata().is_ok_and(|file| file.len() <= MAX_ITEM_BYTES)) {
                        Some(fault) => format!("undecodable: {fault}"),
                        None => format!("undecodable: it is larger than {} MiB", MAX_ITEM_BYTES >> 20),
                    };
                output.record(&json!({"file": file, "error": error}))?;
                rows.push(vec![file, error, String::new()]);
                continue;
            };
            let (logits, width) = (metrics::widen(logits), logits.len().max(2));
            let (probabilities, index) = (metrics::probabilities(&logits, width), metrics::prediction(&logits, width));
            let class = class_name(&package, &rules.lane(package.lane).classes, index);
            output.record(&json!({"file": file, "logits": logits, "probabilities": probabilities, "class": class, "class_index": index}))?;
            rows.push(vec![file, class, format!("{:.1}%", 100.0 * probabilities[index])]);
        }
        output.table(&["File", "Class", "Probability"], rows)?;
        Ok(Verdict::of(!outputs.contains(&SampleOutput::Skipped)))
    }
}

/// A validator reads a detector's head by position, whatever config.json calls its classes. A wider
/// head is some other classifier, and keeps its own names.
fn class_name(package: &Package, classes: &[MediaType], index: usize) -> String {
    let architecture = &package.blueprint.architecture;
    if package.cost.classes <= classes.len() {
        classes[index].to_string()
    } else {
        architecture.labels.get(&index.to_string()).cloned().unwrap_or_else(|| index.to_string())
    }
}

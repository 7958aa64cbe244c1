use std::{fs, path::PathBuf};

use anyhow::{Result, ensure};
use regnal_engine::{Manifest, Package, Task, decode, package};
use regnal_events::gas::{MediaType, Output as SampleOutput, RunKind, metrics};
use serde_json::json;

use super::{EngineArgs, progress::Bar, reject};
use crate::{
    output::{Output, Verdict},
    rulebooks::RuleArgs,
};

/// Classify image files
#[derive(clap::Args)]
#[command(after_help = "Example: regnal predict --model detector.zip photo.jpg")]
pub struct Predict {
    /// A package or a Transformers checkpoint, as a folder or a zip
    #[arg(long, value_name = "PKG")]
    model: PathBuf,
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
        for file in &self.files {
            ensure!(
                !file.is_dir(),
                "{} is a folder; name its files, as in {}",
                file.display(),
                file.join("*").display()
            );
        }
        let manifest = Manifest::of_files(&self.files)?;
        let (engine, bar) = (self.engine.open()?, Bar::new());
        let ran = Package::open_checkpoint(&self.model, &label, &rules.limits).and_then(|package| {
            let task =
                Task { package: &package, kind: RunKind::Full, file_hash: None, time_limit: None, tolerated: None };
            Ok((engine.run(&manifest, &[task], &|progress| bar.show(progress)).remove(0)?, package))
        });
        drop(bar);
        let (outputs, package) = match ran {
            Ok(ran) => ran,
            Err(fault) => return reject(&label, fault, output),
        };

        let mut rows = Vec::new();
        for (path, sample) in self.files.iter().zip(&outputs) {
            let file = path.display().to_string();
            let SampleOutput::Logits(logits) = sample else {
                let error = format!(
                    "undecodable: {}",
                    decode(&fs::read(path)?).err().unwrap_or_else(|| "it is too large".into())
                );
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
    if architecture.classes <= classes.len() {
        classes[index].to_string()
    } else {
        architecture.labels.get(&index.to_string()).cloned().unwrap_or_else(|| index.to_string())
    }
}

use anyhow::{Result, ensure};
use regnal_events::gas::{Tally, metrics::probabilities};
use serde::Serialize;

use super::{ensemble, models::ModelArgs, predictions::Predictions, statistics::Accuracy};
use crate::output::{Output, Verdict, percent};

const BINS: usize = 10;

/// Give a model's accuracy by source, with its confusion and calibration
#[derive(clap::Args)]
#[command(after_help = "Examples:
  regnal report predictions.csv
  regnal report outputs/*.jsonl --ensemble
  regnal report --log data resnet")]
pub struct Report {
    /// CSV files, or those of `eval --outputs`; with --log, hotkeys, models' names or runs' events
    #[arg(required = true)]
    models: Vec<String>,
    /// Also report their weighted mean, each sample with weights that were fitted on others
    #[arg(long)]
    ensemble: bool,
    #[command(flatten)]
    from: ModelArgs,
}

#[derive(Serialize)]
pub struct Findings<'a> {
    model: &'a str,
    sources: Vec<OfSource<'a>>,
    combined: Accuracy,
    /// Samples with no prediction, which count in no figure.
    skipped: u64,
    real_or_fake: RealOrFake,
    classes: &'a [String],
    /// By label, then by prediction.
    confusion: Vec<Vec<u64>>,
    /// Of the samples at hand.
    calibration: Vec<Bin>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    weights: Vec<(&'a str, f64)>,
}

#[derive(Serialize)]
struct OfSource<'a> {
    source: &'a str,
    label: &'a str,
    #[serde(flatten)]
    accuracy: Accuracy,
    real_or_fake: Accuracy,
}

#[derive(Serialize)]
struct RealOrFake {
    real: Accuracy,
    fake: Accuracy,
    combined: Accuracy,
}

#[derive(Serialize)]
struct Bin {
    confidence: f64,
    #[serde(flatten)]
    accuracy: Accuracy,
}

impl Report {
    pub fn run(self, output: Output) -> Result<Verdict> {
        ensure!(!self.ensemble || self.models.len() > 1, "an ensemble needs two models or more");
        let models = self.from.load(&self.models)?;
        let ensemble = self.ensemble.then(|| ensemble::of(&models)).transpose()?;
        models.iter().try_for_each(|model| Findings::of(model).show(output))?;
        if let Some((ensemble, weights)) = ensemble {
            let weights = models.iter().map(|model| model.model.as_str()).zip(weights).collect();
            Findings { weights, ..Findings::of(&ensemble) }.show(output)?;
        }
        Ok(Verdict::Done)
    }
}

impl<'a> Findings<'a> {
    pub fn of(model: &'a Predictions) -> Self {
        let all = model.sources.iter().map(|(source, answers)| (source, &answers.tally));
        let tallies = || all.clone().filter(|(source, _)| !source.is_damaged());
        let told_apart = |tally: &Tally, label| {
            if label == 0 { tally.scored().saturating_sub(tally.flagged.into()) } else { tally.flagged.into() }
        };
        let over = |has: fn(usize) -> bool, right: &dyn Fn(&Tally, usize) -> u64| {
            let counted = || tallies().filter(|(source, _)| has(source.label));
            Accuracy::of(
                counted().map(|(source, tally)| right(tally, source.label)).sum(),
                counted().map(|(_, tally)| tally.scored()).sum(),
            )
        };
        let mut sources: Vec<_> = all.clone().collect();
        sources.sort_by_key(|(source, _)| source.label);
        let classes = 0..model.classes.len();
        let cell = |label, class| {
            tallies().filter(|(source, _)| source.label == label).map(|(_, tally)| tally.correct(class)).sum()
        };
        Self {
            model: &model.model,
            sources: sources
                .into_iter()
                .map(|(source, tally)| OfSource {
                    source: &source.name,
                    label: &model.classes[source.label],
                    accuracy: Accuracy::of(tally.correct(source.label), tally.scored()),
                    real_or_fake: Accuracy::of(told_apart(tally, source.label), tally.scored()),
                })
                .collect(),
            combined: over(|_| true, &Tally::correct),
            skipped: tallies().map(|(_, tally)| u64::from(tally.skipped)).sum(),
            real_or_fake: RealOrFake {
                real: over(|label| label == 0, &told_apart),
                fake: over(|label| label != 0, &told_apart),
                combined: over(|_| true, &told_apart),
            },
            classes: &model.classes,
            confusion: classes.clone().map(|label| classes.clone().map(|class| cell(label, class)).collect()).collect(),
            calibration: if model.has_probabilities { calibration(model) } else { Vec::new() },
            weights: Vec::new(),
        }
    }

    fn show(&self, output: Output) -> Result<()> {
        output.record(self)?;
        output.say(self.model)?;
        if !self.weights.is_empty() {
            output.table(
                &["Member", "Weight"],
                self.weights.iter().map(|(model, weight)| vec![(*model).into(), percent(*weight)]),
            )?;
        }
        let row = |label: &str, source: &str, exact: Accuracy, coarse: Accuracy| {
            vec![label.into(), source.into(), exact.samples.to_string(), exact.to_string(), coarse.to_string()]
        };
        let RealOrFake { real, fake, combined } = self.real_or_fake;
        let sources = self.sources.iter().map(|of| row(of.label, of.source, of.accuracy, of.real_or_fake));
        let header = ["Label", "Source", "Samples", "Accuracy (95%)", "Real or fake (95%)"];
        output.table(&header, sources.chain([row("Combined", "", self.combined, combined)]))?;
        if self.skipped > 0 {
            output.say(format_args!("{} more samples have no prediction, and are left out", self.skipped))?;
        }
        output.say(format_args!("Real is taken for real in {real}, and fake for fake in {fake}"))?;

        let header: Vec<_> =
            ["Label \\ prediction"].into_iter().chain(self.classes.iter().map(String::as_str)).collect();
        let counts = |(class, counts): (&String, &Vec<u64>)| {
            [class.clone()].into_iter().chain(counts.iter().map(u64::to_string)).collect()
        };
        output.table(&header, self.classes.iter().zip(&self.confusion).map(counts))?;
        if self.calibration.is_empty() {
            return output.say("No probabilities are at hand, so there is no calibration");
        }
        let bin = |Bin { confidence, accuracy }: &Bin| {
            vec![percent(*confidence), accuracy.samples.to_string(), accuracy.to_string()]
        };
        output.table(&["Mean confidence", "Samples", "Accuracy (95%)"], self.calibration.iter().map(bin))
    }
}

fn calibration(model: &Predictions) -> Vec<Bin> {
    let (classes, mut bins) = (model.classes.len(), [(0.0, 0, 0); BINS]);
    for (source, answers) in &model.sources {
        for sample in answers.samples.iter().filter(|sample| !sample.logits.is_empty()) {
            let choice = sample.choice(classes);
            let confidence = probabilities(&sample.logits, classes)[choice];
            let (sum, right, all) = &mut bins[((confidence * BINS as f64) as usize).min(BINS - 1)];
            (*sum, *right, *all) = (*sum + confidence, *right + u64::from(choice == source.label), *all + 1);
        }
    }
    let filled = bins.into_iter().filter(|(.., all)| *all > 0);
    filled.map(|(sum, right, all)| Bin { confidence: sum / all as f64, accuracy: Accuracy::of(right, all) }).collect()
}

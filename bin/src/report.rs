//! A model's scores, as `eval` and `score` show them.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use regnal_events::gas::{
    Lane, Rules,
    metrics::{Metrics, Part, Score},
};
use serde::Serialize;

use crate::output::Output;

#[derive(Serialize)]
pub struct Report {
    pub model: String,
    /// Those that got a prediction, without the robustness pass.
    pub samples: u64,
    pub skipped: u64,
    sn34_score: f64,
    accuracy: f64,
    mcc: f64,
    brier: f64,
    /// Unweighted.
    dataset_accuracy: BTreeMap<String, f64>,
    base: Metrics,
    aug: Option<Metrics>,
}

impl Report {
    /// Takes each part with the name of its dataset.
    pub fn new(model: String, rules: &Rules, lane: Lane, named: &[(&str, Part)]) -> Result<Self> {
        let (lane, parts) = (rules.lane(lane), named.iter().map(|(_, part)| *part).collect::<Vec<_>>());
        let base_parts = || parts.iter().filter(|part| !part.is_damaged);
        let samples = base_parts().map(|part| part.tally.scored()).sum();
        ensure!(samples > 0, "there is no prediction to score, since every sample is missing or undecodable");
        let Score { sn34_score, base, aug, .. } = Score::of(&rules.score, lane.scoring, lane.classes.len(), &parts);

        let mut counts = BTreeMap::<&str, (u64, u64)>::new();
        for (dataset, part) in named.iter().filter(|(_, part)| part.tally.scored() > 0) {
            let (correct, scored) = counts.entry(dataset).or_default();
            *correct += part.tally.correct(part.label);
            *scored += part.tally.scored();
        }
        let dataset_accuracy = counts
            .into_iter()
            .map(|(dataset, (correct, scored))| (dataset.into(), correct as f64 / scored as f64))
            .collect();
        let ((mcc, brier, _), skipped) =
            (base.scored(lane.scoring), base_parts().map(|part| u64::from(part.tally.skipped)).sum());
        Ok(Self {
            model,
            samples,
            skipped,
            sn34_score,
            accuracy: base.accuracy,
            mcc,
            brier,
            dataset_accuracy,
            base,
            aug,
        })
    }

    pub fn show(reports: &[Self], output: Output) -> Result<()> {
        let Some(first) = reports.first() else { return Ok(()) };
        let summary = |report: &Self| {
            let figures = [report.sn34_score, report.accuracy, report.mcc, report.brier, report.base.binary_sn34_score];
            [report.model.clone(), report.samples.to_string(), report.skipped.to_string()]
                .into_iter()
                .chain(figures.map(|figure| format!("{figure:.4}")))
                .collect()
        };
        output.table(
            &["Model", "Samples", "Skipped", "sn34_score", "Accuracy", "MCC", "Brier", "Binary score"],
            reports.iter().map(summary),
        )?;

        for (report, aug) in reports.iter().filter_map(|report| Some((report, report.aug.as_ref()?))) {
            output.say(format_args!(
                "{}: its sn34_score includes a robustness pass, with an accuracy of {:.4}",
                report.model, aug.accuracy
            ))?;
        }

        let header: Vec<&str> =
            ["Accuracy by dataset"].into_iter().chain(reports.iter().map(|report| report.model.as_str())).collect();
        let row = |dataset: &String| {
            let cell = |report: &Self| {
                report.dataset_accuracy.get(dataset).map_or("-".into(), |accuracy| format!("{:.1}%", 100.0 * accuracy))
            };
            [dataset.clone()].into_iter().chain(reports.iter().map(cell)).collect()
        };
        output.table(&header, first.dataset_accuracy.keys().map(row))
    }
}

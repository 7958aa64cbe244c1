use std::{collections::BTreeMap, fs, path::PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use regnal_events::gas::{DAMAGED, Group, Lane, MediaType, Tally, metrics::Part};
use regnal_events::reax::Reax;
use serde::{Deserialize, Serialize};

use crate::{
    output::{Output, Verdict},
    reax::scoring::{self, ItemArgs},
    report::Report,
    rulebooks::RuleArgs,
};

const FORMAT: &str =
    r#"each line is JSON, such as {"dataset": "cifar10", "label": "real", "logits": [2.1, -0.3, -1.8]}"#;

/// Score outputs that were made elsewhere
#[derive(clap::Args)]
#[command(after_help = format!("In a file, {FORMAT}\n\nExamples:\n  regnal score outputs.jsonl\n  regnal score --rules reax --items dev.jsonl responses.jsonl"))]
pub struct Score {
    /// One file of outputs, or of responses, for each model
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// image, video or audio
    #[arg(long, default_value = "image")]
    lane: Lane,
    #[command(flatten)]
    rules: RuleArgs,
    /// The seed of the `eval` that wrote the responses
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    items: ItemArgs,
}

/// One sample's output. Other fields are ignored.
#[derive(Serialize, Deserialize)]
pub struct Line {
    pub dataset: String,
    /// Pairs it with the same sample in another file.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "any_name")]
    pub sample: Option<String>,
    pub label: Label,
    /// `null` for a sample that could not be decoded.
    #[serde(deserialize_with = "Option::deserialize")]
    pub logits: Option<Vec<f64>>,
    /// Whether it belongs to the robustness pass.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub aug: bool,
    /// Follows from the dataset's name unless it is given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "a label is a class's name or its index")]
pub enum Label {
    Index(usize),
    Name(String),
}

fn any_name<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let name = Option::<serde_json::Value>::deserialize(deserializer)?;
    Ok(name.map(|name| name.as_str().map_or_else(|| name.to_string(), Into::into)))
}

/// By dataset, group and label.
type Tallies = BTreeMap<(String, Group, usize), Tally>;

impl Score {
    pub fn run(self, output: Output) -> Result<Verdict> {
        if let Some(rules) = self.rules.under::<Reax>()? {
            let (items, scale) = self.items.read()?;
            let (items, models) = scoring::read_answers(items, &self.files, self.seed)?;
            return scoring::show(&items, models, &rules, &scale, self.seed, output).map(|()| Verdict::Done);
        }
        ensure!(self.items.items.is_none(), "--items needs --rules reax");
        let rules = self.rules.gas()?;
        let report = |path: &PathBuf| {
            let tallies = tally(&fs::read_to_string(path)?, &rules.lane(self.lane).classes)?;
            let parts = tallies.iter().map(|((dataset, group, label), tally)| {
                (dataset.as_str(), Part { group: *group, label: *label, is_damaged: dataset.ends_with(DAMAGED), tally })
            });
            Report::new(
                path.file_stem().unwrap_or_default().to_string_lossy().into(),
                &rules,
                self.lane,
                &Vec::from_iter(parts),
            )
        };
        let reports = self
            .files
            .iter()
            .map(|path| report(path).with_context(|| path.display().to_string()))
            .collect::<Result<Vec<_>>>()?;
        reports.iter().try_for_each(|report| output.record(report))?;
        Report::show(&reports, output)?;
        Ok(Verdict::Done)
    }
}

fn tally(text: &str, classes: &[MediaType]) -> Result<Tallies> {
    let mut tallies = Tallies::new();
    Line::each(text, classes, |line, group, label| {
        let tally = tallies.entry((line.dataset, group, label)).or_default();
        match line.logits {
            Some(logits) => tally.add(classes.len(), label, &logits),
            None => tally.skipped += 1,
        }
    })?;
    Ok(tallies)
}

impl Line {
    /// Gives each line of a file, with its group and the index of its label.
    pub fn each(text: &str, classes: &[MediaType], mut take: impl FnMut(Self, Group, usize)) -> Result<()> {
        let lines = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}')).into_iter::<Self>();
        for (number, line) in (1..).zip(lines) {
            let mut line = line.map_err(|error| anyhow!("{error}; {FORMAT}"))?;
            if line.aug && !line.dataset.ends_with(DAMAGED) {
                line.dataset += DAMAGED;
            }
            let (group, label) = line.check(classes).with_context(|| format!("sample {number}"))?;
            take(line, group, label);
        }
        Ok(())
    }

    fn check(&self, classes: &[MediaType]) -> Result<(Group, usize)> {
        let label = match &self.label {
            Label::Index(index) => Some(*index).filter(|index| *index < classes.len()),
            Label::Name(name) => name.parse::<MediaType>().map_err(anyhow::Error::msg)?.label(classes),
        };
        let label = label
            .with_context(|| format!("its label is not one of this lane's {} classes; check --lane", classes.len()))?;
        let group = self.group.as_ref().map_or(Ok(Group::of_dataset(&self.dataset)), |group| group.parse());
        ensure!(
            self.logits.as_ref().is_none_or(|logits| !logits.is_empty()),
            "its logits are empty; write null for a sample that was skipped"
        );
        Ok((group.map_err(anyhow::Error::msg)?, label))
    }
}

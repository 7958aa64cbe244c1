//! Real-or-fake predictions as CSV: a row for each sample, or one for each source with its accuracy.

use anyhow::{Context, Result, bail, ensure};
use csv::StringRecord;
use regnal_events::gas::{Group, MediaType, Scoring};

use super::predictions::{Predictions, Source};
use crate::table;

/// A probability of 0 or 1 would make a logit infinite.
const SUREST: f64 = 1e-12;

/// Where each column is.
struct Columns {
    source: Option<usize>,
    sample: Option<usize>,
    label: usize,
    shape: Shape,
}

enum Shape {
    /// `choice` is a prediction beside a probability, which must agree with it.
    Samples {
        prediction: usize,
        choice: Option<usize>,
    },
    Sources {
        samples: usize,
        accuracy: usize,
    },
}

pub fn read(text: &str, into: &mut Predictions) -> Result<()> {
    (into.classes, into.formula.scoring, into.has_probabilities) =
        (vec!["real".into(), "fake".into()], Scoring::Binary, false);
    let (columns, rows) = table::read(text, Columns::of)?
        .context("it has no header with `label` and `prediction`, or with `label`, `samples` and `accuracy`")?;
    rows.iter().try_for_each(|(line, row)| columns.add(row, into).with_context(|| format!("line {line}")))?;
    into.sources.iter().try_for_each(|(source, answers)| {
        let mut seen = std::collections::BTreeSet::new();
        match answers.samples.iter().find(|sample| !sample.name.is_empty() && !seen.insert(&sample.name)) {
            Some(twin) => bail!("the sample {:?} of {:?} is listed twice", twin.name, source.name),
            None => Ok(()),
        }
    })
}

impl Columns {
    fn of(header: &StringRecord) -> Option<Self> {
        let find = |wanted: &[&str]| table::column(header, wanted);
        let (probability, choice) = (find(&["probability"]), find(&["prediction", "api_prediction", "predicted"]));
        let shape = match probability.or(choice) {
            Some(prediction) => Shape::Samples { prediction, choice: probability.and(choice) },
            None => Shape::Sources { samples: find(&["samples", "sample_size"])?, accuracy: find(&["accuracy"])? },
        };
        Some(Self {
            source: find(&["source", "dataset"]),
            sample: find(&["sample", "file", "filename", "file_name", "path", "image", "id"]),
            label: find(&["label", "image_label"])?,
            shape,
        })
    }

    fn add(&self, row: &StringRecord, into: &mut Predictions) -> Result<()> {
        let cell = |column: usize| row.get(column).unwrap_or_default();
        // A published table has its own total, which is made again here.
        let is_total = |cell: &str| ["combined", "total"].contains(&&*cell.to_lowercase());
        if fakeness(cell(self.label)).is_none() && row.iter().any(is_total) {
            return Ok(());
        }
        let label = fakeness(cell(self.label)).filter(|label| label.fract() == 0.0);
        let label =
            label.with_context(|| format!("the label {:?} is not real, fake, 0 or 1", cell(self.label)))? as usize;
        let name = self.source.map_or("all", cell);
        let source = Source { name: name.into(), label, group: Group::of_dataset(name) };
        match self.shape {
            Shape::Samples { prediction, choice } => {
                let (text, name) = (cell(prediction), self.sample.map_or("", cell).into());
                let fake = fakeness(text).map(|fake| fake.clamp(SUREST, 1.0 - SUREST));
                ensure!(
                    fake.is_some() || text.is_empty(),
                    "the prediction {text:?} is not real, fake or a probability of fake"
                );
                let chosen = choice.and_then(|choice| fakeness(cell(choice)));
                ensure!(
                    chosen.zip(fake).is_none_or(|(chosen, fake)| (chosen - 0.5) * (fake - 0.5) >= 0.0),
                    "the probability is read as that of fake, and the prediction contradicts it; remove one of the two columns"
                );
                into.has_probabilities |= fake.is_some_and(|fake| fake > SUREST && fake < 1.0 - SUREST);
                into.add(source, name, fake.map(|fake| vec![(fake / (1.0 - fake)).ln()]));
            }
            Shape::Sources { samples, accuracy } => {
                let samples =
                    count(cell(samples)).with_context(|| format!("{:?} is not a number of samples", cell(samples)))?;
                let accuracy = share(cell(accuracy)).context("write the accuracy as 86.04% or as 0.8604")?;
                let (right, tally) = (
                    (accuracy * f64::from(samples)).round() as u32,
                    &mut into.sources.entry(source).or_default().tally,
                );
                ensure!(tally.scored() == 0, "the source {name:?} is listed twice");
                (tally.predicted[label], tally.predicted[1 - label]) = (right, samples - right);
                tally.flagged = tally.predicted[1];
            }
        }
        Ok(())
    }
}

fn fakeness(text: &str) -> Option<f64> {
    let of_class = || text.parse::<MediaType>().ok().map(|class| f64::from(class != MediaType::Real));
    if text.eq_ignore_ascii_case("fake") { Some(1.0) } else { of_class().or_else(|| share(text)) }
}

fn share(text: &str) -> Option<f64> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    Some(number.trim().replace(',', ".").parse::<f64>().ok()? / whole).filter(|share| (0.0..=1.0).contains(share))
}

/// With or without separators of thousands, or a fraction of zero.
fn count(text: &str) -> Option<u32> {
    let groups: Vec<_> = text.trim_end_matches(".0").split([',', '.', ' ', '\u{a0}']).collect();
    groups[1..].iter().all(|group| group.len() == 3).then(|| groups.concat().parse().ok())?
}

//! What one model said of some samples, wherever that was recorded.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use regnal_events::gas::{
    DAMAGED, Group, ScoreRules, Scoring, Tally,
    metrics::{self, Part, Score},
};

#[derive(Clone)]
pub struct Formula {
    pub rules: ScoreRules,
    pub scoring: Scoring,
}

/// Samples of one dataset and one class.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    pub name: String,
    pub label: usize,
    pub group: Group,
}

#[derive(Clone, Default)]
pub struct Answers {
    /// Of all the source's samples. A log has this even where they are sealed.
    pub tally: Tally,
    /// Those that are at hand and were decoded.
    pub samples: Vec<Sample>,
}

#[derive(Clone)]
pub struct Sample {
    /// Empty if samples are known only by their order.
    pub name: String,
    pub logits: Vec<f64>,
}

pub struct Predictions {
    pub model: String,
    /// The first is the real one.
    pub classes: Vec<String>,
    pub formula: Formula,
    /// False if the model gave only its choice.
    pub has_probabilities: bool,
    pub sources: BTreeMap<Source, Answers>,
}

/// For each source, the samples that every model has, as one of each model's.
pub type Paired<'a> = Vec<(&'a Source, Vec<Vec<&'a Sample>>)>;

impl Formula {
    pub fn score(&self, classes: usize, parts: &[Part]) -> f64 {
        Score::of(&self.rules, self.scoring, classes, parts).sn34_score
    }
}

impl Source {
    pub fn part<'a>(&self, tally: &'a Tally) -> Part<'a> {
        Part { group: self.group, label: self.label, is_damaged: self.is_damaged(), tally }
    }

    pub fn is_damaged(&self) -> bool {
        self.name.ends_with(DAMAGED)
    }
}

impl Sample {
    pub fn choice(&self, classes: usize) -> usize {
        metrics::prediction(&self.logits, classes)
    }
}

impl Predictions {
    pub fn add(&mut self, source: Source, name: String, logits: Option<Vec<f64>>) {
        let (label, answers) = (source.label, self.sources.entry(source).or_default());
        let Some(logits) = logits else {
            answers.tally.skipped += 1;
            // It keeps the place of the samples after it.
            return answers.samples.extend(name.is_empty().then(|| Sample { name, logits: Vec::new() }));
        };
        answers.tally.add(self.classes.len(), label, &logits);
        answers.samples.push(Sample { name, logits });
    }

    pub fn scored(&self) -> u64 {
        self.sources.values().map(|answers| answers.tally.scored()).sum()
    }

    pub fn pair(models: &[Self]) -> Result<Paired<'_>> {
        let (first, mut paired) = (&models[0], Paired::new());
        ensure!(
            models.iter().all(|model| model.classes == first.classes),
            "these models were scored on different classes"
        );
        let is_unnamed = |answers: &Answers| answers.samples.iter().any(|sample| sample.name.is_empty());
        if models.iter().any(|model| model.sources.values().any(is_unnamed)) {
            eprintln!("Samples are paired by their order, since a file has no `sample` to name them");
        }
        for source in first.sources.keys() {
            let lists: Vec<&[Sample]> =
                models.iter().filter_map(|model| Some(&*model.sources.get(source)?.samples)).collect();
            let is_ordered = lists.iter().flat_map(|list| list.first()).any(|sample| sample.name.is_empty());
            ensure!(
                !is_ordered || lists.iter().all(|list| list.len() == lists[0].len()),
                "the files have different numbers of samples of {:?}, and no `sample` field to pair them by",
                source.name
            );
            let mut by_name = BTreeMap::<_, Vec<_>>::new();
            for list in lists {
                let mut seen = BTreeMap::<&str, usize>::new();
                for sample in list {
                    let name = if is_ordered { "" } else { &sample.name };
                    let repeat = seen.entry(name).and_modify(|count| *count += 1).or_default();
                    by_name
                        .entry((name, *repeat))
                        .or_default()
                        .extend(Some(sample).filter(|sample| !sample.logits.is_empty()));
                }
            }
            let shared: Vec<_> = by_name.into_values().filter(|samples| samples.len() == models.len()).collect();
            paired.extend((!shared.is_empty()).then_some((source, shared)));
        }
        Ok(paired)
    }
}

use anyhow::{Context, Result, ensure};
use regnal_events::gas::Tally;
use serde::Serialize;
use serde_json::json;

use super::{
    chronicle::{Chronicle, Run},
    models::ModelArgs,
    predictions::{Formula, Paired, Predictions, Sample, Source},
    statistics::{Bootstrap, Lead},
};
use crate::output::{Output, Verdict};

/// Compare two models on the same samples or, with none named, each past king with the one before
#[derive(clap::Args)]
#[command(after_help = "Examples:
  regnal compare outputs/a.jsonl outputs/b.jsonl
  regnal compare --log data resnet 5FHn...
  regnal compare --log data")]
pub struct Compare {
    /// Files of predictions or, with --log, hotkeys, models' names or runs' events
    #[arg(num_args = 2, value_names = ["FIRST", "SECOND"], required_unless_present = "log")]
    models: Vec<String>,
    /// How many of the samples on which they disagree to list
    #[arg(long, default_value_t = 10, value_name = "N")]
    disagreements: usize,
    /// For the resampling
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    from: ModelArgs,
}

#[derive(Serialize)]
struct Slice {
    by: &'static str,
    name: String,
    samples: usize,
    only_first_right: usize,
    only_second_right: usize,
    accuracy: Lead,
}

impl Compare {
    pub fn run(self, output: Output) -> Result<Verdict> {
        if self.models.is_empty() {
            return self.crownings(&self.from.chronicle()?.context("name two models, or a log")?, output);
        }
        let models = self.from.load(&self.models)?;
        let (paired, first, second) = (Predictions::pair(&models)?, &models[0], &models[1]);
        let why = match self.from.log {
            Some(_) => "a version's are sealed until the next opens; its validator can pass --sealed",
            None => "each file needs a row for each sample, with the same sources, labels and names",
        };
        ensure!(!paired.is_empty(), "they have no sample in common at hand: {why}");
        let bootstrap = Bootstrap::of(first, &paired, self.seed);
        let (score, samples) = (score(first, &paired, &bootstrap), count(&paired));

        let slice = |by, name: &str, has: &dyn Fn(&Source) -> bool| slice(by, name, has, first, &paired, &bootstrap);
        let mut slices = vec![slice("all", "All", &|_| true)];
        slices.extend(
            first
                .classes
                .iter()
                .enumerate()
                .map(|(label, class)| slice("class", class, &|source| source.label == label)),
        );
        let datasets = paired.chunk_by(|a, b| a.0.name == b.0.name).map(|sources| &sources[0].0.name);
        slices.extend(datasets.map(|name| slice("dataset", name, &|source| source.name == *name)));
        slices.retain(|slice| slice.samples > 0);

        let said = |sample: &Sample| &first.classes[sample.choice(first.classes.len())];
        let pairs =
            paired.iter().flat_map(|(source, pairs)| (1..).zip(pairs).map(move |(place, pair)| (source, place, pair)));
        let disagreements: Vec<_> = pairs
            .filter(|(.., pair)| said(pair[0]) != said(pair[1]))
            .take(self.disagreements)
            .map(|(source, place, pair)| {
                let name = if pair[0].name.is_empty() { format!("number {place}") } else { pair[0].name.clone() };
                vec![
                    source.name.clone(),
                    name,
                    first.classes[source.label].clone(),
                    said(pair[0]).clone(),
                    said(pair[1]).clone(),
                ]
            })
            .collect();

        let listed: Vec<_> = disagreements
            .iter()
            .map(|row| json!({"dataset": row[0], "sample": row[1], "label": row[2], "first": row[3], "second": row[4]}))
            .collect();
        output.record(&json!({"first": first.model, "second": second.model, "samples": samples, "score": score, "slices": slices, "disagreements": listed}))?;
        output.say(format_args!(
            "{} against {}, on {samples} of the first's {} samples",
            first.model,
            second.model,
            first.scored()
        ))?;
        output.say(format_args!(
            "Score: {:.4} against {:.4}, a lead of {score}. The chance of no lead is {}",
            score.first,
            score.second,
            score.chance()
        ))?;
        let row = |Slice { name, samples, only_first_right, only_second_right, accuracy, .. }: &Slice| {
            let [first, second] = [accuracy.first, accuracy.second].map(|share| format!("{share:.4}"));
            vec![
                name.clone(),
                samples.to_string(),
                first,
                second,
                accuracy.to_string(),
                format!("{only_first_right} : {only_second_right}"),
            ]
        };
        output
            .table(&["Accuracy", "Samples", "First", "Second", "Lead (95%)", "Right alone"], slices.iter().map(row))?;
        if !disagreements.is_empty() {
            output.table(&["Disagreement in", "Sample", "Label", "First", "Second"], disagreements)?;
        }
        Ok(Verdict::Done)
    }

    fn crownings(&self, chronicle: &Chronicle, output: Output) -> Result<Verdict> {
        let mut rows = Vec::new();
        for &(block, challenger, king) in &chronicle.annals.dethronings {
            let [challenger, king] = [challenger, king].map(|run| &chronicle.annals.runs[run]);
            let Duel { lead, at_hand, all } =
                Duel::of(chronicle, &challenger.version.formula, [challenger, king], self.from.sealed, self.seed)?;
            let recorded = challenger.score.zip(king.score).map_or(0.0, |(new, old)| new - old);
            output.record(&json!({
                "block": block, "utc": chronicle.annals.calendar.time(block), "hotkey": challenger.hotkey(), "model": challenger.model,
                "king": king.model, "lead": recorded, "samples": all, "samples_at_hand": at_hand, "at_hand": lead,
            }))?;
            let [lead, chance] = lead.map_or(["sealed".into(), "-".into()], |lead| [lead.to_string(), lead.chance()]);
            let (when, who) =
                (chronicle.annals.calendar.tell(block), format!("{} over {}", challenger.model, king.model));
            rows.push(vec![when, who, format!("{recorded:+.4}"), format!("{at_hand} of {all}"), lead, chance]);
        }
        if rows.is_empty() {
            return output.say("No king has been dethroned.").map(|()| Verdict::Done);
        }
        output.table(
            &["Block", "Crowned", "Lead", "Samples at hand", "Lead on those (95%)", "Chance of no lead"],
            rows,
        )?;
        Ok(Verdict::Done)
    }
}

/// A challenger's lead over the king, on those of their samples that are at hand.
pub struct Duel {
    pub lead: Option<Lead>,
    pub at_hand: u64,
    pub all: u64,
}

impl Duel {
    pub fn of(
        chronicle: &Chronicle,
        formula: &Formula,
        [challenger, king]: [&Run; 2],
        with_sealed: bool,
        seed: u64,
    ) -> Result<Self> {
        let mut models = [chronicle.predictions(challenger, with_sealed)?, chronicle.predictions(king, with_sealed)?];
        models[0].formula = formula.clone();
        let paired = Predictions::pair(&models)?;
        let lead = (!paired.is_empty()).then(|| score(&models[0], &paired, &Bootstrap::of(&models[0], &paired, seed)));
        Ok(Self { lead, at_hand: count(&paired) as u64, all: models[0].scored().min(models[1].scored()) })
    }
}

fn count(paired: &Paired) -> usize {
    paired.iter().map(|(_, pairs)| pairs.len()).sum()
}

fn score(first: &Predictions, paired: &Paired, bootstrap: &Bootstrap) -> Lead {
    bootstrap.lead(|tallies| {
        let parts: Vec<_> = paired.iter().zip(tallies).map(|((source, _), tally)| source.part(tally)).collect();
        first.formula.score(first.classes.len(), &parts)
    })
}

fn slice(
    by: &'static str,
    name: &str,
    has: &dyn Fn(&Source) -> bool,
    first: &Predictions,
    paired: &Paired,
    bootstrap: &Bootstrap,
) -> Slice {
    let (classes, is_in) = (first.classes.len(), paired.iter().map(|(source, _)| has(source)).collect::<Vec<_>>());
    let sources = || paired.iter().filter(|(source, _)| has(source));
    let samples: usize = sources().map(|(_, pairs)| pairs.len()).sum();
    let alone = |model: usize| {
        let is_right = |source: &Source, sample: &Sample| sample.choice(classes) == source.label;
        sources()
            .map(|(source, pairs)| {
                pairs.iter().filter(|pair| is_right(source, pair[model]) && !is_right(source, pair[1 - model])).count()
            })
            .sum()
    };
    let accuracy = bootstrap.lead(|tallies: &mut dyn Iterator<Item = &Tally>| {
        let counted = paired.iter().zip(tallies).zip(&is_in).filter(|(_, is_in)| **is_in);
        counted.map(|(((source, _), tally), _)| tally.correct(source.label)).sum::<u64>() as f64 / samples.max(1) as f64
    });
    Slice { by, name: name.into(), samples, only_first_right: alone(0), only_second_right: alone(1), accuracy }
}

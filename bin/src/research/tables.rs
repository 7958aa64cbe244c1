use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, Result};
use regnal_events::{
    Decision, Event, Hotkey, Observation, Rulebook, State, Uid,
    chain::{Change, Header},
    gas::{Gas, MediaType, Output as SampleOutput, metrics},
};
use regnal_storage::DataDir;
use serde_json::json;

use super::{
    chronicle::{Annals, Chronicle, Run},
    dictionary::{self, Table},
    moment::{AtArg, Utc},
    table_file::{Cell, Format},
};
use crate::output::{Output, Verdict};

/// Write a log's submissions, runs, scores, reigns, weights and outputs as tidy tables
#[derive(clap::Args)]
#[command(after_help = "Example: regnal tables data out --format parquet")]
pub struct Tables {
    /// A data directory, an export, or the URL of one
    log: PathBuf,
    /// An empty folder
    out: PathBuf,
    #[arg(long, value_enum, default_value = "csv")]
    format: Format,
    /// Include the outputs that are still sealed, if they are at hand. Do not publish the result
    #[arg(long)]
    sealed: bool,
    #[command(flatten)]
    at: AtArg,
}

type Row = Vec<Cell>;

impl Tables {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let (mut verdicts, mut weights) = (BTreeMap::new(), Vec::new());
        let chronicle = Chronicle::read(&self.log, &self.at, |index, state, event| {
            weights.extend(weights_in(index, state, event));
            if let Event::Decided(Decision::Ruled(verdict)) = event {
                let sentence = state.rulebook().tell(verdict, &ToString::to_string);
                let said = [variant(verdict), Cell::Text(sentence), Cell::integer(index)];
                verdicts
                    .extend(verdict.submission().map(|submission| (submission, (said, state.chain().head().copied()))));
            }
        })?;
        DataDir::new(&self.out).create_empty().context("the tables need an empty folder")?;
        let Chronicle { annals: Annals { runs, names, calendar, .. }, state, .. } = &chronicle;
        let time = |block| calendar.time(block).map_or(Cell::Empty, Utc::cell);

        let submissions = verdicts.into_iter().map(|(submission, (said, header))| {
            let model = names.get(&submission).map_or(Cell::Empty, Cell::text);
            [Cell::text(submission.hotkey), Cell::integer(submission.block.0), model]
                .into_iter()
                .chain(said)
                .chain(when(header.as_ref()))
                .collect()
        });
        self.write(&dictionary::SUBMISSIONS, submissions.map(Ok), output)?;
        let run = |run: &Run| {
            vec![
                Cell::integer(run.event),
                Cell::integer(run.block.0),
                time(run.block),
                Cell::text(run.hotkey()),
                Cell::integer(run.id.submission.block.0),
                Cell::text(&run.model),
                Cell::text(run.id.lane),
                Cell::integer(run.id.version),
                Cell::text(run.id.kind),
                variant(&run.outcome),
                run.score.map_or(Cell::Empty, Cell::Number),
                Cell::text(&run.profile.hardware.name),
                Cell::text(&run.profile.precision),
            ]
        };
        self.write(&dictionary::RUNS, runs.iter().map(run).map(Ok), output)?;
        self.write(&dictionary::SCORES, runs.iter().flat_map(scores).map(Ok), output)?;
        let reigns = Rulebook::reigns(state.rulebook()).into_iter().map(|reign| {
            vec![
                Cell::Text(reign.lane),
                Cell::text(reign.hotkey),
                Cell::Text(reign.model),
                Cell::integer(reign.window),
                if reign.adopted { Cell::Empty } else { Cell::Number(reign.score) },
                Cell::integer(reign.from_block.0),
                time(reign.from_block),
                reign.to_block.map_or(Cell::Empty, |block| Cell::integer(block.0)),
                reign.to_block.map_or(Cell::Empty, time),
                Cell::integer(reign.defences),
                Cell::integer(reign.voided),
                Cell::text(reign.file_hash),
            ]
        });
        self.write(&dictionary::REIGNS, reigns.map(Ok), output)?;
        self.write(&dictionary::WEIGHTS, weights.into_iter().map(Ok), output)?;
        let outputs = runs.iter().flat_map(|run| match chronicle.rows(run, self.sealed) {
            Ok(rows) => rows.iter().map(|row| Ok(sample(run, row))).collect(),
            Err(error) => vec![Err(error)],
        });
        self.write(&dictionary::OUTPUTS, outputs, output)?;
        let meanings = dictionary::DESCRIBED.iter().flat_map(|table| {
            table.columns.iter().map(|(column, kind, meaning)| {
                [table.name, column, &format!("{kind:?}").to_lowercase(), meaning].map(Cell::text).into()
            })
        });
        self.write(&dictionary::DICTIONARY, meanings.map(Ok), output)?;
        Ok(Verdict::Done)
    }

    fn write(&self, table: &Table, rows: impl Iterator<Item = Result<Row>>, output: Output) -> Result<()> {
        let (mut file, mut count) = (self.format.create(&self.out, table.name, table.columns)?, 0_u64);
        for row in rows {
            file.push(row?)?;
            count += 1;
        }
        file.close()?;
        output.record(&json!({"table": table.name, "rows": count}))?;
        output.say(format_args!("{:<12} {count} rows", table.name))
    }
}

impl Utc {
    fn cell(self) -> Cell {
        Cell::Text(self.rfc_3339())
    }
}

fn when(header: Option<&Header>) -> [Cell; 2] {
    header.map_or([Cell::Empty, Cell::Empty], |header| [Cell::integer(header.number.0), Utc::of(header).cell()])
}

/// The name that the log's format gives it.
fn variant(value: &impl serde::Serialize) -> Cell {
    match serde_json::to_value(value) {
        Ok(serde_json::Value::String(name)) => Cell::Text(name),
        Ok(serde_json::Value::Object(fields)) => fields.keys().next().map_or(Cell::Empty, Cell::text),
        _ => Cell::Empty,
    }
}

fn weights_in(index: u64, state: &State<Gas>, event: &Event<Gas>) -> Vec<Row> {
    let row = |header, stage: &str, uid: Uid, hotkey: Option<&Hotkey>, weight: u16| {
        let paid =
            [Cell::text(stage), Cell::integer(uid.0), hotkey.map_or(Cell::Empty, Cell::text), Cell::integer(weight)];
        [Cell::integer(index)].into_iter().chain(when(header)).chain(paid).collect()
    };
    match event {
        Event::Decided(Decision::WeightsChosen(chosen)) => chosen
            .iter()
            .map(|weight| row(state.chain().head(), "chosen", weight.uid, Some(&weight.hotkey), weight.value))
            .collect(),
        Event::Observed(Observation::Block { header, changes }) => {
            let applied = changes
                .iter()
                .filter_map(|change| if let Change::WeightsApplied(applied) = change { Some(applied) } else { None });
            let registered = |uid| {
                changes.iter().rev().find_map(|change| {
                    if let Change::Registered { hotkey, uid: new } = change {
                        (*new == uid).then_some(hotkey)
                    } else {
                        None
                    }
                })
            };
            let holder = |uid| registered(uid).or_else(|| state.chain().holder(uid));
            applied.flatten().map(|&(uid, weight)| row(Some(header), "applied", uid, holder(uid), weight)).collect()
        }
        _ => Vec::new(),
    }
}

fn class(run: &Run, index: usize) -> Cell {
    run.version.classes.get(index).map_or(Cell::Empty, Cell::text)
}

fn scores(run: &Run) -> impl Iterator<Item = Row> {
    let tallies = run.measurement().into_iter().flat_map(|measurement| &measurement.tallies);
    run.version.window.datasets.iter().zip(tallies).filter(|(dataset, _)| dataset.samples(run.id.kind) > 0).map(
        |(dataset, tally)| {
            vec![
                Cell::integer(run.event),
                Cell::text(&dataset.name),
                Cell::text(dataset.group),
                class(run, dataset.label),
                Cell::integer(tally.scored()),
                Cell::integer(tally.correct(dataset.label)),
                Cell::integer(tally.flagged),
                Cell::integer(tally.skipped),
                if tally.scored() > 0 { Cell::Number(tally.brier / tally.scored() as f64) } else { Cell::Empty },
            ]
        },
    )
}

fn sample(run: &Run, row: &regnal_events::gas::Row) -> Row {
    let (dataset, classes) = (&run.version.window.datasets[row.dataset], &run.version.classes);
    let logits = if let SampleOutput::Logits(logits) = &row.output { Some(metrics::widen(logits)) } else { None };
    let prediction =
        logits.as_ref().map_or(Cell::Empty, |logits| class(run, metrics::prediction(logits, classes.len())));
    let probabilities = logits.map(|logits| metrics::probabilities(&logits, classes.len())).unwrap_or_default();
    let of = |wanted: &MediaType| {
        classes
            .iter()
            .zip(&probabilities)
            .find(|(class, _)| *class == wanted)
            .map_or(Cell::Empty, |(_, p)| Cell::Number(*p))
    };
    let known = [
        Cell::integer(run.event),
        Cell::text(&dataset.name),
        Cell::text(row.sample),
        class(run, dataset.label),
        prediction,
    ];
    known.into_iter().chain(MediaType::ALL.iter().map(of)).collect()
}

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    thread,
};

use anyhow::{Context, Result, ensure};
use regnal_actors::datasets::Sources;
use regnal_config::Datasets;
use regnal_engine::{
    Engine, Fault, Manifest, Package, Suite, Task, package,
    suite::{Store, Supply},
};
use regnal_events::reax::Reax;
use regnal_events::{
    Digest, Profile, Time,
    gas::{DAMAGED, Lane, Output as SampleOutput, Outputs, Rules, RunKind, Window, metrics},
    witness::Witness,
};
use serde::Serialize;

use super::{EngineArgs, progress::Bar, reject, sandbox};
use crate::{
    output::{Output, Verdict, printable},
    reading::score::{Label, Line},
    reax::{eval::Evaluation, scoring::ItemArgs},
    report::Report,
    rulebooks::RuleArgs,
};

/// Give models a full run on a suite or a file of items, as a validator would
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  regnal eval --suite suite.yaml --model king --model challenger.zip\n  \
    regnal eval --rules reax --items dev.jsonl --model base --model mine\n  \
    regnal eval --rules witness --suite videos/evaluator.toml --model mine")]
pub struct Eval {
    /// The datasets: a file in gasbench's format, or a folder of such files. Under Witness, an evaluator's file
    #[arg(long, value_name = "FILE", required_unless_present = "items", conflicts_with = "items")]
    suite: Option<PathBuf>,
    /// A package, as a folder or a zip. Several share the decoding
    #[arg(long = "model", value_name = "PKG", required_unless_present = "kings", num_args = 1..)]
    models: Vec<PathBuf>,
    /// Also run every past king of this log, so that their scores can be compared
    #[arg(long, value_name = "LOG", conflicts_with = "items")]
    kings: Option<PathBuf>,
    /// Where that log's packages with a plain key are, if you may read it
    #[arg(long, requires = "kings")]
    store: Option<regnal_config::Store>,
    /// Take the entrance exam instead. Failing it gives exit status 1
    #[arg(long, conflicts_with = "items")]
    exam: bool,
    /// Chooses the samples where a dataset has more than are taken, or the options where a question has
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Write each model's logits to DIR/MODEL.jsonl, in the format that `score` reads
    #[arg(long, value_name = "DIR", conflicts_with = "items")]
    outputs: Option<PathBuf>,
    /// Compute every output again, and keep none
    #[arg(long)]
    no_cache: bool,
    /// The most that samples from the hub, ModelScope and S3 may take in the cache
    #[arg(long, value_name = "GIB", default_value_t = Datasets::default().cache_gib)]
    datasets_gib: f64,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    rules: RuleArgs,
    #[command(flatten)]
    items: ItemArgs,
    /// Write the responses to this file or, for several models, to OUT/MODEL.jsonl
    #[arg(long, value_name = "OUT", requires = "items", help_heading = "With --rules reax")]
    responses: Option<PathBuf>,
}

#[derive(Serialize)]
struct Record<'a> {
    #[serde(flatten)]
    report: &'a Report,
    package: String,
    profile: Profile,
    #[serde(skip_serializing_if = "Option::is_none")]
    passed: Option<bool>,
}

/// One lane's models, with their samples.
struct Field<'a> {
    manifest: Manifest,
    window: Window,
    models: Vec<(&'a Path, Package)>,
    hashes: Vec<Option<Digest>>,
}

impl Eval {
    pub fn run(mut self, output: Output) -> Result<Verdict> {
        if let Some(rules) = self.rules.under::<Reax>()? {
            let (engine, responses) = (self.engine.open_for_text()?, self.responses.as_deref());
            let evaluation = Evaluation {
                models: &self.models,
                items: &self.items,
                responses,
                seed: self.seed,
                is_cached: !self.no_cache,
                rules,
                engine,
            };
            return evaluation.run(output);
        }
        if let Some(rules) = self.rules.under::<Witness>()? {
            ensure!(
                self.kings.is_none() && !self.exam && self.outputs.is_none(),
                "Witness has no --kings, --exam or --outputs"
            );
            let suite = self.suite.as_deref().context("--items needs --rules reax")?;
            return crate::witness::eval::run(suite, &self.models, &rules, self.seed, &self.engine, output);
        }
        let kings = self.kings.as_deref().map(|log| crate::auditing::fetch::kings(log, self.store.clone()));
        for king in kings.transpose()?.unwrap_or_default() {
            match king {
                Ok(package) => self.models.push(package),
                Err(gap) => eprintln!("Left out: {}", printable(&gap)),
            }
        }
        ensure!(!self.models.is_empty(), "no king's package is at hand");
        self.evaluate(output)
    }

    fn evaluate(self, output: Output) -> Result<Verdict> {
        let (rules, suite) =
            (self.rules.gas()?, Suite::read(self.suite.as_deref().context("--items needs --rules reax")?)?);
        let (mut lanes, mut verdicts) = (BTreeMap::<Lane, Vec<_>>::new(), Vec::new());
        for path in &self.models {
            match Package::open(path, &package::label(path), &rules.limits) {
                // A log's kings are of every lane, and a suite need not be.
                Ok(package) if self.kings.is_some() && !suite.lanes().contains(&package.lane) => {
                    eprintln!(
                        "Left out: {}, since the suite has no {} datasets",
                        printable(&package.name),
                        package.lane
                    );
                }
                Ok(package) => lanes.entry(package.lane).or_default().push((path.as_path(), package)),
                Err(fault) => verdicts.push(reject(&package::label(path), fault, output)),
            }
        }
        let (mut engine, mut stems) = (None, Vec::new());
        for (lane, models) in lanes {
            // Waking a GPU, hashing the samples and hashing the packages each take a while.
            let (manifest, woken, hashes) = thread::scope(|scope| {
                let woken = scope.spawn(|| engine.take().map_or_else(|| self.engine.open(), Ok));
                let hashes =
                    Vec::from_iter(models.iter().map(|(path, _)| {
                        scope.spawn(|| (!self.no_cache).then(|| package::file_hash(path)).transpose())
                    }));
                let manifest = self.freeze(&suite, &rules, lane);
                let hashes = hashes
                    .into_iter()
                    .map(|hash| hash.join().expect("hashing does not panic"))
                    .collect::<Result<Vec<_>, Fault>>();
                (manifest, woken.join().expect("opening does not panic"), hashes)
            });
            let (manifest, engine) = (manifest?, engine.insert(woken?));
            let field = Field { window: manifest.window(lane, 1), manifest, models, hashes: hashes? };
            verdicts.extend(self.run_field(engine, &rules, field, &mut stems, output)?);
        }
        Ok(Verdict::of(!verdicts.into_iter().collect::<Result<Vec<_>>>()?.contains(&Verdict::Negative)))
    }

    fn freeze(&self, suite: &Suite, rules: &Rules, lane: Lane) -> Result<Manifest> {
        let remote = Sources::from_env(self.datasets_gib)?;
        let store = Store::new(self.engine.cache()?.join("datasets"), remote.budget_bytes);
        let now = Time(jiff::Timestamp::now().as_second().unsigned_abs());
        let supply = Supply { store: &store, remote: &remote, transcoder: &sandbox()?.transcoders(), now };
        Ok(suite.freeze(&rules.draw(lane), Digest::of(self.seed.to_le_bytes()), &supply)?)
    }

    /// `stems` are those of the files of outputs so far.
    fn run_field(
        &self,
        engine: &Engine,
        rules: &Rules,
        field: Field,
        stems: &mut Vec<String>,
        output: Output,
    ) -> Result<Vec<Result<Verdict>>> {
        let (Field { manifest, window, models, hashes }, kind) =
            (field, if self.exam { RunKind::Exam } else { RunKind::Full });
        eprintln!("{} samples, on {}", window.samples(kind), engine.hardware().name);
        let tasks = models.iter().zip(hashes).map(|((_, package), file_hash)| Task {
            package,
            kind,
            file_hash,
            time_limit: None,
            tolerated: None,
        });
        let bar = Bar::new();
        let results = engine.run(&manifest, &Vec::from_iter(tasks), &|progress| bar.show(progress));
        drop(bar);

        let (mut reports, mut verdicts) = (Vec::new(), Vec::new());
        for ((path, package), result) in models.iter().zip(results) {
            let outputs = match result {
                Ok(outputs) => manifest.evidence(kind, outputs),
                Err(fault) => {
                    verdicts.push(reject(&package::label(path), fault, output));
                    continue;
                }
            };
            let (mut report, passed) = self.score(&package.name, rules, &manifest, &window, &outputs)?;
            if let Some(dir) = &self.outputs {
                stems.push(file_stem(&report.model));
                let twins = stems.iter().filter(|stem| Some(*stem) == stems.last()).count() - 1;
                let suffix = if twins > 0 { format!(".{}", twins + 1) } else { String::new() };
                write_outputs(
                    &dir.join(format!("{}{suffix}.jsonl", file_stem(&report.model))),
                    &manifest,
                    &window,
                    &outputs,
                )?;
            }
            output.record(&Record {
                report: &report,
                package: path.display().to_string(),
                profile: engine.profile(package),
                passed,
            })?;
            if let Some(passed) = passed {
                output.say(format_args!("{} {} the exam", report.model, if passed { "passes" } else { "FAILS" }))?;
                verdicts.push(Ok(Verdict::of(passed)));
            }
            if models.iter().filter(|(_, package)| package.name == report.model).count() > 1 {
                report.model = path.display().to_string();
            }
            reports.push(report);
        }
        Report::show(&reports, output)?;
        Ok(verdicts)
    }

    /// The report, and in an exam whether it is passed.
    fn score(
        &self,
        name: &str,
        rules: &Rules,
        manifest: &Manifest,
        window: &Window,
        outputs: &Outputs,
    ) -> Result<(Report, Option<bool>)> {
        ensure!(
            !outputs.rows.is_empty(),
            "the suite gives no samples for this run; an exam needs a dataset that is not a holdout"
        );
        let mut rules = rules.clone();
        if self.exam {
            rules.score.composition = Default::default();
        }
        let measurement = outputs.measure(window);
        let named: Vec<_> = manifest.dataset_names().zip(measurement.parts(window)).collect();
        let report = Report::new(name.into(), &rules, window.lane, &named)?;
        if report.skipped as f64 > rules.limits.skipped_share * outputs.rows.len() as f64 {
            tracing::warn!(
                "{} of {} samples cannot be decoded, and a validator would not accept such a run",
                report.skipped,
                outputs.rows.len()
            );
        }
        let passed = self.exam.then(|| rules.exam.passes(measurement.wrong(window), report.samples));
        Ok((report, passed))
    }
}

/// A model's name is its maker's text, and must not become a path.
fn file_stem(model: &str) -> String {
    model.replace(|c: char| !c.is_alphanumeric() && c != '-', "_")
}

fn write_outputs(path: &Path, manifest: &Manifest, window: &Window, outputs: &Outputs) -> Result<()> {
    let (names, mut text): (Vec<_>, _) = (manifest.dataset_names().collect(), String::new());
    for row in &outputs.rows {
        let logits = if let SampleOutput::Logits(logits) = &row.output { Some(metrics::widen(logits)) } else { None };
        let line = Line {
            dataset: names[row.dataset].trim_end_matches(DAMAGED).into(),
            sample: Some(row.sample.to_string()),
            label: Label::Index(window.datasets[row.dataset].label),
            logits,
            aug: window.datasets[row.dataset].is_damaged(),
            group: None,
        };
        text += &(serde_json::to_string(&line)? + "\n");
    }
    fs::create_dir_all(path.with_file_name(""))
        .and_then(|()| fs::write(path, text))
        .with_context(|| format!("cannot write {}", path.display()))
}

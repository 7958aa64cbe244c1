//! The runs and crownings of a GAS log, gathered in one pass.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use regnal_events::{
    Block, Decision, Event, Hotkey, Profile, Rulebook, State, codec,
    evidence::{Inventory, Sealed},
    gas::{
        Fact, Fetched, Gas, Inspection, Lane, Measurement, MediaType, Outcome, Output, Outputs, Row, RunId, RunKind,
        Submission, Verdict, Window, metrics::widen,
    },
    reax::Reax,
};
use regnal_storage::{History, replay::rulebook_of};

use super::{
    moment::{AtArg, Calendar},
    predictions::{Formula, Predictions, Sample, Source},
};

pub struct Chronicle {
    pub history: History,
    pub annals: Annals,
    pub state: State<Gas>,
}

#[derive(Default)]
pub struct Annals {
    inventory: Inventory,
    pub versions: Vec<Arc<Version>>,
    /// Each hotkey's latest scored run.
    scored: BTreeMap<(Lane, Hotkey), usize>,
    pub calendar: Calendar,
    pub runs: Vec<Run>,
    /// Each with the index of the challenger's run and of the king's.
    pub dethronings: Vec<(Block, usize, usize)>,
    pub names: BTreeMap<Submission, String>,
}

pub struct Run {
    pub event: u64,
    pub block: Block,
    pub id: RunId,
    pub model: String,
    pub profile: Profile,
    pub version: Arc<Version>,
    pub outcome: Outcome,
    /// `None` for an exam, or a run that failed.
    pub score: Option<f64>,
    parts: Vec<Sealed>,
}

pub struct Version {
    pub block: Block,
    pub window: Window,
    pub classes: Vec<MediaType>,
    pub formula: Formula,
}

impl Run {
    pub fn measurement(&self) -> Option<&Measurement> {
        if let Outcome::Measured { measurement, .. } = &self.outcome { Some(measurement) } else { None }
    }

    pub fn hotkey(&self) -> Hotkey {
        self.id.submission.hotkey
    }

    /// Best first. The runs are of one version, oldest first, so one that was struck out gives way to its repeat.
    pub fn ranked<'a>(runs: impl Iterator<Item = &'a Self>) -> Vec<&'a Self> {
        let latest: BTreeMap<_, _> = runs.filter_map(|run| Some((run.id.submission, (run.score?, run)))).collect();
        let mut runs: Vec<_> = latest.into_values().collect();
        runs.sort_by(|a, b| b.0.total_cmp(&a.0));
        runs.into_iter().map(|(_, run)| run).collect()
    }

    pub fn source(&self, dataset: usize) -> Source {
        let dataset = &self.version.window.datasets[dataset];
        Source { name: dataset.name.clone(), label: dataset.label, group: dataset.group }
    }

    /// What is public: its predictions without their samples.
    pub fn tallies(&self) -> Result<Predictions> {
        let Version { window, classes, formula, .. } = &*self.version;
        ensure!(
            window.datasets.iter().all(|dataset| dataset.label < classes.len()),
            "the log's window does not fit its rules; audit it"
        );
        let mut predictions = Predictions {
            model: format!("{} (v{}, event {})", self.model, self.id.version, self.event),
            classes: classes.iter().map(ToString::to_string).collect(),
            formula: formula.clone(),
            has_probabilities: true,
            sources: BTreeMap::new(),
        };
        let tallies = self.measurement().into_iter().flat_map(|measurement| &measurement.tallies);
        for (dataset, tally) in (0..window.datasets.len()).zip(tallies) {
            predictions.sources.entry(self.source(dataset)).or_default().tally += tally;
        }
        Ok(predictions)
    }
}

pub fn require_gas(history: &History) -> Result<()> {
    match rulebook_of(history.source())?.as_str() {
        Gas::NAME => Ok(()),
        Reax::NAME => bail!(
            "this command reads a log of GAS; for one of REAX, see `regnal reax feedback` and `regnal reax slots`"
        ),
        _ => bail!("this log's validator runs no models; ask the one that it follows"),
    }
}

impl Annals {
    /// Takes in an event that is about to be applied.
    pub fn see(&mut self, index: u64, state: &State<Gas>, event: &Event<Gas>) {
        let Self { inventory, versions, scored, calendar, runs, dethronings, names } = self;
        inventory.see(state, event);
        calendar.see(state, event);
        let (gas, block) = (state.rulebook(), state.chain().block());
        match (event, event.fact()) {
            (_, Some(Fact::Frozen(window))) => {
                let lane = gas.rules().lane(window.lane);
                let formula = Formula { rules: gas.rules().score.clone(), scoring: lane.scoring };
                versions.push(Arc::new(Version {
                    block,
                    window: window.clone(),
                    classes: lane.classes.clone(),
                    formula,
                }));
            }
            (
                _,
                Some(Fact::Fetched {
                    submission,
                    fetched: Fetched::Found { inspection: Inspection::Sound { name, .. }, .. },
                }),
            ) => {
                names.insert(*submission, name.clone());
            }
            (_, Some(fact @ Fact::Ran { run: id, profile, outcome })) => {
                let Some(version) = versions.iter().rfind(|version| version.window.lane == id.lane).cloned() else {
                    return;
                };
                let model = names.get(&id.submission).cloned().unwrap_or_else(|| "(adopted)".into());
                let (profile, outcome, parts) = (profile.clone(), outcome.clone(), gas.evidence(fact));
                let mut run =
                    Run { event: index, block, id: *id, model, profile, version, outcome, score: None, parts };
                let Version { window, formula, .. } = &*run.version;
                let measurement = run.measurement().filter(|_| id.kind != RunKind::Exam);
                run.score = measurement.map(|measurement| formula.score(window.classes, &measurement.parts(window)));
                if run.score.is_some() {
                    scored.insert((id.lane, id.submission.hotkey), runs.len());
                }
                runs.push(run);
            }
            (&Event::Decided(Decision::Ruled(Verdict::Crowned { submission, lane, bar: Some(_), .. })), _) => {
                let king = state.kings().rfind(|reign| reign.lane == lane.to_string());
                let latest = |hotkey| scored.get(&(lane, hotkey));
                let pair = latest(submission.hotkey).zip(king.and_then(|king| latest(king.hotkey)));
                dethronings.extend(pair.map(|(challenger, king)| (block, *challenger, *king)));
            }
            _ => {}
        }
    }
}

impl Chronicle {
    /// `see` is shown each event too, with its index and the state before it.
    pub fn read(log: &Path, at: &AtArg, mut see: impl FnMut(u64, &State<Gas>, &Event<Gas>)) -> Result<Self> {
        let history = crate::places::open_log(log)?;
        require_gas(&history)?;
        let mut annals = Annals::default();
        let state = at.walk::<Gas>(history.source(), |index, state, event| {
            see(index, state, event);
            annals.see(index, state, event);
        })?;
        Ok(Self { history, annals, state })
    }

    /// The scored runs that an event's number, a hotkey or a model's name stands for, newest first.
    pub fn find(&self, name: &str) -> Result<Vec<&Run>> {
        let (event, hotkey) = (name.parse::<u64>().ok(), name.parse::<Hotkey>().ok());
        let is_meant = |run: &&Run| {
            Some(run.event) == event
                || Some(run.hotkey()) == hotkey
                || (event.is_none() && hotkey.is_none() && run.model.eq_ignore_ascii_case(name))
        };
        let found: Vec<_> = self.annals.runs.iter().rev().filter(|run| run.score.is_some()).filter(is_meant).collect();
        let first =
            found.first().with_context(|| format!("no scored run is {name:?}; `regnal leaderboard` lists them"))?;
        // A miner chooses its model's name, and may choose a rival's.
        ensure!(
            found.iter().all(|run| run.hotkey() == first.hotkey()),
            "several miners have a model called {name:?}; give a hotkey or an event"
        );
        Ok(found)
    }

    /// With its samples, as far as [`Self::rows`] gives them.
    pub fn predictions(&self, run: &Run, with_sealed: bool) -> Result<Predictions> {
        let mut predictions = run.tallies()?;
        for row in self.rows(run, with_sealed)? {
            if let Output::Logits(logits) = row.output {
                let sample = Sample { name: row.sample.to_string(), logits: widen(&logits) };
                predictions.sources.entry(run.source(row.dataset)).or_default().samples.push(sample);
            }
        }
        Ok(predictions)
    }

    /// Those of a run's outputs that are released or, if asked for, sealed and at hand.
    pub fn rows(&self, run: &Run, with_sealed: bool) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for part in
            run.parts.iter().filter(|part| with_sealed || self.annals.inventory.released.contains_key(&part.seal))
        {
            let Some(bytes) = self.history.evidence(&self.annals.inventory, &part.seal, &part.digest)? else {
                continue;
            };
            let outputs: Outputs =
                codec::decode(&bytes).with_context(|| format!("the evidence {} cannot be read", part.digest))?;
            rows.extend(outputs.rows.into_iter().filter(|row| row.dataset < run.version.window.datasets.len()));
        }
        Ok(rows)
    }
}

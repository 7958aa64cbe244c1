//! The runs and crownings of a GAS log, gathered in one pass.

use std::{collections::BTreeMap, path::Path, rc::Rc};

use anyhow::{Context, Result, ensure};
use regnal_events::{
    Block, Decision, Event, Hotkey, Profile, Rulebook, State, codec,
    evidence::{Inventory, Sealed},
    gas::{
        Fact, Fetched, Gas, Inspection, Measurement, MediaType, Outcome, Outputs, Row, RunId, RunKind, Submission,
        Verdict, Window,
    },
};
use regnal_storage::{History, replay::rulebook_of};

use super::{
    moment::{AtArg, Calendar},
    predictions::Formula,
};

pub struct Chronicle {
    history: History,
    inventory: Inventory,
    pub calendar: Calendar,
    pub runs: Vec<Run>,
    /// Each with the index of the challenger's run and of the king's.
    pub dethronings: Vec<(Block, usize, usize)>,
    pub names: BTreeMap<Submission, String>,
    pub state: State<Gas>,
}

pub struct Run {
    pub event: u64,
    pub block: Block,
    pub id: RunId,
    pub model: String,
    pub profile: Profile,
    pub version: Rc<Version>,
    pub outcome: Outcome,
    /// `None` for an exam, or a run that failed.
    pub score: Option<f64>,
    parts: Vec<Sealed>,
}

pub struct Version {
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
}

impl Chronicle {
    /// `see` is shown each event too, with its index and the state before it.
    pub fn read(log: &Path, at: &AtArg, mut see: impl FnMut(u64, &State<Gas>, &Event<Gas>)) -> Result<Self> {
        let history = crate::places::open_log(log)?;
        ensure!(
            rulebook_of(history.source())? == Gas::NAME,
            "this log's validator runs no models; ask the one that it follows"
        );
        let (mut inventory, mut calendar, mut runs) = (Inventory::default(), Calendar::default(), Vec::<Run>::new());
        let (mut names, mut versions, mut scored) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        let mut dethronings = Vec::new();
        let state = at.walk::<Gas>(history.source(), |index, state, event| {
            see(index, state, event);
            inventory.see(state, event);
            calendar.see(state, event);
            let (gas, block) = (state.rulebook(), state.chain().block());
            match (event, event.fact()) {
                (_, Some(Fact::Frozen(window))) => {
                    let lane = gas.rules().lane(window.lane);
                    let formula = Formula { rules: gas.rules().score.clone(), scoring: lane.scoring };
                    versions.insert(
                        window.lane,
                        Rc::new(Version { window: window.clone(), classes: lane.classes.clone(), formula }),
                    );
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
                    let Some(version) = versions.get(&id.lane).cloned() else { return };
                    let model = names.get(&id.submission).cloned().unwrap_or_else(|| "(adopted)".into());
                    let (profile, outcome, parts) = (profile.clone(), outcome.clone(), gas.evidence(fact));
                    let mut run =
                        Run { event: index, block, id: *id, model, profile, version, outcome, score: None, parts };
                    let Version { window, formula, .. } = &*run.version;
                    let measurement = run.measurement().filter(|_| id.kind != RunKind::Exam);
                    run.score =
                        measurement.map(|measurement| formula.score(window.classes, &measurement.parts(window)));
                    if run.score.is_some() {
                        scored.insert((id.lane, id.submission.hotkey), runs.len());
                    }
                    runs.push(run);
                }
                (&Event::Decided(Decision::Ruled(Verdict::Crowned { submission, lane, bar: Some(_), .. })), _) => {
                    let mut reigns = Rulebook::reigns(gas).into_iter();
                    let king = reigns.rfind(|reign| reign.to_block.is_none() && reign.lane == lane.to_string());
                    let latest = |hotkey| scored.get(&(lane, hotkey));
                    let pair = latest(submission.hotkey).zip(king.and_then(|king| latest(king.hotkey)));
                    dethronings.extend(pair.map(|(challenger, king)| (block, *challenger, *king)));
                }
                _ => {}
            }
        })?;
        Ok(Self { history, inventory, calendar, runs, dethronings, names, state })
    }

    /// The scored runs that an event's number, a hotkey or a model's name stands for, newest first.
    pub fn find(&self, name: &str) -> Result<Vec<&Run>> {
        let (event, hotkey) = (name.parse::<u64>().ok(), name.parse::<Hotkey>().ok());
        let is_meant = |run: &&Run| {
            Some(run.event) == event
                || Some(run.hotkey()) == hotkey
                || (event.is_none() && hotkey.is_none() && run.model.eq_ignore_ascii_case(name))
        };
        let found: Vec<_> = self.runs.iter().rev().filter(|run| run.score.is_some()).filter(is_meant).collect();
        let first =
            found.first().with_context(|| format!("no scored run is {name:?}; `regnal leaderboard` lists them"))?;
        // A miner chooses its model's name, and may choose a rival's.
        ensure!(
            found.iter().all(|run| run.hotkey() == first.hotkey()),
            "several miners have a model called {name:?}; give a hotkey or an event"
        );
        Ok(found)
    }

    /// Those of a run's outputs that are released or, if asked for, sealed and at hand.
    pub fn rows(&self, run: &Run, with_sealed: bool) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for part in run.parts.iter().filter(|part| with_sealed || self.inventory.released.contains_key(&part.seal)) {
            let Some(bytes) = self.history.evidence(&self.inventory, &part.seal, &part.digest)? else { continue };
            let outputs: Outputs =
                codec::decode(&bytes).with_context(|| format!("the evidence {} cannot be read", part.digest))?;
            rows.extend(outputs.rows.into_iter().filter(|row| row.dataset < run.version.window.datasets.len()));
        }
        Ok(rows)
    }
}

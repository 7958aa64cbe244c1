//! All that the pages need, folded once and extended as the log grows.

use std::{collections::BTreeMap, ops::ControlFlow};

use anyhow::{Context, Result};
use regnal_events::{Block, Decision, Event, Hotkey, Observation, State, chain::Header};
use regnal_storage::{Error, Frontier, History, Source, read, replay::decode};

use super::shown::{Run, Shown};
use crate::research::{
    explain::{self, Step},
    moment::{Calendar, Utc},
};

pub struct Index<R: Shown> {
    pub history: History,
    /// Why the latest look at the log failed.
    pub trouble: Option<String>,
    frontier: Frontier,
    pub fold: Fold<R>,
}

pub struct Fold<R: Shown> {
    pub state: State<R>,
    pub annals: R::Annals,
    /// In the order of their events.
    pub runs: Vec<Run>,
    pub calendar: Calendar,
    /// Each logged block, with its event.
    blocks: Vec<(u64, Block, Utc)>,
    pub sentences: BTreeMap<u64, String>,
    /// By address.
    pub miners: BTreeMap<String, Miner>,
    /// Blocks from a commitment to each stage.
    pub waits: BTreeMap<&'static str, Vec<u64>>,
}

pub struct Miner {
    pub hotkey: Hotkey,
    pub steps: Vec<Step>,
    /// Indexes into the runs.
    pub runs: Vec<usize>,
}

impl<R: Shown> Index<R> {
    pub fn of(history: History) -> Result<Self> {
        let mut fold = None::<Fold<R>>;
        let frontier = read(history.source(), Frontier::default(), None, |index, bytes| {
            let event = decode(index, bytes)?;
            match &mut fold {
                Some(fold) => fold.take(index, &event),
                None => fold = Some(Fold::new(State::from_genesis(event).map_err(|unfit| Error::Damaged(unfit.0))?)),
            }
            Ok(())
        })?;
        Ok(Self { history, trouble: None, frontier, fold: fold.context("the log has no events")? })
    }

    pub fn size(&self) -> u64 {
        self.history.attested().checkpoint.size
    }

    /// Changes nothing unless all that is new is sound, and extends what was there.
    pub fn extend(&mut self, history: History) -> Result<()> {
        if history.attested() == self.history.attested() {
            return Ok(());
        }
        let mut new = Vec::new();
        self.frontier = read(history.source(), self.frontier.clone(), None, |index, bytes| {
            decode(index, bytes).map(|event| new.push((index, event)))
        })?;
        new.iter().for_each(|(index, event)| self.fold.take(*index, event));
        self.history = history;
        Ok(())
    }

    pub fn events(&self, from: u64, count: usize) -> Result<Vec<(u64, Event<R>)>> {
        let mut events = Vec::new();
        self.history.export.scan(from.min(self.size()), &mut |first, batch| {
            let wanted = (first..).zip(batch.iter()).filter(|(index, _)| *index >= from).take(count - events.len());
            events.extend(wanted.map(|(index, bytes)| decode(index, bytes).map(|event| (index, event))));
            if events.len() < count { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        Ok(events.into_iter().collect::<Result<_, _>>()?)
    }
}

impl<R: Shown> Fold<R> {
    fn new(state: State<R>) -> Self {
        let (annals, runs, calendar, blocks, sentences, miners, waits) = Default::default();
        Self { state, annals, runs, calendar, blocks, sentences, miners, waits }
    }

    /// `None` before the first block.
    pub fn when(&self, event: u64) -> Option<(Block, Utc)> {
        let (_, block, utc) = self.blocks[..self.blocks.partition_point(|(index, ..)| *index <= event)].last()?;
        Some((*block, *utc))
    }

    fn take(&mut self, index: u64, event: &Event<R>) {
        let (state, mut concerned) = (&self.state, explain::named(&self.state, event));
        self.calendar.see(state, event);
        let runs = R::see(&mut self.annals, index, state, event);
        let heir = |run: &Run| state.chain().heir(run.hotkey, run.submitted);
        concerned
            .extend(runs.iter().map(heir).chain(event.fact().into_iter().flat_map(|fact| R::concerned(state, fact))));
        match event {
            Event::Observed(Observation::Block { header: header @ Header { number, .. }, changes }) => {
                self.blocks.push((index, *number, Utc::of(header)));
                concerned.extend(changes.iter().filter_map(|change| change.hotkey()));
            }
            Event::Decided(Decision::Ruled(verdict)) => {
                if let Some((stage, submitted)) = R::stage(state, verdict) {
                    self.waits.entry(stage).or_default().push(state.chain().block().since(submitted).0);
                }
            }
            _ => {}
        }
        self.sentences.extend(state.tell(event, &explain::short).map(|sentence| (index, sentence)));
        for hotkey in concerned {
            let miner =
                self.miners.entry(hotkey.to_string()).or_insert(Miner { hotkey, steps: Vec::new(), runs: Vec::new() });
            miner.steps.extend(explain::steps(index, state, event, hotkey));
            miner
                .runs
                .extend((self.runs.len()..).zip(&runs).filter(|(_, run)| heir(run) == hotkey).map(|(place, _)| place));
        }
        self.runs.extend(runs);
        self.state.apply(event);
    }
}

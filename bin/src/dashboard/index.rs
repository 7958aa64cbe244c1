//! All that the pages need, folded once and extended as the log grows.

use std::{collections::BTreeMap, ops::ControlFlow};

use anyhow::{Context, Result};
use regnal_events::{
    Block, Decision, Event, Hotkey, Observation, State,
    chain::Header,
    gas::{Fact, Gas, Verdict},
};
use regnal_storage::{Error, Frontier, History, Source, read, replay::decode};

use crate::research::{
    chronicle::{Annals, require_gas},
    explain::{self, Step},
    moment::Utc,
};

pub struct Index {
    pub history: History,
    /// Why the latest look at the log failed.
    pub trouble: Option<String>,
    frontier: Frontier,
    pub fold: Fold,
}

pub struct Fold {
    pub state: State<Gas>,
    pub annals: Annals,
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
    /// Indexes into the annals.
    pub runs: Vec<usize>,
}

impl Index {
    pub fn of(history: History) -> Result<Self> {
        require_gas(&history)?;
        let mut fold = None::<Fold>;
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

    pub fn events(&self, from: u64, count: usize) -> Result<Vec<(u64, Event<Gas>)>> {
        let mut events = Vec::new();
        self.history.export.scan(from.min(self.size()), &mut |first, batch| {
            let wanted = (first..).zip(batch.iter()).filter(|(index, _)| *index >= from).take(count - events.len());
            events.extend(wanted.map(|(index, bytes)| decode(index, bytes).map(|event| (index, event))));
            if events.len() < count { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        Ok(events.into_iter().collect::<Result<_, _>>()?)
    }
}

impl Fold {
    fn new(state: State<Gas>) -> Self {
        let (annals, blocks, sentences, miners, waits) = Default::default();
        Self { state, annals, blocks, sentences, miners, waits }
    }

    /// `None` before the first block.
    pub fn when(&self, event: u64) -> Option<(Block, Utc)> {
        let (_, block, utc) = self.blocks[..self.blocks.partition_point(|(index, ..)| *index <= event)].last()?;
        Some((*block, *utc))
    }

    fn take(&mut self, index: u64, event: &Event<Gas>) {
        let (state, mut concerned) = (&self.state, explain::named(&self.state, event));
        let runs = self.annals.runs.len();
        self.annals.see(index, state, event);
        match (event, event.fact()) {
            (Event::Observed(Observation::Block { header: header @ Header { number, .. }, changes }), _) => {
                self.blocks.push((index, *number, Utc::of(header)));
                concerned.extend(changes.iter().filter_map(|change| change.hotkey()));
            }
            (_, Some(Fact::Ran { run, .. })) => _ = concerned.insert(run.submission.heir(state.chain())),
            (Event::Decided(Decision::Ruled(verdict)), _) => {
                if let Some((stage, submission)) = stage_of(verdict).zip(verdict.submission()) {
                    self.waits.entry(stage).or_default().push(state.chain().block().since(submission.block).0);
                }
            }
            _ => {}
        }
        self.sentences.extend(state.tell(event, &explain::short).map(|sentence| (index, sentence)));
        for hotkey in concerned {
            let miner =
                self.miners.entry(hotkey.to_string()).or_insert(Miner { hotkey, steps: Vec::new(), runs: Vec::new() });
            miner.steps.extend(explain::steps(index, state, event, hotkey));
            miner.runs.extend(runs..self.annals.runs.len());
        }
        self.state.apply(event);
    }
}

fn stage_of(verdict: &Verdict) -> Option<&'static str> {
    match verdict {
        Verdict::Admitted(_) => Some("admission"),
        Verdict::Confirmed { .. } | Verdict::ExamFailed { .. } => Some("exam"),
        Verdict::Scored { .. } => Some("score"),
        Verdict::Crowned { .. } | Verdict::FellShort { .. } => Some("verdict"),
        _ => None,
    }
}

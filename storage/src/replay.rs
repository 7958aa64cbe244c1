//! Rebuilding the state from recorded events.

use std::ops::ControlFlow;

use regnal_events::{Event, Rulebook, State, codec, evidence::Inventory};

use crate::{Error, Frontier, Result, Source, read};

/// The name of the rulebook that a log follows.
pub fn rulebook_of(source: &dyn Source) -> Result<String> {
    let mut name = None;
    source.scan(0, &mut |_, batch| {
        name = batch.iter().next().map(codec::rulebook_of);
        ControlFlow::Break(())
    })?;
    name.ok_or_else(|| Error::Damaged("it has no events".into()))?.map_err(|cause| Error::Event { index: 0, cause })
}

pub fn decode<R: Rulebook>(index: u64, bytes: &[u8]) -> Result<Event<R>> {
    codec::decode(bytes).map_err(|cause| Error::Event { index, cause })
}

/// The state after a prefix of a log. An empty prefix has none.
#[derive(Clone, Debug, PartialEq)]
pub struct Replayed<R: Rulebook> {
    pub frontier: Frontier,
    pub state: Option<State<R>>,
}

impl<R: Rulebook> Default for Replayed<R> {
    fn default() -> Self {
        Self { frontier: Frontier::default(), state: None }
    }
}

impl<R: Rulebook> Replayed<R> {
    /// Folds in the rest of the log. Events that `wanted` turns down are verified, but not applied.
    pub fn finish(self, source: &dyn Source, mut wanted: impl FnMut(&State<R>, &Event<R>) -> bool) -> Result<Self> {
        let mut state = self.state;
        let frontier = read(source, self.frontier, None, |index, bytes| {
            let event = decode(index, bytes)?;
            match &mut state {
                Some(state) if wanted(state, &event) => state.apply(&event),
                Some(_) => {}
                None => state = Some(State::from_genesis(event).map_err(|unfit| Error::Damaged(unfit.0))?),
            }
            Ok(())
        })?;
        Ok(Self { frontier, state })
    }
}

/// Shows each event after the first, with its index and the state before it, and gives the last state.
pub fn walk<R: Rulebook>(source: &dyn Source, mut see: impl FnMut(u64, &State<R>, &Event<R>)) -> Result<State<R>> {
    let mut index = 0;
    let replayed = Replayed::default().finish(source, |state, event| {
        index += 1;
        see(index, state, event);
        true
    })?;
    replayed.state.ok_or_else(|| Error::Damaged("it has no events".into()))
}

pub fn inventory<R: Rulebook>(source: &dyn Source) -> Result<Inventory> {
    let mut inventory = Inventory::default();
    walk::<R>(source, |_, state, event| inventory.see(state, event)).map(|_| inventory)
}

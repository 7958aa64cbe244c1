//! Rebuilding the state from recorded events.

use std::ops::ControlFlow;

use regnal_events::{Event, Rulebook, State, codec};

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

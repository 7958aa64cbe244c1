//! Deciding on a copy of the state, so that a rehearsal or a panic leaves the real one whole.

use anyhow::{Result, bail};
use regnal_events::{Event, Names, Observation, Order, Quarantine, Rulebook, State};

use crate::panics::guarded;

/// What follows from one observation.
pub struct Ruling<R: Rulebook> {
    pub state: State<R>,
    pub events: Vec<Event<R>>,
    pub sentences: Vec<String>,
}

impl<R: Rulebook> Ruling<R> {
    pub fn of(state: &State<R>, observation: &Observation<R>, names: Names) -> Result<Self> {
        if let Some(ruling) = Self::attempt(state, observation, names) {
            return ruling;
        }
        let Observation::Block { header, changes } = observation else { bail!("it makes the rules panic") };
        let is_cure = |hotkey: &Option<_>| {
            let quarantine = Order::Quarantine(Quarantine { block: header.number, hotkey: *hotkey });
            let mut state = state.clone();
            state.apply(&Event::Observed(Observation::ordered(quarantine, "")));
            Self::attempt(&state, observation, names).is_some()
        };
        let hotkeys = changes.iter().filter_map(|change| change.hotkey().map(Some));
        let remedy = match hotkeys.chain([None]).find(is_cure) {
            Some(hotkey) => {
                let whose = hotkey.map(|hotkey| format!(" --hotkey {hotkey}")).unwrap_or_default();
                format!("to go on, run `regnal order quarantine {}{whose}`", header.number)
            }
            None => "no quarantine avoids it, so it needs a mended release".into(),
        };
        bail!("block {} makes the rules panic; {remedy}", header.number)
    }

    fn attempt(state: &State<R>, observation: &Observation<R>, names: Names) -> Option<Result<Self>> {
        guarded(|| {
            let (mut state, mut events, mut sentences) = (state.clone(), Vec::new(), Vec::new());
            state.decide(observation.clone(), |state, event| {
                sentences.extend(state.tell(event, names));
                events.push(event.clone());
            })?;
            Ok(Self { state, events, sentences })
        })
    }
}

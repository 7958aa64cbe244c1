//! Events as sentences.

use crate::{Decision, Event, Names, Observation, Rulebook, State, chain::Change};

impl<R: Rulebook> State<R> {
    /// An event that is about to be applied, in words. Routine ones have none.
    pub fn tell(&self, event: &Event<R>, names: Names) -> Option<String> {
        Some(match event {
            Event::Observed(Observation::Block { changes, .. }) => {
                let left = changes.iter().filter_map(|change| match change {
                    Change::Deregistered(hotkey) => Some(names(hotkey)),
                    _ => None,
                });
                format!("Deregistered: {}", left.reduce(|all, next| all + ", " + &next)?)
            }
            Event::Observed(Observation::Resumed { head }) => {
                format!("The node resumes, with the chain at block {head}")
            }
            Event::Observed(Observation::RulesChanged(_)) => "The rules change".into(),
            Event::Observed(Observation::JobFailed { key, reason }) => {
                format!("The job {key} failed by the node's fault: {reason}")
            }
            Event::Decided(Decision::Ruled(verdict)) => self.rulebook().tell(verdict, names),
            Event::Decided(Decision::Parked(key)) => {
                format!("ALARM: the job {key} is parked after {} failures", self.trouble(key)?.failures)
            }
            Event::Decided(Decision::WeightsWithheld(reason)) => format!("ALARM: no weights are set, because {reason}"),
            _ => return None,
        })
    }
}

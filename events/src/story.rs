//! Events as sentences.

use crate::{Decision, Event, Names, Observation, Order, Quarantine, Rulebook, State, chain::Change};

pub(crate) fn list(parts: impl Iterator<Item = String>) -> String {
    parts.reduce(|all, next| all + ", " + &next).unwrap_or_else(|| "nobody".into())
}

impl<R: Rulebook> State<R> {
    /// An event that is about to be applied, in words. Routine ones have none.
    pub fn tell(&self, event: &Event<R>, names: Names) -> Option<String> {
        Some(match event {
            Event::Observed(Observation::Block { changes, .. }) => {
                let told = changes.iter().filter_map(|change| match change {
                    Change::Deregistered(hotkey) => Some(format!("Deregistered: {}", names(hotkey))),
                    Change::Swapped { old, new } => Some(format!("{} is swapped for {}", names(old), names(new))),
                    Change::Dissolved => Some("ALARM: the subnet is dissolved".into()),
                    _ => None,
                });
                told.reduce(|all, next| all + "; " + &next)?
            }
            Event::Observed(Observation::Resumed { head }) => {
                let verb = if self.chain().head().is_some() { "resumes" } else { "begins" };
                format!("The node {verb}, with the chain at block {head}")
            }
            Event::Observed(Observation::Ordered { order, reason }) => {
                format!("The operator {} ({reason})", self.tell_order(order, names))
            }
            Event::Observed(Observation::Restored { discontinuity: None }) => "The log is restored from a copy".into(),
            Event::Observed(Observation::Restored { discontinuity: Some(reason) }) => {
                format!(
                    "The log is restored from a copy, and events that were published after this point are lost ({reason})"
                )
            }
            Event::Observed(Observation::Worked { jobs, work }) => {
                format!("Remote workers ran {}: {work}", list(jobs.iter().map(ToString::to_string)))
            }
            Event::Observed(Observation::Outvoted(credit)) => {
                format!("ALARM: the worker {} disagrees with two others, and is set aside", credit.name)
            }
            Event::Observed(Observation::JobFailed { key, reason }) => {
                format!("The job {key} failed by the node's fault: {reason}")
            }
            Event::Observed(Observation::Postponed { postponement, .. }) => {
                let alarm = if postponement.obstacle.is_alarming() { "ALARM: weights" } else { "Weights" };
                format!("{alarm} wait for block {}, because {}", postponement.until, postponement.obstacle)
            }
            Event::Decided(Decision::Ruled(verdict)) => self.rulebook().tell(verdict, names),
            Event::Decided(Decision::RulesChanged) => "The rules change".into(),
            Event::Decided(Decision::Parked(key)) => {
                format!("The job {key} is parked after {} failures", self.trouble(key)?.failures)
            }
            Event::Decided(Decision::WeightsWithheld(reason)) => format!("ALARM: no weights are set, because {reason}"),
            Event::Decided(Decision::Lost(loss)) if self.sending().is_commitment_lost(loss) => {
                format!("A commitment is lost: {loss}")
            }
            Event::Observed(Observation::Published(publication)) => {
                let seals: Vec<_> = publication.seals.iter().map(ToString::to_string).collect();
                let lost = if publication.lost.is_empty() {
                    String::new()
                } else {
                    format!(", but for {} files that are lost", publication.lost.len())
                };
                format!("Evidence is published: {}{lost}", seals.join(", "))
            }
            Event::Decided(Decision::Lost(loss)) => format!("ALARM: weights are lost: {loss}"),
            _ => return None,
        })
    }

    /// What the operator does, as the rest of a sentence.
    pub fn tell_order(&self, order: &Order<R>, names: Names) -> String {
        match order {
            Order::ChangeRules { from, rules } => {
                let changes = crate::rule_changes(self.rulebook().rules(), rules);
                let changes = if changes.is_empty() { "no change".into() } else { changes.join(", ") };
                format!("sets the rules from {from}: {changes}")
            }
            Order::Pause => "pauses evaluation".into(),
            Order::Resume => "resumes evaluation".into(),
            Order::Retry => "tries the failing jobs again".into(),
            Order::SetAside(worker, true) => format!("sets aside the worker {}", self.roster().name(worker)),
            Order::SetAside(worker, false) => format!("reinstates the worker {}", self.roster().name(worker)),
            Order::Burn(true) => "burns all emission".into(),
            Order::Burn(false) => "ends the forced burn".into(),
            Order::Quarantine(Quarantine { block, hotkey }) => {
                let whose = hotkey.as_ref().map_or("everyone".into(), names);
                format!("hides from the rules what {whose} does in block {block}")
            }
            Order::Rulebook(order) => self.rulebook().tell_order(order, names),
        }
    }
}

/// Each constant that differs, as `key from old to new`.
pub fn rule_changes<T: serde::Serialize>(old: &T, new: &T) -> Vec<String> {
    fn compare(path: &str, old: &serde_json::Value, new: &serde_json::Value, changes: &mut Vec<String>) {
        match (old.as_object(), new.as_object()) {
            (Some(old), Some(new)) => {
                for ((key, old), new) in old.iter().zip(new.values()) {
                    compare(format!("{path}.{key}").trim_start_matches('.'), old, new, changes);
                }
            }
            _ if old != new => changes.push(format!("{path} from {old} to {new}")),
            _ => {}
        }
    }
    let ([old, new], mut changes) = ([old, new].map(|rules| serde_json::to_value(rules).unwrap_or_default()), vec![]);
    compare("", &old, &new, &mut changes);
    changes
}

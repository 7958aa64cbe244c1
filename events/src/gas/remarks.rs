//! What GAS permits, and an auditor should see.

use super::{Fact, Gas, Order, Outcome, Refusal, RunKind, Verdict};
use crate::{Decision, Event, Observation, audit::Remark};

/// Undecodable media is rare, and is the same for every model.
const UNUSUAL_SKIPS: f64 = 0.005;

impl Gas {
    pub(super) fn remark_on(&self, event: &Event<Self>) -> Option<Remark> {
        match event {
            Event::Observed(Observation::Ordered {
                order: crate::Order::Rulebook(Order::Adopt { lane, places, package }),
                ..
            }) => {
                let basis =
                    if package.is_some() { "the operator's word" } else { "the operator's word, with no package" };
                let king = places.first()?;
                Some(Remark {
                    kind: "adoption",
                    text: format!("{king} holds the {lane} lane on {basis}"),
                    favours: Some(*king),
                })
            }
            Event::Observed(Observation::Reported(Fact::Ran {
                run,
                outcome: Outcome::Measured { measurement, .. },
                ..
            })) if run.kind != RunKind::Exam => {
                let (skipped, samples) =
                    (measurement.total(|tally| tally.skipped.into()), self.window(run.lane)?.samples(run.kind));
                let usual = self.thrones.get(&run.lane)?.skipped;
                let is_unusual =
                    usual.map_or(skipped as f64 > UNUSUAL_SKIPS * samples as f64, |usual| usual != skipped);
                let beside =
                    usual.map(|usual| format!(", where this version's first run skipped {usual}")).unwrap_or_default();
                let text = format!("The run {run} skipped {skipped} of {samples} samples{beside}");
                is_unusual.then_some(Remark { kind: "skips", text, favours: Some(run.submission.hotkey) })
            }
            Event::Decided(Decision::Ruled(verdict)) => {
                let (kind, lane) = match verdict {
                    Verdict::SetAside(submission) | Verdict::Deferred(submission) => {
                        ("wait", self.entries.get(submission)?.lane())
                    }
                    // No evidence stands behind these, so they rest on the validator's word.
                    Verdict::RunFailed { submission, .. }
                    | Verdict::Refused {
                        submission,
                        refusal: Refusal::Missing(_) | Refusal::HashMismatch | Refusal::Broken(_),
                    } => ("failure", self.entries.get(submission)?.lane()),
                    Verdict::Deposed { .. } => ("failure", None),
                    _ => return None,
                };
                let king = lane.and_then(|lane| self.thrones.get(&lane)?.king.as_ref());
                let text = self.sentence(verdict, &ToString::to_string).replace("ALARM: ", "");
                Some(Remark { kind, text, favours: king.map(|king| king.submission.hotkey) })
            }
            _ => None,
        }
    }
}

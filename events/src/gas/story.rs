//! Verdicts as sentences.

use super::{Deposal, Fetched, Gas, Inspection, Lane, Refusal, RunKind, Submission, Verdict, entry::Stage};
use crate::Names;

impl Gas {
    pub(super) fn sentence(&self, verdict: &Verdict, names: Names) -> String {
        let who = |submission: &Submission| {
            format!("{}'s {}", names(&submission.hotkey), self.model_of(submission).unwrap_or("submission"))
        };
        let king = |lane: &Lane| match self.thrones.get(lane).and_then(|throne| throne.king.as_ref()) {
            Some(king) => format!("{}'s {}", names(&king.submission.hotkey), king.package.name),
            None => "the adopted king".into(),
        };
        let percent = |wrong: &u64, answered: &u64| 100.0 - 100.0 * *wrong as f64 / *answered as f64;
        let margin = self.rules.crown.margin;
        match verdict {
            Verdict::Refused { submission, refusal } => {
                format!("{} is refused: {}", who(submission), reason(refusal, names))
            }
            Verdict::Deferred(submission) => {
                let reason = match self.inspection_of(submission) {
                    Some(Inspection::Unsupported(reason)) => reason,
                    _ => "",
                };
                format!("ALARM: {} waits for a release that can run it: {reason}", who(submission))
            }
            Verdict::Admitted(submission) => format!("{} enters", who(submission)),
            Verdict::ExamFailed { submission, wrong, answered } => format!(
                "{} fails the exam, with {wrong} wrong in {answered} answers; {}% of the exam must be right",
                who(submission),
                100.0 * self.rules.exam.accuracy
            ),
            Verdict::Confirmed { submission, wrong, answered } => {
                format!("{} passes the exam, with {:.1}% right", who(submission), percent(wrong, answered))
            }
            Verdict::RunFailed { submission, kind, reason } => {
                format!(
                    "{} fails its {}: {reason}",
                    who(submission),
                    if *kind == RunKind::Exam { "exam" } else { "full run" }
                )
            }
            Verdict::Scored { submission, version, score } => {
                format!("{} scores {score:.4} on version {version}", who(submission))
            }
            Verdict::Requeued(submission) => format!("{} runs again, on the new version", who(submission)),
            Verdict::SetAside(submission) => {
                format!("{} is set aside, and later results no longer wait for it", who(submission))
            }
            Verdict::Held(submission) => format!("{} is held until the defence ends", who(submission)),
            Verdict::Crowned { submission, lane, bar: None, .. } => {
                format!("{} is crowned in the vacant {lane} lane", who(submission))
            }
            Verdict::Crowned { submission, lane, score, bar: Some(bar) } => {
                format!("{} dethrones {}, with a lead of {:.4}", who(submission), king(lane), score - bar)
            }
            Verdict::FellShort { submission, score, bar } if score > bar => {
                format!("{} leads the king by {:.4}, short of the margin of {margin}", who(submission), score - bar)
            }
            Verdict::FellShort { submission, bar, .. } => {
                format!("{} does not beat the king's {bar:.4}", who(submission))
            }
            Verdict::Rescored { lane, score, .. } => {
                format!("{} is scored again, and its bar is now {score:.4}", king(lane))
            }
            Verdict::Generators(verdict) => self.generators.sentence(verdict, names),
            Verdict::Renewed { lane, .. } => {
                format!(
                    "The {lane} lane's benchmark version has had its time, and the next is drawn from the same suite"
                )
            }
            Verdict::DefenceOpened { lane, version } => {
                format!("Benchmark version {version} opens, and {} must defend its title", king(lane))
            }
            Verdict::Defended { lane, score } => format!("{} defends its title, with {score:.4}", king(lane)),
            Verdict::Deposed { lane, deposal } => {
                let reason = match deposal {
                    Deposal::RunFailed(reason) => reason,
                    Deposal::OutOfTime => "the time for its defence has passed",
                    Deposal::Deregistered => "its hotkey is deregistered",
                    Deposal::Blocked => "its hotkey is blocked",
                    Deposal::Copy => "another hotkey committed to its package first, under timelock",
                };
                format!("{} loses its title: {reason}", king(lane))
            }
        }
    }

    fn inspection_of(&self, submission: &Submission) -> Option<&Inspection> {
        match &self.entries.get(submission)?.stage {
            Stage::Fetched(Fetched::Found { inspection, .. }) => Some(inspection),
            _ => None,
        }
    }

    fn model_of(&self, submission: &Submission) -> Option<&str> {
        match self.inspection_of(submission) {
            Some(Inspection::Sound { name, .. }) => Some(name),
            _ => Some(&self.entries.get(submission)?.package.as_ref()?.name),
        }
    }
}

fn reason(refusal: &Refusal, names: Names) -> String {
    match refusal {
        Refusal::Missing(reason) | Refusal::Broken(reason) => reason.clone(),
        Refusal::HashMismatch => "the commitment's hash does not match the package and the hotkey".into(),
        Refusal::Copy { of } => {
            format!("it is a copy of the package that {} committed at block {}", names(&of.hotkey), of.block)
        }
        Refusal::HotkeyUsed => "the hotkey has had its one counted submission".into(),
        Refusal::QueueFull => "the hotkey has too many submissions waiting; commit again later".into(),
        Refusal::Superseded => "the hotkey has made a newer commitment".into(),
        Refusal::Deregistered => "the hotkey is deregistered".into(),
        Refusal::Swapped => "the hotkey was swapped; commit again with the new one".into(),
        Refusal::Blocked => "the operator has blocked the hotkey".into(),
    }
}

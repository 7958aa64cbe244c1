//! From a commitment to a place in the exam.

use super::{
    Fetched, Gas, Inspection, Refusal, Submission, Verdict,
    entry::{Entry, Package, Stage},
};
use crate::{Digest, chain::Chain};

impl Gas {
    /// A hotkey's submissions go one at a time, since only the first to pass the exam counts.
    pub(super) fn awaits_fetch(&self, submission: &Submission) -> bool {
        self.entries.get(submission).is_some_and(|entry| entry.stage == Stage::Committed)
            && self.entries.of_hotkey(submission.hotkey).next() == Some(*submission)
    }

    pub(super) fn admission(&self, submission: &Submission, entry: &Entry) -> Option<Verdict> {
        let refusal = match &entry.stage {
            Stage::Orphaned => Refusal::Deregistered,
            Stage::Committed if self.used.contains(&submission.hotkey) => Refusal::HotkeyUsed,
            _ if self.is_superseded(submission, entry) => Refusal::Superseded,
            Stage::Fetched(Fetched::Missing(reason)) => Refusal::Missing(reason.clone()),
            Stage::Fetched(Fetched::Found { file_hash, inspection }) => {
                let owner = self.owners.get(file_hash).filter(|owner| owner.hotkey != submission.hotkey);
                match (owner, inspection) {
                    _ if !entry.commitment.binds(file_hash, &submission.hotkey) => Refusal::HashMismatch,
                    (_, Inspection::Broken(reason)) => Refusal::Broken(reason.clone()),
                    (Some(owner), _) => Refusal::Copy { of: *owner },
                    _ if self.may_be_claimed_earlier(submission, file_hash) => return None,
                    (None, Inspection::Unsupported(_)) => return Some(Verdict::Deferred(*submission)),
                    (None, Inspection::Sound { .. }) => return Some(Verdict::Admitted(*submission)),
                }
            }
            _ => return None,
        };
        Some(Verdict::Refused { submission: *submission, refusal })
    }

    /// A newer commitment replaces one that is only waiting. This bounds a hotkey to two entries,
    /// and lets it move on from one that we are stuck on.
    fn is_superseded(&self, submission: &Submission, entry: &Entry) -> bool {
        let is_waiting = match entry.stage {
            Stage::Committed => entry.aside || !self.awaits_fetch(submission),
            Stage::Fetched(_) | Stage::Deferred | Stage::Examining => entry.aside,
            _ => false,
        };
        is_waiting && self.entries.of_hotkey(submission.hotkey).next_back() != Some(*submission)
    }

    /// A commitment shows whether it binds a package before that package has arrived, so ownership
    /// does not depend on which download ends first.
    fn may_be_claimed_earlier(&self, submission: &Submission, file_hash: &Digest) -> bool {
        self.entries.before(submission).any(|(earlier, entry)| {
            matches!(entry.stage, Stage::Committed | Stage::Fetched(_))
                && entry.commitment.binds(file_hash, &earlier.hotkey)
        })
    }

    pub(super) fn admit(&mut self, chain: &Chain, submission: &Submission) {
        let Some(Stage::Fetched(Fetched::Found { file_hash, inspection })) =
            self.entries.get(submission).map(|entry| entry.stage.clone())
        else {
            return;
        };
        self.owners.entry(file_hash).or_insert(*submission);
        if let Inspection::Sound { name, lane } = inspection {
            self.entries.identify(submission, Package { file_hash, name, lane });
            self.entries.advance(chain, submission, Stage::Examining);
        } else {
            self.entries.set_aside(submission);
            self.entries.advance(chain, submission, Stage::Deferred);
        }
    }
}

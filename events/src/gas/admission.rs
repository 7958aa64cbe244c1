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

    pub(super) fn admission(&self, chain: &Chain, submission: &Submission, entry: &Entry) -> Option<Verdict> {
        let refusal = match &entry.stage {
            Stage::Dropped(refusal) => refusal.clone(),
            Stage::Committed if self.blocked.contains(&submission.heir(chain)) => Refusal::Blocked,
            Stage::Committed if self.is_used(chain, submission, entry) => Refusal::HotkeyUsed,
            Stage::Committed
                if self.entries.of_hotkey(submission.hotkey).nth(self.rules.limits.queue) == Some(*submission) =>
            {
                Refusal::QueueFull
            }
            _ if self.is_superseded(submission, entry) => Refusal::Superseded,
            // A miner who chooses a dead host must not hold up the lane.
            Stage::Committed
                if !entry.aside
                    && entry.failures >= self.rules.schedule.attempts
                    && entry.commitment.is_self_hosted() =>
            {
                return Some(Verdict::SetAside(*submission));
            }
            Stage::Fetched(Fetched::Missing(reason)) => Refusal::Missing(reason.clone()),
            Stage::Fetched(Fetched::Found { file_hash, inspection }) => {
                let owner = self
                    .owner(submission, file_hash)
                    .filter(|owner| *owner < submission && owner.heir(chain) != submission.heir(chain));
                match (owner, inspection) {
                    _ if !entry.commitment.binds(file_hash, &submission.hotkey) => Refusal::HashMismatch,
                    (_, Inspection::Broken(reason)) => Refusal::Broken(reason.clone()),
                    (Some(owner), _) => Refusal::Copy { of: *owner },
                    (None, Inspection::Unsupported(_)) => return Some(Verdict::Deferred(*submission)),
                    (None, Inspection::Sound { .. }) => return Some(Verdict::Admitted(*submission)),
                }
            }
            _ => return None,
        };
        Some(Verdict::Refused { submission: *submission, refusal })
    }

    /// Whether the registration's one counted submission is another than this.
    pub(super) fn is_used(&self, chain: &Chain, submission: &Submission, entry: &Entry) -> bool {
        !entry.is_counted && self.used.contains(&submission.heir(chain))
    }

    /// A hotkey can move on from a submission that we are stuck on, by committing again.
    fn is_superseded(&self, submission: &Submission, entry: &Entry) -> bool {
        entry.aside
            && matches!(entry.stage, Stage::Committed | Stage::Deferred | Stage::Examining)
            && self.entries.of_hotkey(submission.hotkey).next_back() != Some(*submission)
    }

    /// A commitment shows whether it binds a package without that package having arrived, so
    /// ownership does not depend on which download ends first, or on whether one ever does.
    fn owner(&self, submission: &Submission, file_hash: &Digest) -> Option<&Submission> {
        let waiting = self.entries.before(submission).filter(|(_, entry)| entry.package.is_none());
        let claims =
            waiting.map(|(earlier, entry)| (earlier, &entry.commitment)).chain(self.claims.range(..submission));
        let binding = claims.filter(|(earlier, commitment)| commitment.binds(file_hash, &earlier.hotkey));
        binding.map(|(earlier, _)| earlier).chain(self.owners.get(file_hash)).min()
    }

    pub(super) fn refuse(&mut self, submission: &Submission) {
        if let Some(entry) = self.entries.get(submission).filter(|entry| entry.package.is_none()) {
            self.claims.insert(*submission, entry.commitment.clone());
        }
        while self.claims.len() > self.rules.limits.claims {
            self.claims.pop_first();
        }
        self.entries.close(submission);
    }

    pub(super) fn admit(&mut self, chain: &Chain, submission: &Submission) {
        let Some(Stage::Fetched(Fetched::Found { file_hash, inspection })) =
            self.entries.get(submission).map(|entry| entry.stage.clone())
        else {
            return;
        };
        let owner = self.owners.entry(file_hash).or_insert(*submission);
        if *submission < *owner {
            // It was under timelock, and a copy got in meanwhile.
            *owner = *submission;
            let author = submission.heir(chain);
            self.entries.drop_all(chain, Refusal::Copy { of: *submission }, |other, entry| {
                other.heir(chain) != author
                    && entry.package.as_ref().is_some_and(|package| package.file_hash == file_hash)
            });
            self.thrones
                .values_mut()
                .for_each(|throne| throne.strike(chain, |hotkey, hash| hotkey != author && *hash == file_hash));
        }
        if let Inspection::Sound { name, lane } = inspection {
            self.entries.identify(submission, Package { file_hash, name, lane });
            self.entries.advance(chain, submission, Stage::Examining);
        } else {
            self.entries.set_aside(submission);
            self.entries.advance(chain, submission, Stage::Deferred);
        }
    }
}

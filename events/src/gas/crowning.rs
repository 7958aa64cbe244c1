//! King of the hill: whose turn it is, the margin, new versions, and the defence on each.

use std::cmp::Reverse;

use super::{
    Deposal, Gas, Lane, Submission, Verdict,
    entry::{Entry, RunResult, Stage},
    throne::{King, Throne},
};
use crate::{Working, chain::Chain};

/// Scores are compared as whole billionths, so that a lead of exactly the margin wins however it
/// was rounded.
fn billionths(score: f64) -> i64 {
    (score * 1e9).round_ties_even() as i64
}

/// What the order of commitments allows in a lane.
enum Turn<'a> {
    Of(&'a Submission, &'a Entry, f64),
    Straggler(&'a Submission),
}

impl Gas {
    pub(super) fn crowning(&self, chain: &Chain, lane: Lane, throne: &Throne) -> Option<Verdict> {
        if throne.reigns.last().is_some_and(|reign| reign.voided && reign.to_block.is_none()) {
            return Some(Verdict::Deposed { lane, deposal: Deposal::Copy });
        }
        if throne.ranks(chain, 1).first().is_some_and(|king| self.blocked.contains(king)) {
            return Some(Verdict::Deposed { lane, deposal: Deposal::Blocked });
        }
        let version = self.window(lane)?.version;
        let defending = throne.king.as_ref().filter(|king| king.version != version);
        if defending.is_some() && throne.defence.as_ref().is_none_or(|defence| defence.version != version) {
            return Some(Verdict::DefenceOpened { lane, version });
        }
        if defending.is_none()
            && let Some((submission, entry, score)) = self.best_held(lane)
        {
            // The others then face the best, or a king that even the best could not beat.
            return Some(self.judge(lane, throne, submission, entry, score));
        }
        match (self.turn(chain, lane), defending) {
            (Some(Turn::Straggler(submission)), _) => Some(Verdict::SetAside(*submission)),
            (Some(Turn::Of(submission, ..)), Some(_)) => Some(Verdict::Held(*submission)),
            (Some(Turn::Of(submission, entry, score)), None) => {
                Some(self.judge(lane, throne, submission, entry, score))
            }
            (None, king) => self.end_of_defence(chain, lane, throne, king?),
        }
    }

    /// When a version has had its time, unless another is on its way. It waits for a defence, which a
    /// new version would begin again.
    pub(super) fn renews_at(&self, throne: &Throne) -> Option<Working> {
        let (blocks, is_current) = (
            self.rules.crown.version_blocks,
            !throne.is_withdrawn && throne.announced.is_none() && throne.defence.is_none(),
        );
        throne.window.as_ref().filter(|_| is_current && blocks.0 > 0).map(|_| throne.aging_from + blocks)
    }

    pub(super) fn renewal(&self, chain: &Chain, throne: &Throne) -> Option<Verdict> {
        let (window, is_due) = (throne.window.as_ref()?, self.renews_at(throne)? <= chain.working());
        is_due.then_some(Verdict::Renewed { lane: window.lane, suite: window.suite })
    }

    /// A result waits for the earlier commitments that are, or may turn out to be, in its lane.
    fn turn(&self, chain: &Chain, lane: Lane) -> Option<Turn<'_>> {
        let mut unfinished = None;
        for (submission, entry) in self.entries.iter().filter(|(_, entry)| entry.lane().is_none_or(|own| own == lane)) {
            match (&entry.stage, unfinished) {
                (Stage::Scored { score, .. }, None) => return Some(Turn::Of(submission, entry, *score)),
                (Stage::Scored { .. }, Some(straggler)) if self.patience_ends(entry) <= Some(chain.working()) => {
                    return Some(Turn::Straggler(straggler));
                }
                (Stage::Held { .. }, _) => {}
                (_, None) if !entry.aside => unfinished = Some(submission),
                _ => {}
            }
        }
        None
    }

    pub(super) fn patience_ends(&self, entry: &Entry) -> Option<Working> {
        match entry.stage {
            Stage::Scored { since, .. } => self.window(entry.lane()?).map(|_| since + self.rules.crown.patience_blocks),
            _ => None,
        }
    }

    pub(super) fn defence_deadline(&self, throne: &Throne) -> Option<Working> {
        Some(throne.defence.as_ref()?.opened? + self.rules.crown.defence_blocks)
    }

    /// The earlier commitment wins a tie.
    fn best_held(&self, lane: Lane) -> Option<(&Submission, &Entry, f64)> {
        let held = self.entries.iter().filter_map(|(submission, entry)| match entry.stage {
            Stage::Held { score, .. } if entry.lane() == Some(lane) => Some((submission, entry, score)),
            _ => None,
        });
        held.min_by_key(|&(.., score)| Reverse(billionths(score)))
    }

    fn judge(&self, lane: Lane, throne: &Throne, submission: &Submission, entry: &Entry, score: f64) -> Verdict {
        let submission = *submission;
        let Some(king) = &throne.king else {
            return Verdict::Crowned { submission, lane, score, bar: None };
        };
        let lead = billionths(score).saturating_sub(billionths(king.score));
        if entry.package.as_ref().is_some_and(|package| package.file_hash == king.package.file_hash) {
            Verdict::Rescored { submission, lane, score }
        } else if lead > 0 && lead >= billionths(self.rules.crown.margin) {
            Verdict::Crowned { submission, lane, score, bar: Some(king.score) }
        } else {
            Verdict::FellShort { submission, score, bar: king.score }
        }
    }

    fn end_of_defence(&self, chain: &Chain, lane: Lane, throne: &Throne, king: &King) -> Option<Verdict> {
        let deposal = match &throne.defence.as_ref()?.result {
            _ if chain.uid(&king.submission.heir(chain)).is_none() => Deposal::Deregistered,
            Some(RunResult::Scored { score, .. }) => return Some(Verdict::Defended { lane, score: *score }),
            Some(RunResult::Failed(reason)) => Deposal::RunFailed(reason.clone()),
            _ if self.defence_deadline(throne)? <= chain.working() => Deposal::OutOfTime,
            _ => return None,
        };
        Some(Verdict::Deposed { lane, deposal })
    }
}

//! What GAS shows of its state to an operator.

use super::{Gas, entry::Stage};
use crate::{Alarm, Digest, Need, Waiting, chain::Chain};

impl Gas {
    pub(super) fn waiting(&self) -> Vec<Waiting> {
        let describe = |(submission, entry): (&super::Submission, &super::entry::Entry)| Waiting {
            hotkey: submission.hotkey,
            block: submission.block,
            model: entry.package.as_ref().map(|package| package.name.clone()),
            stage: match entry.stage {
                Stage::Committed | Stage::Fetched(_) | Stage::Dropped(_) => "download",
                Stage::Deferred => "deferred",
                Stage::Examining => "exam",
                Stage::Running | Stage::Ran(..) => "full run",
                Stage::Scored { .. } => "scored",
                Stage::Held { .. } => "held",
            }
            .into(),
        };
        self.entries.iter().map(describe).collect()
    }

    pub(super) fn open_alarms(&self) -> Vec<Alarm> {
        let mut alarms = Vec::new();
        if !self.thrones.iter().any(|(lane, throne)| throne.announced.is_some() || self.window(*lane).is_some()) {
            alarms.push(Alarm::new("benchmark", "no benchmark version is open; open one with `regnal order open`"));
        }
        let deferred = self.entries.iter().filter(|(_, entry)| entry.stage == Stage::Deferred).count();
        if deferred > 0 {
            alarms.push(Alarm::new("deferred", format!("{deferred} submissions wait for a release that can run them")));
        }
        alarms
    }

    pub(super) fn need_of(&self, chain: &Chain, file_hash: &Digest) -> Need {
        // The commitment covers a package from its download on, before any event names it.
        let is_queued =
            self.entries.iter().any(|(submission, entry)| entry.commitment.binds(file_hash, &submission.hotkey));
        let paid = self.rules.crown.ranks.len();
        let needs = self.thrones.values().map(|throne| throne.need(chain, file_hash, paid));
        if is_queued { Need::Now } else { needs.min().unwrap_or(Need::None) }
    }
}

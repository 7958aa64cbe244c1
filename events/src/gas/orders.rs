//! The operator's orders to GAS.

use serde::{Deserialize, Serialize};

use super::{
    Gas, Lane, Refusal, Submission,
    entry::{Package, Stage},
    generators::Terms,
};
use crate::{Digest, Hotkey, Names, Unfit, chain::Chain, rulebook::require};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Order {
    /// Calls for a new benchmark version in each lane, from the suite file with this salted hash.
    Open {
        lanes: Vec<Lane>,
        suite: Digest,
    },
    /// Cancels the version that was called for or, if there is none, closes the current one.
    Withdraw(Lane),
    /// Refuses all that the hotkey submits, and pays it nothing.
    Block(Hotkey),
    Unblock(Hotkey),
    /// Strikes out the result of the hotkey's latest model, which runs again.
    Void(Hotkey),
    /// Releases a holdout that is no longer used: its part in each version that had it.
    Retire {
        lane: Lane,
        parts: Vec<(u32, usize)>,
    },
    /// Takes over a lane that was running before this log began.
    Adopt {
        lane: Lane,
        /// The king, then the former kings.
        places: Vec<Hotkey>,
        /// The king's. Without it there is no score to beat, and the first challenger wins.
        package: Option<Package>,
    },
    /// Challenges generators on these terms, or no longer.
    Generators(Option<Terms>),
}

/// Where a hotkey's latest result stands.
enum Standing {
    Waiting(Submission),
    Reigning(Lane),
    Closed(Submission),
}

impl Gas {
    pub(super) fn check_gas_order(&self, chain: &Chain, order: &Order) -> Result<(), Unfit> {
        match order {
            Order::Open { lanes, .. } => {
                require!(
                    !lanes.is_empty() && lanes.is_sorted_by(|a, b| a < b),
                    "a version opens in one lane or more, each named once"
                );
            }
            Order::Generators(terms) => {
                require!(terms.as_ref() != self.generators.terms(), "those are the generators' terms already");
            }
            Order::Withdraw(lane) => {
                let is_announced = self.thrones.get(lane).is_some_and(|throne| throne.announced.is_some());
                require!(is_announced || self.window(*lane).is_some(), "the {lane} lane has no version to withdraw");
            }
            Order::Block(hotkey) => {
                require!(!self.blocked.contains(hotkey), "{hotkey} is already blocked");
            }
            Order::Unblock(hotkey) => {
                require!(self.blocked.contains(hotkey), "{hotkey} is not blocked");
            }
            Order::Void(hotkey) => {
                require!(
                    self.standing(chain, hotkey).is_some(),
                    "{hotkey} has no result to void: it is not registered, has had no run, or has one under way"
                );
            }
            Order::Retire { lane, parts } => {
                let current = self.thrones.get(lane).map_or(0, |throne| throne.version());
                let is_closed = |&(version, part): &(u32, usize)| version < current && part > 0;
                require!(
                    !parts.is_empty() && parts.iter().all(is_closed),
                    "only the holdouts of closed versions can be retired"
                );
            }
            Order::Adopt { lane, places, package } => {
                let is_new = self.thrones.get(lane).is_none_or(|throne| throne.reigns.is_empty());
                require!(chain.head().is_none() && is_new, "a lane is adopted once, before the log's first block");
                let paid = self.rules.crown.ranks.len();
                require!((1..=paid).contains(&places.len()), "the {lane} lane has 1 to {paid} paid places");
                require!(
                    super::payout::distinct(places.iter().copied(), paid) == *places,
                    "a hotkey holds only one of a lane's places"
                );
                require!(
                    package.as_ref().is_none_or(|package| package.lane == *lane),
                    "the king's package is not for the {lane} lane"
                );
            }
        }
        Ok(())
    }

    fn standing(&self, chain: &Chain, hotkey: &Hotkey) -> Option<Standing> {
        let is_theirs = |submission: &Submission| submission.heir(chain) == *hotkey;
        if let Some((submission, entry)) = self.entries.iter().find(|(submission, _)| is_theirs(submission)) {
            let has_result = matches!(entry.stage, Stage::Scored { .. } | Stage::Held { .. });
            return has_result.then_some(Standing::Waiting(*submission));
        }
        let mut kings = self.thrones.values().filter_map(|throne| throne.king.as_ref());
        match kings.find(|king| is_theirs(&king.submission)) {
            Some(king) => Some(Standing::Reigning(king.package.lane)),
            None => self.entries.closed().filter(is_theirs).max().map(Standing::Closed),
        }
    }

    pub(super) fn obey_gas_order(&mut self, chain: &Chain, order: &Order) {
        match order {
            Order::Open { lanes, suite } => {
                lanes.iter().for_each(|lane| self.thrones.entry(*lane).or_default().announce(chain, *suite))
            }
            Order::Withdraw(lane) => self.thrones.entry(*lane).or_default().withdraw(chain),
            Order::Block(hotkey) => {
                self.blocked.insert(*hotkey);
                self.entries.drop_all(chain, Refusal::Blocked, |submission, _| submission.heir(chain) == *hotkey);
            }
            Order::Generators(terms) => self.generators.set_terms(chain, terms.clone()),
            Order::Retire { .. } => {}
            Order::Unblock(hotkey) => _ = self.blocked.remove(hotkey),
            Order::Void(hotkey) => {
                let again = match self.standing(chain, hotkey) {
                    Some(Standing::Waiting(submission)) => {
                        return self.entries.advance(chain, &submission, Stage::Running);
                    }
                    Some(Standing::Reigning(lane)) => self.thrones.entry(lane).or_default().void(chain),
                    Some(Standing::Closed(submission)) => Some(submission),
                    None => None,
                };
                if let Some(submission) = again
                    && let Some(commitment) = self.entries.reopen(chain, submission, self.used.contains(hotkey))
                {
                    let was_theirs =
                        |holder, file_hash: &_| holder == *hotkey && commitment.binds(file_hash, &submission.hotkey);
                    self.thrones.values_mut().for_each(|throne| throne.strike(chain, was_theirs));
                }
            }
            Order::Adopt { lane, places, package } => {
                self.used.extend(places);
                let submission = places.first().map(|&hotkey| Submission { block: chain.block(), hotkey });
                self.owners.extend(package.as_ref().map(|package| package.file_hash).zip(submission));
                self.thrones.entry(*lane).or_default().adopt(*lane, places, submission.zip(package.clone()));
            }
        }
    }
}

impl Order {
    pub(super) fn phrase(&self, names: Names) -> String {
        match self {
            Self::Open { lanes, .. } => {
                let lanes = Vec::from_iter(lanes.iter().map(|lane| format!("the {lane} lane")));
                format!("opens a benchmark version for {}", lanes.join(" and "))
            }
            Self::Generators(None) => "challenges no more generators".into(),
            Self::Generators(Some(Terms { anchors, clip, prompts, .. })) => {
                format!(
                    "challenges generators with {prompts} prompts, the C2PA anchors {anchors:.16} and the CLIP {clip:.16}"
                )
            }
            Self::Withdraw(lane) => format!("withdraws the {lane} lane's latest benchmark version"),
            Self::Block(hotkey) => format!("blocks {}", names(hotkey)),
            Self::Unblock(hotkey) => format!("unblocks {}", names(hotkey)),
            Self::Void(hotkey) => format!("voids the latest result of {}, which runs again", names(hotkey)),
            Self::Retire { lane, parts } => {
                let versions = parts.chunk_by(|a, b| a.0 == b.0).count();
                format!("retires a holdout that {versions} of the {lane} lane's versions used")
            }
            Self::Adopt { lane, places, .. } => {
                let places: Vec<_> = places.iter().map(names).collect();
                format!("adopts the {lane} lane's paid places, king first: {}", places.join(", "))
            }
        }
    }
}

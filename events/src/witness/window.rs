//! One window's records, and the count of them that names the king. The arithmetic is exact.

use std::collections::{BTreeMap, BTreeSet};

use num_rational::BigRational;
use num_traits::ToPrimitive;
use serde::{Deserialize, Serialize};

use super::{Crown, Era, Kind, Record, Scores, Submission};
use crate::{Block, Digest, Hotkey, Uid, chain::Chain};

/// Each voter's stake, in rao.
pub type Stakes = BTreeMap<Hotkey, u64>;

/// A hotkey's one submission.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reservation {
    pub hotkey: Hotkey,
    pub coldkey: Hotkey,
    pub block: Block,
    pub submission: Submission,
    pub challenge: Digest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub number: u32,
    pub opened_at: Block,
    pub era: Era,
    /// Each with the uid that it held at the opening. With no king, the candidates are a pair or none.
    pub king: Option<(Reservation, Uid)>,
    pub candidates: Vec<(Reservation, Uid)>,
    /// By voter.
    pub baselines: BTreeMap<Hotkey, Record>,
    /// By candidate, then voter.
    pub votes: BTreeMap<(Hotkey, Hotkey), Vote>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Vote {
    pub record: Option<Record>,
    /// A final has come, whether it votes or not.
    pub is_spent: bool,
}

/// What a window's records come to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Count {
    /// Best first.
    pub tallies: Vec<Tally>,
    /// That of the voters who have lately had a valid record.
    pub evaluating_stake: u64,
    pub pick: Option<Hotkey>,
}

/// Means by stake. They are rounded here, and were not when they were compared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub hotkey: Hotkey,
    pub quality: f64,
    pub reward: f64,
    pub lead: f64,
    pub stake: u64,
    /// Each with whether its vote is only a bound.
    pub voters: Vec<(Hotkey, bool)>,
    pub standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Standing {
    UnderFloor,
    WithinMargin,
    /// A bound leaves room for it to win.
    Inconclusive,
    Deregistered,
    NoQuorum,
    Eligible,
}

/// The chain and the history, as a count needs them.
pub struct Electorate<'a> {
    pub stakes: &'a Stakes,
    /// Those with a valid record in the windows just before.
    pub lately_heard: BTreeSet<Hotkey>,
    pub is_registered: &'a dyn Fn(&Hotkey) -> bool,
}

/// A rule's constant is the decimal that was written, and not the nearest float.
pub(super) fn exactly(constant: f64) -> BigRational {
    const BILLION: i64 = 1_000_000_000;
    BigRational::new(((constant * BILLION as f64).round() as i64).into(), BILLION.into())
}

pub(super) fn stake_of<'a>(stakes: &Stakes, voters: impl IntoIterator<Item = &'a Hotkey>) -> u64 {
    voters.into_iter().filter_map(|voter| stakes.get(voter)).fold(0, |sum, stake| sum.saturating_add(*stake))
}

impl Crown {
    pub(super) fn is_quorum(&self, stake: u64, of: u64) -> bool {
        exactly(self.quorum) * BigRational::from_integer(of.into()) < BigRational::from_integer(stake.into())
    }
}

impl Tally {
    /// The voters whose bounds are final, since not even those let it win.
    pub fn early_losses(&self) -> impl Iterator<Item = Hotkey> {
        let has_lost = matches!(self.standing, Standing::UnderFloor | Standing::WithinMargin);
        self.voters.iter().filter(move |(_, is_bound)| has_lost && *is_bound).map(|(voter, _)| *voter)
    }
}

impl Window {
    /// The king or the candidate whom a record is about, unless the window has no use for it.
    pub fn subject(&self, voter: Hotkey, record: &Record) -> Option<Hotkey> {
        ((record.window, record.policy) == (self.number, self.era.prefix)).then_some(())?;
        if record.kind() == Kind::Baseline {
            let king = self
                .king
                .filter(|(king, _)| king.challenge == record.challenge && !self.baselines.contains_key(&voter));
            return king.map(|(king, _)| king.hotkey);
        }
        let is_named =
            |(candidate, uid): &&(Reservation, Uid)| (candidate.challenge, *uid) == (record.challenge, record.uid);
        let hotkey = self.candidates.iter().find(is_named)?.0.hotkey;
        let vote = self.vote(hotkey, voter);
        let has_room = record.kind() == Kind::Final || (self.king.is_some() && vote.record.is_none());
        (has_room && !vote.is_spent).then_some(hotkey)
    }

    pub fn vote(&self, candidate: Hotkey, voter: Hotkey) -> Vote {
        self.votes.get(&(candidate, voter)).copied().unwrap_or_default()
    }

    /// Takes in a record about its [`Self::subject`].
    pub fn hear(&mut self, voter: Hotkey, subject: Hotkey, record: Record) {
        if record.kind() == Kind::Baseline {
            self.baselines.insert(voter, record);
        } else {
            let vote = self.votes.entry((subject, voter)).or_default();
            vote.is_spent = record.kind() == Kind::Final;
            vote.record = record.has_passed_controls().then_some(record).or(vote.record);
        }
    }

    pub fn heard(&self) -> impl Iterator<Item = Hotkey> {
        self.baselines.keys().copied().chain(self.votes.keys().map(|(_, voter)| *voter))
    }

    /// Whether a vote was made beside the same voter's score of the opponent.
    pub fn is_paired(&self, voter: Hotkey, record: &Record) -> bool {
        let is_sound = |baseline: &Record| baseline.has_passed_controls() && !baseline.is_rejection();
        match self.king {
            Some(_) => {
                self.baselines.get(&voter).is_some_and(|baseline| is_sound(baseline) && baseline.own == record.king)
            }
            None => self.candidates.iter().all(|(candidate, _)| self.vote(candidate.hotkey, voter).record.is_some()),
        }
    }

    pub fn king_after(&self, count: &Count, chain: &Chain) -> Option<Hotkey> {
        count.pick.or(self.king.map(|(king, _)| king.hotkey).filter(|king| chain.uid(king).is_some()))
    }

    pub fn count(&self, rules: &Crown, electorate: Electorate) -> Count {
        let Electorate { stakes, mut lately_heard, is_registered } = electorate;
        lately_heard.extend(self.heard());
        let evaluating_stake = stake_of(stakes, &lately_heard);
        let tally = |(candidate, _): &(Reservation, Uid)| {
            let hotkey = candidate.hotkey;
            let votes = self.votes.range((hotkey, Hotkey([0; 32]))..=(hotkey, Hotkey([u8::MAX; 32])));
            let votes: Vec<_> = votes
                .filter_map(|((_, voter), vote)| {
                    Some((*voter, *stakes.get(voter).filter(|stake| **stake > 0)?, vote.record?))
                })
                .filter(|(voter, _, record)| self.is_paired(*voter, record))
                .collect();
            votes.first()?;
            let sum = |of: &dyn Fn(&Record) -> u16| -> i128 {
                votes.iter().map(|(_, stake, record)| i128::from(*stake) * i128::from(of(record))).sum()
            };
            let mean = |of: &dyn Fn(&Record) -> u16| BigRational::new(sum(of).into(), sum(&|_| Scores::WHOLE).into());
            let (quality, reward) = (mean(&|record| record.own.quality), mean(&|record| record.own.reward));
            let lead = &reward - mean(&|record| record.king.reward);
            let voters: Vec<_> =
                votes.iter().map(|(voter, _, record)| (*voter, record.kind() == Kind::Bound)).collect();
            let stake = stake_of(stakes, voters.iter().map(|(voter, _)| voter));
            let shortfalls = [
                (quality <= exactly(rules.floor), Standing::UnderFloor),
                (self.king.is_some() && lead <= exactly(rules.margin), Standing::WithinMargin),
                (voters.iter().any(|(_, is_bound)| *is_bound), Standing::Inconclusive),
                (!is_registered(&hotkey), Standing::Deregistered),
                (!rules.is_quorum(stake, evaluating_stake), Standing::NoQuorum),
            ];
            let standing =
                shortfalls.into_iter().find(|(holds, _)| *holds).map_or(Standing::Eligible, |(_, standing)| standing);
            let merit = if self.king.is_some() { lead.clone() } else { reward.clone() };
            let [quality, reward, lead] = [quality, reward, lead].map(|mean| mean.to_f64().unwrap_or_default());
            Some((-merit, candidate.block, Tally { hotkey, quality, reward, lead, stake, voters, standing }))
        };
        let mut ranked: Vec<_> = self.candidates.iter().filter_map(tally).collect();
        ranked.sort_by(|a, b| (&a.0, a.1, a.2.hotkey).cmp(&(&b.0, b.1, b.2.hotkey)));
        let best = |standing| ranked.iter().find(|(.., tally)| tally.standing == standing);
        let pick =
            best(Standing::Eligible).filter(|pick| best(Standing::Inconclusive).is_none_or(|rival| pick.0 < rival.0));
        Count {
            pick: pick.map(|(.., tally)| tally.hotkey),
            evaluating_stake,
            tallies: ranked.into_iter().map(|(.., tally)| tally).collect(),
        }
    }
}

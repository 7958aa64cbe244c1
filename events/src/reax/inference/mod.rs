//! The inference lane: miners that serve pinned models, paid for exact answers and for throughput.
//!
//! A round asks every miner a few questions, and at times loads them all at once (`rules`). Their
//! averages and capacities give the lane's vector (`weights`).

mod events;
mod rules;
mod story;
mod weights;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

pub use self::{events::*, rules::*, weights::Contender};
use super::{Fetch, Freeze, Reax};
use crate::{
    Block, Hotkey, Unfit,
    chain::Chain,
    jobs::{self, JobKey, Owed},
    rulebook::require,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lane {
    /// Of the pools that this node has a reference for.
    manifests: Manifests,
    /// Every commitment that has been seen, whether it serves anything or not.
    committed: Arc<BTreeMap<Hotkey, Manifests>>,
    is_rolled: bool,
    /// By pool, for each hotkey that has committed to its manifest.
    records: Arc<BTreeMap<(String, Hotkey), Record>>,
    rounds: u32,
    last_round_at: Option<Block>,
    /// The last round that had a probe, whether that counted or not.
    last_probe: u32,
    discarded_in_a_row: u32,
    /// The pools that the last round could not score.
    unscored: BTreeSet<String>,
    news: VecDeque<Verdict>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub average: f64,
    /// Decisions a second, smoothed.
    pub capacity: Option<f64>,
    /// In its last probe.
    pub rate: Option<f64>,
    pub outcome: Option<Outcome>,
    has_answered: bool,
}

impl Record {
    fn take(&mut self, rules: &Rules, pool: &PoolRules, reply: Reply, load: Option<Load>) -> Outcome {
        let (mut outcome, score) = rules.mark(pool, reply);
        self.average += rules.smoothing * (score - self.average);
        self.has_answered |= matches!(reply, Reply::Checked { .. });
        if let Some(Load { answered, sample }) = load {
            let is_strike = sample.is_some_and(|sample| rules.is_strike(pool, sample));
            let rate = if sample.is_some() && !is_strike { pool.rate(answered) } else { 0.0 };
            let (paid, before) = (rate.min(pool.most()), self.capacity.filter(|_| !is_strike));
            self.capacity = Some(before.map_or(paid, |before| before + rules.probe.smoothing * (paid - before)));
            (self.rate, outcome) = (Some(rate), if is_strike { Outcome::Struck } else { outcome });
        }
        if outcome == Outcome::Struck {
            self.average = 0.0;
        }
        outcome
    }
}

impl Lane {
    pub fn manifests(&self) -> &Manifests {
        &self.manifests
    }

    /// Each with its pool and its hotkey.
    pub fn records(&self) -> impl Iterator<Item = (&str, Hotkey, &Record)> {
        self.records.iter().map(|((pool, hotkey), record)| (pool.as_str(), *hotkey, record))
    }

    /// A record belongs to one manifest, and ends with it.
    pub(super) fn equip(&mut self, manifests: &Manifests) {
        Arc::make_mut(&mut self.records).retain(|(pool, _), _| self.manifests.get(pool) == manifests.get(pool));
        (self.manifests, self.unscored) = (manifests.clone(), BTreeSet::new());
        self.committed.clone().keys().for_each(|hotkey| self.seat(*hotkey));
    }

    pub(super) fn commit(&mut self, hotkey: Hotkey, manifests: Manifests) {
        Arc::make_mut(&mut self.committed).insert(hotkey, manifests);
        self.seat(hotkey);
    }

    pub(super) fn forget(&mut self, hotkey: Hotkey) {
        Arc::make_mut(&mut self.committed).remove(&hotkey);
        self.seat(hotkey);
    }

    fn seat(&mut self, hotkey: Hotkey) {
        for (pool, manifest) in &self.manifests {
            let (records, key) = (Arc::make_mut(&mut self.records), (pool.clone(), hotkey));
            if self.committed.get(&hotkey).and_then(|own| own.get(pool)) == Some(manifest) {
                records.entry(key).or_default();
            } else {
                records.remove(&key);
            }
        }
    }

    fn key(&self) -> String {
        format!("round/{}", self.rounds.saturating_add(1))
    }

    /// The next round comes soon, so one that fails is passed over.
    pub(super) fn excuse(&mut self, chain: &Chain, job: &JobKey) {
        if job.0 == self.key() {
            self.end_round(chain);
            self.unscored = self.manifests.keys().cloned().collect();
        }
    }

    fn end_round(&mut self, chain: &Chain) {
        (self.rounds, self.last_round_at) = (self.rounds.saturating_add(1), Some(chain.block()));
    }

    pub(super) fn check(&self, fact: &Fact) -> Result<(), Unfit> {
        let &Fact::Tested { round, strain, .. } = fact else {
            require!(!self.is_rolled, "the earlier commitments have been read already");
            return Ok(());
        };
        require!(round == self.rounds.saturating_add(1), "round {round} is not the next one");
        let mut seen = BTreeSet::new();
        let is_possible = |(pool, trial): (_, &Trial)| {
            seen.insert((pool, trial.hotkey))
                && (trial.load.is_none() || strain.is_some())
                && !matches!(trial.reply, Reply::Checked { seconds, .. } if !(0.0..1e6).contains(&seconds))
        };
        let amounts = strain.iter().flat_map(|strain| [strain.spread_ms, strain.lag_ms, strain.busy]);
        require!(
            fact.trials().all(is_possible)
                && fact.comparisons().all(|comparison| comparison.is_possible())
                && amounts.into_iter().all(f64::is_finite),
            "no round could give those measurements"
        );
        Ok(())
    }

    pub(super) fn observe(&mut self, chain: &Chain, rules: &Rules, fact: &Fact) {
        match fact {
            Fact::Rolled(commitments) => {
                self.is_rolled = true;
                for (hotkey, manifests) in commitments {
                    if chain.uid(hotkey).is_some() && !self.committed.contains_key(hotkey) {
                        self.commit(*hotkey, manifests.clone());
                    }
                }
            }
            &Fact::Tested { round, ref pools, strain, .. } => {
                let is_discarded = strain.is_some_and(|strain| rules.probe.discards(strain));
                self.end_round(chain);
                self.unscored.clear();
                pools.iter().for_each(|tested| self.score(rules, tested, is_discarded));
                let Some(strain) = strain else { return };
                self.last_probe = round;
                self.discarded_in_a_row = if is_discarded { self.discarded_in_a_row.saturating_add(1) } else { 0 };
                let miners = fact.trials().filter(|(_, trial)| trial.load.is_some()).count();
                self.news.push_back(if is_discarded {
                    Verdict::Discarded { round, strain }
                } else {
                    Verdict::Probed { round, miners }
                });
            }
        }
    }

    fn score(&mut self, rules: &Rules, Tested { pool, manifest, trials }: &Tested, is_discarded: bool) {
        let Some(own) = rules.pools.get(pool).filter(|_| self.manifests.get(pool) == Some(manifest)) else { return };
        self.unscored.extend(trials.is_none().then(|| pool.clone()));
        for &Trial { hotkey, reply, load } in trials.iter().flatten() {
            let Some(record) = Arc::make_mut(&mut self.records).get_mut(&(pool.clone(), hotkey)) else { continue };
            let outcome = record.take(rules, own, reply, load.filter(|_| !is_discarded));
            if record.outcome.replace(outcome) != Some(outcome) {
                self.news.push_back(Verdict::Turned { pool: pool.clone(), hotkey, outcome });
            }
        }
    }

    pub(super) fn due(&self) -> Option<Verdict> {
        self.news.front().cloned()
    }

    pub(super) fn apply(&mut self, verdict: &Verdict) {
        self.news.retain(|other| other != verdict);
    }
}

impl Reax {
    pub fn inference(&self) -> &Lane {
        &self.inference
    }

    fn servers<'a>(&'a self, chain: &'a Chain) -> impl Iterator<Item = (&'a str, Hotkey, &'a Record)> {
        self.inference
            .records()
            .filter(|(_, hotkey, _)| !self.blocked.contains(hotkey) && chain.owner() != Some(*hotkey))
    }

    pub(super) fn inference_job(&self, chain: &Chain) -> Option<Owed<Self>> {
        let (lane, rules) = (&self.inference, &self.rules.inference);
        if !lane.is_rolled {
            let job = Fetch::Roll(chain.uids().keys().copied().collect());
            return (!lane.manifests.is_empty()).then(|| Owed::new("roll".into(), Block(0), jobs::Job::Fetch(job)));
        }
        self.servers(chain).next()?;
        let seat = |(pool, hotkey, &Record { has_answered, rate, .. }): (&str, _, _)| Seat {
            pool: pool.into(),
            hotkey,
            has_answered,
            rate,
        };
        let (seats, number): (Vec<_>, _) = (self.servers(chain).map(seat).collect(), lane.rounds.saturating_add(1));
        let has_newcomer = number.saturating_sub(lane.last_probe) >= rules.probe.newcomer_rounds
            && seats.iter().any(|seat| seat.has_answered && seat.rate.is_none());
        let round = Round { number, rules: rules.clone(), manifests: lane.manifests.clone(), seats, has_newcomer };
        let from = lane.last_round_at.map(|block| block + rules.every).unwrap_or_default();
        Some(Owed { is_vigil: true, ..Owed::new(lane.key(), from, jobs::Job::Freeze(Freeze::Round(round.into()))) })
    }

    /// The lane's vector.
    pub fn serving(&self, chain: &Chain) -> BTreeMap<Hotkey, f64> {
        let contenders = self.servers(chain).filter_map(|(pool, hotkey, &Record { average, capacity, .. })| {
            let coldkey = chain.tenure(&hotkey).map_or(hotkey, |tenure| tenure.coldkey);
            Some(Contender { hotkey, uid: chain.uid(&hotkey)?, coldkey, pool, average, capacity })
        });
        self.rules.inference.weights(&contenders.collect::<Vec<_>>())
    }
}

//! The adversarial half of GAS: miners who generate media, and are paid for what fools the detectors.
//!
//! Each round draws challenges and sends them. A delivery is checked (`checks`), filed in
//! GAS-Station, and counted towards its miner's reward (`rewards`).

mod checks;
mod events;
mod jobs;
mod rewards;
mod rules;
mod story;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

pub use self::{checks::distance, events::*, rewards::*, rules::*};
use super::Lane;
use crate::{Block, Digest, Hotkey, Time, Unfit, Working, chain::Chain, rulebook::require};

/// Its large parts are shared between copies of the state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Generators {
    /// `None` while nobody is challenged.
    terms: Option<Terms>,
    /// The latest, and when it was drawn.
    round: u32,
    round_at: Option<(Block, Time)>,
    prompts_used: u64,
    /// Whether the validator has yet to generate that round's own media.
    owes_media: bool,
    tasks: BTreeMap<TaskId, Arc<Task>>,
    /// What has passed the first four checks, oldest first.
    seen: Arc<VecDeque<Arc<Seen>>>,
    embeddings: Arc<VecDeque<Digest>>,
    batches: u32,
    /// Verified items wait for the next round, so that a shard holds many.
    unfiled: Arc<Vec<Item>>,
    filing: Option<(Time, Arc<Vec<Item>>)>,
    shards: u32,
    records: BTreeMap<Hotkey, Arc<Record>>,
    rewarded_at: Working,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub challenge: Challenge,
    drawn_at: Time,
    since: (Block, Working),
    /// Whether we may have missed its delivery.
    is_excused: bool,
    pub stage: Stage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Drawn,
    /// With the hash of the miner's name for it.
    Accepted(Digest),
    Delivered(Delivery),
    Received(Box<Media>),
    Aligned(Box<Media>, Option<Alignment>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Seen {
    challenge: Challenge,
    hashes: Vec<Digest>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// With the price multiplier of each that was verified.
    outcomes: Vec<(Working, Lane, Option<f64>)>,
    fooling: Vec<(Working, Fooling)>,
    received_at: Option<Working>,
    reward: Option<Reward>,
}

impl Task {
    pub fn is_open(&self) -> bool {
        matches!(self.stage, Stage::Drawn | Stage::Accepted(_))
    }

    fn lapses_at(&self, rules: &Rules) -> Option<Working> {
        self.is_open().then_some(self.since.1 + rules.rounds.silence_blocks)
    }
}

impl Record {
    pub fn score(&self) -> f64 {
        self.reward.map_or(0.0, |reward| reward.score)
    }

    fn forget(&mut self, rules: &Rewards, now: Working) {
        self.outcomes.retain(|(at, ..)| now.since(*at) < rules.outcome_blocks);
        self.fooling.retain(|(at, _)| now.since(*at) < rules.fool_blocks);
        self.received_at.take_if(|at| now.since(*at) >= rules.outcome_blocks);
    }

    /// Those of the image lane and of the video lane, and the fooling, as far as they still count.
    pub fn counts(&self, rules: &Rewards, now: Working) -> ([Outcomes; 2], Fooling) {
        let (mut recent, mut lanes, mut fooling) = (self.clone(), [Outcomes::default(); 2], Fooling::default());
        recent.forget(rules, now);
        for (_, lane, price) in recent.outcomes {
            let [image, video] = &mut lanes;
            let outcomes = if lane == Lane::Video { video } else { image };
            outcomes.verified += u32::from(price.is_some());
            outcomes.failed += u32::from(price.is_none());
            outcomes.prices += price.unwrap_or_default();
        }
        recent.fooling.into_iter().for_each(|(_, more)| fooling += more);
        (lanes, fooling)
    }

    fn next_reward(&self, rules: &Rewards, now: Working) -> Reward {
        let ([image, video], fooling) = self.counts(rules, now);
        let reward = rules.reward(image, video, fooling, self.score());
        let is_live = self.received_at.is_some_and(|at| now.since(at) < rules.outcome_blocks);
        Reward { score: if is_live { reward.score } else { 0.0 }, ..reward }
    }
}

fn remember<T: Clone>(list: &mut Arc<VecDeque<T>>, item: T, most: usize) {
    let list = Arc::make_mut(list);
    list.push_back(item);
    list.drain(..list.len().saturating_sub(most));
}

impl Generators {
    pub fn terms(&self) -> Option<&Terms> {
        self.terms.as_ref()
    }

    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.tasks.values().map(Arc::as_ref)
    }

    pub fn open_task(&self, id: &TaskId) -> Option<&Task> {
        self.tasks.get(id).map(Arc::as_ref).filter(|task| task.is_open())
    }

    pub fn records(&self) -> impl Iterator<Item = (&Hotkey, &Record)> {
        self.records.iter().map(|(hotkey, record)| (hotkey, record.as_ref()))
    }

    pub(super) fn scores(&self) -> BTreeMap<Hotkey, f64> {
        self.records().map(|(hotkey, record)| (*hotkey, record.score())).collect()
    }

    fn record(&mut self, hotkey: Hotkey) -> &mut Record {
        Arc::make_mut(self.records.entry(hotkey).or_default())
    }

    fn change(&mut self, id: &TaskId, change: impl FnOnce(&mut Task)) {
        self.tasks.get_mut(id).map(Arc::make_mut).map(change);
    }

    fn gather(&mut self, chain: &Chain) {
        if self.filing.is_none() && !self.unfiled.is_empty() {
            self.filing = Some((chain.time(), std::mem::take(&mut self.unfiled)));
        }
    }

    /// What is under way was measured, or would be, by other files, and so ends with no outcome.
    pub(super) fn set_terms(&mut self, chain: &Chain, terms: Option<Terms>) {
        let clip = |terms: &Option<Terms>| terms.as_ref().map(|terms| terms.clip);
        if clip(&terms) != clip(&self.terms) {
            self.tasks.clear();
            self.embeddings = Arc::default();
        }
        (self.terms, self.owes_media) = (terms, false);
        self.gather(chain);
    }

    /// A delivery may have come while we were away. One that was never logged as sent is forgotten.
    pub(super) fn resume(&mut self) {
        self.tasks.retain(|_, task| task.stage != Stage::Drawn);
        self.tasks.values_mut().filter(|task| task.is_open()).for_each(|task| Arc::make_mut(task).is_excused = true);
    }

    /// Its record goes to its heir, if it has one.
    pub(super) fn leave(&mut self, hotkey: Hotkey, heir: Option<Hotkey>) {
        self.tasks.retain(|id, _| id.hotkey != hotkey);
        let record = self.records.remove(&hotkey);
        self.records.extend(heir.zip(record));
    }

    pub(super) fn count_fooling(&mut self, chain: &Chain, counts: &BTreeMap<Hotkey, Fooling>) {
        for (&hotkey, fooling) in counts {
            if let Some(holder) =
                [hotkey, chain.heir(hotkey, Block(0))].into_iter().find(|hotkey| chain.uid(hotkey).is_some())
            {
                self.record(holder).fooling.push((chain.working(), *fooling));
            }
        }
    }

    pub(super) fn check(&self, rules: &Rules, fact: &Fact) -> Result<(), Unfit> {
        let is_awaited = match fact {
            Fact::Drawn { round, challenges, .. } => {
                let is_sound = |challenge: &Challenge| challenge.id.round == *round && challenge.lane != Lane::Audio;
                require!(
                    challenges.len() <= rules.rounds.drawn
                        && challenges.iter().all(is_sound)
                        && challenges.is_sorted_by(|a, b| a.id < b.id),
                    "a round has one challenge each for at most {} hotkeys",
                    rules.rounds.drawn
                );
                self.terms.is_some() && Some(*round) == self.round.checked_add(1)
            }
            Fact::Sent { round, .. } => {
                self.tasks().any(|task| task.challenge.id.round == *round && task.stage == Stage::Drawn)
            }
            Fact::Delivered { task, .. } | Fact::Fumbled(task) => self.open_task(task).is_some(),
            Fact::Aligned { batch, items } => {
                let cosines =
                    items.iter().filter_map(|(_, alignment)| *alignment).flat_map(|it| [it.prompt, it.nearest]);
                require!(cosines.into_iter().all(|cosine| cosine.abs() < 1.001), "a cosine lies between -1 and 1");
                *batch == self.batches
            }
            Fact::Filed { shard } => self.filing.is_some() && *shard == self.shards,
            Fact::Made { round, .. } => self.owes_media && *round == self.round,
        };
        require!(is_awaited, "the generators' round, task or batch does not await that");
        Ok(())
    }

    pub(super) fn observe(&mut self, chain: &Chain, fact: &Fact) {
        match fact {
            Fact::Drawn { round, at, challenges } => {
                let own = self.terms.as_ref().map_or(0, |terms| terms.own_media);
                (self.round, self.round_at, self.owes_media) = (*round, Some((chain.block(), chain.time())), own > 0);
                self.prompts_used = self.prompts_used.saturating_add(challenges.len() as u64 + u64::from(own));
                for challenge in challenges.iter().filter(|challenge| chain.uid(&challenge.id.hotkey).is_some()) {
                    let since = (chain.block(), chain.working());
                    let task = Task {
                        challenge: challenge.clone(),
                        drawn_at: *at,
                        since,
                        is_excused: false,
                        stage: Stage::Drawn,
                    };
                    self.tasks.insert(challenge.id, task.into());
                }
                self.gather(chain);
            }
            Fact::Sent { round, accepted } => {
                for &(hotkey, name) in accepted {
                    self.change(&TaskId { round: *round, hotkey }, |task| {
                        if task.stage == Stage::Drawn {
                            (task.stage, task.since) = (Stage::Accepted(name), (chain.block(), chain.working()));
                        }
                    });
                }
                self.tasks.retain(|id, task| id.round != *round || task.stage != Stage::Drawn);
            }
            Fact::Delivered { task, delivery } => {
                self.change(task, |task| task.stage = Stage::Delivered(delivery.clone()))
            }
            Fact::Fumbled(task) => self.change(task, |task| task.is_excused = true),
            Fact::Aligned { items, .. } => {
                self.batches = self.batches.saturating_add(1);
                for (id, alignment) in items {
                    self.change(id, |task| {
                        if let Stage::Received(media) = &task.stage {
                            task.stage = Stage::Aligned(media.clone(), *alignment);
                        }
                    });
                }
            }
            Fact::Filed { .. } => (self.filing, self.shards) = (None, self.shards.saturating_add(1)),
            Fact::Made { .. } => self.owes_media = false,
        }
    }

    fn rewards_at(&self, rules: &Rules) -> Option<Working> {
        (!self.records.is_empty()).then_some(self.rewarded_at + rules.rewards.every)
    }

    pub(super) fn routine(&self, rules: &Rules) -> Option<Working> {
        self.tasks().filter_map(|task| task.lapses_at(rules)).chain(self.rewards_at(rules)).min()
    }

    fn verdict_on(&self, rules: &Rules, chain: &Chain, task: &Task) -> Option<Verdict> {
        let (Challenge { id, lane, tier, .. }, now) = (task.challenge.clone(), chain.working());
        let passed = match &task.stage {
            Stage::Delivered(delivery) => self.receive(&rules.checks, task, delivery).map(|()| Verdict::Received(id)),
            Stage::Aligned(_, None) => Ok(Verdict::Excused(id)),
            Stage::Aligned(media, Some(alignment)) => rules.checks.meaning(alignment).map(|()| {
                let model = media.credential.as_ref().ok().and_then(|credential| credential.model.as_deref());
                Verdict::Verified { task: id, price: rules.prices.multiplier(lane, model, Some(media.size), tier) }
            }),
            _ if task.lapses_at(rules)? > now => return None,
            // The two clocks part in an outage or a pause, when no delivery is taken.
            _ if task.is_excused
                || task.stage == Stage::Drawn
                || chain.block().since(task.since.0) != now.since(task.since.1) =>
            {
                Ok(Verdict::Excused(id))
            }
            _ => Err(Failure::Silent),
        };
        Some(passed.unwrap_or_else(|failure| Verdict::Failed { task: id, failure }))
    }

    pub(super) fn due(&self, rules: &Rules, chain: &Chain) -> Option<Verdict> {
        let reward =
            |(hotkey, record): (&Hotkey, &Record)| (*hotkey, record.next_reward(&rules.rewards, chain.working()));
        self.tasks().find_map(|task| self.verdict_on(rules, chain, task)).or_else(|| {
            (self.rewards_at(rules)? <= chain.working())
                .then(|| Verdict::Rewarded(self.records().map(reward).collect()))
        })
    }

    pub(super) fn apply(&mut self, rules: &Rules, chain: &Chain, verdict: &Verdict) {
        let (task, now) =
            (verdict.task().and_then(|id| self.tasks.remove(&id)).map(Arc::unwrap_or_clone), chain.working());
        match (verdict, task) {
            (
                Verdict::Received(id),
                Some(ref task @ Task { stage: Stage::Delivered(Delivery::Media(ref media)), ref challenge, .. }),
            ) => {
                remember(
                    &mut self.seen,
                    Seen { challenge: challenge.clone(), hashes: media.hashes.clone() }.into(),
                    rules.checks.remembered,
                );
                self.record(id.hotkey).received_at = Some(now);
                self.tasks.insert(*id, Task { stage: Stage::Received(media.clone()), ..task.clone() }.into());
            }
            (
                Verdict::Verified { task, price },
                Some(Task { stage: Stage::Aligned(media, Some(alignment)), challenge, .. }),
            ) => {
                remember(&mut self.embeddings, alignment.embedding, rules.checks.remembered);
                self.record(task.hotkey).outcomes.push((now, challenge.lane, Some(*price)));
                Arc::make_mut(&mut self.unfiled).push(Item {
                    challenge,
                    uid: chain.uid(&task.hotkey).map(|uid| uid.0),
                    media: *media,
                });
            }
            (Verdict::Failed { task, .. }, Some(Task { challenge, .. })) => {
                self.record(task.hotkey).outcomes.push((now, challenge.lane, None))
            }
            (Verdict::Rewarded(rewards), _) => {
                self.rewarded_at = now;
                for (hotkey, reward) in rewards {
                    let record = self.record(*hotkey);
                    record.forget(&rules.rewards, now);
                    record.reward = Some(*reward);
                }
                self.records.retain(|_, record| {
                    !record.outcomes.is_empty() || !record.fooling.is_empty() || record.received_at.is_some()
                });
            }
            _ => {}
        }
    }
}

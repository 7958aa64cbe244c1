//! The fold: a state, what it accepts, what it decides and what work it owes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Block, Blocks, Decision, Event, Observation, Rulebook, Uid, Unfit,
    chain::{Chain, Change},
    jobs::{Job, JobKey, Owed, Trouble},
    rulebook::require,
    weights::{Weight, on_chain},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct State<R: Rulebook> {
    chain: Chain,
    rulebook: R,
    troubles: BTreeMap<JobKey, Trouble>,
    /// When weights were last chosen or withheld.
    weighed_at: Option<Block>,
    /// The row chosen then, until it is sent.
    unsent: Option<Vec<Weight>>,
    applied: Vec<(Uid, u16)>,
    orders: usize,
}

impl<R: Rulebook> State<R> {
    pub fn new(rules: R::Rules) -> Self {
        Self {
            chain: Chain::default(),
            rulebook: R::new(rules),
            troubles: BTreeMap::new(),
            weighed_at: None,
            unsent: None,
            applied: Vec::new(),
            orders: 0,
        }
    }

    /// The state after a log's first event.
    pub fn from_genesis(event: Event<R>) -> Result<Self, Unfit> {
        let Event::Genesis { rulebook, rules } = event else {
            return Err(Unfit("the log does not begin with a genesis".into()));
        };
        require!(rulebook == R::NAME, "the log follows the rulebook {rulebook:?}, not {:?}", R::NAME);
        R::validate(&rules)?;
        Ok(Self::new(*rules))
    }

    pub fn chain(&self) -> &Chain {
        &self.chain
    }

    pub fn rulebook(&self) -> &R {
        &self.rulebook
    }

    /// How many orders and rule changes the operator has given.
    pub fn orders(&self) -> usize {
        self.orders
    }

    pub(crate) fn trouble(&self, key: &JobKey) -> Option<&Trouble> {
        self.troubles.get(key)
    }

    /// Takes in an observation and makes every decision that follows, showing each event to
    /// `record` just before it is applied. An unfit observation changes nothing.
    pub fn decide(
        &mut self,
        observation: Observation<R>,
        mut record: impl FnMut(&Self, &Event<R>),
    ) -> Result<(), Unfit> {
        self.check(&observation)?;
        let mut next = Some(Event::Observed(observation));
        while let Some(event) = next {
            record(self, &event);
            self.apply(&event);
            next = self.due().map(Event::Decided);
        }
        Ok(())
    }

    /// Whether an observation may enter the log now.
    pub fn check(&self, observation: &Observation<R>) -> Result<(), Unfit> {
        match observation {
            Observation::Block { header, .. } => {
                let (number, last, wake) = (header.number, self.chain.block(), self.wakes_at());
                if self.chain.head().is_some() {
                    require!(number > last, "block {number} does not come after block {last}");
                    require!(number <= wake, "block {wake}, at which a decision fell due, is left out");
                }
            }
            Observation::Resumed { head } => {
                let last = self.chain.block();
                require!(*head >= last, "the chain is at block {head}, behind the log's block {last}");
            }
            Observation::RulesChanged(rules) => R::validate(rules)?,
            Observation::Ordered(fact) | Observation::Reported(fact) => self.rulebook.check(fact)?,
            Observation::JobFailed { key, .. } => {
                require!(self.owed().iter().any(|owed| owed.key == *key), "the job {key} is not owed");
            }
            Observation::WeightsSent { chosen_at } => {
                let waiting = self.unsent.is_some() && self.weighed_at == Some(*chosen_at);
                require!(waiting, "no weights chosen at block {chosen_at} are waiting to be sent");
            }
        }
        Ok(())
    }

    /// The next decision that the rules call for.
    pub fn due(&self) -> Option<Decision<R>> {
        if let Some(verdict) = self.rulebook.due(&self.chain) {
            return Some(Decision::Ruled(verdict));
        }
        let attempts = self.rulebook.schedule().attempts;
        if let Some((key, _)) =
            self.troubles.iter().find(|(_, trouble)| trouble.failures >= attempts && !trouble.parked)
        {
            return Some(Decision::Parked(key.clone()));
        }
        (self.chain.is_caught_up() && self.chain.block() >= self.weights_due_at()).then(|| {
            match self.rulebook.payout(&self.chain).resolve(&self.chain) {
                Ok(row) => Decision::WeightsChosen(row),
                Err(reason) => Decision::WeightsWithheld(reason),
            }
        })
    }

    fn weights_due_at(&self) -> Block {
        // A uid that changed hands before the row went out would pay a stranger.
        let stale = self.unsent.iter().flatten().any(|weight| self.chain.uid(&weight.hotkey) != Some(weight.uid));
        match self.weighed_at {
            Some(block) if !stale => block + self.rulebook.schedule().weights_every,
            _ => self.chain.block(),
        }
    }

    /// The next block that must be logged even if nothing happens in it.
    pub fn wakes_at(&self) -> Block {
        let weights = if self.chain.is_caught_up() { self.weights_due_at() } else { self.chain.caught_up_at() };
        let deadline = self.rulebook.deadline().map(|deadline| self.chain.block_at(deadline));
        deadline.map_or(weights, |deadline| deadline.min(weights)).max(self.chain.block() + Blocks(1))
    }

    /// Folds in a recorded event, right or wrong.
    pub fn apply(&mut self, event: &Event<R>) {
        match event {
            Event::Genesis { .. } => {}
            Event::Observed(observation) => self.observe(observation),
            Event::Decided(Decision::Ruled(verdict)) => self.rulebook.apply(&self.chain, verdict),
            Event::Decided(Decision::Parked(key)) => {
                if let Some(trouble) = self.troubles.get_mut(key) {
                    trouble.parked = true;
                    trouble.retry_at = self.chain.block() + self.rulebook.schedule().parked_for;
                }
            }
            Event::Decided(Decision::WeightsChosen(row)) => self.weigh(Some(row.clone())),
            Event::Decided(Decision::WeightsWithheld(_)) => self.weigh(None),
        }
    }

    fn observe(&mut self, observation: &Observation<R>) {
        match observation {
            Observation::Block { header, changes } => {
                self.chain.advance(*header);
                for change in changes {
                    self.chain.apply(change);
                    self.rulebook.follow(&self.chain, change);
                    if let Change::WeightsApplied(row) = change {
                        self.applied.clone_from(row);
                    }
                }
            }
            Observation::Resumed { head } => {
                self.chain.resume(*head);
                self.rulebook.resume(&self.chain);
                // Operators restart after mending things, so every job gets a fresh start.
                self.troubles.clear();
            }
            Observation::RulesChanged(rules) => {
                self.orders += 1;
                self.rulebook.change_rules(R::Rules::clone(rules));
            }
            Observation::Ordered(fact) => {
                self.orders += 1;
                self.rulebook.observe(&self.chain, fact);
            }
            Observation::Reported(fact) => self.rulebook.observe(&self.chain, fact),
            Observation::JobFailed { key, reason } => {
                self.rulebook.excuse(key);
                let trouble = self.troubles.entry(key.clone()).or_default();
                *trouble = Trouble {
                    failures: trouble.failures.saturating_add(1),
                    reason: reason.clone(),
                    retry_at: self.chain.block() + self.rulebook.schedule().retry_after,
                    parked: false,
                };
            }
            Observation::WeightsSent { .. } => self.unsent = None,
        }
    }

    fn weigh(&mut self, row: Option<Vec<Weight>>) {
        self.weighed_at = Some(self.chain.block());
        self.unsent = row;
        // Any regular moment would do for forgetting the failures of jobs that have since ended.
        if !self.troubles.is_empty() {
            self.troubles = self.owed().into_iter().filter_map(|owed| Some((owed.key, owed.trouble?))).collect();
        }
    }

    /// All outstanding work. Starting and recovering are both just doing this.
    pub fn owed(&self) -> Vec<Owed<R>> {
        let mut jobs = self.rulebook.owed();
        if let (Some(row), Some(chosen_at), true) = (&self.unsent, self.weighed_at, self.chain.is_caught_up()) {
            jobs.push(Owed::new(
                format!("weights/{chosen_at}"),
                chosen_at,
                Job::SetWeights { chosen_at, row: row.clone() },
            ));
        }
        for owed in &mut jobs {
            owed.trouble = self.troubles.get(&owed.key).cloned();
            owed.from = owed.trouble.as_ref().map_or(owed.from, |trouble| trouble.retry_at);
        }
        jobs
    }

    /// Whether nothing is left to do but parked jobs, and the chain pays what the rules say.
    pub fn is_idle(&self) -> bool {
        self.rulebook.deadline().is_none()
            && self.owed().iter().all(Owed::is_parked)
            && self.rulebook.payout(&self.chain).resolve(&self.chain).map_or(true, |row| on_chain(&row) == self.applied)
    }
}

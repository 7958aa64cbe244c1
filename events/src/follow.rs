//! The rulebook of a validator that evaluates nothing: it audits another's log, and pays as that
//! log says. When the log fails or goes stale, it keeps to the last pay that passed.

use serde::{Deserialize, Serialize};

use crate::{
    Alarm, Block, Blocks, Digest, Hotkey, Names, Rulebook, Schedule, Unfit,
    chain::{Chain, Change, Subnet},
    jobs::{Job, Owed},
    rulebook::require,
    weights::Payout,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Follow {
    rules: Rules,
    subnet: Option<Subnet>,
    read_at: Option<Block>,
    passed: Option<Reading>,
    failure: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rules {
    pub leader: Leader,
    pub schedule: Schedule,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Leader {
    /// Of its export.
    pub url: String,
    pub hotkey: Hotkey,
    pub read_every: Blocks,
    pub stale_after: Blocks,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fact {
    Passed(Reading),
    /// The audit's first finding.
    Failed(String),
}

/// The leader's log, at a checkpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub size: u64,
    pub root: Digest,
    pub block: Block,
    pub payout: Payout,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Read {
    pub leader: Leader,
    /// The leader's log must be of this one.
    pub subnet: Option<Subnet>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Never {}

impl Rulebook for Follow {
    const NAME: &'static str = "follow";
    /// The followed rulebook may need a validator's commitment.
    const MAY_ANCHOR: bool = false;

    type Rules = Rules;
    type Fact = Fact;
    type Order = Never;
    type Verdict = Never;
    type Fetch = Read;
    type Freeze = Never;
    type Run = Never;

    fn validate(Rules { leader, schedule }: &Rules) -> Result<(), Unfit> {
        require!(
            !leader.url.is_empty() && leader.hotkey != Hotkey([0; 32]),
            "set `leader.url` and `leader.hotkey` to the validator to follow"
        );
        require!(leader.read_every > Blocks(0), "`leader.read_every` must be at least 1");
        schedule.validate()
    }

    fn new(rules: Rules) -> Self {
        Self { rules, subnet: None, read_at: None, passed: None, failure: None }
    }

    fn rules(&self) -> &Rules {
        &self.rules
    }

    fn change_rules(&mut self, _: &Chain, rules: Rules) {
        self.rules = rules;
    }

    fn schedule(&self) -> &Schedule {
        &self.rules.schedule
    }

    fn follow(&mut self, chain: &Chain, _: &Change) {
        self.subnet = chain.subnet();
    }

    fn check(&self, _: &Fact) -> Result<(), Unfit> {
        Ok(())
    }

    fn observe(&mut self, chain: &Chain, fact: &Fact) {
        self.read_at = Some(chain.block());
        match fact {
            Fact::Passed(reading) => (self.passed, self.failure) = (Some(reading.clone()), None),
            Fact::Failed(finding) => self.failure = Some(finding.clone()),
        }
    }

    fn check_order(&self, _: &Chain, order: &Never) -> Result<(), Unfit> {
        match *order {}
    }

    fn obey(&mut self, _: &Chain, order: &Never) {
        match *order {}
    }

    fn due(&self, _: &Chain) -> Option<Never> {
        None
    }

    fn apply(&mut self, _: &Chain, verdict: &Never) {
        match *verdict {}
    }

    fn owed(&self, _: &Chain) -> Vec<Owed<Self>> {
        let from = self.read_at.map(|block| block + self.rules.leader.read_every).unwrap_or_default();
        vec![Owed::new(
            format!("read/{from}"),
            from,
            Job::Fetch(Read { leader: self.rules.leader.clone(), subnet: self.subnet }),
        )]
    }

    fn payout(&self, _: &Chain) -> Payout {
        self.passed.as_ref().map(|reading| reading.payout.clone()).unwrap_or_default()
    }

    fn alarms(&self, chain: &Chain) -> Vec<Alarm> {
        let failed = self
            .failure
            .as_ref()
            .map(|finding| Alarm::new("leader/failed", format!("the followed log fails its audit: {finding}")));
        let stale =
            self.passed.as_ref().filter(|reading| chain.block().since(reading.block) > self.rules.leader.stale_after);
        let stale = stale.map(|reading| {
            Alarm::new("leader/stale", format!("the followed log is stale: its pay is that of block {}", reading.block))
        });
        failed.into_iter().chain(stale).collect()
    }

    fn tell(&self, verdict: &Never, _: Names) -> String {
        match *verdict {}
    }

    fn tell_order(&self, order: &Never, _: Names) -> String {
        match *order {}
    }
}

//! The fold: a state, what it accepts, what it decides and what work it owes.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    Alarm, Block, Blocks, Decision, Digest, Event, Observation, Order, Quarantine, Reign, Role, Rulebook, Start, Unfit,
    Waiting,
    chain::{Chain, Change, Header},
    evidence::Seal,
    jobs::{Job, JobKey, Owed, Trouble},
    rulebook::require,
    sending::Sending,
    weights::{Payout, on_chain},
    workers::Roster,
};

const MAX_REASON_BYTES: usize = 1000;
/// Longer than a transaction's era, unless finality is over 47 blocks late.
const SILENCE: Blocks = Blocks(64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct State<R: Rulebook> {
    chain: Chain,
    rulebook: R,
    role: Role,
    sending: Sending,
    troubles: BTreeMap<JobKey, Trouble>,
    coming_rules: Option<(Start, R::Rules)>,
    is_burning: bool,
    quarantines: BTreeSet<Quarantine>,
    /// Evidence that the rules have released, and the export does not yet have.
    unpublished: BTreeSet<Seal>,
    /// After a restore, a transaction that the log does not know of may be live until this block.
    silent_until: Option<Block>,
    orders: usize,
    roster: Roster,
}

impl<R: Rulebook> State<R> {
    pub fn new(rules: R::Rules) -> Self {
        Self {
            chain: Chain::default(),
            rulebook: R::new(rules),
            role: Role::default(),
            sending: Sending::default(),
            troubles: BTreeMap::new(),
            coming_rules: None,
            is_burning: false,
            quarantines: BTreeSet::new(),
            unpublished: BTreeSet::new(),
            silent_until: None,
            orders: 0,
            roster: Roster::default(),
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

    /// The reigns that have not ended.
    pub fn kings(&self) -> impl DoubleEndedIterator<Item = Reign> {
        self.rulebook.reigns().into_iter().filter(|reign| reign.to_block.is_none())
    }

    pub fn queue(&self) -> Vec<Waiting> {
        self.rulebook.queue(&self.chain)
    }

    pub fn role(&self) -> Role {
        self.role
    }

    pub fn sending(&self) -> &Sending {
        &self.sending
    }

    /// A change of rules that is recorded and does not yet apply, with its start.
    pub fn coming_rules(&self) -> Option<&(Start, R::Rules)> {
        self.coming_rules.as_ref()
    }

    pub fn is_burning(&self) -> bool {
        self.is_burning
    }

    pub fn unpublished(&self) -> &BTreeSet<Seal> {
        &self.unpublished
    }

    /// How many orders the operator has given.
    pub fn orders(&self) -> usize {
        self.orders
    }

    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    pub(crate) fn trouble(&self, key: &JobKey) -> Option<&Trouble> {
        self.troubles.get(key)
    }

    pub fn payout(&self) -> Payout {
        if self.is_burning { Payout { burn: 1.0, ..Payout::default() } } else { self.rulebook.payout(&self.chain) }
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
        let last = self.chain.block();
        match observation {
            Observation::Block { header, .. } => {
                let (number, wake) = (header.number, self.wakes_at());
                if self.chain.head().is_some() {
                    require!(number > last, "block {number} does not come after block {last}");
                    require!(number <= wake, "block {wake}, at which a decision fell due, is left out");
                }
            }
            Observation::Resumed { head } => {
                require!(*head >= last, "the chain is at block {head}, behind the log's block {last}");
            }
            Observation::Configured(_)
            | Observation::Restored { .. }
            | Observation::Worked { .. }
            | Observation::Outvoted(_) => {}
            Observation::Ordered { order, reason } => {
                require!(
                    !reason.trim().is_empty() && reason.len() <= MAX_REASON_BYTES,
                    "an order needs a reason, of at most {MAX_REASON_BYTES} bytes"
                );
                self.check_order(order)?;
            }
            Observation::Reported(fact) => {
                require!(self.is_evaluating(), "evaluation is paused, or has not begun");
                self.rulebook.check(fact)?;
            }
            Observation::JobFailed { key, .. } => {
                require!(self.owed().iter().any(|owed| owed.key == *key), "the job {key} is not owed");
            }
            Observation::Signed { chosen_at, .. } | Observation::Postponed { chosen_at, .. } => {
                require!(self.may_send(), "nothing is signed in shadow mode, or before the chain is caught up");
                self.sending.check_signing(*chosen_at)?;
            }
            Observation::Committing(_) => {
                require!(
                    self.anchor_due_at().is_some_and(|from| from <= last) || self.announcement().is_some(),
                    "no commitment is due"
                );
            }
            Observation::Published(publication) => {
                require!(
                    publication.seals.iter().all(|seal| self.unpublished.contains(seal)),
                    "that evidence is not due for release"
                );
            }
            Observation::Sent(hash) => {
                let live = self.sending.live.as_ref().map(|live| live.transaction.hash());
                require!(live == Some(*hash), "the transaction {hash} is not live");
            }
        }
        Ok(())
    }

    fn check_order(&self, order: &Order<R>) -> Result<(), Unfit> {
        let last = self.chain.block();
        match order {
            Order::ChangeRules { from, rules } => {
                let is_ahead = match *from {
                    Start::Block(block) => block >= last,
                    Start::Time(time) => time >= self.chain.time(),
                };
                require!(is_ahead, "rules cannot change from {from}, since block {last} has passed");
                R::validate(rules)?;
                self.rulebook.check_change(rules)?;
            }
            Order::Pause => {
                require!(!self.chain.is_paused(), "evaluation is already paused");
            }
            Order::Resume => {
                require!(self.chain.is_paused(), "evaluation is not paused");
            }
            Order::Burn(burn) => {
                let already = if *burn { "everything is already being burned" } else { "no burn is being forced" };
                require!(*burn != self.is_burning, "{already}");
            }
            Order::Retry => {
                require!(self.owed().iter().any(|owed| owed.trouble.is_some()), "no job is failing");
            }
            Order::Quarantine(Quarantine { block, .. }) => {
                require!(*block > last, "block {block} has already been decided on");
            }
            Order::SetAside(worker, is_set_aside) => {
                let already = if *is_set_aside { "is already" } else { "is not" };
                require!(*is_set_aside != self.roster.is_set_aside(worker), "that worker {already} set aside");
            }
            Order::Rulebook(order) => self.rulebook.check_order(&self.chain, order)?,
        }
        Ok(())
    }

    /// The next decision that the rules call for.
    pub fn due(&self) -> Option<Decision<R>> {
        if self.coming_rules.as_ref().is_some_and(|(from, _)| self.chain.has_reached(*from)) {
            return Some(Decision::RulesChanged);
        }
        if let Some(verdict) = self.rulebook.due(&self.chain) {
            return Some(Decision::Ruled(verdict));
        }
        let attempts = self.rulebook.schedule().attempts;
        if let Some((key, _)) =
            self.troubles.iter().find(|(_, trouble)| trouble.failures >= attempts && !trouble.parked)
        {
            return Some(Decision::Parked(key.clone()));
        }
        if let Some(loss) = self.sending.due_loss(&self.chain) {
            return Some(Decision::Lost(loss));
        }
        let is_time = self.chain.is_caught_up() && self.chain.block() >= self.weights_due_at();
        let payout = is_time.then(|| self.payout()).filter(|payout| *payout != Payout::default())?;
        Some(payout.resolve(&self.chain).map_or_else(Decision::WeightsWithheld, Decision::WeightsChosen))
    }

    fn anchor_due_at(&self) -> Option<Block> {
        let is_registered = self.role.validator.is_some_and(|hotkey| self.chain.uid(&hotkey).is_some());
        let may_anchor = R::MAY_ANCHOR && self.role.anchors && is_registered && self.may_send();
        self.sending.anchor_due_at(self.rulebook.schedule()).filter(|_| may_anchor)
    }

    fn announcement(&self) -> Option<String> {
        self.rulebook.announcement().filter(|_| self.may_send() && self.sending.live.is_none())
    }

    fn weights_due_at(&self) -> Block {
        self.sending.weights_due_at(&self.chain, self.rulebook.schedule(), self.rulebook.weights_urged_at())
    }

    /// Before the first block nobody is registered, and a verdict would treat them all as gone.
    fn is_evaluating(&self) -> bool {
        self.chain.head().is_some() && !self.chain.is_paused()
    }

    fn may_send(&self) -> bool {
        self.chain.is_caught_up() && !self.role.shadow && !self.chain.is_dissolved() && !self.is_silent()
    }

    /// Whether the node sends nothing because it has just been restored.
    pub fn is_silent(&self) -> bool {
        self.silent_until.is_some_and(|until| self.chain.block() < until)
    }

    /// The next block that must be logged even if nothing happens in it.
    pub fn wakes_at(&self) -> Block {
        let weights = if self.chain.is_caught_up() { self.weights_due_at() } else { self.chain.caught_up_at() };
        let others = [
            self.rulebook.deadline().and_then(|deadline| self.chain.block_at(deadline)),
            self.rulebook.routine().and_then(|routine| self.chain.block_at(routine)),
            self.sending.expires_at(),
            self.silent_until.filter(|_| self.is_silent()),
            self.coming_rules.as_ref().map(|(from, _)| self.chain.block_by(*from)),
            self.rulebook.appointment(&self.chain).map(|time| self.chain.block_by(Start::Time(time))),
        ];
        others.into_iter().flatten().fold(weights, Block::min).max(self.chain.block() + Blocks(1))
    }

    /// Whether the log can leave out a block in which nothing concerns the subnet.
    pub fn can_skip(&self, header: &Header) -> bool {
        self.chain.head().is_some_and(|head| head.epoch == header.epoch) && header.number < self.wakes_at()
    }

    /// Folds in a recorded event, right or wrong.
    pub fn apply(&mut self, event: &Event<R>) {
        match event {
            Event::Genesis { .. } => {}
            Event::Observed(observation) => self.observe(observation),
            Event::Decided(decision) => self.enact(decision),
        }
    }

    fn enact(&mut self, decision: &Decision<R>) {
        let now = self.chain.block();
        match decision {
            Decision::Ruled(verdict) => self.rulebook.apply(&self.chain, verdict),
            Decision::RulesChanged => {
                self.coming_rules
                    .take()
                    .into_iter()
                    .for_each(|(_, rules)| self.rulebook.change_rules(&self.chain, rules));
            }
            Decision::Parked(key) => {
                if let Some(trouble) = self.troubles.get_mut(key) {
                    trouble.parked = true;
                    trouble.retry_at = now + self.rulebook.schedule().parked_for;
                }
            }
            Decision::WeightsChosen(row) => {
                self.sending.weigh(now, Ok(row.clone()));
                self.forget_ended_jobs();
            }
            Decision::WeightsWithheld(reason) => {
                self.sending.weigh(now, Err(*reason));
                self.forget_ended_jobs();
            }
            Decision::Lost(loss) => self.sending.lose(&self.chain, self.rulebook.schedule(), loss),
        }
    }

    fn observe(&mut self, observation: &Observation<R>) {
        self.unpublished.extend(self.rulebook.releases(observation));
        match observation {
            Observation::Block { header, changes } => {
                self.chain.advance(*header);
                changes.iter().for_each(|change| self.follow(change));
                self.quarantines.retain(|quarantine| quarantine.block > header.number);
            }
            Observation::Resumed { head } => {
                self.chain.resume(*head);
                self.silent_until = self.silent_until.map(|until| until.min(*head + SILENCE));
                self.rulebook.resume(&self.chain);
                // Operators restart after mending things, so every job gets a fresh start.
                self.troubles.clear();
                self.sending.resume(self.chain.block());
            }
            Observation::Restored { .. } => {
                // The silence is counted from the chain's head, which is not known until the node resumes.
                self.silent_until = Some(Block(u64::MAX));
                self.sending.anchor_again();
            }
            Observation::Configured(role) => {
                self.role = *role;
                self.rulebook.configure(*role);
                self.sending.weigh_again();
            }
            Observation::Ordered { order, .. } => self.obey(order),
            Observation::Reported(fact) => self.rulebook.observe(&self.chain, fact),
            Observation::JobFailed { key, reason } => {
                self.rulebook.excuse(&self.chain, key);
                let trouble = self.troubles.entry(key.clone()).or_default();
                *trouble = Trouble {
                    failures: trouble.failures.saturating_add(1),
                    reason: reason.clone(),
                    retry_at: self.chain.block() + self.rulebook.schedule().retry_after,
                    parked: false,
                };
            }
            Observation::Signed { chosen_at, transaction } => self.sending.sign(*chosen_at, transaction.clone()),
            Observation::Postponed { postponement, .. } => self.sending.postpone(postponement),
            Observation::Sent(_) => self.sending.mark_sent(),
            Observation::Worked { work, .. } => self.roster.note(self.chain.block(), work),
            Observation::Outvoted(credit) => {
                self.roster.credit(self.chain.block(), credit);
                self.roster.set_aside(credit.key, true);
            }
            Observation::Committing(transaction) => self.sending.commit(self.chain.block(), transaction.clone()),
            Observation::Published(publication) => self.unpublished.retain(|seal| !publication.seals.contains(seal)),
        }
    }

    fn follow(&mut self, change: &Change) {
        self.chain.apply(change);
        self.sending.follow(&self.chain, change);
        let is_hidden = |hotkey| self.quarantines.contains(&Quarantine { block: self.chain.block(), hotkey });
        if !is_hidden(None) && !is_hidden(change.hotkey()) {
            self.rulebook.follow(&self.chain, change);
        }
    }

    fn obey(&mut self, order: &Order<R>) {
        self.orders += 1;
        match order {
            Order::ChangeRules { from, rules } => self.coming_rules = Some((*from, R::Rules::clone(rules))),
            Order::Pause => self.chain.pause(true),
            Order::Resume => self.chain.pause(false),
            Order::Burn(burn) => {
                self.is_burning = *burn;
                self.sending.weigh_again();
            }
            Order::Quarantine(quarantine) => _ = self.quarantines.insert(*quarantine),
            Order::Retry => self.troubles.clear(),
            Order::SetAside(worker, is_set_aside) => self.roster.set_aside(*worker, *is_set_aside),
            Order::Rulebook(order) => {
                let before = self.payout();
                self.rulebook.obey(&self.chain, order);
                if self.payout() != before {
                    self.sending.weigh_again();
                }
            }
        }
    }

    /// Any regular moment would do for this.
    fn forget_ended_jobs(&mut self) {
        if !self.troubles.is_empty() {
            self.troubles = self.owed().into_iter().filter_map(|owed| Some((owed.key, owed.trouble?))).collect();
        }
    }

    /// All outstanding work. Starting and recovering are both just doing this.
    pub fn owed(&self) -> Vec<Owed<R>> {
        let mut jobs = if self.is_evaluating() { self.rulebook.owed(&self.chain) } else { Vec::new() };
        jobs.extend(self.may_send().then(|| self.sending.owed()).flatten());
        jobs.extend(self.anchor_due_at().map(|from| Owed::new(format!("anchor/{from}"), from, Job::Anchor)));
        let announce = |text| Owed::new(format!("announce/{:.16}", Digest::of(&text)), Block(0), Job::Announce(text));
        jobs.extend(self.announcement().map(announce));
        if let Some(first) = self.unpublished.first() {
            jobs.push(Owed::new(
                format!("publish/{first}"),
                Block(0),
                Job::Publish(self.unpublished.iter().cloned().collect()),
            ));
        }
        for owed in &mut jobs {
            owed.trouble = self.troubles.get(&owed.key).cloned();
            owed.from = owed.trouble.as_ref().map_or(owed.from, |trouble| trouble.retry_at.max(owed.from));
        }
        jobs
    }

    /// Whether nothing is left to do but parked jobs and vigils, and the chain pays what the rules say.
    pub fn is_idle(&self) -> bool {
        let applied = self.sending.applied.as_ref().map(|(_, row)| row);
        self.rulebook.deadline().is_none()
            && !self.rulebook.awaits_chain(&self.chain)
            && self.rulebook.announcement().is_none()
            && self.rulebook.appointment(&self.chain).is_none()
            && self.owed().iter().all(|owed| owed.is_parked() || owed.is_vigil)
            && self.payout().resolve(&self.chain).map_or(true, |row| Some(&on_chain(&row)) == applied)
    }

    /// What needs a person, as far as the log shows.
    pub fn alarms(&self) -> Vec<Alarm> {
        let mut alarms = self.rulebook.alarms(&self.chain);
        if self.chain.is_dissolved() {
            alarms.push(Alarm::new("subnet", "the subnet was dissolved; a new one needs a new data directory"));
        }
        alarms.extend(self.sending.alarm(self.role.shadow).map(|text| Alarm::new("weights", text)));
        for Owed { key, trouble, .. } in
            self.owed().into_iter().filter(|owed| owed.is_parked() && !owed.is_at_miners_mercy)
        {
            let reason = trouble.map(|trouble| trouble.reason).unwrap_or_default();
            alarms.push(Alarm::new(format!("parked/{key}"), format!("the job {key} keeps failing: {reason}. See `regnal status`, mend the cause, and run `regnal order retry`")));
        }
        alarms
    }
}

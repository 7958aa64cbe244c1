//! The history that other rules would have made of the same observations.

use std::collections::BTreeMap;

use crate::{
    Block, Decision, Event, Hotkey, Observation, Order, Rulebook, Seconds, Start, State, Unfit,
    chain::Header,
    jobs::{Job, Owed},
    weights::Payout,
};

type Amend<'a, R> = &'a dyn Fn(&<R as Rulebook>::Rules) -> Result<<R as Rulebook>::Rules, Unfit>;

/// May put another verdict in place of one that is due, or say what it lacks to judge that.
pub type Review<'a, R> = &'a dyn Fn(&State<R>, <R as Rulebook>::Verdict) -> Result<<R as Rulebook>::Verdict, String>;

/// Is shown a log's events in order.
pub struct WhatIf<'a, R: Rulebook> {
    amend: Amend<'a, R>,
    pub review: Option<Review<'a, R>>,
    pub real: Timeline<R>,
    pub other: Timeline<R>,
    /// What the other history needs, and is not to be had. Both stop there.
    pub lacks: Option<String>,
    /// Whether anything but time has happened since the two were compared.
    has_news: bool,
}

pub struct Timeline<R: Rulebook> {
    pub state: State<R>,
    /// Each share, times the blocks for which it was due.
    earned: BTreeMap<Hotkey, f64>,
    blocks: u64,
}

impl<R: Rulebook> Timeline<R> {
    fn new(rules: R::Rules) -> Self {
        Self { state: State::new(rules), earned: BTreeMap::new(), blocks: 0 }
    }

    fn pay_until(&mut self, block: Block) {
        let blocks = self.state.chain().head().map_or(0, |head| block.since(head.number).0);
        self.blocks = self.blocks.saturating_add(blocks);
        for (hotkey, share) in self.state.payout().shares {
            *self.earned.entry(hotkey).or_default() += share * blocks as f64;
        }
    }

    /// Averaged over all blocks so far.
    pub fn mean_payout(&self) -> Payout {
        let blocks = self.blocks.max(1) as f64;
        let shares: BTreeMap<_, _> = self.earned.iter().map(|(hotkey, earned)| (*hotkey, earned / blocks)).collect();
        Payout { burn: 1.0 - shares.values().sum::<f64>(), shares }
    }
}

impl<'a, R: Rulebook> WhatIf<'a, R> {
    /// `amend` changes the first rules, and any that were ordered later.
    pub fn new(rules: &R::Rules, amend: Amend<'a, R>) -> Result<Self, Unfit> {
        let (real, other) = (Timeline::new(rules.clone()), Timeline::new(amend(rules)?));
        Ok(Self { amend, review: None, real, other, lacks: None, has_news: false })
    }

    pub fn see(&mut self, event: &Event<R>) -> Result<(), Unfit> {
        if let Event::Observed(observation) = event {
            self.compare();
            if self.lacks.is_none() {
                self.observe(observation)?;
            }
        }
        if self.lacks.is_none() {
            if let Event::Observed(Observation::Block { header, .. }) = event {
                self.real.pay_until(header.number);
            }
            self.has_news |= matches!(event, Event::Decided(Decision::Ruled(_)));
            self.real.state.apply(event);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Self {
        self.compare();
        self
    }

    fn observe(&mut self, observation: &Observation<R>) -> Result<(), Unfit> {
        match observation {
            Observation::Block { header, .. } => {
                // The log leaves out quiet blocks, in which another deadline may have fallen.
                while let Some(number) = self.other_deadline().filter(|block| *block < header.number) {
                    let last = self.other.state.chain().head().copied().unwrap_or(*header);
                    let unix_ms = last
                        .unix_ms
                        .saturating_add(number.since(last.number).0.saturating_mul(Seconds::BLOCK.0 * 1000));
                    let unix_ms = unix_ms.min(header.unix_ms);
                    self.decide(Observation::Block { header: Header { number, unix_ms, ..last }, changes: Vec::new() });
                }
                self.decide(observation.clone());
            }
            Observation::Ordered { order: Order::ChangeRules { from, rules }, reason } => {
                let order = Order::ChangeRules { from: *from, rules: (self.amend)(rules)?.into() };
                self.decide(Observation::ordered(order, reason));
            }
            Observation::Reported(_)
            | Observation::Ordered { .. }
            | Observation::JobFailed { .. }
            | Observation::Configured(_)
            | Observation::Resumed { .. } => {
                self.has_news = true;
                self.decide(observation.clone());
            }
            // Sending and publishing change no verdict.
            _ => {}
        }
        Ok(())
    }

    fn other_deadline(&self) -> Option<Block> {
        let state = &self.other.state;
        let (rulebook, chain) = (state.rulebook(), state.chain());
        let deadline = rulebook
            .deadline()
            .into_iter()
            .chain(rulebook.routine())
            .min()
            .and_then(|deadline| chain.block_at(deadline));
        let appointment = rulebook.appointment(chain).map(|time| chain.block_by(Start::Time(time)));
        deadline.into_iter().chain(appointment).filter(|block| *block > chain.block() && self.lacks.is_none()).min()
    }

    /// What the other history has no use for is left out of it.
    fn decide(&mut self, observation: Observation<R>) {
        if self.lacks.is_some() {
            return;
        } else if let Observation::Block { header, .. } = &observation {
            self.other.pay_until(header.number);
        } else if self.other.state.check(&observation).is_err() {
            return;
        }
        let state = &mut self.other.state;
        state.apply(&Event::Observed(observation));
        while let Some(mut decision) = state.due() {
            if let (Decision::Ruled(verdict), Some(review)) = (&mut decision, self.review) {
                match review(state, verdict.clone()) {
                    Ok(reviewed) => *verdict = reviewed,
                    Err(lack) => return self.lacks = Some(lack),
                }
            }
            self.has_news |= matches!(decision, Decision::Ruled(_));
            state.apply(&Event::Decided(decision));
        }
    }

    fn compare(&mut self) {
        if std::mem::take(&mut self.has_news) && self.lacks.is_none() {
            let real = self.real.state.rulebook().owed(self.real.state.chain());
            // A run's limits may differ, since the rules judge its result. A draw may not.
            let is_done = |owed: &Owed<R>| {
                real.iter()
                    .any(|real| real.key == owed.key && (matches!(owed.job, Job::Run(_)) || real.job == owed.job))
            };
            self.lacks = self
                .other
                .state
                .rulebook()
                .owed(self.other.state.chain())
                .into_iter()
                .find(|owed| !owed.is_vigil && !is_done(owed))
                .map(|owed| format!("the job {}, which was never done as it would have been", owed.key));
        }
    }
}

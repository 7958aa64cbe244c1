//! What must hold whatever the faults. These see the log, the chain's record and what was true, and
//! nothing of how the history was driven.

use std::sync::Arc;

use regnal_events::{
    Block, Decision, Event, Observation, State,
    audit::Auditor,
    chain::Change,
    codec,
    sending::Transaction,
    weights::{Weight, on_chain},
};
use regnal_storage::{Checkpoint, Log, roots_at};
use serde::Serialize;

use crate::{
    Totals,
    chain::Chain,
    disk::Disk,
    game::{Bearing, Game},
    script::Script,
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Checker {
    ReplayEqualsLive,
    NothingIsLost,
    AuditPasses,
    /// And every commitment gets its verdict.
    OurFaultCostsNoMiner,
    WeightsAreValid,
    /// At most one transaction is alive, and the log had it first.
    OneTransaction,
    QueueDrains,
    /// Where only commitments happen, the kings are those of a run with no faults.
    SameCrown,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Violation {
    pub checker: Checker,
    pub detail: String,
}

pub struct Checks<G: Game> {
    pub totals: Totals,
    violations: Vec<Violation>,
    /// The last commit that succeeded, and the state then.
    acknowledged: Option<(Checkpoint, Arc<State<G>>)>,
    /// The state after a later commit that failed, and may have landed.
    in_doubt: Option<Arc<State<G>>>,
    /// Each transaction that went out, with how many events had then been acknowledged.
    sent: Vec<(Transaction, u64)>,
    /// Every checkpoint that was the latest acknowledged when the node died.
    promises: Vec<Checkpoint>,
    /// The blocks whose commitments have had their last word.
    judged: Vec<Block>,
}

impl<G: Game> Checks<G> {
    pub fn new() -> Self {
        let (totals, violations, acknowledged, in_doubt, sent, promises, judged) = Default::default();
        Self { totals, violations, acknowledged, in_doubt, sent, promises, judged }
    }

    pub fn violate(&mut self, checker: Checker, detail: String) {
        if self.violations.iter().all(|violation| violation.checker != checker) {
            self.violations.push(Violation { checker, detail });
        }
    }

    fn require(&mut self, holds: bool, checker: Checker, detail: impl FnOnce() -> String) {
        if !holds {
            self.violate(checker, detail());
        }
    }

    pub fn committed(&mut self, checkpoint: Option<&Checkpoint>, state: &Arc<State<G>>) {
        match checkpoint {
            Some(checkpoint) => (self.acknowledged, self.in_doubt) = (Some((*checkpoint, state.clone())), None),
            None => self.in_doubt = Some(state.clone()),
        }
    }

    pub fn restarted(&mut self, log: &Log<Disk>, state: Option<&State<G>>) {
        let found = log.source().checkpoint();
        let is_acknowledged =
            self.acknowledged.as_ref().map(|(checkpoint, _)| checkpoint.size).unwrap_or(0) >= found.size;
        let live =
            if is_acknowledged { self.acknowledged.as_ref().map(|(_, state)| state) } else { self.in_doubt.as_ref() };
        let is_same = live.map(|live| &**live) == state;
        self.require(is_same, Checker::ReplayEqualsLive, || {
            format!("a restart at {} events gives another state", found.size)
        });
        self.promises.extend(self.acknowledged.as_ref().map(|(checkpoint, _)| *checkpoint));
        self.acknowledged = state.map(|state| (found, Arc::new(state.clone())));
    }

    pub fn sent(&mut self, transaction: &Transaction, has_twin: bool) {
        self.require(!has_twin, Checker::OneTransaction, || "a transaction was sent while another was alive".into());
        self.sent.push((transaction.clone(), self.acknowledged.as_ref().map_or(0, |(checkpoint, _)| checkpoint.size)));
    }

    pub fn conclude(
        mut self,
        disk: &Disk,
        chain: &Chain,
        script: &Script,
        live: Option<&State<G>>,
    ) -> (Totals, Vec<Violation>) {
        let roots = roots_at(disk, &self.promises.iter().map(|promise| promise.size).collect()).unwrap_or_default();
        let broken = self.promises.iter().find(|promise| roots.get(&promise.size) != Some(&promise.root)).copied();
        self.require(broken.is_none(), Checker::NothingIsLost, || format!("the log no longer has {broken:?}"));

        let batches = std::mem::take(&mut disk.platter().batches);
        let log: Vec<Event<G>> = batches
            .iter()
            .flat_map(|(_, batch, _)| batch.iter())
            .filter_map(|bytes| codec::decode(bytes).ok())
            .collect();
        let Some(mut auditor) = log.first().and_then(|genesis| Auditor::new(genesis.clone()).ok()) else {
            return (self.totals, self.violations);
        };
        let mut chosen = Vec::new();
        for event in &log[1..] {
            self.judge(auditor.state(), event, chain, script);
            if let Event::Decided(Decision::WeightsChosen(row)) = event {
                self.check_row(row, chain, auditor.state());
                chosen.push(on_chain(row));
            }
            auditor.check(event);
        }
        let conclusion = auditor.finish();
        let finding = conclusion.findings.first();
        self.require(finding.is_none(), Checker::AuditPasses, || format!("{finding:?}"));
        self.require(live.is_none_or(|live| *live == conclusion.state), Checker::ReplayEqualsLive, || {
            "the whole log gives another state".into()
        });

        let mut applied = chain.blocks.iter().flat_map(|(_, changes)| changes);
        let stray = applied.find(|change| matches!(change, Change::WeightsApplied(row) if !chosen.contains(row)));
        self.require(stray.is_none(), Checker::WeightsAreValid, || {
            format!("the chain got {stray:?}, which was never chosen")
        });
        let logged_at = |sent: &Transaction| {
            log.iter().position(|event| matches!(event, Event::Observed(Observation::Signed { transaction, .. } | Observation::Committing(transaction)) if transaction == sent))
        };
        let are_logged =
            self.sent.iter().all(|(sent, events)| logged_at(sent).is_some_and(|index| (index as u64) < *events));
        self.require(are_logged, Checker::OneTransaction, || "a transaction was sent before the log had it".into());

        self.check_every_commitment_is_judged(chain);
        if let Some(due) = G::kings_without_faults(chain, script).filter(|_| script.is_calm) {
            let kings: Vec<_> =
                conclusion.state.rulebook().reigns().into_iter().map(|reign| (reign.hotkey, reign.model)).collect();
            self.require(kings == due, Checker::SameCrown, || format!("the kings are {kings:?}, and not {due:?}"));
        }
        self.totals.events = log.len() as u64;
        (self.totals, self.violations)
    }

    /// A verdict against a miner must be true of its model.
    fn judge(&mut self, state: &State<G>, event: &Event<G>, chain: &Chain, script: &Script) {
        self.totals.failed_jobs += u64::from(matches!(event, Event::Observed(Observation::JobFailed { .. })));
        self.totals.lost_transactions += u64::from(matches!(event, Event::Decided(Decision::Lost(_))));
        let Event::Decided(Decision::Ruled(verdict)) = event else { return };
        let Bearing { committed_at, is_crowning, is_last_word } = G::bearing(state, verdict);
        self.judged.extend(committed_at.iter().filter(|_| is_last_word));
        self.totals.crownings += u64::from(is_crowning);
        let concerned = chain.commitments.iter().filter(|(block, ..)| committed_at.contains(block));
        let natures =
            concerned.map(|(.., model)| Some(script.models[*model])).chain(committed_at.is_empty().then_some(None));
        for nature in natures {
            let is_fair = G::is_fair(state, verdict, nature, script);
            self.require(is_fair, Checker::OurFaultCostsNoMiner, || {
                format!("{verdict:?}, of a model that is {nature:?}")
            });
        }
    }

    fn check_every_commitment_is_judged(&mut self, chain: &Chain) {
        let ignored = chain.commitments.iter().find(|(block, ..)| !self.judged.contains(block));
        self.require(ignored.is_none(), Checker::OurFaultCostsNoMiner, || {
            format!("the commitment {ignored:?} got no verdict")
        });
    }

    fn check_row(&mut self, row: &[Weight], chain: &Chain, state: &State<G>) {
        let neurons = &chain.metagraphs[state.chain().block().0 as usize];
        let is_valid = row.is_sorted_by(|a, b| a.uid < b.uid)
            && row.iter().map(|weight| weight.value).max() == Some(u16::MAX)
            && (row.iter().map(|weight| weight.share).sum::<f64>() - 1.0).abs() < 1e-9
            && row.iter().all(|weight| neurons.get(usize::from(weight.uid.0)) == Some(&weight.hotkey))
            && row.iter().all(|weight| weight.hotkey == neurons[0] || G::may_be_paid(state, chain, weight.hotkey));
        self.require(is_valid, Checker::WeightsAreValid, || format!("{row:?}"));
    }
}

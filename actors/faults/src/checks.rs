//! What must hold whatever the faults. These see the log, the chain's record and what was true, and
//! nothing of how the history was driven.

use std::{collections::BTreeMap, sync::Arc};

use regnal_events::{
    Block, Decision, Event, Hotkey, Observation, Rulebook, State,
    audit::Auditor,
    chain::Change,
    codec,
    gas::{Deposal, Gas, Refusal, Submission, Verdict},
    sending::Transaction,
    weights::{Weight, on_chain},
};
use regnal_storage::{Checkpoint, Log, roots_at};
use serde::Serialize;

use crate::{
    Totals,
    chain::Chain,
    disk::Disk,
    script::{Nature, Script, rules},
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

#[derive(Default)]
pub struct Checks {
    pub totals: Totals,
    violations: Vec<Violation>,
    /// The last commit that succeeded, and the state then.
    acknowledged: Option<(Checkpoint, Arc<State<Gas>>)>,
    /// The state after a later commit that failed, and may have landed.
    in_doubt: Option<Arc<State<Gas>>>,
    /// Each transaction that went out, with how many events had then been acknowledged.
    sent: Vec<(Transaction, u64)>,
    /// Every checkpoint that was the latest acknowledged when the node died.
    promises: Vec<Checkpoint>,
}

impl Checks {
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

    pub fn committed(&mut self, checkpoint: Option<&Checkpoint>, state: &Arc<State<Gas>>) {
        match checkpoint {
            Some(checkpoint) => (self.acknowledged, self.in_doubt) = (Some((*checkpoint, state.clone())), None),
            None => self.in_doubt = Some(state.clone()),
        }
    }

    pub fn restarted(&mut self, log: &Log<Disk>, state: Option<&State<Gas>>) {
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
        live: Option<&State<Gas>>,
    ) -> (Totals, Vec<Violation>) {
        let roots = roots_at(disk, &self.promises.iter().map(|promise| promise.size).collect()).unwrap_or_default();
        let broken = self.promises.iter().find(|promise| roots.get(&promise.size) != Some(&promise.root)).copied();
        self.require(broken.is_none(), Checker::NothingIsLost, || format!("the log no longer has {broken:?}"));

        let batches = std::mem::take(&mut disk.platter().batches);
        let log: Vec<Event<Gas>> = batches
            .iter()
            .flat_map(|(_, batch, _)| batch.iter())
            .filter_map(|bytes| codec::decode(bytes).ok())
            .collect();
        let Some(mut auditor) = log.first().and_then(|genesis| Auditor::new(genesis.clone()).ok()) else {
            return (self.totals, self.violations);
        };
        let mut chosen = Vec::new();
        for event in &log[1..] {
            let block = auditor.state().chain().block();
            self.judge(event, chain, script);
            if let Event::Decided(Decision::WeightsChosen(row)) = event {
                self.check_row(row, &chain.metagraphs[block.0 as usize], auditor.state());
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
            log.iter().position(|event| matches!(event, Event::Observed(Observation::Signed { transaction, .. } | Observation::Anchoring(transaction)) if transaction == sent))
        };
        let are_logged =
            self.sent.iter().all(|(sent, events)| logged_at(sent).is_some_and(|index| (index as u64) < *events));
        self.require(are_logged, Checker::OneTransaction, || "a transaction was sent before the log had it".into());

        self.check_every_commitment_is_judged(&log, chain);
        if script.is_calm {
            let kings: Vec<_> =
                conclusion.state.rulebook().reigns().into_iter().map(|reign| (reign.hotkey, reign.model)).collect();
            let due = kings_without_faults(chain, script);
            self.require(kings == due, Checker::SameCrown, || format!("the kings are {kings:?}, and not {due:?}"));
        }
        self.totals.events = log.len() as u64;
        (self.totals, self.violations)
    }

    /// A verdict against a miner must be true of its model.
    fn judge(&mut self, event: &Event<Gas>, chain: &Chain, script: &Script) {
        self.totals.failed_jobs += u64::from(matches!(event, Event::Observed(Observation::JobFailed { .. })));
        self.totals.lost_transactions += u64::from(matches!(event, Event::Decided(Decision::Lost(_))));
        let Event::Decided(Decision::Ruled(verdict)) = event else { return };
        self.totals.crownings += u64::from(matches!(verdict, Verdict::Crowned { .. }));
        let model = |submission: Submission| chain.commitments.iter().find(|(block, ..)| *block == submission.block);
        let nature = verdict.submission().and_then(model).map(|(.., model)| script.models[*model]);
        let is_fair = match verdict {
            Verdict::Refused { refusal: Refusal::Missing(_), .. } => nature == Some(Nature::Missing),
            Verdict::Refused { refusal: Refusal::Broken(_), .. } => nature == Some(Nature::Broken),
            Verdict::ExamFailed { .. } => nature == Some(Nature::FailsExam),
            Verdict::RunFailed { .. } => nature == Some(Nature::GivesNan),
            Verdict::Scored { score, .. } => {
                matches!(nature, Some(Nature::Sound(truth)) if (truth - score).abs() < 1e-9)
            }
            Verdict::Refused { refusal: Refusal::HashMismatch, .. }
            | Verdict::Deposed { deposal: Deposal::RunFailed(_) | Deposal::OutOfTime, .. } => false,
            _ => true,
        };
        self.require(is_fair, Checker::OurFaultCostsNoMiner, || format!("{verdict:?}, of a model that is {nature:?}"));
    }

    fn check_every_commitment_is_judged(&mut self, log: &[Event<Gas>], chain: &Chain) {
        let last_word = |event: &Event<Gas>| match event {
            Event::Decided(Decision::Ruled(
                verdict @ (Verdict::Refused { .. }
                | Verdict::ExamFailed { .. }
                | Verdict::RunFailed { .. }
                | Verdict::Crowned { .. }
                | Verdict::FellShort { .. }
                | Verdict::Rescored { .. }),
            )) => verdict.submission().map(|submission| submission.block),
            _ => None,
        };
        let judged: Vec<Block> = log.iter().filter_map(last_word).collect();
        let ignored = chain.commitments.iter().find(|(block, ..)| !judged.contains(block));
        self.require(ignored.is_none(), Checker::OurFaultCostsNoMiner, || {
            format!("the commitment {ignored:?} got no verdict")
        });
    }

    fn check_row(&mut self, row: &[Weight], neurons: &[Hotkey], state: &State<Gas>) {
        let reigns = state.rulebook().reigns();
        let has_reigned = |hotkey| {
            reigns.iter().any(|reign| !reign.voided && state.chain().heir(reign.hotkey, reign.from_block) == hotkey)
        };
        let is_valid = row.is_sorted_by(|a, b| a.uid < b.uid)
            && row.iter().map(|weight| weight.value).max() == Some(u16::MAX)
            && (row.iter().map(|weight| weight.share).sum::<f64>() - 1.0).abs() < 1e-9
            && row.iter().all(|weight| neurons.get(usize::from(weight.uid.0)) == Some(&weight.hotkey))
            && row.iter().all(|weight| weight.hotkey == neurons[0] || has_reigned(weight.hotkey));
        self.require(is_valid, Checker::WeightsAreValid, || format!("{row:?}"));
    }
}

/// The published rules, for one benchmark version, with each commitment judged before the next.
fn kings_without_faults(chain: &Chain, script: &Script) -> Vec<(Hotkey, String)> {
    let (mut owners, mut used, mut kings, mut bar) = (BTreeMap::new(), Vec::new(), Vec::new(), f64::MIN);
    for &(_, miner, model) in &chain.commitments {
        let is_owner = *owners.entry(model).or_insert(miner) == miner;
        if let (Nature::Sound(score), true) = (script.models[model], is_owner && !used.contains(&miner)) {
            used.push(miner);
            if score >= bar + rules().crown.margin {
                kings.push((miner, model.to_string()));
                bar = score;
            }
        }
    }
    kings
}

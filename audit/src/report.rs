//! What an audit found, and what it could not look at.

use regnal_events::{
    Block, Digest, Hotkey,
    audit::{Finding, MAX_FINDINGS, Note},
    chain::Subnet,
};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Depth {
    Integrity,
    Decisions,
    Observations,
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub ok: bool,
    pub events: u64,
    pub root: Option<Digest>,
    pub origin: Option<String>,
    /// Who vouches for the key that signed the checkpoint.
    pub hotkey: Option<Hotkey>,
    /// `None` for a simulation.
    pub subnet: Option<Subnet>,
    /// Whether the node ends as a shadow, which sets no weights.
    pub shadow: bool,
    pub last_block: Option<Block>,
    /// The depths that were reached.
    pub checked: Vec<Depth>,
    pub counts: Counts,
    /// Of all recorded outputs, those whose measurements were made again from evidence.
    pub recomputed_share: Option<f64>,
    pub chain: Option<ChainCheck>,
    pub reruns: Vec<Rerun>,
    pub not_checked: Vec<String>,
    /// What the rules permit, and a cheat would use.
    pub notes: Vec<Note>,
    pub findings: Vec<Finding>,
}

#[derive(Debug, Default, Serialize)]
pub struct Counts {
    /// Earlier checkpoints that this log extends: remembered, given or anchored on chain.
    pub checkpoints: u64,
    pub decisions: u64,
    /// Files of evidence that were checked against their events.
    pub evidence: u64,
    /// Those that were not at hand.
    pub sealed: u64,
    pub outputs: u64,
    pub outputs_recomputed: u64,
    /// Refusals that were checked against their packages.
    pub refusals: u64,
}

#[derive(Debug, Serialize)]
pub struct ChainCheck {
    pub from_block: Block,
    pub to_block: Block,
    /// Of those, the blocks that this audit read. An earlier one read the rest.
    pub blocks_read: u64,
}

#[derive(Debug, Serialize)]
pub struct Rerun {
    pub event: u64,
    pub run: String,
    /// With the number of samples, it gives the same choice again.
    pub seed: u64,
    pub samples: u64,
    /// The run's samples that could have been chosen, and all of them.
    pub available: u64,
    pub total: u64,
    pub mismatches: u64,
    /// As a share of the logits' range, like the tolerance.
    pub largest_difference: f64,
    pub tolerance: f64,
    /// False outputs on this share of the available samples would be caught 19 times in 20.
    pub detectable_share: f64,
}

impl Report {
    pub fn reach(&mut self, depth: Depth) {
        if !self.checked.contains(&depth) {
            self.checked.push(depth);
        }
    }

    pub(crate) fn close(&mut self) {
        self.findings.sort_by_key(|finding| finding.event);
        self.findings.truncate(MAX_FINDINGS);
        self.ok = self.findings.is_empty();
        self.notes.sort_by_key(|note| note.event);
        let Counts { outputs, outputs_recomputed, sealed, .. } = self.counts;
        self.recomputed_share = (outputs > 0).then(|| outputs_recomputed as f64 / outputs as f64);
        let gaps = [
            (!self.checked.contains(&Depth::Decisions), "that the decisions follow from the observations".into()),
            (sealed > 0, format!("{sealed} files of evidence, which are sealed")),
            (self.chain.is_none(), "that the chain said what the log says; pass --archive".into()),
            (
                self.reruns.is_empty(),
                "that the models gave the recorded outputs, since nothing was rerun; see --rerun".into(),
            ),
        ];
        self.not_checked.extend(gaps.into_iter().filter_map(|(applies, gap)| applies.then_some(gap)));
    }
}

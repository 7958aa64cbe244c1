//! The public description of a frozen benchmark version.

use serde::{Deserialize, Serialize};

use super::{Group, Lane, RunKind};
use crate::{Digest, Unfit, rulebook::require};

/// Ends the name of a dataset's twin, whose samples are those of the robustness pass.
pub const DAMAGED: &str = "+damage";
const MAX_CLASSES: usize = super::MediaType::ALL.len();

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub lane: Lane,
    pub version: u32,
    /// The salted hash of the suite file that it was drawn from.
    pub suite: Digest,
    /// The salted hash of the node's own list of where the samples are, which is never released.
    pub manifest: Digest,
    /// The salted hash of each part's samples and seeds.
    pub parts: Vec<Digest>,
    pub classes: usize,
    pub datasets: Vec<Dataset>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dataset {
    /// In the log, a holdout's name is an alias.
    pub name: String,
    pub group: Group,
    pub label: usize,
    pub exam_samples: u32,
    pub full_samples: u32,
}

impl Dataset {
    pub fn is_damaged(&self) -> bool {
        self.name.ends_with(DAMAGED)
    }

    pub fn samples(&self, kind: RunKind) -> u32 {
        match kind {
            RunKind::Exam => self.exam_samples,
            RunKind::Full | RunKind::Defence => self.full_samples,
        }
    }
}

impl Window {
    pub fn samples(&self, kind: RunKind) -> u64 {
        self.datasets.iter().map(|dataset| u64::from(dataset.samples(kind))).sum()
    }

    pub(super) fn check(&self) -> Result<(), Unfit> {
        require!((2..=MAX_CLASSES).contains(&self.classes), "a lane has 2 to {MAX_CLASSES} classes");
        require!(
            self.datasets.iter().all(|dataset| dataset.label < self.classes),
            "a dataset's label is not one of the lane's classes"
        );
        require!(self.parts.len() == self.parts_in(RunKind::Full), "the window does not commit to each part's samples");
        require!(
            self.datasets
                .iter()
                .all(|dataset| (dataset.group != Group::Holdout && !dataset.is_damaged()) || dataset.exam_samples == 0),
            "an exam has no holdouts, and no robustness pass"
        );
        require!(self.samples(RunKind::Full) > 0, "the suite gives no samples");
        require!(
            self.samples(RunKind::Exam) > 0,
            "the suite gives no samples for the exam; add a dataset that is not a holdout"
        );
        Ok(())
    }
}

//! Every constant of the competition. The `gas` preset gives their values and meanings.

use serde::{Deserialize, Serialize};

use super::{Group, Lane, MediaType};
use crate::{Blocks, Reference, Schedule, Unfit, rulebook::require};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rules {
    pub crown: CrownRules,
    pub split: Split,
    pub exam: ExamRules,
    pub full: FullRules,
    pub score: ScoreRules,
    pub caps: Caps,
    pub image: LaneRules,
    pub video: LaneRules,
    pub audio: LaneRules,
    pub generators: super::generators::Rules,
    pub limits: Limits,
    pub reference: Reference,
    pub schedule: Schedule,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CrownRules {
    pub margin: f64,
    pub ranks: Vec<f64>,
    pub defence_blocks: Blocks,
    pub patience_blocks: Blocks,
    pub version_blocks: Blocks,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Split {
    pub image: f64,
    pub video: f64,
    pub audio: f64,
    pub generator: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExamRules {
    pub accuracy: f64,
    pub samples: usize,
    pub archives_per_dataset: usize,
    pub media_per_archive: usize,
    pub seconds: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FullRules {
    pub seconds: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScoreRules {
    pub composition: Composition,
    pub aug_weight: f64,
}

/// Each group's target share of a score.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Composition {
    pub public: f64,
    pub holdout: f64,
    pub gasstation: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Caps {
    pub regular_min: usize,
    pub regular_max: usize,
    pub station_min: usize,
    pub station_max: usize,
    pub station_factor: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LaneRules {
    pub classes: Vec<MediaType>,
    pub scoring: Scoring,
    pub samples: usize,
    pub aug_per_dataset: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scoring {
    Binary,
    Multiclass,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    pub package_mib: u64,
    pub input_side: usize,
    pub skipped_share: f64,
    pub queue: usize,
    pub claims: usize,
}

/// What the rules say about drawing one lane's samples.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Draw {
    pub lane: Lane,
    pub full: LaneRules,
    pub exam: ExamRules,
    pub caps: Caps,
}

impl Rules {
    pub fn lane(&self, lane: Lane) -> &LaneRules {
        match lane {
            Lane::Image => &self.image,
            Lane::Video => &self.video,
            Lane::Audio => &self.audio,
        }
    }

    pub fn draw(&self, lane: Lane) -> Draw {
        Draw { lane, full: self.lane(lane).clone(), exam: self.exam.clone(), caps: self.caps.clone() }
    }

    pub(super) fn validate(&self) -> Result<(), Unfit> {
        self.schedule.validate()?;
        self.split.validate()?;
        self.generators.validate()?;
        require!(is_partition(&self.crown.ranks), "`crown.ranks` must be non-negative and sum to 1");
        for (key, value) in [
            ("crown.margin", self.crown.margin),
            ("exam.accuracy", self.exam.accuracy),
            ("score.aug_weight", self.score.aug_weight),
            ("limits.skipped_share", self.limits.skipped_share),
        ] {
            require!((0.0..=1.0).contains(&value), "`{key}` must lie between 0 and 1, not {value}");
        }
        let composition = &self.score.composition;
        require!(
            Group::ALL.iter().all(|group| composition.share(*group).is_finite()),
            "`score.composition` must be finite"
        );
        for &lane in Lane::ALL {
            let classes = &self.lane(lane).classes;
            let distinct = classes.iter().enumerate().all(|(index, class)| class.label(classes) == Some(index));
            let sound = distinct && classes.len() >= 2 && classes.first() == Some(&MediaType::Real);
            require!(sound, "`{lane}.classes` must list two or more different classes, with real first");
        }
        Ok(())
    }
}

impl Limits {
    /// For a package that met the limits when it was admitted, since later ones do not reach back.
    pub const NONE: Self =
        Self { package_mib: u64::MAX, input_side: usize::MAX, skipped_share: 1.0, queue: 0, claims: 0 };
}

impl Split {
    pub fn validate(&self) -> Result<(), Unfit> {
        let shares = [self.image, self.video, self.audio, self.generator];
        require!(is_partition(&shares), "the four shares under `split` must be non-negative and sum to 1");
        Ok(())
    }

    pub fn share(&self, lane: Lane) -> f64 {
        match lane {
            Lane::Image => self.image,
            Lane::Video => self.video,
            Lane::Audio => self.audio,
        }
    }
}

impl Composition {
    /// A negative share counts as none.
    pub fn share(&self, group: Group) -> f64 {
        let share = match group {
            Group::Public => self.public,
            Group::Holdout => self.holdout,
            Group::Gasstation => self.gasstation,
        };
        if share < 0.0 { 0.0 } else { share }
    }
}

impl ExamRules {
    pub fn passes(&self, wrong: u64, samples: u64) -> bool {
        samples.saturating_sub(wrong) as f64 / samples as f64 >= self.accuracy
    }

    /// The most wrong answers with which an exam of this size can still be passed.
    pub fn tolerated(&self, samples: u64) -> u64 {
        // The estimate is within one of the answer; `passes` has the last word.
        let estimate = (samples as f64 * (1.0 - self.accuracy)) as u64;
        (0..=samples.min(estimate.saturating_add(1)))
            .rev()
            .take(3)
            .find(|&wrong| self.passes(wrong, samples))
            .unwrap_or(0)
    }
}

fn is_partition(shares: &[f64]) -> bool {
    shares.iter().all(|share| *share >= 0.0) && (shares.iter().sum::<f64>() - 1.0).abs() < 1e-9
}

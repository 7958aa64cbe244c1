//! Every constant of Witness. `config/presets/witness.toml` explains each.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Architecture, Policy, canonical};
use crate::{Arithmetic, Block, Blocks, Digest, Reference, Schedule, Seconds, Unfit, rulebook::require};

const RAO_IN_ALPHA: u64 = 1_000_000_000;
/// The judge of generated clips, which is no model.
pub const OFFLINE_JUDGE: &str = "offline";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rules {
    pub windows: Windows,
    pub crown: Crown,
    pub clips: Clips,
    pub run: Running,
    pub score: Scoring,
    pub judge: Judge,
    pub prompts: Arc<Prompts>,
    pub attempts: Attempts,
    pub reference: Reference,
    pub schedule: Schedule,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Windows {
    pub activation_block: Block,
    /// 0 stands for the epoch of that block.
    pub activation_epoch: u64,
    pub epochs: u64,
    pub resets: Vec<u32>,
    pub policies: Vec<Era>,
}

/// A policy that others have published.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Era {
    pub from_window: u32,
    pub prefix: Policy,
    pub king_share: f64,
    /// Empty if its scores are made in a way that this rulebook lacks.
    pub judge: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Crown {
    pub margin: f64,
    pub floor: f64,
    pub quorum: f64,
    pub quorum_windows: u32,
    pub skips_consumed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Clips {
    pub videos: usize,
    pub per_video: usize,
    pub least_seconds: u32,
    pub most_seconds: u32,
    pub width: u32,
    pub height: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Running {
    pub precision: Arithmetic,
    pub fps: u32,
    pub least_pixels: u32,
    pub most_pixels: u32,
    pub new_tokens: usize,
    pub load_seconds: Seconds,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scoring {
    pub deadline_seconds: f64,
    pub deadline_factor: f64,
    pub time_weight: f64,
    pub control: f64,
    pub futility_after: usize,
    pub futility_odds: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Judge {
    pub model: String,
    pub effort: String,
    pub reviews: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prompts {
    pub model: String,
    pub labeller: String,
    pub judge: String,
    pub reviewer: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Attempts {
    pub architectures: Vec<Architecture>,
    pub seconds: Seconds,
    pub download_seconds: Seconds,
    pub probe_every: Blocks,
    pub least_alpha: u64,
}

impl Prompts {
    /// What a model is asked about a clip of so many seconds.
    pub fn for_clip(&self, duration: f64) -> String {
        self.model.replace("{duration}", &format!("{duration:.3}"))
    }
}

impl Clips {
    /// Rows, then columns.
    pub fn size(&self) -> [usize; 2] {
        [self.height as usize, self.width as usize]
    }

    pub fn count(&self) -> usize {
        self.videos * self.per_video
    }
}

impl Attempts {
    pub fn is_enough(&self, rao: u64) -> bool {
        rao > 0 && rao >= self.least_alpha.saturating_mul(RAO_IN_ALPHA)
    }
}

impl Rules {
    /// A hash of all that a score depends on.
    pub fn method(&self) -> Digest {
        let Self { clips, run, score, judge, prompts, .. } = self;
        canonical::hash(&("regnal-witness-1", clips, run, score, judge, prompts))
    }

    /// The published policy of a window, or else that of these rules.
    pub fn era(&self, window: u32) -> Era {
        let published = self.windows.policies.iter().rfind(|era| era.from_window <= window).cloned();
        published.unwrap_or_else(|| Era {
            from_window: 0,
            prefix: Policy::of(&self.method()),
            king_share: 1.0,
            judge: self.judge.model.clone(),
        })
    }

    pub(super) fn validate(&self) -> Result<(), Unfit> {
        let Self { windows, crown, clips, run, score, judge, prompts, attempts, .. } = self;
        let is_share = |value: &f64| (0.0..=1.0).contains(value);
        require!(windows.epochs >= 1, "`windows.epochs` must be at least 1");
        require!(
            windows.policies.first().is_none_or(|first| first.from_window == 0)
                && windows.policies.is_sorted_by(|a, b| a.from_window < b.from_window)
                && windows.policies.iter().all(|era| is_share(&era.king_share)),
            "`windows.policies` must be in order from window 0, each with a `king_share` from 0 to 1"
        );
        require!(
            [crown.margin, crown.floor, crown.quorum, score.time_weight, score.control].iter().all(is_share),
            "the margin, the floor, the quorum, `score.time_weight` and `score.control` must lie between 0 and 1"
        );
        require!(
            (1..=100).contains(&clips.videos) && (1..=10).contains(&clips.per_video),
            "a window has 1 to 100 videos, with 1 to 10 clips of each"
        );
        require!(
            (2..=clips.most_seconds).contains(&clips.least_seconds) && clips.most_seconds <= 120,
            "`clips.least_seconds` and `clips.most_seconds` must be in order, between 2 and 120"
        );
        require!(
            [clips.width, clips.height].iter().all(|side| (28..=1920).contains(side) && side.is_multiple_of(2)),
            "`clips.width` and `clips.height` must be even, between 28 and 1920"
        );
        require!(
            (1..=8).contains(&run.fps)
                && (784..=run.most_pixels).contains(&run.least_pixels)
                && run.most_pixels <= 1 << 22,
            "`run.fps` is 1 to 8, and `run.least_pixels` and `run.most_pixels` are in order, from 784 to 4,194,304"
        );
        require!((1..=32_768).contains(&run.new_tokens), "`run.new_tokens` is 1 to 32,768");
        require!(
            [score.deadline_seconds, score.deadline_factor, run.load_seconds.0 as f64]
                .iter()
                .all(|value| (0.001..=86_400.0).contains(value)),
            "the deadlines under `score`, and `run.load_seconds`, must be above 0 and at most 86,400"
        );
        require!(
            (1..=10).contains(&score.futility_after) && score.futility_odds >= 1,
            "`score.futility_after` is 1 to 10, and its odds at least 1"
        );
        require!(
            !judge.model.is_empty() && judge.reviews <= 64,
            "`judge.model` needs a name, and `judge.reviews` is at most 64"
        );
        require!(
            [&prompts.model, &prompts.labeller, &prompts.judge, &prompts.reviewer]
                .iter()
                .all(|prompt| (1..=32_768).contains(&prompt.len())),
            "a prompt has 1 to 32,768 bytes"
        );
        require!(
            ![attempts.seconds.0, attempts.download_seconds.0, attempts.probe_every.0].contains(&0),
            "every number under `attempts` must be at least 1"
        );
        self.schedule.validate()
    }
}

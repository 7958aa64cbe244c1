//! One lane's benchmark version, king and line of succession.

use serde::{Deserialize, Serialize};

use super::{
    Measurement, Rules, RunId, RunKind, ScoreRules, Scoring, Submission, Window,
    entry::{Package, RunResult},
    metrics::Score,
    payout::distinct,
};
use crate::{Block, DeviceKind, Digest, Hotkey, Reign, Working, chain::Chain, jobs::JobKey};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Throne {
    /// The next version, until it is frozen.
    pub announced: Option<Announcement>,
    pub window: Option<Window>,
    /// What the window was drawn from, and when.
    pub suite: Digest,
    pub frozen_at: Block,
    /// The formula as it stood when the window was frozen. A change of rules waits for the next
    /// version, so that a margin never compares scores made in two ways.
    formula: Option<(ScoreRules, Scoring)>,
    /// What made this window's first score.
    pub device: Option<DeviceKind>,
    pub king: Option<King>,
    pub defence: Option<Defence>,
    pub reigns: Vec<Reign>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Announcement {
    pub version: u32,
    pub suite: Digest,
    pub at: Block,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct King {
    pub submission: Submission,
    pub package: Package,
    pub score: f64,
    pub version: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Defence {
    pub version: u32,
    /// `None` once we have failed to run it. The king then has as long as we take.
    pub opened: Option<Working>,
    pub result: Option<RunResult>,
}

impl Throne {
    pub fn version(&self) -> u32 {
        self.window.as_ref().map_or(0, |window| window.version)
    }

    pub fn announce(&mut self, chain: &Chain, suite: Digest) {
        let latest = self.announced.as_ref().map_or(self.version(), |announced| announced.version);
        self.announced = Some(Announcement { version: latest.saturating_add(1), suite, at: chain.block() });
    }

    pub fn freeze(&mut self, chain: &Chain, window: &Window, rules: &Rules) {
        self.suite = self.announced.take().map(|announced| announced.suite).unwrap_or_default();
        self.window = Some(window.clone());
        self.frozen_at = chain.block();
        self.formula = Some((rules.score.clone(), rules.lane(window.lane).scoring));
        self.device = None;
    }

    pub fn score(&self, window: &Window, measurement: &Measurement) -> f64 {
        let score = |(rules, scoring): &_| {
            Score::of(rules, *scoring, window.classes, &measurement.parts(window), &[]).sn34_score
        };
        self.formula.as_ref().map_or(0.0, score)
    }

    pub fn crown(&mut self, chain: &Chain, submission: Submission, package: Package, score: f64) {
        self.vacate(chain);
        self.reigns.push(Reign {
            lane: package.lane.to_string(),
            hotkey: submission.hotkey,
            model: package.name.clone(),
            score,
            from_block: chain.block(),
            to_block: None,
            file_hash: package.file_hash,
            window: self.version(),
            defences: 0,
        });
        self.king = Some(King { submission, package, score, version: self.version() });
    }

    pub fn vacate(&mut self, chain: &Chain) {
        self.defence = None;
        if let (Some(_), Some(reign)) = (self.king.take(), self.reigns.last_mut()) {
            reign.to_block = Some(chain.block());
        }
    }

    pub fn rescore(&mut self, score: f64) {
        let version = self.version();
        if let Some(king) = &mut self.king {
            king.score = score;
            king.version = version;
        }
    }

    pub fn open_defence(&mut self, version: u32, now: Working) {
        self.defence = Some(Defence { version, opened: Some(now), result: None });
    }

    pub fn excuse(&mut self, job: &JobKey) {
        if let (Some(run), Some(defence)) = (self.defence_run(), &mut self.defence)
            && run.to_string() == job.0
        {
            defence.opened = None;
        }
    }

    pub fn defend(&mut self, score: f64) {
        self.defence = None;
        self.rescore(score);
        if let Some(reign) = self.reigns.last_mut() {
            reign.defences = reign.defences.saturating_add(1);
        }
    }

    /// The run that the defence waits for.
    pub fn defence_run(&self) -> Option<RunId> {
        let (king, defence) = (self.king.as_ref()?, self.defence.as_ref().filter(|defence| defence.result.is_none())?);
        Some(RunId {
            kind: RunKind::Defence,
            lane: king.package.lane,
            version: defence.version,
            submission: king.submission,
        })
    }

    /// The hotkeys in the paid ranks, king first. A vacant lane has none.
    pub fn ranks(&self, count: usize) -> Vec<Hotkey> {
        distinct(self.reigns.iter().rev().map(|reign| reign.hotkey), if self.king.is_some() { count } else { 0 })
    }
}

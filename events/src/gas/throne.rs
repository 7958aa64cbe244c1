//! One lane's benchmark version, king and line of succession.

use serde::{Deserialize, Serialize};

use super::{
    Commitment, Lane, Measurement, Rules, RunId, RunKind, ScoreRules, Scoring, Submission, Window,
    entry::{Package, RunResult},
    metrics::Score,
    payout::distinct,
};
use crate::{Block, DeviceKind, Digest, Hotkey, Need, Reign, Time, Working, chain::Chain, jobs::JobKey};

/// The version of a king that has no score to its name. Real versions count from 1.
const UNSCORED: u32 = 0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Throne {
    /// The next version, until it is frozen.
    pub announced: Option<Announcement>,
    pub window: Option<Window>,
    /// Whether the operator has closed that window, with no other in its place.
    pub is_withdrawn: bool,
    /// The highest version ever announced, so that no number is used twice.
    latest: u32,
    pub frozen_at: Block,
    /// When the version was frozen, or its successor was last cancelled.
    pub aging_from: Working,
    /// The formula as it stood when the window was frozen. A change of rules waits for the next
    /// version, so that a margin never compares scores made in two ways.
    pub formula: Option<(ScoreRules, Scoring)>,
    /// What made this window's first score.
    pub device: Option<DeviceKind>,
    /// How many samples that run could not decode.
    pub skipped: Option<u64>,
    pub king: Option<King>,
    /// The king before, who returns if the crowning is voided.
    dethroned: Option<King>,
    pub defence: Option<Defence>,
    pub reigns: Vec<Reign>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Announcement {
    pub version: u32,
    pub suite: Digest,
    pub at: Block,
    pub time: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct King {
    pub submission: Submission,
    /// An adopted king has none.
    pub commitment: Option<Commitment>,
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
        self.latest = self.latest.saturating_add(1);
        self.announced = Some(Announcement { version: self.latest, suite, at: chain.block(), time: chain.time() });
    }

    pub fn withdraw(&mut self, chain: &Chain) {
        self.aging_from = chain.working();
        if self.announced.take().is_none() {
            (self.is_withdrawn, self.defence) = (true, None);
        }
    }

    pub fn freeze(&mut self, chain: &Chain, window: &Window, rules: &Rules) {
        self.announced = None;
        (self.window, self.is_withdrawn) = (Some(window.clone()), false);
        (self.frozen_at, self.aging_from) = (chain.block(), chain.working());
        self.formula = Some((rules.score.clone(), rules.lane(window.lane).scoring));
        (self.device, self.skipped) = (None, None);
    }

    pub fn score(&self, window: &Window, measurement: &Measurement) -> f64 {
        self.full_score(window, measurement).map_or(0.0, |(score, _)| score.sn34_score)
    }

    pub fn full_score(&self, window: &Window, measurement: &Measurement) -> Option<(Score, Scoring)> {
        let (rules, scoring) = self.formula.as_ref()?;
        Some((Score::of(rules, *scoring, window.classes, &measurement.parts(window)), *scoring))
    }

    pub fn crown(
        &mut self,
        chain: &Chain,
        submission: Submission,
        commitment: Commitment,
        package: Package,
        score: f64,
    ) {
        self.enthrone(
            chain,
            King { submission, commitment: Some(commitment), package, score, version: self.version() },
        );
    }

    fn enthrone(&mut self, chain: &Chain, king: King) {
        let dethroned = self.king.clone();
        self.vacate(chain);
        self.reigns.push(Reign {
            score: king.score,
            from_block: chain.block(),
            window: king.version,
            ..reign(king.package.lane, king.submission.heir(chain), Some(&king.package))
        });
        (self.king, self.dethroned) = (Some(king), dethroned);
    }

    pub fn adopt(&mut self, lane: Lane, places: &[Hotkey], king: Option<(Submission, Package)>) {
        for (rank, hotkey) in places.iter().enumerate().rev() {
            let package = king.as_ref().map(|(_, package)| package).filter(|_| rank == 0);
            let to_block = (rank > 0).then_some(Block(0));
            self.reigns.push(Reign { adopted: true, to_block, ..reign(lane, *hotkey, package) });
        }
        self.king = king.map(|(submission, package)| King {
            submission,
            commitment: None,
            package,
            score: 0.0,
            version: UNSCORED,
        });
    }

    /// Strikes out the king's score. If that score took the crown from a rival, the rival has it
    /// back, and this gives the submission that must win it again. Otherwise the king defends.
    pub fn void(&mut self, chain: &Chain) -> Option<Submission> {
        let is_fresh = self.reigns.last().is_some_and(|reign| reign.window == self.version() && reign.defences == 0);
        let king = self.king.as_mut()?;
        let Some(rival) = self.dethroned.take().filter(|_| is_fresh) else {
            (king.version, self.defence) = (UNSCORED, None);
            return None;
        };
        let submission = king.submission;
        self.reigns.last_mut()?.voided = true;
        self.enthrone(chain, rival);
        self.dethroned = None;
        Some(submission)
    }

    /// Voids the reigns that a hotkey had with a package. If one of them lasts, its end falls due.
    pub fn strike(&mut self, chain: &Chain, is_struck: impl Fn(Hotkey, &Digest) -> bool) {
        for reign in &mut self.reigns {
            reign.voided |= is_struck(chain.heir(reign.hotkey, reign.from_block), &reign.file_hash);
        }
        self.dethroned.take_if(|king| is_struck(king.submission.heir(chain), &king.package.file_hash));
    }

    pub fn vacate(&mut self, chain: &Chain) {
        self.defence = None;
        (self.king, self.dethroned) = (None, None);
        if let Some(reign) = self.reigns.last_mut() {
            reign.to_block.get_or_insert(chain.block());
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
    pub fn ranks(&self, chain: &Chain, count: usize) -> Vec<Hotkey> {
        let is_vacant = self.reigns.last().is_none_or(|reign| reign.to_block.is_some());
        distinct(self.line(chain).map(|(hotkey, _)| hotkey), if is_vacant { 0 } else { count })
    }

    /// The reigns that count, newest first, each with the hotkey that is paid for it.
    fn line(&self, chain: &Chain) -> impl Iterator<Item = (Hotkey, &Reign)> {
        let reigns = self.reigns.iter().rev().filter(|reign| !reign.voided);
        reigns.map(|reign| (chain.heir(reign.hotkey, reign.from_block), reign))
    }

    pub fn need(&self, chain: &Chain, file_hash: &Digest, paid: usize) -> Need {
        if self.dethroned.as_ref().is_some_and(|king| king.package.file_hash == *file_hash) {
            return Need::Now;
        }
        let (mut placed, mut unpaid) = (Vec::new(), 0);
        for (hotkey, reign) in self.line(chain) {
            let is_paid = placed.len() < paid && !placed.contains(&hotkey);
            if reign.file_hash == *file_hash {
                return if is_paid { Need::Now } else { Need::PastKing(unpaid) };
            }
            if is_paid { placed.push(hotkey) } else { unpaid += 1 }
        }
        Need::None
    }
}

/// An open reign with no score or date.
fn reign(lane: Lane, hotkey: Hotkey, package: Option<&Package>) -> Reign {
    Reign {
        lane: lane.to_string(),
        hotkey,
        model: package.map_or("(unknown)".into(), |package| package.name.clone()),
        score: 0.0,
        from_block: Block(0),
        to_block: None,
        file_hash: package.map(|package| package.file_hash).unwrap_or_default(),
        window: UNSCORED,
        defences: 0,
        adopted: false,
        voided: false,
    }
}

//! An evaluator's work in one window: what it has done, and what comes next.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Catalogue, Ending, Fact, Kind, Marks, Outcome, Record, Reservation, Rules, Scores, Window, canonical};
use crate::{Block, Digest, Hotkey, Profile, Time, Uid, chain::Chain};

/// Videos that are with the judge at once.
const GRADED_AT_ONCE: usize = 4;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Session {
    pub window: u32,
    /// As they were at the opening.
    pub rules: Arc<Rules>,
    /// Labels cost money, so none is made until some challenger has been fetched.
    pub has_challenger: bool,
    /// With its control's quality.
    pub batch: Option<(Digest, f64)>,
    /// That of the first run, which all others must share.
    pub profile: Option<Profile>,
    pub sittings: BTreeMap<Hotkey, Sitting>,
    pub attempt: Option<Attempt>,
    /// Each stays until a finalized block shows it.
    pub outbox: VecDeque<Record>,
}

/// One model's progress through the clips.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sitting {
    /// In the clips' order. `None` scores 0.
    pub answers: Vec<Option<Digest>>,
    /// By video, with the hash of the judge's replies.
    pub grades: BTreeMap<usize, (Digest, Marks)>,
    pub result: Option<Record>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub challenger: Reservation,
    pub epoch: u64,
    /// Its time counts from when the clips and its models were all at hand.
    pub since: Time,
    pub moved_at: Block,
    pub fetched: BTreeSet<Hotkey>,
    pub ending: Option<Ending>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Task {
    Fetch(Reservation),
    Prepare(Catalogue),
    /// With the clip.
    Run(Reservation, usize),
    /// With the video.
    Grade(Reservation, usize),
}

impl Sitting {
    /// Of the first videos, once all those are graded.
    fn marks(&self, videos: usize) -> Option<Vec<Marks>> {
        (0..videos).map(|video| Some(self.grades.get(&video)?.1)).collect()
    }
}

impl Session {
    pub fn new(window: u32, rules: Arc<Rules>) -> Self {
        let (has_challenger, batch, profile, sittings, attempt, outbox) = Default::default();
        Self { window, rules, has_challenger, batch, profile, sittings, attempt, outbox }
    }

    pub fn result(&self, hotkey: &Hotkey) -> Option<Record> {
        self.sittings.get(hotkey)?.result
    }

    pub fn has_failed_control(&self) -> bool {
        self.batch.is_some_and(|(_, control)| control > self.rules.score.control)
    }

    /// Whose turn it is: the king's, until it has its baseline.
    pub fn sitter(&self, window: &Window) -> Option<(Reservation, Uid)> {
        let challenger = self.attempt.as_ref()?.challenger;
        let king = window.king.filter(|(king, _)| self.has_challenger && self.result(&king.hotkey).is_none());
        king.or(window.candidates.iter().copied().find(|(candidate, _)| *candidate == challenger))
    }

    fn baseline(&self, window: &Window) -> Option<Scores> {
        Some(self.result(&window.king?.0.hotkey)?.own)
    }

    /// The bound on a challenger that its first videos have shown to be futile.
    fn futility(&self, window: &Window, sitting: &Sitting) -> Option<Scores> {
        let Rules { score, clips, crown, .. } = &*self.rules;
        let bound = Scores::upward(score.bound(&sitting.marks(score.futility_after)?, clips.videos));
        (!bound.could_beat(self.baseline(window)?, crown.margin)).then_some(bound)
    }

    /// How many videos a model is to be run on, as far as is known yet.
    fn planned(&self, window: &Window, sitting: &Sitting) -> usize {
        let Rules { score, clips, .. } = &*self.rules;
        let may_stop = self.baseline(window).is_some()
            && sitting.result.is_none()
            && sitting.answers.len() <= score.futility_after * clips.per_video;
        let is_unproven = sitting.marks(score.futility_after).is_none() || self.futility(window, sitting).is_some();
        if may_stop && is_unproven { score.futility_after.min(clips.videos) } else { clips.videos }
    }

    pub fn tasks(&self, window: &Window, catalogue: Catalogue) -> Vec<Task> {
        let Some((attempt, (sitter, _))) = self.attempt.as_ref().zip(self.sitter(window)) else { return Vec::new() };
        if self.has_challenger && self.batch.is_none() {
            return vec![Task::Prepare(catalogue)];
        }
        let (sitting, per_video) =
            (self.sittings.get(&sitter.hotkey).cloned().unwrap_or_default(), self.rules.clips.per_video);
        let clip = sitting.answers.len();
        let next = if attempt.fetched.contains(&sitter.hotkey) { Task::Run(sitter, clip) } else { Task::Fetch(sitter) };
        let next = (clip < self.planned(window, &sitting) * per_video).then_some(next);
        let ungraded = (0..clip / per_video).filter(|video| !sitting.grades.contains_key(video));
        next.into_iter().chain(ungraded.take(GRADED_AT_ONCE).map(|video| Task::Grade(sitter, video))).collect()
    }

    /// When the attempt must give way. A download has an allowance of its own.
    pub fn deadline(&self, window: &Window, catalogue: Catalogue) -> Option<Time> {
        let is_waiting =
            self.tasks(window, catalogue).iter().any(|task| matches!(task, Task::Fetch(_) | Task::Prepare(_)));
        Some(self.attempt.as_ref().filter(|_| !is_waiting)?.since + self.rules.attempts.seconds)
    }

    /// The result that is complete, and not yet in the outbox.
    pub fn due_result(&self, window: &Window, evaluator: Hotkey) -> Option<(Hotkey, Record)> {
        let (sitter, uid) = self.sitter(window)?;
        let sitting = self.sittings.get(&sitter.hotkey)?;
        let (planned, is_king) = (self.planned(window, sitting), window.king.is_some_and(|(king, _)| king == sitter));
        let videos = sitting.marks(planned)?;
        let (kind, own) = match is_king {
            _ if planned < self.rules.clips.videos => (Kind::Bound, self.futility(window, sitting)?),
            true => (Kind::Baseline, Scores::nearest(Marks::mean(&videos))),
            false => (Kind::Final, Scores::nearest(Marks::mean(&videos))),
        };
        // Through these hashes, the record on chain fixes every clip, answer and reply.
        let report = canonical::hash(&json!({
            "schema": "regnal-report-1", "validator": evaluator, "window": window.number, "policy": window.era.prefix, "kind": kind,
            "miner": sitter.challenge, "opponent": window.king.map(|(king, _)| king.challenge), "batch": self.batch,
            "answers": sitting.answers, "videos": sitting.grades.values().collect::<Vec<_>>(),
        }));
        let (challenge, policy, king) =
            (sitter.challenge, window.era.prefix, self.baseline(window).unwrap_or_default());
        Some((
            sitter.hotkey,
            Record { window: window.number, uid, challenge, policy, report, own, king, flags: kind.flags() },
        ))
    }

    pub(super) fn observe(&mut self, chain: &Chain, fact: &Fact) {
        match fact {
            Fact::Fetched { .. } => {}
            &Fact::Prepared { batch, control, .. } => self.batch = Some((batch, control)),
            Fact::Ran { hotkey, profile, outcome, .. } => {
                self.profile.get_or_insert_with(|| profile.clone());
                let answers = &mut self.sittings.entry(*hotkey).or_default().answers;
                match outcome {
                    Outcome::Answered(answer) => answers.push(Some(*answer)),
                    Outcome::Failed(_) => answers.push(None),
                    Outcome::Unloadable(_) => answers.resize(self.rules.clips.count(), None),
                }
            }
            &Fact::Graded { hotkey, video, replies, marks } => {
                _ = self.sittings.entry(hotkey).or_default().grades.insert(video, (replies, marks))
            }
        }
        let Some(attempt) = &mut self.attempt else { return };
        attempt.moved_at = chain.block();
        if matches!(fact, Fact::Fetched { .. } | Fact::Prepared { .. }) {
            attempt.since = chain.time();
        }
    }
}

impl Task {
    pub fn is_answered_by(&self, fact: &Fact) -> bool {
        match (*self, fact) {
            (Self::Fetch(of), Fact::Fetched { hotkey, .. }) => of.hotkey == *hotkey,
            (Self::Prepare(_), Fact::Prepared { .. }) => true,
            (Self::Run(of, due), &Fact::Ran { hotkey, clip: number, .. })
            | (Self::Grade(of, due), &Fact::Graded { hotkey, video: number, .. }) => {
                (of.hotkey, due) == (hotkey, number)
            }
            _ => false,
        }
    }
}

//! The evaluations in a log of Witness, gathered in one pass.

use std::collections::BTreeMap;

use regnal_events::{
    Block, Decision, Digest, Event, Hotkey, Profile, State,
    evidence::{Inventory, Seal},
    jobs::Job,
    witness::{Assessment, Fact, Freeze, Grade, Marks, Record, Reservation, Verdict, Witness},
};
use regnal_storage::History;
use serde::Serialize;

#[derive(Default)]
pub struct Annals {
    pub evaluations: Vec<Evaluation>,
    pub inventory: Inventory,
    /// Of the open window.
    videos: BTreeMap<Hotkey, BTreeMap<usize, Graded>>,
    profile: Option<Profile>,
}

#[derive(Clone)]
pub struct Graded {
    pub job: Grade,
    replies: Digest,
    pub marks: Marks,
}

/// One result of the log's own evaluator.
pub struct Evaluation {
    pub event: u64,
    pub block: Block,
    pub miner: Reservation,
    pub record: Record,
    pub profile: Option<Profile>,
    pub videos: Vec<Graded>,
    /// The king's, on the same videos.
    pub beside: Vec<Graded>,
}

#[derive(Serialize)]
pub struct ClipRow {
    pub video: String,
    pub start: f64,
    pub duration: f64,
    pub sha256: Digest,
    #[serde(flatten)]
    pub own: Assessment,
    pub king: Option<Assessment>,
}

impl Annals {
    /// Gives an evaluation when it ends.
    pub fn see(&mut self, index: u64, state: &State<Witness>, event: &Event<Witness>) -> Option<&Evaluation> {
        self.inventory.see(state, event);
        let ledger = state.rulebook().ledger();
        match (event.fact(), event) {
            (Some(Fact::Ran { profile, .. }), _) => self.profile = Some(profile.clone()),
            (Some(fact @ &Fact::Graded { hotkey, video, replies, marks }), _) => {
                let Job::Freeze(Freeze::Grade(job)) = state.rulebook().job_behind(fact)? else { return None };
                self.videos.entry(hotkey).or_default().insert(video, Graded { job, replies, marks });
            }
            (_, Event::Decided(Decision::Ruled(Verdict::Opened(_)))) => self.videos.clear(),
            (_, &Event::Decided(Decision::Ruled(Verdict::Scored { miner, record }))) => {
                let videos = |hotkey: Hotkey| {
                    Vec::from_iter(self.videos.get(&hotkey).into_iter().flat_map(BTreeMap::values).cloned())
                };
                let (king, is_it) = (ledger.king, |reservation: &Reservation| reservation.hotkey == miner);
                self.evaluations.push(Evaluation {
                    event: index,
                    block: state.chain().block(),
                    miner: king.filter(is_it).or(ledger.reserved.get(&miner).copied())?,
                    record,
                    profile: self.profile.clone(),
                    videos: videos(miner),
                    beside: king.filter(|king| !is_it(king)).map(|king| videos(king.hotkey)).unwrap_or_default(),
                });
                return self.evaluations.last();
            }
            _ => {}
        }
        None
    }

    /// Computed again from the evidence. `None` until its window has closed, and that is released.
    pub fn clips(&self, history: &History, evaluation: &Evaluation) -> Option<Vec<ClipRow>> {
        let read = |seal: &Seal, digest: &Digest| {
            self.inventory.released.get(seal).and_then(|_| history.evidence(&self.inventory, seal, digest).ok()?)
        };
        let assess = |video: &Graded| video.job.assess_again(&video.replies, &read)?.ok();
        let mut rows = Vec::new();
        for (index, graded) in evaluation.videos.iter().enumerate() {
            let ((batch, own), king) = (assess(graded)?, evaluation.beside.get(index).and_then(assess));
            let (video, mut king) =
                (batch.videos.get(graded.job.video)?, king.into_iter().flat_map(|(_, clips)| clips));
            rows.extend(video.clips.iter().zip(own).map(|(clip, own)| ClipRow {
                video: video.identifier.clone(),
                start: clip.cut.span().0,
                duration: clip.cut.duration(),
                sha256: clip.sha256,
                own,
                king: king.next(),
            }));
        }
        Some(rows)
    }
}

impl ClipRow {
    pub const HEADER: [&str; 9] =
        ["Video", "Seconds", "Claims", "Quality", "Latency", "Time score", "Reward", "King's quality", "King's reward"];

    pub fn cells(&self) -> Vec<String> {
        let Assessment { marks, claims, elapsed_s, time_score, flaw, .. } = &self.own;
        let figure = |value: Option<f64>| value.map_or("–".into(), |value| format!("{value:.4}"));
        let king = self.king.as_ref().map(|king| king.marks);
        vec![
            self.video.clone(),
            format!("{:.1} to {:.1}", self.start, self.start + self.duration),
            flaw.clone().unwrap_or(claims.to_string()),
            figure(Some(marks.quality)),
            elapsed_s.map_or("–".into(), |seconds| format!("{seconds:.2} s")),
            figure(Some(*time_score)),
            figure(Some(marks.reward)),
            figure(king.map(|marks| marks.quality)),
            figure(king.map(|marks| marks.reward)),
        ]
    }
}

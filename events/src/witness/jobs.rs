//! The work that Witness asks of the node. Each job holds all that is needed to do it.

use std::{collections::BTreeSet, net::SocketAddr, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Architecture, Catalogue, Reservation, Rules, Witness, session::Task};
use crate::{
    Block, Digest, Hotkey, Need, Seconds,
    chain::Chain,
    jobs::{Job, Owed},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fetch {
    pub miner: Reservation,
    pub axon: Option<SocketAddr>,
    pub architectures: Vec<Architecture>,
    pub allowance: Seconds,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Freeze {
    Prepare(Prepare),
    Grade(Grade),
}

/// What the jobs of one window share.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Terms {
    pub window: u32,
    pub catalogue: Catalogue,
    pub rules: Arc<Rules>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prepare {
    pub terms: Terms,
    pub validator: Hotkey,
    pub banned: Arc<BTreeSet<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub terms: Terms,
    pub miner: Reservation,
    pub batch: Digest,
    pub clip: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grade {
    pub terms: Terms,
    pub hotkey: Hotkey,
    pub batch: Digest,
    pub video: usize,
    /// One for each of its clips.
    pub answers: Vec<Option<Digest>>,
}

/// The rules of the crown change no job.
impl PartialEq for Terms {
    fn eq(&self, other: &Self) -> bool {
        let made_of = |Self { window, catalogue, rules }: &Self| (*window, *catalogue, rules.method());
        made_of(self) == made_of(other)
    }
}

impl Witness {
    pub(super) fn job_of(&self, task: Task) -> Option<Owed<Self>> {
        let (_, session, catalogue) = self.evaluation()?;
        let (window, rules, batch) = (session.window, &session.rules, session.batch.map(|(batch, _)| batch));
        let terms = Terms { window, catalogue, rules: rules.clone() };
        Some(match task {
            Task::Fetch(miner) => {
                let (axon, architectures) =
                    (self.axons.get(&miner.hotkey).copied(), self.rules.attempts.architectures.clone());
                let job = Fetch { miner, axon, architectures, allowance: rules.attempts.download_seconds };
                Owed::new(format!("fetch/{window}/{}", miner.hotkey), Block(0), Job::Fetch(job))
            }
            Task::Prepare(_) => {
                let job = Prepare { terms, validator: self.own(), banned: self.evaluator.banned.clone() };
                Owed::new(
                    format!("prepare/{window}/{:.8}", catalogue.digest),
                    Block(0),
                    Job::Freeze(Freeze::Prepare(job)),
                )
            }
            Task::Run(miner, clip) => {
                let job = Run { terms, miner, batch: batch?, clip };
                Owed::new(
                    format!("run/{window}/{}/{clip}", miner.hotkey),
                    session.attempt.as_ref()?.moved_at,
                    Job::Run(job),
                )
            }
            Task::Grade(Reservation { hotkey, .. }, video) => {
                let answers = session.sittings.get(&hotkey)?.answers.chunks(rules.clips.per_video).nth(video)?.to_vec();
                let job = Grade { terms, hotkey, batch: batch?, video, answers };
                Owed::new(format!("grade/{window}/{hotkey}/{video}"), Block(0), Job::Freeze(Freeze::Grade(job)))
            }
        })
    }

    /// The job that a fact, about to be observed, is the result of.
    pub fn job_behind(&self, fact: &super::Fact) -> Option<Job<Self>> {
        Some(self.job_of(self.tasks().into_iter().find(|task| task.is_answered_by(fact))?)?.job)
    }

    /// Of the folder of the model with that challenge.
    pub(super) fn need_of(&self, chain: &Chain, challenge: &Digest) -> Need {
        let is_it = |reservation: &Reservation| reservation.challenge == *challenge;
        let challenger = self.session.iter().flat_map(|session| &session.attempt).map(|attempt| &attempt.challenger);
        let window = self.ledger.window.as_deref();
        // One that has been evaluated may yet be crowned, and its miner's server may then be gone.
        let is_hopeful = |candidate: &Reservation| {
            let is_unconsumed = self
                .ledger
                .consumed_in(&self.own(), &candidate.hotkey)
                .is_none_or(|consumed| Some(consumed) == window.map(|window| window.number));
            is_it(candidate) && is_unconsumed && chain.uid(&candidate.hotkey).is_some()
        };
        if self.ledger.king.iter().chain(challenger).any(is_it) {
            Need::Now
        } else if self.ledger.reserved.values().any(is_hopeful) {
            Need::Later
        } else {
            Need::None
        }
    }
}

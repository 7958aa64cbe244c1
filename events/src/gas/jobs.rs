//! The work that GAS asks of the node. Each job holds all that is needed to do it.

use serde::{Deserialize, Serialize};

use super::{Commitment, Draw, Gas, Limits, RunId, RunKind, Submission, Window};
use crate::{
    Block, Digest, Time,
    jobs::{Job, Owed},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fetch {
    pub submission: Submission,
    pub commitment: Commitment,
    pub limits: Limits,
}

/// Work that needs neither a download nor a device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Chore {
    Freeze(Freeze),
    Generators(super::generators::Job),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Freeze {
    pub version: u32,
    pub suite: Digest,
    pub draw: Draw,
    /// When it was called for.
    pub time: Time,
    /// The manifests of the versions in use, whose samples must stay.
    pub in_use: Vec<Digest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub id: RunId,
    pub file_hash: Digest,
    pub window: Window,
    pub seconds: u64,
    /// An exam may end once it has more wrong answers than this.
    pub tolerated: Option<u64>,
}

impl Submission {
    pub(super) fn fetch_key(&self) -> String {
        format!("fetch/{self}")
    }
}

impl Gas {
    pub(super) fn jobs(&self) -> Vec<Owed<Self>> {
        let mut jobs = Vec::new();
        for (&lane, throne) in &self.thrones {
            if let Some(next) = &throne.announced {
                let in_use =
                    self.thrones.values().filter_map(|throne| Some(throne.window.as_ref()?.manifest)).collect();
                let freeze = Freeze {
                    version: next.version,
                    suite: next.suite,
                    draw: self.rules.draw(lane),
                    time: next.time,
                    in_use,
                };
                jobs.push(Owed::new(
                    format!("freeze/{lane}/v{}", next.version),
                    next.at,
                    Job::Freeze(Chore::Freeze(freeze)),
                ));
            }
            if let (Some(id), Some(king)) = (throne.defence_run(), &throne.king) {
                jobs.extend(self.run_job(id, king.package.file_hash, throne.frozen_at));
            }
        }
        for (&submission, entry) in self.entries.iter() {
            if let Some(fetch) = self.fetch_job(&submission) {
                let owed = Owed::new(submission.fetch_key(), entry.since, Job::Fetch(fetch));
                jobs.push(Owed { is_at_miners_mercy: entry.commitment.is_on_own_server(), ..owed });
            } else if let (Some(id), Some(package)) = (self.run_of(&submission, entry), &entry.package) {
                jobs.extend(self.run_job(id, package.file_hash, entry.since));
            }
        }
        jobs
    }

    /// `None` unless the submission awaits its package.
    pub fn fetch_job(&self, submission: &Submission) -> Option<Fetch> {
        let commitment = self.entries.get(submission).filter(|_| self.awaits_fetch(submission))?.commitment.clone();
        Some(Fetch { submission: *submission, commitment, limits: self.rules.limits.clone() })
    }

    /// The packages of kings and of entries under way, each with the download that brought it.
    pub fn held_packages(&self) -> impl Iterator<Item = (Digest, Fetch)> {
        let kings = self.thrones.values().filter_map(|throne| throne.king.as_ref());
        let kings = kings.filter_map(|king| Some((king.submission, king.package.file_hash, king.commitment.clone()?)));
        let entries = self.entries.iter().filter_map(|(submission, entry)| {
            Some((*submission, entry.package.as_ref()?.file_hash, entry.commitment.clone()))
        });
        kings.chain(entries).map(|(submission, file_hash, commitment)| {
            (file_hash, Fetch { submission, commitment, limits: self.rules.limits.clone() })
        })
    }

    /// Those of the kings' packages, and of every entry's.
    pub fn wanted_keys(&self) -> impl Iterator<Item = &str> {
        let kings = self.thrones.values().filter_map(|throne| throne.king.as_ref()?.commitment.as_ref());
        kings.chain(self.entries.iter().map(|(_, entry)| &entry.commitment)).map(|commitment| commitment.key.as_str())
    }

    pub fn wants_package(&self, submission: &Submission) -> bool {
        self.awaits_fetch(submission) || self.held_packages().any(|(_, job)| job.submission == *submission)
    }

    fn run_job(&self, id: RunId, file_hash: Digest, since: Block) -> Option<Owed<Self>> {
        let throne = self.thrones.get(&id.lane)?;
        let (window, exam) = (self.window(id.lane)?.clone(), &self.rules.exam);
        let (seconds, tolerated) = match id.kind {
            RunKind::Exam => (exam.seconds, Some(exam.tolerated(window.samples(RunKind::Exam)))),
            RunKind::Full | RunKind::Defence => (self.rules.full.seconds, None),
        };
        Some(Owed::new(
            id.to_string(),
            since.max(throne.frozen_at),
            Job::Run(Run { id, file_hash, window, seconds, tolerated }),
        ))
    }
}

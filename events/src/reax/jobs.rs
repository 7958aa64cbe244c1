//! The work that REAX asks of the node. Each job holds all that is needed to do it.

use serde::{Deserialize, Serialize};

use super::{
    Closeness, Draw, EntryId, Hashes, Letters, Limits, Measurement, Plan, Reax, Revision, Running, Scale, Scoring,
    Sheet, Sketch, engines, evaluation::marks::answers, inference,
};
use crate::{
    Block, Digest, Hotkey, Need, Start, Time,
    chain::Chain,
    codec,
    jobs::{Job, JobKey, Owed},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fetch {
    Look {
        entry: EntryId,
        model: Revision,
    },
    Inspect(Inspect),
    Stock {
        draw: u32,
        seat: usize,
        model: Revision,
        hashes: Hashes,
        limits: Limits,
    },
    /// `known` is the hash of those in force.
    Approvals {
        source: String,
        key: Digest,
        known: Digest,
    },
    Engine(engines::Job),
    /// Read which pools these hotkeys served before the history began.
    Roll(Vec<Hotkey>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inspect {
    pub entry: EntryId,
    pub model: Revision,
    pub limits: Limits,
    /// Every other sketch, with its entry and the named hash of its base.
    pub sketches: Vec<(EntryId, Digest, Digest)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Freeze {
    Pick(Pick),
    Measure(Measure),
    Round(Box<inference::Round>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pick {
    pub draw: u32,
    pub pool: Digest,
    pub plan: Plan,
    /// The last draw that counted, whose sheet says how often each item has been used.
    pub previous: Option<(u32, Digest)>,
    pub avoided: Vec<(u32, Digest)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measure {
    pub draw: u32,
    pub sheet: Digest,
    pub responses: Vec<Digest>,
    pub scoring: Scoring,
    pub scale: Scale,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub draw: u32,
    pub seat: usize,
    pub sheet: Digest,
    pub model: Revision,
    pub hashes: Hashes,
    pub running: Running,
}

/// A run's evidence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Responses {
    pub salt: Digest,
    pub letters: Letters,
}

/// A job of a draw. The numbers are seats.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Task {
    Pick,
    Stock(usize),
    Run(usize),
    Measure,
}

impl Inspect {
    /// `read` gives another entry's sketch, or `None` for one that is lost.
    pub fn compare<E>(
        &self,
        base: &Hashes,
        own: &Sketch,
        read: impl Fn(EntryId, &Digest) -> Result<Option<Sketch>, E>,
    ) -> Result<Vec<(EntryId, Closeness)>, E> {
        let mut close = Vec::new();
        for (entry, _, digest) in self.sketches.iter().filter(|(_, its_base, _)| *its_base == base.named) {
            let Some(other) = read(*entry, digest)? else { continue };
            let closeness = if *entry < self.entry { Closeness::of(&other, own) } else { Closeness::of(own, &other) };
            close.extend((closeness.cosine >= Closeness::NOTABLE).then_some((*entry, closeness)));
        }
        Ok(close)
    }
}

impl Measure {
    pub fn of(&self, sheet: &Sheet, responses: &[Responses]) -> Measurement {
        let answers: Vec<_> = responses
            .iter()
            .map(|responses| answers(&sheet.items, &responses.letters, self.scoring.temperature))
            .collect();
        Measurement::of(&sheet.items, &answers, &self.scoring, &self.scale, sheet.resampling_seed())
    }
}

impl Draw {
    /// A retry has a key of its own, so that one failure cannot be counted twice.
    pub(super) fn key(&self, task: Task) -> String {
        let of_seat = |index: usize| {
            let seat = self.seats.get(index);
            let entry = seat.and_then(|seat| seat.entry).map(|entry| format!("/{entry}")).unwrap_or_default();
            format!("{}/{index}.{}{entry}", self.number, seat.map_or(0, |seat| seat.failures + seat.denials))
        };
        match task {
            Task::Pick => format!("draw/{}", self.number),
            Task::Stock(seat) => format!("stock/{}", of_seat(seat)),
            Task::Run(seat) => format!("run/{}", of_seat(seat)),
            Task::Measure => format!("measure/{}", self.number),
        }
    }

    pub(super) fn measure(&self) -> Option<Measure> {
        let (responses, scoring) =
            (self.seats.iter().filter_map(|seat| seat.answers()).collect(), self.scoring.clone());
        Some(Measure { draw: self.number, sheet: self.sheet?.0, responses, scoring, scale: self.pool.scale.clone() })
    }
}

impl EntryId {
    pub(super) fn inspection_key(&self) -> String {
        format!("inspect/{self}")
    }
}

impl Reax {
    pub(super) fn pick(&self, draw: &Draw) -> Pick {
        let avoided = draw.avoided.iter().copied().collect();
        Pick { draw: draw.number, pool: draw.pool.digest, plan: draw.plan.clone(), previous: self.last_sheet, avoided }
    }

    fn job_of(&self, draw: &Draw, task: Task) -> Option<Owed<Self>> {
        let owed = |from, job| Some(Owed::new(draw.key(task), from, job));
        match task {
            Task::Pick => owed(Block(0), Job::Freeze(Freeze::Pick(self.pick(draw)))),
            Task::Measure => owed(Block(0), Job::Freeze(Freeze::Measure(draw.measure()?))),
            Task::Stock(index) | Task::Run(index) => {
                let (seat, number) = (draw.seats.get(index)?, draw.number);
                let (model, hashes, limits) = (seat.model.clone(), seat.hashes, self.rules.limits.clone());
                let Some(since) = seat.stocked_at else {
                    return owed(
                        Block(0),
                        Job::Fetch(Fetch::Stock { draw: number, seat: index, model, hashes, limits }),
                    );
                };
                owed(
                    since,
                    Job::Run(Run {
                        draw: number,
                        seat: index,
                        sheet: draw.sheet?.0,
                        model,
                        hashes,
                        running: draw.running.clone(),
                    }),
                )
            }
        }
    }

    /// The one that is under way.
    pub fn inspection(&self) -> Option<Inspect> {
        let entry = self.inspecting?.entry;
        let sketches = self.identities().filter_map(|(other, identity)| {
            let checked = identity.checked.as_ref()?;
            Some((other, checked.base_hashes.named, checked.sketch?))
        });
        Some(Inspect {
            entry,
            model: self.identity(&entry)?.model.clone(),
            limits: self.rules.limits.clone(),
            sketches: sketches.collect(),
        })
    }

    /// The private entry whose files a job is fetching.
    pub fn downloader(&self, key: &JobKey) -> Option<EntryId> {
        let inspected =
            self.inspecting.map(|inspecting| inspecting.entry).filter(|entry| entry.inspection_key() == key.0);
        let stocked = || {
            let draw = self.draw.as_ref()?;
            draw.seats_in_turn().find(|(seat, _)| draw.key(Task::Stock(*seat)) == key.0).map(|(_, seat)| &seat.model)
        };
        self.private_entry(inspected.and_then(|entry| Some(&self.identity(&entry)?.model)).or_else(stocked)?)
    }

    pub(super) fn awaits_look(&self, id: &EntryId) -> bool {
        self.reveals.contains_key(id) || self.entries.get(id).is_some_and(|entry| entry.access.is_none())
    }

    pub(super) fn jobs(&self, chain: &Chain) -> Vec<Owed<Self>> {
        let mut jobs: Vec<_> = self
            .draw
            .iter()
            .flat_map(|draw| draw.tasks().into_iter().filter_map(|task| self.job_of(draw, task)))
            .collect();
        jobs.extend(
            self.inspection()
                .map(|job| Owed::new(job.entry.inspection_key(), Block(0), Job::Fetch(Fetch::Inspect(job)))),
        );
        let look = |entry: &EntryId, model: &Revision, at: Time, is_vigil| {
            let job = Job::Fetch(Fetch::Look { entry: *entry, model: model.clone() });
            Owed { is_vigil, ..Owed::new(format!("look/{entry}/{}", at.0), chain.block_by(Start::Time(at)), job) }
        };
        let unseen = self.entries.iter().filter(|(_, entry)| entry.access.is_none());
        jobs.extend(unseen.map(|(id, entry)| look(id, &entry.identity.model, entry.look_at, entry.wait.is_some())));
        jobs.extend(
            self.reveals.iter().map(|(id, reveal)| look(id, &reveal.model, reveal.look_at, reveal.due.is_none())),
        );
        let awards = &self.rules.awards;
        if !awards.source.is_empty() && (!self.titles.places.is_empty() || !self.engines.reigns().is_empty()) {
            let from = self.approvals_read_at.map(|block| block + awards.read_every);
            let job = Fetch::Approvals {
                source: awards.source.clone(),
                key: awards.key,
                known: Digest::of(codec::encode(&self.approvals)),
            };
            let owed =
                Owed::new(format!("approvals/{}", from.unwrap_or_default()), from.unwrap_or_default(), Job::Fetch(job));
            jobs.push(Owed { is_vigil: from.is_some(), ..owed });
        }
        jobs.extend(self.engine_jobs(chain).chain(self.inference_job(chain)));
        jobs
    }

    /// Of the folder with that key.
    pub(super) fn need_of(&self, key: &Digest) -> Need {
        let in_turn = self.draw.iter().flat_map(Draw::seats_in_turn).map(|(_, seat)| &seat.model);
        let inspected = self.inspecting.and_then(|inspecting| Some(&self.identity(&inspecting.entry)?.model));
        let of_entries = self.entries.values().map(|entry| &entry.identity).flat_map(|own| {
            let parents =
                own.parents.iter().filter(|id| !self.is_void(id)).filter_map(|id| Some(&self.identity(id)?.model));
            parents.chain([&own.model]).chain(own.checked.as_ref().map(|checked| &checked.base))
        });
        let seated = self.draw.iter().flat_map(|draw| &draw.seats).map(|seat| &seat.model);
        let is_it = |model: &Revision| model.key() == *key;
        if in_turn.chain(inspected).any(is_it) {
            Need::Now
        } else if of_entries.chain(seated).any(is_it) || self.bases.iter().any(is_it) {
            Need::Later
        } else {
            Need::None
        }
    }
}

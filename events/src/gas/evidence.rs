//! What a window and its runs commit to. Each holdout is a part of its own, so that it can be
//! released alone, and all other datasets are part 0.

use serde::{Deserialize, Serialize};

use super::{Fact, Gas, Group, Lane, Measurement, Order, Outcome, Outputs, RunId, RunKind, Window};
use crate::{
    Digest, Hotkey, Observation, Unfit, codec,
    evidence::{Content, Seal, Sealed, decode},
    rulebook::require,
};

/// The samples of one part.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Samples {
    pub datasets: Vec<Listing>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    /// An index into the window's datasets.
    pub dataset: usize,
    /// A holdout's real name.
    pub name: String,
    /// It ordered this dataset's draw and no other, and it salts this file's hash.
    pub seed: Digest,
    pub samples: Vec<Listed>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    /// The hash of the encoded media.
    pub digest: Digest,
    pub generator: Option<Hotkey>,
    pub in_exam: bool,
    pub in_full: bool,
}

impl Listing {
    fn samples_in(&self, kind: RunKind) -> impl Iterator<Item = (usize, Digest, Option<Hotkey>)> {
        let is_in = move |sample: &&Listed| if kind == RunKind::Exam { sample.in_exam } else { sample.in_full };
        self.samples.iter().filter(is_in).map(|sample| (self.dataset, sample.digest, sample.generator))
    }
}

fn seal(lane: Lane, version: u32, part: usize) -> Seal {
    Seal(format!("{lane}/v{version}/{part}"))
}

impl Window {
    /// The indexes of the datasets in each part.
    pub fn datasets_by_part(&self) -> Vec<Vec<usize>> {
        let is_holdout =
            |index: &usize| self.datasets.get(*index).is_some_and(|dataset| dataset.group == Group::Holdout);
        let (holdouts, open): (Vec<_>, _) = (0..self.datasets.len()).partition(is_holdout);
        [open].into_iter().chain(holdouts.into_iter().map(|index| vec![index])).collect()
    }

    /// How many parts a run has. An exam has no holdouts.
    pub fn parts_in(&self, kind: RunKind) -> usize {
        if kind == RunKind::Exam { 1 } else { self.datasets_by_part().len() }
    }

    /// The datasets that a seal covers.
    pub fn datasets_under(&self, wanted: &Seal) -> Vec<usize> {
        let mut parts = self.datasets_by_part().into_iter().enumerate();
        parts
            .find(|(part, _)| seal(self.lane, self.version, *part) == *wanted)
            .map(|(_, datasets)| datasets)
            .unwrap_or_default()
    }

    fn check_samples(&self, seal: &Seal, Samples { datasets }: &Samples) -> Result<(), Unfit> {
        let agrees = |listing: &Listing| {
            self.datasets.get(listing.dataset).is_some_and(|dataset| {
                let is_counted = |kind| listing.samples_in(kind).count() == dataset.samples(kind) as usize;
                Group::of_dataset(&listing.name) == dataset.group
                    && listing.name.ends_with(super::DAMAGED) == dataset.is_damaged()
                    && (dataset.group == Group::Holdout || listing.name == dataset.name)
                    && is_counted(RunKind::Exam)
                    && is_counted(RunKind::Full)
            })
        };
        require!(
            datasets.iter().map(|listing| listing.dataset).eq(self.datasets_under(seal)) && datasets.iter().all(agrees),
            "the samples of {seal} are not those that the window describes"
        );
        Ok(())
    }
}

impl Gas {
    fn package_of(&self, run: &RunId) -> Option<Digest> {
        let package = match run.kind {
            RunKind::Defence => &self.thrones.get(&run.lane)?.king.as_ref()?.package,
            _ => self.entries.get(&run.submission)?.package.as_ref()?,
        };
        Some(package.file_hash)
    }

    pub(super) fn sealed(&self, fact: &Fact) -> Option<Vec<Sealed>> {
        Some(match fact {
            Fact::Frozen(window) => {
                let sealed = |(part, &digest)| Sealed {
                    seal: seal(window.lane, window.version, part),
                    digest,
                    content: Content::Samples,
                };
                window.parts.iter().enumerate().map(sealed).collect()
            }
            Fact::Ran { run, outcome: Outcome::Measured { evidence, .. }, .. } => {
                let (window, package) = (self.window(run.lane)?, self.package_of(run)?);
                let parts = evidence.iter().zip(&window.parts).zip(window.datasets_by_part()).enumerate();
                let sealed = |(part, ((&digest, &samples), datasets)): (_, (_, Vec<usize>))| {
                    let counts = datasets.iter().filter_map(|index| window.datasets.get(*index));
                    let count = counts.map(|dataset| u64::from(dataset.samples(run.kind))).sum();
                    Sealed {
                        seal: seal(run.lane, window.version, part),
                        digest,
                        content: Content::Outputs { samples, count, package },
                    }
                };
                parts.map(sealed).collect()
            }
            _ => return None,
        })
    }

    pub(super) fn check_evidence(
        &self,
        fact: &Fact,
        sealed: &Sealed,
        bytes: &[u8],
        listing: &[u8],
    ) -> Result<(), Unfit> {
        match (fact, sealed.content) {
            (Fact::Frozen(window), _) => window.check_samples(&sealed.seal, &decode(bytes, &sealed.digest)?),
            (
                Fact::Ran { run, outcome: Outcome::Measured { measurement, .. }, .. },
                Content::Outputs { samples, .. },
            ) => {
                let (outputs, Samples { datasets }): (Outputs, _) =
                    (decode(bytes, &sealed.digest)?, decode(listing, &samples)?);
                let committed = datasets.iter().flat_map(|listing| listing.samples_in(run.kind));
                require!(
                    outputs.rows.iter().map(|row| (row.dataset, row.sample, row.generator)).eq(committed),
                    "the run {run} was not made on the samples that its window committed to in {}",
                    sealed.seal
                );
                let Measurement { tallies: derived, fooling } =
                    self.window(run.lane).map(|window| outputs.measure(window)).unwrap_or_default();
                // GAS-Station is never a holdout, so one part has all of it.
                require!(
                    fooling == measurement.fooling || sealed.seal != seal(run.lane, run.version, 0),
                    "the generators' counts in {run} are not those that its evidence gives"
                );
                for Listing { dataset, .. } in datasets {
                    let (recorded, due) = (measurement.tallies.get(dataset), derived.get(dataset));
                    require!(
                        recorded == due,
                        "for dataset {dataset} of {run}, recorded {recorded:?}, but the evidence gives {due:?}"
                    );
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn released_by(&self, observation: &Observation<Self>) -> Vec<Seal> {
        match observation {
            Observation::Reported(Fact::Frozen(next)) => {
                let closed = self.thrones.get(&next.lane).and_then(|throne| throne.window.as_ref());
                closed.map(|window| seal(window.lane, window.version, 0)).into_iter().collect()
            }
            Observation::Ordered { order: crate::Order::Rulebook(Order::Retire { lane, parts }), .. } => {
                parts.iter().map(|&(version, part)| seal(*lane, version, part)).collect()
            }
            _ => Vec::new(),
        }
    }
}

impl Samples {
    pub(super) fn digests(bytes: &[u8]) -> Vec<Digest> {
        let datasets = codec::decode::<Self>(bytes).map(|samples| samples.datasets).unwrap_or_default();
        datasets.iter().flat_map(|listing| &listing.samples).map(|sample| sample.digest).collect()
    }
}

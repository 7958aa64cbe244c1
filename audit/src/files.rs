//! The files beside a log: each that should be there is, and says what its event says.

use std::collections::{BTreeMap, BTreeSet};

use regnal_events::{
    Digest, Rulebook,
    evidence::{Content, Inventory, Seal, Sealed},
};
use regnal_storage::{Error, History, Result, export::Folder};

use crate::Counts;

pub(crate) struct FileCheck<'a> {
    history: &'a History,
    inventory: &'a Inventory,
    /// What an earlier audit checked, if that is to be left out.
    checked: Option<&'a BTreeSet<Seal>>,
    counts: &'a mut Counts,
    /// The latest windows' lists of samples, which each of their runs needs. `None` for a bad one.
    lists: BTreeMap<Digest, Option<Vec<u8>>>,
    /// Each sample that the export should have, with its folder.
    samples: BTreeSet<(Digest, Folder)>,
}

/// More than the parts of one window in each lane.
const LISTS_KEPT: usize = 4096;

impl<'a> FileCheck<'a> {
    pub fn new(
        history: &'a History,
        inventory: &'a Inventory,
        checked: Option<&'a BTreeSet<Seal>>,
        counts: &'a mut Counts,
    ) -> Self {
        Self { history, inventory, checked, counts, lists: BTreeMap::new(), samples: BTreeSet::new() }
    }

    /// What is wrong with the evidence of a fact that is about to be observed.
    pub fn check<R: Rulebook>(&mut self, rulebook: &R, fact: &R::Fact) -> Result<Vec<String>> {
        let mut problems = Vec::new();
        for sealed in rulebook.evidence(fact) {
            let outputs = if let Content::Outputs { count, .. } = sealed.content { count } else { 0 };
            self.counts.outputs = self.counts.outputs.saturating_add(outputs);
            let is_checked = self.checked.is_some_and(|checked| checked.contains(&sealed.seal));
            match if is_checked { Ok(true) } else { self.verify(rulebook, fact, &sealed) } {
                Ok(true) => {
                    self.counts.evidence += 1;
                    self.counts.outputs_recomputed = self.counts.outputs_recomputed.saturating_add(outputs);
                }
                Ok(false) => self.counts.sealed += 1,
                Err(Error::Damaged(problem)) => problems.push(problem),
                Err(error) => return Err(error),
            }
        }
        // A file that is missing or damaged has been reported at the event that commits to it.
        let read = |seal: &Seal, digest: &Digest| self.history.evidence(self.inventory, seal, digest).ok().flatten();
        problems.extend(rulebook.derive_again(fact, &read).err().map(|unfit| unfit.0));
        Ok(problems)
    }

    /// False if the evidence is not at hand, and need not be.
    fn verify<R: Rulebook>(&mut self, rulebook: &R, fact: &R::Fact, sealed: &Sealed) -> Result<bool> {
        if sealed.content == Content::Other {
            return Ok(self.history.evidence(self.inventory, &sealed.seal, &sealed.digest)?.is_some());
        }
        let list = if let Content::Outputs { samples, .. } = sealed.content { samples } else { sealed.digest };
        if self.lists.len() > LISTS_KEPT {
            self.lists.clear();
        }
        if !self.lists.contains_key(&list) {
            // A bad list is reported once, at its own event.
            self.lists.insert(list, None);
            self.lists.insert(list, self.history.evidence(self.inventory, &sealed.seal, &list)?);
        }
        let Some(Some(samples)) = self.lists.get(&list) else { return Ok(false) };
        let verdict = match sealed.content {
            Content::Samples => {
                let has_sealed_samples = Folder::SealedSamples.of(self.history.export.dir()).exists();
                let folder = match self.inventory.released.get(&sealed.seal) {
                    Some(true) => Some(Folder::Samples),
                    _ => has_sealed_samples.then_some(Folder::SealedSamples),
                };
                self.samples.extend(
                    folder
                        .into_iter()
                        .flat_map(|folder| R::samples(samples).into_iter().map(move |sample| (sample, folder))),
                );
                rulebook.verify(fact, sealed, samples, samples)
            }
            Content::Outputs { .. } | Content::Other => {
                let Some(outputs) = self.history.evidence(self.inventory, &sealed.seal, &sealed.digest)? else {
                    return Ok(false);
                };
                rulebook.verify(fact, sealed, &outputs, samples)
            }
        };
        verdict.map(|()| true).map_err(|unfit| Error::Damaged(unfit.0))
    }

    /// The problems with published samples and packages, and what was not looked at.
    pub fn finish(self, is_incremental: bool) -> Result<(Vec<String>, Vec<String>)> {
        let packages = self.inventory.packages.iter().map(|package| (*package, Folder::Packages));
        let files: Vec<_> = self.samples.into_iter().chain(packages).collect();
        if self.history.is_remote() || is_incremental {
            let has_any = self.inventory.released.values().any(|has_samples| *has_samples) || !files.is_empty();
            return Ok((
                Vec::new(),
                Vec::from_iter(
                    has_any.then(|| "published samples and packages, except those that a rerun fetches".into()),
                ),
            ));
        }
        let mut problems = Vec::new();
        for (digest, folder) in files {
            match folder.of(self.history.export.dir()).check(&digest) {
                Ok(true) => {}
                Ok(false) => problems.push(format!("{}/{digest} is missing", folder.name())),
                Err(Error::Damaged(problem)) => problems.push(problem),
                Err(error) => return Err(error),
            }
        }
        Ok((problems, Vec::new()))
    }
}

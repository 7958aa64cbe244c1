//! Files that events commit to by hash, and their release.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Digest, Event, Observation, Rulebook, State, Unfit, codec, rulebook::require};

/// Names the evidence that is released together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Seal(pub String);

#[derive(Clone, Debug, PartialEq)]
pub struct Sealed {
    pub seal: Seal,
    pub digest: Digest,
    pub content: Content,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content {
    /// The samples that a window drew, with the seed that drew them.
    Samples,
    /// What a package made of the samples in another file.
    Outputs { samples: Digest, count: u64, package: Digest },
    /// What is checked only together with other files, such as a sketch of weights or a judge's replies.
    Other,
}

/// Gives a file of evidence, if it is at hand.
pub type Reader<'a> = &'a dyn Fn(&Seal, &Digest) -> Option<Vec<u8>>;

/// Reads a file that an event commits to.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8], digest: &Digest) -> Result<T, Unfit> {
    require!(Digest::of(bytes) == *digest, "the evidence is not the file that the event commits to");
    codec::decode(bytes).map_err(|error| Unfit(format!("the evidence {digest} cannot be read: {error}")))
}

/// The export now has all the evidence under these seals.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Publication {
    pub seals: Vec<Seal>,
    /// Whether it also has the samples themselves.
    pub has_samples: bool,
    pub packages: Vec<Digest>,
    /// Evidence under those seals that a restore could not bring back.
    pub lost: Vec<Digest>,
}

/// Every file that a log names.
#[derive(Default)]
pub struct Inventory {
    pub evidence: Vec<Sealed>,
    /// With whether the samples themselves are published too.
    pub released: BTreeMap<Seal, bool>,
    pub packages: BTreeSet<Digest>,
    pub lost: BTreeSet<Digest>,
}

impl Inventory {
    /// Takes in an event that is about to be applied.
    pub fn see<R: Rulebook>(&mut self, state: &State<R>, event: &Event<R>) {
        match event {
            Event::Observed(Observation::Reported(fact)) => self.evidence.extend(state.rulebook().evidence(fact)),
            Event::Observed(Observation::Published(Publication { seals, has_samples, packages, lost })) => {
                self.released.extend(seals.iter().map(|seal| (seal.clone(), *has_samples)));
                self.packages.extend(packages);
                self.lost.extend(lost);
            }
            _ => {}
        }
    }
}

impl fmt::Display for Seal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

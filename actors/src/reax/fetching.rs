//! Looking at repositories, and fetching and checking the models in them.

use std::io::Read;

use anyhow::{Context, Result, anyhow};
use regnal_engine::{
    Fault,
    language::{
        Refusal, Role,
        listing::{self, Listed},
    },
};
use regnal_events::{
    Digest, codec,
    reax::{
        Approval, Checked, Fact, Fetch, Hashes, Inspect, Inspection, Limits, MAX_APPROVALS_BYTES, Reax, Revision,
        Sight, Stock,
    },
};

use super::draws::read_unless_lost;
use crate::{
    Stage, Surroundings, View,
    competition::tidy,
    packages::{Copy, Listing, ModelHost, Opened, Repo, Supplier, key_of},
};

/// The log keeps them for ever.
pub(super) const MAX_VIOLATIONS: usize = 20;

/// Why an inspection ends early.
enum Stop {
    Found(Inspection),
    Failed(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

struct Fetcher<'a> {
    surroundings: &'a Surroundings,
    supplier: Supplier<'a>,
}

pub(super) fn fetch(surroundings: &Surroundings, latest: &dyn Fn() -> View<Reax>, job: &Fetch) -> Result<Fact> {
    let (host, needs) = (&*surroundings.host, &|key: &Digest| latest().need(key));
    let is_owed = &|| {
        latest()
            .state
            .owed()
            .iter()
            .any(|owed| matches!(&owed.job, regnal_events::jobs::Job::Fetch(other) if other == job))
    };
    let fetcher = |limits| Fetcher { surroundings, supplier: Supplier { host, limits, needs, is_owed } };
    Ok(match job {
        Fetch::Look { entry, model } => Fact::Looked { entry: *entry, sight: look(host, model)? },
        Fetch::Inspect(job) => {
            let inspection = match fetcher(&job.limits).inspect(job) {
                Ok(inspection) | Err(Stop::Found(inspection)) => inspection,
                Err(Stop::Failed(error)) => return Err(error),
            };
            Fact::Inspected { entry: job.entry, inspection }
        }
        &Fetch::Stock { draw, seat, ref model, hashes, ref limits } => {
            Fact::Stocked { draw, seat, stock: fetcher(limits).stock(model, hashes)? }
        }
        Fetch::Engine(job) => {
            let rig = surroundings.services.rig.as_ref().context("[engines] is not configured")?;
            Fact::Engine(rig.work(surroundings, job, is_owed)?)
        }
        Fetch::Roll(hotkeys) => Fact::Inference(
            surroundings.services.examiner.as_ref().context("[inference] is not configured")?.roll(hotkeys)?,
        ),
        Fetch::Approvals { source, key, known } => {
            let mut file = Vec::new();
            if let Opened::Content { bytes, .. } = host.open(source, 0)? {
                bytes.take(MAX_APPROVALS_BYTES as u64 + 1).read_to_end(&mut file)?;
            }
            let approvals = Approval::valid_in(&file, key);
            Fact::Approvals((Digest::of(codec::encode(&approvals)) != *known).then_some(approvals))
        }
    })
}

fn look(host: &dyn ModelHost, model: &Revision) -> Result<Sight> {
    let listing = match host.repo(model)? {
        Repo::Listed(listing) if listing.is_gated => listing,
        Repo::Listed(listing) => return Ok(Sight::Public(listing.digest())),
        Repo::Unreachable => return Ok(Sight::Unreachable),
        Repo::NoRevision => return Ok(Sight::NoRevision),
    };
    // The hub shows a gated repository's README to anyone, so access is tried on its weights.
    let weights = listing.files.iter().find(|(file, _)| file.is_weights());
    let opened = weights.map(|(file, _)| host.open(&key_of(model, &file.path), 0)).transpose()?;
    Ok(if matches!(opened, Some(Opened::Missing(_))) { Sight::NoAccess } else { Sight::Gated(listing.digest()) })
}

/// What a model's refusal means for the entry.
fn refused(refusal: Refusal, role: Role, has_weights: bool) -> Stop {
    let whose =
        |text: &str| tidy(&if role == Role::Base { format!("as for its declared base, {text}") } else { text.into() });
    match refusal {
        Refusal::Violations(violations) => {
            let violations = violations.iter().take(MAX_VIOLATIONS).map(|violation| whose(violation)).collect();
            Stop::Found(Inspection::Broken { violations, has_weights })
        }
        Refusal::Ours(Fault::Unsupported(reason)) => Stop::Found(Inspection::Unsupported(whose(&reason))),
        Refusal::Ours(fault) => fault.into(),
    }
}

fn unobtainable(model: &Revision, role: Role) -> Stop {
    Stop::Found(if role == Role::Base { Inspection::BaseUnobtainable(model.clone()) } else { Inspection::Denied })
}

impl Fetcher<'_> {
    fn limits(&self) -> &Limits {
        self.supplier.limits
    }

    fn listing(&self, model: &Revision, role: Role) -> Result<Listing, Stop> {
        let Repo::Listed(listing) = self.supplier.host.repo(model)? else { return Err(unobtainable(model, role)) };
        let files = listing.listed();
        let has_weights = role == Role::Base || files.iter().any(Listed::is_weights);
        Refusal::unless_none(listing::violations(&files, role, self.limits()))
            .map_err(|refusal| refused(refusal, role, has_weights))?;
        Ok(listing)
    }

    fn download(&self, copy: &Copy, listing: &Listing, role: Role, is_due: fn(&Listed) -> bool) -> Result<(), Stop> {
        let fetched = self.surroundings.timings.time(Stage::Download, || copy.fetch(listing, is_due, self.supplier))?;
        fetched.map_err(|refusal| match refusal.is_too_large {
            true => refused(Refusal::Violations(vec![refusal.reason]), role, true),
            false => unobtainable(copy.model(), role),
        })
    }

    /// Its hashes, and its number of parameters.
    fn examine(&self, copy: &Copy, listing: &Listing, role: Role) -> Result<(Hashes, u64), Stop> {
        self.download(copy, listing, role, |_| true)?;
        let examined = self
            .surroundings
            .sandbox
            .examine(&copy.dir(), self.limits())?
            .map_err(|refusal| refused(refusal, role, true))?;
        copy.vouch()?;
        Ok(examined)
    }

    /// Whatever can refuse it cheaply comes first.
    fn inspect(&self, job: &Inspect) -> Result<Inspection, Stop> {
        let Surroundings { shelf, sandbox, secret, data, .. } = self.surroundings;
        let (listing, copy) = (self.listing(&job.model, Role::Entry)?, shelf.copy_of(&job.model)?);
        self.download(&copy, &listing, Role::Entry, |file| !file.is_weights())?;
        let base =
            sandbox.preview(&copy.dir(), job.entry.hotkey)?.map_err(|refusal| refused(refusal, Role::Entry, true))?;
        if base == job.model {
            return Err(refused(
                Refusal::Violations(vec!["it declares itself as its base".into()]),
                Role::Entry,
                false,
            ));
        }
        let (base_listing, base_copy) = (self.listing(&base, Role::Base)?, shelf.copy_of(&base)?);
        let (base_hashes, _) = self.examine(&base_copy, &base_listing, Role::Base)?;
        let (hashes, parameters) = self.examine(&copy, &listing, Role::Entry)?;

        let sketched = sandbox.sketch([copy.dir(), base_copy.dir()], secret.derive("sketch"))?;
        let (mut close, mut sketch) = (Vec::new(), None);
        if let Some(own) = &sketched.sketch {
            close = job.compare(&base_hashes, own, |_, digest| read_unless_lost(data, digest))?;
            sketch = Some(data.evidence().put(codec::encode(own).as_slice())?);
        }
        let checked =
            Checked { hashes, parameters, base: base.clone(), base_hashes, sketch, suspicions: sketched.suspicions };
        Ok(Inspection::Sound { checked: checked.into(), close })
    }

    fn stock(&self, model: &Revision, hashes: Hashes) -> Result<Stock> {
        let copy = self.surroundings.shelf.copy_of(model)?;
        if copy.is_whole() {
            return Ok(Stock::Held);
        }
        // The limits were met when it was checked, and a later change of them is no fault of its own.
        let fetcher = Fetcher { supplier: Supplier { limits: &Limits::NONE, ..self.supplier }, ..*self };
        let again = fetcher.listing(model, Role::Base).and_then(|listing| fetcher.examine(&copy, &listing, Role::Base));
        match again {
            Ok((again, _)) if again == hashes => Ok(Stock::Downloaded),
            Ok(_) => copy.disown().map(|()| Stock::Changed),
            Err(Stop::Found(Inspection::BaseUnobtainable(_))) => Ok(Stock::Denied),
            Err(Stop::Found(other)) => Err(anyhow!("{model} passed its checks once, and now gives {other:?}")),
            Err(Stop::Failed(error)) => Err(error),
        }
    }
}

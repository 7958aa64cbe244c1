//! Unpacking a backup, and mending a data directory.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use regnal_events::{Rulebook, codec, with_rulebook};
use regnal_storage::{
    DataDir, History,
    durable::{self, Access},
    export::{self, Export, Folder},
    mend::Mending,
    replay::{inventory, rulebook_of},
};

use super::{
    Standing,
    backup::{Label, copy_files},
};
use crate::Secret;

pub struct Restored {
    pub events: u64,
    pub standing: Option<Standing>,
    /// Where the files that were replaced now are.
    pub set_aside: Option<PathBuf>,
    /// Files of evidence that no copy had.
    pub lost: usize,
}

pub fn is_backup(path: &Path) -> bool {
    Label::path(path).is_file()
}

/// Into an empty directory.
pub fn unpack(backup: &Path, data: &DataDir, password: &str) -> Result<Restored> {
    let (label, from) = (Label::read(backup)?, DataDir::new(backup));
    let (secret, history) = (label.vault.unlock(password)?, History::on_disk(&from.export())?);
    data.create_empty().context("a backup is restored into an empty directory; move the old one aside")?;
    let behind = || Standing::Behind("its backup was made while it ran".into());
    if label.is_overtaken { behind() } else { Standing::Unverified }.write(data)?;
    copy_files(&from, data, label.is_simulation)?;
    with_rulebook!(rulebook_of(&history.export)?.as_str(), R => export::copy::<R, anyhow::Error>(&history, &data.export(), |_| Ok(()))?);
    secret.write_either(data, label.is_simulation)?;
    restore(data, None)
}

/// Makes the store and the export whole and level, from whichever of them is sound, or from a copy
/// of the export that was published.
pub fn restore(data: &DataDir, published: Option<&History>) -> Result<Restored> {
    let (secret, _) = Secret::of_either(data)?;
    let mending = Mending::survey(data, published)?;
    let rulebook = mending.rulebook()?;
    let notary = secret.notary(&rulebook);
    if let Some(published) = published {
        ensure!(published.attested().identity.key() == notary.identity().key(), "that export is of another node's log");
    }
    match (mending.missing_from(), published) {
        (Some(size), _) => {
            Standing::Behind(format!("it once had {size} events, and only {} can be found", mending.size()))
                .write(data)?
        }
        (None, Some(published)) if published.attested().checkpoint.size == mending.size() => {
            Standing::Level.write(data)?
        }
        (None, _) => {}
    }
    let events = mending.size();
    let (set_aside, lost) =
        with_rulebook!(rulebook.as_str(), R => (mending.mend::<R>(&notary)?, gather_evidence::<R>(data)?));
    Ok(Restored { events, standing: Standing::read(data)?, set_aside, lost })
}

/// Released evidence is in two places, and either can make up for the other.
fn gather_evidence<R: Rulebook>(data: &DataDir) -> Result<usize> {
    let inventory = inventory::<R>(&Export::open(&data.export())?)?;
    let (private, public, mut lost) = (data.evidence(), Folder::Evidence.of(&data.export()), Vec::new());
    for sealed in &inventory.evidence {
        match (private.holds(&sealed.digest), public.holds(&sealed.digest)) {
            (false, true) => _ = private.copy_from(&public, &sealed.digest)?,
            (true, false) if inventory.released.contains_key(&sealed.seal) => {
                _ = public.copy_from(&private, &sealed.digest)?
            }
            (false, false) => lost.push(sealed.digest),
            _ => {}
        }
    }
    private.sync()?;
    durable::write(&data.lost(), &codec::seal(&lost), Access::Owner)?;
    Ok(lost.len())
}

pub fn record_discontinuity(data: &DataDir, reason: &str) -> Result<()> {
    ensure!(!reason.trim().is_empty() && reason.len() <= 1000, "a discontinuity needs a reason, of at most 1000 bytes");
    ensure!(Standing::read(data)?.is_some(), "{} has not been restored, so it has lost nothing", data.root().display());
    Standing::Discontinuous(reason.into()).write(data)
}

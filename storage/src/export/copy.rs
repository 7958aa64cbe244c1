//! Copying an export, with every file that its events name.

use std::path::Path;

use regnal_events::{
    Digest, Rulebook,
    evidence::{Content, Inventory},
};

use super::{Folder, Writer};
use crate::{Error, Files, History, Result, durable::Access, replay::inventory};

/// `more` may add other files. The checkpoint goes last, so it never names one that is not there.
pub fn copy<R: Rulebook, E: From<Error>>(
    history: &History,
    out: &Path,
    more: impl FnOnce(&Inventory) -> Result<(), E>,
) -> Result<(), E> {
    copy_or::<R, E>(history, out, Err, more)
}

/// Copies the events and every file that is sound, and counts those that are not.
pub fn salvage<R: Rulebook>(history: &History, out: &Path) -> Result<usize> {
    let mut unsound = 0;
    let count = |_| {
        unsound += 1;
        Ok(())
    };
    copy_or::<R, Error>(history, out, count, |_| Ok(())).map(|()| unsound)
}

fn copy_or<R: Rulebook, E: From<Error>>(
    history: &History,
    out: &Path,
    mut on_damage: impl FnMut(Error) -> Result<()>,
    more: impl FnOnce(&Inventory) -> Result<(), E>,
) -> Result<(), E> {
    let mut writer = Writer::open(out, &history.attested().identity)?;
    writer.check_source(&history.export)?;
    let inventory = inventory::<R>(&history.export)?;
    let mut copy = |folder: Folder, digest: &Digest| match history.copy_published(folder, digest, &folder.of(out)) {
        Ok(false) => on_damage(Error::Damaged(format!("{}/{digest} is missing", folder.name()))),
        Err(error) if error.is_damage() => on_damage(error),
        copied => copied.map(drop),
    };
    for sealed in inventory.evidence.iter().filter(|sealed| !inventory.lost.contains(&sealed.digest)) {
        let Some(&has_samples) = inventory.released.get(&sealed.seal) else { continue };
        copy(Folder::Evidence, &sealed.digest)?;
        if has_samples && sealed.content == Content::Samples {
            let list = Folder::Evidence.of(out).get(&sealed.digest)?.unwrap_or_default();
            R::samples(&list).iter().try_for_each(|sample| copy(Folder::Samples, sample))?;
        }
    }
    inventory.packages.iter().try_for_each(|package| copy(Folder::Packages, package))?;
    more(&inventory)?;
    Files::new(out.into(), Access::Everyone).sync()?;
    Ok(writer.copy(&history.export)?)
}

//! Unpacking a backup, and mending a data directory.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use regnal_events::{Need, codec, with_rulebook};
use regnal_storage::{
    DataDir, History,
    durable::{self, Access},
    export::{Export, Folder},
    mend::Mending,
    replay::{inventory, rulebook_of, walk},
};
use tracing::warn;

use super::{
    Standing,
    backup::{Clash, Label, copy_files},
};
use crate::{Competition, Secret, copy_samples};

const MAX_REASON_BYTES: usize = 1000;

/// What only the operator can know.
pub struct Word {
    /// The old node published nothing beyond these events.
    pub is_latest: bool,
    /// Why events that were published are given up.
    pub discontinuity: Option<String>,
}

pub struct Restored {
    pub events: u64,
    /// Why the node may not start yet.
    pub refusal: Option<String>,
    /// Where the files that were replaced now are.
    pub set_aside: Option<PathBuf>,
    /// Files of evidence that no copy had.
    pub lost: usize,
}

pub fn is_backup(path: &Path) -> bool {
    Label::path(path).is_file()
}

/// Into an empty directory, or into the same node's to make up for what it lacks.
pub fn unpack(backup: &Path, data: &DataDir, password: &str, word: Word) -> Result<Restored> {
    let (label, from) = (Label::read(backup)?, DataDir::new(backup));
    let (secret, history) = (label.vault.unlock(password)?, History::on_disk(&from.export())?);
    let key = secret.notary(&rulebook_of(&history.export)?).identity().key().to_owned();
    let is_ours = match Export::identity_in(&data.export()) {
        Ok(identity) => Some(identity.key() == key),
        Err(_) => Secret::of_either(data).ok().map(|(theirs, _)| theirs.0 == secret.0),
    };
    // An unpacking that was cut short has left its standing, and no log.
    if !is_ours.unwrap_or(data.restored().exists() && !data.holds_log()) {
        data.create_empty().context("a backup is restored into its own node's directory or an empty one")?;
    }
    if !data.holds_log() && !data.export().exists() {
        let standing = label.standing.unwrap_or_default();
        let known = standing.known.max(history.attested().checkpoint.size);
        Standing { known, held: 0, is_latest: false, ..standing }.write(data)?;
    }
    secret.write_either(data, label.is_simulation)?;
    restore(data, Some(&history), word)
}

/// Makes the store and the export whole and level, from whichever of them is sound, or from another
/// copy of the log.
pub fn restore(data: &DataDir, copy: Option<&History>, word: Word) -> Result<Restored> {
    let is_reason = |reason: &String| !reason.trim().is_empty() && reason.len() <= MAX_REASON_BYTES;
    ensure!(
        word.discontinuity.as_ref().is_none_or(is_reason),
        "a discontinuity needs a reason, of at most {MAX_REASON_BYTES} bytes"
    );
    let (secret, _) = Secret::of_either(data)?;
    let mending = Mending::survey(data, copy)?;
    let rulebook = mending.rulebook()?;
    let notary = secret.notary(&rulebook);
    ensure!(
        copy.is_none_or(|copy| copy.attested().identity.key() == notary.identity().key()),
        "that export is of another node's log"
    );
    // The folder around an export that is a backup's, or a node's own.
    let home = copy
        .filter(|copy| !copy.is_remote())
        .and_then(|copy| Some(copy.export.dir().canonicalize().ok()?.parent()?.to_owned()));
    let is_own = home == data.root().canonicalize().ok();
    let is_published = !is_own && !home.as_deref().is_some_and(is_backup);
    let is_level = is_published && copy.is_some_and(|copy| copy.attested().checkpoint.size == mending.size());

    let events = mending.size();
    let standing = judge(data, &mending, is_level, word)?;
    if let Some(home) = home.map(DataDir::new).filter(|home| !is_own && (is_backup(home.root()) || home.holds_log())) {
        copy_files(&home, data, Clash::Keep)?;
    }
    let (set_aside, lost) =
        with_rulebook!(rulebook.as_str(), R => (mending.mend::<R>(&notary)?, gather_files::<R>(data, copy)?));
    let refusal = standing.and_then(|standing| standing.check(data).err()).map(|refusal| refusal.to_string());
    Ok(Restored { events, refusal, set_aside, lost })
}

/// Records what is known of the log's length, before mending sets aside the files that told of it.
fn judge(data: &DataDir, mending: &Mending, is_level: bool, word: Word) -> Result<Option<Standing>> {
    let (earlier, held) = (Standing::read(data), mending.size());
    let is_cut = mending.claimed_size() > held;
    if earlier.is_none() && !is_cut && !mending.adds_events() {
        ensure!(word.discontinuity.is_none(), "{} has lost no events", data.root().display());
        return Ok(None);
    }
    let earlier = earlier.unwrap_or(Standing { held, is_latest: is_cut, ..Standing::default() });
    let has_grown = earlier.held > 0 && held > earlier.held;
    let standing = Standing {
        known: earlier.known.max(mending.claimed_size()),
        held,
        is_latest: is_level || word.is_latest || (earlier.is_latest && !has_grown),
        discontinuity: word.discontinuity.or(earlier.discontinuity.filter(|_| !has_grown)),
    };
    standing.write(data).map(|()| Some(standing))
}

/// What is published is in two places, and either can make up for the other. Counts the evidence that is in neither.
fn gather_files<R: Competition>(data: &DataDir, copy: Option<&History>) -> Result<usize> {
    let export = Export::open(&data.export())?;
    let (inventory, state) = (inventory::<R>(&export)?, walk::<R>(&export, |_, _, _| {})?);
    let [public, samples, packages] =
        [Folder::Evidence, Folder::Samples, Folder::Packages].map(|folder| folder.of(export.dir()));
    let (private, mut lost) = (data.evidence(), Vec::new());
    if let Some(copy) = copy.filter(|copy| !copy.is_remote()) {
        for folder in [Folder::Evidence, Folder::Samples, Folder::Packages] {
            folder.of(export.dir()).fill_from(&folder.of(copy.export.dir()), |_| true)?;
        }
        copy.sealed.iter().try_for_each(|sealed| private.fill_from(sealed, |_| true).map(drop))?;
    }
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
    data.packages().fill_from(&packages, |package| state.rulebook().need(state.chain(), package) == Need::Now)?;
    packages.fill_from(&data.packages(), |package| inventory.packages.contains(package))?;
    if !samples.exists()
        && let Err(error) =
            copy_samples::<R>(data, &export, &|seal| inventory.released.get(seal) == Some(&true), &samples, u64::MAX)
    {
        warn!("The published samples are gone, and cannot be read again from the datasets: {error:#}");
    }
    private.sync()?;
    durable::write(&data.lost(), &codec::seal(&lost), Access::Owner)?;
    Ok(lost.len())
}

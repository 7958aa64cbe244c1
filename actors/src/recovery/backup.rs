//! A folder that holds all that a move needs.
//!
//! It is laid out as a data directory is, without the store, which is made again from the export.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use regnal_events::{Digest, codec, with_rulebook};
use regnal_storage::{
    Checkpoint, DataDir, Files, History,
    durable::{self, Access},
    export,
    replay::rulebook_of,
};
use serde::{Deserialize, Serialize};

use super::{Standing, vault::Vault};
use crate::Secret;

/// The file that makes a folder a backup.
#[derive(Serialize, Deserialize)]
pub(super) struct Label {
    pub vault: Vault,
    pub is_simulation: bool,
    /// Whether the log is known to have gone on, or to have been longer.
    pub is_overtaken: bool,
}

pub struct Backup {
    pub checkpoint: Checkpoint,
    pub was_running: bool,
}

impl Label {
    pub fn path(backup: &Path) -> PathBuf {
        backup.join("backup")
    }

    pub fn read(backup: &Path) -> Result<Self> {
        let path = Self::path(backup);
        codec::unseal(&fs::read(&path)?).with_context(|| format!("{} is damaged; use another backup", path.display()))
    }
}

/// Makes a backup, or brings one up to date. At every moment the folder holds a whole one.
pub fn back_up(data: &DataDir, out: &Path, password: &str) -> Result<Backup> {
    let (secret, is_simulation) = Secret::of_either(data)?;
    ensure!(data.holds_log(), "{} has no history yet; run the node first", data.root().display());
    let (history, to) = (History::on_disk(data.root())?, DataDir::new(out));
    let was_running = !history.has_store();
    if Label::path(out).exists() {
        ensure!(
            Label::read(out)?.vault.unlock(password)?.0 == secret.0,
            "{} is another node's backup; choose another folder",
            out.display()
        );
    } else {
        to.create_empty()?;
        fs::set_permissions(out, Permissions::from_mode(0o700))?;
    }
    let label = |is_overtaken| {
        let label = Label { vault: Vault::lock(&secret, password)?, is_simulation, is_overtaken };
        anyhow::Ok(durable::write(&Label::path(out), &codec::seal(&label), Access::Owner)?)
    };
    label(true)?;

    // The export's checkpoint was read first, and an event's files are written before the event.
    copy_files(data, &to, is_simulation)?;
    with_rulebook!(rulebook_of(&history.export)?.as_str(), R => export::copy::<R, anyhow::Error>(&history, &to.export(), |_| Ok(()))?);
    for package in to.packages().digests().into_iter().filter(|package| !data.packages().path(package).exists()) {
        fs::remove_file(to.packages().path(&package))?;
    }
    label(was_running || matches!(Standing::read(data)?, Some(Standing::Behind(_))))?;
    Ok(Backup { checkpoint: history.attested().checkpoint, was_running })
}

/// All but the export and the secret.
pub(super) fn copy_files(from: &DataDir, to: &DataDir, is_simulation: bool) -> Result<()> {
    for folder in [DataDir::evidence, DataDir::packages, DataDir::retired] {
        let (from, to): (Files, Files) = (folder(from), folder(to));
        // A file's name is its hash, so one that is there is the same. One that has just gone was not needed.
        let is_new = |digest: &Digest| {
            to.path(digest).metadata().ok().map(|file| file.len())
                != from.path(digest).metadata().ok().map(|file| file.len())
        };
        from.digests()
            .iter()
            .filter(|digest| is_new(digest))
            .try_for_each(|digest| to.copy_from(&from, digest).map(drop))?;
    }
    copy_tree(&from.suites(), &to.suites())?;
    copy_tree(&from.audits(), &to.audits())?;
    copy_tree(&from.lost(), &to.lost())?;
    if is_simulation {
        copy_tree(&from.simulation().join("weights"), &to.simulation().join("weights"))?;
    }
    Ok(Files::new(to.root().into(), Access::Owner).sync()?)
}

fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    if from.is_dir() {
        durable::create_dir(to)?;
        let names = fs::read_dir(from)?
            .flatten()
            .map(|entry| entry.file_name())
            .filter(|name| !name.to_string_lossy().starts_with('.'));
        return names.into_iter().try_for_each(|name| copy_tree(&from.join(&name), &to.join(&name)));
    }
    if from.exists() && fs::read(from).ok() != fs::read(to).ok() {
        durable::write(to, &fs::read(from)?, Access::Owner)?;
    }
    Ok(())
}

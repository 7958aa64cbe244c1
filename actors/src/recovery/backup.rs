//! A folder that holds all that a move needs.
//!
//! It is laid out as a data directory is, without the store, which is made again from the export.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use regnal_events::{Need, Rulebook, codec, with_rulebook};
use regnal_storage::{
    Checkpoint, DataDir, Files, History,
    durable::{self, Access},
    export,
    replay::{rulebook_of, walk},
};
use serde::{Deserialize, Serialize};

use super::{Standing, vault::Vault};
use crate::Secret;

/// The file that makes a folder a backup.
#[derive(Serialize, Deserialize)]
pub(super) struct Label {
    pub vault: Vault,
    pub is_simulation: bool,
    /// Of a node that was itself restored, and has not run since.
    pub standing: Option<Standing>,
}

pub struct Backup {
    pub checkpoint: Checkpoint,
    /// Files that are damaged or missing in the data directory, and so are not in the backup.
    pub left_out: usize,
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
    let rulebook = rulebook_of(&history.export)?;
    ensure!(
        secret.notary(&rulebook).identity().key() == history.attested().identity.key(),
        "the secret in {} is not its log's; bring that back with `regnal restore BACKUP`",
        data.root().display()
    );
    let label = Label { vault: Vault::lock(&secret, password)?, is_simulation, standing: Standing::read(data) };
    let write_label = || durable::write(&Label::path(out), &codec::seal(&label), Access::Owner);
    if Label::path(out).exists() {
        ensure!(
            Label::read(out)?.vault.unlock(password)?.0 == secret.0,
            "{} is another node's backup; choose another folder",
            out.display()
        );
        export::Writer::open(&to.export(), &history.attested().identity)?.check_source(&history.export)?;
    } else {
        to.create_empty()?;
        fs::set_permissions(out, Permissions::from_mode(0o700))?;
        write_label()?;
    }

    // The export's checkpoint was read first, and an event's files are written before the event.
    let mut left_out = copy_files(data, &to, Clash::Replace)?;
    with_rulebook!(rulebook.as_str(), R => {
        left_out += export::salvage::<R>(&history, &to.export())?;
        prune::<R>(&history, &data.packages(), &to.packages())?;
    });
    write_label()?;
    Ok(Backup { checkpoint: history.attested().checkpoint, left_out })
}

/// A package that the node has lost, and still needs, stays in the backup.
fn prune<R: Rulebook>(history: &History, kept: &Files, backed_up: &Files) -> Result<()> {
    let state = walk::<R>(&history.export, |_, _, _| {})?;
    let mut gone = backed_up
        .digests()
        .into_iter()
        .filter(|package| !kept.path(package).exists() && state.rulebook().need(state.chain(), package) != Need::Now);
    Ok(gone.try_for_each(|package| fs::remove_file(backed_up.path(&package)))?)
}

/// What becomes of a note that both directories have.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Clash {
    Replace,
    Keep,
}

/// All but the export and the secret. Counts the files that are damaged in `from`.
pub(super) fn copy_files(from: &DataDir, to: &DataDir, clash: Clash) -> Result<usize> {
    let (lost, mut damaged) = (from.lost_evidence(), 0);
    for folder in [DataDir::evidence, DataDir::packages, DataDir::retired] {
        damaged += folder(to).fill_from(&folder(from), |digest| !lost.contains(digest))?;
    }
    for notes in
        [DataDir::suites, DataDir::audits, DataDir::lost, |data: &DataDir| data.simulation().join("transactions")]
    {
        copy_tree(&notes(from), &notes(to), clash)?;
    }
    Files::new(to.root().into(), Access::Owner).sync()?;
    Ok(damaged)
}

fn copy_tree(from: &Path, to: &Path, clash: Clash) -> Result<()> {
    if from.is_dir() {
        let mut names = fs::read_dir(from)?
            .flatten()
            .map(|entry| entry.file_name())
            .filter(|name| !name.to_string_lossy().starts_with('.'));
        return names.try_for_each(|name| copy_tree(&from.join(&name), &to.join(&name), clash));
    }
    if from.exists() && (clash == Clash::Replace || !to.exists()) && fs::read(from).ok() != fs::read(to).ok() {
        durable::create_dir(durable::parent(to))?;
        durable::write(to, &fs::read(from)?, Access::Owner)?;
    }
    Ok(())
}

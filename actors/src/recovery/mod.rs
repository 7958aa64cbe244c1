//! Backups, and starting again from one.
//!
//! A node that goes on from behind a checkpoint that it has published signs a second history, which
//! every auditor takes for fraud. So a restored node starts only once that is ruled out or admitted.

mod backup;
mod restore;
mod vault;

use std::fs;

use anyhow::{Context, Result, ensure};
use regnal_events::{Observation, Rulebook, State, codec};
use regnal_storage::{
    DataDir, Log,
    durable::{self, Access},
};
use serde::{Deserialize, Serialize};

pub use self::{
    backup::{Backup, back_up},
    restore::{Restored, Word, is_backup, restore, unpack},
};

/// Left in a data directory by a restore, until the node has logged it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    /// How many events the log is known to have had, and how many it has.
    known: u64,
    held: u64,
    /// Whether anything says that there were no more. A backup does not.
    is_latest: bool,
    /// Why the operator gave up on any that are missing.
    discontinuity: Option<String>,
}

impl Standing {
    /// One that is damaged is as doubtful as a backup.
    pub fn read(data: &DataDir) -> Option<Self> {
        let read = || fs::read(data.restored()).ok().and_then(|bytes| codec::unseal(&bytes)).unwrap_or_default();
        data.restored().exists().then(read)
    }

    fn write(&self, data: &DataDir) -> Result<()> {
        Ok(durable::write(&data.restored(), &codec::seal(self), Access::Owner)?)
    }

    pub(crate) fn is_discontinuous(&self) -> bool {
        self.discontinuity.is_some()
    }

    /// Says why the node may not start.
    pub fn check(&self, data: &DataDir) -> Result<()> {
        let Self { known, held, is_latest, discontinuity: None } = self else { return Ok(()) };
        ensure!(
            held >= known,
            Self::refusal(data, &format!("it once had {known} events, and only {held} can be found"))
        );
        ensure!(
            is_latest,
            "{}. If the old node has not run since the backup, say so with `regnal restore --data {} --latest`",
            Self::refusal(data, "it comes from a backup"),
            data.root().display()
        );
        Ok(())
    }

    pub(crate) fn refusal(data: &DataDir, reason: &str) -> String {
        let data = data.root().display();
        format!(
            "{data} may lack events that it has published, since {reason}. Bring them back with `regnal restore URL --data {data}`, \
             from the export as it was last published. If there is none, admit the loss with `regnal restore --data {data} --discontinuity REASON`"
        )
    }

    pub(crate) fn clear(data: &DataDir) -> Result<()> {
        if data.restored().exists() {
            fs::remove_file(data.restored()).context("cannot note that the restore is logged")
        } else {
            Ok(())
        }
    }
}

/// A node's log, its state unless it is empty, and what a restore has left to be logged.
pub(crate) type Opened<R> = (Log, Option<State<R>>, Option<Observation<R>>);

/// Damage names its remedy.
pub(crate) fn open_log<R: Rulebook>(data: &DataDir) -> Result<Opened<R>> {
    let standing = Standing::read(data);
    standing.iter().try_for_each(|standing| standing.check(data))?;
    let restored = standing.map(|Standing { discontinuity, .. }| Observation::Restored { discontinuity });
    let (log, state) = Log::open(data).map_err(|error| with_remedy(error, data))?;
    Ok((log, state, restored))
}

pub(crate) fn with_remedy(error: regnal_storage::Error, data: &DataDir) -> anyhow::Error {
    match error {
        regnal_storage::Error::Damaged(_) => {
            anyhow::anyhow!("{error}. `regnal restore --data {}` mends it", data.root().display())
        }
        other => other.into(),
    }
}

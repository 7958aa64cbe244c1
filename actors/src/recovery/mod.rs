//! Backups, and starting again from one.
//!
//! A node that goes on from behind a checkpoint that it has published signs a second history, which
//! every auditor takes for fraud. So a restored node starts only once that is ruled out or admitted.

mod backup;
mod restore;
mod vault;

use std::fs;

use anyhow::{Context, Result, bail};
use regnal_events::{Observation, Rulebook, State, codec};
use regnal_storage::{
    DataDir, Log,
    durable::{self, Access},
};
use serde::{Deserialize, Serialize};

pub use self::{
    backup::{Backup, back_up},
    restore::{Restored, is_backup, record_discontinuity, restore, unpack},
};

/// Left in a data directory by a restore, until the node has logged it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Standing {
    /// From the backup of a node that had stopped, and may never have run again.
    Unverified,
    /// Events are known to be missing, for this reason.
    Behind(String),
    /// Level with the published log.
    Level,
    /// The operator gave up on the missing events, for this reason.
    Discontinuous(String),
}

impl Standing {
    pub fn read(data: &DataDir) -> Result<Option<Self>> {
        let path = data.restored();
        let read = || fs::read(&path).ok().and_then(|bytes| codec::unseal(&bytes));
        Ok(path.exists().then(|| read().unwrap_or_else(|| Self::Behind(format!("{} is damaged", path.display())))))
    }

    pub(crate) fn write(&self, data: &DataDir) -> Result<()> {
        Ok(durable::write(&data.restored(), &codec::seal(self), Access::Owner)?)
    }

    /// What the node must log as it starts, or why it may not.
    pub(crate) fn observation<R: Rulebook>(self, data: &DataDir) -> Result<Observation<R>> {
        Ok(match self {
            Self::Behind(reason) => bail!("{}", Self::refusal(data, &reason)),
            Self::Discontinuous(reason) => Observation::Restored { discontinuity: Some(reason) },
            Self::Unverified | Self::Level => Observation::Restored { discontinuity: None },
        })
    }

    pub fn refusal(data: &DataDir, reason: &str) -> String {
        let data = data.root().display();
        format!(
            "{data} may lack events that it has published, since {reason}. Bring them back with `regnal restore URL --data {data}`, \
             from any copy of your latest export. If there is none, admit the loss with `regnal restore --data {data} --discontinuity REASON`"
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
    let restored = Standing::read(data)?.map(|standing| standing.observation(data)).transpose()?;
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

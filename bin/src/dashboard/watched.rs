//! A log that a service follows, from a process of its own.

use std::{
    io,
    path::{Path, PathBuf},
    process, thread,
    time::Duration,
};

use anyhow::Result;
use regnal_storage::{DataDir, History};

const LOOK_AT_DISK: Duration = Duration::from_millis(250);
/// A block.
const LOOK_AT_URL: Duration = Duration::from_secs(12);

pub struct Watched {
    log: PathBuf,
    cache: PathBuf,
}

/// Starts a service beside a node, so that nothing its users do can end a validator. It lasts as long as the handle.
#[cfg(feature = "node")]
pub fn attach(service: &mut process::Command) -> Result<process::Child> {
    let started =
        service.args(["--attached", "--json"]).stdin(process::Stdio::piped()).stdout(process::Stdio::null()).spawn();
    started.map_err(|error| anyhow::anyhow!("cannot start a service: {error}"))
}

impl Watched {
    /// A service that is attached waits for the log to begin, and ends when its input closes.
    pub fn open(log: &Path, is_attached: bool) -> Result<(Self, History)> {
        // Opening the store would lock a node out of it.
        let data = DataDir::new(log);
        let log = if is_attached || data.holds_log() { data.export() } else { log.into() };
        if is_attached {
            thread::spawn(|| {
                _ = io::copy(&mut io::stdin(), &mut io::sink());
                process::exit(0)
            });
            while !log.join("checkpoint").exists() {
                thread::sleep(LOOK_AT_DISK);
            }
        }
        let cache = if log.exists() { PathBuf::new() } else { crate::places::cache()? };
        let history = History::open(&log, &cache)?;
        Ok((Self { log, cache }, history))
    }

    /// After a wait.
    pub fn look_again(&self) -> Result<History> {
        thread::sleep(if self.log.exists() { LOOK_AT_DISK } else { LOOK_AT_URL });
        Ok(History::open(&self.log, &self.cache)?)
    }
}

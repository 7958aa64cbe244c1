//! One download: resumed, capped and hashed.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use regnal_events::Digest;
use sha2::{Digest as _, Sha256};

use super::{ModelHost, Needs, Opened, Shelf, shelf::Claim};

/// A host that trickles would otherwise hold a thread for ever.
const LEAST_BYTES_PER_S: u64 = 256 << 10;
const GRACE: Duration = Duration::from_secs(60);
/// The most room that is set aside for a file whose size the host does not give.
const MOST_UNSIZED: u64 = 72 << 30;
/// Connections in one attempt. Each must bring something new.
const MAX_CONNECTIONS: usize = 64;

pub struct Wanted<'a> {
    /// The same at each attempt, so that one can go on from the last.
    pub name: Digest,
    pub key: &'a str,
    pub limit_mib: u64,
    /// Whether a hash is the one that the miner committed to.
    pub is_expected: &'a dyn Fn(&Digest) -> bool,
    /// Asked every second.
    pub is_owed: &'a dyn Fn() -> bool,
}

/// A whole file, which is deleted unless it is kept.
pub struct Download<'a> {
    pub file_hash: Digest,
    claim: Claim<'a>,
}

/// The miner's fault.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Refused {
    pub reason: String,
    pub is_too_large: bool,
}

struct Transfer {
    file: File,
    hasher: Sha256,
    length: u64,
    /// Whether the file was put together from more than one response.
    is_spliced: bool,
    started: Instant,
    received: u64,
    checked_s: u64,
}

enum Step {
    Whole,
    Refused(Refused),
    Broken(anyhow::Error),
}

impl Shelf {
    pub fn download(
        &self,
        host: &dyn ModelHost,
        wanted: &Wanted,
        needs: Needs,
    ) -> Result<Result<Download<'_>, Refused>> {
        let claim = self.claim(&wanted.name)?;
        let mut transfer = Transfer::open(&claim.path)?;
        for _ in 0..MAX_CONNECTIONS {
            let before = transfer.length;
            match transfer.fetch(host, wanted, |bytes| claim.reserve(bytes, needs))? {
                Step::Refused(reason) => {
                    fs::remove_file(&claim.path)?;
                    return Ok(Err(reason));
                }
                Step::Broken(_) if transfer.length > before => transfer.check_pace(wanted)?,
                Step::Broken(error) => return Err(error),
                Step::Whole => {
                    let file_hash = std::mem::take(&mut transfer.hasher).into();
                    if (wanted.is_expected)(&file_hash) || !transfer.is_spliced {
                        return Ok(Ok(Download { file_hash, claim }));
                    }
                    // The part that we had may be what is wrong, and that must not cost the miner.
                    transfer.restart()?;
                }
            }
        }
        anyhow::bail!("the connection broke {MAX_CONNECTIONS} times")
    }
}

impl Transfer {
    fn open(path: &Path) -> Result<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)?;
        let mut transfer = Self {
            file,
            hasher: Sha256::new(),
            length: 0,
            is_spliced: false,
            started: Instant::now(),
            received: 0,
            checked_s: 0,
        };
        let mut buffer = vec![0; 1 << 18];
        while let length @ 1.. = transfer.file.read(&mut buffer)? {
            transfer.hasher.update(&buffer[..length]);
            transfer.length += length as u64;
        }
        Ok(Self { started: Instant::now(), ..transfer })
    }

    fn restart(&mut self) -> io::Result<()> {
        (self.hasher, self.length, self.is_spliced) = (Sha256::new(), 0, false);
        self.file.set_len(0)?;
        self.file.seek(SeekFrom::Start(0)).map(drop)
    }

    fn fetch(&mut self, host: &dyn ModelHost, wanted: &Wanted, reserve: impl Fn(u64) -> Result<()>) -> Result<Step> {
        let limit = wanted.limit_mib.saturating_mul(1 << 20);
        let too_large = || {
            Step::Refused(Refused {
                reason: format!("the package is larger than the limit of {} MiB", wanted.limit_mib),
                is_too_large: true,
            })
        };
        let (mut bytes, from, size) = match host.open(wanted.key, self.length)? {
            Opened::Missing(reason) => return Ok(Step::Refused(Refused { reason, is_too_large: false })),
            Opened::Content { size: Some(size), .. } if size > limit => return Ok(too_large()),
            Opened::Content { bytes, from, size } => (bytes, from, size),
        };
        if from != self.length {
            self.restart()?;
            ensure!(from == 0, "the host sent a part that was not asked for");
        }
        self.is_spliced |= from > 0;
        reserve(size.unwrap_or(limit.min(MOST_UNSIZED)))?;

        let mut buffer = vec![0; 1 << 18];
        loop {
            let part = match bytes.read(&mut buffer) {
                Ok(0) if size.is_none_or(|size| self.length == size) => return Ok(Step::Whole),
                Ok(0) => return Ok(Step::Broken(anyhow::anyhow!("the host stopped short"))),
                Ok(length) => &buffer[..length],
                Err(error) => return Ok(Step::Broken(error.into())),
            };
            if self.length + part.len() as u64 > limit {
                return Ok(too_large());
            }
            ensure!(size.is_none_or(|size| self.length + part.len() as u64 <= size), "the host sent more than it said");
            self.file.write_all(part).context("cannot write the download")?;
            self.hasher.update(part);
            self.length += part.len() as u64;
            self.received += part.len() as u64;
            self.check_pace(wanted)?;
        }
    }

    fn check_pace(&mut self, wanted: &Wanted) -> Result<()> {
        let elapsed = self.started.elapsed();
        if elapsed.as_secs() > std::mem::replace(&mut self.checked_s, elapsed.as_secs()) {
            ensure!((wanted.is_owed)(), "it is no longer owed");
            let due = elapsed.saturating_sub(GRACE).as_secs() * LEAST_BYTES_PER_S;
            ensure!(self.received >= due, "the host sends less than {} KiB a second", LEAST_BYTES_PER_S >> 10);
        }
        Ok(())
    }
}

impl Download<'_> {
    pub fn path(&self) -> &Path {
        &self.claim.path
    }

    pub fn keep(self) -> Result<()> {
        self.claim.keep(&self.file_hash)
    }
}

impl Drop for Download<'_> {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.claim.path);
    }
}

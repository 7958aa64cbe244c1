//! Repositories on the hub: their lists of files, and their copies on disk.

use std::{
    fs::{self, File},
    path::PathBuf,
};

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use regnal_engine::language::listing::Listed;
use regnal_events::{
    Digest, codec,
    reax::{Limits, Revision},
};
use regnal_storage::{
    durable::{self, Access},
    hash_of,
};
use serde::Deserialize;
use ureq::{Body, http::Response};

use super::{ModelHost, Needs, Refused, Shelf, Wanted, shelf::Claim};

/// A listing of 256 files takes 64 KiB.
const MAX_LISTING_BYTES: u64 = 32 << 20;

pub enum Repo {
    Listed(Listing),
    /// It is private, or does not exist.
    Unreachable,
    NoRevision,
}

#[derive(Clone)]
pub struct Listing {
    /// Each with its SHA-256, if the host says.
    pub files: Vec<(Listed, Option<Digest>)>,
    pub is_gated: bool,
}

/// A repository's folder on the shelf, which is not evicted while this lasts.
pub struct Copy<'a> {
    model: &'a Revision,
    claim: Claim<'a>,
}

/// Where a copy's files come from.
#[derive(Clone, Copy)]
pub struct Supplier<'a> {
    pub host: &'a dyn ModelHost,
    pub limits: &'a Limits,
    pub needs: Needs<'a>,
    pub is_owed: &'a dyn Fn() -> bool,
}

pub fn key_of(model: &Revision, path: &str) -> String {
    format!("hf:{model}/{path}")
}

impl Repo {
    /// From the hub's answer to a request for a revision's details.
    pub(super) fn of_response(model: &Revision, mut response: Response<Body>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Details {
            sha: String,
            #[serde(default)]
            gated: serde_json::Value,
            #[serde(default)]
            private: bool,
            siblings: Vec<Sibling>,
        }
        #[derive(Deserialize)]
        struct Sibling {
            rfilename: String,
            size: Option<u64>,
            #[serde(default)]
            lfs: serde_json::Value,
        }
        let code = response.headers().get("x-error-code").map(|code| code.as_bytes());
        match (response.status().as_u16(), code) {
            (200, _) => {}
            (404, Some(b"RevisionNotFound")) => return Ok(Self::NoRevision),
            // A firewall can answer 403 or 404 too, but does not give the hub's code for why.
            (401, _) | (403 | 404, Some(b"RepoNotFound" | b"GatedRepo")) | (451, _) => return Ok(Self::Unreachable),
            (403, _) if response.headers().contains_key("x-error-message") => return Ok(Self::Unreachable),
            (status, _) => bail!("the hub answers {status}"),
        }
        let body = response.body_mut().with_config().limit(MAX_LISTING_BYTES).read_to_vec()?;
        let Details { sha, gated, private, siblings } =
            serde_json::from_slice(&body).context("the hub's answer cannot be read")?;
        let file = |Sibling { rfilename, size, lfs }| {
            (Listed { path: rfilename, bytes: size }, lfs["sha256"].as_str().and_then(|hash| hash.parse().ok()))
        };
        // A branch can be given a name of 40 hex digits, and then be moved.
        Ok(match (private, sha == model.commit) {
            (true, _) => Self::Unreachable,
            (_, false) => Self::NoRevision,
            _ => Self::Listed(Listing {
                files: siblings.into_iter().map(file).collect(),
                is_gated: gated.is_string() || gated == true,
            }),
        })
    }
}

impl Listing {
    pub fn listed(&self) -> Vec<Listed> {
        self.files.iter().map(|(file, _)| file.clone()).collect()
    }

    pub fn digest(&self) -> Digest {
        let mut files: Vec<_> = self.files.iter().map(|(file, hash)| (&file.path, file.bytes, hash)).collect();
        files.sort();
        Digest::of(codec::encode(&files))
    }
}

impl Shelf {
    pub fn copy_of<'a>(&'a self, model: &'a Revision) -> Result<Copy<'a>> {
        let claim = self.claim_path(self.data().repo(&model.key()));
        durable::create_dir(&claim.path)?;
        // The least recently used goes first.
        File::open(&claim.path)?.set_modified(std::time::SystemTime::now())?;
        Ok(Copy { model, claim })
    }
}

impl Copy<'_> {
    pub fn model(&self) -> &Revision {
        self.model
    }

    pub fn dir(&self) -> PathBuf {
        self.claim.shelf.data().repo_files(&self.model.key())
    }

    /// The hash of each file that has been downloaded.
    fn receipts(&self) -> Vec<(String, Digest)> {
        self.read("receipts").unwrap_or_default()
    }

    fn read<T: serde::de::DeserializeOwned>(&self, name: &str) -> Option<T> {
        codec::unseal(&fs::read(self.claim.path.join(name)).ok()?)
    }

    fn holds(&self, (path, digest): &(String, Digest)) -> bool {
        File::open(self.dir().join(path)).and_then(hash_of).is_ok_and(|actual| actual == *digest)
    }

    /// Whether it has passed its checks, and not a byte has changed since. A damaged file would
    /// otherwise look like the miner's fault.
    pub fn is_whole(&self) -> bool {
        let vouched = self.read::<Vec<(String, Digest)>>("whole");
        vouched.is_some_and(|receipts| receipts.par_iter().all(|receipt| self.holds(receipt)))
    }

    pub fn vouch(&self) -> Result<()> {
        Ok(durable::write(&self.claim.path.join("whole"), &codec::seal(&self.receipts()), Access::Owner)?)
    }

    pub fn disown(&self) -> Result<()> {
        Ok(fs::remove_dir_all(&self.claim.path)?)
    }

    /// Downloads the wanted files that `is_due` picks, unless they are here. Their paths are known to be plain.
    pub fn fetch(
        &self,
        listing: &Listing,
        is_due: impl Fn(&Listed) -> bool,
        from: Supplier,
    ) -> Result<Result<(), Refused>> {
        let (mut receipts, mut room_mib) = (self.receipts(), from.limits.download_gib.saturating_mul(1024));
        durable::create_dir(&self.dir())?;
        for (file, hash) in listing.files.iter().filter(|(file, _)| file.is_wanted() && is_due(file)) {
            let (path, key) = (self.dir().join(&file.path), key_of(self.model, &file.path));
            if !receipts.iter().any(|receipt| receipt.0 == file.path && self.holds(receipt)) {
                let is_expected = &|actual: &Digest| hash.is_none_or(|hash| hash == *actual);
                let limit_mib = file.limit_mib(from.limits).min(room_mib);
                let wanted =
                    Wanted { name: Digest::of(&key), key: &key, limit_mib, is_expected, is_owed: from.is_owed };
                let download = match self.claim.shelf.download(from.host, &wanted, from.needs)? {
                    Ok(download) => download,
                    Err(refused) => {
                        return Ok(Err(Refused { reason: format!("{}: {}", file.path, refused.reason), ..refused }));
                    }
                };
                let is_whole = is_expected(&download.file_hash)
                    && file.bytes.is_none_or(|bytes| download.path().metadata().is_ok_and(|got| got.len() == bytes));
                ensure!(is_whole, "the hub sent a file that is not the one it lists");
                durable::create_dir(durable::parent(&path))?;
                fs::rename(download.path(), &path)?;
                receipts.retain(|(other, _)| *other != file.path);
                receipts.push((file.path.clone(), download.file_hash));
                durable::write(&self.claim.path.join("receipts"), &codec::seal(&receipts), Access::Owner)?;
            }
            room_mib = room_mib.saturating_sub(path.metadata()?.len() >> 20);
        }
        Ok(Ok(()))
    }
}

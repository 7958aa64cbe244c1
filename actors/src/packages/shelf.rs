//! The packages on disk, whole and partial, within a budget that spares the log's disk.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard},
    time::SystemTime,
};

use anyhow::{Result, bail};
use regnal_events::{Digest, Need};
use regnal_storage::{DataDir, durable};

/// Says, from the latest durable state, why a package should stay.
pub type Needs<'a> = &'a dyn Fn(&Digest) -> Need;

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub bytes: u64,
    /// Left free on the disk, for the log and its evidence.
    pub reserve: u64,
    /// For each lane, besides those that are paid.
    pub past_kings: usize,
}

pub struct Shelf {
    data: DataDir,
    budget: Budget,
    /// The downloads under way, each with the size that it may reach.
    claims: Mutex<BTreeMap<PathBuf, u64>>,
}

#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Usage {
    pub package_bytes: u64,
    pub budget_bytes: u64,
    pub free_bytes: u64,
    pub reserve_bytes: u64,
}

/// Keeps a download from being evicted while it lasts.
pub(super) struct Claim<'a> {
    shelf: &'a Shelf,
    pub path: PathBuf,
}

struct Stored {
    path: PathBuf,
    bytes: u64,
    modified: SystemTime,
    /// `None` for a partial download.
    file_hash: Option<Digest>,
}

impl Shelf {
    pub fn new(data: DataDir, budget: Budget) -> Self {
        Self { data, budget, claims: Mutex::default() }
    }

    pub fn usage(&self) -> Result<Usage> {
        Ok(Usage {
            package_bytes: self.stored()?.iter().map(|file| file.bytes).sum(),
            budget_bytes: self.budget.bytes,
            free_bytes: free_bytes(self.data.root())?,
            reserve_bytes: self.budget.reserve,
        })
    }

    /// Evicts what nothing needs, and whatever else it may if the disk or the budget is short.
    pub fn sweep(&self, needs: Needs) -> Result<()> {
        self.make_room(&self.claims(), needs)
    }

    pub(super) fn claim(&self, name: &Digest) -> Result<Claim<'_>> {
        durable::create_dir(&self.data.downloads())?;
        let path = self.data.downloads().join(name.to_string());
        self.claims().insert(path.clone(), 0);
        Ok(Claim { shelf: self, path })
    }

    fn claims(&self) -> MutexGuard<'_, BTreeMap<PathBuf, u64>> {
        self.claims.lock().expect("a panic ends the process")
    }

    fn make_room(&self, claims: &BTreeMap<PathBuf, u64>, needs: Needs) -> Result<()> {
        let is_unwanted = |file: &mut Stored| match file.file_hash.as_ref().map_or(Need::Now, needs) {
            Need::Now => false,
            Need::PastKing(newer) => newer >= self.budget.past_kings,
            Need::None => true,
        };
        let mut files = self.stored()?;
        files.extract_if(.., is_unwanted).try_for_each(|file| fs::remove_file(file.path))?;

        let written = |path: &PathBuf| files.iter().find(|file| file.path == *path).map_or(0, |file| file.bytes);
        let coming: u64 = claims.iter().map(|(path, size)| size.saturating_sub(written(path))).sum();
        let mut used = coming + files.iter().map(|file| file.bytes).sum::<u64>();
        let is_disk_short = || Ok::<_, io::Error>(free_bytes(self.data.root())? < self.budget.reserve + coming);
        // A download that broke may yet go on, so it stays for as long as there is room.
        files.sort_by_key(|file| file.modified);
        let mut broken = files.iter().filter(|file| file.file_hash.is_none() && !claims.contains_key(&file.path));
        while (used > self.budget.bytes || is_disk_short()?)
            && let Some(file) = broken.next()
        {
            fs::remove_file(&file.path)?;
            used -= file.bytes;
        }
        if is_disk_short()? {
            self.data.forget_outputs()?;
        }
        if used > self.budget.bytes {
            bail!("the packages that must stay fill the cache; raise `models.cache_gib`, or lower `models.past_kings`");
        }
        if is_disk_short()? {
            bail!("the data directory's disk is down to `models.reserve_gib`; free some space");
        }
        Ok(())
    }

    fn stored(&self) -> io::Result<Vec<Stored>> {
        let mut files = Vec::new();
        for (dir, is_whole) in [(self.data.packages().dir().to_owned(), true), (self.data.downloads(), false)] {
            for entry in fs::read_dir(dir).into_iter().flatten() {
                let entry = entry?;
                // A download can end while this looks.
                if let (Ok(name), Ok(metadata)) = (entry.file_name().to_string_lossy().parse(), entry.metadata()) {
                    let (bytes, modified) = (metadata.len(), metadata.modified()?);
                    files.push(Stored { path: entry.path(), bytes, modified, file_hash: is_whole.then_some(name) });
                }
            }
        }
        Ok(files)
    }
}

impl Claim<'_> {
    pub fn reserve(&self, bytes: u64, needs: Needs) -> Result<()> {
        let mut claims = self.shelf.claims();
        claims.insert(self.path.clone(), bytes);
        self.shelf.make_room(&claims, needs).inspect_err(|_| _ = claims.insert(self.path.clone(), 0))
    }

    /// The package is durable when this returns.
    pub fn keep(&self, file_hash: &Digest) -> Result<()> {
        let _no_eviction = self.shelf.claims();
        Ok(self.shelf.data.packages().adopt(&self.path, file_hash)?)
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.shelf.claims().remove(&self.path);
    }
}

fn free_bytes(path: &Path) -> io::Result<u64> {
    let disk = rustix::fs::statvfs(path)?;
    Ok(disk.f_bavail * disk.f_frsize)
}

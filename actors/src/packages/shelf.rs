//! The packages on disk, whole and partial, within a budget that spares the log's disk.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::{Condvar, Mutex, MutexGuard},
    time::SystemTime,
};

use anyhow::{Result, bail};
use regnal_events::{Digest, Need};
use regnal_storage::{DataDir, durable};
use walkdir::WalkDir;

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
    released: Condvar,
}

#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Usage {
    pub package_bytes: u64,
    pub budget_bytes: u64,
    pub free_bytes: u64,
    pub reserve_bytes: u64,
}

/// Keeps a download or a repository from being evicted while it lasts.
pub(crate) struct Claim<'a> {
    pub shelf: &'a Shelf,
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
        Self { data, budget, claims: Mutex::default(), released: Condvar::new() }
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
        Ok(self.claim_path(self.data.downloads().join(name.to_string())))
    }

    pub(crate) fn claim_path(&self, path: PathBuf) -> Claim<'_> {
        let mut claims = self.claims();
        // Two jobs can need one repository, and must not both write to its folder.
        while claims.contains_key(&path) {
            claims = self.released.wait(claims).expect("a panic ends the process");
        }
        claims.insert(path.clone(), 0);
        Claim { shelf: self, path }
    }

    pub(super) fn data(&self) -> &DataDir {
        &self.data
    }

    fn claims(&self) -> MutexGuard<'_, BTreeMap<PathBuf, u64>> {
        self.claims.lock().expect("a panic ends the process")
    }

    fn make_room(&self, claims: &BTreeMap<PathBuf, u64>, needs: Needs) -> Result<()> {
        let need = |file: &Stored| match file.file_hash {
            _ if claims.contains_key(&file.path) => Need::Now,
            Some(file_hash) => needs(&file_hash),
            // A download that broke may yet go on.
            None => Need::Later,
        };
        let is_unwanted = |file: &mut Stored| match need(file) {
            Need::Now | Need::Later => false,
            Need::PastKing(newer) => newer >= self.budget.past_kings,
            Need::None => true,
        };
        let mut files = self.stored()?;
        files.extract_if(.., is_unwanted).try_for_each(|file| file.remove())?;

        let written = |path: &PathBuf| files.iter().find(|file| file.path == *path).map_or(0, |file| file.bytes);
        let coming: u64 = claims.iter().map(|(path, size)| size.saturating_sub(written(path))).sum();
        let mut used = coming + files.iter().map(|file| file.bytes).sum::<u64>();
        let is_disk_short = || Ok::<_, io::Error>(free_bytes(self.data.root())? < self.budget.reserve + coming);
        files.sort_by_key(|file| file.modified);
        let mut spare = files.iter().filter(|file| need(file) == Need::Later);
        while (used > self.budget.bytes || is_disk_short()?)
            && let Some(file) = spare.next()
        {
            file.remove()?;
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
        for (dir, is_whole) in
            [(self.data.packages().dir().to_owned(), true), (self.data.repos(), true), (self.data.downloads(), false)]
        {
            for entry in fs::read_dir(dir).into_iter().flatten() {
                let entry = entry?;
                // A download can end while this looks.
                if let (Ok(name), Ok(metadata)) = (entry.file_name().to_string_lossy().parse(), entry.metadata()) {
                    let (bytes, modified) = (size_of(&entry.path()), metadata.modified()?);
                    files.push(Stored { path: entry.path(), bytes, modified, file_hash: is_whole.then_some(name) });
                }
            }
        }
        Ok(files)
    }
}

impl Stored {
    fn remove(&self) -> io::Result<()> {
        if self.path.is_dir() { fs::remove_dir_all(&self.path) } else { fs::remove_file(&self.path) }
    }
}

/// Of a file, or of all in a folder.
fn size_of(path: &Path) -> u64 {
    let files = WalkDir::new(path).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    files.filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum()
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
        self.shelf.released.notify_all();
    }
}

fn free_bytes(path: &Path) -> io::Result<u64> {
    let disk = rustix::fs::statvfs(path)?;
    Ok(disk.f_bavail * disk.f_frsize)
}

//! Samples that were fetched or made, within a budget. A frozen version needs no host after that.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Mutex,
    time::{Duration, SystemTime},
};

use regnal_events::Digest;

use crate::{Manifest, Result, host};

const LOCK: &str = "lock";

/// Each file is named by where it came from. The least recently used go first.
pub struct Store {
    dir: PathBuf,
    budget_bytes: u64,
    pinned: BTreeSet<PathBuf>,
    /// What was used since then stays.
    since: SystemTime,
    /// `None` until it is first needed, so that a suite of local files leaves no trace.
    room: Mutex<Option<Room>>,
}

struct Room {
    /// One draw at a time, or one could take the room that another has counted on.
    _lock: File,
    used: u64,
    /// The oldest is last.
    idle: Vec<(SystemTime, PathBuf, u64)>,
}

impl Store {
    pub fn new(dir: PathBuf, budget_bytes: u64) -> Self {
        // A file's time can be a tick behind the clock's.
        let since = SystemTime::now() - Duration::from_millis(20);
        Self { dir, budget_bytes, pinned: BTreeSet::new(), since, room: Mutex::default() }
    }

    /// Never drops these versions' samples, nor any that were used within `grace`.
    pub fn sparing(self, versions: &[Manifest], grace: Duration) -> Self {
        let pinned = versions.iter().flat_map(Manifest::stored).map(|name| self.dir.join(name)).collect();
        Self { pinned, since: self.since - grace, ..self }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    fn in_room<T>(&self, work: impl FnOnce(&mut Room) -> io::Result<T>) -> Result<T> {
        let mut room = self.room.lock().expect("nothing here panics");
        let entered = room.take().map_or_else(|| self.enter(), Ok);
        entered.and_then(|entered| work(room.insert(entered))).map_err(|error| host(&self.dir, error))
    }

    /// Waits for any other draw. A thread of a pool must not be the one to wait, since it may have that draw's work in hand.
    pub(super) fn reserve(&self) -> Result<()> {
        self.in_room(|_| Ok(()))
    }

    fn enter(&self) -> io::Result<Room> {
        fs::create_dir_all(&self.dir)?;
        let lock = File::create(self.dir.join(LOCK))?;
        lock.lock()?;
        let mut idle = Vec::new();
        for entry in fs::read_dir(&self.dir)? {
            let entry = entry?;
            let metadata = entry.metadata()?;
            idle.push((metadata.modified()?, entry.path(), metadata.len()));
        }
        let used = idle.iter().map(|(.., bytes)| bytes).sum();
        idle.retain(|(_, path, _)| !path.ends_with(LOCK) && !self.pinned.contains(path));
        idle.sort_unstable_by(|a, b| b.cmp(a));
        Ok(Room { _lock: lock, used, idle })
    }

    /// The size of a file, if it is here. It then stays.
    pub(super) fn claim(&self, key: &Digest) -> Result<Option<u64>> {
        self.in_room(|_| match File::open(self.dir.join(key.to_string())) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            file => file
                .and_then(|file| file.set_modified(SystemTime::now()).and(file.metadata()))
                .map(|metadata| Some(metadata.len())),
        })
    }

    pub(super) fn get(&self, key: &Digest) -> Result<Option<Vec<u8>>> {
        let path = self.dir.join(key.to_string());
        self.claim(key)?.map(|_| fs::read(&path).map_err(|error| host(&path, error))).transpose()
    }

    pub(super) fn put(&self, key: &Digest, bytes: &[u8]) -> Result<()> {
        self.in_room(|room| {
            while room.used + bytes.len() as u64 > self.budget_bytes {
                let gib = self.budget_bytes as f64 / f64::from(1 << 30);
                let full = || {
                    io::Error::other(format!(
                        "the samples in use need more than {gib:.1} GiB; raise `datasets.cache_gib`, or --datasets-gib"
                    ))
                };
                let (_, path, size) = room.idle.pop().ok_or_else(full)?;
                if path.metadata()?.modified()? < self.since {
                    fs::remove_file(path)?;
                    room.used -= size;
                }
            }
            room.used += bytes.len() as u64;
            Ok(())
        })?;
        let write = || {
            let mut draft = tempfile::NamedTempFile::new_in(&self.dir)?;
            // A file cut short by a crash would pass for a sample.
            draft.write_all(bytes).and_then(|()| draft.as_file().sync_data())?;
            io::Result::Ok(draft.persist(self.dir.join(key.to_string())).map(drop)?)
        };
        write().map_err(|error| host(&self.dir, error))
    }
}

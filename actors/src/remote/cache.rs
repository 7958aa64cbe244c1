//! A remote worker's own copies of models and samples, by hash and within a budget.

use std::{
    collections::{BTreeSet, VecDeque},
    fs::{self, File},
    io::Read,
    path::{Component, Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};
use regnal_engine::Manifest;
use regnal_events::Digest;
use regnal_storage::{
    DataDir, Files,
    durable::{self, Access},
};

use super::wire::{Place, Task, What};
use crate::worker::{Order, read_manifest, receive_bytes};

/// Of models' files, so many are told to the node.
const TOLD: usize = 512;
/// The files of the latest tasks stay: one is running, one waits, and one is being fetched for.
const SPARED: usize = 3;

/// Asks the node.
pub type Source<'a> = &'a dyn Fn(What) -> Result<Box<dyn Read>>;

pub struct Cache {
    data: DataDir,
    budget_bytes: u64,
    used_bytes: u64,
    /// What each of the latest tasks needs.
    spared: VecDeque<BTreeSet<PathBuf>>,
    /// Models' files that have been found whole since the start, the latest first.
    held: VecDeque<Digest>,
    manifest: Option<(Digest, Manifest)>,
    _lock: File,
}

impl Cache {
    pub fn open(data: DataDir, budget_bytes: u64) -> Result<Self> {
        durable::create_dir(&data.samples())?;
        let lock = File::create(data.root().join("lock"))?;
        lock.try_lock()
            .ok()
            .with_context(|| format!("another worker uses {}; give each a --data of its own", data.root().display()))?;
        let mut cache = Self {
            data,
            budget_bytes,
            used_bytes: 0,
            spared: VecDeque::new(),
            held: VecDeque::new(),
            manifest: None,
            _lock: lock,
        };
        let files = cache.stored();
        cache.used_bytes = files.iter().map(|(.., bytes)| bytes).sum();
        Ok(cache)
    }

    pub fn holds(&self) -> Vec<u64> {
        let (packages, known) = (self.data.packages(), self.held.iter().copied());
        let older = packages.digests().into_iter().filter(|hash| !self.held.contains(hash));
        known.chain(older).take(TOLD).map(|hash| hash.seed()).collect()
    }

    fn samples(&self) -> Files {
        Files::new(self.data.samples(), Access::Owner)
    }

    /// The least recently used first.
    fn stored(&self) -> Vec<(SystemTime, PathBuf, u64)> {
        let entries =
            [self.data.packages(), self.data.evidence(), self.samples()].map(|files| fs::read_dir(files.dir()));
        let described = entries.into_iter().flatten().flatten().flatten().filter_map(|entry| {
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, entry.path(), metadata.len()))
        });
        let mut files = Vec::from_iter(described);
        files.sort();
        files
    }

    /// Gives whether the file is here, and marks it as used.
    fn claim(&mut self, path: PathBuf) -> bool {
        let is_here = File::open(&path).and_then(|file| file.set_modified(SystemTime::now())).is_ok();
        self.spared[0].insert(path);
        is_here
    }

    fn store(&mut self, files: &Files, content: impl Read, hash: &Digest) -> Result<()> {
        files.put_as(content, hash, Path::new("what the node sent"))?;
        self.used_bytes += files.path(hash).metadata()?.len();
        Ok(())
    }

    /// Brings in what a task lacks, and gives its orders with this machine's paths.
    pub fn fetch(&mut self, Task { mut orders, files }: Task, source: Source) -> Result<Vec<Order>> {
        self.spared.push_front(BTreeSet::new());
        self.spared.truncate(SPARED);
        let folder =
            files.iter().find_map(|(place, _)| if let Place::Model(key, _) = place { Some(*key) } else { None });
        let named =
            orders.iter().find_map(|order| if let Order::Answer(run) = order { Some(run.model.key()) } else { None });
        let dir = self.data.repo_files(&named.or(folder).unwrap_or_default());
        self.spared[0].insert(dir.with_file_name(""));
        for (place, hash) in &files {
            let is_model = !matches!(place, Place::Evidence);
            let files = if is_model { self.data.packages() } else { self.data.evidence() };
            // Files are not synced as they come, so one from before a crash may be cut short.
            if !(self.claim(files.path(hash)) && (self.held.contains(hash) || files.holds(hash))) {
                self.store(&files, source(What::File(*hash))?, hash)?;
            }
            if is_model {
                self.held.retain(|other| other != hash);
                self.held.push_front(*hash);
                self.held.truncate(TOLD);
            }
            if let Place::Model(_, path) = place {
                ensure!(
                    Path::new(path).components().all(|part| matches!(part, Component::Normal(_))),
                    "a model's file has the path {path:?}"
                );
                fs::create_dir_all(dir.join(path).with_file_name(""))?;
                _ = fs::remove_file(dir.join(path));
                fs::hard_link(files.path(hash), dir.join(path))?;
            }
        }
        match orders.first_mut() {
            Some(Order::Detect(first)) => {
                self.fetch_samples(first.manifest, first.only.as_deref().unwrap_or_default(), source)?
            }
            Some(Order::Watch(viewing)) => {
                (viewing.model, viewing.reel.path) = (dir, self.data.evidence().path(&viewing.sha256))
            }
            _ => {}
        }
        self.trim()?;
        Ok(orders)
    }

    fn fetch_samples(&mut self, manifest: Digest, wanted: &[u32], source: Source) -> Result<()> {
        let known = self.manifest.take().filter(|(own, _)| *own == manifest).map(|(_, list)| list);
        let (list, files) = (known.map_or_else(|| read_manifest(&self.data, &manifest), Ok)?, self.samples());
        let hash = |index: &u32| {
            list.samples
                .get(*index as usize)
                .map(|sample| sample.digest)
                .context("the task names a sample that is not listed")
        };
        let mut missing = Vec::new();
        for index in wanted {
            let hash = hash(index)?;
            missing.extend((!(self.claim(files.path(&hash)) && files.holds(&hash))).then_some(*index));
        }
        if !missing.is_empty() {
            let mut stream = source(What::Samples(missing.clone()))?;
            missing
                .iter()
                .try_for_each(|index| self.store(&files, receive_bytes(&mut stream)?.as_slice(), &hash(index)?))?;
        }
        self.manifest = Some((manifest, list));
        Ok(())
    }

    /// To a tenth below the budget, so that the folders are seldom listed.
    fn trim(&mut self) -> Result<()> {
        if self.used_bytes <= self.budget_bytes {
            return Ok(());
        }
        let (files, is_spared) = (self.stored(), |path: &PathBuf| self.spared.iter().any(|paths| paths.contains(path)));
        // Their links would keep a file's bytes on the disk.
        for folder in fs::read_dir(self.data.repos())
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| !is_spared(path))
        {
            fs::remove_dir_all(folder)?;
        }
        let mut used = files.iter().map(|(.., bytes)| bytes).sum();
        for (_, path, bytes) in files.iter().filter(|(_, path, _)| !is_spared(path)) {
            if used > self.budget_bytes / 10 * 9 {
                fs::remove_file(path)?;
                used -= bytes;
            }
        }
        self.used_bytes = used;
        self.held.retain(|hash| self.data.packages().path(hash).exists());
        Ok(())
    }
}

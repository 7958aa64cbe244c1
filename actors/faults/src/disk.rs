//! A disk that fills up, and fails writes before or after they land.

use std::{
    io,
    ops::ControlFlow,
    sync::{Arc, Mutex, MutexGuard},
};

use regnal_storage::{Batch, Checkpoint, Error, Frontier, Medium, Result, Source};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    WriteIsLost,
    /// It reports a failure.
    WriteLandsAnyway,
    HeadIsLost,
    HeadLandsAnyway,
}

/// It outlives the node that writes to it.
#[derive(Clone)]
pub struct Disk(Arc<Mutex<Platter>>);

pub struct Platter {
    /// Each with the index of its first event, and the head before it.
    pub batches: Vec<(u64, Batch, Checkpoint)>,
    pub head: Checkpoint,
    pub snapshot: Option<Vec<u8>>,
    pub is_full: bool,
    /// For the next commit.
    pub mishap: Option<Mishap>,
}

impl Disk {
    pub fn new() -> Self {
        let head = Frontier::default().checkpoint();
        Self(Arc::new(Mutex::new(Platter { batches: Vec::new(), head, snapshot: None, is_full: false, mishap: None })))
    }

    pub fn platter(&self) -> MutexGuard<'_, Platter> {
        self.0.lock().expect("nothing panics while it holds this")
    }
}

impl Platter {
    fn attempt(&mut self, [lost, landed]: [Mishap; 2], write: impl FnOnce(&mut Self)) -> Result<()> {
        let mishap = self.mishap.take_if(|mishap| [lost, landed].contains(mishap));
        if !self.is_full && mishap != Some(lost) {
            write(self);
        }
        match (self.is_full, mishap) {
            (false, None) => Ok(()),
            _ => Err(Error::Io { path: "the simulated disk".into(), cause: io::ErrorKind::StorageFull.into() }),
        }
    }
}

impl Source for Disk {
    fn checkpoint(&self) -> Checkpoint {
        self.platter().head
    }

    fn scan(&self, from: u64, visit: &mut dyn FnMut(u64, Batch) -> ControlFlow<()>) -> Result<()> {
        // The reader is on another thread, and wakes for each batch, so it is given only one.
        let (platter, mut all) = (self.platter(), Batch::default());
        let wanted =
            &platter.batches[platter.batches.partition_point(|(first, batch, _)| first + batch.len() < from)..];
        wanted.iter().flat_map(|(_, batch, _)| batch.iter()).for_each(|event| all.push_encoded(event));
        wanted.first().into_iter().for_each(|(first, ..)| _ = visit(*first, std::mem::take(&mut all)));
        Ok(())
    }
}

impl Medium for Disk {
    fn write(&mut self, batch: &Batch, size: u64) -> Result<()> {
        let write = |platter: &mut Platter| platter.batches.push((size - batch.len(), batch.clone(), platter.head));
        self.platter().attempt([Mishap::WriteIsLost, Mishap::WriteLandsAnyway], write)
    }

    fn advance_head(&mut self, checkpoint: Checkpoint) -> Result<()> {
        self.platter().attempt([Mishap::HeadIsLost, Mishap::HeadLandsAnyway], |platter| platter.head = checkpoint)
    }

    fn snapshot(&self) -> Option<Vec<u8>> {
        self.platter().snapshot.clone()
    }

    fn keep_snapshot(&mut self, bytes: &[u8]) -> Result<()> {
        self.platter().snapshot = Some(bytes.into());
        Ok(())
    }
}

//! The writable log, and the snapshot that spares a start from replaying all of it.

use std::{fs, path::PathBuf, thread};

use regnal_events::{FOLD_FINGERPRINT, Rulebook, State, codec};

use crate::{
    Batch, Checkpoint, DataDir, Frontier, Result, Source, Store,
    durable::{self, Access},
    replay::Replayed,
};

pub struct Log {
    store: Store,
    frontier: Frontier,
    snapshot: PathBuf,
}

impl Log {
    /// Opens or begins a log, and rebuilds its state. A store that is behind its head is refused.
    pub fn open<R: Rulebook>(dir: &DataDir) -> Result<(Self, Option<State<R>>)> {
        Self::resume(Store::open_or_create(dir)?, dir)
    }

    /// The part of [`Self::open`] that follows the opening of the store.
    pub fn resume<R: Rulebook>(mut store: Store, dir: &DataDir) -> Result<(Self, Option<State<R>>)> {
        let snapshot = dir.snapshot();
        // A snapshot is only a cache. Its tree, extended by the later events, must reach the head.
        let resumed =
            fs::read(&snapshot).ok().and_then(|bytes| decode_snapshot(&bytes)?.finish(&store, |_, _| true).ok());
        let Replayed { frontier, state } = match resumed {
            Some(replayed) => replayed,
            None => Replayed::default().finish(&store, |_, _| true)?,
        };
        store.advance_head(frontier.checkpoint())?;
        Ok((Self { store, frontier, snapshot }, state))
    }

    pub fn source(&self) -> &dyn Source {
        &self.store
    }

    /// Appends all of the batch or none of it, durably. After an error it is unknown which, so the
    /// log must be opened again.
    pub fn append(&mut self, batch: &Batch) -> Result<Checkpoint> {
        if !batch.is_empty() {
            let size = self.frontier.size() + batch.len();
            thread::scope(|scope| {
                scope.spawn(|| batch.iter().for_each(|event| self.frontier.push(event)));
                self.store.write(batch, size)
            })?;
        }
        // A crash here leaves the store ahead of its head, which the next start accepts.
        let checkpoint = self.frontier.checkpoint();
        self.store.advance_head(checkpoint).map(|()| checkpoint)
    }

    /// Keeps the state that the events so far give.
    pub fn snapshot<R: Rulebook>(&self, state: &State<R>) -> Result<()> {
        let snapshot = (FOLD_FINGERPRINT, R::NAME, &self.frontier, codec::encode(state));
        durable::write(&self.snapshot, &codec::seal(&snapshot), Access::Owner)
    }
}

fn decode_snapshot<R: Rulebook>(bytes: &[u8]) -> Option<Replayed<R>> {
    let (fold, rulebook, frontier, state): (String, String, _, Vec<u8>) = codec::unseal(bytes)?;
    let state = (fold == FOLD_FINGERPRINT && rulebook == R::NAME).then(|| codec::decode(&state).ok())??;
    Some(Replayed { frontier, state: Some(state) })
}

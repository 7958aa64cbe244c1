//! The writable log, and the snapshot that spares a start from replaying all of it.

use std::thread;

use regnal_events::{FOLD_FINGERPRINT, Rulebook, State, codec};

use crate::{Batch, Checkpoint, DataDir, Frontier, Result, Source, Store, replay::Replayed};

/// Below this, starting a thread takes longer than hashing the batch.
const HASH_ASIDE_BYTES: usize = 16 << 10;

/// What a log is kept on: sled, or the fault simulation's disk. Its checkpoint is its head.
pub trait Medium: Source {
    /// Writes all of the batch that brings the log to `size`, or none. It is durable on success.
    fn write(&mut self, batch: &Batch, size: u64) -> Result<()>;
    /// Durable on success.
    fn advance_head(&mut self, checkpoint: Checkpoint) -> Result<()>;
    fn snapshot(&self) -> Option<Vec<u8>>;
    fn keep_snapshot(&mut self, bytes: &[u8]) -> Result<()>;
}

pub struct Log<M = Store> {
    medium: M,
    frontier: Frontier,
}

impl Log {
    /// Opens or begins a log, and rebuilds its state. A store that is behind its head is refused.
    pub fn open<R: Rulebook>(dir: &DataDir) -> Result<(Self, Option<State<R>>)> {
        Self::resume(Store::open_or_create(dir)?)
    }
}

impl<M: Medium> Log<M> {
    /// The part of [`Log::open`] that follows the opening of the store.
    pub fn resume<R: Rulebook>(mut medium: M) -> Result<(Self, Option<State<R>>)> {
        // A snapshot is only a cache. Its tree, extended by the later events, must reach the head.
        let resumed = medium.snapshot().and_then(|bytes| decode_snapshot(&bytes)?.finish(&medium, |_, _| true).ok());
        let Replayed { frontier, state } = match resumed {
            Some(replayed) => replayed,
            None => Replayed::default().finish(&medium, |_, _| true)?,
        };
        medium.advance_head(frontier.checkpoint())?;
        Ok((Self { medium, frontier }, state))
    }

    pub fn source(&self) -> &dyn Source {
        &self.medium
    }

    /// Appends all of the batch or none of it, durably. After an error it is unknown which, so the
    /// log must be opened again.
    pub fn append(&mut self, batch: &Batch) -> Result<Checkpoint> {
        if !batch.is_empty() {
            let size = self.frontier.size() + batch.len();
            let mut hash = || batch.iter().for_each(|event| self.frontier.push(event));
            thread::scope(|scope| {
                if batch.as_bytes().len() < HASH_ASIDE_BYTES {
                    hash()
                } else {
                    _ = scope.spawn(hash)
                }
                self.medium.write(batch, size)
            })?;
        }
        // A crash here leaves the store ahead of its head, which the next start accepts.
        let checkpoint = self.frontier.checkpoint();
        self.medium.advance_head(checkpoint).map(|()| checkpoint)
    }

    /// Keeps the state that the events so far give.
    pub fn snapshot<R: Rulebook>(&mut self, state: &State<R>) -> Result<()> {
        self.medium.keep_snapshot(&codec::seal(&(FOLD_FINGERPRINT, R::NAME, &self.frontier, codec::encode(state))))
    }
}

fn decode_snapshot<R: Rulebook>(bytes: &[u8]) -> Option<Replayed<R>> {
    let (fold, rulebook, frontier, state): (String, String, _, Vec<u8>) = codec::unseal(bytes)?;
    let state = (fold == FOLD_FINGERPRINT && rulebook == R::NAME).then(|| codec::decode(&state).ok())??;
    Some(Replayed { frontier, state: Some(state) })
}

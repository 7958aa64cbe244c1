//! Reading a log, and proving on the way that it is the one its checkpoint names.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::ControlFlow,
    thread,
};

use crossbeam_channel::{Receiver, Sender, bounded};
use regnal_events::Digest;

use crate::{Batch, Checkpoint, Error, Frontier, Result};

/// Batches in flight between two stages.
const QUEUE: usize = 16;

/// The store or an export.
pub trait Source: Sync {
    /// The log has at least this many events, and they have this root.
    fn checkpoint(&self) -> Checkpoint;

    /// Visits batches in order, each with the index of its first event, beginning no later than
    /// the one that holds event `from - 1`. Nothing is verified.
    fn scan(&self, from: u64, visit: &mut dyn FnMut(u64, Batch) -> ControlFlow<()>) -> Result<()>;
}

/// Visits each event after `from` with its index, and returns the tree of the whole log.
///
/// The log must match its own checkpoint and `also`. That is known only at the end, so nothing made
/// from the events may be shown before this returns.
pub fn read(
    source: &dyn Source,
    from: Frontier,
    also: Option<Checkpoint>,
    mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<Frontier> {
    let start = from.size();
    let expected: Vec<Checkpoint> = also.into_iter().chain([source.checkpoint()]).collect();
    let (unpacked, to_hash) = bounded(QUEUE);
    let (hashed, to_visit) = bounded(QUEUE);
    thread::scope(|scope| {
        let scan = scope.spawn(move || {
            source.scan(start, &mut |first, batch| {
                unpacked.send((first, batch)).map_or(ControlFlow::Break(()), ControlFlow::Continue)
            })
        });
        let hash = scope.spawn(move || hash(from, &expected, to_hash, hashed));
        let mut visited = Ok(());
        for (first, batch) in to_visit {
            // After an error, go on hashing: damage explains an unreadable event, not the reverse.
            visited = visited.and_then(|()| {
                (first..)
                    .zip(batch.iter())
                    .filter(|(index, _)| *index >= start)
                    .try_for_each(|(index, event)| visit(index, event))
            });
        }
        scan.join().map_err(|_| Error::Damaged("the store cannot be read".into()))??;
        let frontier = hash.join().expect("hashing does not panic")?;
        visited.map(|()| frontier)
    })
}

/// The roots that a log had at those of these sizes that it reaches.
pub fn roots_at(source: &dyn Source, sizes: &BTreeSet<u64>) -> Result<BTreeMap<u64, Digest>> {
    let (mut frontier, mut roots) = (Frontier::default(), BTreeMap::from([(0, Frontier::default().checkpoint().root)]));
    if let Some(&last) = sizes.last() {
        read(source, Frontier::default(), None, |index, event| {
            if index < last {
                frontier.push(event);
                roots.extend(sizes.get(&frontier.size()).map(|size| (*size, frontier.checkpoint().root)));
            }
            Ok(())
        })?;
    }
    Ok(roots)
}

fn hash(
    mut frontier: Frontier,
    expected: &[Checkpoint],
    batches: Receiver<(u64, Batch)>,
    hashed: Sender<(u64, Batch)>,
) -> Result<Frontier> {
    let verify = |frontier: &Frontier| {
        if expected.iter().any(|checkpoint| checkpoint.size == frontier.size() && *checkpoint != frontier.checkpoint())
        {
            return Err(Error::Damaged(format!(
                "its first {} events do not have the root in the checkpoint",
                frontier.size()
            )));
        }
        Ok(())
    };
    verify(&frontier)?;
    let (start, mut stored) = (frontier.size(), 0);
    for (first, batch) in batches {
        if first > frontier.size() || (frontier.size() > start && first < frontier.size()) {
            return Err(Error::Damaged(format!("event {first} comes where event {} belongs", frontier.size())));
        }
        for event in batch.iter().skip((frontier.size() - first) as usize) {
            frontier.push(event);
            verify(&frontier)?;
        }
        stored = first + batch.len();
        if hashed.send((first, batch)).is_err() {
            break;
        }
    }
    match expected.iter().find(|checkpoint| !(start..=stored).contains(&checkpoint.size)) {
        Some(checkpoint) => {
            Err(Error::Damaged(format!("it ends after {stored} events, and the checkpoint has {}", checkpoint.size)))
        }
        None => Ok(frontier),
    }
}

//! One pass over a manifest's samples, for several models at once.
//!
//! ```text
//! readers ─▶ decoders (one a core) ─▶ lanes: upload a chunk, and give it to every model
//!                        loaders ──────▲
//! ```
//!
//! The queues between are bounded, so memory does not grow with the number of samples.

mod feed;
mod run;
mod sample_cache;

use std::{
    collections::BTreeSet,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Mutex, OnceLock},
    thread,
    time::{Duration, Instant},
};

use crossbeam_channel::bounded;
use rayon::prelude::*;
use regnal_models::{Device, Pixels};

use self::feed::{Decoded, Feed, Fitted};
pub use self::{run::Run, sample_cache::SampleCache};
use crate::{Fault, Manifest, Progress, Result, media::Transcoder};

/// A batch of long videos would otherwise take gigabytes.
const CHUNK_BYTES: usize = 256 << 20;

/// An error is a failure of the whole pass, and ours.
pub fn run(
    device: &dyn Device,
    transcoder: &dyn Transcoder,
    manifest: &Manifest,
    runs: &[Run],
    cache: Option<&SampleCache>,
    progress: &(dyn Fn(Progress) + Sync),
) -> Result<()> {
    let live = || runs.iter().filter(|run| run.is_live());
    let wanted: Vec<usize> =
        (0..manifest.samples.len()).filter(|sample| live().any(|run| run.wants(*sample))).collect();
    progress(Progress::Began(wanted.len()));
    if wanted.is_empty() {
        return Ok(());
    }
    let forms = Vec::from_iter(BTreeSet::from_iter(live().map(Run::form)));
    let capacity = device.capacity();

    let failure = OnceLock::new();
    let fail = |result: Result<()>| _ = result.map_err(|fault| failure.set(fault));
    let is_wanted = || failure.get().is_none() && live().next().is_some();

    let feed = Feed { manifest, forms: &forms, transcoder, cache, is_wanted: &is_wanted, fail: &fail };

    let chunk = live().map(Run::batch).max().unwrap_or(1).min(wanted.len().div_ceil(capacity.lanes));
    let chunk = chunk.min(CHUNK_BYTES.div_ceil(feed.bytes()));
    let (decoded, to_run) = bounded((capacity.queue_bytes / (feed.group() * feed.bytes())).max(1));
    let queue = Mutex::new(to_run.into_iter().flatten());

    thread::scope(|scope| {
        scope.spawn(|| runs.par_iter().for_each(|run| run.load(device)));
        for _ in 0..capacity.lanes {
            scope.spawn(|| {
                // Once nothing is wanted, this only drains the queue so that the decoders can end.
                let next = || {
                    Some(queue.lock().ok()?.by_ref().take(chunk).collect::<Vec<Decoded>>())
                        .filter(|chunk| !chunk.is_empty())
                };
                for chunk in std::iter::from_fn(next).filter(|_| is_wanted()) {
                    fail(guarded(|| run_chunk(device, &feed, runs, chunk)).map(progress));
                }
            });
        }
        feed.run(&wanted, decoded);
    });
    failure.into_inner().map_or(Ok(()), Err)
}

/// The threads of a pass wait for one another, so none may die: a panic becomes our fault.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(Fault::Host("the engine panicked".into())))
}

fn run_chunk(device: &dyn Device, feed: &Feed, runs: &[Run], mut chunk: Vec<Decoded>) -> Result<Progress> {
    let (start, samples) = (Instant::now(), chunk.len());
    let decode: Duration = chunk.iter().map(|decoded| decoded.took).sum();
    for skipped in chunk.extract_if(.., |decoded| decoded.fitted.is_empty()) {
        runs.iter().for_each(|run| run.skip(skipped.sample));
    }
    for (index, form) in feed.forms.iter().enumerate() {
        let pixels = upload(device, feed, &mut chunk, index)?;
        for run in runs.iter().filter(|run| run.form() == *form) {
            run.infer(chunk.iter().map(|decoded| decoded.sample).zip(&pixels));
        }
    }
    Ok(Progress::Ran { samples, decode, inference: start.elapsed() })
}

/// The chunk in one of its forms, on the device.
fn upload(device: &dyn Device, feed: &Feed, chunk: &mut [Decoded], form: usize) -> Result<Vec<Pixels>> {
    let fresh = chunk.iter_mut().filter_map(|decoded| match &mut decoded.fitted[form] {
        Fitted::Fresh(bytes) => Some(std::mem::take(bytes)),
        Fitted::Kept(_) => None,
    });
    let mut uploaded = device.upload(fresh.collect())?.into_iter();
    let place = |decoded: &Decoded| match &decoded.fitted[form] {
        Fitted::Kept(pixels) => Some(pixels.clone()),
        Fitted::Fresh(_) => uploaded.next().inspect(|pixels| {
            feed.cache.inspect(|cache| {
                cache.keep(feed.manifest.samples[decoded.sample].digest, feed.forms[form], pixels.clone())
            });
        }),
    };
    Ok(chunk.iter().filter_map(place).collect())
}

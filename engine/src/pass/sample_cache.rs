//! Decoded samples that stay on the device between runs, within a budget of bytes.

use quick_cache::{Weighter, sync::Cache};
use regnal_events::Digest;
use regnal_models::{Form, Pixels};

/// What an entry costs besides its pixels.
const OVERHEAD_BYTES: usize = 256;

type Key = (Digest, Form);

/// A window larger than the budget is read in a cycle, which would defeat a cache that drops the
/// least recently used. This one resists scans, and so keeps part of the window.
pub struct SampleCache(Cache<Key, Pixels, BySize>);

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Pixels> for BySize {
    fn weight(&self, (_, form): &Key, _: &Pixels) -> u64 {
        (form.bytes() + OVERHEAD_BYTES) as u64
    }
}

impl SampleCache {
    pub fn new(budget_bytes: u64) -> Self {
        // The estimate sets the number of shards, each of which must have room for large samples.
        Self(Cache::with_weighter((budget_bytes >> 23) as usize + 1, budget_bytes, BySize))
    }

    pub fn get(&self, sample: Digest, form: Form) -> Option<Pixels> {
        self.0.get(&(sample, form))
    }

    pub fn keep(&self, sample: Digest, form: Form, pixels: Pixels) {
        self.0.insert((sample, form), pixels);
    }

    pub fn clear(&self) {
        self.0.clear();
    }
}

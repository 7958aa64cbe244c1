//! Where the node's time goes. No decision reads these.

use std::{
    collections::BTreeMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use hdrhistogram::Histogram;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// A run's wait for a worker.
    Queueing,
    /// Of one package.
    Download,
    /// Of one chunk of samples, on one thread.
    Decode,
    /// Of one chunk, by every model in its pass.
    Inference,
    /// Of one batch of events, until it is durable.
    Commit,
}

#[derive(Default)]
pub struct Timings(Mutex<BTreeMap<Stage, Histogram<u64>>>);

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Quantiles {
    pub count: u64,
    pub median_ms: f64,
    pub p99_ms: f64,
    pub max_ms: f64,
}

/// A histogram as Prometheus takes it.
#[derive(Clone, Debug)]
pub(crate) struct Buckets {
    pub seconds: f64,
    pub count: u64,
    /// Each upper bound in seconds, with the count between it and the bound before.
    pub below: Vec<(f64, u64)>,
}

impl Timings {
    pub(crate) fn buckets(&self) -> BTreeMap<Stage, Buckets> {
        let summarise = |histogram: &Histogram<u64>| {
            let bounds = (0..13).map(|power| 4_f64.powi(power) / 1e3).chain([f64::MAX]);
            let mut below: Vec<_> = bounds.map(|bound| (bound, 0)).collect();
            for step in histogram.iter_recorded() {
                let bucket = below.partition_point(|(bound, _)| *bound < step.value_iterated_to() as f64 / 1e6);
                below[bucket].1 += step.count_at_value();
            }
            Buckets { seconds: histogram.mean() * histogram.len() as f64 / 1e6, count: histogram.len(), below }
        };
        self.each(summarise)
    }

    fn each<T>(&self, summarise: impl Fn(&Histogram<u64>) -> T) -> BTreeMap<Stage, T> {
        let histograms = self.0.lock().expect("recording does not panic");
        histograms.iter().map(|(stage, histogram)| (*stage, summarise(histogram))).collect()
    }

    pub fn record(&self, stage: Stage, took: Duration) {
        const WEEK_US: u64 = 7 * 24 * 3600 * 1_000_000;
        let mut histograms = self.0.lock().expect("recording does not panic");
        let histogram = histograms
            .entry(stage)
            .or_insert_with(|| Histogram::new_with_max(WEEK_US, 2).expect("the bounds are valid"));
        histogram.saturating_record(took.as_micros() as u64);
    }

    pub fn time<T>(&self, stage: Stage, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        self.record(stage, start.elapsed());
        result
    }

    pub fn quantiles(&self) -> BTreeMap<Stage, Quantiles> {
        let summarise = |histogram: &Histogram<u64>| {
            let ms = |quantile| histogram.value_at_quantile(quantile) as f64 / 1e3;
            Quantiles { count: histogram.len(), median_ms: ms(0.5), p99_ms: ms(0.99), max_ms: ms(1.0) }
        };
        self.each(summarise)
    }
}

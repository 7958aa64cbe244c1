//! The node's figures, for Prometheus.

use std::{collections::BTreeMap, fmt};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet, text},
    metrics::MetricType,
    registry::Registry,
};

use super::Status;
use crate::{Stage, remote::Report, timings::Buckets};

/// Each has a series at all times, so that a rule on one never meets a gap.
const ALARMS: [&str; 10] =
    ["chain", "weights", "inactivity", "disk", "parked", "deferred", "benchmark", "subnet", "leader", "workers"];

#[derive(Debug)]
pub(super) struct Metrics {
    pub status: Status,
    pub stages: BTreeMap<Stage, Buckets>,
}

impl Metrics {
    pub fn text(self) -> Result<String, fmt::Error> {
        let (mut registry, mut body) = (Registry::with_prefix("regnal"), String::new());
        registry.register_collector(Box::new(self));
        text::encode(&mut body, &registry).map(|()| body)
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let (status, disk) = (&self.status, self.status.disk);
        let gauges = [
            ("block", "The last block decided on", Some(status.block.0)),
            ("lag_blocks", "Finalized blocks not yet decided on", status.lag.map(|lag| lag.0)),
            ("shadow", "Whether the node sends nothing", Some(status.shadow.into())),
            ("paused", "Whether evaluation is paused", Some(status.paused.into())),
            ("queue", "Submissions that await a verdict", Some(status.queue.len() as u64)),
            ("weights_applied_block", "When weights last took effect", status.applied_at.map(|block| block.0)),
            (
                "blocks_until_inactive",
                "Until the weights stop counting",
                status.blocks_until_inactive.map(|left| left.0),
            ),
            ("package_bytes", "Packages on disk", Some(disk.package_bytes)),
            ("disk_free_bytes", "Free space on the log's disk", Some(disk.free_bytes)),
            (
                "shards_waiting",
                "Shards that wait for a remote worker",
                status.fleet.as_ref().map(|fleet| fleet.waiting as u64),
            ),
        ];
        for (name, help, value) in gauges {
            if let Some(value) = value {
                encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&(value as f64))?;
            }
        }
        if let Some(difference) = status.difference {
            let help = "The share of weight by which our row differs from the hotkey's row on chain";
            encoder
                .encode_descriptor("weights_difference", help, None, MetricType::Gauge)?
                .encode_gauge(&difference)?;
        }

        status.fleet.iter().try_for_each(|fleet| encode_fleet(&mut encoder, fleet))?;

        let mut open = BTreeMap::from(ALARMS.map(|kind| (kind, 0_i64)));
        for alarm in &status.alarms {
            *open.entry(alarm.kind()).or_default() += 1;
        }
        let mut family = encoder.encode_descriptor("alarms", "Open alarms", None, MetricType::Gauge)?;
        for (kind, count) in open {
            family.encode_family(&[("kind", kind)])?.encode_gauge(&count)?;
        }

        let mut family =
            encoder.encode_descriptor("stage_seconds", "Where the time goes", None, MetricType::Histogram)?;
        for (stage, Buckets { seconds, count, below }) in &self.stages {
            let label = [("stage", format!("{stage:?}").to_lowercase())];
            family.encode_family(&label)?.encode_histogram::<NoLabelSet>(*seconds, *count, below, None)?;
        }
        Ok(())
    }
}

fn encode_fleet(encoder: &mut DescriptorEncoder, Report { workers, refused, .. }: &Report) -> fmt::Result {
    let help = "Results that no listed worker had signed";
    encoder
        .encode_descriptor("results_refused", help, None, MetricType::Counter)?
        .encode_counter::<NoLabelSet, _, u64>(refused, None)?;
    let mut family =
        encoder.encode_descriptor("worker_up", "Whether a remote worker can be given work", None, MetricType::Gauge)?;
    for worker in workers {
        family.encode_family(&[("worker", worker.name.as_str())])?.encode_gauge(&i64::from(worker.state.is_up()))?;
    }
    let counters = [("worker_samples", "Samples that it has run"), ("worker_busy_seconds", "Its time in runs")];
    for (place, (name, help)) in counters.into_iter().enumerate() {
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
        for worker in workers {
            let value = [worker.samples as f64, worker.busy_seconds][place];
            family
                .encode_family(&[("worker", worker.name.as_str())])?
                .encode_counter::<NoLabelSet, _, u64>(&value, None)?;
        }
    }
    Ok(())
}

//! Benchmarks that are part of the product. `bench/run.py` sets them beside the peers.

#[cfg(feature = "bench")]
mod log;
#[cfg(feature = "node")]
mod model;
#[cfg(feature = "node")]
mod probe;
#[cfg(feature = "node")]
mod workers;
#[cfg(feature = "bench")]
mod workload;

use anyhow::Result;

use crate::output::{Output, Verdict};

#[derive(clap::Subcommand)]
pub enum Command {
    #[cfg(feature = "bench")]
    Log(log::BenchLog),
    #[cfg(feature = "node")]
    Model(model::BenchModel),
    #[cfg(feature = "node")]
    Probe(probe::BenchProbe),
    #[cfg(feature = "node")]
    Workers(workers::BenchWorkers),
}

impl Command {
    #[cfg_attr(
        not(any(feature = "bench", feature = "node")),
        expect(unused_variables, reason = "this build has no benchmarks")
    )]
    pub fn run(self, output: Output) -> Result<Verdict> {
        match self {
            #[cfg(feature = "bench")]
            Self::Log(log) => log.run(output),
            #[cfg(feature = "node")]
            Self::Model(model) => model.run(output),
            #[cfg(feature = "node")]
            Self::Probe(probe) => probe.run(output),
            #[cfg(feature = "node")]
            Self::Workers(workers) => workers.run(output),
        }
    }
}

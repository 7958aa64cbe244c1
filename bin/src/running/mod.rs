//! The commands that run models.

mod doctor;
mod eval;
mod faults;
mod pack;
mod predict;
pub mod progress;
mod remote;
pub mod simulate;

use std::path::PathBuf;

use anyhow::{Result, bail};
use regnal_actors::worker::{Bounds, Sandbox};
use regnal_engine::{DeviceChoice, DeviceId, Engine, Fault, language::TextEngine};
use serde_json::json;

use crate::output::{Output, Verdict, printable};

#[derive(clap::Subcommand)]
pub enum Command {
    Simulate(simulate::Simulate),
    SimulateFaults(faults::Faults),
    Eval(eval::Eval),
    Predict(predict::Predict),
    Detect(crate::detecting::Detect),
    Pack(pack::Pack),
    Fetch(crate::auditing::fetch::Fetch),
    Doctor(doctor::Doctor),
    Worker(remote::Worker),
    Broker(remote::Broker),
    /// The child that a node starts to read packages and run models
    #[command(hide = true)]
    WorkerProcess,
}

impl Command {
    pub fn run(self, output: Output) -> Result<Verdict> {
        match self {
            Self::Simulate(simulate) => simulate.run(output),
            Self::SimulateFaults(faults) => faults.run(output),
            Self::Eval(eval) => eval.run(output),
            Self::Predict(predict) => predict.run(output),
            Self::Detect(detect) => detect.run(output),
            Self::Pack(pack) => pack.run(output),
            Self::Fetch(fetch) => fetch.run(output),
            Self::Doctor(doctor) => doctor.run(output),
            Self::Worker(worker) => worker.run(output),
            Self::Broker(broker) => broker.run(output),
            Self::WorkerProcess => regnal_actors::worker::serve().map(|()| Verdict::Done),
        }
    }
}

#[derive(clap::Args)]
pub struct EngineArgs {
    /// auto, cpu or cuda:N. auto takes the first GPU, or the CPU if there is none
    #[arg(long, default_value = "auto")]
    device: DeviceChoice,
    /// Where outputs and compiled kernels are kept [default: ~/.cache/regnal]
    #[arg(long, value_name = "DIR")]
    cache: Option<PathBuf>,
}

impl EngineArgs {
    pub fn device(&self) -> Result<DeviceId> {
        Ok(self.device.resolve()?[0])
    }

    pub fn cache(&self) -> Result<PathBuf> {
        self.cache.clone().map_or_else(crate::places::cache, Ok)
    }

    pub fn open_for_text(&self) -> Result<TextEngine> {
        Ok(TextEngine::open(self.device()?, &self.cache()?)?)
    }

    pub fn open(&self) -> Result<Engine> {
        Ok(Engine::open(self.device()?, &self.cache()?)?.transcoding_with(sandbox()?.transcoders()))
    }
}

/// For a command that has no node's configuration.
pub fn sandbox() -> Result<Sandbox> {
    Ok(Sandbox::new(std::env::current_exe()?, Bounds::usual()))
}

/// Reports a model's fault. One that is ours is an error, and one that is the miner's a finding.
pub fn reject(model: &str, fault: Fault, output: Output) -> Result<Verdict> {
    if !matches!(fault, Fault::Broken(_)) {
        let remedy = if fault == Fault::OutOfMemory { "; free some, or choose another --device" } else { "" };
        bail!("{}", printable(&format!("{model}: {fault}{remedy}")));
    }
    output.record(&json!({"model": model, "error": fault.to_string()}))?;
    eprintln!("{}", printable(&format!("{model} is rejected: {fault}")));
    Ok(Verdict::Negative)
}

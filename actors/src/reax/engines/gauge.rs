//! How much memory an engine takes.

use std::{
    process::Command,
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, Result};
use crossbeam_channel::{RecvTimeoutError, Sender, bounded};

use super::containers::output;

const EVERY: Duration = Duration::from_secs(1);

/// Watches a GPU's memory, from before an engine starts.
pub struct Gauge {
    stop: Sender<()>,
    added: JoinHandle<Result<u64>>,
}

fn used_mib(gpu: usize) -> Result<u64> {
    let query = [&format!("--id={gpu}"), "--query-gpu=memory.used", "--format=csv,noheader,nounits"];
    output(Command::new("nvidia-smi").args(query), Duration::from_secs(30))?
        .parse()
        .context("nvidia-smi gives no figure")
}

impl Gauge {
    pub fn start(gpu: usize) -> Result<Self> {
        let (before, (stop, stopped)) = (used_mib(gpu)?, bounded(0));
        let watch = move || {
            let mut peak = 0;
            while stopped.recv_timeout(EVERY) == Err(RecvTimeoutError::Timeout) {
                peak = peak.max(used_mib(gpu)?);
            }
            Ok(peak.max(used_mib(gpu)?).saturating_sub(before))
        };
        Ok(Self { stop, added: thread::spawn(watch) })
    }

    pub fn added_mib(self) -> Result<u64> {
        drop(self.stop);
        self.added.join().expect("a panic ends the process")
    }
}

/// From a runtime's `12.5MB / 64GB`. Podman counts in thousands, and Docker in 1,024s.
pub fn bytes(usage: &str) -> Result<u64> {
    let read = || {
        let used = usage.split('/').next()?.trim();
        let (number, unit) = used.split_at(used.find(char::is_alphabetic)?);
        let power = "BKMGT".find(unit.chars().next()?.to_ascii_uppercase())?;
        Some(
            (number.trim().parse::<f64>().ok()?
                * f64::powi(if unit.contains('i') { 1024.0 } else { 1000.0 }, power as i32)) as u64,
        )
    };
    read()
        .filter(|bytes| *bytes > 0)
        .with_context(|| format!("the runtime gives its memory as {usage:?}; it needs the memory cgroup"))
}

//! A device with its caches, and the runs that it is asked for.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use regnal_events::{
    Digest, Hardware, Profile,
    gas::{Output, RunKind},
};
use regnal_models::Device;
use serde::{Deserialize, Serialize};

use crate::{
    DeviceId, Fault, Manifest, Package, REVISION, Result,
    media::{Here, Transcoder},
    output_cache::OutputCache,
    pass::{self, Run, SampleCache},
};

pub struct Engine {
    pub(crate) device: Box<dyn Device>,
    pub(crate) transcoder: Box<dyn Transcoder>,
    hardware: Hardware,
    outputs: PathBuf,
    samples: Option<SampleCache>,
}

/// One model on one selection of a manifest's samples.
#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub package: &'a Package,
    pub kind: RunKind,
    /// With it, outputs are reused and kept. Without it, the cache is bypassed.
    pub file_hash: Option<Digest>,
    /// Of the device's time.
    pub time_limit: Option<Duration>,
    /// The run ends once it has more wrong answers than this.
    pub tolerated: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Progress {
    /// A pass over this many samples begins.
    Began(usize),
    /// Every model has seen some more. The times are those of one thread.
    Ran { samples: usize, decode: Duration, inference: Duration },
}

impl Engine {
    pub fn open(device: DeviceId, cache: &Path) -> Result<Self> {
        let (device, hardware) = device.open(cache)?;
        Ok(Self::on(device, hardware, cache))
    }

    pub fn on(device: Box<dyn Device>, hardware: Hardware, cache: &Path) -> Self {
        Self { device, transcoder: Box::new(Here), hardware, outputs: cache.join("outputs"), samples: None }
    }

    /// Keeps decoded samples on the device between runs, as far as its budget goes.
    pub fn keeping_samples(self) -> Self {
        Self { samples: Some(SampleCache::new(self.device.capacity().sample_bytes)), ..self }
    }

    /// Without one, ffmpeg is started by this process, and has all its rights.
    pub fn transcoding_with(self, transcoder: impl Transcoder + 'static) -> Self {
        Self { transcoder: Box::new(transcoder), ..self }
    }

    pub fn hardware(&self) -> &Hardware {
        &self.hardware
    }

    pub fn profile(&self, package: &Package) -> Profile {
        let precision = self.device.arithmetic(package.blueprint.precision).into();
        Profile { hardware: self.hardware.clone(), precision, engine_revision: REVISION }
    }

    /// Gives each task one output for each of its samples, in order. Tasks are of one lane. They share the decoding, and
    /// the fault of one leaves the others alone.
    pub fn run(
        &self,
        manifest: &Manifest,
        tasks: &[Task],
        progress: &(dyn Fn(Progress) + Sync),
    ) -> Vec<Result<Vec<Output>>> {
        self.run_timed(manifest, tasks, progress).into_iter().map(|(outputs, _)| outputs).collect()
    }

    /// The same, with what each task has taken of the device's time.
    pub fn run_timed(
        &self,
        manifest: &Manifest,
        tasks: &[Task],
        progress: &(dyn Fn(Progress) + Sync),
    ) -> Vec<(Result<Vec<Output>>, Duration)> {
        let mut results = Vec::new();
        let mut rest = tasks;
        while !rest.is_empty() {
            let mut room = 1.0;
            let fits = |task: &&Task| {
                room -= self.device.share(&task.package.cost);
                room >= 0.0
            };
            let together;
            (together, rest) = rest.split_at(rest.iter().take_while(fits).count().max(1));
            results.extend(self.pass(manifest, together, self.samples.as_ref(), progress));
        }
        // A model has run out of memory only if it does so with the device to itself.
        let had_company = tasks.len() > 1 || self.samples.is_some();
        for (task, result) in
            tasks.iter().zip(&mut results).filter(|(_, result)| had_company && result.0 == Err(Fault::OutOfMemory))
        {
            self.samples.iter().for_each(SampleCache::clear);
            *result = self.pass(manifest, &[*task], None, progress).remove(0);
        }
        results
    }

    fn pass(
        &self,
        manifest: &Manifest,
        tasks: &[Task],
        samples: Option<&SampleCache>,
        progress: &(dyn Fn(Progress) + Sync),
    ) -> Vec<(Result<Vec<Output>>, Duration)> {
        let open = |task: &Task| {
            task.file_hash.map(|file_hash| {
                OutputCache::open(&self.outputs, &file_hash, &self.profile(task.package), manifest.classes.len())
            })
        };
        let runs: Vec<Run> = tasks
            .iter()
            .map(|task| Run::new(*task, manifest, self.device.batch(&task.package.cost), open(task)))
            .collect();
        let outcome = pass::run(self.device.as_ref(), self.transcoder.as_ref(), manifest, &runs, samples, progress);
        runs.into_iter().map(|run| (run.spent(), run)).map(|(spent, run)| (run.finish(&outcome), spent)).collect()
    }
}

//! One model's part in a pass.

use std::{
    sync::{Mutex, MutexGuard, OnceLock},
    time::Duration,
};

use regnal_events::gas::Output;
use regnal_models::{Device, Form, Model, Pixels, require};

use crate::{Fault, Manifest, Result, Task, output_cache::OutputCache};

pub struct Run<'a> {
    task: Task<'a>,
    manifest: &'a Manifest,
    cache: Option<OutputCache>,
    /// `None` if it is not needed, or would not load.
    model: OnceLock<Option<Box<dyn Model>>>,
    state: Mutex<State>,
}

struct State {
    /// By sample. `None` where a sample is not in this run.
    outputs: Vec<Option<Output>>,
    /// Every sample before this one has its output. Only these count towards an early end, so that
    /// where a run ends does not depend on which thread was faster.
    settled: usize,
    wrong: u64,
    /// The device's time for each sample, and for all so far. A cached output counts for what it took,
    /// or a slow model could beat the limit by trying again.
    took: Vec<Duration>,
    active: Duration,
    batch: usize,
    fault: Option<Fault>,
}

impl<'a> Run<'a> {
    pub fn new(task: Task<'a>, manifest: &'a Manifest, batch: usize, cache: Option<OutputCache>) -> Self {
        let outputs: Vec<_> =
            manifest.samples.iter().map(|sample| sample.is_in(task.kind).then_some(Output::Unreached)).collect();
        let state = State {
            settled: 0,
            outputs,
            wrong: 0,
            took: vec![Duration::ZERO; manifest.samples.len()],
            active: Duration::ZERO,
            batch,
            fault: None,
        };
        let run = Self { task, manifest, cache, model: OnceLock::new(), state: Mutex::new(state) };
        run.settle(&mut run.state());
        for (index, sample) in manifest.samples.iter().enumerate() {
            if let Some((logits, took)) = run.cache.as_ref().and_then(|cache| cache.outputs.get(&sample.digest)) {
                run.record(&mut run.state(), index, Output::Logits(logits.clone()), *took);
            }
        }
        run
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the pass")
    }

    pub fn form(&self) -> Form {
        self.task.package.blueprint.input.form
    }

    pub fn batch(&self) -> usize {
        self.state().batch
    }

    /// Whether it still needs samples.
    pub fn is_live(&self) -> bool {
        let state = self.state();
        state.settled < state.outputs.len() && state.fault.is_none() && !self.is_lost(&state)
    }

    fn is_lost(&self, state: &State) -> bool {
        self.task.tolerated.is_some_and(|tolerated| state.wrong > tolerated)
    }

    pub fn wants(&self, sample: usize) -> bool {
        self.state().outputs[sample] == Some(Output::Unreached)
    }

    pub fn load(&self, device: &dyn Device) {
        let model = self.is_live().then(|| super::guarded(|| device.load(&self.task.package.blueprint)));
        self.model.get_or_init(|| model?.map_err(|fault| self.fail(fault)).ok());
    }

    fn fail(&self, fault: Fault) {
        self.state().fault.get_or_insert(fault);
    }

    pub fn skip(&self, sample: usize) {
        self.record(&mut self.state(), sample, Output::Skipped, Duration::ZERO);
    }

    pub fn infer<'p>(&self, samples: impl Iterator<Item = (usize, &'p Pixels)>) {
        let Some(model) = self.model.wait() else { return };
        let (samples, pixels): (Vec<usize>, Vec<Pixels>) =
            samples.filter(|(sample, _)| self.wants(*sample)).map(|(sample, pixels)| (sample, pixels.clone())).unzip();
        let mut done = 0;
        while done < samples.len() && self.is_live() {
            let batch = done..samples.len().min(done + self.batch());
            match model
                .logits(&pixels[batch.clone()])
                .and_then(|(logits, took)| self.accept(&samples[batch.clone()], &logits, took))
            {
                Ok(()) => done = batch.end,
                Err(Fault::OutOfMemory) if batch.len() > 1 => {
                    let mut state = self.state();
                    state.batch = state.batch.min(batch.len() / 2);
                    tracing::warn!(
                        "{} is out of memory, so its batch shrinks to {}",
                        self.task.package.name,
                        state.batch
                    );
                }
                Err(fault) => self.fail(fault),
            }
        }
    }

    fn accept(&self, samples: &[usize], logits: &[f32], took: Duration) -> Result<()> {
        require!(logits.iter().all(|logit| logit.is_finite()), "it gave a logit that is not finite (NaN or infinity)");
        let mut state = self.state();
        for (sample, logits) in samples.iter().zip(logits.chunks_exact(logits.len() / samples.len())) {
            self.record(
                &mut state,
                *sample,
                Output::Logits(fold_tail(logits, self.manifest.classes.len())),
                took / samples.len() as u32,
            );
        }
        Ok(())
    }

    /// The first output for a sample stands.
    fn record(&self, state: &mut State, sample: usize, output: Output, took: Duration) {
        if state.outputs[sample] == Some(Output::Unreached) {
            state.outputs[sample] = Some(output);
            state.took[sample] = took;
            state.active += took;
            if self.task.time_limit.is_some_and(|limit| state.active > limit) {
                state.fault.get_or_insert(Fault::OutOfTime);
            }
            self.settle(state);
        }
    }

    fn settle(&self, state: &mut State) {
        while !self.is_lost(state)
            && let Some(output) = state.outputs.get(state.settled).filter(|output| **output != Some(Output::Unreached))
        {
            state.wrong +=
                u64::from(output.as_ref().is_some_and(|output| self.manifest.is_wrong(state.settled, output)));
            state.settled += 1;
        }
    }

    /// Of the device's time.
    pub fn spent(&self) -> Duration {
        self.state().active
    }

    /// Whatever was computed is cached, even when the pass failed, so that a retry goes on from there.
    pub fn finish(self, pass: &Result<()>) -> Result<Vec<Output>> {
        let is_unfinished = self.is_live();
        let State { mut outputs, settled, took, fault, .. } = self.state.into_inner().expect("a panic ends the pass");
        if let Some(mut cache) = self.cache {
            let known = cache.outputs.len();
            for ((sample, output), took) in self.manifest.samples.iter().zip(&outputs).zip(took) {
                if let Some(Output::Logits(logits)) = output {
                    cache.outputs.entry(sample.digest).or_insert_with(|| (logits.clone(), took));
                }
            }
            if cache.outputs.len() > known {
                cache.save();
            }
        }
        outputs[settled..].iter_mut().flatten().for_each(|output| *output = Output::Unreached);
        match (fault, pass) {
            (Some(fault), _) => Err(fault),
            (None, Err(fault)) if is_unfinished => Err(fault.clone()),
            _ => Ok(outputs.into_iter().flatten().collect()),
        }
    }
}

/// Past a lane's classes, a score sees only the sum of the probabilities, so one logit stands for
/// them all. That bounds what a miner's head can make us store. Loose files have no classes.
fn fold_tail(logits: &[f32], classes: usize) -> Vec<f32> {
    if classes == 0 || logits.len() <= classes + 1 {
        return logits.into();
    }
    let (head, tail) = logits.split_at(classes);
    let largest = f64::from(tail.iter().copied().fold(f32::MIN, f32::max));
    let sum: f64 = tail.iter().map(|logit| (f64::from(*logit) - largest).exp()).sum();
    [head, &[(largest + sum.ln()) as f32]].concat()
}

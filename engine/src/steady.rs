//! A model's steady speed with its inputs already on the device, and the CPU's limit beside it.

use std::time::{Duration, Instant};

use rayon::prelude::*;

use crate::{Engine, Package, Result};

pub struct Steady {
    pub batch: usize,
    pub samples_per_s: f64,
}

impl Engine {
    /// Runs batches of noise on every lane, for about `duration` after a warm-up.
    pub fn steady(&self, package: &Package, batch: Option<usize>, duration: Duration) -> Result<Steady> {
        let (model, form) = (self.device.load(&package.blueprint)?, package.blueprint.input.form);
        let batch = batch.unwrap_or_else(|| self.device.batch(&package.cost));
        // Such bytes make floats below 1.
        let most = if form.is_sound() { 0x3e } else { u8::MAX };
        let noise = |_| std::iter::repeat_with(|| fastrand::u8(..=most)).take(form.bytes()).collect();
        let pixels = self.device.upload((0..batch).map(noise).collect())?;
        let run_lanes = |duration| {
            let start = Instant::now();
            let lane = || {
                let mut samples = 0;
                while samples == 0 || start.elapsed() < duration {
                    model.logits(&pixels)?;
                    samples += batch;
                }
                Ok(samples)
            };
            let lanes = (0..self.device.capacity().lanes).into_par_iter().with_max_len(1);
            Result::<_>::Ok(lanes.map(|_| lane()).sum::<Result<usize>>()? as f64 / start.elapsed().as_secs_f64())
        };
        run_lanes(duration / 4)?;
        Ok(Steady { batch, samples_per_s: run_lanes(duration)? })
    }
}

/// Floating-point operations a second, with every core doing nothing but multiply-adds.
pub fn cpu_matrix_rate() -> f64 {
    rayon::broadcast(|_| (0..5).map(|_| regnal_cpu::matrix_rate()).fold(0.0, f64::max)).iter().sum()
}

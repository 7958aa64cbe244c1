//! The CPU as a device.

use std::{
    thread::available_parallelism,
    time::{Duration, Instant},
};

use pulp::Arch;
use regnal_models::{
    Blueprint, Capacity, Cost, Device, Model, Network, Pixels, Precision, Result,
    language::{
        self, TextDevice, TextModel,
        omni::{self, Chooser, Generator, Thinker, Turn},
    },
};

use crate::{Kernels, TextKernels, winograd::Winograd};

/// A batch's largest activation. More rows repay the reading of weights, and fewer stay in cache.
const BATCH_VALUES: usize = 2 << 20;
const MAX_BATCH: usize = 32;
/// Room for the weights of one pass, and for what Winograd's transform adds to them.
const WEIGHT_BYTES: f64 = (4u64 << 30) as f64;
const TRANSFORM_BYTES: f64 = (320 << 20) as f64;

/// More tokens share a prefix further, and fewer stay in cache.
const BATCH_TOKENS: usize = 2048;

pub struct Cpu;

impl Cpu {
    /// The name of the instructions in use, which can change the last bits of an output.
    pub fn name() -> &'static str {
        match Arch::new() {
            #[cfg(target_arch = "x86_64")]
            Arch::V4(_) => "CPU with AVX-512",
            #[cfg(target_arch = "x86_64")]
            Arch::V3(_) => "CPU with AVX2",
            #[cfg(target_arch = "aarch64")]
            Arch::Neon(_) => "CPU with NEON",
            _ => "CPU without SIMD",
        }
    }
}

impl Device for Cpu {
    fn capacity(&self) -> Capacity {
        Capacity {
            lanes: available_parallelism().map_or(1, usize::from),
            queue_bytes: 32 << 20,
            sample_bytes: 256 << 20,
        }
    }

    fn arithmetic(&self, _: Precision) -> &'static str {
        "fp32"
    }

    fn share(&self, cost: &Cost) -> f64 {
        let added: usize =
            cost.filters.iter().filter(|filter| Winograd::suits(filter)).map(|filter| 3 * filter.weights()).sum();
        f64::max(cost.weights() as f64 / WEIGHT_BYTES, added as f64 / TRANSFORM_BYTES) * size_of::<f32>() as f64
    }

    fn batch(&self, cost: &Cost) -> usize {
        (BATCH_VALUES / cost.peak).clamp(1, MAX_BATCH)
    }

    fn upload(&self, samples: Vec<Vec<u8>>) -> Result<Vec<Pixels>> {
        Ok(samples.into_iter().map(Pixels::new).collect())
    }

    fn load(&self, blueprint: &Blueprint) -> Result<Box<dyn Model>> {
        let kernels = Kernels::best();
        Ok(Box::new(Loaded {
            network: Network::load(&kernels, blueprint)?,
            kernels,
            lanes: self.capacity().lanes as u32,
        }))
    }
}

impl TextDevice for Cpu {
    fn lanes(&self) -> usize {
        self.capacity().lanes
    }

    fn batch_tokens(&self) -> usize {
        BATCH_TOKENS
    }

    fn arithmetic(&self, precision: Precision) -> &'static str {
        TextKernels::new(Kernels(Arch::new()), precision).arithmetic()
    }

    fn load(&self, blueprint: &language::Blueprint, precision: Precision) -> Result<Box<dyn TextModel>> {
        Ok(Box::new(language::Loaded::new(TextKernels::new(Kernels(Arch::new()), precision), blueprint)?))
    }

    fn load_thinker(&self, blueprint: &omni::Blueprint, precision: Precision) -> Result<Box<dyn Generator>> {
        let kernels = TextKernels::new(Kernels(Arch::new()), precision).parallel();
        Ok(Box::new(Thinking(Thinker::load(&kernels, blueprint)?, kernels)))
    }
}

struct Thinking(Thinker<TextKernels>, TextKernels);

impl Generator for Thinking {
    fn generate(&self, turn: &Turn, choose: Chooser) -> Result<()> {
        // From inside the pool, a kernel hands out its parts without putting this thread to sleep.
        rayon::scope(|_| self.0.generate(&self.1, turn, choose))
    }
}

struct Loaded {
    network: Network<Kernels>,
    kernels: Kernels,
    lanes: u32,
}

impl Model for Loaded {
    fn logits(&self, samples: &[Pixels]) -> Result<(Vec<f32>, Duration)> {
        let start = Instant::now();
        Ok((self.network.logits(&self.kernels, samples)?, start.elapsed() / self.lanes))
    }
}

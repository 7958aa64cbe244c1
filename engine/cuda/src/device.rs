//! A GPU as a device.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use cudarc::driver::CudaContext;
use regnal_models::{Blueprint, Capacity, Cost, Device, Fault, Model, Network, Pixels, Precision, Result};

use crate::{
    blas::Blas,
    compile::Compiler,
    fault::OrFault,
    memory::Pool,
    ops::{Kernels, Shared, lock},
    upload::Uploader,
};

/// A batch's largest activation, not counting unfolded windows.
const BATCH_VALUES: usize = 320 << 20;
const MAX_BATCH: usize = 256;
/// One computes, while the others upload or wait their turn.
const LANES: usize = 3;

pub struct Gpu {
    shared: Arc<Shared>,
    uploader: Uploader,
    pub name: String,
    /// What other processes had left when it was opened.
    pub free_bytes: u64,
}

impl Gpu {
    /// Opens one of the [`crate::cards`]. Compiled kernels are kept in `cache`.
    pub fn open(ordinal: usize, cache: PathBuf) -> Result<Self> {
        let context = CudaContext::new(ordinal).or_fault()?;
        // A thread that spins while it waits would take a core from the decoders.
        context.set_blocking_synchronize().or_fault()?;
        // SAFETY: a buffer passes from one stream to another only after the first has been awaited.
        unsafe { context.disable_event_tracking() };
        let stream = context.new_stream().or_fault()?;
        let shared = Shared {
            blas: Mutex::new(Blas::new(stream.clone())?),
            stream,
            loading: context.new_stream().or_fault()?,
            compiler: Compiler::new(context.clone(), cache),
            pool: Mutex::new(Pool::new(ordinal)),
            turn: Mutex::default(),
        };
        let (free_bytes, _) = context.mem_get_info().or_fault()?;
        Ok(Self {
            shared: Arc::new(shared),
            name: context.name().or_fault()?,
            uploader: Uploader::new(context.new_stream().or_fault()?),
            free_bytes: free_bytes as u64,
        })
    }
}

impl Device for Gpu {
    fn capacity(&self) -> Capacity {
        Capacity { lanes: LANES, queue_bytes: 1 << 30, sample_bytes: self.free_bytes / 4 }
    }

    fn arithmetic(&self, precision: Precision) -> &'static str {
        match precision {
            Precision::Fp32 => "tf32",
            Precision::Fp16 => "fp16",
            Precision::Bf16 => "bf16",
        }
    }

    fn share(&self, cost: &Cost) -> f64 {
        (cost.weights() * size_of::<f32>()) as f64 / (self.free_bytes / 4) as f64
    }

    fn batch(&self, cost: &Cost) -> usize {
        // One power of two divides another, so models that share a pass see few shapes.
        1 << (BATCH_VALUES / cost.peak).clamp(1, MAX_BATCH).ilog2()
    }

    fn upload(&self, samples: Vec<Vec<u8>>) -> Result<Vec<Pixels>> {
        self.uploader.upload(&samples)
    }

    fn load(&self, blueprint: &Blueprint) -> Result<Box<dyn Model>> {
        let kernels = Kernels { shared: self.shared.clone(), precision: blueprint.precision };
        let network = Network::load(&kernels, blueprint)?;
        self.shared.loading.synchronize().or_fault()?;
        Ok(Box::new(Loaded { network, kernels }))
    }
}

struct Loaded {
    network: Network<Kernels>,
    kernels: Kernels,
}

impl Model for Loaded {
    fn logits(&self, samples: &[Pixels]) -> Result<(Vec<f32>, Duration)> {
        let shared = &self.kernels.shared;
        let _turn = lock(&shared.turn);
        shared.stream.context().bind_to_thread().or_fault()?;
        let start = Instant::now();
        let logits = self.network.logits(&self.kernels, samples);
        if let Err(fault) = &logits {
            // Kernels may still be reading the samples. And if the device itself failed, this says so.
            shared.stream.synchronize().or_fault()?;
            if *fault == Fault::OutOfMemory {
                lock(&shared.pool).shrink();
            }
        }
        Ok((logits?, start.elapsed()))
    }
}

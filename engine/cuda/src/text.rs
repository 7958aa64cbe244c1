//! Language models on a GPU, in burn's own kernels.

use burn_cuda::{Cuda, CudaDevice};
use cudarc::driver::CudaContext;
use regnal_models::{
    Fault, Precision, Result,
    language::{
        Batch, Blueprint, Loaded, PlainText, TextDevice, TextModel,
        omni::{self, Chooser, Generator, Thinker, Turn},
    },
};

use crate::memory::expecting_panics;

/// Enough rows to fill the tensor cores.
const BATCH_TOKENS: usize = 8192;

/// One of the [`crate::cards`].
pub struct TextGpu(pub usize);

struct Guarded(Loaded<PlainText<Cuda>>, usize);

/// burn panics alike for a failed allocation and for a fault of its own. Only the first may count
/// against a model, so a panic is taken for it only if the card is then nearly full.
fn guard<T>(ordinal: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
    expecting_panics(work).unwrap_or_else(|| {
        let memory = CudaContext::new(ordinal).and_then(|context| context.mem_get_info());
        Err(match memory {
            Ok((free, total)) if free < total / 16 => Fault::OutOfMemory,
            _ => Fault::Host("the GPU failed, or had too little memory".into()),
        })
    })
}

impl TextDevice for TextGpu {
    fn lanes(&self) -> usize {
        1
    }

    fn batch_tokens(&self) -> usize {
        BATCH_TOKENS
    }

    fn arithmetic(&self, precision: Precision) -> &'static str {
        if precision == Precision::Bf16 { "bf16" } else { "tf32" }
    }

    fn load(&self, blueprint: &Blueprint, precision: Precision) -> Result<Box<dyn TextModel>> {
        let ops = PlainText { device: CudaDevice::new(self.0), precision };
        Ok(Box::new(Guarded(guard(self.0, || Loaded::new(ops, blueprint))?, self.0)))
    }

    fn load_thinker(&self, blueprint: &omni::Blueprint, precision: Precision) -> Result<Box<dyn Generator>> {
        let ops = PlainText { device: CudaDevice::new(self.0), precision };
        Ok(Box::new(Thinking { thinker: guard(self.0, || Thinker::load(&ops, blueprint))?, ops, ordinal: self.0 }))
    }
}

struct Thinking {
    thinker: Thinker<PlainText<Cuda>>,
    ops: PlainText<Cuda>,
    ordinal: usize,
}

impl Generator for Thinking {
    fn generate(&self, turn: &Turn, choose: Chooser) -> Result<()> {
        guard(self.ordinal, || self.thinker.generate(&self.ops, turn, choose))
    }
}

impl TextModel for Guarded {
    fn logits(&self, batch: &Batch) -> Result<Vec<Vec<f32>>> {
        guard(self.1, || self.0.logits(batch))
    }
}

//! Copying samples to the device from pinned memory, on a stream that runs beside the kernels.

use std::sync::{Arc, Mutex};

use cudarc::driver::{CudaStream, PinnedHostSlice};
use regnal_models::{Pixels, Result};

use crate::{fault::OrFault, memory::Buffer};

pub struct Uploader {
    stream: Arc<CudaStream>,
    /// Pinning is slow, so buffers are kept.
    spare: Mutex<Vec<PinnedHostSlice<u8>>>,
}

impl Uploader {
    pub fn new(stream: Arc<CudaStream>) -> Self {
        Self { stream, spare: Mutex::default() }
    }

    /// Each sample gets a buffer of its own, so that the cache can drop them one by one.
    pub fn upload(&self, samples: &[Vec<u8>]) -> Result<Vec<Pixels>> {
        let bytes = samples.iter().map(Vec::len).sum::<usize>().max(1);
        let spare = || self.spare.lock().expect("nothing panics under this lock");
        let kept = spare().pop().filter(|pinned| pinned.len() >= bytes);
        // SAFETY: only the parts that are written below are read.
        let mut pinned = kept.map_or_else(|| unsafe { self.stream.context().alloc_pinned(bytes) }, Ok).or_fault()?;

        let mut room = pinned.as_mut_slice().or_fault()?;
        let stage = |sample: &Vec<u8>| {
            let staged = room.split_off_mut(..sample.len()).expect("the buffer has room for all");
            staged.copy_from_slice(sample);
            Buffer::holding(&self.stream, staged).map(Pixels::new)
        };
        let pixels = samples.iter().map(stage).collect();
        // Also after a failure: the copies under way read the pinned buffer.
        self.stream.synchronize().or_fault()?;
        spare().push(pinned);
        pixels
    }
}

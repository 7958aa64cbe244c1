//! Device memory: activations from burn's pool, and plain buffers for what outlives a batch.

use std::{
    collections::HashSet,
    panic::{self, AssertUnwindSafe},
    sync::{
        Arc, Once,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use burn_cubecl::{
    cubecl::{Runtime, client::ComputeClient, cuda::CudaRuntime, future::block_on, stream_id::StreamId},
    tensor::CubeTensor,
};
use burn_cuda::{Cuda, CudaDevice};
use burn_tensor::{DType, Tensor, TensorPrimitive};
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr};
use regnal_models::{Fault, Precision, Result};

use crate::{elements::size_of, fault::OrFault};

pub struct Buffer {
    pub address: u64,
    pub slice: CudaSlice<u8>,
}

impl Buffer {
    /// Uninitialised.
    pub fn new(stream: &Arc<CudaStream>, bytes: usize) -> Result<Self> {
        // SAFETY: any bits are bytes.
        let slice = unsafe { stream.alloc(bytes) }.or_fault()?;
        let (address, _) = slice.device_ptr(stream);
        Ok(Self { address, slice })
    }

    /// Filled in the order of `stream`.
    pub fn holding(stream: &Arc<CudaStream>, bytes: &[u8]) -> Result<Self> {
        let mut buffer = Self::new(stream, bytes.len())?;
        stream.memcpy_htod(bytes, &mut buffer.slice).or_fault()?;
        Ok(buffer)
    }
}

pub struct Map {
    /// Its last dimension is the pitch: the channels and their padding.
    pub tensor: Tensor<Cuda, 4>,
    pub channels: usize,
    pub address: u64,
}

/// burn reuses a tensor's memory as soon as it is dropped, while our kernels may still be waiting
/// to read it. That is safe because they all run in order, on one stream.
pub struct Pool {
    client: ComputeClient<CudaRuntime>,
    device: CudaDevice,
    /// Addresses known to be ready on every stream.
    ready: HashSet<u64>,
}

impl Pool {
    pub fn new(ordinal: usize) -> Self {
        let device = CudaDevice::new(ordinal);
        let mut client = CudaRuntime::client(&device);
        // SAFETY: burn keeps a pool for each thread so that their work can overlap. Ours take turns.
        unsafe { client.set_stream(StreamId { value: 0 }) };
        Self { client, device, ready: HashSet::new() }
    }

    pub fn allocate(&mut self, shape: [usize; 4], channels: usize, precision: Precision) -> Result<Map> {
        let (handle, resource) = expecting_panics(|| {
            let handle = self.client.empty(shape.iter().product::<usize>() * size_of(precision));
            (handle.clone(), self.client.get_resource(handle))
        })
        .ok_or(Fault::OutOfMemory)?;
        let address = resource.map_err(|_| Fault::OutOfMemory)?.resource().ptr;
        if self.ready.insert(address) {
            // This may be a new page, which is allocated in the order of burn's stream.
            block_on(self.client.sync()).map_err(|error| Fault::Host(format!("the GPU failed: {error}")))?;
        }
        let dtype = match precision {
            Precision::Fp32 => DType::F32,
            Precision::Fp16 => DType::F16,
            Precision::Bf16 => DType::BF16,
        };
        let tensor = CubeTensor::new_contiguous(self.client.clone(), self.device.clone(), shape.into(), handle, dtype);
        Ok(Map { tensor: Tensor::from_primitive(TensorPrimitive::Float(tensor)), channels, address })
    }

    /// Gives unused pages back to the driver. Our stream must be idle.
    pub fn shrink(&mut self) {
        self.client.memory_cleanup();
        _ = block_on(self.client.sync());
        self.ready.clear();
    }
}

/// burn has no error for a failed allocation: it panics on its own thread, and then on the caller's.
/// We recover by shrinking the batch, so those panics are caught, and kept off the user's screen.
pub fn expecting_panics<T>(allocate: impl FnOnce() -> T) -> Option<T> {
    static ALLOCATING: AtomicUsize = AtomicUsize::new(0);
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if ALLOCATING.load(SeqCst) == 0 || !panic.location().is_some_and(|place| place.file().contains("cubecl")) {
                report(panic);
            }
        }));
    });
    ALLOCATING.fetch_add(1, SeqCst);
    let allocated = panic::catch_unwind(AssertUnwindSafe(allocate));
    ALLOCATING.fetch_sub(1, SeqCst);
    allocated.ok()
}

//! NVIDIA's errors as faults.

use cudarc::{
    cublaslt::{result::CublasError, sys::cublasStatus_t},
    driver::{DriverError, sys::CUresult},
    nvrtc::result::NvrtcError,
};
use regnal_models::{Fault, Result};

pub trait OrFault<T> {
    fn or_fault(self) -> Result<T>;
}

impl<T> OrFault<T> for Result<T, DriverError> {
    fn or_fault(self) -> Result<T> {
        self.map_err(|error| match error.0 {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Fault::OutOfMemory,
            code => Fault::Host(format!("the GPU failed with {code:?}")),
        })
    }
}

impl<T> OrFault<T> for Result<T, CublasError> {
    fn or_fault(self) -> Result<T> {
        self.map_err(|error| match error.0 {
            cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED => Fault::OutOfMemory,
            code => Fault::Host(format!("cuBLASLt failed with {code:?}")),
        })
    }
}

impl<T> OrFault<T> for Result<T, NvrtcError> {
    fn or_fault(self) -> Result<T> {
        self.map_err(|error| Fault::Host(format!("NVRTC failed with {:?}", error.0)))
    }
}

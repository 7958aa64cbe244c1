//! Matrix products on cuBLASLt, with bias, residual and activation in the same kernel.
//!
//! The algorithm is the heuristic's first choice. Nothing is chosen by timing, so two processes on
//! the same card and library give the same bits.

use std::{
    collections::{HashMap, hash_map::Entry},
    ffi::c_void,
    ptr,
    sync::Arc,
};

use cudarc::{
    cublaslt::{
        result as lt,
        sys::{self, cublasLtEpilogue_t as Epilogue, cublasLtMatmulDescAttributes_t as Attribute},
    },
    driver::CudaStream,
};
use regnal_models::{Precision, Result};

use crate::{elements, fault::OrFault, memory::Buffer};

/// What NVIDIA advises for Hopper.
const WORKSPACE_BYTES: usize = 32 << 20;
/// Some of the library's kernels have a grid too small for many more.
const MAX_ROWS: usize = 1 << 20;
/// cublasOperation_t, which the bindings of cuBLASLt lack.
const TRANSPOSE: u32 = 1;

/// `[rows, depth]` times the transpose of `[columns, depth]`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    pub precision: Precision,
    pub epilogue: Epilogue,
}

/// Device addresses.
pub struct Operands {
    pub x: u64,
    pub weights: u64,
    pub bias: u64,
    pub residual: Option<u64>,
    pub out: u64,
}

pub struct Blas {
    handle: sys::cublasLtHandle_t,
    stream: Arc<CudaStream>,
    workspace: Buffer,
    plans: HashMap<Shape, Plan>,
}

// SAFETY: cuBLASLt's objects belong to no thread, and every use takes `&mut self`.
unsafe impl Send for Blas {}

/// In cuBLAS's column-major terms, the weights come first and the result is transposed.
struct Plan {
    description: sys::cublasLtMatmulDesc_t,
    /// Of the weights, the input and the result.
    layouts: [sys::cublasLtMatrixLayout_t; 3],
    algorithm: Option<sys::cublasLtMatmulAlgo_t>,
}

impl Blas {
    pub fn new(stream: Arc<CudaStream>) -> Result<Self> {
        let workspace = Buffer::new(&stream, WORKSPACE_BYTES)?;
        Ok(Self { handle: lt::create_handle().or_fault()?, stream, workspace, plans: HashMap::new() })
    }

    /// # Safety
    /// The operands must have the sizes that the shape implies.
    pub unsafe fn multiply(&mut self, shape: Shape, operands: Operands) -> Result<()> {
        for first in (0..shape.rows).step_by(MAX_ROWS) {
            let skip =
                |address: u64, pitch: usize| address + (first * pitch * elements::size_of(shape.precision)) as u64;
            let part = Operands {
                x: skip(operands.x, shape.depth),
                residual: operands.residual.map(|residual| skip(residual, shape.columns)),
                out: skip(operands.out, shape.columns),
                ..operands
            };
            // SAFETY: these rows are within the operands.
            unsafe { self.multiply_part(Shape { rows: MAX_ROWS.min(shape.rows - first), ..shape }, part) }?;
        }
        Ok(())
    }

    unsafe fn multiply_part(&mut self, shape: Shape, operands: Operands) -> Result<()> {
        let plan = match self.plans.entry(shape) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Plan::new(self.handle, shape, operands.bias)?),
        };
        plan.set(Attribute::CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands.bias)?;
        let (alpha, beta) = (1.0f32, f32::from(operands.residual.is_some()));
        let address = |address: u64| address as *mut c_void;
        let [weights, x, out] = plan.layouts;
        // SAFETY: the caller's promise, and the plan is for this shape.
        unsafe {
            lt::matmul(
                self.handle,
                plan.description,
                (&raw const alpha).cast(),
                (&raw const beta).cast(),
                address(operands.weights),
                weights,
                address(operands.x),
                x,
                address(operands.residual.unwrap_or(operands.out)),
                out,
                address(operands.out),
                out,
                plan.algorithm.as_ref().map_or(ptr::null(), ptr::from_ref),
                address(self.workspace.address),
                WORKSPACE_BYTES,
                self.stream.cu_stream().cast(),
            )
        }
        .or_fault()
    }
}

impl Plan {
    fn new(handle: sys::cublasLtHandle_t, shape: Shape, bias: u64) -> Result<Self> {
        use sys::{cublasComputeType_t as Compute, cudaDataType_t as Data};
        let (data, compute) = match shape.precision {
            Precision::Fp32 => (Data::CUDA_R_32F, Compute::CUBLAS_COMPUTE_32F_FAST_TF32),
            Precision::Fp16 => (Data::CUDA_R_16F, Compute::CUBLAS_COMPUTE_32F),
            Precision::Bf16 => (Data::CUDA_R_16BF, Compute::CUBLAS_COMPUTE_32F),
        };
        let layout = |rows: usize, columns: usize| {
            lt::create_matrix_layout(data, rows as u64, columns as u64, rows as i64).or_fault()
        };
        let mut plan = Self {
            description: lt::create_matmul_desc(compute, Data::CUDA_R_32F).or_fault()?,
            layouts: [
                layout(shape.depth, shape.columns)?,
                layout(shape.depth, shape.rows)?,
                layout(shape.columns, shape.rows)?,
            ],
            algorithm: None,
        };
        plan.set(Attribute::CUBLASLT_MATMUL_DESC_TRANSA, TRANSPOSE)?;
        plan.set(Attribute::CUBLASLT_MATMUL_DESC_EPILOGUE, shape.epilogue)?;
        plan.set(Attribute::CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias)?;

        let (preference, [weights, x, out]) = (lt::create_matmul_pref().or_fault()?, plan.layouts);
        // SAFETY: every descriptor is live, and the attribute is a size.
        let choice = unsafe {
            let limit = sys::cublasLtMatmulPreferenceAttributes_t::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES;
            let choice = lt::set_matmul_pref_attribute(
                preference,
                limit,
                ptr::from_ref(&WORKSPACE_BYTES).cast(),
                size_of::<usize>(),
            )
            .and_then(|()| lt::get_matmul_algo_heuristic(handle, plan.description, weights, x, out, out, preference));
            lt::destroy_matmul_pref(preference).and(choice)
        };
        plan.algorithm = Some(choice.or_fault()?.algo);
        Ok(plan)
    }

    fn set<T>(&mut self, attribute: Attribute, value: T) -> Result<()> {
        // SAFETY: the library checks the size against the attribute, and copies the value.
        unsafe { lt::set_matmul_desc_attribute(self.description, attribute, (&raw const value).cast(), size_of::<T>()) }
            .or_fault()
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        // SAFETY: the descriptors are this plan's alone.
        unsafe {
            _ = lt::destroy_matmul_desc(self.description);
            self.layouts.iter().for_each(|layout| _ = lt::destroy_matrix_layout(*layout));
        }
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again.
        _ = unsafe { lt::destroy_handle(self.handle) };
    }
}

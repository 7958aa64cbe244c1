//! Tensors in a safetensors file, read one at a time.

use std::{cell::RefCell, collections::BTreeSet, fs::File, ops::Range, os::unix::fs::FileExt};

use half::{bf16, f16, slice::HalfFloatSliceExt};
use safetensors::{
    Dtype,
    tensor::{Metadata, TensorInfo},
};

use crate::{Fault, Result, require};

const MAX_HEADER_BYTES: u64 = 16 << 20;
const MAX_TENSORS: usize = 100_000;
/// A tensor is read whole, and this many take 1 GiB.
const MAX_VALUES: usize = 1 << 28;

pub struct Weights {
    file: File,
    /// Where the tensors' bytes begin in the file.
    start: u64,
    metadata: Metadata,
}

impl Weights {
    /// Takes the safetensors file that lies in this part of `file`.
    pub fn open(file: File, range: Range<u64>) -> Result<Self> {
        let header = read_header(&file, range.clone(), MAX_HEADER_BYTES)?;
        let (room, length) = (range.end - range.start - 8, header.len() as u64);
        let metadata: Metadata = serde_json::from_slice(&header).map_err(not_safetensors)?;
        require!(metadata.offset_keys().len() <= MAX_TENSORS, "the weights have more than {MAX_TENSORS} tensors");
        let (stored, described) = (room - length, metadata.data_len() as u64);
        require!(
            stored == described,
            "the weights file holds {stored} bytes of tensors, and its header describes {described}; save it again"
        );
        Ok(Self { file, start: range.start + 8 + length, metadata })
    }

    pub(crate) fn inventory(&self) -> Inventory<'_> {
        Inventory { weights: self, unused: RefCell::new(self.metadata.offset_keys().into_iter().collect()) }
    }
}

pub(crate) fn not_safetensors(why: impl std::fmt::Display) -> Fault {
    Fault::Broken(format!(
        "the weights are not a safetensors file ({why}); save them with `safetensors`, since pickles are refused"
    ))
}

/// The JSON at the start of the safetensors file in this part of `file`.
pub(crate) fn read_header(file: &File, range: Range<u64>, most: u64) -> Result<Vec<u8>> {
    let room = (range.end - range.start).checked_sub(8).ok_or_else(|| not_safetensors("too short"))?;
    let mut length = [0; 8];
    read_at(file, &mut length, range.start)?;
    require!(&length != b"version ", "the weights are only a Git LFS pointer; run `git lfs pull`");
    let length = u64::from_le_bytes(length);
    if length > room.min(most) {
        return Err(not_safetensors("its header is too long"));
    }
    let mut header = vec![0; length as usize];
    read_at(file, &mut header, range.start + 8).map(|()| header)
}

/// Any dtype but these four is read as F32.
pub(crate) fn read_floats(file: &File, offset: u64, dtype: Dtype, count: usize) -> Result<Vec<f32>> {
    fn read<T: bytemuck::Pod>(file: &File, offset: u64, count: usize) -> Result<Vec<T>> {
        let mut values = bytemuck::zeroed_vec(count);
        read_at(file, bytemuck::cast_slice_mut(&mut values), offset).map(|()| values)
    }
    Ok(match dtype {
        Dtype::F16 => read::<f16>(file, offset, count)?.to_f32_vec(),
        Dtype::BF16 => read::<bf16>(file, offset, count)?.to_f32_vec(),
        Dtype::F64 => read::<f64>(file, offset, count)?.into_iter().map(|value| value as f32).collect(),
        _ => read(file, offset, count)?,
    })
}

pub(crate) fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> Result<()> {
    file.read_exact_at(buffer, offset).map_err(|error| Fault::Host(format!("the weights cannot be read: {error}")))
}

/// Hands out tensors, and remembers which nobody asked for.
pub(crate) struct Inventory<'a> {
    weights: &'a Weights,
    unused: RefCell<BTreeSet<String>>,
}

impl<'a> Inventory<'a> {
    pub fn take(&self, name: String, shape: &[usize]) -> Result<Stored<'a>> {
        let missing = || {
            Fault::Broken(format!(
                "the tensor {name} is missing; the weights must be those of the model in config.json"
            ))
        };
        let info = self.weights.metadata.info(&name).ok_or_else(missing)?;
        require!(
            info.shape == shape,
            "the tensor {name} has the shape {:?}, and config.json implies {shape:?}",
            info.shape
        );
        require!(!shape.contains(&0), "the tensor {name} is empty");
        require!(shape.iter().product::<usize>() <= MAX_VALUES, "the tensor {name} has more than {MAX_VALUES} values");
        let is_float = matches!(info.dtype, Dtype::F32 | Dtype::F16 | Dtype::BF16);
        require!(is_float, "the tensor {name} is stored as {}; use F32, F16 or BF16", info.dtype);
        self.ignore(&name);
        Ok(Stored { weights: self.weights, info, name })
    }

    pub fn ignore(&self, name: &str) {
        self.unused.borrow_mut().remove(name);
    }

    pub fn finish(self) -> Result<()> {
        let unused = self.unused.into_inner();
        match unused.first() {
            Some(name) => Err(Fault::Broken(format!(
                "the model has no use for {} of the tensors, such as {name:?}; remove them",
                unused.len()
            ))),
            None => Ok(()),
        }
    }
}

/// A tensor of the right shape, not yet read.
pub(crate) struct Stored<'a> {
    weights: &'a Weights,
    info: &'a TensorInfo,
    pub name: String,
}

impl Stored<'_> {
    pub fn read(&self) -> Result<Vec<f32>> {
        let offset = self.weights.start + self.info.data_offsets.0 as u64;
        let values = read_floats(&self.weights.file, offset, self.info.dtype, self.info.shape.iter().product())?;
        require!(
            all_finite(&values),
            "the tensor {} holds NaN or infinity, so the outputs would not be finite",
            self.name
        );
        Ok(values)
    }
}

/// Has no early exit, so that it compiles to SIMD.
pub(crate) fn all_finite(values: &[f32]) -> bool {
    values.iter().fold(true, |finite, value| finite & value.is_finite())
}

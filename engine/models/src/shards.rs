//! The tensors of a checkpoint that is spread over safetensors files, read a part at a time.

use std::{collections::BTreeMap, fs::File, ops::Range, path::Path, sync::Arc};

use safetensors::{Dtype, tensor::TensorInfo};
use serde_json::value::RawValue;

use crate::{
    Fault, Result, require,
    weights::{not_safetensors, read_at, read_floats, read_header},
};

const MAX_HEADER_BYTES: u64 = 100 << 20;
/// A 36B model with its experts stored one by one has under 50,000.
const MAX_TENSORS: usize = 1_000_000;

#[derive(Default)]
pub struct Shards {
    pub tensors: BTreeMap<String, Tensor>,
}

#[derive(Clone)]
pub struct Tensor {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    /// The path of its file in the checkpoint.
    pub shard: Arc<str>,
    file: Arc<File>,
    start: u64,
}

impl Shards {
    /// Takes in the file at `shard` below `dir`.
    pub fn add(&mut self, dir: &Path, shard: &str) -> Result<()> {
        use Dtype::*;
        let unreadable = |error| Fault::Host(format!("{}: {error}", dir.join(shard).display()));
        let file = File::open(dir.join(shard)).map_err(unreadable)?;
        let size = file.metadata().map_err(unreadable)?.len();
        let header = read_header(&file, 0..size, MAX_HEADER_BYTES)?;
        let described: BTreeMap<String, &RawValue> = serde_json::from_slice(&header).map_err(not_safetensors)?;
        let (data, file, shard) = (8 + header.len() as u64, Arc::new(file), Arc::<str>::from(shard));
        for (name, info) in described.into_iter().filter(|(name, _)| name != "__metadata__") {
            let TensorInfo { dtype, shape, data_offsets: (from, to) } =
                serde_json::from_str(info.get()).map_err(not_safetensors)?;
            let is_known =
                [F64, F32, F16, BF16, F8_E4M3, F8_E5M2, I64, I32, I16, I8, U64, U32, U16, U8, BOOL].contains(&dtype);
            require!(is_known, "the tensor {name} is stored as {dtype}, which the rules do not allow");
            require!(
                from <= to && to as u64 <= size - data,
                "the tensor {name} lies outside {shard}; upload the file again"
            );
            let bytes = shape.iter().try_fold(dtype.bitsize() / 8, |bytes, side| bytes.checked_mul(*side));
            require!(bytes == Some(to - from), "the tensor {name} has {} bytes, which do not fit its shape", to - from);
            require!(self.tensors.len() < MAX_TENSORS, "the weights have more than {MAX_TENSORS} tensors");
            let tensor = Tensor { dtype, shape, shard: shard.clone(), file: file.clone(), start: data + from as u64 };
            if let Some(other) = self.tensors.insert(name.clone(), tensor) {
                return Err(Fault::Broken(format!(
                    "the tensor {name} is in both {} and {shard}; remove one",
                    other.shard
                )));
            }
        }
        Ok(())
    }

    pub fn elements(&self) -> u64 {
        self.tensors.values().map(|tensor| tensor.elements() as u64).sum()
    }

    pub fn bytes(&self) -> u64 {
        self.tensors.values().map(|tensor| tensor.bytes() as u64).sum()
    }
}

impl Tensor {
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.elements() * (self.dtype.bitsize() / 8)
    }

    /// The length of its last dimension.
    pub fn columns(&self) -> usize {
        self.shape.last().copied().unwrap_or(1)
    }

    /// Whether [`Self::read`] can read it.
    pub fn is_float(&self) -> bool {
        matches!(self.dtype, Dtype::F64 | Dtype::F32 | Dtype::F16 | Dtype::BF16)
    }

    pub fn read_bytes(&self, from: usize, buffer: &mut [u8]) -> Result<()> {
        read_at(&self.file, buffer, self.start + from as u64)
    }

    pub fn read(&self, elements: Range<usize>) -> Result<Vec<f32>> {
        read_floats(
            &self.file,
            self.start + (elements.start * self.dtype.bitsize() / 8) as u64,
            self.dtype,
            elements.len(),
        )
    }

    /// Rows run through all dimensions but the last.
    pub fn rows(&self, rows: Range<usize>) -> Result<Vec<f32>> {
        self.read(rows.start * self.columns()..rows.end * self.columns())
    }
}

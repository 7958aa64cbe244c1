//! Tensors in a safetensors file, read one at a time.

use std::{cell::RefCell, collections::BTreeSet, fs::File, ops::Range, os::unix::fs::FileExt, rc::Rc};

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
        let names = Rc::new(BTreeSet::from_iter(self.metadata.offset_keys()));
        Inventory { weights: self, prefix: String::new(), unused: Rc::new(RefCell::new((*names).clone())), names }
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
    /// Goes before every name that is asked for.
    prefix: String,
    names: Rc<BTreeSet<String>>,
    unused: Rc<RefCell<BTreeSet<String>>>,
}

impl<'a> Inventory<'a> {
    /// The same tensors, by their names below a prefix.
    pub fn under(&self, prefix: &str) -> Result<Self> {
        let prefix = if prefix.is_empty() { String::new() } else { format!("{}.", prefix.trim_end_matches('.')) };
        let example = self.names.first().map_or("none", String::as_str);
        require!(
            self.has_any(&prefix),
            "the backbone's tensors are missing: no name begins with {prefix:?}, and the first is {example:?}"
        );
        Ok(Self { weights: self.weights, prefix, names: self.names.clone(), unused: self.unused.clone() })
    }

    fn starting(&self, start: &str) -> impl Iterator<Item = &String> {
        let start = format!("{}{start}", self.prefix);
        self.names.range(start.clone()..).take_while(move |name| name.starts_with(&start))
    }

    pub fn has(&self, name: &str) -> bool {
        self.names.contains(&format!("{}{name}", self.prefix))
    }

    pub fn has_any(&self, start: &str) -> bool {
        self.starting(start).next().is_some()
    }

    fn find(&self, name: &str) -> Result<(String, &'a TensorInfo)> {
        let whole = format!("{}{name}", self.prefix);
        if let Some(info) = self.weights.metadata.info(&whole) {
            return Ok((whole, info));
        }
        Err(Fault::Broken(match self.unused.borrow().iter().find(|other| other.ends_with(&format!(".{name}"))) {
            Some(other) => format!(
                "the tensor {whole} is missing, and there is {other:?}; correct the names, or `architecture.prefix`"
            ),
            None => format!("the tensor {whole} is missing; the weights must be those of the model in config.json"),
        }))
    }

    pub fn side(&self, name: &str, axis: usize) -> Result<usize> {
        let (name, TensorInfo { shape, .. }) = self.find(name)?;
        let side = shape.get(axis).copied().filter(|_| !shape.contains(&0));
        side.ok_or_else(|| {
            Fault::Broken(format!("the tensor {name} has the shape {shape:?}, which is not its layer's"))
        })
    }

    pub fn take(&self, name: String, shape: &[usize]) -> Result<Stored<'a>> {
        let (name, info) = self.find(&name)?;
        require!(
            info.shape == shape,
            "the tensor {name} has the shape {:?}, and config.json implies {shape:?}",
            info.shape
        );
        require!(!shape.contains(&0), "the tensor {name} is empty");
        require!(shape.iter().product::<usize>() <= MAX_VALUES, "the tensor {name} has more than {MAX_VALUES} values");
        let is_float = matches!(info.dtype, Dtype::F32 | Dtype::F16 | Dtype::BF16);
        require!(is_float, "the tensor {name} is stored as {}; use F32, F16 or BF16", info.dtype);
        self.unused.borrow_mut().remove(&name);
        Ok(Stored { weights: self.weights, info, name })
    }

    pub fn ignore(&self, name: &str) {
        self.unused.borrow_mut().remove(&format!("{}{name}", self.prefix));
    }

    pub fn ignore_all(&self, start: &str) {
        self.starting(start).for_each(|name| _ = self.unused.borrow_mut().remove(name));
    }

    pub fn finish(self) -> Result<()> {
        let unused = self.unused.take();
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

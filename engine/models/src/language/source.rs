//! Hands a checkpoint's tensors to the layers, checked against the shapes that they expect.

use std::{cell::RefCell, collections::BTreeSet, ops::Range};

use super::{Config, Loader, Slab, TextOps};
use crate::{Fault, Result, Shards, Tensor, require};

/// Where the text's layers are, in a checkpoint of text alone or a multimodal one.
const PREFIXES: [&str; 5] = ["model.", "model.language_model.", "language_model.model.", "language_model.", ""];

pub(super) struct Source<'a, L> {
    pub loader: &'a L,
    pub config: &'a Config,
    pub shards: &'a Shards,
    prefix: &'static str,
    taken: RefCell<BTreeSet<String>>,
}

pub(super) struct Norm<L: Loader> {
    scale: L::Rows,
    epsilon: f32,
}

impl<O: TextOps> Norm<O> {
    pub fn apply(&self, ops: &O, x: &O::Rows) -> O::Rows {
        ops.rms_norm(x, &self.scale, self.epsilon)
    }
}

pub(super) fn readable<'a>(name: &str, tensor: Option<&'a Tensor>) -> Result<&'a Tensor> {
    let missing = || {
        Fault::Broken(format!("the tensor {name} is missing; the weights must be those of the model in config.json"))
    };
    let tensor = tensor.ok_or_else(missing)?;
    if !tensor.is_float() {
        return Err(Fault::Unsupported(format!(
            "this release cannot run the tensor {name}, which is stored as {}",
            tensor.dtype
        )));
    }
    Ok(tensor)
}

impl<'a, L: Loader> Source<'a, L> {
    pub fn new(loader: &'a L, config: &'a Config, shards: &'a Shards) -> Self {
        Self::below(loader, config, shards, &PREFIXES, "embed_tokens.weight")
    }

    /// Takes the first of the prefixes under which that tensor is.
    pub fn below(
        loader: &'a L,
        config: &'a Config,
        shards: &'a Shards,
        prefixes: &[&'static str],
        tensor: &str,
    ) -> Self {
        let prefix = prefixes.iter().find(|prefix| shards.tensors.contains_key(&format!("{prefix}{tensor}")));
        Self { loader, config, shards, prefix: prefix.unwrap_or(&prefixes[0]), taken: RefCell::default() }
    }

    pub fn has(&self, name: &str) -> bool {
        self.shards.tensors.contains_key(&format!("{}{name}", self.prefix))
    }

    /// A side of 0 may have any length.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<&'a Tensor> {
        let name = format!("{}{name}", self.prefix);
        let tensor = readable(&name, self.shards.tensors.get(&name))?;
        let fits = tensor.shape.len() == shape.len()
            && tensor.shape.iter().zip(shape).all(|(has, wanted)| has == wanted || *wanted == 0);
        require!(fits, "the tensor {name} has the shape {:?}, and config.json implies {shape:?}", tensor.shape);
        self.taken.borrow_mut().insert(name);
        Ok(tensor)
    }

    pub fn values(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let tensor = self.tensor(name, shape)?;
        tensor.read(0..tensor.elements())
    }

    /// The shape is outputs, then inputs.
    pub fn linear(&self, name: &str, shape: [usize; 2], has_bias: bool) -> Result<L::Matrix> {
        self.part_of(name, shape, has_bias, std::iter::once(0..shape[0]))
    }

    /// The gate, and the layers up and down. The shape is that of the first two.
    pub fn mlp(&self, name: &str, [inner, width]: [usize; 2], has_bias: bool) -> Result<[L::Matrix; 3]> {
        let linear = |part, shape| self.linear(&format!("{name}.{part}"), shape, has_bias);
        Ok([
            linear("gate_proj", [inner, width])?,
            linear("up_proj", [inner, width])?,
            linear("down_proj", [width, inner])?,
        ])
    }

    /// A convolution, as a linear layer on unfolded rows.
    pub fn filter(&self, name: &str, shape: &[usize], has_bias: bool) -> Result<L::Matrix> {
        let mut flat = self.tensor(&format!("{name}.weight"), shape)?.clone();
        flat.shape = vec![shape[0], flat.elements() / shape[0]];
        self.loader.matrix(
            &Slab::whole(&flat),
            has_bias.then(|| self.values(&format!("{name}.bias"), &shape[..1])).transpose()?,
        )
    }

    /// Some of a linear layer's outputs.
    pub fn part_of(
        &self,
        name: &str,
        shape: [usize; 2],
        has_bias: bool,
        rows: impl Iterator<Item = Range<usize>>,
    ) -> Result<L::Matrix> {
        let slab = Slab { tensor: self.tensor(&format!("{name}.weight"), &shape)?, rows: rows.collect() };
        let bias = has_bias.then(|| self.values(&format!("{name}.bias"), &shape[..1])).transpose()?;
        self.loader
            .matrix(&slab, bias.map(|bias| slab.rows.iter().flat_map(|rows| &bias[rows.clone()]).copied().collect()))
    }

    pub fn norm(&self, name: &str, width: usize) -> Result<Norm<L>> {
        let (weight, offset) = (self.values(&format!("{name}.weight"), &[width])?, self.config.family.norm_offset());
        self.norm_of(weight.into_iter().map(|weight| weight + offset).collect(), self.config.epsilon)
    }

    pub fn norm_of(&self, scale: Vec<f32>, epsilon: f32) -> Result<Norm<L>> {
        let width = scale.len();
        Ok(Norm { scale: self.loader.rows(scale, width)?, epsilon })
    }

    pub fn unused(self) -> Vec<String> {
        let (taken, names) = (self.taken.into_inner(), self.shards.tensors.keys());
        names.filter(|name| name.starts_with(self.prefix) && !taken.contains(*name)).cloned().collect()
    }
}

//! Convolutions and linear layers, with whatever can be folded into their weights at load.

use crate::{
    Result, require,
    weights::{Inventory, Stored, all_finite},
};

const BATCH_NORM_EPSILON: f64 = 1e-5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Geometry {
    pub inputs: usize,
    pub outputs: usize,
    /// Rows, then columns.
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub padding: usize,
    /// Each group of outputs sees only its own part of the inputs.
    pub groups: usize,
}

impl Geometry {
    pub fn linear(inputs: usize, outputs: usize) -> Self {
        Self::patches(inputs, outputs, [1, 1])
    }

    /// Windows that tile the input.
    pub fn patches(inputs: usize, outputs: usize, kernel: [usize; 2]) -> Self {
        Self { inputs, outputs, kernel, stride: kernel, padding: 0, groups: 1 }
    }

    /// A square window, centred on each pixel that the stride visits.
    pub fn centred(inputs: usize, outputs: usize, side: usize, stride: usize) -> Self {
        Self { inputs, outputs, kernel: [side; 2], stride: [stride; 2], padding: side / 2, groups: 1 }
    }

    /// The values that one output is made of.
    pub fn depth(&self) -> usize {
        self.kernel[0] * self.kernel[1] * self.inputs / self.groups
    }

    pub fn weights(&self) -> usize {
        self.outputs * self.depth()
    }

    pub fn output_size(&self, size: [usize; 2]) -> [usize; 2] {
        [0, 1].map(|axis| {
            (size[axis] + 2 * self.padding)
                .checked_sub(self.kernel[axis])
                .map_or(0, |room| room / self.stride[axis] + 1)
        })
    }
}

/// A layer's weights as `[output, row, column, input]`, and its bias.
#[derive(Default)]
pub struct Dense {
    pub weights: Vec<f32>,
    pub bias: Vec<f32>,
}

/// A layer's tensors, checked but not yet read.
pub struct Filter<'a> {
    pub geometry: Geometry,
    /// Stacked along the outputs.
    parts: Vec<Part<'a>>,
    last: Option<Change<'a>>,
}

type Change<'a> = Box<dyn Fn(Dense) -> Result<Dense> + 'a>;

struct Part<'a> {
    weight: Stored<'a>,
    bias: Option<Stored<'a>>,
    fold: Fold<'a>,
}

/// What follows the layer, and scales each of its outputs.
enum Fold<'a> {
    Constant(f64),
    Scale(Stored<'a>),
    /// Scale, shift, mean and variance.
    BatchNorm(Box<[Stored<'a>; 4]>),
}

impl<'a> Filter<'a> {
    pub(crate) fn conv(tensors: &Inventory<'a>, name: &str, geometry: Geometry, biased: bool) -> Result<Self> {
        let Geometry { inputs, outputs, kernel: [rows, columns], .. } = geometry;
        Self::take(tensors, name, geometry, &[outputs, inputs, rows, columns], biased)
    }

    pub(crate) fn linear(
        tensors: &Inventory<'a>,
        name: &str,
        inputs: usize,
        outputs: usize,
        biased: bool,
    ) -> Result<Self> {
        // Some libraries keep a linear layer as a convolution of one pixel.
        let axes = if tensors.side(&format!("{name}.weight"), 3).is_ok() { 4 } else { 2 };
        Self::take(tensors, name, Geometry::linear(inputs, outputs), &[outputs, inputs, 1, 1][..axes], biased)
    }

    fn take(tensors: &Inventory<'a>, name: &str, geometry: Geometry, shape: &[usize], biased: bool) -> Result<Self> {
        Self::shaped(tensors, format!("{name}.weight"), biased.then(|| format!("{name}.bias")), geometry, shape)
    }

    /// The weights' axes are the outputs, the inputs and then the taps, however `shape` divides those.
    pub(crate) fn shaped(
        tensors: &Inventory<'a>,
        weight: String,
        bias: Option<String>,
        geometry: Geometry,
        shape: &[usize],
    ) -> Result<Self> {
        let weight = tensors.take(weight, shape)?;
        let bias = bias.map(|bias| tensors.take(bias, &[geometry.outputs])).transpose()?;
        Ok(Self { geometry, parts: vec![Part { weight, bias, fold: Fold::Constant(1.0) }], last: None })
    }

    pub(crate) fn made(geometry: Geometry, make: impl Fn() -> Result<Dense> + 'a) -> Self {
        Self { geometry, parts: Vec::new(), last: None }.then(move |_| make())
    }

    /// Changes the weights once they are read.
    pub(crate) fn then(self, change: impl Fn(Dense) -> Result<Dense> + 'a) -> Self {
        Self { last: Some(Box::new(change)), ..self }
    }

    pub(crate) fn times(self, factor: f64) -> Self {
        self.folding(Fold::Constant(factor))
    }

    pub(crate) fn scaled_by(self, tensors: &Inventory<'a>, name: String) -> Result<Self> {
        let scale = tensors.take(name, &[self.geometry.outputs])?;
        Ok(self.folding(Fold::Scale(scale)))
    }

    pub(crate) fn batch_normed(self, tensors: &Inventory<'a>, name: &str) -> Result<Self> {
        tensors.ignore(&format!("{name}.num_batches_tracked"));
        let take = |part| tensors.take(format!("{name}.{part}"), &[self.geometry.outputs]);
        let norm = [take("weight")?, take("bias")?, take("running_mean")?, take("running_var")?];
        Ok(self.folding(Fold::BatchNorm(Box::new(norm))))
    }

    fn folding(mut self, fold: Fold<'a>) -> Self {
        self.parts[0].fold = fold;
        self
    }

    /// One layer that gives this one's outputs, then those of another of the same size.
    pub(crate) fn stacked(mut self, other: Self) -> Self {
        self.geometry.outputs += other.geometry.outputs;
        self.parts.extend(other.parts);
        self
    }

    pub fn read(&self) -> Result<Dense> {
        let mut dense = self.parts.first().map(|part| part.read(&self.geometry)).transpose()?.unwrap_or_default();
        for part in self.parts.iter().skip(1) {
            let Dense { weights, bias } = part.read(&self.geometry)?;
            dense.weights.extend(weights);
            dense.bias.extend(bias);
        }
        if let Some(change) = &self.last { change(dense) } else { Ok(dense) }
    }
}

impl Part<'_> {
    fn read(&self, geometry: &Geometry) -> Result<Dense> {
        let (mut weights, depth) = (self.weight.read()?, geometry.depth());
        let outputs = weights.len() / depth;
        let mut bias = self.bias.as_ref().map_or(Ok(vec![0.0; outputs]), Stored::read)?;

        let (taps, inputs) = (geometry.kernel[0] * geometry.kernel[1], geometry.inputs / geometry.groups);
        if taps > 1 {
            let mut stored = vec![0.0; depth];
            for filter in weights.chunks_exact_mut(depth) {
                stored.copy_from_slice(filter);
                for (tap, inputs) in filter.chunks_exact_mut(inputs).enumerate() {
                    inputs.iter_mut().zip(stored[tap..].iter().step_by(taps)).for_each(|(to, from)| *to = *from);
                }
            }
        }

        let affine: Vec<(f64, f64)> = match &self.fold {
            Fold::Constant(1.0) => return Ok(Dense { weights, bias }),
            Fold::Constant(factor) => vec![(*factor, 0.0); outputs],
            Fold::Scale(scale) => scale.read()?.into_iter().map(|scale| (scale.into(), 0.0)).collect(),
            Fold::BatchNorm(norm) => {
                let [scale, shift, mean, variance] =
                    [norm[0].read()?, norm[1].read()?, norm[2].read()?, norm[3].read()?];
                let affine = |output: usize| {
                    let factor = f64::from(scale[output]) / (f64::from(variance[output]) + BATCH_NORM_EPSILON).sqrt();
                    (factor, f64::from(shift[output]) - f64::from(mean[output]) * factor)
                };
                (0..outputs).map(affine).collect()
            }
        };
        for ((filter, bias), (factor, shift)) in weights.chunks_exact_mut(depth).zip(&mut bias).zip(affine) {
            filter.iter_mut().for_each(|weight| *weight *= factor as f32);
            *bias = (f64::from(*bias) * factor + shift) as f32;
        }
        let is_finite = all_finite(&weights) && all_finite(&bias);
        require!(
            is_finite,
            "the scaling after {} gives NaN or infinity, so the outputs would not be finite",
            self.weight.name
        );
        Ok(Dense { weights, bias })
    }
}

impl Dense {
    /// A depthwise filter's weights as `[row, column, channel]`.
    pub fn by_tap(&self) -> Vec<f32> {
        let taps = self.weights.len() / self.bias.len();
        (0..taps).flat_map(|tap| self.weights[tap..].iter().step_by(taps)).copied().collect()
    }
}

/// Keeps several sums apart, so that it compiles to SIMD.
#[inline]
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    const LANES: usize = 8;
    let ((whole_a, rest_a), (whole_b, rest_b), mut sums) =
        (a.as_chunks::<LANES>(), b.as_chunks::<LANES>(), [0.0; LANES]);
    for (a, b) in whole_a.iter().zip(whole_b) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    sums.iter().copied().chain(rest_a.iter().zip(rest_b).map(|(a, b)| a * b)).sum()
}

//! From pooled features to logits. That is so little work that it is done on the host, and in fp32.

use std::f32::consts::FRAC_1_SQRT_2;

use super::{Architecture, Loader};
use crate::{Activation, Dense, Filter, Ops, Result, dot, require};

#[derive(Clone, Debug)]
pub(super) enum Step {
    Norm {
        name: String,
        epsilon: f32,
    },
    /// Without `outputs`, its tensors say how wide it is, and whether it has a bias.
    Linear {
        name: String,
        outputs: Option<usize>,
    },
    Activation(Activation),
    Tanh,
}

enum Layer {
    Norm { scale: Vec<f32>, shift: Vec<f32>, epsilon: f32 },
    Linear(Dense),
    Activation(Activation),
    Tanh,
    Calibration { order: Vec<usize>, temperature: f32 },
}

pub(super) struct Head {
    layers: Vec<Layer>,
    /// Of its output.
    pub width: usize,
}

impl Head {
    pub fn load<O: Ops>(loader: &Loader<O>, steps: &[Step], mut width: usize) -> Result<Self> {
        let layer = |step: &Step| {
            Ok(match step {
                Step::Norm { name, epsilon } => {
                    let [scale, shift] =
                        ["weight", "bias"].map(|part| loader.values(&format!("{name}.{part}"), &[width]));
                    Layer::Norm { scale: scale?, shift: shift?, epsilon: *epsilon }
                }
                Step::Linear { name, outputs } => {
                    let biased = outputs.is_some() || loader.tensors.has(&format!("{name}.bias"));
                    let outputs = outputs.map_or_else(|| loader.side(name, 0), Ok)?;
                    let inputs = std::mem::replace(&mut width, outputs);
                    Layer::Linear(loader.ops.prepare_dense(&Filter::linear(
                        &loader.tensors,
                        name,
                        inputs,
                        outputs,
                        biased,
                    )?)?)
                }
                Step::Activation(activation) => Layer::Activation(*activation),
                Step::Tanh => Layer::Tanh,
            })
        };
        Ok(Self { layers: steps.iter().map(layer).collect::<Result<_>>()?, width })
    }

    pub fn calibrated(mut self, Architecture { class_order, temperature, .. }: &Architecture) -> Result<Self> {
        let order = class_order.clone().unwrap_or_else(|| (0..self.width).collect());
        let mut sorted = order.clone();
        sorted.sort_unstable();
        require!(
            sorted.into_iter().eq(0..self.width),
            "`architecture.class_order` must name each of the head's {} outputs once, from 0",
            self.width
        );
        self.layers.push(Layer::Calibration { order, temperature: *temperature });
        Ok(self)
    }

    pub fn apply(&self, features: Vec<f32>) -> Vec<f32> {
        self.layers.iter().fold(features, |x, layer| match layer {
            Layer::Norm { scale, shift, epsilon } => {
                let mean = x.iter().sum::<f32>() / x.len() as f32;
                let deviation = (x.iter().map(|x| (x - mean).powi(2)).sum::<f32>() / x.len() as f32 + epsilon).sqrt();
                x.iter()
                    .zip(scale)
                    .zip(shift)
                    .map(|((x, scale), shift)| (x - mean) / deviation * scale + shift)
                    .collect()
            }
            Layer::Linear(Dense { weights, bias }) => {
                weights.chunks_exact(x.len()).zip(bias).map(|(row, bias)| dot(row, &x) + bias).collect()
            }
            Layer::Activation(activation) => x.into_iter().map(|x| activate(x, *activation)).collect(),
            Layer::Tanh => x.into_iter().map(libm::tanhf).collect(),
            Layer::Calibration { order, temperature } => order.iter().map(|class| x[*class] / temperature).collect(),
        })
    }
}

fn activate(x: f32, activation: Activation) -> f32 {
    match (activation, activation.gate()) {
        (_, Some([linear, cubic])) => x / (1.0 + libm::expf(-x * (linear + cubic * x * x))),
        // `max` would hide a NaN.
        (Activation::Relu, _) if x < 0.0 => 0.0,
        (Activation::Gelu, _) => 0.5 * x * (1.0 + libm::erff(x * FRAC_1_SQRT_2)),
        _ => x,
    }
}

//! The operations in burn's own terms, on any backend. Faster ones are tested against these.

use std::ops::Range;

use burn_tensor::{
    Int, Tensor, TensorData, activation,
    backend::Backend,
    module::{conv2d, max_pool2d},
    ops::ConvOptions,
};

use crate::{Activation, Bias, Dense, Fault, Filter, Gather, Geometry, Input, Norm, Ops, Pixels, Result};

pub struct Plain<B: Backend>(pub B::Device);

pub struct Conv<B: Backend> {
    geometry: Geometry,
    /// `[output, input, row, column]`, as burn's convolution takes them.
    weights: Tensor<B, 4>,
    bias: Tensor<B, 1>,
}

impl<B: Backend> Conv<B> {
    fn apply(&self, x: &Tensor<B, 4>, groups: usize) -> Tensor<B, 4> {
        let options = ConvOptions::new(self.geometry.stride, [self.geometry.padding; 2], [1, 1], groups);
        channels_first(x, |x| conv2d(x, self.weights.clone(), Some(self.bias.clone()), options))
    }
}

fn channels_first<B: Backend>(x: &Tensor<B, 4>, operation: impl FnOnce(Tensor<B, 4>) -> Tensor<B, 4>) -> Tensor<B, 4> {
    operation(x.clone().permute([0, 3, 1, 2])).permute([0, 2, 3, 1])
}

/// With each sample's pixels in one row.
fn in_line<B: Backend>(x: &Tensor<B, 4>) -> Tensor<B, 4> {
    let [samples, rows, columns, channels] = x.dims();
    x.clone().reshape([samples, 1, rows * columns, channels])
}

fn normalise<B: Backend>(x: Tensor<B, 4>, axis: usize, norm: &Norm<Plain<B>>) -> Tensor<B, 4> {
    let centred = x.clone() - x.mean_dim(axis);
    let deviation = (centred.clone().square().mean_dim(axis) + norm.epsilon).sqrt();
    activate(centred / deviation * norm.scale.clone() + norm.shift.clone(), norm.activation)
}

pub(crate) fn activate<B: Backend, const D: usize>(x: Tensor<B, D>, function: Activation) -> Tensor<B, D> {
    match function {
        Activation::Identity => x,
        Activation::Relu => activation::relu(x),
        Activation::Gelu => activation::gelu(x),
        Activation::GeluTanh => activation::gelu_approximate(x),
        Activation::QuickGelu => x.clone() * activation::sigmoid(x * 1.702),
        Activation::Silu => activation::silu(x),
    }
}

impl<B: Backend> Ops for Plain<B> {
    type Map = Tensor<B, 4>;
    type Conv = Conv<B>;
    type Depthwise = Conv<B>;
    type Vector = Tensor<B, 4>;
    type Order = Gather;

    fn prepare_conv(&self, filter: &Filter) -> Result<Conv<B>> {
        let (Dense { weights, bias }, geometry) = (filter.read()?, filter.geometry);
        let shape = [geometry.outputs, geometry.kernel[0], geometry.kernel[1], geometry.inputs / geometry.groups];
        Ok(Conv {
            geometry,
            weights: Tensor::<B, 4>::from_data(TensorData::new(weights, shape), &self.0).permute([0, 3, 1, 2]),
            bias: Tensor::from_data(TensorData::new(bias, [geometry.outputs]), &self.0),
        })
    }

    fn prepare_depthwise(&self, filter: &Filter) -> Result<Conv<B>> {
        self.prepare_conv(filter)
    }

    fn prepare_vector(&self, values: Vec<f32>, channels: usize) -> Result<Tensor<B, 4>> {
        let shape = [1, 1, values.len() / channels, channels];
        Ok(Tensor::from_data(TensorData::new(values, shape), &self.0))
    }

    fn prepare_gather(&self, gather: Gather) -> Result<Gather> {
        Ok(gather)
    }

    /// Takes samples held as a `Vec<u8>`.
    fn input(
        &self,
        samples: &[Pixels],
        &Input { form, scale, shift, channels }: &Input,
        frames: Range<usize>,
    ) -> Result<Tensor<B, 4>> {
        let ([rows, columns], span) = (form.size(), frames.start * form.frame_bytes()..frames.end * form.frame_bytes());
        let held = samples.iter().map(|sample| &sample.held::<Vec<u8>>()[span.clone()]);
        let (values, stored): (Vec<f32>, _) = match form.is_sound() {
            true => (held.flat_map(bytemuck::pod_collect_to_vec::<u8, f32>).collect(), 1),
            false => (held.flatten().map(|byte| f32::from(*byte)).collect(), 3),
        };
        let x =
            Tensor::from_data(TensorData::new(values, [samples.len() * frames.len(), rows, columns, stored]), &self.0);
        let [scale, shift] = [scale, shift].map(|values| self.prepare_vector(values[..channels].into(), channels));
        Ok(x * scale? + shift?)
    }

    fn conv(
        &self,
        x: &Tensor<B, 4>,
        conv: &Conv<B>,
        residual: Option<&Tensor<B, 4>>,
        activation: Activation,
    ) -> Result<Tensor<B, 4>> {
        Ok(activate(
            residual.into_iter().fold(conv.apply(x, conv.geometry.groups), |sum, residual| sum + residual.clone()),
            activation,
        ))
    }

    fn depthwise(&self, x: &Tensor<B, 4>, filter: &Conv<B>) -> Result<Tensor<B, 4>> {
        Ok(filter.apply(x, filter.geometry.outputs))
    }

    fn layer_norm(&self, x: &Tensor<B, 4>, norm: &Norm<Self>) -> Result<Tensor<B, 4>> {
        Ok(normalise(x.clone(), 3, norm))
    }

    fn time_norm(&self, x: Tensor<B, 4>, norm: &Norm<Self>) -> Result<Tensor<B, 4>> {
        let shape = x.dims();
        Ok(normalise(in_line(&x), 2, norm).reshape(shape))
    }

    fn blend(&self, [(a, first), (b, second)]: [(&Tensor<B, 4>, f32); 2]) -> Result<Tensor<B, 4>> {
        Ok(a.clone() * first + b.clone() * second)
    }

    fn gather(&self, x: &Tensor<B, 4>, order @ Gather { unit, sources, .. }: &Gather) -> Result<Tensor<B, 4>> {
        let [samples, rows, columns, channels] = x.dims();
        let runs = samples * rows * columns / unit;
        let padded = Tensor::cat(
            vec![x.clone().reshape([runs, *unit, channels]), Tensor::zeros([runs, 1, channels], &self.0)],
            1,
        );
        let places = Vec::from_iter(sources.iter().map(|source| (*source as usize).min(*unit) as i32));
        let places = Tensor::<B, 1, Int>::from_data(TensorData::new(places, [sources.len()]), &self.0);
        Ok(padded.select(1, places).reshape(order.shape(x.dims())))
    }

    fn max_pool(&self, x: &Tensor<B, 4>) -> Result<Tensor<B, 4>> {
        Ok(channels_first(x, |x| max_pool2d(x, [3, 3], [2, 2], [1, 1], [1, 1], false)))
    }

    fn mean(&self, x: &Tensor<B, 4>, pixels: Range<usize>) -> Result<Tensor<B, 4>> {
        let x = in_line(x);
        let count = pixels.end.min(x.dims()[2]) - pixels.start;
        Ok(x.narrow(2, pixels.start, count).mean_dim(2))
    }

    fn tokens(&self, x: &Tensor<B, 4>, table: &Tensor<B, 4>, tokens: usize, lead: usize) -> Result<Tensor<B, 4>> {
        let [samples, rows, columns, channels] = x.dims();
        let samples = samples * rows * columns / (tokens - lead);
        let leading = (lead > 0).then(|| Tensor::zeros([samples, 1, lead, channels], &self.0));
        Ok(Tensor::cat(
            leading.into_iter().chain([x.clone().reshape([samples, 1, tokens - lead, channels])]).collect(),
            2,
        ) + table.clone())
    }

    fn attention(
        &self,
        qkv: &Tensor<B, 4>,
        heads: usize,
        queries: usize,
        bias: Option<Bias<Self>>,
    ) -> Result<Tensor<B, 4>> {
        let [samples, _, tokens, channels] = qkv.dims();
        let width = channels / 3;
        let part = |index: usize| {
            qkv.clone().narrow(3, index * width, width).reshape([samples, tokens, heads, width / heads]).swap_dims(1, 2)
        };
        let mut scores = part(0).narrow(2, 0, queries).matmul(part(1).swap_dims(2, 3));
        if let Some(Bias { table, tables, gates }) = bias {
            let mut bias = table.clone().reshape([tables, heads, tokens, tokens]).repeat_dim(0, samples / tables);
            if let Some((logits, constants)) = gates {
                let gates = activation::sigmoid(logits.clone()).reshape([samples, tokens, heads, 2]).swap_dims(1, 2);
                let [a, b] = [0, 1].map(|index| gates.clone().narrow(3, index, 1));
                bias = bias * (a * (b * constants.clone().reshape([1, heads, 1, 1]) - 1.0) + 2.0);
            }
            scores = scores + bias.narrow(2, 0, queries);
        }
        let weights = activation::softmax(scores, 3);
        Ok(weights.matmul(part(2)).swap_dims(1, 2).reshape([samples, 1, queries, width]))
    }

    fn read(&self, x: Tensor<B, 4>) -> Result<Vec<f32>> {
        x.into_data().convert::<f32>().into_vec().map_err(|error| Fault::Host(format!("{error:?}")))
    }
}

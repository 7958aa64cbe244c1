//! The operations in burn's own terms, on any backend. Faster ones are tested against these.

use burn_tensor::{
    Tensor, TensorData, activation,
    backend::Backend,
    module::{conv2d, max_pool2d},
    ops::ConvOptions,
};

use crate::{Activation, Dense, Fault, Filter, Geometry, Input, Norm, Ops, Pixels, Result};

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

    fn prepare_conv(&self, filter: &Filter) -> Result<Conv<B>> {
        let (Dense { weights, bias }, geometry) = (filter.read()?, filter.geometry);
        let shape = [geometry.outputs, geometry.kernel[0], geometry.kernel[1], geometry.inputs];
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

    /// Takes pixels held as a `Vec<u8>`.
    fn input(&self, samples: &[Pixels], input: &Input) -> Result<Tensor<B, 4>> {
        let values: Vec<f32> =
            samples.iter().flat_map(|sample| sample.held::<Vec<u8>>()).map(|byte| f32::from(*byte)).collect();
        let x = Tensor::from_data(TensorData::new(values, [samples.len(), input.size[0], input.size[1], 3]), &self.0);
        Ok(x * self.prepare_vector(input.scale.into(), 3)? + self.prepare_vector(input.shift.into(), 3)?)
    }

    fn conv(
        &self,
        x: &Tensor<B, 4>,
        conv: &Conv<B>,
        residual: Option<&Tensor<B, 4>>,
        activation: Activation,
    ) -> Result<Tensor<B, 4>> {
        Ok(activate(residual.into_iter().fold(conv.apply(x, 1), |sum, residual| sum + residual.clone()), activation))
    }

    fn depthwise(&self, x: &Tensor<B, 4>, filter: &Conv<B>) -> Result<Tensor<B, 4>> {
        Ok(filter.apply(x, filter.geometry.outputs))
    }

    fn layer_norm(&self, x: &Tensor<B, 4>, norm: &Norm<Self>) -> Result<Tensor<B, 4>> {
        let centred = x.clone() - x.clone().mean_dim(3);
        let deviation = (centred.clone().square().mean_dim(3) + norm.epsilon).sqrt();
        Ok(centred / deviation * norm.scale.clone() + norm.shift.clone())
    }

    fn max_pool(&self, x: &Tensor<B, 4>) -> Result<Tensor<B, 4>> {
        Ok(channels_first(x, |x| max_pool2d(x, [3, 3], [2, 2], [1, 1], [1, 1], false)))
    }

    fn mean(&self, x: &Tensor<B, 4>) -> Result<Tensor<B, 4>> {
        let [samples, rows, columns, channels] = x.dims();
        Ok(x.clone().reshape([samples, 1, rows * columns, channels]).mean_dim(2))
    }

    fn tokens(&self, x: &Tensor<B, 4>, table: &Tensor<B, 4>) -> Result<Tensor<B, 4>> {
        let [samples, rows, columns, channels] = x.dims();
        let patches = x.clone().reshape([samples, 1, rows * columns, channels]);
        Ok(Tensor::cat(vec![Tensor::zeros([samples, 1, 1, channels], &self.0), patches], 2) + table.clone())
    }

    fn first_token(&self, x: &Tensor<B, 4>) -> Result<Tensor<B, 4>> {
        Ok(x.clone().narrow(2, 0, 1))
    }

    fn attention(&self, qkv: &Tensor<B, 4>, heads: usize, queries: usize) -> Result<Tensor<B, 4>> {
        let [samples, _, tokens, channels] = qkv.dims();
        let width = channels / 3;
        let part = |index: usize| {
            qkv.clone().narrow(3, index * width, width).reshape([samples, tokens, heads, width / heads]).swap_dims(1, 2)
        };
        let weights = activation::softmax(part(0).narrow(2, 0, queries).matmul(part(1).swap_dims(2, 3)), 3);
        Ok(weights.matmul(part(2)).swap_dims(1, 2).reshape([samples, 1, queries, width]))
    }

    fn read(&self, x: Tensor<B, 4>) -> Result<Vec<f32>> {
        x.into_data().convert::<f32>().into_vec().map_err(|error| Fault::Host(format!("{error:?}")))
    }
}

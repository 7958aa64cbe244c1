//! The operations in burn's own terms, on any backend. They are the reference, and what a GPU runs.

use burn_tensor::{Bool, DType, IndexingUpdateOp, Int, Tensor, TensorData, activation, backend::Backend};
use half::{bf16, vec::HalfFloatVecExt};

use super::{Attending, Batch, Gate, Heads, Loader, Slab, TextOps};
use crate::{Activation, Fault, Precision, Result, plain::activate};

/// Bounds the scores that are held at once.
const QUERY_BLOCK: usize = 1024;
/// The delta rule takes this many tokens in one step.
const CHUNK: usize = 64;

pub struct PlainText<B: Backend> {
    pub device: B::Device,
    pub precision: Precision,
}

pub struct Matrix<B: Backend> {
    /// `[output, input]`.
    weights: Tensor<B, 2>,
    bias: Option<Tensor<B, 2>>,
}

pub struct Cache<B: Backend> {
    heads: Heads,
    /// `[head, token, channel]`, with room for the tokens to come.
    memory: Vec<Tensor<B, 3>>,
    len: usize,
}

type Rows<B> = Tensor<B, 2>;

/// From `[row, channel]` to `[head, row, channel]`, with each head there `times` in a row.
fn by_head<B: Backend>(x: Rows<B>, heads: usize, times: usize) -> Tensor<B, 3> {
    let [rows, channels] = x.dims();
    let width = channels / heads;
    x.reshape([rows, heads, 1, width]).repeat_dim(2, times).reshape([rows, heads * times, width]).swap_dims(0, 1)
}

fn by_row<B: Backend>(x: Tensor<B, 3>) -> Rows<B> {
    let [heads, rows, width] = x.dims();
    x.swap_dims(0, 1).reshape([rows, heads * width])
}

impl<B: Backend> PlainText<B> {
    fn indices(&self, rows: impl Iterator<Item = usize>) -> Tensor<B, 1, Int> {
        let rows: Vec<i32> = rows.map(|row| row as i32).collect();
        Tensor::from_data(TensorData::new(rows.clone(), [rows.len()]), &self.device)
    }

    fn grid<T: burn_tensor::Element>([rows, columns]: [usize; 2], cell: impl Fn(usize, usize) -> T) -> TensorData {
        TensorData::new(
            (0..rows * columns).map(|index| cell(index / columns, index % columns)).collect(),
            [1, rows, columns],
        )
    }

    fn ones_where(&self, side: usize, holds: impl Fn(usize, usize) -> bool) -> Tensor<B, 3> {
        Tensor::from_data(Self::grid([side; 2], |row, column| f32::from(holds(row, column))), &self.device)
    }

    /// Of the identity plus `lower`. Blocks of twice the side are joined at each step, which is as
    /// stable as substitution and takes a few products.
    fn inverse(&self, lower: Tensor<B, 3>) -> Tensor<B, 3> {
        let [heads, side, _] = lower.dims();
        let mut inverse = self.ones_where(side, |row, column| row == column).repeat_dim(0, heads);
        for block in (0..side.next_power_of_two().ilog2()).map(|power| 1 << power) {
            let corners = lower.clone()
                * self.ones_where(side, |row, column| row / block == column / block + 1 && row / block % 2 == 1);
            inverse = inverse.clone() - inverse.clone().matmul(corners).matmul(inverse);
        }
        inverse
    }

    /// One chunk of the delta rule, by head. Gives its outputs, and the state after it.
    fn delta_chunk(
        &self,
        [queries, keys, values, decays, rates]: [Tensor<B, 3>; 5],
        state: Tensor<B, 3>,
    ) -> [Tensor<B, 3>; 2] {
        let side = keys.dims()[1];
        let (so_far, seen) = (decays.cumsum(1), self.ones_where(side, |row, column| column <= row));
        let between = (so_far.clone() - so_far.clone().swap_dims(1, 2)).clamp_max(0.0).exp() * seen;
        let (across, kept, in_all) =
            (keys.clone().swap_dims(1, 2), so_far.clone().exp(), so_far.clone().narrow(1, side - 1, 1));
        let overlap = keys.clone().matmul(across.clone()) * between.clone() * rates.clone();
        let written =
            self.inverse(overlap).matmul((values - keys.clone().matmul(state.clone()) * kept.clone()) * rates);
        let outputs =
            queries.clone().matmul(state.clone()) * kept + (queries.matmul(across) * between).matmul(written.clone());
        [outputs, state * in_all.clone().exp() + (keys * (in_all - so_far).exp()).swap_dims(1, 2).matmul(written)]
    }
}

impl<B: Backend> Loader for PlainText<B> {
    type Rows = Rows<B>;
    type Matrix = Matrix<B>;

    fn matrix(&self, weights: &Slab, bias: Option<Vec<f32>>) -> Result<Matrix<B>> {
        let (shape, values) = (weights.shape(), weights.read()?);
        let weights = match self.precision {
            Precision::Bf16 => Tensor::from_data(
                TensorData::new(Vec::<bf16>::from_f32_slice(&values), shape),
                (&self.device, DType::BF16),
            ),
            _ => self.rows(values, shape[1])?,
        };
        Ok(Matrix { weights, bias: bias.map(|bias| self.rows(bias, shape[0])).transpose()? })
    }

    fn rows(&self, values: Vec<f32>, channels: usize) -> Result<Rows<B>> {
        let shape = [values.len() / channels, channels];
        Ok(Tensor::from_data(TensorData::new(values, shape), &self.device))
    }
}

impl<B: Backend> TextOps for PlainText<B> {
    type Cache = Cache<B>;

    fn read(&self, x: &Rows<B>) -> Result<Vec<f32>> {
        let data = x.clone().try_into_data().map_err(|error| Fault::Host(format!("the device failed: {error}")))?;
        data.convert::<f32>().into_vec().map_err(|error| Fault::Host(format!("{error:?}")))
    }

    fn linear(&self, x: &Rows<B>, Matrix { weights, bias }: &Matrix<B>, residual: Option<&Rows<B>>) -> Rows<B> {
        let product = x.clone().cast(weights.dtype()).matmul(weights.clone().transpose()).cast(DType::F32);
        bias.iter().chain(residual).fold(product, |sum, term| sum + term.clone())
    }

    fn mlp(
        &self,
        x: &Rows<B>,
        [gate, up, down]: &[Matrix<B>; 3],
        activation: Activation,
        residual: Option<&Rows<B>>,
    ) -> Rows<B> {
        self.linear(
            &self.gate(self.linear(x, up, None), &self.linear(x, gate, None), Gate::Activation(activation)),
            down,
            residual,
        )
    }

    fn rms_norm(&self, x: &Rows<B>, scale: &Rows<B>, epsilon: f32) -> Rows<B> {
        let (shape, [_, width]) = (x.dims(), scale.dims());
        let x = x.clone().reshape([shape[0] * shape[1] / width, width]);
        (x.clone() / (x.square().mean_dim(1) + epsilon).sqrt() * scale.clone()).reshape(shape)
    }

    fn layer_norm(&self, x: &Rows<B>, [scale, shift]: &[Rows<B>; 2], epsilon: f32) -> Rows<B> {
        self.rms_norm(&(x.clone() - x.clone().mean_dim(1)), scale, epsilon) + shift.clone()
    }

    fn activate(&self, x: Rows<B>, activation: Activation) -> Rows<B> {
        activate(x, activation)
    }

    fn rotate(&self, x: Rows<B>, heads: usize, angles: &Rows<B>) -> Rows<B> {
        let (x, half) = (by_head(x, heads, 1), angles.dims()[1] / 2);
        let [cosines, sines] = [0, half].map(|from| angles.clone().narrow(1, from, half).unsqueeze::<3>());
        let [first, second] = [0, half].map(|from| x.clone().narrow(2, from, half));
        let rest = x.dims()[2] - 2 * half;
        let turned =
            [first.clone() * cosines.clone() - second.clone() * sines.clone(), second * cosines + first * sines];
        by_row(Tensor::cat(turned.into_iter().chain((rest > 0).then(|| x.narrow(2, 2 * half, rest))).collect(), 2))
    }

    fn attention(&self, queries: &Rows<B>, keys: &Rows<B>, values: &Rows<B>, batch: &Batch, how: Attending) -> Rows<B> {
        let (Heads { many, keys: key_heads }, mut parts) = (how.heads, Vec::new());
        for (index, prompt) in batch.prompts.iter().enumerate() {
            let ((rows, first), length) = (how.queries(index, prompt), prompt.path.len());
            let [keys, values] =
                [keys, values].map(|all| by_head(self.select(all, &prompt.path), key_heads, many / key_heads));
            for done in (0..rows.len()).step_by(QUERY_BLOCK) {
                let count = QUERY_BLOCK.min(rows.len() - done);
                let asking = by_head(queries.clone().narrow(0, rows.start + done, count), many, 1) * how.scale;
                let hidden =
                    Self::grid([count, length], |row, key| !how.seen(first + done + row, length).contains(&key));
                let hidden = Tensor::<B, 3, Bool>::from_data(hidden, &self.device).expand([many, count, length]);
                let scores = asking.matmul(keys.clone().swap_dims(1, 2)).mask_fill(hidden, f32::NEG_INFINITY);
                parts.push(by_row(activation::softmax(scores, 2).matmul(values.clone())));
            }
        }
        Tensor::cat(parts, 0)
    }

    fn cache(&self, heads: Heads, head_width: usize, capacity: usize) -> Cache<B> {
        Cache {
            heads,
            memory: (0..2).map(|_| Tensor::zeros([heads.keys, capacity, head_width], &self.device)).collect(),
            len: 0,
        }
    }

    fn recall(&self, cache: &mut Cache<B>, queries: &Rows<B>, memory: &[Rows<B>; 2]) -> Rows<B> {
        let (Heads { many, keys }, [count, channels], len) =
            (cache.heads, queries.dims(), cache.len + memory[0].dims()[0]);
        let (width, added) = (channels / many, cache.len..len);
        // A tensor with no other owner is written in place.
        let add = |(all, new): (Tensor<B, 3>, &Rows<B>)| {
            all.slice_assign([0..keys, added.clone(), 0..width], by_head(new.clone(), keys, 1))
        };
        (cache.memory, cache.len) = (std::mem::take(&mut cache.memory).into_iter().zip(memory).map(add).collect(), len);
        let block = |done: usize| {
            let rows = QUERY_BLOCK.min(count - done);
            let seen = len - count + done + rows;
            let [own_keys, own_values] = [0, 1].map(|part| cache.memory[part].clone().narrow(1, 0, seen));
            let asking =
                by_head(queries.clone().narrow(0, done, rows), many, 1).reshape([keys, many / keys * rows, width]);
            let mut scores =
                (asking * (width as f32).powf(-0.5)).matmul(own_keys.swap_dims(1, 2)).reshape([many, rows, seen]);
            if rows > 1 {
                let hidden = Tensor::<B, 2, Bool>::tril_mask([rows, seen], (seen - rows) as i64, &self.device);
                scores = scores.mask_fill(hidden.unsqueeze::<3>().expand([many, rows, seen]), f32::NEG_INFINITY);
            }
            by_row(
                activation::softmax(scores, 2)
                    .reshape([keys, many / keys * rows, seen])
                    .matmul(own_values)
                    .reshape([many, rows, width]),
            )
        };
        Tensor::cat((0..count).step_by(QUERY_BLOCK).map(block).collect(), 0)
    }

    fn causal_conv(&self, x: &Rows<B>, taps: &Rows<B>, batch: &Batch, activation: Activation) -> Rows<B> {
        let ([rows, channels], [count, _]) = (x.dims(), taps.dims());
        let with_zeros = Tensor::cat(vec![x.clone(), Tensor::zeros([1, channels], &self.device)], 0);
        let term = |steps: usize| {
            let earlier =
                with_zeros.clone().select(0, self.indices(batch.rows_before(steps).map(|row| row.unwrap_or(rows))));
            earlier * taps.clone().narrow(0, count - 1 - steps, 1)
        };
        activate((1..count).fold(term(0), |sum, steps| sum + term(steps)), activation)
    }

    fn delta_rule(&self, inputs: [&Rows<B>; 5], heads: Heads, batch: &Batch) -> Rows<B> {
        let widths = [inputs[1].dims()[1] / heads.keys, inputs[2].dims()[1] / heads.many];
        let of_prompt = |prompt: &super::Prompt| {
            let (mut state, mut parts) = (Tensor::zeros([heads.many, widths[0], widths[1]], &self.device), Vec::new());
            for rows in prompt.path.chunks(CHUNK) {
                let chunk = std::array::from_fn(|input| {
                    let stored = if input < 2 { heads.keys } else { heads.many };
                    by_head(self.select(inputs[input], rows), stored, heads.many / stored)
                });
                let outputs;
                [outputs, state] = self.delta_chunk(chunk, state);
                parts.push(by_row(outputs));
            }
            Tensor::cat(parts, 0).narrow(0, prompt.shared(), prompt.own.len())
        };
        Tensor::cat(batch.prompts.iter().map(of_prompt).collect(), 0)
    }

    fn add(&self, a: Rows<B>, b: Option<&Rows<B>>, factor: f32) -> Rows<B> {
        b.into_iter().fold(a, |a, b| a + b.clone()) * factor
    }

    fn gate(&self, x: Rows<B>, by: &Rows<B>, gate: Gate) -> Rows<B> {
        x * match gate {
            Gate::Sigmoid => activation::sigmoid(by.clone()),
            Gate::Activation(function) => activate(by.clone(), function),
        }
    }

    fn select(&self, x: &Rows<B>, rows: &[usize]) -> Rows<B> {
        x.clone().select(0, self.indices(rows.iter().copied()))
    }

    fn add_to_rows(&self, sum: Rows<B>, x: &Rows<B>, rows: &[usize], weights: &[f32]) -> Rows<B> {
        let weights = Tensor::from_data(TensorData::new(weights.into(), [weights.len(), 1]), &self.device);
        sum.select_assign(0, self.indices(rows.iter().copied()), x.clone() * weights, IndexingUpdateOp::Add)
    }
}

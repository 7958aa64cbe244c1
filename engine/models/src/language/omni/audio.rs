//! From a spectrogram to tokens, one for every four of its frames. Each chunk is encoded by itself.

use super::{encoder::Attention, shape::AudioShape};
use crate::{
    Activation, Result,
    language::{Batch, Loader, TextOps, source::Source},
    require,
};

const EPSILON: f32 = 1e-5;
const TAPS: usize = 3;

pub(super) struct Audio<L: Loader> {
    shape: AudioShape,
    convs: [L::Matrix; 2],
    blocks: Vec<Block<L>>,
    norm: [L::Rows; 2],
    out: L::Matrix,
}

struct Block<L: Loader> {
    /// Each is a scale and a shift.
    norms: [[L::Rows; 2]; 2],
    attention: Attention<L>,
    mlp: [L::Matrix; 2],
}

/// For every `stride`th row, each channel's values in the rows before, at and after it.
fn unfold(values: &[f32], channels: usize, stride: usize) -> Vec<f32> {
    let zeros = vec![0.0; channels];
    let rows: Vec<_> =
        [zeros.as_slice()].into_iter().chain(values.chunks_exact(channels)).chain([zeros.as_slice()]).collect();
    let around = rows.windows(TAPS).step_by(stride);
    around
        .flat_map(|rows| (0..channels).flat_map(|channel| [rows[0][channel], rows[1][channel], rows[2][channel]]))
        .collect()
}

/// A row of sines and then cosines for each position.
fn sinusoids(count: usize, width: usize) -> Vec<f32> {
    let step = 1e4_f32.ln() / (width / 2 - 1) as f32;
    let angles = |position: usize| (0..width / 2).map(move |channel| position as f32 * (-step * channel as f32).exp());
    (0..count).flat_map(|position| angles(position).map(f32::sin).chain(angles(position).map(f32::cos))).collect()
}

impl<L: Loader> Audio<L> {
    pub fn load(source: &Source<L>, shape: AudioShape) -> Result<Self> {
        let (width, inner) = (shape.encoder.width, shape.encoder.inner);
        let norm = |name: &str| -> Result<_> {
            let [scale, shift] = ["weight", "bias"]
                .map(|part| source.loader.rows(source.values(&format!("{name}.{part}"), &[width])?, width));
            Ok([scale?, shift?])
        };
        let block = |index| {
            let (name, parts) = (
                |part| format!("layers.{index}.{part}"),
                [("q_proj", true), ("k_proj", false), ("v_proj", true), ("out_proj", true)],
            );
            Ok(Block {
                norms: [norm(&name("self_attn_layer_norm"))?, norm(&name("final_layer_norm"))?],
                attention: Attention::load(source, &name("self_attn"), parts, shape.encoder)?,
                mlp: [
                    source.linear(&name("fc1"), [inner, width], true)?,
                    source.linear(&name("fc2"), [width, inner], true)?,
                ],
            })
        };
        Ok(Self {
            shape,
            convs: [
                source.filter("conv1", &[width, shape.bins, TAPS], true)?,
                source.filter("conv2", &[width, width, TAPS], true)?,
            ],
            blocks: (0..shape.encoder.layers).map(block).collect::<Result<_>>()?,
            norm: norm("ln_post")?,
            out: source.linear("proj", [source.config.width, width], true)?,
        })
    }
}

impl<O: TextOps> Audio<O> {
    pub fn encode(&self, ops: &O, spectrogram: &[f32]) -> Result<Vec<f32>> {
        let (AudioShape { encoder, bins, chunk }, width) = (self.shape, self.shape.encoder.width);
        require!(spectrogram.len() >= 3 * bins, "its preprocessing leaves too little of the sound");
        let (chunks, positions): (Vec<_>, _) = (
            spectrogram.chunks(chunk * bins).collect(),
            sinusoids(chunk.min(spectrogram.len() / bins).div_ceil(2), width),
        );
        let encoded = ops.each(chunks.len(), |ops, index| {
            let conv = |values: &[f32], channels, stride: usize| -> Result<_> {
                let unfolded = ops.rows(unfold(values, channels, stride), TAPS * channels)?;
                Ok(ops.activate(ops.linear(&unfolded, &self.convs[stride - 1], None), Activation::Gelu))
            };
            let count = (chunks[index].len() / bins).div_ceil(2);
            let (x, whole) = (conv(&ops.read(&conv(chunks[index], bins, 1)?)?, width, 2)?, Batch::of_runs([count]));
            let mut x = ops.add(x, Some(&ops.rows(positions[..count * width].into(), width)?), 1.0);
            for Block { norms: [first, second], attention, mlp: [up, down] } in &self.blocks {
                x = attention.apply(ops, &ops.layer_norm(&x, first, EPSILON), &x, None, &whole);
                x = ops.linear(
                    &ops.activate(ops.linear(&ops.layer_norm(&x, second, EPSILON), up, None), encoder.activation),
                    down,
                    Some(&x),
                );
            }
            ops.read(&x)
        })?;
        let pooled = encoded
            .chunks_exact(2 * width)
            .flat_map(|pair| pair.iter().zip(&pair[width..]).map(|(a, b)| (a + b) / 2.0));
        ops.read(&ops.linear(
            &ops.layer_norm(&ops.rows(pooled.collect(), width)?, &self.norm, EPSILON),
            &self.out,
            None,
        ))
    }
}

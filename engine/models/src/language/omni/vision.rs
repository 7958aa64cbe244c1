//! From frames to tokens. No patch sees another moment, so each is encoded by itself.

use super::{encoder::Attention, shape::VisionShape};
use crate::{
    Activation, Result,
    language::{
        Batch, Loader, TextOps,
        rope::Rope,
        source::{Norm, Source},
    },
};

const EPSILON: f32 = 1e-6;

/// A whole number of moments, each of as many frames as a patch is deep.
#[derive(Clone, Copy)]
pub struct Frames<'a> {
    /// Each is `[row, column, channel]`.
    pub pixels: &'a [Vec<u8>],
    /// Rows and columns, in whole tokens.
    pub size: [usize; 2],
    pub per_second: f64,
    /// For each channel, the value of each byte.
    pub levels: &'a [[f32; 256]; 3],
}

pub(super) struct Vision<L: Loader> {
    shape: VisionShape,
    embedding: L::Matrix,
    blocks: Vec<Block<L>>,
    norm: Norm<L>,
    merger: [L::Matrix; 2],
}

struct Block<L: Loader> {
    norms: [Norm<L>; 2],
    attention: Attention<L>,
    mlp: [L::Matrix; 3],
}

impl Frames<'_> {
    /// Rows and columns of tokens.
    pub(super) fn grid(&self, shape: &VisionShape) -> [usize; 2] {
        self.size.map(|side| side / (shape.patch * shape.merge))
    }

    /// A row for each of these patches of one moment, by channel, frame, row and column.
    pub fn patches(&self, shape: &VisionShape, moment: usize, places: &[[usize; 2]]) -> Vec<f32> {
        let (side, frames) = (shape.patch, &self.pixels[moment * shape.frames..][..shape.frames]);
        let mut values = Vec::with_capacity(places.len() * 3 * frames.len() * side * side);
        for [row, column] in places {
            for (channel, levels) in self.levels.iter().enumerate() {
                for (frame, line) in frames.iter().flat_map(|frame| (0..side).map(move |line| (frame, line))) {
                    let pixels = &frame[((row * side + line) * self.size[1] + column * side) * 3..][..side * 3];
                    values.extend(pixels.chunks_exact(3).map(|pixel| levels[usize::from(pixel[channel])]));
                }
            }
        }
        values
    }
}

impl VisionShape {
    /// The places of the patches that make one token.
    pub fn patches_of(&self, [row, column]: [usize; 2]) -> impl Iterator<Item = [usize; 2]> {
        (0..self.merge * self.merge)
            .map(move |index| [row * self.merge + index / self.merge, column * self.merge + index % self.merge])
    }
}

impl<L: Loader> Vision<L> {
    pub fn load(source: &Source<L>, shape: &VisionShape) -> Result<Self> {
        let (width, inner, merged) =
            (shape.encoder.width, shape.encoder.inner, shape.encoder.width * shape.merge * shape.merge);
        let norm = |name: &str| source.norm_of(source.values(&format!("{name}.weight"), &[width])?, EPSILON);
        let block = |index| {
            let name = |part| format!("blocks.{index}.{part}");
            Ok(Block {
                norms: [norm(&name("norm1"))?, norm(&name("norm2"))?],
                attention: Attention::load(
                    source,
                    &name("attn"),
                    ["q", "k", "v", "proj"].map(|part| (part, true)),
                    shape.encoder,
                )?,
                mlp: source.mlp(&name("mlp"), [inner, width], true)?,
            })
        };
        Ok(Self {
            shape: shape.clone(),
            embedding: source.filter("patch_embed.proj", &[width, 3, shape.frames, shape.patch, shape.patch], false)?,
            blocks: (0..shape.encoder.layers).map(block).collect::<Result<_>>()?,
            norm: norm("merger.ln_q")?,
            merger: [
                source.linear("merger.mlp.0", [merged; 2], true)?,
                source.linear("merger.mlp.2", [source.config.width, merged], true)?,
            ],
        })
    }
}

impl<O: TextOps> Vision<O> {
    /// A row for each token, by moment, row and column.
    pub fn encode(&self, ops: &O, frames: &Frames) -> Result<Vec<f32>> {
        let (shape, [rows, columns]) = (&self.shape, frames.grid(&self.shape));
        let (area, window_of) = (shape.merge * shape.merge, |token: &usize| {
            (token / columns / shape.window, token % columns / shape.window)
        });
        // Each window's patches must be neighbours in memory.
        let (mut order, mut back) = (Vec::from_iter(0..rows * columns), Vec::from_iter(0..rows * columns));
        order.sort_by_key(window_of);
        back.sort_by_key(|place| order[*place]);
        let places: Vec<_> =
            order.iter().flat_map(|token| shape.patches_of([token / columns, token % columns])).collect();
        let windows =
            Batch::of_runs(order.chunk_by(|a, b| window_of(a) == window_of(b)).map(|window| window.len() * area));
        let (whole, rope) =
            (Batch::of_runs([places.len()]), Rope::axial(shape.encoder.width / shape.encoder.heads, shape.theta));
        let angles = rope.angles_by(places.len(), |row, pair| places[row][pair / (rope.channels() / 4)]);

        ops.each(frames.pixels.len() / shape.frames, |ops, moment| {
            let patches =
                ops.rows(frames.patches(shape, moment, &places), 3 * shape.frames * shape.patch * shape.patch)?;
            let (mut x, angles) =
                (ops.linear(&patches, &self.embedding, None), ops.rows(angles.clone(), rope.channels())?);
            for (index, Block { norms: [first, second], attention, mlp }) in self.blocks.iter().enumerate() {
                x = attention.apply(
                    ops,
                    &first.apply(ops, &x),
                    &x,
                    Some(&angles),
                    if shape.full.contains(&index) { &whole } else { &windows },
                );
                x = ops.mlp(&second.apply(ops, &x), mlp, shape.encoder.activation, Some(&x));
            }
            let merged = ops.rows(ops.read(&self.norm.apply(ops, &x))?, area * shape.encoder.width)?;
            let tokens = ops.linear(
                &ops.activate(ops.linear(&merged, &self.merger[0], None), Activation::Gelu),
                &self.merger[1],
                None,
            );
            ops.read(&ops.select(&tokens, &back))
        })
    }
}

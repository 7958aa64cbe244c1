//! The attention that both encoders have, in which each token sees all of its own window.

use super::shape::EncoderShape;
use crate::{
    Result,
    language::{Attending, Batch, Heads, Loader, TextOps, source::Source},
};

pub(super) struct Attention<L: Loader> {
    heads: usize,
    scale: f32,
    /// For the queries, the keys, the values and the output.
    matrices: [L::Matrix; 4],
}

impl<L: Loader> Attention<L> {
    /// Each part comes with whether it has a bias.
    pub fn load(
        source: &Source<L>,
        name: &str,
        parts: [(&str, bool); 4],
        EncoderShape { width, heads, .. }: EncoderShape,
    ) -> Result<Self> {
        let [query, key, value, out] =
            parts.map(|(part, has_bias)| source.linear(&format!("{name}.{part}"), [width; 2], has_bias));
        Ok(Self { heads, scale: ((width / heads) as f32).powf(-0.5), matrices: [query?, key?, value?, out?] })
    }
}

impl<O: TextOps> Attention<O> {
    pub fn apply(
        &self,
        ops: &O,
        x: &O::Rows,
        residual: &O::Rows,
        angles: Option<&O::Rows>,
        windows: &Batch,
    ) -> O::Rows {
        let [query, key, value, out] = &self.matrices;
        let [queries, keys] = [query, key].map(|matrix| {
            angles.into_iter().fold(ops.linear(x, matrix, None), |x, angles| ops.rotate(x, self.heads, angles))
        });
        let how = Attending {
            heads: Heads { many: self.heads, keys: self.heads },
            scale: self.scale,
            window: None,
            is_causal: false,
            is_last_only: false,
        };
        ops.linear(&ops.attention(&queries, &keys, &ops.linear(x, value, None), windows, how), out, Some(residual))
    }
}

//! Self-attention, one head and one block of queries at a time, so that the scores stay in cache.

use std::ops::Range;

use pulp::{Arch, Simd};

use crate::{
    map::{Map, View, produce},
    math,
    product::{Epilogue, Packed, Rows, TILE_ROWS, evenly, multiply},
    simd::{Unfilled, dispatch, refill},
};

const QUERY_BLOCK: usize = 11 * TILE_ROWS;

/// The values of a [`regnal_models::Bias`].
pub struct Bias {
    pub table: View,
    pub tables: usize,
    pub gates: Option<[View; 2]>,
}

impl Bias {
    /// Adds to the scores of a block of queries, whose rows are `stride` apart.
    #[inline(always)]
    fn add(&self, scores: &mut [f32], stride: usize, [sample, head, first]: [usize; 3], [heads, tokens]: [usize; 2]) {
        let rows = &self.table.values()[((sample % self.tables * heads + head) * tokens + first) * tokens..];
        for (query, (scores, row)) in (first..).zip(scores.chunks_exact_mut(stride).zip(rows.chunks_exact(tokens))) {
            let gate = self.gates.as_ref().map_or(1.0, |[logits, constants]| {
                let [a, b] = [0, 1].map(|at| {
                    1.0 / (1.0 + (-logits.values()[((sample * tokens + query) * heads + head) * 2 + at]).exp())
                });
                a * (b * constants.values()[head] - 1.0) + 2.0
            });
            scores.iter_mut().zip(row).for_each(|(score, bias)| *score += gate * bias);
        }
    }
}

pub fn attention(arch: Arch, qkv: &View, heads: usize, queries: usize, bias: Option<Bias>) -> Map {
    let [samples, _, tokens, stride] = qkv.shape;
    let (width, head_width) = (stride / 3, stride / 3 / heads);
    assert!(queries <= tokens && heads * head_width == width);
    let (mut keys, mut values) = (Packed::zeros(arch, head_width, tokens), Packed::zeros(arch, tokens, head_width));
    let score_stride = tokens.next_multiple_of(16);
    let mut scores = vec![0.0; QUERY_BLOCK.min(queries) * score_stride];
    let (query_starts, score_starts) = (evenly(queries, stride), evenly(QUERY_BLOCK, score_stride));

    let fill = |out: &mut Unfilled| {
        for (sample, (qkv, out)) in
            qkv.values().chunks_exact(tokens * stride).zip(out.chunks_exact_mut(queries * width)).enumerate()
        {
            for head in (0..width).step_by(head_width) {
                keys.set_columns(&qkv[width + head..], stride);
                values.set_rows(&qkv[2 * width + head..], stride);
                for (starts, out) in query_starts.chunks(QUERY_BLOCK).zip(out.chunks_mut(QUERY_BLOCK * width)) {
                    let scores = &mut scores[..starts.len() * score_stride];
                    multiply(Rows::whole(&qkv[head..], starts), &keys, Epilogue::NONE, refill(scores), score_stride);
                    dispatch!(arch, |simd| {
                        if let Some(bias) = &bias {
                            bias.add(
                                scores,
                                score_stride,
                                [sample, head / head_width, starts[0] / stride],
                                [heads, tokens],
                            );
                        }
                        for row in scores.chunks_exact_mut(score_stride) {
                            softmax(simd, row, 0..tokens);
                        }
                    });
                    multiply(
                        Rows::whole(scores, &score_starts[..starts.len()]),
                        &values,
                        Epilogue::NONE,
                        &mut out[head..],
                        width,
                    );
                }
            }
        }
    };
    // SAFETY: the heads cover every channel, and the blocks every query.
    unsafe { produce([samples, 1, queries, width], fill) }
}

/// Over the scores that are seen, and zero elsewhere. The row is whole vectors long.
#[inline(always)]
pub fn softmax<S: Simd>(simd: S, scores: &mut [f32], seen: Range<usize>) {
    scores[..seen.start].fill(f32::MIN);
    scores[seen.end..].fill(f32::MIN);
    let (row, _) = S::as_mut_simd_f32s(scores);
    let mut largest = simd.splat_f32s(f32::MIN);
    for scores in &*row {
        largest = simd.max_f32s(largest, *scores);
    }
    let (largest, mut sum) = (simd.splat_f32s(simd.reduce_max_f32s(largest)), simd.splat_f32s(0.0));
    for scores in &mut *row {
        *scores = math::exp(simd, simd.sub_f32s(*scores, largest));
        sum = simd.add_f32s(sum, *scores);
    }
    let scale = simd.splat_f32s(simd.reduce_sum_f32s(sum).recip());
    for scores in row {
        *scores = simd.mul_f32s(*scores, scale);
    }
    // Our exponential never quite reaches zero.
    scores[..seen.start].fill(0.0);
    scores[seen.end..].fill(0.0);
}

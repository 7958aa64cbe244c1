//! Attention over one long sequence, whose keys and values stay packed from step to step.

use pulp::Simd;
use rayon::prelude::*;
use regnal_models::language::Heads;

use super::{Rows, TextKernels};
use crate::{
    math,
    product::{self, Epilogue, PANEL, Packed, TILE_ROWS, evenly, multiply},
    simd::{dispatch, refill},
};

/// The scores of so many queries and keys stay in the second-level cache, beside those keys and values.
const ASKERS: usize = 24 * TILE_ROWS;
const KEY_BLOCK: usize = 8 * PANEL;

pub struct Cache {
    /// The keys and the values of each head.
    heads: Vec<[Packed; 2]>,
    group: usize,
    width: usize,
    len: usize,
}

impl Cache {
    pub fn new(kernels: TextKernels, heads: Heads, width: usize, capacity: usize) -> Self {
        let capacity = capacity.next_multiple_of(PANEL);
        let packed =
            |depth, columns| Packed::zeros(kernels.arch, kernels.depth(depth), columns).of_pairs(kernels.pairs);
        let all = (0..heads.keys).map(|_| [packed(width, capacity), packed(capacity, width)]);
        Self { heads: all.collect(), group: heads.many / heads.keys, width, len: 0 }
    }

    pub fn append(&mut self, kernels: TextKernels, keys: &Rows, values: &Rows) {
        let (width, mut room) = (self.width, Vec::new());
        for (head, [own_keys, own_values]) in self.heads.iter_mut().enumerate() {
            for row in 0..keys.count() {
                own_keys.set_column(
                    self.len + row,
                    kernels.narrowed(&keys.row(row)[head * width..][..width], width, &mut room),
                );
                own_values
                    .set_row(self.len + row, kernels.narrowed(&values.row(row)[head * width..][..width], 1, &mut room));
            }
        }
        self.len += keys.count();
    }

    /// The queries are those of the last tokens, and each sees the tokens up to its own.
    pub fn attend(&self, kernels: TextKernels, queries: &Rows) -> Rows {
        let (count, span, step) = (queries.count(), self.group * self.width, ASKERS.div_ceil(self.group));
        let tasks: Vec<_> =
            (0..count).step_by(step).flat_map(|top| (0..self.heads.len()).map(move |head| (top, head))).collect();
        let answer = |&(top, head): &(usize, usize)| {
            let asking: Vec<_> =
                (top..count.min(top + step)).map(|row| &queries.row(row)[head * span..][..span]).collect();
            self.answer(kernels, head, &asking.concat(), self.len - count + top)
        };
        let mut out = Rows::zeros(count, queries.channels);
        for (&(top, head), answers) in
            tasks.iter().zip(tasks.par_iter().with_max_len(1).map(answer).collect::<Vec<_>>())
        {
            for (row, answer) in answers.chunks_exact(span).enumerate() {
                out.values[(top + row) * queries.channels + head * span..][..span].copy_from_slice(answer);
            }
        }
        out
    }

    /// A row of `asking` is one head of one token, from the token at `first` on. The softmax is
    /// carried from one block of keys to the next.
    fn answer(&self, kernels: TextKernels, head: usize, asking: &[f32], first: usize) -> Vec<f32> {
        let ([keys, values], width, count) = (&self.heads[head], self.width, asking.len() / self.width);
        let (seen, scale) = (|row: usize| first + row / self.group + 1, (width as f32).powf(-0.5));
        let (mut room, mut weights_room, starts) = (Vec::new(), Vec::new(), evenly(count, kernels.depth(width)));
        let asking = product::Rows::whole(kernels.narrowed(asking, width, &mut room), &starts);
        let (mut sums, mut next) = (vec![0.0; count * width], vec![0.0; count * width]);
        let (mut scores, mut totals) =
            (vec![0.0; count * KEY_BLOCK], vec![Total { largest: f32::MIN, sum: 0.0 }; count]);
        for from in (0..seen(count - 1)).step_by(KEY_BLOCK) {
            let pitch = (seen(count - 1) - from).next_multiple_of(PANEL).min(KEY_BLOCK);
            let scores = &mut scores[..count * pitch];
            multiply(asking, keys.columns(from..from + pitch), Epilogue::NONE, refill(scores), pitch);
            dispatch!(kernels.arch, |simd| for (row, total) in totals.iter_mut().enumerate() {
                let kept = total.take(
                    simd,
                    &mut scores[row * pitch..][..pitch],
                    seen(row).saturating_sub(from).min(pitch),
                    scale,
                );
                for sum in &mut sums[row * width..][..width] {
                    *sum *= kept;
                }
            });
            let (starts, depths) =
                (evenly(count, kernels.depth(pitch)), kernels.depth(from)..kernels.depth(from + pitch));
            let weights = product::Rows::whole(kernels.narrowed(scores, pitch, &mut weights_room), &starts);
            multiply(
                weights,
                values.depths(depths),
                Epilogue { residual: Some(&sums), ..Epilogue::NONE },
                refill(&mut next),
                width,
            );
            std::mem::swap(&mut sums, &mut next);
        }
        for (row, total) in sums.chunks_exact_mut(width).zip(totals) {
            row.iter_mut().for_each(|sum| *sum /= total.sum);
        }
        sums
    }
}

/// A softmax so far: its largest score, and the sum of its powers below that.
#[derive(Clone, Copy)]
struct Total {
    largest: f32,
    sum: f32,
}

impl Total {
    /// Turns scores into powers, and gives the factor by which all earlier powers shrink.
    #[inline(always)]
    fn take<S: Simd>(&mut self, simd: S, scores: &mut [f32], seen: usize, scale: f32) -> f32 {
        scores[seen..].fill(f32::MIN);
        let (row, _) = S::as_mut_simd_f32s(scores);
        let mut largest = simd.splat_f32s(self.largest);
        for scores in &*row {
            largest = simd.max_f32s(largest, *scores);
        }
        let largest = simd.reduce_max_f32s(largest);
        let (shift, factor, mut sum) =
            (simd.splat_f32s(-largest * scale), simd.splat_f32s(scale), simd.splat_f32s(0.0));
        for scores in row {
            *scores = math::exp(simd, simd.mul_add_e_f32s(*scores, factor, shift));
            sum = simd.add_f32s(sum, *scores);
        }
        // Our exponential never quite reaches zero.
        scores[seen..].fill(0.0);
        let kept = ((self.largest - largest) * scale).exp();
        *self = Self { largest, sum: self.sum * kept + simd.reduce_sum_f32s(sum) };
        kept
    }
}

//! The operations in which a token sees others of its prompt.

use pulp::{Arch, Simd};
use regnal_models::{
    Activation,
    language::{Attending, Batch, Heads},
};

use super::{Rows, rowwise::activate_all};
use crate::{
    attention::softmax,
    product::{self, Epilogue, PANEL, Packed, TILE_ROWS, evenly, multiply},
    simd::{dispatch, load, refill, store, vectors},
};

/// Few, so that little is computed for keys that come later.
const QUERY_BLOCK: usize = 6 * TILE_ROWS;

pub fn attention(arch: Arch, [queries, keys, values]: [&Rows; 3], batch: &Batch, how: Attending) -> Rows {
    let (stride, width, group) = (queries.channels, queries.channels / how.heads.many, how.heads.many / how.heads.keys);
    let (mut out, mut gathered, mut scores) = (Rows::zeros(queries.count(), stride), Vec::new(), Vec::new());
    for (index, prompt) in batch.prompts.iter().enumerate() {
        let ((rows, first), length) = (how.queries(index, prompt), prompt.path.len());
        let (mut packed_keys, mut packed_values) =
            (Packed::zeros(arch, width, length), Packed::zeros(arch, length, width));
        for key_head in 0..how.heads.keys {
            let gather = |all: &Rows, into: &mut Vec<f32>| {
                into.clear();
                prompt.path.iter().for_each(|row| into.extend_from_slice(&all.row(*row)[key_head * width..][..width]));
            };
            gather(keys, &mut gathered);
            gathered.iter_mut().for_each(|key| *key *= how.scale);
            packed_keys.set_columns(&gathered, width);
            gather(values, &mut gathered);
            packed_values.set_rows(&gathered, width);

            for done in (0..rows.len()).step_by(QUERY_BLOCK) {
                let (count, seen) =
                    (QUERY_BLOCK.min(rows.len() - done), |row: usize| how.seen(first + done + row, length));
                let (from, to) = (seen(0).start / PANEL * PANEL, seen(count - 1).end);
                let (pitch, asking) = ((to - from).next_multiple_of(PANEL), evenly(count, stride));
                let (these_keys, starts) = (packed_keys.columns(from..length.min(from + pitch)), evenly(count, pitch));
                scores.resize(scores.len().max(count * pitch), 0.0);
                for head in key_head * group..(key_head + 1) * group {
                    let at = (rows.start + done) * stride + head * width;
                    multiply(
                        product::Rows::whole(&queries.values[at..], &asking),
                        these_keys,
                        Epilogue::NONE,
                        refill(&mut scores),
                        pitch,
                    );
                    dispatch!(
                        arch,
                        |simd| for (row, scores) in scores.chunks_exact_mut(pitch).take(count).enumerate() {
                            softmax(
                                simd,
                                &mut scores[..(to - from).next_multiple_of(16)],
                                seen(row).start - from..seen(row).end - from,
                            );
                        }
                    );
                    let weights = product::Rows::whole(&scores, &starts);
                    multiply(
                        weights,
                        packed_values.depths(from..to),
                        Epilogue::NONE,
                        refill(&mut out.values[at..]),
                        stride,
                    );
                }
            }
        }
    }
    out
}

pub fn causal_conv(arch: Arch, x: &Rows, taps: &Rows, batch: &Batch, activation: Activation) -> Rows {
    let mut out = Rows::zeros(x.count(), x.channels);
    let earlier: Vec<Vec<_>> = (0..taps.count()).rev().map(|steps| batch.rows_before(steps).collect()).collect();
    dispatch!(arch, |simd| for (row, out) in out.values.chunks_exact_mut(x.channels).enumerate() {
        for (tap, rows) in earlier.iter().enumerate() {
            let Some(from) = rows[row] else { continue };
            for ((sum, x), tap) in out.iter_mut().zip(x.row(from)).zip(taps.row(tap)) {
                *sum += x * tap;
            }
        }
        activate_all(simd, out, activation);
    });
    out
}

/// A strip of the state's columns goes through the whole prompt at a time, and so stays in the
/// first-level cache. A shared prefix is gone through again, which costs little beside its projections.
pub fn delta_rule(arch: Arch, inputs: [&Rows; 5], heads: Heads, batch: &Batch) -> Rows {
    /// Vectors in a strip.
    const STRIP: usize = 4;

    #[inline(always)]
    fn run<S: Simd>(
        simd: S,
        [queries, keys, values, decays, rates]: [&Rows; 5],
        heads: Heads,
        batch: &Batch,
        out: &mut Rows,
    ) {
        let (key_width, value_width, zeros) =
            (keys.channels / heads.keys, values.channels / heads.many, [simd.splat_f32s(0.0); STRIP]);
        let mut state = vec![zeros; key_width];
        for (prompt, head) in batch.prompts.iter().flat_map(|prompt| (0..heads.many).map(move |head| (prompt, head))) {
            let key_at = head / (heads.many / heads.keys) * key_width;
            for strip in (0..value_width).step_by(STRIP * S::F32_LANES) {
                let columns = vectors::<S>((value_width - strip).min(STRIP * S::F32_LANES)).collect::<Vec<_>>();
                state.fill(zeros);
                for &row in &prompt.path {
                    let (query, key) =
                        (&queries.row(row)[key_at..][..key_width], &keys.row(row)[key_at..][..key_width]);
                    let (decay, rate) =
                        (simd.splat_f32s(decays.row(row)[head].exp()), simd.splat_f32s(rates.row(row)[head]));
                    let (first, mut recalled, mut written, mut answer) =
                        (row * values.channels + head * value_width + strip, zeros, zeros, zeros);
                    for (cells, key) in state.iter().zip(key) {
                        for vector in 0..STRIP {
                            recalled[vector] =
                                simd.mul_add_e_f32s(cells[vector], simd.splat_f32s(*key), recalled[vector]);
                        }
                    }
                    for ((written, recalled), &(at, width)) in written.iter_mut().zip(recalled).zip(&columns) {
                        *written = simd.mul_f32s(
                            rate,
                            simd.sub_f32s(
                                load(simd, &values.values, first + at, width),
                                simd.mul_f32s(decay, recalled),
                            ),
                        );
                    }
                    for ((cells, key), query) in state.iter_mut().zip(key).zip(query) {
                        for vector in 0..STRIP {
                            cells[vector] = simd.mul_add_e_f32s(
                                written[vector],
                                simd.splat_f32s(*key),
                                simd.mul_f32s(decay, cells[vector]),
                            );
                            answer[vector] =
                                simd.mul_add_e_f32s(cells[vector], simd.splat_f32s(*query), answer[vector]);
                        }
                    }
                    for (answer, &(at, width)) in answer.into_iter().zip(&columns) {
                        store(simd, refill(&mut out.values), first + at, width, answer);
                    }
                }
            }
        }
    }
    let mut out = Rows::zeros(inputs[2].count(), inputs[2].channels);
    dispatch!(arch, |simd| run(simd, inputs, heads, batch, &mut out));
    out
}

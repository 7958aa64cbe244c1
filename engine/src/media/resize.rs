//! GAS's centre crop and resize, with the bits of OpenCV's bilinear.
//!
//! It does not antialias. Stock resizers do when they shrink, which erases what detectors look for.

use crate::Image;

const ONE: f32 = 2048.0;

/// The two source pixels behind an output pixel, along one axis.
struct Taps {
    at: [usize; 2],
    weights: [i32; 2],
}

/// Beyond an edge, OpenCV gives the whole weight to one column, but splits it between two copies of
/// a row. The rounding differs.
#[derive(PartialEq)]
enum Axis {
    Rows,
    Columns,
}

fn taps(axis: Axis, source: usize, crop: usize, target: usize) -> Vec<Taps> {
    let (start, last) = ((source - crop) / 2, crop as f32 - 1.0);
    let step = 1.0 / (target as f64 / crop as f64);
    let taps = |index| {
        let position = ((index as f64 + 0.5) * step - 0.5) as f32;
        let before = position.floor();
        let is_edge = axis == Axis::Columns && (before < 0.0 || before >= last);
        let fraction = if is_edge { 0.0 } else { position - before };
        Taps {
            at: [before, before + 1.0].map(|at| start + at.clamp(0.0, last) as usize),
            weights: [1.0 - fraction, fraction].map(|weight| (weight * ONE).round_ties_even() as i32),
        }
    };
    (0..target).map(taps).collect()
}

/// For each output pixel along an axis, the source pixels that it covers, with their shares of it.
fn shares(source: usize, target: usize) -> Vec<Vec<(usize, f32)>> {
    let covered = |index: usize| {
        let (start, end) = (index * source, (index + 1) * source);
        let share = |at: usize| (end.min((at + 1) * target) - start.max(at * target)) as f32 / source as f32;
        (start / target..end.div_ceil(target)).map(|at| (at, share(at))).collect()
    };
    (0..target).map(covered).collect()
}

impl Image {
    /// The largest centred part with the proportions of `size`, at that size.
    pub fn fit(&self, size: [usize; 2]) -> Vec<u8> {
        if self.size == size {
            return self.pixels.clone();
        }
        let scale = f64::min(self.size[0] as f64 / size[0] as f64, self.size[1] as f64 / size[1] as f64);
        let crop =
            [0, 1].map(|axis| ((scale * size[axis] as f64).round_ties_even() as usize).clamp(1, self.size[axis]));
        self.sampled(crop, size)
    }

    pub(super) fn stretched(&self, size: [usize; 2]) -> Self {
        Self { size, pixels: self.sampled(self.size, size) }
    }

    /// Smaller, with each pixel the mean of the area that it covers.
    pub(super) fn averaged(&self, size: [usize; 2]) -> Self {
        let [rows, columns] = [0, 1].map(|axis| shares(self.size[axis], size[axis]));
        let mut pixels = Vec::with_capacity(size[0] * size[1] * 3);
        for row in &rows {
            let mut line = vec![0.0; self.size[1] * 3];
            for (at, share) in row {
                line.iter_mut()
                    .zip(&self.pixels[at * self.size[1] * 3..])
                    .for_each(|(sum, value)| *sum += share * f32::from(*value));
            }
            let mean = |column: &[(usize, f32)], c| {
                column.iter().map(|(at, share)| share * line[3 * at + c]).sum::<f32>().round() as u8
            };
            pixels.extend(columns.iter().flat_map(|column| [0, 1, 2].map(|c| mean(column, c))));
        }
        Self { size, pixels }
    }

    /// The centred part of size `crop`, at `size`.
    fn sampled(&self, crop: [usize; 2], size: [usize; 2]) -> Vec<u8> {
        let columns = taps(Axis::Columns, self.size[1], crop[1], size[1]);
        let (pixels, _) = self.pixels.as_chunks::<3>();
        let mut fitted = vec![[0; 3]; size[0] * size[1]];
        for (row, fitted) in
            taps(Axis::Rows, self.size[0], crop[0], size[0]).iter().zip(fitted.chunks_exact_mut(size[1]))
        {
            let lines = row.at.map(|at| &pixels[at * self.size[1]..][..self.size[1]]);
            for (column, fitted) in columns.iter().zip(fitted) {
                let part = |line: usize| {
                    let [left, right] = column.at.map(|at| lines[line][at].map(i32::from));
                    [0, 1, 2].map(|c| {
                        (row.weights[line] * ((left[c] * column.weights[0] + right[c] * column.weights[1]) >> 4)) >> 16
                    })
                };
                let (upper, lower) = (part(0), part(1));
                *fitted = [0, 1, 2].map(|c| ((upper[c] + lower[c] + 2) >> 2) as u8);
            }
        }
        fitted.into_flattened()
    }
}

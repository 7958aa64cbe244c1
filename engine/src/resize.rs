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

fn taps(axis: Axis, source: usize, target: usize, scale: f64) -> Vec<Taps> {
    let crop = ((scale * target as f64).round_ties_even() as usize).clamp(1, source);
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

impl Image {
    /// The largest centred part with the proportions of `size`, at that size.
    pub fn fit(&self, size: [usize; 2]) -> Vec<u8> {
        if self.size == size {
            return self.pixels.clone();
        }
        let scale = f64::min(self.size[0] as f64 / size[0] as f64, self.size[1] as f64 / size[1] as f64);
        let columns = taps(Axis::Columns, self.size[1], size[1], scale);
        let (pixels, _) = self.pixels.as_chunks::<3>();
        let mut fitted = vec![[0; 3]; size[0] * size[1]];
        for (row, fitted) in taps(Axis::Rows, self.size[0], size[0], scale).iter().zip(fitted.chunks_exact_mut(size[1]))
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

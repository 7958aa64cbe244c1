//! Convolutions. With channels last, each row of a window is contiguous, so the product reads the
//! input in place and nothing is unfolded.

use pulp::Arch;
use regnal_models::{Activation, Dense, Geometry};

use crate::{
    map::{Map, View, produce},
    product::{Epilogue, Packed, Rows, multiply},
    simd::Unfilled,
    winograd::Winograd,
};

pub struct Conv {
    geometry: Geometry,
    bias: Vec<f32>,
    method: Method,
}

enum Method {
    /// One for each group.
    Direct(Vec<Packed>),
    Winograd(Winograd),
}

impl Conv {
    pub fn new(arch: Arch, geometry: Geometry, Dense { weights, bias }: Dense) -> Self {
        let method = if Winograd::suits(&geometry) {
            Method::Winograd(Winograd::new(arch, &geometry, &weights))
        } else {
            let pack = |weights| {
                let mut packed = Packed::zeros(arch, geometry.depth(), geometry.outputs / geometry.groups);
                packed.set_columns(weights, geometry.depth());
                packed
            };
            Method::Direct(weights.chunks_exact(weights.len() / geometry.groups).map(pack).collect())
        };
        Self { geometry, bias, method }
    }

    pub fn apply(&self, x: View, residual: Option<&[f32]>, activation: Activation) -> Map {
        let Geometry { inputs, outputs, kernel, stride, padding, groups } = self.geometry;
        let [samples, rows, columns, channels] = x.shape;
        assert_eq!(channels, inputs);
        let size = self.geometry.output_size([rows, columns]);
        let shape = [samples, size[0], size[1], outputs];
        let epilogue = Epilogue { bias: Some(&self.bias), residual, activation };
        let packed = match &self.method {
            Method::Winograd(winograd) => return winograd.apply(&x, epilogue),
            Method::Direct(packed) => packed,
        };

        let x = if padding > 0 { x.framed(padding, [rows + 2 * padding, columns + 2 * padding]) } else { x };
        let [_, rows, columns, _] = x.shape;
        let mut starts = Vec::with_capacity(samples * size[0] * size[1]);
        for sample in 0..samples {
            for row in 0..size[0] {
                let first = (sample * rows + row * stride[0]) * columns;
                starts.extend((0..size[1]).map(|column| (first + column * stride[1]) * inputs));
            }
        }
        // A group's part of a window is a run for each pixel, so only windows of one row can have groups.
        assert!(groups == 1 || kernel[0] == 1);
        let (runs, run_stride) = if groups == 1 { (kernel[0], columns * inputs) } else { (kernel[1], inputs) };
        let fill = |out: &mut Unfilled| {
            for (group, packed) in packed.iter().enumerate() {
                let (windows, first) = (
                    Rows { values: &x.values()[group * inputs / groups..], starts: &starts, runs, run_stride },
                    group * outputs / groups,
                );
                let epilogue = Epilogue {
                    bias: Some(&self.bias[first..]),
                    residual: residual.map(|residual| &residual[first..]),
                    activation,
                };
                multiply(windows, packed, epilogue, &mut out[first..], outputs);
            }
        };
        // SAFETY: together, the groups' products have a row of `outputs` values for each pixel.
        unsafe { produce(shape, fill) }
    }
}

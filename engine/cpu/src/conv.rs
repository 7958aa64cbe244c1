//! Convolutions. With channels last, each row of a window is contiguous, so the product reads the
//! input in place and nothing is unfolded.

use pulp::Arch;
use regnal_models::{Activation, Dense, Geometry};

use crate::{
    map::{Map, View, produce},
    product::{Epilogue, Packed, Rows, multiply},
    winograd::Winograd,
};

pub struct Conv {
    geometry: Geometry,
    bias: Vec<f32>,
    method: Method,
}

enum Method {
    Direct(Packed),
    Winograd(Winograd),
}

impl Conv {
    pub fn new(arch: Arch, geometry: Geometry, Dense { weights, bias }: Dense) -> Self {
        let method = if Winograd::suits(&geometry) {
            Method::Winograd(Winograd::new(arch, &geometry, &weights))
        } else {
            let mut packed = Packed::zeros(arch, geometry.depth(), geometry.outputs);
            packed.set_columns(&weights, geometry.depth());
            Method::Direct(packed)
        };
        Self { geometry, bias, method }
    }

    pub fn apply(&self, x: View, residual: Option<&[f32]>, activation: Activation) -> Map {
        let Geometry { inputs, outputs, kernel, stride, padding } = self.geometry;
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
        let windows = Rows { values: x.values(), starts: &starts, runs: kernel[0], run_stride: columns * inputs };
        // SAFETY: the product has a row of `outputs` values for each pixel.
        unsafe { produce(shape, |out| multiply(windows, packed, epilogue, out, outputs)) }
    }
}

//! Between burn's tensors and the slices that kernels work on.

use burn_flex::{Flex, FlexTensor};
use burn_tensor::{Tensor, TensorData, TensorPrimitive};

use crate::simd::{Unfilled, filled};

pub type Map = Tensor<Flex, 4>;

/// A map's values in order, shared with the tensor where they already are.
pub struct View {
    tensor: FlexTensor,
    pub shape: [usize; 4],
}

impl View {
    pub fn of(map: &Map) -> Self {
        Self { tensor: map.clone().into_primitive().tensor().to_contiguous(), shape: map.dims() }
    }

    pub fn values(&self) -> &[f32] {
        self.tensor.storage()
    }

    /// A copy in a frame of zeros, `margin` wide at the top and left, that brings it to `size`.
    pub fn framed(&self, margin: usize, size: [usize; 2]) -> Self {
        let [samples, rows, columns, channels] = self.shape;
        let mut values = Vec::with_capacity(samples * size[0] * size[1] * channels);
        for (index, row) in self.values().chunks_exact(columns * channels).enumerate() {
            values.resize(((index / rows * size[0] + index % rows + margin) * size[1] + margin) * channels, 0.0);
            values.extend_from_slice(row);
        }
        let shape = [samples, size[0], size[1], channels];
        values.resize(shape.iter().product(), 0.0);
        Self::of(&from_values(values, shape))
    }
}

pub fn from_values(values: Vec<f32>, shape: [usize; 4]) -> Map {
    Tensor::from_primitive(TensorPrimitive::Float(FlexTensor::from_data(TensorData::new(values, shape))))
}

/// # Safety
/// `fill` must write every element.
pub unsafe fn produce(shape: [usize; 4], fill: impl FnOnce(&mut Unfilled)) -> Map {
    // SAFETY: the caller's promise.
    from_values(unsafe { filled(shape.iter().product(), fill) }, shape)
}

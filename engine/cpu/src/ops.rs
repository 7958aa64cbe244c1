//! Which kernel serves each operation.

use std::ops::Range;

use burn_flex::{Flex, FlexDevice};
use pulp::Arch;
use regnal_models::{Activation, Bias, Filter, Gather, Input, Norm, Ops, Pixels, Plain, Result};

use crate::{
    attention::{self, attention},
    conv::Conv,
    depthwise::Depthwise,
    map::{Map, View, from_values},
    pointwise,
};

/// For the operations that no profile shows.
const PLAIN: Plain<Flex> = Plain(FlexDevice);

#[derive(Clone, Copy, Debug)]
pub struct Kernels(pub(crate) Arch);

impl Kernels {
    /// For the best instruction set that this CPU has.
    pub fn best() -> Self {
        Self(Arch::new())
    }

    /// For each instruction set that this CPU has, so that tests reach the ones it would not choose.
    pub fn all() -> Vec<Self> {
        #[cfg(target_arch = "x86_64")]
        let older = pulp::x86::V3::try_new().map(Arch::V3);
        #[cfg(not(target_arch = "x86_64"))]
        let older = None;
        [Arch::new(), Arch::Scalar].into_iter().chain(older).map(Self).collect()
    }
}

impl Ops for Kernels {
    type Map = Map;
    type Conv = Conv;
    type Depthwise = Depthwise;
    type Vector = Map;
    type Order = Gather;

    fn prepare_conv(&self, filter: &Filter) -> Result<Conv> {
        Ok(Conv::new(self.0, filter.geometry, filter.read()?))
    }

    fn prepare_depthwise(&self, filter: &Filter) -> Result<Depthwise> {
        filter.read().map(Depthwise::new)
    }

    fn prepare_vector(&self, values: Vec<f32>, channels: usize) -> Result<Map> {
        PLAIN.prepare_vector(values, channels)
    }

    fn prepare_gather(&self, gather: Gather) -> Result<Gather> {
        Ok(gather)
    }

    fn input(&self, samples: &[Pixels], input: &Input, frames: Range<usize>) -> Result<Map> {
        Ok(if input.form.is_sound() {
            pointwise::sound(samples, input)
        } else {
            pointwise::pictures(self.0, samples, input, frames)
        })
    }

    fn conv(&self, x: &Map, conv: &Conv, residual: Option<&Map>, activation: Activation) -> Result<Map> {
        Ok(conv.apply(View::of(x), residual.map(View::of).as_ref().map(View::values), activation))
    }

    fn depthwise(&self, x: &Map, filter: &Depthwise) -> Result<Map> {
        Ok(filter.apply(self.0, &View::of(x)))
    }

    fn layer_norm(&self, x: &Map, norm: &Norm<Self>) -> Result<Map> {
        Ok(pointwise::layer_norm(self.0, &View::of(x), norm))
    }

    fn time_norm(&self, x: Map, norm: &Norm<Self>) -> Result<Map> {
        Ok(pointwise::time_norm(self.0, &View::of(&x), norm))
    }

    fn blend(&self, [(a, first), (b, second)]: [(&Map, f32); 2]) -> Result<Map> {
        let (a, b) = (View::of(a), View::of(b));
        Ok(from_values(a.values().iter().zip(b.values()).map(|(a, b)| first * a + second * b).collect(), a.shape))
    }

    fn gather(&self, x: &Map, order: &Gather) -> Result<Map> {
        Ok(pointwise::gather(&View::of(x), order))
    }

    fn max_pool(&self, x: &Map) -> Result<Map> {
        Ok(pointwise::max_pool(self.0, &View::of(x)))
    }

    fn mean(&self, x: &Map, pixels: Range<usize>) -> Result<Map> {
        Ok(pointwise::mean(self.0, &View::of(x), pixels))
    }

    fn tokens(&self, x: &Map, table: &Map, tokens: usize, lead: usize) -> Result<Map> {
        PLAIN.tokens(x, table, tokens, lead)
    }

    fn attention(&self, qkv: &Map, heads: usize, queries: usize, bias: Option<Bias<Self>>) -> Result<Map> {
        let bias = bias.map(|Bias { table, tables, gates }| attention::Bias {
            table: View::of(table),
            tables,
            gates: gates.map(|(logits, constants)| [logits, constants].map(View::of)),
        });
        Ok(attention(self.0, &View::of(qkv), heads, queries, bias))
    }

    fn read(&self, x: Map) -> Result<Vec<f32>> {
        PLAIN.read(x)
    }
}

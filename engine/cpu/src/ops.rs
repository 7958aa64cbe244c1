//! Which kernel serves each operation.

use burn_flex::{Flex, FlexDevice};
use pulp::Arch;
use regnal_models::{Activation, Filter, Input, Norm, Ops, Pixels, Plain, Result};

use crate::{
    attention::attention,
    conv::Conv,
    depthwise::Depthwise,
    map::{Map, View},
    pointwise,
};

/// For the operations that no profile shows.
const PLAIN: Plain<Flex> = Plain(FlexDevice);

#[derive(Clone, Copy, Debug)]
pub struct Kernels(pub(crate) Arch);

impl Kernels {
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

    fn prepare_conv(&self, filter: &Filter) -> Result<Conv> {
        Ok(Conv::new(self.0, filter.geometry, filter.read()?))
    }

    fn prepare_depthwise(&self, filter: &Filter) -> Result<Depthwise> {
        filter.read().map(Depthwise::new)
    }

    fn prepare_vector(&self, values: Vec<f32>, channels: usize) -> Result<Map> {
        PLAIN.prepare_vector(values, channels)
    }

    fn input(&self, samples: &[Pixels], input: &Input) -> Result<Map> {
        Ok(pointwise::input(self.0, samples, input))
    }

    fn conv(&self, x: &Map, conv: &Conv, residual: Option<&Map>, activation: Activation) -> Result<Map> {
        Ok(conv.apply(View::of(x), residual.map(View::of).as_ref().map(View::values), activation))
    }

    fn depthwise(&self, x: &Map, filter: &Depthwise) -> Result<Map> {
        Ok(filter.apply(self.0, &View::of(x)))
    }

    fn layer_norm(&self, x: &Map, norm: &Norm<Self>) -> Result<Map> {
        Ok(pointwise::layer_norm(
            self.0,
            &View::of(x),
            View::of(&norm.scale).values(),
            View::of(&norm.shift).values(),
            norm.epsilon,
        ))
    }

    fn max_pool(&self, x: &Map) -> Result<Map> {
        Ok(pointwise::max_pool(self.0, &View::of(x)))
    }

    fn mean(&self, x: &Map) -> Result<Map> {
        PLAIN.mean(x)
    }

    fn tokens(&self, x: &Map, table: &Map) -> Result<Map> {
        PLAIN.tokens(x, table)
    }

    fn first_token(&self, x: &Map) -> Result<Map> {
        PLAIN.first_token(x)
    }

    fn attention(&self, qkv: &Map, heads: usize, queries: usize) -> Result<Map> {
        Ok(attention(self.0, &View::of(qkv), heads, queries))
    }

    fn read(&self, x: Map) -> Result<Vec<f32>> {
        PLAIN.read(x)
    }
}

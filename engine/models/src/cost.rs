//! Running a model on shapes alone, to learn what one sample costs before anything is allocated.

use std::cell::RefCell;

use crate::{Activation, Filter, Geometry, Input, Norm, Ops, Pixels, Result, require};

/// 1 GiB in fp32. ViT-L at 1,024 pixels needs a sixteenth of it.
const MAX_ACTIVATION: usize = 1 << 28;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cost {
    /// Floating-point operations for one sample, by the direct method.
    pub flops: f64,
    /// Values in one sample's largest activation.
    pub peak: usize,
    pub filters: Vec<Geometry>,
}

impl Cost {
    pub fn weights(&self) -> usize {
        self.filters.iter().map(Geometry::weights).sum()
    }
}

#[derive(Default)]
pub(crate) struct Meter {
    reads_weights: bool,
    cost: RefCell<Cost>,
}

impl Meter {
    pub fn reading() -> Self {
        Self { reads_weights: true, ..Self::default() }
    }

    pub fn cost(self) -> Cost {
        self.cost.into_inner()
    }

    /// Counts an activation, each of whose values takes `products` multiplications.
    fn produce(&self, shape: [usize; 3], products: usize) -> Result<[usize; 3]> {
        let values = shape.into_iter().fold(1, usize::saturating_mul);
        require!(values > 0, "the input is too small for this architecture; raise `preprocessing.resize`");
        require!(
            values <= MAX_ACTIVATION,
            "one sample needs an activation of {values} values, and the limit is {MAX_ACTIVATION}"
        );
        let mut cost = self.cost.borrow_mut();
        cost.flops += 2.0 * values as f64 * products as f64;
        cost.peak = cost.peak.max(values);
        Ok(shape)
    }
}

impl Ops for Meter {
    type Map = [usize; 3];
    type Conv = Geometry;
    type Depthwise = Geometry;
    type Vector = ();

    fn prepare_conv(&self, filter: &Filter) -> Result<Geometry> {
        if self.reads_weights {
            filter.read()?;
        }
        self.cost.borrow_mut().filters.push(filter.geometry);
        Ok(filter.geometry)
    }

    fn prepare_depthwise(&self, filter: &Filter) -> Result<Geometry> {
        self.prepare_conv(filter)
    }

    fn prepare_vector(&self, _: Vec<f32>, _: usize) -> Result<()> {
        Ok(())
    }

    fn input(&self, _: &[Pixels], input: &Input) -> Result<[usize; 3]> {
        self.produce([input.size[0], input.size[1], 3], 0)
    }

    fn conv(
        &self,
        &[rows, columns, _]: &[usize; 3],
        conv: &Geometry,
        _: Option<&[usize; 3]>,
        _: Activation,
    ) -> Result<[usize; 3]> {
        let [rows, columns] = conv.output_size([rows, columns]);
        self.produce([rows, columns, conv.outputs], conv.depth())
    }

    fn depthwise(&self, x: &[usize; 3], filter: &Geometry) -> Result<[usize; 3]> {
        self.produce(*x, filter.depth())
    }

    fn layer_norm(&self, x: &[usize; 3], _: &Norm<Self>) -> Result<[usize; 3]> {
        Ok(*x)
    }

    fn max_pool(&self, &[rows, columns, channels]: &[usize; 3]) -> Result<[usize; 3]> {
        Ok([rows.div_ceil(2), columns.div_ceil(2), channels])
    }

    fn mean(&self, &[.., channels]: &[usize; 3]) -> Result<[usize; 3]> {
        Ok([1, 1, channels])
    }

    fn tokens(&self, &[rows, columns, channels]: &[usize; 3], _: &()) -> Result<[usize; 3]> {
        self.produce([1, 1 + rows * columns, channels], 0)
    }

    fn first_token(&self, x: &[usize; 3]) -> Result<[usize; 3]> {
        self.mean(x)
    }

    fn attention(&self, &[_, tokens, channels]: &[usize; 3], _: usize, queries: usize) -> Result<[usize; 3]> {
        require!(
            tokens * tokens <= MAX_ACTIVATION * 2,
            "attention over {tokens} tokens is past the limit; use larger patches"
        );
        self.produce([1, queries, channels / 3], 2 * tokens)
    }

    fn read(&self, _: [usize; 3]) -> Result<Vec<f32>> {
        Ok(Vec::new())
    }
}

//! Running a model on shapes alone, to learn what one sample costs before anything is allocated.

use std::{cell::RefCell, ops::Range};

use crate::{Activation, Bias, Dense, Filter, Gather, Geometry, Input, Norm, Ops, Pixels, Result, require};

/// 1 GiB in fp32. ViT-L at 1,024 pixels needs a sixteenth of it.
const MAX_ACTIVATION: usize = 1 << 28;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cost {
    /// Floating-point operations for one sample, by the direct method.
    pub flops: f64,
    /// Values in one sample's largest activation.
    pub peak: usize,
    pub filters: Vec<Geometry>,
    /// The logits that it gives.
    pub classes: usize,
}

impl Cost {
    pub fn weights(&self) -> usize {
        self.filters.iter().map(Geometry::weights).sum()
    }
}

type Shape = [usize; 4];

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
    fn produce(&self, shape: Shape, products: usize) -> Result<Shape> {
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
    type Map = Shape;
    type Conv = Geometry;
    type Depthwise = Geometry;
    type Vector = ();
    type Order = Gather;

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

    fn prepare_gather(&self, gather: Gather) -> Result<Gather> {
        Ok(gather)
    }

    fn prepare_dense(&self, filter: &Filter) -> Result<Dense> {
        self.prepare_conv(filter).map(|_| Dense::default())
    }

    fn input(&self, _: &[Pixels], input: &Input, frames: Range<usize>) -> Result<Shape> {
        let [rows, columns] = input.form.size();
        self.produce([frames.len(), rows, columns, input.channels], 0)
    }

    fn conv(
        &self,
        &[samples, rows, columns, _]: &Shape,
        conv: &Geometry,
        _: Option<&Shape>,
        _: Activation,
    ) -> Result<Shape> {
        let [rows, columns] = conv.output_size([rows, columns]);
        self.produce([samples, rows, columns, conv.outputs], conv.depth())
    }

    fn depthwise(&self, x: &Shape, filter: &Geometry) -> Result<Shape> {
        self.produce(*x, filter.depth())
    }

    fn layer_norm(&self, x: &Shape, _: &Norm<Self>) -> Result<Shape> {
        Ok(*x)
    }

    fn time_norm(&self, x: Shape, _: &Norm<Self>) -> Result<Shape> {
        Ok(x)
    }

    fn blend(&self, [(x, _), _]: [(&Shape, f32); 2]) -> Result<Shape> {
        Ok(*x)
    }

    fn gather(&self, x: &Shape, order: &Gather) -> Result<Shape> {
        self.produce(order.shape(*x), 0)
    }

    fn max_pool(&self, &[samples, rows, columns, channels]: &Shape) -> Result<Shape> {
        Ok([samples, rows.div_ceil(2), columns.div_ceil(2), channels])
    }

    fn mean(&self, &[samples, .., channels]: &Shape, _: Range<usize>) -> Result<Shape> {
        Ok([samples, 1, 1, channels])
    }

    fn tokens(&self, &[.., channels]: &Shape, _: &(), tokens: usize, _: usize) -> Result<Shape> {
        self.produce([1, 1, tokens, channels], 0)
    }

    fn attention(
        &self,
        &[samples, _, tokens, channels]: &Shape,
        _: usize,
        queries: usize,
        _: Option<Bias<Self>>,
    ) -> Result<Shape> {
        require!(
            tokens * tokens <= MAX_ACTIVATION * 2,
            "attention over {tokens} tokens is past the limit; use larger patches"
        );
        self.produce([samples, 1, queries, channels / 3], 2 * tokens)
    }

    fn read(&self, _: Shape) -> Result<Vec<f32>> {
        Ok(Vec::new())
    }
}

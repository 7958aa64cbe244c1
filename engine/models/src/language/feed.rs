//! The half of a layer that works on each token by itself: an MLP, or a mixture of them.

use super::{
    Loader, Slab, TextOps,
    config::{ExpertsShape, LayerShape},
    mixers::sigmoid,
    source::{Norm, Source},
};
use crate::{Activation, Result};

type Mlp<L> = [<L as Loader>::Matrix; 3];

pub(super) struct Feed<L: Loader> {
    before: Norm<L>,
    body: Body<L>,
    /// Gemma norms the result too.
    after: Option<Norm<L>>,
    activation: Activation,
}

enum Body<L: Loader> {
    Dense(Mlp<L>),
    /// Qwen's. Every token also goes to the shared expert, weighed by its gate.
    Routed {
        experts: Experts<L>,
        shared: Option<(Mlp<L>, L::Matrix)>,
    },
    /// Gemma 4's, in which a dense MLP and the experts each have their norms.
    Beside {
        dense: Mlp<L>,
        after_dense: Norm<L>,
        experts: Experts<L>,
        before_router: Norm<L>,
        around_experts: [Norm<L>; 2],
    },
}

struct Experts<L: Loader> {
    shape: ExpertsShape,
    router: L::Matrix,
    /// Each with a factor on its output.
    all: Vec<(Mlp<L>, f32)>,
    width: usize,
}

fn mlp<L: Loader>(source: &Source<L>, name: &str, inner: usize) -> Result<Mlp<L>> {
    source.mlp(name, [inner, source.config.width], source.config.has_mlp_bias)
}

impl<L: Loader> Experts<L> {
    /// They are stored either stacked, or one by one.
    fn load(
        source: &Source<L>,
        name: &str,
        router: &str,
        shape: ExpertsShape,
        factors: Option<Vec<f32>>,
    ) -> Result<Self> {
        let (width, ExpertsShape { count, inner, .. }) = (source.config.width, shape);
        let (widening, narrowing) = (format!("{name}.gate_up_proj"), format!("{name}.down_proj"));
        let expert = |index: usize| {
            if !source.has(&widening) {
                return mlp(source, &format!("{name}.{index}"), inner);
            }
            let (widening, narrowing) = (
                source.tensor(&widening, &[count, 2 * inner, width])?,
                source.tensor(&narrowing, &[count, width, inner])?,
            );
            let matrix = |tensor, block: usize, rows: usize| {
                source
                    .loader
                    .matrix(&Slab { tensor, rows: std::iter::once(block * rows..(block + 1) * rows).collect() }, None)
            };
            Ok([
                matrix(widening, 2 * index, inner)?,
                matrix(widening, 2 * index + 1, inner)?,
                matrix(narrowing, index, width)?,
            ])
        };
        let router = source.linear(router, [count, width], false)?;
        let all = (0..count).map(|index| Ok((expert(index)?, factors.as_ref().map_or(1.0, |factors| factors[index]))));
        Ok(Self { shape, router, all: all.collect::<Result<_>>()?, width })
    }
}

impl<O: TextOps> Experts<O> {
    /// The router reads `routed`, and the experts `x`.
    fn apply(&self, ops: &O, routed: &O::Rows, x: &O::Rows, activation: Activation) -> Result<O::Rows> {
        let ExpertsShape { count, chosen, is_normalised, .. } = self.shape;
        let (logits, mut order) = (ops.read(&ops.linear(routed, &self.router, None))?, Vec::from_iter(0..count));
        let mut routes = vec![(Vec::new(), Vec::new()); count];
        for (row, logits) in logits.chunks_exact(count).enumerate() {
            order.select_nth_unstable_by(chosen - 1, |a, b| logits[*b].total_cmp(&logits[*a]).then(a.cmp(b)));
            order[..chosen].sort_unstable();
            let largest = logits.iter().copied().fold(f32::MIN, f32::max);
            let power = |expert: usize| (logits[expert] - largest).exp();
            let sum: f32 = if is_normalised {
                order[..chosen].iter().copied().map(power).sum()
            } else {
                (0..count).map(power).sum()
            };
            for &expert in &order[..chosen] {
                routes[expert].0.push(row);
                routes[expert].1.push(power(expert) / sum * self.all[expert].1);
            }
        }
        let mut sum = ops.rows(vec![0.0; logits.len() / count * self.width], self.width)?;
        for ((rows, weights), (expert, _)) in routes.iter().zip(&self.all).filter(|((rows, _), _)| !rows.is_empty()) {
            sum = ops.add_to_rows(sum, &ops.mlp(&ops.select(x, rows), expert, activation, None), rows, weights);
        }
        Ok(sum)
    }
}

impl<L: Loader> Feed<L> {
    pub fn load(source: &Source<L>, layer: &str, &LayerShape { inner, experts, .. }: &LayerShape) -> Result<Self> {
        let (config, name) = (source.config, |part| format!("{layer}.{part}"));
        let (is_gemma, width) = (config.family.is_gemma(), config.width);
        let norm = |part| source.norm(&name(part), width);
        let body = match experts {
            None => Body::Dense(mlp(source, &name("mlp"), inner)?),
            Some(shape) if is_gemma => {
                let factors = source.values(&name("router.per_expert_scale"), &[shape.count])?;
                let scale = source
                    .values(&name("router.scale"), &[width])?
                    .into_iter()
                    .map(|scale| scale / (width as f32).sqrt());
                Body::Beside {
                    dense: mlp(source, &name("mlp"), inner)?,
                    after_dense: norm("post_feedforward_layernorm_1")?,
                    experts: Experts::load(source, &name("experts"), &name("router.proj"), shape, Some(factors))?,
                    before_router: source.norm_of(scale.collect(), config.epsilon)?,
                    around_experts: [norm("pre_feedforward_layernorm_2")?, norm("post_feedforward_layernorm_2")?],
                }
            }
            Some(shape) => {
                let shared = || {
                    Ok((
                        mlp(source, &name("mlp.shared_expert"), inner)?,
                        source.linear(&name("mlp.shared_expert_gate"), [1, width], false)?,
                    ))
                };
                let experts = Experts::load(source, &name("mlp.experts"), &name("mlp.gate"), shape, None)?;
                Body::Routed { experts, shared: (inner > 0).then(shared).transpose()? }
            }
        };
        Ok(Self {
            before: norm(if is_gemma { "pre_feedforward_layernorm" } else { "post_attention_layernorm" })?,
            body,
            after: is_gemma.then(|| norm("post_feedforward_layernorm")).transpose()?,
            activation: config.activation,
        })
    }
}

impl<O: TextOps> Feed<O> {
    /// With its residual.
    pub fn apply(&self, ops: &O, x: O::Rows) -> Result<O::Rows> {
        let (input, activation) = (self.before.apply(ops, &x), self.activation);
        let change = match &self.body {
            Body::Dense(mlp) if self.after.is_none() => return Ok(ops.mlp(&input, mlp, activation, Some(&x))),
            Body::Dense(mlp) => ops.mlp(&input, mlp, activation, None),
            Body::Routed { experts, shared: None } => experts.apply(ops, &input, &input, activation)?,
            Body::Routed { experts, shared: Some((mlp, gate)) } => {
                let weights: Vec<_> = ops.read(&ops.linear(&input, gate, None))?.into_iter().map(sigmoid).collect();
                let (routed, shared) =
                    (experts.apply(ops, &input, &input, activation)?, ops.mlp(&input, mlp, activation, None));
                ops.add_to_rows(routed, &shared, &Vec::from_iter(0..weights.len()), &weights)
            }
            Body::Beside { dense, after_dense, experts, before_router, around_experts: [before, after] } => {
                let routed = experts.apply(ops, &before_router.apply(ops, &x), &before.apply(ops, &x), activation)?;
                ops.add(
                    after_dense.apply(ops, &ops.mlp(&input, dense, activation, None)),
                    Some(&after.apply(ops, &routed)),
                    1.0,
                )
            }
        };
        Ok(ops.add(x, Some(&super::mixers::normed(ops, change, &self.after)), 1.0))
    }
}

//! The half of a layer in which tokens see one another: attention, or the gated delta rule.

use std::{iter::once, rc::Rc};

use super::{
    Attending, Batch, Family, Gate, Loader, TextOps,
    config::{AttentionShape, DeltaShape},
    source::{Norm, Source},
};
use crate::{Activation, Result};

/// That of the delta rule's queries and keys, whatever the model's own is.
const L2_EPSILON: f32 = 1e-6;

pub(super) struct Attention<L: Loader> {
    pub shape: AttentionShape,
    query: L::Matrix,
    query_norm: Option<Norm<L>>,
    gate: Option<L::Matrix>,
    /// `None` if it borrows another layer's keys and values.
    own: Option<KeysAndValues<L>>,
    pub out: L::Matrix,
}

struct KeysAndValues<L: Loader> {
    key: L::Matrix,
    key_norm: Option<Norm<L>>,
    value: Option<L::Matrix>,
    value_norm: Option<Norm<L>>,
}

/// A layer's keys and values, for every row.
pub(super) type Memory<O> = Rc<[<O as Loader>::Rows; 2]>;

impl<L: Loader> Attention<L> {
    pub fn load(source: &Source<L>, layer: &str, shape: AttentionShape) -> Result<Self> {
        let (config, AttentionShape { heads, head_width, .. }) = (source.config, shape);
        let (family, has_bias, name) =
            (config.family, config.has_attention_bias, |part| format!("{layer}.self_attn.{part}"));
        let norm = |part| {
            (!matches!(family, Family::Llama | Family::Qwen2)).then(|| source.norm(&name(part), head_width)).transpose()
        };
        // In Qwen 3.5, each head's queries are followed by its gate.
        let parts = 1 + usize::from(family.is_qwen35());
        let of_queries = |part: usize| {
            let rows =
                (0..heads.many).map(|head| (head * parts + part) * head_width).map(|first| first..first + head_width);
            source.part_of(&name("q_proj"), [parts * heads.many * head_width, config.width], has_bias, rows)
        };
        let projection = |part| source.linear(&name(part), [heads.keys * head_width, config.width], has_bias);
        let own = || -> Result<_> {
            Ok(KeysAndValues {
                key: projection("k_proj")?,
                key_norm: norm("k_norm")?,
                value: (!shape.has_keys_as_values).then(|| projection("v_proj")).transpose()?,
                value_norm: family
                    .is_gemma4()
                    .then(|| source.norm_of(vec![1.0; head_width], config.epsilon))
                    .transpose()?,
            })
        };
        Ok(Self {
            shape,
            query: of_queries(0)?,
            query_norm: norm("q_norm")?,
            gate: (parts > 1).then(|| of_queries(1)).transpose()?,
            own: shape.borrows.is_none().then(own).transpose()?,
            out: source.linear(
                &name("o_proj"),
                [config.width, heads.many * head_width],
                has_bias && family != Family::Qwen2,
            )?,
        })
    }
}

pub(super) fn normed<O: TextOps>(ops: &O, x: O::Rows, norm: &Option<Norm<O>>) -> O::Rows {
    norm.as_ref().map(|norm| norm.apply(ops, &x)).unwrap_or(x)
}

impl<O: TextOps> Attention<O> {
    pub fn remember(&self, ops: &O, x: &O::Rows, angles: &O::Rows) -> Option<Memory<O>> {
        let own = self.own.as_ref()?;
        let keys = ops.linear(x, &own.key, None);
        let values = match (&own.value, &own.value_norm) {
            (None, Some(norm)) => norm.apply(ops, &keys),
            (value, norm) => normed(ops, ops.linear(x, value.as_ref().unwrap_or(&own.key), None), norm),
        };
        Some(Rc::new([ops.rotate(normed(ops, keys, &own.key_norm), self.shape.heads.keys, angles), values]))
    }

    pub fn ask(&self, ops: &O, x: &O::Rows, angles: &O::Rows) -> O::Rows {
        ops.rotate(normed(ops, ops.linear(x, &self.query, None), &self.query_norm), self.shape.heads.many, angles)
    }

    /// Before [`Self::out`]. `x` and `angles` are of the rows that ask.
    pub fn attend(
        &self,
        ops: &O,
        [x, angles]: [&O::Rows; 2],
        memory: &Memory<O>,
        batch: &Batch,
        [is_causal, is_last_only]: [bool; 2],
    ) -> O::Rows {
        let AttentionShape { heads, scale, window, .. } = self.shape;
        let queries = self.ask(ops, x, angles);
        let mixed = ops.attention(
            &queries,
            &memory[0],
            &memory[1],
            batch,
            Attending { heads, scale, window, is_causal, is_last_only },
        );
        self.gate.iter().fold(mixed, |mixed, gate| ops.gate(mixed, &ops.linear(x, gate, None), Gate::Sigmoid))
    }
}

pub(super) struct Delta<L: Loader> {
    shape: DeltaShape,
    /// Each with its filter over tokens: the queries, the keys and the values.
    inputs: Vec<(L::Matrix, L::Rows)>,
    query_norm: Norm<L>,
    key_norm: Norm<L>,
    gate: L::Matrix,
    rate: L::Matrix,
    step: L::Matrix,
    /// For each head: what is added to its step, and how fast it forgets.
    forgetting: Vec<(f32, f32)>,
    norm: Norm<L>,
    activation: Activation,
    pub out: L::Matrix,
}

impl<L: Loader> Delta<L> {
    pub fn load(source: &Source<L>, layer: &str, shape: DeltaShape) -> Result<Self> {
        let (config, DeltaShape { heads, key_width, value_width, taps }) = (source.config, shape);
        let (keys, values, name) =
            (heads.keys * key_width, heads.many * value_width, |part| format!("{layer}.linear_attn.{part}"));
        let filters = source.values(&name("conv1d.weight"), &[2 * keys + values, 1, taps])?;
        let input = |rows: std::ops::Range<usize>| {
            let by_tap = (0..taps)
                .flat_map(|tap| rows.clone().map(move |channel| channel * taps + tap))
                .map(|index| filters[index]);
            let filter = source.loader.rows(by_tap.collect(), rows.len())?;
            Ok((source.part_of(&name("in_proj_qkv"), [2 * keys + values, config.width], false, once(rows))?, filter))
        };
        // A norm by length is a norm by root mean square, scaled.
        let unit =
            |power: f32| source.norm_of(vec![(key_width as f32).powf(power); key_width], L2_EPSILON / key_width as f32);
        let speeds = source.values(&name("A_log"), &[heads.many])?.into_iter().map(f32::exp);
        Ok(Self {
            shape,
            inputs: [0..keys, keys..2 * keys, 2 * keys..2 * keys + values]
                .into_iter()
                .map(input)
                .collect::<Result<_>>()?,
            query_norm: unit(-1.0)?,
            key_norm: unit(-0.5)?,
            gate: source.linear(&name("in_proj_z"), [values, config.width], false)?,
            rate: source.linear(&name("in_proj_b"), [heads.many, config.width], false)?,
            step: source.linear(&name("in_proj_a"), [heads.many, config.width], false)?,
            forgetting: source.values(&name("dt_bias"), &[heads.many])?.into_iter().zip(speeds).collect(),
            norm: source.norm_of(source.values(&name("norm.weight"), &[value_width])?, config.epsilon)?,
            activation: config.activation,
            out: source.linear(&name("out_proj"), [config.width, values], false)?,
        })
    }
}

pub(super) fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

impl<O: TextOps> Delta<O> {
    /// Before [`Self::out`].
    pub fn mix(&self, ops: &O, x: &O::Rows, batch: &Batch) -> Result<O::Rows> {
        let heads = self.shape.heads;
        let input = |index: usize| {
            ops.causal_conv(&ops.linear(x, &self.inputs[index].0, None), &self.inputs[index].1, batch, self.activation)
        };
        let (queries, keys, values) =
            (self.query_norm.apply(ops, &input(0)), self.key_norm.apply(ops, &input(1)), input(2));
        let softplus = |x: f32| x.max(0.0) + (-x.abs()).exp().ln_1p();
        let steps = ops.read(&ops.linear(x, &self.step, None))?.into_iter().zip(self.forgetting.iter().cycle());
        let decays =
            ops.rows(steps.map(|(step, (bias, speed))| -speed * softplus(step + bias)).collect(), heads.many)?;
        let rates =
            ops.rows(ops.read(&ops.linear(x, &self.rate, None))?.into_iter().map(sigmoid).collect(), heads.many)?;
        let mixed = self.norm.apply(ops, &ops.delta_rule([&queries, &keys, &values, &decays, &rates], heads, batch));
        Ok(ops.gate(mixed, &ops.linear(x, &self.gate, None), Gate::Activation(Activation::Silu)))
    }
}

//! The stack of layers, from tokens to the logits of a few of them.

use std::{collections::BTreeMap, f32::consts::FRAC_1_SQRT_2, iter::once, ops::Range};

use super::{
    Batch, Blueprint, Config, Gate, Loader, TextOps,
    config::MixerShape,
    feed::Feed,
    mixers::{Attention, Delta, Memory},
    source::{Norm, Source, readable},
};
use crate::{Result, Tensor, require};

/// What makes logits of the last position.
#[derive(Clone, Debug)]
pub enum Head {
    /// The model's own head, for these tokens alone.
    Tokens(Vec<u32>),
    /// The first rows of a tensor. It was trained with attention in both directions.
    Readout { tensor: String, rows: usize },
}

pub struct Decoder<L: Loader> {
    config: Config,
    /// Embeddings stay on disk, since a prompt needs few of their rows.
    embedding: Tensor,
    layer_embedding: Option<(Tensor, Norm<L>)>,
    layers: Vec<Layer<L>>,
    norm: Norm<L>,
    head: Vec<Vec<f32>>,
    is_causal: bool,
    pub(super) unused: Vec<String>,
}

pub(super) struct Layer<L: Loader> {
    before: Norm<L>,
    mixer: Mixer<L>,
    /// Gemma norms the mixer's result too.
    after: Option<Norm<L>>,
    feed: Feed<L>,
    input: Option<LayerInput<L>>,
    scalar: f32,
    /// Whether a later layer uses its keys and values.
    lends: bool,
}

enum Mixer<L: Loader> {
    Attention(Attention<L>),
    Delta(Delta<L>),
}

/// How Gemma 4 takes in a layer's own embedding of each token.
struct LayerInput<L: Loader> {
    channels: Range<usize>,
    projection: L::Matrix,
    gate: L::Matrix,
    out: L::Matrix,
    norm: Norm<L>,
}

/// The rows that are still being computed: at first all, and in the end each prompt's last.
struct Stream<O: TextOps> {
    x: O::Rows,
    tokens: Vec<u32>,
    /// Only for layers with an input of their own.
    embedded: Option<O::Rows>,
    angles: Vec<O::Rows>,
    is_last_only: bool,
}

impl Head {
    /// Whether no token sees a later one, so that prompts can share a prefix.
    pub fn is_causal(&self) -> bool {
        matches!(self, Self::Tokens(_))
    }

    fn rows(&self, blueprint: &Blueprint, embedding: &Tensor) -> Result<Vec<Vec<f32>>> {
        let named = |name: &str| blueprint.shards.tensors.get(name);
        let (tensor, rows) = match self {
            Self::Readout { tensor, rows } => (readable(tensor, named(tensor))?, Vec::from_iter(0..*rows)),
            Self::Tokens(tokens) => {
                let own =
                    || readable("lm_head.weight", named("lm_head.weight").or(named("language_model.lm_head.weight")));
                (
                    if blueprint.config.is_tied { embedding } else { own()? },
                    tokens.iter().map(|token| *token as usize).collect(),
                )
            }
        };
        require!(
            matches!(tensor.shape[..], [count, width] if width == blueprint.config.width && rows.iter().all(|row| *row < count)),
            "the head has the shape {:?}, which does not fit config.json and the tokenizer",
            tensor.shape
        );
        rows.into_iter().map(|row| tensor.rows(row..row + 1)).collect()
    }
}

impl<L: Loader> Layer<L> {
    pub fn load(source: &Source<L>, index: usize) -> Result<Self> {
        let (config, layer) = (source.config, format!("layers.{index}"));
        let (shape, width, own, name) =
            (&config.layers[index], config.width, config.layer_input, |part| format!("{layer}.{part}"));
        let input = || {
            let (channels, all) = (index * own..(index + 1) * own, [config.layers.len() * own, width]);
            Ok(LayerInput {
                projection: source.part_of("per_layer_model_projection", all, false, once(channels.clone()))?,
                channels,
                gate: source.linear(&name("per_layer_input_gate"), [own, width], false)?,
                out: source.linear(&name("per_layer_projection"), [width, own], false)?,
                norm: source.norm(&name("post_per_layer_input_norm"), width)?,
            })
        };
        let mut borrowers = config.layers.iter().filter_map(|other| match other.mixer {
            MixerShape::Attention(other) if other.borrows == Some(index) => Some(other),
            _ => None,
        });
        let lends = borrowers.clone().next().is_some();
        Ok(Self {
            before: source.norm(&name("input_layernorm"), width)?,
            mixer: match shape.mixer {
                MixerShape::Attention(shape) => {
                    let fits = borrowers
                        .all(|other| (other.heads.keys, other.head_width) == (shape.heads.keys, shape.head_width));
                    require!(fits, "in config.json, the layers that share the keys of layer {index} have other heads");
                    Mixer::Attention(Attention::load(source, &layer, shape)?)
                }
                MixerShape::Delta(shape) => Mixer::Delta(Delta::load(source, &layer, shape)?),
            },
            after: config
                .family
                .is_gemma()
                .then(|| source.norm(&name("post_attention_layernorm"), width))
                .transpose()?,
            feed: Feed::load(source, &layer, shape)?,
            input: (own > 0).then(input).transpose()?,
            scalar: if config.family.is_gemma4() { source.values(&name("layer_scalar"), &[1])?[0] } else { 1.0 },
            lends,
        })
    }
}

impl<L: Loader> Decoder<L> {
    pub fn load(loader: &L, blueprint: &Blueprint) -> Result<Self> {
        let config = &blueprint.config;
        let source = Source::new(loader, config, &blueprint.shards);
        let embedding = source.tensor("embed_tokens.weight", &[0, config.width])?.clone();
        let layer_embedding = || {
            let table =
                source.tensor("embed_tokens_per_layer.weight", &[0, config.layers.len() * config.layer_input])?;
            Ok((table.clone(), source.norm("per_layer_projection_norm", config.layer_input)?))
        };
        Ok(Self {
            config: config.clone(),
            head: blueprint.head.rows(blueprint, &embedding)?,
            embedding,
            layer_embedding: (config.layer_input > 0).then(layer_embedding).transpose()?,
            layers: (0..config.layers.len()).map(|index| Layer::load(&source, index)).collect::<Result<_>>()?,
            norm: source.norm("norm", config.width)?,
            is_causal: blueprint.head.is_causal(),
            unused: source.unused(),
        })
    }
}

/// The layers of a model that generates are all plain attention.
impl<O: TextOps> Layer<O> {
    fn attention(&self) -> &Attention<O> {
        let Mixer::Attention(attention) = &self.mixer else {
            unreachable!("no family that generates has the delta rule")
        };
        attention
    }

    pub fn cache(&self, ops: &O, capacity: usize) -> O::Cache {
        ops.cache(self.attention().shape.heads, self.attention().shape.head_width, capacity)
    }

    /// Takes in the next rows of one sequence. With `only`, no other row is finished.
    pub fn extend(
        &self,
        ops: &O,
        x: O::Rows,
        angles: &O::Rows,
        cache: &mut O::Cache,
        only: Option<usize>,
    ) -> Result<O::Rows> {
        let (attention, input) = (self.attention(), self.before.apply(ops, &x));
        let memory = attention.remember(ops, &input, angles).expect("no family that generates borrows keys");
        let narrowed = only.map(|row| [&x, &input, angles].map(|all| ops.select(all, &[row])));
        let [x, input, angles] = narrowed.as_ref().map_or([&x, &input, angles], <[_; 3]>::each_ref);
        let mixed = ops.recall(cache, &attention.ask(ops, input, angles), &memory);
        self.feed.apply(ops, ops.linear(&mixed, &attention.out, Some(x)))
    }
}

fn look_up<O: TextOps>(
    ops: &O,
    table: &Tensor,
    tokens: &[u32],
    channels: Range<usize>,
    factor: f32,
) -> Result<O::Rows> {
    ops.rows(embed(table, tokens, channels.clone(), factor)?, channels.len())
}

pub(super) fn embed(table: &Tensor, tokens: &[u32], channels: Range<usize>, factor: f32) -> Result<Vec<f32>> {
    let (mut values, mut seen) = (Vec::with_capacity(tokens.len() * channels.len()), BTreeMap::new());
    for &token in tokens {
        // The message is public, so it must not say which token a private item has.
        require!((token as usize) < table.shape[0], "the tokenizer gives a token that the model has no embedding for");
        let (start, first) = (token as usize * table.columns(), *seen.entry(token).or_insert(values.len()));
        if first < values.len() {
            values.extend_from_within(first..first + channels.len());
        } else {
            values.extend(
                table.read(start + channels.start..start + channels.end)?.into_iter().map(|value| value * factor),
            );
        }
    }
    Ok(values)
}

impl<O: TextOps> Stream<O> {
    fn keep_last(&mut self, ops: &O, batch: &Batch) {
        let rows = batch.last_rows();
        for all in self.angles.iter_mut().chain(&mut self.embedded).chain([&mut self.x]) {
            *all = ops.select(all, &rows);
        }
        (self.tokens, self.is_last_only) = (rows.iter().map(|row| self.tokens[*row]).collect(), true);
    }
}

impl<O: TextOps> Decoder<O> {
    /// A row for each of the batch's prompts.
    pub fn logits(&self, ops: &O, batch: &Batch) -> Result<Vec<Vec<f32>>> {
        let (config, width) = (&self.config, self.config.width);
        let x = look_up(
            ops,
            &self.embedding,
            &batch.tokens,
            0..width,
            if config.family.is_gemma() { (width as f32).sqrt() } else { 1.0 },
        )?;
        let mut stream = Stream {
            embedded: (config.layer_input > 0).then(|| ops.select(&x, &Vec::from_iter(0..batch.tokens.len()))),
            x,
            tokens: batch.tokens.clone(),
            angles: config
                .ropes
                .iter()
                .map(|rope| ops.rows(rope.angles(&batch.positions), rope.channels()))
                .collect::<Result<_>>()?,
            is_last_only: false,
        };
        // Once the last keys and values have been made, nothing looks at any other position again.
        let borrows =
            |layer: &Layer<O>| matches!(&layer.mixer, Mixer::Attention(attention) if attention.shape.borrows.is_some());
        let (last_mixed, mut lent) = (self.layers.iter().rposition(|layer| !borrows(layer)), BTreeMap::new());
        for (index, layer) in self.layers.iter().enumerate() {
            let memory = self.mix(ops, layer, &mut stream, batch, &lent, Some(index) == last_mixed)?;
            lent.extend(memory.filter(|_| layer.lends).map(|memory| (index, memory)));
            stream.x = layer.feed.apply(ops, stream.x)?;
            let input = layer.input.as_ref().map(|input| self.layer_input(ops, input, &stream)).transpose()?;
            if input.is_some() || layer.scalar != 1.0 {
                stream.x = ops.add(stream.x, input.as_ref(), layer.scalar);
            }
        }
        let cap = |logit: f32| config.softcap.map_or(logit, |cap| cap * (logit / cap).tanh());
        let logit =
            |row: &Vec<f32>, last: &[f32]| cap(row.iter().zip(last).map(|(a, b)| f64::from(a * b)).sum::<f64>() as f32);
        let last = ops.read(&self.norm.apply(ops, &stream.x))?;
        Ok(last.chunks_exact(width).map(|last| self.head.iter().map(|row| logit(row, last)).collect()).collect())
    }

    fn mix(
        &self,
        ops: &O,
        layer: &Layer<O>,
        stream: &mut Stream<O>,
        batch: &Batch,
        lent: &BTreeMap<usize, Memory<O>>,
        narrows: bool,
    ) -> Result<Option<Memory<O>>> {
        let input = layer.before.apply(ops, &stream.x);
        let narrow = |x: O::Rows, stream: &mut Stream<O>| {
            narrows.then(|| stream.keep_last(ops, batch)).map(|()| ops.select(&x, &batch.last_rows())).unwrap_or(x)
        };
        let (mixed, out, memory) = match &layer.mixer {
            Mixer::Delta(delta) => (narrow(delta.mix(ops, &input, batch)?, stream), &delta.out, None),
            Mixer::Attention(attention) => {
                let own = attention.remember(ops, &input, &stream.angles[attention.shape.rope]);
                let memory = own
                    .or_else(|| lent.get(&attention.shape.borrows?).cloned())
                    .expect("a lender comes before its borrowers");
                let input = narrow(input, stream);
                let asking = [&input, &stream.angles[attention.shape.rope]];
                (
                    attention.attend(ops, asking, &memory, batch, [self.is_causal, stream.is_last_only]),
                    &attention.out,
                    Some(memory),
                )
            }
        };
        stream.x = match &layer.after {
            Some(norm) => ops.add(norm.apply(ops, &ops.linear(&mixed, out, None)), Some(&stream.x), 1.0),
            None => ops.linear(&mixed, out, Some(&stream.x)),
        };
        Ok(memory)
    }

    fn layer_input(&self, ops: &O, input: &LayerInput<O>, stream: &Stream<O>) -> Result<O::Rows> {
        let ((table, norm), embedded) =
            self.layer_embedding.as_ref().zip(stream.embedded.as_ref()).expect("both come with a layer's input");
        let own = look_up(ops, table, &stream.tokens, input.channels.clone(), (input.channels.len() as f32).sqrt())?;
        let projected =
            ops.add(ops.linear(embedded, &input.projection, None), None, (self.config.width as f32).sqrt().recip());
        let both = ops.add(own, Some(&norm.apply(ops, &projected)), FRAC_1_SQRT_2);
        let gated = ops.gate(both, &ops.linear(&stream.x, &input.gate, None), Gate::Activation(self.config.activation));
        Ok(input.norm.apply(ops, &ops.linear(&gated, &input.out, None)))
    }
}

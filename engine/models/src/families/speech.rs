//! Wav2Vec2, and WavLM, which adds a gated bias by distance to its attention.

use serde::Deserialize;

use super::{
    Loader, Outlet,
    block::{Block, Plan},
    loader::{EPSILON, check_table},
};
use crate::{AUDIO_SAMPLES, Activation, Bias, Dense, Fault, Filter, Gather, Geometry, Norm, Ops, Result, require};

#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
pub(super) struct Config {
    hidden_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    intermediate_size: usize,
    hidden_act: String,
    layer_norm_eps: f32,
    feat_extract_norm: Extent,
    feat_extract_activation: String,
    conv_dim: Vec<usize>,
    conv_stride: Vec<usize>,
    conv_kernel: Vec<usize>,
    conv_bias: bool,
    num_conv_pos_embeddings: usize,
    num_conv_pos_embedding_groups: usize,
    do_stable_layer_norm: bool,
    add_adapter: bool,
    adapter_attn_dim: Option<usize>,
    pub use_weighted_layer_sum: bool,
    pub classifier_proj_size: usize,
    // WavLM's.
    num_buckets: usize,
    max_bucket_distance: usize,
}

/// What the convolutions are normalised over.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Extent {
    /// Time, in the first alone.
    Group,
    /// Channels.
    Layer,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            hidden_size: 768,
            num_hidden_layers: 12,
            num_attention_heads: 12,
            intermediate_size: 3072,
            hidden_act: "gelu".into(),
            layer_norm_eps: 1e-5,
            feat_extract_norm: Extent::Group,
            feat_extract_activation: "gelu".into(),
            conv_dim: vec![512; 7],
            conv_stride: vec![5, 2, 2, 2, 2, 2, 2],
            conv_kernel: vec![10, 3, 3, 3, 3, 2, 2],
            conv_bias: false,
            num_conv_pos_embeddings: 128,
            num_conv_pos_embedding_groups: 16,
            do_stable_layer_norm: false,
            add_adapter: false,
            adapter_attn_dim: None,
            use_weighted_layer_sum: false,
            classifier_proj_size: 256,
            num_buckets: 320,
            max_bucket_distance: 800,
        }
    }
}

pub(super) struct Speech<O: Ops> {
    convs: Vec<(O::Conv, Option<Norm<O>>)>,
    extent: Extent,
    activation: Activation,
    projection: (Norm<O>, O::Conv),
    /// The padding, and the convolution that tells positions apart.
    positions: (O::Order, O::Conv),
    /// Whether norms come before their branches, and this one last. Otherwise it comes first.
    is_stable: bool,
    norm: Norm<O>,
    tokens: usize,
    heads: usize,
    blocks: Vec<Block<O>>,
    distances: Option<Distances<O>>,
    /// The share of each block's input, and of the last one's output, in what is pooled.
    shares: Option<Vec<f32>>,
}

struct Distances<O: Ops> {
    bias: O::Vector,
    /// For each block, what gives its gates' logits, and their constants.
    gates: Vec<(O::Conv, O::Vector)>,
}

impl<O: Ops> Distances<O> {
    fn load(loader: &Loader<O>, config: &Config, tokens: usize) -> Result<Self> {
        let (heads, width, side) = (config.num_attention_heads, config.hidden_size, config.num_buckets / 2);
        let (exact, head_width) = (side / 2, width / heads);
        require!(
            exact > 0 && config.max_bucket_distance > exact,
            "`num_buckets` in config.json must be at least 4, and `max_bucket_distance` over a quarter of it"
        );
        check_table(&[heads, tokens, tokens])?;
        let table = loader.values("encoder.layers.0.attention.rel_attn_embed.weight", &[config.num_buckets, heads])?;
        // In fp32, as PyTorch has it, since a rounding can choose the bucket.
        let span = (config.max_bucket_distance as f64 / exact as f64).ln() as f32;
        let far = |distance: usize| {
            (exact as f32 + (distance as f32 / exact as f32).ln() / span * (side - exact) as f32) as usize
        };
        let buckets = Vec::from_iter(
            (0..tokens).map(|distance| if distance < exact { distance } else { far(distance).min(side - 1) }),
        );
        let bias = (0..heads * tokens * tokens).map(|at| {
            let (query, key) = (at / tokens % tokens, at % tokens);
            table[(usize::from(key > query) * side + buckets[query.abs_diff(key)]) * heads + at / tokens / tokens]
        });

        // Each head has the same eight outputs of its own channels, summed in two fours.
        let gate = |index| {
            let name = format!("encoder.layers.{index}.attention.gru_rel_pos");
            let eight = Filter::linear(&loader.tensors, &format!("{name}_linear"), head_width, 8, true)?;
            let filter = Filter::made(Geometry::linear(width, 2 * heads), move || {
                let (Dense { weights, bias }, mut sums) =
                    (eight.read()?, Dense { weights: vec![0.0; 2 * heads * width], bias: vec![0.0; 2 * heads] });
                for (head, output) in (0..heads).flat_map(|head| (0..8).map(move |output| (head, output))) {
                    let row = 2 * head + output / 4;
                    sums.bias[row] += bias[output];
                    sums.weights[row * width + head * head_width..]
                        .iter_mut()
                        .zip(&weights[output * head_width..][..head_width])
                        .for_each(|(sum, weight)| *sum += weight);
                }
                Ok(sums)
            });
            Ok((
                loader.ops.prepare_conv(&filter)?,
                loader.ops.prepare_vector(loader.values(&format!("{name}_const"), &[1, heads, 1, 1])?, heads)?,
            ))
        };
        Ok(Self {
            bias: loader.ops.prepare_vector(bias.collect(), tokens)?,
            gates: (0..config.num_hidden_layers).map(gate).collect::<Result<_>>()?,
        })
    }
}

fn along_time(inputs: usize, outputs: usize, kernel: usize, stride: usize) -> Geometry {
    Geometry { stride: [1, stride], ..Geometry::patches(inputs, outputs, [1, kernel]) }
}

fn positions<O: Ops>(loader: &Loader<O>, config: &Config, tokens: usize) -> Result<(O::Order, O::Conv)> {
    let (width, kernel, groups) =
        (config.hidden_size, config.num_conv_pos_embeddings, config.num_conv_pos_embedding_groups);
    require!(
        groups > 0 && width.is_multiple_of(groups),
        "`hidden_size` in config.json must be a multiple of `num_conv_pos_embedding_groups`"
    );
    let name = |part: &str| format!("encoder.pos_conv_embed.conv.{part}");
    let [lengths, directions] = match loader.tensors.has(&name("weight_g")) {
        true => ["weight_g", "weight_v"],
        false => ["parametrizations.weight.original0", "parametrizations.weight.original1"],
    };
    let (lengths, inputs) = (loader.values(&name(lengths), &[1, 1, kernel])?, width / groups);
    let geometry = Geometry { groups, ..along_time(width, width, kernel, 1) };
    // Each tap's weights are stored as a direction and a length.
    let filter =
        Filter::shaped(&loader.tensors, name(directions), Some(name("bias")), geometry, &[width, inputs, kernel])?
            .then(move |mut dense| {
                let mut squares = vec![0.0; kernel];
                for (tap, weights) in (0..kernel).cycle().zip(dense.weights.chunks_exact(inputs)) {
                    squares[tap] += weights.iter().map(|weight| f64::from(*weight).powi(2)).sum::<f64>();
                }
                for (tap, weights) in (0..kernel).cycle().zip(dense.weights.chunks_exact_mut(inputs)) {
                    let factor = lengths[tap] / squares[tap].sqrt() as f32;
                    weights.iter_mut().for_each(|weight| *weight *= factor);
                }
                Ok(dense)
            });
    let length = tokens + kernel - 1;
    let sources = (0..length)
        .map(|at| at.checked_sub(kernel / 2).filter(|at| *at < tokens).map_or(Gather::ZEROS, |at| at as u32));
    let padding = Gather { unit: tokens, sources: sources.collect(), merged: 1, size: [1, length] };
    Ok((loader.ops.prepare_gather(padding)?, loader.ops.prepare_conv(&filter)?))
}

impl<O: Ops> Speech<O> {
    /// `whole` has the tensors outside the backbone too.
    pub fn load(loader: &Loader<O>, whole: &Loader<O>, config: &Config, is_wavlm: bool) -> Result<(Self, Outlet)> {
        if config.add_adapter || config.adapter_attn_dim.is_some() {
            return Err(Fault::Unsupported("this release runs Wav2Vec2 and WavLM without adapters".into()));
        }
        let Config { conv_dim, conv_kernel, conv_stride, hidden_size: width, layer_norm_eps: epsilon, .. } = config;
        require!(
            !conv_dim.is_empty()
                && [conv_kernel, conv_stride].iter().all(|list| list.len() == conv_dim.len() && !list.contains(&0)),
            "`conv_dim`, `conv_kernel` and `conv_stride` in config.json must have a positive number for each layer"
        );
        let (activation, extent) = (Activation::named(&config.feat_extract_activation)?, config.feat_extract_norm);
        let (mut inputs, mut tokens, mut convs) = (1, AUDIO_SAMPLES, Vec::new());
        for (index, &outputs) in conv_dim.iter().enumerate() {
            let (name, geometry) = (
                format!("feature_extractor.conv_layers.{index}"),
                along_time(inputs, outputs, conv_kernel[index], conv_stride[index]),
            );
            let (bias, shape) =
                (config.conv_bias.then(|| format!("{name}.conv.bias")), [outputs, inputs, conv_kernel[index]]);
            let filter = Filter::shaped(&loader.tensors, format!("{name}.conv.weight"), bias, geometry, &shape)?;
            let norm = (extent == Extent::Layer || index == 0)
                .then(|| loader.norm(&format!("{name}.layer_norm"), outputs, EPSILON));
            convs.push((loader.ops.prepare_conv(&filter)?, norm.transpose()?.map(|norm| Norm { activation, ..norm })));
            (inputs, tokens) = (outputs, geometry.output_size([1, tokens])[1]);
        }
        require!(
            tokens > 0 && config.num_hidden_layers > 0,
            "it needs a transformer block, and convolutions that span less than six seconds"
        );

        let (heads, depth) = (config.num_attention_heads, config.num_hidden_layers);
        let (wide, inner) = (config.intermediate_size, Activation::named(&config.hidden_act)?);
        let plan = Plan {
            width: *width,
            wide,
            heads,
            epsilon: *epsilon,
            activation: inner,
            is_biased: Some(true),
            scales: None,
        };
        let softmax = |weights: Vec<f32>| {
            let largest = weights.iter().copied().fold(f32::MIN, f32::max);
            let sum: f32 = weights.iter().map(|weight| (weight - largest).exp()).sum();
            weights.iter().map(|weight| (weight - largest).exp() / sum).collect()
        };
        let speech = Self {
            convs,
            extent,
            activation,
            projection: (
                loader.norm("feature_projection.layer_norm", inputs, *epsilon)?,
                loader.linear("feature_projection.projection", inputs, *width)?,
            ),
            positions: positions(loader, config, tokens)?,
            is_stable: config.do_stable_layer_norm,
            norm: loader.norm("encoder.layer_norm", *width, *epsilon)?,
            tokens,
            heads,
            blocks: (0..depth)
                .map(|index| Block::load(loader, &format!("encoder.layers.{index}"), plan))
                .collect::<Result<_>>()?,
            distances: is_wavlm.then(|| Distances::load(loader, config, tokens)).transpose()?,
            shares: config
                .use_weighted_layer_sum
                .then(|| whole.values("layer_weights", &[depth + 1]).map(softmax))
                .transpose()?,
        };
        Ok((speech, Outlet::plain(*width)))
    }

    fn attend(&self, ops: &O, index: usize, x: &O::Map) -> Result<O::Map> {
        let qkv = self.blocks[index].qkv(ops, x)?;
        let Some(Distances { bias: table, gates }) = &self.distances else {
            return ops.attention(&qkv, self.heads, self.tokens, None);
        };
        let logits = ops.conv(x, &gates[index].0, None, Activation::Identity)?;
        ops.attention(
            &qkv,
            self.heads,
            self.tokens,
            Some(Bias { table, tables: 1, gates: Some((&logits, &gates[index].1)) }),
        )
    }

    pub fn run(&self, ops: &O, mut x: O::Map) -> Result<O::Map> {
        for (conv, norm) in &self.convs {
            x = match (norm, self.extent) {
                (None, _) => ops.conv(&x, conv, None, self.activation),
                (Some(norm), Extent::Group) => ops.time_norm(ops.conv(&x, conv, None, Activation::Identity)?, norm),
                (Some(norm), Extent::Layer) => ops.layer_norm(&ops.conv(&x, conv, None, Activation::Identity)?, norm),
            }?;
        }
        x = ops.conv(&ops.layer_norm(&x, &self.projection.0)?, &self.projection.1, None, Activation::Identity)?;
        let positions = ops.conv(&ops.gather(&x, &self.positions.0)?, &self.positions.1, None, self.activation)?;
        x = ops.blend([(&x, 1.0), (&positions, 1.0)])?;
        if !self.is_stable {
            x = ops.layer_norm(&x, &self.norm)?;
        }

        let mut sum = None;
        let mut note = |index: usize, x: &O::Map| {
            let Some(shares) = &self.shares else { return Ok(()) };
            ops.blend([sum.as_ref().map_or((x, 0.0), |sum| (sum, 1.0)), (x, shares[index])])
                .map(|next| sum = Some(next))
        };
        for (index, block) in self.blocks.iter().enumerate() {
            note(index, &x)?;
            x = if self.is_stable {
                block.finish(ops, &self.attend(ops, index, &ops.layer_norm(&x, &block.norm_before)?)?, &x)?
            } else {
                let x = ops.layer_norm(&block.project(ops, &self.attend(ops, index, &x)?, &x)?, &block.norm_before)?;
                ops.layer_norm(&block.feed(ops, &x, &x)?, &block.norm_after)?
            };
        }
        // As in Transformers 5, whose sum leaves out the closing norm.
        note(self.blocks.len(), &x)?;
        match sum {
            None if self.is_stable => ops.layer_norm(&x, &self.norm),
            sum => Ok(sum.unwrap_or(x)),
        }
    }
}

//! The Swin Transformer: attention within windows, which every other block shifts.

use serde::Deserialize;

use super::{
    Loader, Outlet, Sides,
    block::{Block, Plan},
    loader::{EPSILON, check_table},
};
use crate::{Activation, Bias, Fault, Filter, Gather, Geometry, Input, Norm, Ops, Result, require};

/// Added to the scores of pixels that only a shift has brought together.
const APART: f32 = -100.0;

#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
pub(super) struct Config {
    patch_size: Sides,
    embed_dim: usize,
    depths: Vec<usize>,
    num_heads: Vec<usize>,
    window_size: usize,
    mlp_ratio: f64,
    qkv_bias: bool,
    hidden_act: String,
    layer_norm_eps: f32,
    use_absolute_embeddings: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            patch_size: Sides::Square(4),
            embed_dim: 96,
            depths: vec![2, 2, 6, 2],
            num_heads: vec![3, 6, 12, 24],
            window_size: 7,
            mlp_ratio: 4.0,
            qkv_bias: true,
            hidden_act: "gelu".into(),
            layer_norm_eps: 1e-5,
            use_absolute_embeddings: false,
        }
    }
}

pub(super) struct Swin<O: Ops> {
    /// Brings the input to a whole number of patches.
    padding: Option<O::Order>,
    patches: O::Conv,
    stem_norm: Norm<O>,
    stages: Vec<Stage<O>>,
    norm: Norm<O>,
}

struct Stage<O: Ops> {
    /// Into windows and back: as they lie, and shifted.
    partitions: Vec<[O::Order; 2]>,
    heads: usize,
    tokens: usize,
    /// Each with its attention's bias, and the number of windows that have one of their own.
    blocks: Vec<(Block<O>, O::Vector, usize)>,
    merge: Option<(O::Order, Norm<O>, O::Conv)>,
}

/// A map cut into windows, after it has been padded to a whole number of them and rolled back by `shift`.
#[derive(Clone, Copy)]
struct Windows {
    size: [usize; 2],
    side: usize,
    shift: usize,
}

/// The index of a pixel, or of none past the edge.
fn pixel([row, column]: [usize; 2], [rows, columns]: [usize; 2]) -> u32 {
    if row < rows && column < columns { (row * columns + column) as u32 } else { Gather::ZEROS }
}

impl Windows {
    fn padded(self) -> [usize; 2] {
        self.size.map(|length| length.next_multiple_of(self.side))
    }

    /// Where each token of each window is in the rolled map.
    fn places(self) -> impl Iterator<Item = [usize; 2]> {
        let (side, [rows, columns]) = (self.side, self.padded());
        (0..rows * columns).map(move |at| {
            let (window, token) = (at / (side * side), at % (side * side));
            [window / (columns / side) * side + token / side, window % (columns / side) * side + token % side]
        })
    }

    fn gathers(self) -> [Gather; 2] {
        let (padded, pixels) = (self.padded(), self.size[0] * self.size[1]);
        let unrolled =
            |place: [usize; 2]| pixel([0, 1].map(|axis| (place[axis] + self.shift) % padded[axis]), self.size);
        let (sources, mut back): (Vec<_>, _) = (self.places().map(unrolled).collect(), vec![0; pixels]);
        (0..)
            .zip(&sources)
            .filter(|(_, source)| **source != Gather::ZEROS)
            .for_each(|(at, source)| back[*source as usize] = at);
        let back = Gather { unit: sources.len(), sources: back, merged: 1, size: self.size };
        [Gather { unit: pixels, sources, merged: 1, size: [1, self.side * self.side] }, back]
    }

    /// As `[window, head, query, key]`, from a table of `[offset, head]`. Unshifted windows are all alike.
    fn bias(self, table: &[f32], heads: usize) -> Result<(Vec<f32>, usize)> {
        let (side, tokens, padded) = (self.side, self.side * self.side, self.padded());
        let windows = if self.shift > 0 { padded[0] * padded[1] / tokens } else { 1 };
        check_table(&[windows, heads, tokens, tokens])?;
        let (places, mut bias) = (Vec::from_iter(self.places()), Vec::with_capacity(windows * heads * tokens * tokens));
        let is_wrapped = |place: &[usize; 2]| [0, 1].map(|axis| place[axis] + self.shift >= padded[axis]);
        for (window, head) in
            places.chunks_exact(tokens).take(windows).flat_map(|window| (0..heads).map(move |head| (window, head)))
        {
            for query in window {
                bias.extend(window.iter().map(|key| {
                    let [down, across] = [0, 1].map(|axis| query[axis] + side - 1 - key[axis]);
                    table[(down * (2 * side - 1) + across) * heads + head]
                        + if is_wrapped(query) == is_wrapped(key) { 0.0 } else { APART }
                }));
            }
        }
        Ok((bias, windows))
    }
}

impl<O: Ops> Stage<O> {
    fn load(loader: &Loader<O>, config: &Config, stage: usize, width: usize, size: [usize; 2]) -> Result<Self> {
        let (Loader { ops, tensors }, side, heads) = (loader, config.window_size, config.num_heads[stage]);
        require!(
            (1..=size[0].min(size[1])).contains(&side),
            "its stage {stage} has {size:?} pixels, and its windows have a side of {side}; raise `preprocessing.resize`"
        );
        let shifts =
            [0, if size[0].min(size[1]) > side { side / 2 } else { 0 }].map(|shift| Windows { size, side, shift });
        let (wide, activation) = ((config.mlp_ratio * width as f64) as usize, Activation::named(&config.hidden_act)?);
        let plan = Plan {
            width,
            wide,
            heads,
            epsilon: config.layer_norm_eps,
            activation,
            is_biased: Some(config.qkv_bias),
            scales: None,
        };
        let block = |index: usize| {
            let name = format!("encoder.layers.{stage}.blocks.{index}");
            let block = Block::load(loader, &name, plan)?;
            let owner =
                if tensors.has_any(&format!("{name}.attention.self.")) { "self" } else { "relative_position_bias" };
            tensors.ignore(&format!("{name}.attention.{owner}.relative_position_index"));
            let table = loader.values(
                &format!("{name}.attention.{owner}.relative_position_bias_table"),
                &[(2 * side - 1).pow(2), heads],
            )?;
            let (bias, windows) = shifts[index % 2].bias(&table, heads)?;
            Ok((block, ops.prepare_vector(bias, side * side)?, windows))
        };
        let merge = || {
            let (name, half @ [_, columns]) =
                (format!("encoder.layers.{stage}.downsample"), size.map(|length| length.div_ceil(2)));
            let sources = (0..4 * half[0] * columns)
                .map(|at| pixel([at / 4 / columns * 2 + at % 2, at / 4 % columns * 2 + at / 2 % 2], size))
                .collect();
            let reduction = Filter::linear(tensors, &format!("{name}.reduction"), 4 * width, 2 * width, false)?;
            let order = ops.prepare_gather(Gather { unit: size[0] * size[1], sources, merged: 4, size: half })?;
            Ok::<_, Fault>((
                order,
                loader.norm(&format!("{name}.norm"), 4 * width, EPSILON)?,
                ops.prepare_conv(&reduction)?,
            ))
        };
        let partition = |windows: Windows| {
            let [there, back] = windows.gathers().map(|gather| ops.prepare_gather(gather));
            Ok([there?, back?])
        };
        Ok(Self {
            partitions: shifts.into_iter().map(partition).collect::<Result<_>>()?,
            heads,
            tokens: side * side,
            blocks: (0..config.depths[stage]).map(block).collect::<Result<_>>()?,
            merge: (stage + 1 < config.depths.len()).then(merge).transpose()?,
        })
    }

    fn run(&self, ops: &O, mut x: O::Map) -> Result<O::Map> {
        for ((block, table, tables), [there, back]) in self.blocks.iter().zip(self.partitions.iter().cycle()) {
            let qkv = block.qkv(ops, &ops.gather(&ops.layer_norm(&x, &block.norm_before)?, there)?)?;
            let attended =
                ops.attention(&qkv, self.heads, self.tokens, Some(Bias { table, tables: *tables, gates: None }))?;
            x = block.finish(ops, &ops.gather(&attended, back)?, &x)?;
        }
        let Some((order, norm, reduction)) = &self.merge else { return Ok(x) };
        ops.conv(&ops.layer_norm(&ops.gather(&x, order)?, norm)?, reduction, None, Activation::Identity)
    }
}

impl<O: Ops> Swin<O> {
    pub fn load(loader: &Loader<O>, config: &Config, input: &mut Input) -> Result<(Self, Outlet)> {
        if config.use_absolute_embeddings {
            return Err(Fault::Unsupported("this release runs Swin without absolute embeddings".into()));
        }
        let is_paired = !config.depths.is_empty() && config.depths.len() == config.num_heads.len();
        require!(is_paired, "`depths` and `num_heads` in config.json must have one entry for each stage");
        let (name, patch, given) =
            ("embeddings.patch_embeddings.projection", config.patch_size.get()?, input.form.size());
        let patches =
            loader.conv(name, Geometry::patches(loader.channels(name, input), config.embed_dim, patch), true)?;
        let whole @ [rows, columns] = [0, 1].map(|axis| given[axis].next_multiple_of(patch[axis]));
        check_table(&whole)?;
        let padding = (whole != given).then(|| {
            let sources = (0..rows * columns).map(|at| pixel([at / columns, at % columns], given)).collect();
            loader.ops.prepare_gather(Gather { unit: given[0] * given[1], sources, merged: 1, size: whole })
        });

        let (mut size, mut width, mut stages) = ([rows / patch[0], columns / patch[1]], config.embed_dim, Vec::new());
        for stage in 0..config.depths.len() {
            if stage > 0 {
                (size, width) = (size.map(|length| length.div_ceil(2)), 2 * width);
            }
            stages.push(Stage::load(loader, config, stage, width, size)?);
        }
        let (stem_norm, norm) = (
            loader.norm("embeddings.norm", config.embed_dim, EPSILON)?,
            loader.norm("layernorm", width, config.layer_norm_eps)?,
        );
        Ok((Self { padding: padding.transpose()?, patches, stem_norm, stages, norm }, Outlet::plain(width)))
    }

    pub fn run(&self, ops: &O, pixels: O::Map) -> Result<O::Map> {
        let pixels = if let Some(order) = &self.padding { ops.gather(&pixels, order)? } else { pixels };
        let x = ops.layer_norm(&ops.conv(&pixels, &self.patches, None, Activation::Identity)?, &self.stem_norm)?;
        ops.layer_norm(&self.stages.iter().try_fold(x, |x, stage| stage.run(ops, x))?, &self.norm)
    }
}

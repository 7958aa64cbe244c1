//! Rewrites that change a model's weights and not what it computes, found against its base and undone.
//!
//! A unit is a channel between two steps: an MLP's, a value's or a norm's. One side can be scaled
//! if the other is scaled back, and an MLP's units can change places.

use std::collections::{BTreeMap, BTreeSet};

use regnal_models::{Tensor, language::Config};

use crate::Result;

/// A row of the gate that is less like its base's than this has moved.
const IN_PLACE: f64 = 0.5;
/// A moved row is folded into this many values, to be matched with the base's rows.
const SIGNATURE: usize = 64;
const MATCHED: f32 = 0.8;
/// If so many rows in a row match none, the weights are simply others, and the search ends.
const PATIENCE: usize = 64;
/// In octaves: how far from a power of two a scale may be, and how far from 1 to count as one at all.
const NEAR_POWER: f64 = 0.1;
const RESCALED: f64 = 0.25;
/// A scale means something only if the rescaled side still points the way of its base.
const ALIGNED: f64 = 0.9;

/// A tensor of the entry, with the base's of the same name.
pub struct Twin<'a> {
    pub entry: &'a Tensor,
    pub base: &'a Tensor,
    /// By first row. Each expert of a stacked tensor has its own.
    blocks: BTreeMap<usize, Undoing>,
    /// For every row, from the norm that it reads.
    column_factors: Vec<f32>,
    /// What is added to a value before its factor applies.
    offset: f32,
}

/// For some rows. An empty list changes nothing.
#[derive(Default)]
struct Undoing {
    rows: usize,
    /// Where each of the base's rows or columns is in the entry.
    row_places: Vec<usize>,
    column_places: Vec<usize>,
    row_factors: Vec<f32>,
    column_factors: Vec<f32>,
}

/// Rows of a tensor that make one matrix.
#[derive(Clone)]
struct Block {
    name: String,
    first: usize,
    rows: usize,
}

#[derive(Default)]
pub struct Signs {
    pub units: usize,
    pub undone: usize,
    pub moved: usize,
    /// Scales that cancel, and are no powers of two.
    pub odd: usize,
}

/// How a row or column of the entry stands to the base's.
#[derive(Clone, Copy, Default)]
struct Fit {
    product: f64,
    entry: f64,
    base: f64,
}

impl Fit {
    fn add(&mut self, other: Self) {
        *self = Self {
            product: self.product + other.product,
            entry: self.entry + other.entry,
            base: self.base + other.base,
        };
    }

    fn of(entry: f32, base: f32) -> Self {
        let (entry, base) = (f64::from(entry), f64::from(base));
        Self { product: entry * base, entry: entry * entry, base: base * base }
    }

    fn cosine(self) -> f64 {
        self.product / (self.entry * self.base).sqrt()
    }

    /// Whether that factor at least halves its distance from the base.
    fn is_mended_by(self, factor: f32) -> bool {
        let squared = |factor: f64| self.entry * factor * factor - 2.0 * self.product * factor + self.base;
        4.0 * squared(factor.into()) < squared(1.0)
    }

    fn scale(self) -> Option<f64> {
        (self.cosine().abs() > ALIGNED).then(|| self.product / self.base)
    }
}

/// The signed power of two that a scale is near, unless that is 1.
fn power_of_two(scale: f64) -> Option<f32> {
    let octaves = scale.abs().log2();
    let power = (octaves.round().exp2() * scale.signum()) as f32;
    ((octaves - octaves.round()).abs() < NEAR_POWER && power != 1.0 && power.is_normal()).then_some(power)
}

impl Signs {
    /// The factor by which the first side was scaled, if the second was scaled back; else 1.
    fn factor(&mut self, first: Fit, second: Fit) -> f32 {
        self.units += 1;
        // One side must show the power plainly. The other can be a single small weight, which any
        // fine-tuning moves by a good part of itself, so it need only come closer to its base.
        let of_first = first.scale().and_then(power_of_two).filter(|power| second.is_mended_by(*power));
        let of_second = second.scale().and_then(power_of_two).filter(|power| first.is_mended_by(*power));
        if let Some(power) = of_second.map(f32::recip).or(of_first) {
            self.undone += 1;
            return power;
        }
        let Some((up, down)) = first.scale().zip(second.scale()) else { return 1.0 };
        self.odd += usize::from(up.abs().log2().abs() > RESCALED && (up * down).log2().abs() < NEAR_POWER / 2.0);
        1.0
    }
}

fn at<T: Copy>(list: &[T], index: usize, otherwise: T) -> T {
    list.get(index).copied().unwrap_or(otherwise)
}

impl<'a> Twin<'a> {
    pub fn new(entry: &'a Tensor, base: &'a Tensor) -> Self {
        Self { entry, base, blocks: BTreeMap::new(), column_factors: Vec::new(), offset: 0.0 }
    }

    fn rows(&self) -> usize {
        self.base.elements() / self.base.columns()
    }

    /// Where a row of the base is in the entry, with its factor and its block.
    fn place(&self, row: usize) -> (usize, f32, Option<&Undoing>) {
        match self.blocks.range(..=row).next_back().filter(|(first, block)| row < *first + block.rows) {
            Some((first, block)) => (
                first + at(&block.row_places, row - first, row - first),
                at(&block.row_factors, row - first, 1.0),
                Some(block),
            ),
            None => (row, 1.0, None),
        }
    }

    /// The same for a column.
    fn column(&self, block: Option<&Undoing>, column: usize) -> (usize, f32) {
        let (place, factor) = block.map_or((column, 1.0), |block| {
            (at(&block.column_places, column, column), at(&block.column_factors, column, 1.0))
        });
        (place, factor * at(&self.column_factors, column, 1.0))
    }

    /// The entry's value for an element of the base, if anything has been undone there.
    pub fn undone(&self, index: usize) -> Result<Option<f32>> {
        let width = self.base.columns();
        let (row, row_factor, block) = self.place(index / width);
        let (column, column_factor) = self.column(block, index % width);
        let (place, factor) = (row * width + column, row_factor * column_factor);
        let read = || Ok((self.entry.read(place..place + 1)?[0] + self.offset) * factor - self.offset);
        (place != index || factor != 1.0).then(read).transpose()
    }

    /// A row of the entry, as far as it has been undone, and the base's.
    fn row(&self, row: usize) -> Result<[Vec<f32>; 2]> {
        let (place, row_factor, block) = self.place(row);
        let mut values = self.entry.rows(place..place + 1)?;
        if block.is_some() || !self.column_factors.is_empty() {
            let undone =
                |column| Some(self.column(block, column)).map(|(place, factor)| values[place] * factor * row_factor);
            values = (0..values.len()).filter_map(undone).collect();
        }
        Ok([values, self.base.rows(row..row + 1)?])
    }

    fn block(&mut self, block: &Block) -> &mut Undoing {
        self.blocks.entry(block.first).or_insert(Undoing { rows: block.rows, ..Undoing::default() })
    }
}

struct Layer<'a, 'b> {
    twins: &'b mut BTreeMap<String, Twin<'a>>,
    signs: Signs,
}

/// The prefix of the layer that a tensor belongs to, or nothing.
pub fn layer_of(name: &str) -> &str {
    let rest = name.split_once("layers.").and_then(|(_, rest)| rest.split_once('.')).map(|(_, rest)| rest);
    &name[..name.len() - rest.unwrap_or(name).len()]
}

pub fn undo(prefix: &str, twins: &mut BTreeMap<String, Twin>, config: &Config) -> Result<Signs> {
    let offset = config.family.norm_offset();
    let mut layer = Layer { twins, signs: Signs::default() };
    let (norms, mlps) = (layer.norms(prefix), layer.mlps());
    // A norm's factors are guessed from its own weights first, since they would hide the rest.
    let guesses = norms.iter().map(|(norm, readers)| layer.guess(norm, readers, offset)).collect::<Result<Vec<_>>>()?;
    mlps.iter().try_for_each(|mlp| layer.put_back(mlp))?;
    for ((norm, readers), guess) in norms.iter().zip(guesses) {
        layer.settle(norm, readers, &guess, offset)?;
    }
    for [_, up, down] in &mlps {
        layer.rescale(up, down, |column| column)?;
    }
    let attention = ["v_proj", "o_proj"].map(|part| layer.whole(&format!("{prefix}self_attn.{part}.weight")));
    let index = prefix.trim_end_matches('.').rsplit('.').next().and_then(|index| index.parse().ok());
    if let ([Some(values), Some(out)], Some(width)) = (attention, index.and_then(|index| config.head_width(index))) {
        layer.rescale_values(&values, &out, width)?;
    }
    Ok(layer.signs)
}

impl<'a> Layer<'a, '_> {
    fn twin(&mut self, name: &str) -> &mut Twin<'a> {
        self.twins.get_mut(name).expect("the name is one of the layer's")
    }

    fn whole(&self, name: &str) -> Option<Block> {
        Some(Block { name: name.into(), first: 0, rows: self.twins.get(name)?.rows() })
    }

    fn columns(&self, block: &Block) -> usize {
        self.twins[&block.name].base.columns()
    }

    /// Each as its gate, its up and its down.
    fn mlps(&self) -> Vec<[Block; 3]> {
        let mut mlps = Vec::new();
        for (name, twin) in self.twins.iter() {
            if let Some(stem) = name.strip_suffix("gate_proj.weight") {
                let [gate, up, down] =
                    ["gate", "up", "down"].map(|part| self.whole(&format!("{stem}{part}_proj.weight")));
                mlps.extend(gate.zip(up).zip(down).map(|((gate, up), down)| [gate, up, down]));
            } else if let (Some(stem), &[experts, both, width]) =
                (name.strip_suffix("gate_up_proj"), &twin.base.shape[..])
            {
                let Some(down) = self.whole(&format!("{stem}down_proj")).filter(|down| down.rows == experts * width)
                else {
                    continue;
                };
                let part =
                    |name: &str, index: usize, rows: usize| Block { name: name.into(), first: index * rows, rows };
                mlps.extend((0..experts).map(|at| {
                    [part(name, 2 * at, both / 2), part(name, 2 * at + 1, both / 2), part(&down.name, at, width)]
                }));
            }
        }
        mlps.retain(|[gate, up, down]| gate.rows == up.rows && up.rows == self.columns(down));
        mlps
    }

    /// Each norm with the tensors that read it. The first of those has rows that no rewrite scales.
    fn norms(&self, prefix: &str) -> Vec<(String, Vec<String>)> {
        let names = || self.twins.keys().map(|name| (name, &name[prefix.len()..]));
        let has_own_mlp_norm = names().any(|(_, part)| part == "pre_feedforward_layernorm.weight");
        let reads = |norm: &str, part: &str| {
            let is_widening = !part.contains("down_proj") && !part.contains("o_proj") && !part.contains("out_proj");
            is_widening
                && match norm {
                    "input_layernorm.weight" => {
                        part.starts_with("self_attn.") || part.starts_with("linear_attn.in_proj")
                    }
                    "post_attention_layernorm.weight" => !has_own_mlp_norm && part.starts_with("mlp."),
                    "pre_feedforward_layernorm.weight" => part.starts_with("mlp."),
                    "pre_feedforward_layernorm_2.weight" => part.starts_with("experts."),
                    _ => norm.ends_with("model.norm.weight") && part.ends_with("lm_head.weight"),
                }
        };
        let with_readers = |(norm, own): (&String, &str)| {
            let fits = |name: &String| {
                self.twins[name].base.shape.len() > 1
                    && self.twins[norm].base.shape == [self.twins[name].base.columns()]
            };
            let mut readers: Vec<_> =
                names().filter(|(name, part)| reads(own, part) && fits(name)).map(|(name, _)| name.clone()).collect();
            readers.sort_by_key(|name| {
                (name.contains("up_proj") || name.contains("v_proj"), std::cmp::Reverse(self.twins[name].rows()))
            });
            (!readers.is_empty()).then(|| (norm.clone(), readers))
        };
        names().filter(|(_, part)| part.contains("norm")).filter_map(with_readers).collect()
    }

    /// For each row of a block, and for each column.
    fn fits(&self, block: &Block) -> Result<[Vec<Fit>; 2]> {
        let (twin, mut rows, mut columns) =
            (&self.twins[&block.name], Vec::new(), vec![Fit::default(); self.columns(block)]);
        for row in block.first..block.first + block.rows {
            let ([entry, base], mut sum) = (twin.row(row)?, Fit::default());
            for ((column, entry), base) in columns.iter_mut().zip(entry).zip(base) {
                column.add(Fit::of(entry, base));
                sum.add(Fit::of(entry, base));
            }
            rows.push(sum);
        }
        Ok([rows, columns])
    }

    /// Gives the norm's fits, and scales the readers back by whatever looks like a power of two.
    fn guess(&mut self, norm: &str, readers: &[String], offset: f32) -> Result<Vec<Fit>> {
        let [entry, base] = self.twins[norm].row(0)?;
        let fits: Vec<_> = entry.iter().zip(base).map(|(entry, base)| Fit::of(entry + offset, base + offset)).collect();
        self.scale_readers(readers, fits.iter().map(|fit| fit.scale().and_then(power_of_two).unwrap_or(1.0)).collect());
        Ok(fits)
    }

    fn scale_readers(&mut self, readers: &[String], factors: Vec<f32>) {
        let factors = if factors.iter().all(|factor| *factor == 1.0) { Vec::new() } else { factors };
        readers.iter().for_each(|reader| self.twin(reader).column_factors.clone_from(&factors));
    }

    /// Keeps the guesses that the readers bear out.
    fn settle(&mut self, norm: &str, readers: &[String], guess: &[Fit], offset: f32) -> Result<()> {
        self.scale_readers(readers, Vec::new());
        let mut first = self.whole(&readers[0]).expect("it is one of the layer's");
        if let [_, both, _] = self.twins[&first.name].base.shape[..] {
            first.rows = (both / 2).max(1);
        }
        let [_, columns] = self.fits(&first)?;
        let factors: Vec<_> =
            guess.iter().zip(columns).map(|(norm, column)| self.signs.factor(*norm, column)).collect();
        let twin = self.twin(norm);
        (twin.column_factors, twin.offset) = (factors.iter().map(|factor| factor.recip()).collect(), offset);
        self.scale_readers(readers, factors);
        Ok(())
    }

    /// Finds where each unit of an MLP has gone.
    fn put_back(&mut self, [gate, up, down]: &[Block; 3]) -> Result<()> {
        let [rows, _] = self.fits(gate)?;
        if !rows.iter().any(|row| row.cosine() < IN_PLACE) {
            return Ok(());
        }
        // Once some have moved, others may have landed on a row that is a little like their own.
        let moved: Vec<usize> = (0..gate.rows).filter(|row| rows[*row].cosine() < ALIGNED).collect();
        let signatures =
            moved.iter().map(|row| Ok(self.twins[&gate.name].row(gate.first + row)?.map(|values| signature(&values))));
        let (signatures, mut places) = (signatures.collect::<Result<Vec<_>>>()?, Vec::from_iter(0..gate.rows));
        let (mut free, mut unmatched, mut found) = (BTreeSet::from_iter(0..moved.len()), Vec::new(), 0);
        for (index, [_, base]) in signatures.iter().enumerate() {
            if found == 0 && unmatched.len() >= PATIENCE {
                return Ok(());
            }
            let likeness =
                |other: &usize| (*other, signatures[*other][0].iter().zip(base).map(|(a, b)| a * b).sum::<f32>());
            match free
                .iter()
                .map(likeness)
                .filter(|(_, likeness)| *likeness > MATCHED)
                .max_by(|a, b| a.1.total_cmp(&b.1))
            {
                Some((other, _)) => {
                    free.remove(&other);
                    (places[moved[index]], found) = (moved[other], found + usize::from(other != index));
                }
                None => unmatched.push(index),
            }
        }
        // One row that has come to resemble another is no permutation.
        if found >= 2 {
            unmatched.into_iter().zip(free).for_each(|(index, other)| places[moved[index]] = moved[other]);
            self.signs.moved += found;
            [gate, up].into_iter().for_each(|block| self.twin(&block.name).block(block).row_places.clone_from(&places));
            self.twin(&down.name).block(down).column_places = places;
        }
        Ok(())
    }

    /// Each row of `first` against the columns of `second` that `unit` gives it.
    fn rescale(&mut self, first: &Block, second: &Block, unit: impl Fn(usize) -> usize) -> Result<()> {
        let ([rows, _], [_, columns]) = (self.fits(first)?, self.fits(second)?);
        let mut read = vec![Fit::default(); rows.len()];
        columns.iter().enumerate().for_each(|(column, fit)| read[unit(column)].add(*fit));
        let factors: Vec<_> = rows.into_iter().zip(read).map(|(row, read)| self.signs.factor(row, read)).collect();
        if factors.iter().any(|factor| *factor != 1.0) {
            self.twin(&first.name).block(first).row_factors = factors.iter().map(|factor| factor.recip()).collect();
            self.twin(&second.name).block(second).column_factors =
                (0..columns.len()).map(|column| factors[unit(column)]).collect();
        }
        Ok(())
    }

    /// A value's channel is read by that channel of each head of its group.
    fn rescale_values(&mut self, values: &Block, out: &Block, width: usize) -> Result<()> {
        let group = self.columns(out) / values.rows;
        if group * values.rows != self.columns(out) || !values.rows.is_multiple_of(width) {
            return Ok(());
        }
        self.rescale(values, out, |column| column / width / group * width + column % width)
    }
}

/// A row folded with signs that look random, at a length of 1. Cosines between rows survive it.
fn signature(row: &[f32]) -> [f32; SIGNATURE] {
    let mut folded = [0.0; SIGNATURE];
    for (index, value) in row.iter().enumerate() {
        let is_flipped = (index as u32).wrapping_mul(0x9e37_79b9) >> 31 == 1;
        folded[index % SIGNATURE] += if is_flipped { -value } else { *value };
    }
    let length = folded.iter().map(|value| value * value).sum::<f32>().sqrt();
    folded.map(|value| value / length)
}

//! Samples of how a model differs from its base, at positions that only the validator knows.

use std::collections::BTreeMap;

use half::{bf16, f16};
use rayon::prelude::*;
use regnal_events::{Digest, reax::Sketch};
use regnal_models::{Dtype, Shards, language::Config};
use serde::{Deserialize, Serialize};

use super::{
    disguises::{self, Signs, Twin},
    hashes::canonical,
};
use crate::Result;

/// Elements for each sample. It is prime, so that blocks do not line up with rows.
const STRIDE: usize = 4093;
const LEAST_SAMPLES: usize = 64;
/// Of the base's floats, the share that must be compared.
const COVERAGE: f64 = 0.9;
const UNDONE_UNITS: f64 = 0.01;
const LONGEST_DELTA: f64 = 0.5;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sketched {
    /// `None` if too little of the base is there to compare.
    pub sketch: Option<Sketch>,
    pub suspicions: Vec<String>,
}

#[derive(Default)]
struct Sums {
    signs: Signs,
    /// Squared, and estimated from the samples, before anything is undone.
    delta: f64,
    base: f64,
    is_infinite: bool,
}

fn round(value: f32, dtype: Dtype) -> f32 {
    match dtype {
        Dtype::BF16 => bf16::from_f32(value).into(),
        Dtype::F16 => f16::from_f32(value).into(),
        _ => value,
    }
}

fn sample(name: &str, twin: &Twin, key: &Digest, sums: &mut Sums) -> Result<Vec<f32>> {
    let total = twin.base.elements();
    let count = total.min(total.div_ceil(STRIDE).max(LEAST_SAMPLES));
    // Otherwise a small tensor would count for more than its size.
    let weight = if count > total.div_ceil(STRIDE) { (total as f64 / (STRIDE * count) as f64).sqrt() } else { 1.0 };
    let seed = Digest::of_parts(&[&key.0, name.as_bytes(), &(total as u64).to_le_bytes()]);
    let pick = |block: usize| {
        let (from, to) = (block * total / count, (block + 1) * total / count);
        let random = Digest::of([seed.0.as_slice(), &(block as u64).to_le_bytes()].concat()).0;
        let index = from
            + (u64::from_le_bytes(*random.first_chunk().expect("a digest is longer")) % (to - from) as u64) as usize;
        let (base, raw) = (twin.base.read(index..index + 1)?[0], twin.entry.read(index..index + 1)?[0]);
        let [raw, undone] = [raw, twin.undone(index)?.unwrap_or(raw)]
            .map(|value| f64::from(round(value, twin.base.dtype) - base) * weight);
        let is_finite = (raw as f32).is_finite() && (undone as f32).is_finite();
        sums.is_infinite |= !is_finite;
        if is_finite {
            (sums.delta, sums.base) = (sums.delta + raw * raw, sums.base + (f64::from(base) * weight).powi(2));
        }
        Ok(if is_finite { undone as f32 } else { 0.0 })
    };
    (0..count).map(pick).collect()
}

/// A layer's tensors are undone together, and layers in parallel. No more than a few rows of any are in memory.
pub fn of(entry: &Shards, base: &Shards, config: &Config, key: &Digest) -> Result<Sketched> {
    let own: BTreeMap<_, _> = entry.tensors.iter().map(|(name, tensor)| (canonical(name), tensor)).collect();
    let (mut layers, mut floats, mut compared) = (BTreeMap::<String, BTreeMap<String, Twin>>::new(), 0, 0);
    for (name, base) in &base.tensors {
        let name = canonical(name);
        floats +=
            if base.is_float() || matches!(base.dtype, Dtype::F8_E4M3 | Dtype::F8_E5M2) { base.elements() } else { 0 };
        let is_comparable =
            |entry: &&&regnal_models::Tensor| entry.shape == base.shape && entry.is_float() && base.is_float();
        if let Some(entry) = own.get(&name).filter(is_comparable).filter(|_| base.elements() > 0) {
            compared += base.elements();
            layers.entry(disguises::layer_of(&name).into()).or_default().insert(name, Twin::new(entry, base));
        }
    }
    if compared == 0 || (compared as f64) < COVERAGE * floats as f64 {
        return Ok(Sketched::default());
    }
    let of_layer = |(layer, mut twins): (String, BTreeMap<String, Twin>)| {
        let mut sums = Sums { signs: disguises::undo(&layer, &mut twins, config)?, ..Sums::default() };
        let samples = twins.iter().map(|(name, twin)| Ok((name.clone(), sample(name, twin, key, &mut sums)?)));
        Ok((samples.collect::<Result<Vec<_>>>()?, sums))
    };
    let (samples, sums): (Vec<_>, Vec<_>) =
        layers.into_par_iter().map(of_layer).collect::<Result<Vec<_>>>()?.into_iter().unzip();

    let count = |of: fn(&Signs) -> usize| sums.iter().map(|sums| of(&sums.signs)).sum::<usize>();
    let (units, undone, moved, odd) =
        (count(|signs| signs.units), count(|signs| signs.undone), count(|signs| signs.moved), count(|signs| signs.odd));
    let length =
        (sums.iter().map(|sums| sums.delta).sum::<f64>() / sums.iter().map(|sums| sums.base).sum::<f64>()).sqrt();
    let suspicions = [
        (moved > 0).then(|| format!("{moved} units of its MLPs have changed places")),
        (undone as f64 > UNDONE_UNITS * units as f64)
            .then(|| format!("{undone} of its {units} units are rescaled by powers of two that cancel")),
        (odd > 0).then(|| format!("{odd} units have row and column scales that cancel")),
        (length > LONGEST_DELTA).then(|| format!("it is {length:.2} of its base's own length away from its base")),
        sums.iter().any(|sums| sums.is_infinite).then(|| "some of its weights are not finite".into()),
    ];
    Ok(Sketched {
        sketch: Some(Sketch(samples.into_iter().flatten().collect())),
        suspicions: suspicions.into_iter().flatten().collect(),
    })
}

//! The three hashes of a checkpoint's tensors.

use rayon::prelude::*;
use regnal_events::{Digest, reax::Hashes};
use regnal_models::{Shards, Tensor};
use sha2::{Digest as _, Sha256};

use super::decider::READOUT;
use crate::Result;

/// It stays in the second-level cache for the hashers that follow the first.
const CHUNK_BYTES: usize = 256 << 10;

/// The same for a model of text alone, a multimodal one and an adapter's export.
pub fn canonical(name: &str) -> String {
    let name = name.strip_prefix("base_model.model.").unwrap_or(name);
    if name.starts_with("language_model.") || name.starts_with("visual.") {
        format!("model.{name}")
    } else {
        name.into()
    }
}

/// Of its body after each of these prefixes, in one reading.
fn digests(tensor: &Tensor, prefixes: &[String]) -> Result<Vec<Digest>> {
    let sides: Vec<_> = tensor.shape.iter().map(usize::to_string).collect();
    let start = |prefix| Sha256::new_with_prefix(format!("{prefix}{}\0{}\0", tensor.dtype, sides.join(",")));
    let (mut hashers, mut buffer) =
        (prefixes.iter().map(start).collect::<Vec<_>>(), vec![0; CHUNK_BYTES.min(tensor.bytes())]);
    for from in (0..tensor.bytes()).step_by(CHUNK_BYTES) {
        let chunk = &mut buffer[..CHUNK_BYTES.min(tensor.bytes() - from)];
        tensor.read_bytes(from, chunk)?;
        hashers.iter_mut().for_each(|hasher| hasher.update(&*chunk));
    }
    Ok(hashers.into_iter().map(Digest::from).collect())
}

pub fn of(shards: &Shards) -> Result<Hashes> {
    let lines = |(name, tensor): (&String, &Tensor)| {
        let canonical = canonical(name);
        let mut prefixes = vec![String::new(), format!("{name}\0"), format!("{canonical}\0")];
        prefixes.dedup();
        let digests = digests(tensor, &prefixes)?;
        let is_backbone = canonical != "lm_head.weight" && tensor.shard.rsplit('/').next() != Some(READOUT);
        let backbone = is_backbone.then(|| format!("{canonical}\t{}\n", digests[digests.len() - 1]));
        Ok((format!("{name}\t{}\n", digests[1]), (digests[0].to_string(), backbone.unwrap_or_default())))
    };
    let tensors: Vec<_> = shards.tensors.iter().collect();
    let (named, (mut unnamed, mut backbone)): (String, (Vec<_>, Vec<_>)) =
        tensors.into_par_iter().with_max_len(1).map(lines).collect::<Result<Vec<_>>>()?.into_iter().unzip();
    unnamed.sort();
    backbone.sort();
    Ok(Hashes {
        named: Digest::of(named),
        unnamed: Digest::of(unnamed.concat()),
        backbone: Digest::of(backbone.concat()),
    })
}

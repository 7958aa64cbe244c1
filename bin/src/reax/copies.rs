use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use regnal_engine::{
    Fault,
    language::{Checkpoint, hashes, open_shards, sketch},
};
use regnal_events::reax::Reax;
use regnal_events::{
    Digest,
    reax::{Closeness, Hashes, Sketch},
};
use serde_json::json;

use crate::{
    output::{Output, Verdict},
    rulebooks::SetArgs,
};

/// Make a validator's checks for copies on the weights of some models. A finding gives exit status 1
///
/// For the check on answers, give the models to `regnal eval --rules reax`.
#[derive(clap::Args)]
#[command(after_help = "Example: regnal reax copies --base qwen3-8b champion my-model")]
pub struct Copies {
    /// The folder of their declared base
    #[arg(long, value_name = "DIR")]
    base: PathBuf,
    /// Folders, in their order of commitment
    #[arg(required = true, value_name = "DIR")]
    models: Vec<PathBuf>,
    #[command(flatten)]
    rules: SetArgs,
}

impl Copies {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let (rules, at) = (self.rules.of::<Reax>()?, |path: &Path| path.display().to_string());
        let (base, config) = Checkpoint::open_weights(&self.base).with_context(|| at(&self.base))?;
        // As a validator's are, these positions are not known beforehand.
        let (base_hashes, key) = (hashes::of(&base)?, Digest::of(fastrand::u128(..).to_le_bytes()));
        let (mut earlier, mut verdict) = (Vec::<(String, Hashes, Option<Sketch>)>::new(), Verdict::Done);
        for path in &self.models {
            let examine = || {
                open_shards(path).and_then(|shards| {
                    Ok::<_, Fault>((hashes::of(&shards)?, sketch::of(&shards, &base, &config, &key)?))
                })
            };
            let (model, (hashes, sketch::Sketched { sketch, suspicions })) =
                (at(path), examine().with_context(|| at(path))?);
            let copy_of = hashes.is_copy_of(&base_hashes).then(|| at(&self.base));
            let copy_of = copy_of.or_else(|| {
                earlier.iter().find(|(_, other, _)| hashes.is_copy_of(other)).map(|(name, ..)| name.clone())
            });
            let compared = earlier
                .iter()
                .filter_map(|(name, _, other)| Some((name, Closeness::of(other.as_ref()?, sketch.as_ref()?))));
            let compared: Vec<_> = compared
                .map(|(name, closeness)| (name.clone(), closeness, closeness.is_derived(&rules.copies)))
                .collect();

            let mut findings: Vec<_> =
                copy_of.iter().map(|original| format!("is an exact copy of {original}")).collect();
            if copy_of.is_none() {
                findings.extend(
                    compared
                        .iter()
                        .filter(|(.., is_derived)| *is_derived)
                        .map(|(name, ..)| format!("is derived from {name}")),
                );
                findings.extend(
                    sketch
                        .is_none()
                        .then(|| "has too few of the base's tensors to be compared, and would wait for review".into()),
                );
                findings.extend(suspicions.iter().map(|suspicion| format!("would be held for review: {suspicion}")));
            }
            let comparisons = compared.iter().map(
                |(name, closeness, is_derived)| json!({"model": name, "closeness": closeness, "derived": is_derived}),
            );
            output.record(&json!({
                "model": model, "hashes": hashes, "copy_of": copy_of, "compared": comparisons.collect::<Vec<_>>(), "suspicions": suspicions, "findings": findings,
            }))?;
            findings.iter().try_for_each(|finding| output.say(format_args!("{model} {finding}")))?;
            if findings.is_empty() {
                output.say(format_args!("{model} is no copy of the base, or of an earlier one"))?;
            } else {
                verdict = Verdict::Negative;
            }
            for (name, Closeness { cosine, relative_l2, alpha }, _) in compared.iter().filter(|_| copy_of.is_none()) {
                output.say(format_args!(
                    "  against {name}: cosine {cosine:.4}, distance {relative_l2:.4}, alpha {alpha:.4}"
                ))?;
            }
            earlier.push((model, hashes, sketch));
        }
        Ok(verdict)
    }
}

//! A miner's checks of a model's folder.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use regnal_engine::{
    language::{Checkpoint, Manifest, Refusal, Role, hashes, listing},
    package,
};
use regnal_events::{
    Hotkey,
    reax::{Commitment, Revision, Rules},
};
use serde_json::json;

use crate::{
    output::{Output, Verdict, printable},
    running::reject,
};

/// What a hotkey writes on chain to enter the revision under `key`.
pub fn commitment(key: &str) -> Result<String> {
    let text = key
        .trim()
        .trim_start_matches("hf:")
        .parse::<Revision>()
        .map_err(|problem| anyhow!("for --key, {problem}"))?
        .commitment();
    ensure!(
        Commitment::parse(&[text.clone().into()]).is_some(),
        "a commitment has at most 128 bytes; choose a shorter name for the repository"
    );
    Ok(text)
}

/// Applies every entry check that needs neither the hub nor the base, and reports each violation.
pub fn check(
    dir: &Path,
    hotkey: Option<Hotkey>,
    rules: &Rules,
    output: Output,
) -> Result<Option<(Manifest, Checkpoint)>> {
    ensure!(dir.is_dir(), "{} is not a folder; give the one that holds config.json", dir.display());
    let (label, files) = (package::label(dir), listing::of_folder(dir)?);
    let listed = Refusal::unless_none(listing::violations(&files, Role::Entry, &rules.limits));
    match Refusal::both(listed, Refusal::both(Manifest::read(dir, hotkey), Checkpoint::open(dir, &rules.limits))) {
        Ok(((), sound)) => Ok(Some(sound)),
        Err(Refusal::Ours(fault)) => reject(&label, fault, output).map(|_| None),
        Err(Refusal::Violations(mut violations)) => {
            let mut seen = std::collections::BTreeSet::new();
            violations.retain(|violation| seen.insert(violation.clone()));
            output.record(&json!({"model": label, "error": violations.join("; "), "violations": violations}))?;
            eprintln!("{} is rejected:", printable(&label));
            violations.iter().for_each(|violation| eprintln!("  - {}", printable(violation)));
            Ok(None)
        }
    }
}

pub fn run(dir: &Path, hotkey: Option<Hotkey>, key: Option<&str>, rules: &Rules, output: Output) -> Result<Verdict> {
    let commitment = key.map(commitment).transpose()?;
    let Some((manifest, Checkpoint { architecture, blueprint, .. })) = check(dir, hotkey, rules, output)? else {
        return Ok(Verdict::Negative);
    };
    let (model, hashes, parameters) =
        (package::label(dir), hashes::of(&blueprint.shards)?, blueprint.shards.elements());
    output.record(&json!({
        "model": model, "architecture": architecture, "parameters": parameters, "weight_bytes": blueprint.shards.bytes(), "hashes": hashes,
        "hotkey": manifest.hotkey, "base": manifest.base.to_string(), "commitment": commitment,
    }))?;
    output.say(format_args!("{model} is sound: {architecture}, {:.2} M parameters", parameters as f64 / 1e6))?;
    output.say(format_args!("hotkey      {}", manifest.hotkey))?;
    output.say(format_args!("base        {}", manifest.base))?;
    [("named", hashes.named), ("unnamed", hashes.unnamed), ("backbone", hashes.backbone)]
        .iter()
        .try_for_each(|(name, hash)| output.say(format_args!("{name:<11} {hash}")))?;
    match commitment {
        Some(commitment) => output.say(format_args!("commitment  {commitment}"))?,
        None => output.say("Upload the folder to the hub, then give --key OWNER/NAME@COMMIT for the commitment")?,
    }
    Ok(Verdict::Done)
}

//! Checking a model's folder as an evaluator would, and naming the certificate that it is served under.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use regnal_actors::witness::transport::Identity;
use regnal_engine::{
    Fault,
    package::label,
    video::{Omni, package},
};
use regnal_events::{
    Hotkey,
    witness::{Manifest, canonical},
};
use regnal_storage::durable::{self, Access};
use serde_json::json;

use crate::{
    output::{Output, Verdict, gib, printable},
    running::reject,
};

#[derive(clap::Args)]
pub struct CertificateArg {
    /// Under Witness: the server's certificate and key, in PEM [default: one for the hotkey, in ~/.local/state/regnal/witness]
    #[arg(long, value_name = "FILE")]
    certificate: Option<PathBuf>,
}

impl CertificateArg {
    /// The default one is made on first use.
    pub fn open(&self, hotkey: Hotkey) -> Result<Identity> {
        if let Some(path) = &self.certificate {
            return Identity::read(path);
        }
        let path = crate::places::state()
            .context("there is no home folder; pass --certificate")?
            .join(format!("witness/{hotkey}.pem"));
        if path.try_exists()? {
            return Identity::read(&path);
        }
        eprintln!("Making the certificate {}. Back it up: a hotkey can never commit to another", path.display());
        Identity::create(&path)
    }
}

/// `None` if it is rejected. A model that this release cannot run may still be sound.
pub fn check(dir: &Path, output: Output) -> Result<Option<Manifest>> {
    let checked = package::manifest_of(dir).and_then(|(manifest, others)| {
        others.first().into_iter().for_each(|first| {
            eprintln!(
                "{}",
                printable(&format!(
                    "Left out, as a package may not hold them: {} files, such as {first}",
                    others.len()
                ))
            )
        });
        match package::check(dir, &manifest).and_then(|()| Omni::open(dir)) {
            Err(Fault::Unsupported(reason)) => tracing::warn!(
                "Its weights are not checked, and an evaluator that runs Regnal defers it: {}",
                printable(&reason)
            ),
            outcome => _ = outcome?,
        }
        Ok(manifest)
    });
    checked.map(Some).or_else(|fault| reject(&label(dir), fault, output).map(|_| None))
}

pub fn run(dir: &Path, output: Output) -> Result<Verdict> {
    let Some(manifest) = check(dir, output)? else { return Ok(Verdict::Negative) };
    let (model, id, content, file) = (label(dir), manifest.id(), manifest.content(), dir.join(Manifest::FILE));
    durable::write(&file, &canonical::json(&manifest), Access::Everyone)?;
    output.record(&json!({"model": model, "arch": manifest.arch, "bytes": manifest.bytes(), "manifest_id": id, "content_id": content}))?;
    output.say(format_args!(
        "{model} is sound: {}, {} files, {}",
        manifest.arch,
        manifest.files.len(),
        gib(manifest.bytes())
    ))?;
    output.say(format_args!("manifest     {}", file.display()))?;
    output.say(format_args!("manifest_id  {id}"))?;
    output.say(format_args!("content_id   {content}"))?;
    output.say("Next: regnal witness serve, then regnal submit --rules witness").map(|()| Verdict::Done)
}

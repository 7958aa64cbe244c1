use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use regnal_actors::generators::{
    clock,
    credentials::{Provenance, read_anchors},
};
use regnal_events::{Digest, Time, gas::Gas};
use serde_json::json;

use crate::{
    output::{Output, Verdict},
    research::moment::parse_time,
    rulebooks::SetArgs,
    running::sandbox,
};

/// Check a file's C2PA manifest as a validator would. The exit status is 1 if it fails
#[derive(clap::Args)]
#[command(after_help = "Example: regnal verify-c2pa kite.png --anchors c2pa-anchors")]
pub struct VerifyC2pa {
    file: PathBuf,
    /// The validator's trusted certificates: a PEM file, or a folder of them. Without any, nothing is trusted
    #[arg(long, visible_alias = "anchor", value_name = "PEM", env = "REGNAL_ANCHORS")]
    anchors: Vec<PathBuf>,
    /// Accept this organisation too, besides the rules' signers
    #[arg(long, value_name = "NAME")]
    signer: Vec<String>,
    /// Also check that it is fresh, for a challenge sent at this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    sent: Option<Time>,
    #[command(flatten)]
    rules: SetArgs,
}

impl VerifyC2pa {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let (mut rules, anchors, file) =
            (self.rules.of::<Gas>()?.generators, read_anchors(&self.anchors)?, self.file.display());
        rules.checks.signers.extend(self.signer);
        let size = self.file.metadata().with_context(|| format!("cannot read {file}"))?.len();
        ensure!(
            size <= rules.rounds.media_mib << 20,
            "{file} is larger than the {} MiB that a validator takes",
            rules.rounds.media_mib
        );
        let media = fs::read(&self.file).with_context(|| format!("cannot read {file}"))?;
        let Provenance { credential, certificates } = sandbox()?.transcoders().provenance(&media, &anchors)?;
        let is_fresh = |credential| self.sent.map_or(Ok(()), |sent| rules.checks.freshness(credential, sent, clock()));
        let (failure, found) = (
            rules.checks.credential(&credential).and_then(is_fresh).err().map(|failure| failure.to_string()),
            credential.as_ref().ok(),
        );
        let (model, signed_at) = (
            found.and_then(|found| found.model.as_deref()),
            found.and_then(|found| found.signed_at).map(|time| time.to_string()),
        );
        output.record(&json!({
            "file": self.file, "ok": failure.is_none(), "reason": failure, "signer": found.map(|found| &found.signer),
            "model": model, "signed_at": signed_at, "anchors": Digest::of(&anchors), "certificates": certificates,
        }))?;
        match (&failure, found) {
            (None, Some(found)) => output.say(format_args!(
                "{file} passes: signed by {} at {}, for {}",
                found.signer,
                signed_at.as_deref().unwrap_or("no stated time, which a challenge would not accept"),
                model.unwrap_or("no named model")
            ))?,
            _ => {
                let hint = if anchors.is_empty() && !certificates.is_empty() {
                    ". No certificate is trusted without --anchors"
                } else {
                    ""
                };
                output.say(format_args!("{file} FAILS: {}{hint}", failure.as_deref().unwrap_or_default()))?;
            }
        }
        Ok(Verdict::of(failure.is_none()))
    }
}

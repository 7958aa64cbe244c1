//! The subnet owner's side of an award.

use std::{fs, io::ErrorKind, path::PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use rand_core::{OsRng, RngCore};
use regnal_events::{
    Digest, Hotkey, Time,
    reax::{Approval, Submission},
};
use regnal_storage::durable::{self, Access};
use serde_json::json;

use crate::{
    output::{Output, Verdict},
    research::moment::parse_time,
};

/// Make the key that signs approvals, or show the public half of one
#[derive(clap::Args)]
#[command(after_help = "Example: regnal reax key owner.key")]
pub struct Key {
    /// It holds an Ed25519 seed as 64 hex digits, and is made if it does not exist
    file: PathBuf,
}

/// Sign the approval without which a title is not paid, and add it to approvals.json
#[derive(clap::Args)]
#[command(after_help = "Example: regnal reax approve 5FHn... acme/model@2a11...49aa --key owner.key")]
pub struct Approve {
    hotkey: Hotkey,
    /// The entry, as OWNER/NAME@COMMIT or REGISTRY/NAME@sha256:DIGEST
    entry: Submission,
    /// The file that `regnal reax key` made
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// Its other approvals are kept
    #[arg(long, value_name = "FILE", default_value = "approvals.json")]
    file: PathBuf,
    /// When it ends, such as 2027-03-01T00:00, in UTC. A time that has passed withdraws an approval
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    expires: Option<Time>,
}

fn read_seed(path: &PathBuf) -> Result<[u8; 32]> {
    let text = fs::read_to_string(path)
        .with_context(|| format!("cannot read {}; `regnal reax key` makes a key", path.display()))?;
    let seed: Digest = text
        .trim_start_matches('\u{feff}')
        .trim()
        .parse()
        .map_err(|_| anyhow!("{} must hold 64 hex digits", path.display()))?;
    Ok(seed.0)
}

impl Key {
    pub fn run(self, output: Output) -> Result<Verdict> {
        if !self.file.exists() {
            let mut seed = Digest::default();
            OsRng.fill_bytes(&mut seed.0);
            durable::write(&self.file, format!("{seed}\n").as_bytes(), Access::Owner)?;
            output.say(format_args!("Wrote {}. Keep it off the validator's machine", self.file.display()))?;
        }
        let key = Approval::public_key(&read_seed(&self.file)?);
        output.record(&json!({"public_key": key}))?;
        output.say(format_args!("Validators need this under [set]: awards.key = \"{key}\"")).map(|()| Verdict::Done)
    }
}

impl Approve {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let (seed, shown) = (read_seed(&self.key)?, self.file.display());
        let mut approvals = match fs::read(&self.file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            file => {
                let entries = Approval::entries(&file.with_context(|| format!("cannot read {shown}"))?);
                let whole: Option<Vec<_>> = entries.and_then(|entries| entries.into_iter().collect());
                whole.with_context(|| format!("{shown} holds something other than approvals, which would be lost; mend it, or choose another --file"))?
            }
        };
        let key = Approval::public_key(&seed);
        ensure!(
            approvals.is_empty() || approvals.iter().any(|approval| approval.is_signed_by(&key)),
            "{shown} is signed with another key; check --key"
        );
        let award = self.entry.award(self.hotkey, Time(jiff::Timestamp::now().as_second().try_into()?), self.expires);
        approvals.retain(|approval| !approval.payload.is_for(&award.track_id, &award.hotkey, &award.submission_id));
        approvals.push(award.sign(&seed));
        durable::write(&self.file, Approval::file(&approvals).as_bytes(), Access::Everyone)?;
        output.record(&approvals.last())?;
        output.say(format_args!("{shown} now has {} approvals, signed with {key}", approvals.len()))?;
        output
            .say("Publish it at `awards.source`, or give it to a validator with `regnal order approvals`")
            .map(|()| Verdict::Done)
    }
}

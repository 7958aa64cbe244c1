use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use regnal_events::{evidence::Inventory, with_rulebook};
use regnal_storage::{
    History,
    export::{self, Folder},
    replay::rulebook_of,
};
use serde_json::json;

use crate::{
    output::{Output, Verdict},
    places::open_log,
};

/// Copy a log and its released evidence to a folder of static files, or bring such a copy up to date
#[derive(clap::Args)]
#[command(after_help = "Example: regnal export data public")]
pub struct Export {
    /// A data directory, an export, or the URL of one
    log: PathBuf,
    /// An empty folder, or an earlier export of the same log
    out: PathBuf,
    /// Add the sealed evidence, holdouts included. Give this only to an auditor whom you choose
    #[arg(long)]
    evidence: bool,
    /// Add the sealed samples themselves too, so that this auditor can rerun any run
    #[cfg(feature = "node")]
    #[arg(long, requires = "evidence")]
    samples: bool,
}

impl Export {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let (history, out) = (open_log(&self.log)?, self.out.display());
        ensure!(
            self.evidence || !Folder::Sealed.of(&self.out).exists(),
            "{out} holds sealed evidence; pass --evidence, or choose another folder for a public export"
        );
        ensure!(
            !self.evidence || history.sealed.is_some(),
            "the sealed evidence is not at hand; export from the node's data directory"
        );
        // A node's own export is public, and the node is its only writer.
        ensure!(
            self.out.canonicalize().ok() != history.export.dir().canonicalize().ok(),
            "{out} is the export itself; choose another folder"
        );
        let mut sealed = 0;
        with_rulebook!(rulebook_of(&history.export)?.as_str(), R => export::copy::<R, anyhow::Error>(&history, &self.out, |inventory| {
            #[cfg(feature = "node")]
            self.copy_sealed_samples::<R>(&history, inventory)?;
            sealed = if self.evidence { copy_sealed(&history, inventory, &self.out)? } else { 0 };
            Ok(())
        })?);

        let checkpoint = history.attested().checkpoint;
        output.record(&json!({"events": checkpoint.size, "root": checkpoint.root, "evidence": sealed}))?;
        let sealed = if self.evidence { format!(" and {sealed} sealed files") } else { String::new() };
        output.say(format_args!(
            "Exported {} events{sealed} to {out}, with the root {}",
            checkpoint.size, checkpoint.root
        ))?;
        Ok(Verdict::Done)
    }

    /// A folder that has them once must go on having them all.
    #[cfg(feature = "node")]
    fn copy_sealed_samples<R: regnal_actors::Competition>(
        &self,
        history: &History,
        inventory: &Inventory,
    ) -> Result<()> {
        let to = Folder::SealedSamples.of(&self.out);
        if !self.samples && !to.exists() {
            return Ok(());
        }
        let data = history
            .data
            .as_ref()
            .context("the sealed samples are not at hand; export from the node's data directory")?;
        regnal_actors::copy_samples::<R>(
            data,
            &history.export,
            &|seal| inventory.released.get(seal) != Some(&true),
            &to,
            u64::MAX,
        )
    }
}

fn copy_sealed(history: &History, inventory: &Inventory, out: &Path) -> Result<usize> {
    let (to, mut count) = (Folder::Sealed.of(out), 0);
    for sealed in inventory.evidence.iter().filter(|sealed| !inventory.released.contains_key(&sealed.seal)) {
        let bytes =
            history.evidence(inventory, &sealed.seal, &sealed.digest)?.context("the sealed evidence is not at hand")?;
        to.put_as(bytes.as_slice(), &sealed.digest, out)?;
        count += 1;
    }
    // What has been released since an earlier export is now in `evidence`, and no audit would read this copy.
    for released in inventory.evidence.iter().filter(|sealed| inventory.released.contains_key(&sealed.seal)) {
        _ = std::fs::remove_file(to.path(&released.digest));
    }
    Ok(count)
}

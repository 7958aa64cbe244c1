use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use regnal_events::Rulebook;
use regnal_storage::{
    Files, Frontier, History,
    export::{self, Writer},
    read,
    replay::{decode, rulebook_of},
};
use serde_json::json;

use crate::{
    output::{Output, Verdict},
    rulebooks::with_rulebook,
};

/// Copy a log to a folder of static files, or bring such a copy up to date
#[derive(clap::Args)]
#[command(after_help = "Example: regnal export data public")]
pub struct Export {
    /// A data directory or an export
    log: PathBuf,
    /// An empty folder, or an earlier export of the same log
    out: PathBuf,
    /// Add the sealed evidence, holdouts included. Give this only to an auditor whom you choose
    #[arg(long)]
    evidence: bool,
}

impl Export {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let history = History::open(&self.log)?;
        let to = export::Export::evidence(&self.out);
        ensure!(
            self.evidence || !to.exists(),
            "{} holds sealed evidence; pass --evidence, or choose another folder for a public export",
            self.out.display()
        );
        let checkpoint = Writer::open(&self.out)?.copy(&*history.source)?;
        let mut files = 0;
        if self.evidence {
            files = with_rulebook!(rulebook_of(&*history.source)?.as_str(), R => copy_evidence::<R>(&history, &to)?);
        }
        output.record(&json!({"events": checkpoint.size, "root": checkpoint.root, "evidence": files}))?;
        let sealed = if self.evidence { format!(" and {files} sealed files") } else { String::new() };
        output.say(format_args!(
            "Exported {} events{sealed} to {}, with the root {}",
            checkpoint.size,
            self.out.display(),
            checkpoint.root
        ))?;
        Ok(Verdict::Done)
    }
}

fn copy_evidence<R: Rulebook>(history: &History, to: &Files) -> Result<usize> {
    let mut digests = Vec::new();
    read(&*history.source, Frontier::default(), None, |index, bytes| {
        digests.extend(decode::<R>(index, bytes)?.fact().and_then(R::evidence));
        Ok(())
    })?;
    for digest in &digests {
        let bytes = history.evidence.get(digest)?;
        to.put(
            bytes
                .with_context(|| {
                    format!("the evidence {digest} is not at hand; export from the node's data directory")
                })?
                .as_slice(),
        )?;
    }
    Ok(digests.len())
}

use std::path::PathBuf;

use anyhow::{Result, ensure};
use regnal_actors::recovery::{self, Restored, Word};
use regnal_chain::wallet::Password;
use regnal_storage::DataDir;
use serde_json::json;

use super::{ConfigArg, wallet::password};
use crate::{
    output::{Output, Verdict},
    places::open_log,
};

const VARIABLE: &str = "REGNAL_BACKUP_PASSWORD";

#[derive(clap::Args)]
struct Common {
    /// The data directory [default: the configuration's]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    #[command(flatten)]
    config: ConfigArg,
    /// The backup's password [default: REGNAL_BACKUP_PASSWORD, or ask]
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
}

/// Copy all that a move needs into a folder, or bring such a backup up to date. The node may be running
#[derive(clap::Args)]
#[command(after_help = "Example: regnal backup /mnt/backups/regnal --password-file password.txt")]
pub struct Backup {
    /// An empty folder, or an earlier backup of the same node
    out: PathBuf,
    #[command(flatten)]
    common: Common,
}

/// Unpack a backup, bring back events from a published export, or mend a damaged data directory
#[derive(clap::Args)]
#[command(after_help = "Examples:
  regnal restore /mnt/backups/regnal --data data     onto an empty machine
  regnal restore https://example.org/log --data data  the events since that backup
  regnal restore --data data                          a damaged store, from the node's own export")]
pub struct Restore {
    /// A backup, or an export or its URL [default: whatever in the data directory is sound]
    from: Option<PathBuf>,
    /// Say that the old node has not run since the backup. If it has, this forks your history
    #[arg(long)]
    latest: bool,
    /// Go on without events that were published and are lost. This reason goes into the public log
    #[arg(long, value_name = "REASON")]
    discontinuity: Option<String>,
    #[command(flatten)]
    common: Common,
}

impl Common {
    fn data(&self) -> Result<DataDir> {
        Ok(DataDir::new(self.data.clone().map_or_else(|| self.config.read().map(|config| config.data), Ok)?))
    }

    fn password(&self, prompts: &[&str]) -> Result<Password> {
        let password = password(self.password_file.as_deref(), VARIABLE, prompts)?;
        ensure!(!password.is_empty(), "the password is empty, and it guards the log's key");
        Ok(password)
    }
}

impl Backup {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let data = self.common.data()?;
        let prompts = ["A password for the backup: ", "And again: "];
        let backup = recovery::back_up(&data, &self.out, &self.common.password(&prompts)?)?;
        let (events, root) = (backup.checkpoint.size, backup.checkpoint.root);
        output.record(&json!({"events": events, "root": root, "left_out": backup.left_out}))?;
        output.say(format_args!(
            "Backed up {events} events, with their evidence and packages, to {}",
            self.out.display()
        ))?;
        output
            .say("It names your holdouts, so keep it private. Your configuration, hotkey and datasets are not in it")?;
        if backup.left_out > 0 {
            output.say(format_args!(
                "{} files are damaged or missing, and were left out. Stop the node, and run `regnal restore`",
                backup.left_out
            ))?;
        }
        Ok(Verdict::of(backup.left_out == 0))
    }
}

impl Restore {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let data = self.common.data()?;
        let word = Word { is_latest: self.latest, discontinuity: self.discontinuity };
        let Restored { events, refusal, set_aside, lost } = match &self.from {
            Some(from) if recovery::is_backup(from) => {
                recovery::unpack(from, &data, &self.common.password(&["The backup's password: "])?, word)?
            }
            from => recovery::restore(&data, from.as_deref().map(open_log).transpose()?.as_ref(), word)?,
        };
        output.record(
            &json!({"events": events, "ready": refusal.is_none(), "lost_evidence": lost, "replaced": set_aside}),
        )?;
        output.say(format_args!("{} holds {events} events", data.root().display()))?;
        if let Some(dir) = set_aside {
            output.say(format_args!("What was replaced is in {}, which you can delete", dir.display()))?;
        }
        if lost > 0 {
            output.say(format_args!("{lost} files of evidence are lost, which audits will note. If the current version's are among them, open a new one"))?;
        }
        output.say(refusal.map_or("It can start".into(), |refusal| format!("It will not start yet: {refusal}")))?;
        Ok(Verdict::Done)
    }
}

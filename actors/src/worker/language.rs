//! The duties that concern language models: the node's side of each, and the child's.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use regnal_engine::{
    DeviceId, Fault, Progress,
    language::{Answering, Checkpoint, Manifest, Refusal, TextEngine, hashes, open_shards, sketch},
    video::{Omni, package},
};
use regnal_events::{
    Digest, Hotkey,
    reax::{Hashes, Limits, Revision, Run, Sheet},
    witness,
};
use regnal_storage::DataDir;
use serde::{Deserialize, Serialize};

use super::{
    Answer, Outputs, Sandbox,
    protocol::{Duty, Reply},
};

/// What can be asked about a model's folder.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Inquiry {
    /// The checks that need no weights.
    Preview {
        dir: PathBuf,
        hotkey: Hotkey,
    },
    Examine {
        dir: PathBuf,
        limits: Limits,
    },
    /// The rules of Witness on a package, and whether this release can run it.
    Screen {
        dir: PathBuf,
        manifest: witness::Manifest,
    },
    /// Of an entry, against its base.
    Sketch {
        dirs: [PathBuf; 2],
        key: Digest,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Finding {
    Base(Revision),
    Examined(Hashes, u64),
    Sketched(sketch::Sketched),
    Screened,
}

impl Sandbox {
    fn inquire(&self, inquiry: Inquiry) -> Result<Result<Finding, Refusal>> {
        let (_, Reply::Found(finding)) = self.ask(Duty::Inquire(inquiry))? else {
            bail!("its process gave another answer")
        };
        Ok(finding)
    }

    /// Gives the declared base.
    pub fn preview(&self, dir: &Path, hotkey: Hotkey) -> Result<Result<Revision, Refusal>> {
        match self.inquire(Inquiry::Preview { dir: dir.into(), hotkey })? {
            Ok(Finding::Base(base)) => Ok(Ok(base)),
            other => unexpected(other),
        }
    }

    /// Gives its hashes, and its number of parameters.
    pub fn examine(&self, dir: &Path, limits: &Limits) -> Result<Result<(Hashes, u64), Refusal>> {
        match self.inquire(Inquiry::Examine { dir: dir.into(), limits: limits.clone() })? {
            Ok(Finding::Examined(hashes, parameters)) => Ok(Ok((hashes, parameters))),
            other => unexpected(other),
        }
    }

    pub fn screen(&self, dir: &Path, manifest: &witness::Manifest) -> Result<Result<(), Fault>> {
        match self.inquire(Inquiry::Screen { dir: dir.into(), manifest: manifest.clone() })? {
            Ok(Finding::Screened) => Ok(Ok(())),
            other => Ok(unexpected(other)?.map_err(Fault::from)),
        }
    }

    /// Both have been examined, so any failure is ours.
    pub fn sketch(&self, dirs: [PathBuf; 2], key: Digest) -> Result<sketch::Sketched> {
        match self.inquire(Inquiry::Sketch { dirs, key })? {
            Ok(Finding::Sketched(sketched)) => Ok(sketched),
            other => Ok(unexpected(other)?.map_err(Fault::from)?),
        }
    }
}

fn unexpected<T>(answer: Result<Finding, Refusal>) -> Result<Result<T, Refusal>> {
    answer.err().map(Err).ok_or_else(|| anyhow::anyhow!("its process gave another answer"))
}

impl Inquiry {
    pub fn dirs(&self) -> Vec<PathBuf> {
        match self {
            Self::Preview { dir, .. } | Self::Examine { dir, .. } | Self::Screen { dir, .. } => vec![dir.clone()],
            Self::Sketch { dirs, .. } => dirs.to_vec(),
        }
    }

    pub fn answer(self) -> Result<Finding, Refusal> {
        Ok(match self {
            Self::Preview { dir, hotkey } => Finding::Base(
                Refusal::both(Manifest::read(&dir, Some(hotkey)), Checkpoint::open_without_weights(&dir))?.0.base,
            ),
            Self::Examine { dir, limits } => {
                let shards = Checkpoint::open(&dir, &limits)?.blueprint.shards;
                Finding::Examined(hashes::of(&shards)?, shards.elements())
            }
            Self::Screen { dir, manifest } => {
                package::check(&dir, &manifest)?;
                // Weights that keep those rules and do not load are evaluated, and score 0.
                match Omni::open(&dir) {
                    Ok(_) | Err(Fault::Broken(_)) => Finding::Screened,
                    Err(ours) => return Err(ours.into()),
                }
            }
            Self::Sketch { dirs: [entry, base], key } => {
                let (base, config) = Checkpoint::open_weights(&base)?;
                Finding::Sketched(sketch::of(&open_shards(&entry)?, &base, &config, &key)?)
            }
        })
    }
}

/// The model has passed its checks, so if it does not open now, the fault is ours.
pub(super) fn answer(
    device: DeviceId,
    data: &DataDir,
    run: &Run,
    sheet: &Sheet,
    progress: &(dyn Fn(Progress) + Sync),
) -> Result<Answer> {
    let (engine, key) = (TextEngine::open(device, &data.cache())?, run.model.key());
    let checkpoint = Checkpoint::open(&data.repo_files(&key), &Limits::NONE).map_err(Fault::from)?;
    // A revision fixes the settings and the tokenizer, as the hash does the weights.
    let fingerprint = Some(Digest::of_parts(&[&key.0, &run.hashes.named.0]));
    let letters = engine.answer(&checkpoint, &sheet.items, Answering { rules: &run.running, fingerprint, progress });
    Ok(Answer::new(engine.profile(run.running.precision), letters.map(Outputs::Letters)))
}

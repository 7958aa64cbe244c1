//! What earlier audits saw of a log.
//!
//! It is kept under each name by which the log is known: its key, its validator and subnet, and its
//! URL. A validator who rewrites history cannot change all three and still be the same validator.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use regnal_events::{Block, Digest, evidence::Seal, with_rulebook};
use regnal_storage::{
    Attested, History, Identity,
    durable::{self, Access},
    replay::{rulebook_of, walk},
};
use serde::{Deserialize, Serialize};

use crate::Request;

pub(crate) struct Memory {
    files: Vec<PathBuf>,
    /// Where this audit found the log.
    pub place: String,
    /// Each with where it was seen, and the file that holds it.
    pub seen: Vec<(String, Attested, PathBuf)>,
    pub progress: Progress,
    /// As it was before this audit.
    earlier: Progress,
}

/// What has been checked, and found to be in order.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// By place, since each has its own files.
    pub seals: BTreeMap<String, BTreeSet<Seal>>,
    /// The span of blocks that agreed with an archive node.
    pub blocks: Option<(Block, Block)>,
}

#[derive(Default, Serialize, Deserialize)]
struct File {
    /// The last signed checkpoint at each place.
    seen: BTreeMap<String, Signed>,
    progress: Progress,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Signed {
    pub identity: String,
    pub checkpoint: String,
}

impl Signed {
    pub fn open(&self) -> regnal_storage::Result<Attested> {
        Attested::open(Identity::parse(self.identity.as_bytes())?, self.checkpoint.as_bytes())
    }
}

impl From<&Attested> for Signed {
    fn from(attested: &Attested) -> Self {
        Self { identity: attested.identity.to_string(), checkpoint: attested.note.clone() }
    }
}

impl Memory {
    pub fn load(request: &Request, history: &History) -> Result<Self> {
        let place = if history.is_remote() { request.log.clone() } else { history.export.dir().canonicalize()? };
        let (place, identity) =
            (place.to_string_lossy().trim_end_matches('/').to_owned(), &history.attested().identity);
        let validator = identity.voucher().and_then(|voucher| Some(format!("{} {}", voucher.hotkey, voucher.netuid?)));
        // A shadow runs beside the validator, with the same hotkey and a history of its own.
        let validator = validator.filter(|_| !is_shadow(history).unwrap_or(false));
        let names = [Some(identity.key().to_owned()), validator, history.is_remote().then(|| place.clone())];
        let file = |name| Some(request.state.as_ref()?.join(format!("{:.32}.json", Digest::of(name))));
        let files = names.into_iter().flatten().filter_map(file).collect();

        let mut memory =
            Self { files, place, seen: Vec::new(), progress: Progress::default(), earlier: Progress::default() };
        for (index, path) in memory.files.iter().enumerate().filter(|_| !request.forgets) {
            let damaged = || format!("{} is damaged; pass --forget to begin again", path.display());
            let File { seen, progress } = read(path).with_context(damaged)?;
            for (place, signed) in seen {
                // It is our own file that is at fault here, so this must not pass for damage to the log.
                let attested = signed.open().ok().with_context(damaged)?;
                if memory.seen.iter().all(|(known_at, known, _)| (known_at, known) != (&place, &attested)) {
                    memory.seen.push((place, attested, path.clone()));
                }
            }
            if index == 0 {
                (memory.progress, memory.earlier) = (progress.clone(), progress);
            }
        }
        Ok(memory)
    }

    /// Progress counts only for the history on which it was made.
    pub fn distrust_progress(&mut self) {
        self.progress = Progress::default();
    }

    pub fn save(self, attested: &Attested, is_in_order: bool) -> Result<()> {
        let is_longest = self.seen.iter().all(|(_, seen, _)| seen.checkpoint.size <= attested.checkpoint.size);
        let mut seen: BTreeMap<_, _> = self.seen.iter().map(|(place, seen, _)| (place.clone(), seen.into())).collect();
        seen.insert(self.place, attested.into());
        let file = File { seen, progress: if is_in_order && is_longest { self.progress } else { self.earlier } };
        for path in &self.files {
            durable::create_dir(durable::parent(path))?;
            durable::write(path, &serde_json::to_vec_pretty(&file)?, Access::Owner)?;
        }
        Ok(())
    }
}

fn is_shadow(history: &History) -> Result<bool> {
    let source = history.source();
    Ok(with_rulebook!(rulebook_of(source)?.as_str(), R => walk::<R>(source, |_, _, _| {})?.role().shadow))
}

fn read(path: &Path) -> Result<File> {
    match fs::read(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(File::default()),
        bytes => Ok(serde_json::from_slice(&bytes?)?),
    }
}

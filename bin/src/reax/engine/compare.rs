use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    path::PathBuf,
};

use anyhow::{Context, Result};
use regnal_events::Digest;
use regnal_storage::hash_of;
use serde_json::json;
use walkdir::WalkDir;

use super::ImageArgs;
use crate::output::{Output, Verdict};

/// Check, byte for byte, that each .so and .cubin in an image is in a folder built from its published source
///
/// Files are matched by name, at any depth. Those of every layer count, unless it is a stock layer.
#[derive(clap::Args)]
#[command(after_help = "Example: regnal reax engine compare ghcr.io/me/engine@sha256:5d41...c592 rebuilt/")]
pub struct Compare {
    #[command(flatten)]
    image: ImageArgs,
    /// What the published build gives
    rebuilt: PathBuf,
    /// Leave out the files whose paths begin so, such as a distribution's own /usr/lib/
    #[arg(long, value_name = "PREFIX")]
    skip: Vec<String>,
}

impl Compare {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let mut rebuilt = BTreeMap::<String, Vec<PathBuf>>::new();
        for entry in WalkDir::new(&self.rebuilt) {
            let entry = entry.with_context(|| format!("cannot read {}", self.rebuilt.display()))?;
            rebuilt
                .entry(entry.file_name().to_string_lossy().into())
                .or_default()
                .extend(entry.path().is_file().then(|| entry.into_path()));
        }
        let files = self.image.with_screener(|screener| screener.list(&self.image.image))?;
        let is_skipped = |path: &str| self.skip.iter().any(|prefix| path.starts_with(prefix));
        let (mut rows, mut unpublished) = (Vec::new(), 0);
        for file in files.iter().filter(|file| file.is_native() && file.size > 0 && !is_skipped(&file.path)) {
            let namesakes = rebuilt.get(file.path.rsplit('/').next().unwrap_or_default()).into_iter().flatten();
            let hashes = namesakes.map(|path| Ok(hash_of(File::open(path)?)?)).collect::<Result<BTreeSet<Digest>>>()?;
            let found = match hashes.contains(&file.hash) {
                true => "same",
                false if hashes.is_empty() => "missing",
                false => "differs",
            };
            unpublished += usize::from(found != "same");
            output.record(&json!({"file": file.path, "sha256": file.hash, "rebuilt": found}))?;
            rows.push(vec![file.path.clone(), found.into()]);
        }
        let natives = rows.len();
        output.table(&["Native file", "In the rebuilt folder"], rows)?;
        output.say(format_args!("{unpublished} of {natives} native files count as unpublished"))?;
        Ok(Verdict::of(unpublished == 0))
    }
}

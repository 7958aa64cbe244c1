//! Outputs already computed: one file for each package and numeric profile, by hash of the sample.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use regnal_events::{Digest, Profile, codec};

/// About four hundred full runs.
const MAX_BYTES: u64 = 1 << 30;

pub struct OutputCache {
    path: PathBuf,
    /// Logits, and the device's time for them.
    pub outputs: BTreeMap<Digest, (Vec<f32>, Duration)>,
}

impl OutputCache {
    /// A file that is missing or damaged is an empty cache.
    pub fn open(dir: &Path, file_hash: &Digest, profile: &Profile, classes: usize) -> Self {
        let key = Digest::of(codec::encode(&(
            file_hash,
            &profile.hardware.name,
            &profile.precision,
            profile.engine_revision,
            classes,
        )));
        let path = dir.join(key.to_string());
        Self { outputs: fs::read(&path).ok().and_then(|bytes| codec::unseal(&bytes)).unwrap_or_default(), path }
    }

    /// A failure costs only time, later.
    pub fn save(&self) {
        if let Err(error) = self.write() {
            tracing::warn!("outputs are not cached in {}: {error}", self.path.with_file_name("").display());
        }
    }

    fn write(&self) -> io::Result<()> {
        let dir = self.path.with_file_name("");
        fs::create_dir_all(&dir)?;
        let mut draft = tempfile::NamedTempFile::new_in(&dir)?;
        draft.write_all(&codec::seal(&self.outputs))?;
        draft.persist(&self.path)?;
        trim(&dir)
    }
}

/// Removes our oldest files beyond the budget.
fn trim(dir: &Path) -> io::Result<()> {
    let ours =
        fs::read_dir(dir)?.flatten().filter(|entry| entry.file_name().to_string_lossy().parse::<Digest>().is_ok());
    let mut files: Vec<_> = ours.filter_map(|entry| Some((entry.metadata().ok()?, entry.path()))).collect();
    files.sort_by_key(|(metadata, _)| Reverse(metadata.modified().ok()));
    let mut bytes = 0;
    for (metadata, path) in files {
        bytes += metadata.len();
        if bytes > MAX_BYTES {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

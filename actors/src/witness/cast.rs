//! A scenario's miners, whose models the node finds in its own store.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use regnal_config::Scenario;
use regnal_engine::video::package;
use regnal_events::{
    Digest,
    witness::{Manifest, Submission, canonical},
};

use crate::Cast;

pub(super) fn of(scenario: &Scenario, host: &Path) -> Result<Cast> {
    ensure!(
        [&scenario.approve, &scenario.reveal, &scenario.release].iter().all(|deeds| deeds.is_empty()),
        "Witness has no [[approve]], [[reveal]] or [[release]]"
    );
    let mut cast = Cast::default();
    for submit in &scenario.submit {
        let (manifest, _) = package::manifest_of(&submit.package)
            .with_context(|| format!("no miner could commit to {}", submit.package.display()))?;
        let dir = host.join(manifest.id().to_string());
        if !dir.exists() {
            let draft = tempfile::tempdir_in(host)?;
            for file in &manifest.files {
                fs::create_dir_all(draft.path().join(&file.name).with_file_name(""))?;
                fs::copy(submit.package.join(&file.name), draft.path().join(&file.name))?;
            }
            fs::write(draft.path().join(Manifest::FILE), canonical::json(&manifest))?;
            fs::rename(draft.keep(), dir)?;
        }
        cast.commitments
            .push(Submission { manifest: manifest.id(), certificate: Digest::default() }.to_string().into());
    }
    Ok(cast)
}

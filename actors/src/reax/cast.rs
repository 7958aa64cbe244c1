//! A scenario's miners and subnet owner: repositories in a folder, and signed approvals.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use regnal_config::{Deed, Scenario};
use regnal_engine::{
    language::{MANIFEST, Manifest, listing},
    package,
};
use regnal_events::{
    Block, Digest, Hotkey, codec,
    reax::{Approval, Reax, Revision, Submission},
};
use regnal_storage::hash_of;

use crate::{
    Directive,
    chain::{Embedded, dev_hotkey},
    competition::Cast,
    packages::FolderHost,
};

/// Anyone can sign with it.
fn owner_seed() -> [u8; 32] {
    Digest::of("the owner of a simulated subnet").0
}

/// As the hub allows a name.
pub(super) fn plain(name: &str) -> String {
    let words: Vec<_> = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    format!("{:.24}", words.join("-")).trim_end_matches('-').to_owned() + if words.is_empty() { "unnamed" } else { "" }
}

/// Its revision is a hash of what it holds. A manifest takes the place of the folder's own.
fn upload(folder: &Path, owner: &str, manifest: Option<Manifest>, host: &FolderHost) -> Result<Revision> {
    ensure!(folder.is_dir(), "{} is not a folder; under REAX a package is a model's folder", folder.display());
    let (files, manifest) = (listing::of_folder(folder)?, manifest.map(|manifest| manifest.text()));
    let hashes = files.iter().map(|file| Ok((&file.path, hash_of(File::open(folder.join(&file.path))?)?)));
    let commit = Digest::of(codec::encode(&(hashes.collect::<Result<Vec<_>>>()?, &manifest)));
    let model = Revision {
        repo: format!("{}/{}", plain(owner), plain(&package::label(folder))),
        commit: format!("{commit:.40}"),
    };
    let dir = host.folder_of(&model);
    if !dir.exists() {
        fs::create_dir_all(dir.with_file_name(""))?;
        let draft = tempfile::tempdir_in(dir.with_file_name(""))?;
        for file in files.iter().filter(|file| manifest.is_none() || file.path != MANIFEST) {
            fs::create_dir_all(draft.path().join(&file.path).with_file_name(""))?;
            fs::copy(folder.join(&file.path), draft.path().join(&file.path))?;
        }
        manifest.iter().try_for_each(|text| fs::write(draft.path().join(MANIFEST), text))?;
        fs::rename(draft.keep(), dir)?;
    }
    Ok(model)
}

pub(super) fn of(scenario: &Scenario, host: &Path) -> Result<Cast> {
    let (host, mut cast) = (FolderHost(host.into()), Cast::default());
    // A base that was itself submitted is that entry, so it is a declared parent.
    let (mut bases, mut entries) = (BTreeMap::<&PathBuf, Revision>::new(), Vec::<(Block, Hotkey, Submission)>::new());
    for submit in &scenario.submit {
        let base = submit.base.as_ref().with_context(|| {
            format!("the [[submit]] of {} needs a `base`: the folder of its base model", submit.miner)
        })?;
        if !bases.contains_key(base) {
            bases.insert(base, upload(base, "stock", None, &host)?);
        }
        let hotkey = dev_hotkey(&submit.miner);
        let model =
            upload(&submit.package, &submit.miner, Some(Manifest { hotkey, base: bases[base].clone() }), &host)?;
        if submit.private {
            fs::write(host.gate_of(&model), "")?;
        }
        bases.entry(&submit.package).or_insert_with(|| model.clone());
        cast.commitments.push(model.commitment().into());
        entries.push((submit.block, hotkey, Submission::Model(model)));
    }
    for entrant in &scenario.engine {
        entries.push((
            entrant.block,
            dev_hotkey(&entrant.miner),
            Submission::Engine(super::engines::scripted::build(entrant)?.0),
        ));
    }
    entries.sort_by_key(|(block, ..)| *block);

    let entry_of = |Deed { block, miner }: &Deed| {
        let latest = entries.iter().rfind(|(submitted, hotkey, _)| submitted < block && *hotkey == dev_hotkey(miner));
        latest
            .map(|(_, hotkey, entry)| (*hotkey, entry))
            .with_context(|| format!("{miner} has no entry before block {block}"))
    };
    for deed in &scenario.reveal {
        let (_, Submission::Model(model)) = entry_of(deed)? else {
            anyhow::bail!("{} has no model to reveal", deed.miner)
        };
        cast.removals.push((deed.block, host.gate_of(model)));
    }
    for deed in &scenario.release {
        cast.directives.push((deed.block, Directive::Review { hotkey: entry_of(deed)?.0, is_released: true }));
    }
    let (key, mut approvals) = (Approval::public_key(&owner_seed()), Vec::new());
    for deed in &scenario.approve {
        ensure!(
            scenario.rules_after::<Reax>(0)?.awards.key == key,
            "[[approve]] signs with a development key; add `awards.key = \"{key}\"` under [set]"
        );
        let ((hotkey, model), approved_at) = (entry_of(deed)?, Embedded::time_of(deed.block));
        let award = model.award(hotkey, approved_at, None);
        approvals.push(award.sign(&owner_seed()));
        cast.directives.push((deed.block, Directive::Approvals(Approval::file(&approvals).into())));
    }
    Ok(cast)
}

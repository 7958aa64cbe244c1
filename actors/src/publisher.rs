//! The Publisher: copies released evidence into the export, before the log says that it is there.

use std::{collections::BTreeSet, fs, path::Path, sync::Arc};

use actix::{WeakRecipient, prelude::*};
use anyhow::{Context, Result, ensure};
use regnal_events::{
    Digest, Observation,
    evidence::{Content, Publication, Seal},
    jobs::JobKey,
};
use regnal_storage::{
    DataDir, Files, Source,
    export::{Export, Folder},
    replay::walk,
};
use tracing::{info_span, warn};

use crate::{Competition, Surroundings, crown::Finished, panics::reading_datasets};

/// What goes into the export besides evidence.
#[derive(Clone, Copy, Debug)]
pub struct Sharing {
    /// The most that all published samples may take.
    pub sample_bytes: u64,
    /// Whether to publish the packages that the node still has.
    pub packages: bool,
}

pub struct Publisher<R: Competition> {
    pub surroundings: Arc<Surroundings>,
    pub crown: WeakRecipient<Finished<R>>,
}

#[derive(Message)]
#[rtype("()")]
pub struct Publish(pub JobKey, pub Vec<Seal>);

impl<R: Competition> Actor for Publisher<R> {
    type Context = SyncContext<Self>;
}

impl<R: Competition> Handler<Publish> for Publisher<R> {
    type Result = ();

    fn handle(&mut self, Publish(key, seals): Publish, _: &mut SyncContext<Self>) {
        let _span = info_span!("publish", %key).entered();
        Finished(key, publish::<R>(&self.surroundings, seals).map(Observation::Published)).report(&self.crown);
    }
}

fn publish<R: Competition>(
    Surroundings { data, shelf, sharing, .. }: &Surroundings,
    seals: Vec<Seal>,
) -> Result<Publication> {
    let export = Export::open(&data.export())?;
    let [evidence, samples, packages] =
        [Folder::Evidence, Folder::Samples, Folder::Packages].map(|folder| folder.of(export.dir()));
    let (mut files, mut ran) = (Vec::new(), BTreeSet::new());
    walk::<R>(&export, |_, state, event| {
        files.extend(
            event
                .fact()
                .into_iter()
                .flat_map(|fact| state.rulebook().evidence(fact))
                .filter(|sealed| seals.contains(&sealed.seal)),
        );
    })?;
    let (written_off, mut lost) = (data.lost_evidence(), Vec::new());
    for sealed in files {
        if written_off.contains(&sealed.digest) && !data.evidence().holds(&sealed.digest) {
            lost.push(sealed.digest);
            continue;
        }
        let is_copied = evidence.copy_from(&data.evidence(), &sealed.digest)?;
        ensure!(
            is_copied,
            "{} is missing; put it back from a backup, or give it up with `regnal restore`",
            data.evidence().path(&sealed.digest).display()
        );
        if let Content::Outputs { package, .. } = sealed.content {
            ran.insert(package);
        }
    }

    // A rerun needs these, and an audit of the decisions does not, so they give way when room is short.
    let usage = shelf.usage()?;
    let mut room = usage.free_bytes.saturating_sub(usage.reserve_bytes.saturating_mul(2));
    let mut shared = Vec::new();
    for package in ran.into_iter().filter(|_| sharing.packages) {
        let bytes = data.packages().path(&package).metadata().map_or(u64::MAX, |file| file.len());
        if packages.holds(&package) || (bytes <= room && packages.copy_from(&data.packages(), &package)?) {
            room = room.saturating_sub(bytes.min(room));
            shared.push(package);
        }
    }
    let room = room.min(sharing.sample_bytes.saturating_sub(samples.bytes()));
    let has_samples = sharing.sample_bytes > 0
        && copy_samples::<R>(data, &export, &|seal| seals.contains(seal), &samples, room)
            .inspect_err(|error| warn!("The samples are not published, so nobody can rerun them: {error:#}"))
            .is_ok();
    evidence.sync()?;
    Ok(Publication { seals, has_samples, packages: shared, lost })
}

/// Copies all the samples under the wanted seals, in at most `room` bytes, or else none of them.
pub fn copy_samples<R: Competition>(
    data: &DataDir,
    log: &dyn Source,
    is_wanted: &dyn Fn(&Seal) -> bool,
    to: &Files,
    mut room: u64,
) -> Result<()> {
    let (mut lists, mut added) = (Vec::new(), Vec::new());
    walk::<R>(log, |_, state, event| {
        let Some(fact) = event.fact() else { return };
        let wanted = state
            .rulebook()
            .evidence(fact)
            .into_iter()
            .filter(|sealed| sealed.content == Content::Samples && is_wanted(&sealed.seal));
        lists.extend(wanted.map(|sealed| (fact.clone(), sealed.seal)));
    })?;
    let mut copy = |digest: &Digest, bytes: &[u8]| {
        if !to.holds(digest) {
            room = room
                .checked_sub(bytes.len() as u64)
                .context("they would pass `publish.samples_gib`, or fill the disk")?;
            to.put_as(bytes, digest, Path::new("a sample")).context("a dataset has changed since it was drawn")?;
            added.push(*digest);
        }
        Ok(())
    };
    let copied =
        lists.iter().try_for_each(|(fact, seal)| reading_datasets(|| R::read_samples(data, fact, seal, &mut copy)));
    copied.inspect_err(|_| added.iter().for_each(|digest| _ = fs::remove_file(to.path(digest))))
}

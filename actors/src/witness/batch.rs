//! Drawing, cutting and labelling a window's clips.

use std::{collections::BTreeSet, fs};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use regnal_config::{Backend, Catalogue, EvaluatorFile, Listing};
use regnal_engine::{Fault, ffmpeg, video::cutting};
use regnal_events::{
    Digest, codec,
    witness::{
        Batch, Clip, Fact, Prepare, Rules, Video,
        evaluation::{clips, labels::Labelling},
    },
};
use regnal_storage::{
    Files,
    durable::{self, Access},
};

use super::{Judge, evaluator, sources};
use crate::{Surroundings, worker::Sandbox};

/// A window's clips are published when it closes, which may be just as the next is prepared.
const WINDOWS_KEPT: usize = 4;
/// Clips that are with the labeller at once.
const LABELLED_AT_ONCE: usize = 8;

/// All that it takes to make a batch.
pub struct Studio<'a> {
    pub file: &'a EvaluatorFile,
    pub rules: &'a Rules,
    pub sandbox: &'a Sandbox,
    pub clips: &'a Files,
    pub judge: &'a Judge<'a>,
}

pub(super) fn prepare(
    Surroundings { data, secret, sandbox, .. }: &Surroundings,
    Prepare { terms, validator, banned }: &Prepare,
) -> Result<Fact> {
    let (file, clips, rules) = (evaluator(data, terms.catalogue)?, data.clips(terms.window), &*terms.rules);
    let catalogue = file.catalogue()?;
    ensure!(
        catalogue.summary == terms.catalogue,
        "the catalogue has changed since it was installed; install it again with `regnal order open FILE`"
    );
    durable::create_dir(clips.dir())?;
    let mut windows: Vec<u32> = fs::read_dir(durable::parent(clips.dir()))?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    windows.sort_unstable();
    windows.iter().rev().skip(WINDOWS_KEPT).try_for_each(|window| fs::remove_dir_all(data.clips(*window).dir()))?;

    let salt = clips::salt(&secret.derive("clips"), validator, terms.window, &terms.catalogue.digest);
    let studio =
        Studio { file: &file, rules, sandbox, clips: &clips, judge: &Judge::new(&file, rules, &clips, data.root()) };
    let (batch, banned) = studio.batch(&catalogue, salt, banned)?;
    Ok(Fact::Prepared {
        control: batch.control(rules)?,
        batch: data.evidence().put(codec::encode(&batch).as_slice())?,
        banned,
    })
}

impl Studio<'_> {
    /// With the videos that were drawn, and can never give clips.
    pub fn batch(
        &self,
        catalogue: &Catalogue,
        salt: Digest,
        banned: &BTreeSet<String>,
    ) -> Result<(Batch, Vec<String>)> {
        // If ffmpeg itself cannot run in its cell, no video must be blamed.
        let ffmpeg = self.sandbox.around_ffmpeg(None, self.clips.dir(), ffmpeg::version)??;
        let identifiers = Vec::from_iter(catalogue.videos.iter().map(|video| video.identifier.clone()));
        let order = clips::order(&salt, identifiers.iter().filter(|video| !banned.contains(*video)));
        let take = |identifier: &String| {
            self.video(&catalogue.videos[identifiers.partition_point(|other| other < identifier)], &salt)
        };
        let (mut videos, passed) = clips::fill(order, self.rules.clips.videos, take)?
            .context("too few of the catalogue's videos can be used; give it more")?;

        let label = |clip: &mut Clip| {
            if self.file.backend != Backend::Offline {
                clip.labelling = self.judge.label(clip)?;
            }
            let mut replies = Vec::new();
            clip.control(self.rules, &mut |clip, question| {
                self.judge.answer(clip, question).inspect(|reply| replies.push(reply.clone()))
            })?;
            clip.control = replies;
            anyhow::Ok(())
        };
        let pool = rayon::ThreadPoolBuilder::new().num_threads(LABELLED_AT_ONCE).build()?;
        pool.install(|| videos.par_iter_mut().flat_map(|video| &mut video.clips).try_for_each(label))?;
        Ok((Batch { salt, identifiers, ffmpeg, videos }, passed))
    }

    /// A video that has been cut is remembered, so that a labeller's outage costs no second download.
    fn video(&self, listing: &Listing, salt: &Digest) -> Result<Option<Video>> {
        let note = self.clips.dir().join(format!(
            "{}.video",
            Digest::of_parts(&[&salt.0, &self.rules.method().0, listing.identifier.as_bytes()])
        ));
        let is_intact = |video: &Video| {
            video.clips.iter().all(|clip| self.clips.check(&clip.sha256).is_ok_and(|is_there| is_there))
        };
        if let Some(video) = fs::read(&note).ok().and_then(|bytes| codec::decode(&bytes).ok()).filter(is_intact) {
            return Ok(Some(video));
        }
        let video = self.cut(listing, salt)?;
        video.iter().try_for_each(|video| durable::write(&note, &codec::encode(video), Access::Owner))?;
        Ok(video)
    }

    fn cut(&self, listing: &Listing, salt: &Digest) -> Result<Option<Video>> {
        let scratch = tempfile::tempdir_in(self.clips.dir())?;
        let Some(source) = sources::obtain(&self.file.videos, listing, scratch.path())? else { return Ok(None) };
        let cut = || {
            let length = cutting::length(&source)?;
            let cuts = clips::cuts(&self.rules.clips, salt, &listing.identifier, length).into_par_iter().enumerate();
            let reel = |(index, cut): (usize, _)| {
                Ok((cut, cutting::cut(&source, cut, self.rules.clips.size(), &scratch.path().join(index.to_string()))?))
            };
            // A pool of its own, whose threads are born into the cell.
            let pool = rayon::ThreadPoolBuilder::new().build().map_err(|error| Fault::Host(error.to_string()))?;
            Ok((length, pool.install(|| cuts.map(reel).collect::<Result<Vec<_>, Fault>>())?))
        };
        let (length, reels) = match self.sandbox.around_ffmpeg(Some(&source), scratch.path(), cut)? {
            Err(Fault::Broken(reason)) => {
                tracing::info!("A video that was drawn cannot be used: {reason}");
                return Ok(None);
            }
            outcome => outcome?,
        };
        let mut clips = Vec::new();
        for (cut, reel) in reels {
            let known = Labelling::of_cut(listing.facts.as_deref().unwrap_or_default(), cut.span());
            let Some(labelling) =
                known.or((self.file.backend != Backend::Offline).then(|| Labelling::Known(Vec::new())))
            else {
                return Ok(None);
            };
            clips.push(Clip {
                cut,
                sha256: self.clips.put(fs::File::open(&reel.path)?)?,
                frames: reel.frames,
                labelling,
                control: Vec::new(),
            });
        }
        Ok((!clips.is_empty()).then(|| Video { identifier: listing.identifier.clone(), length, clips }))
    }
}

//! A child that shows generated media to CLIP.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use rayon::prelude::*;
use regnal_engine::clip::{Clip, Embedding, cosine};
use regnal_events::{
    Digest, codec,
    gas::generators::{Alignment, Checks, TaskId},
};
use regnal_storage::{Files, durable::Access};
use serde::{Deserialize, Serialize};

use super::{
    Sandbox,
    protocol::{Duty, Reply},
};

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Showing {
    pub clip: PathBuf,
    pub spool: PathBuf,
    /// Each is a prompt and its media's glimpses.
    items: Vec<[Digest; 2]>,
    earlier: Vec<Digest>,
    rules: Checks,
}

/// For each item whose files are there, with its embedding as it is to be stored.
pub(super) type Aligned = Vec<Option<(Alignment, Vec<u8>)>>;

impl Sandbox {
    /// The embeddings are then in the spool.
    pub(crate) fn align(
        &self,
        clip: &Path,
        spool: &Files,
        items: &[(TaskId, Digest, Digest)],
        earlier: &[Digest],
        rules: &Checks,
    ) -> Result<Vec<Option<Alignment>>> {
        let items = items.iter().map(|&(_, prompt, glimpses)| [prompt, glimpses]).collect();
        let showing = Showing {
            clip: clip.into(),
            spool: spool.dir().into(),
            items,
            earlier: earlier.into(),
            rules: rules.clone(),
        };
        let (_, Reply::Aligned(aligned)) = self.ask(Duty::Align(showing.into()))? else {
            bail!("its process gave another answer")
        };
        let keep =
            |(alignment, embedding): (Alignment, Vec<u8>)| Ok(spool.put(embedding.as_slice()).map(|_| alignment)?);
        aligned.map_err(anyhow::Error::msg)?.into_iter().map(|item| item.map(keep).transpose()).collect()
    }

    /// Whether a folder holds a CLIP that can be run.
    pub fn check_clip(&self, clip: &Path, spool: &Files, rules: &Checks) -> Result<()> {
        self.align(clip, spool, &[], &[], rules).map(drop)
    }
}

impl Showing {
    /// The child's side. A file that is lost or damaged counts as never having been there.
    pub fn answer(&self) -> Result<Aligned> {
        let (clip, spool) = (Clip::open(&self.clip)?, Files::new(self.spool.clone(), Access::Owner));
        let read = |digest: &Digest| spool.get(digest).ok().flatten();
        let embed = |[prompt, glimpses]: &[Digest; 2]| {
            let both = |(prompt, squares): (Vec<u8>, Vec<u8>)| {
                anyhow::Ok((clip.of_text(&String::from_utf8_lossy(&prompt))?, clip.of_squares(&squares)?))
            };
            read(prompt).zip(read(glimpses)).map(both).transpose()
        };
        let embedded = self.items.par_iter().map(embed).collect::<Result<Vec<_>>>()?;
        let mut known: Vec<Embedding> =
            self.earlier.iter().filter_map(|digest| codec::decode(&read(digest)?).ok()).collect();
        let mut measure = |(text, media): (Embedding, Embedding)| {
            let (nearest, stored) =
                (known.iter().map(|other| cosine(other, &media)).fold(-1.0, f64::max), codec::encode(&media));
            let alignment = Alignment { embedding: Digest::of(&stored), prompt: cosine(&text, &media), nearest };
            known.extend(self.rules.meaning(&alignment).is_ok().then_some(media));
            (alignment, stored)
        };
        Ok(embedded.into_iter().map(|item| item.map(&mut measure)).collect())
    }
}

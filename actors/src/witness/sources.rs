//! Getting a catalogue's video.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use regnal_config::{Listing, Store};
use regnal_web::{Request, Url, Web};

use super::has_hash;

/// Requests in a row that bring nothing.
const TRIES: u32 = 3;

/// Where it can be read: in its folder, or downloaded to `scratch`. `None` if the archive will never give it.
pub(super) fn obtain(store: &Store, video: &Listing, scratch: &Path) -> Result<Option<PathBuf>> {
    let is_whole = |path: &Path| {
        anyhow::Ok(
            path.metadata()?.len() == video.size && video.sha256.map_or(Ok(true), |sha256| has_hash(path, &sha256))?,
        )
    };
    match store {
        Store::Folder(folder) => {
            let path = folder.join(PathBuf::from_iter(video.path()));
            ensure!(
                is_whole(&path).with_context(|| format!("cannot read {}", path.display()))?,
                "{} differs from its entry in the catalogue",
                path.display()
            );
            Ok(Some(path))
        }
        Store::Web(base) => {
            let (mut url, path) = (base.clone(), scratch.join("source"));
            url.path_segments_mut().expect("a web address has a path").pop_if_empty().extend(video.path());
            Ok((download(&url, video.size, &path)? && is_whole(&path)?).then_some(path))
        }
        Store::S3 { .. } => bail!("videos cannot come from S3"),
    }
}

/// False if the host has no such file, or one of another size.
fn download(url: &Url, size: u64, to: &Path) -> Result<bool> {
    let (web, mut file, mut fruitless) = (Web::new(false), File::create(to)?, 0);
    loop {
        let from = file.metadata()?.len();
        let response = web.get(Request { url: url.clone(), is_trusted: true, token: None, from })??;
        match response.status().as_u16() {
            403 | 404 | 410 => return Ok(false),
            200 if from > 0 => bail!("the archive broke off a download, and cannot resume it"),
            200 | 206 if response.body().content_length().is_some_and(|rest| from + rest != size) => return Ok(false),
            200 | 206 => {}
            status => bail!("the archive answers {status}"),
        }
        let Err(error) = io::copy(&mut response.into_body().into_reader().take(size - from + 1), &mut file) else {
            return Ok(true);
        };
        fruitless = if file.metadata()?.len() > from { 0 } else { fruitless + 1 };
        ensure!(fruitless < TRIES, "a video cannot be downloaded: {error}");
    }
}

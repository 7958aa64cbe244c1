//! A local copy of an export on the web.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use regnal_events::Digest;
use regnal_web::{Request, Url, Web};

use crate::{
    At, Attested, Error, Files, Frontier, Identity, Result,
    durable::{self, Access},
    export::{self, Export, Folder, RACES},
    files::{MAX_FILE_BYTES, MAX_PACKAGE_BYTES},
    read,
};

const MAX_NOTE_BYTES: u64 = 1 << 20;
/// Some hundred million events.
const MAX_LOG_BYTES: u64 = 32 << 30;

pub(crate) struct Mirror {
    base: Url,
    dir: PathBuf,
    web: Web,
}

impl Mirror {
    /// `None` for a path.
    pub fn url(log: &Path) -> Result<Option<Url>> {
        let is_web = |text: &&str| {
            text.split_once("://").is_some_and(|(scheme, _)| ["http", "https"].contains(&&*scheme.to_lowercase()))
        };
        log.to_str().filter(is_web).map(|text| text.parse().map_err(|_| Error::NotALog(log.into()))).transpose()
    }

    pub fn open(mut base: Url, cache: &Path) -> Result<Self> {
        base.path_segments_mut().expect("a web address has a path").pop_if_empty();
        let dir = cache.join("mirrors").join(format!("{:.16}", Digest::of(base.as_str())));
        durable::create_dir(&dir.join("events"))?;
        Ok(Self { base, dir, web: Web::new(false) })
    }

    /// Fetches what is new. If that does not fit with what was fetched before, it fetches everything,
    /// so that the result is always what the server says now.
    pub fn update(&self, is_afresh: bool) -> Result<Export> {
        let lock = self.dir.join("lock");
        let _alone = File::create(&lock).and_then(|file| file.lock().map(|()| file)).at(&lock)?;
        let events = self.dir.join("events");
        let clear = || fs::remove_dir_all(&events).and_then(|()| fs::create_dir(&events)).at(&events);
        is_afresh.then(clear).transpose()?;
        let had_events = durable::is_occupied(&events, &[])?;
        // A running node replaces the last file of events, perhaps between two of our requests.
        let fetch = || {
            (1..RACES).fold(self.fetch_new(), |export, _| {
                export.or_else(|error| if error.is_damage() { self.fetch_new() } else { Err(error) })
            })
        };
        let export = fetch().and_then(|export| read(&export, Frontier::default(), None, |_, _| Ok(())).map(|_| export));
        match export {
            Err(error) if error.is_damage() && had_events => clear().and_then(|()| fetch()),
            export => export,
        }
    }

    fn fetch_new(&self) -> Result<Export> {
        let missing = |name: &str| Error::Damaged(format!("{name} is missing"));
        let (identity, note) =
            match (self.bytes("identity", MAX_NOTE_BYTES)?, self.bytes("checkpoint", MAX_NOTE_BYTES)?) {
                (Some(identity), Some(note)) => (identity, note),
                (None, None) => return Err(Error::NotALog(self.base.as_str().into())),
                (identity, _) => return Err(missing(if identity.is_none() { "identity" } else { "checkpoint" })),
            };
        let attested = Attested::open(Identity::parse(&identity)?, &note)?;
        let (mut total, mut last) = (0, None);
        for name in export::chunk_names(attested.checkpoint.size) {
            let path = self.dir.join(&name);
            if !path.exists() {
                durable::write(
                    &path,
                    &self.bytes(&name, MAX_FILE_BYTES)?.ok_or_else(|| missing(&name))?,
                    Access::Owner,
                )?;
            }
            total += path.metadata().at(&path)?.len();
            if total > MAX_LOG_BYTES {
                return Err(Error::Web(format!("the log is larger than the limit of {} GiB", MAX_LOG_BYTES >> 30)));
            }
            last = Some(path);
        }
        let unfilled = fs::read_dir(self.dir.join("events")).at(&self.dir)?.flatten().map(|entry| entry.path());
        unfilled
            .filter(|path| path.extension().is_some() && Some(path) != last.as_ref())
            .for_each(|old| _ = fs::remove_file(old));
        Export::with(&self.dir, attested)
    }

    pub fn get(&self, folder: Folder, digest: &Digest) -> Result<Option<Vec<u8>>> {
        let name = format!("{}/{digest}", folder.name());
        match self.bytes(&name, MAX_FILE_BYTES)? {
            Some(bytes) if Digest::of(&bytes) != *digest => Err(Error::misnamed(Path::new(&name))),
            found => Ok(found),
        }
    }

    pub fn download(&self, folder: Folder, digest: &Digest, to: &Files) -> Result<bool> {
        let name = format!("{}/{digest}", folder.name());
        let limit = if folder == Folder::Packages { MAX_PACKAGE_BYTES } else { MAX_FILE_BYTES };
        let Some(body) = self.request(&name)? else { return Ok(false) };
        to.put_as(body.take(limit), digest, Path::new(&name)).map(|()| true)
    }

    fn bytes(&self, name: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        let Some(body) = self.request(name)? else { return Ok(None) };
        let mut bytes = Vec::new();
        body.take(limit + 1).read_to_end(&mut bytes).map_err(|error| Error::Web(format!("{name}: {error}")))?;
        if bytes.len() as u64 > limit {
            return Err(Error::Web(format!("{name} is larger than the limit of {} MiB", limit >> 20)));
        }
        Ok(Some(bytes))
    }

    fn request(&self, name: &str) -> Result<Option<impl io::Read + use<>>> {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("a web address has a path").pop_if_empty().extend(name.split('/'));
        let response = self
            .web
            .get(Request { url, is_trusted: true, token: None, from: 0 })
            .map_err(|error| Error::Web(format!("{error:#}")))?;
        let response = response.map_err(|forbidden| Error::Web(format!("it sent us elsewhere, and {forbidden}")))?;
        match response.status().as_u16() {
            200 => Ok(Some(response.into_body().into_reader())),
            // A bucket that may not be listed says 403 for what it lacks.
            403 | 404 | 410 => Ok(None),
            _ => Err(Error::Web(format!("it answers {} for {name}", response.status()))),
        }
    }
}

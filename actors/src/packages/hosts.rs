//! The places that a miner's key can name.
//!
//! | Key | Place |
//! |---|---|
//! | `hf:OWNER/REPO@REVISION/PATH` | The Hugging Face hub, at a 40-digit commit |
//! | `https://…` | A public server of the miner's choice |
//! | anything else | The operator's store |
//!
//! A store that is a folder can also hold revisions of the hub's repositories, which are then taken from it.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use regnal_config::{Models, Store};
use regnal_events::reax::Revision;
use rusty_s3::{Bucket, Credentials, S3Action, UrlStyle};
use ureq::{
    Body,
    http::{Response, header},
};
use url::Url;

use regnal_web::{Request, Web, below};

use super::{FolderHost, ModelHost, Opened, Repo};

pub(crate) const SIGNATURE_LIFE: Duration = Duration::from_secs(3600);

pub struct Hosts {
    web: Web,
    is_local_network: bool,
    hub: Url,
    hub_token: Option<String>,
    store: Option<OwnStore>,
}

enum OwnStore {
    Folder(FolderHost),
    Web(Url),
    S3 { bucket: Box<Bucket>, prefix: String, credentials: Option<Credentials> },
}

/// Who answers for a refusal.
#[derive(Clone, Copy, PartialEq)]
enum Keeper {
    Operator,
    Hub,
    Miner,
}

impl Hosts {
    /// S3's credentials come from the usual `AWS_` variables.
    pub fn new(config: &Models) -> Result<Self> {
        let store = match config.store.clone() {
            None => None,
            Some(Store::Folder(folder)) => Some(OwnStore::Folder(FolderHost(folder))),
            Some(Store::Web(base)) => Some(OwnStore::Web(base)),
            Some(Store::S3 { bucket, prefix }) => {
                let bucket = s3_bucket(config, bucket)
                    .context("`models.store` and `models.s3_endpoint` do not name a bucket")?;
                Some(OwnStore::S3 { bucket: bucket.into(), prefix, credentials: Credentials::from_env() })
            }
        };
        Ok(Self {
            web: Web::new(config.local_network),
            is_local_network: config.local_network,
            hub: config.hub.clone(),
            hub_token: hub_token(config)?,
            store,
        })
    }

    fn own_folder(&self) -> Option<&FolderHost> {
        if let Some(OwnStore::Folder(folder)) = &self.store { Some(folder) } else { None }
    }

    pub fn has_store(&self) -> bool {
        self.store.is_some()
    }

    /// What is wrong with the form of a key, as a miner can find out before committing it.
    pub fn check_key(key: &str, is_local_network: bool) -> Result<(), &'static str> {
        match key.strip_prefix("hf:") {
            Some(place) => hub_path(place).map(drop),
            None if key.contains("://") => {
                let is_allowed = |url: Url| url.scheme() == "https" || (url.scheme() == "http" && is_local_network);
                Url::parse(key)
                    .is_ok_and(is_allowed)
                    .then_some(())
                    .ok_or("an address must begin with https://, and a key in the validator's store is a plain path")
            }
            None => segments(key).map(drop),
        }
    }

    fn get(&self, key: &str, keeper: Keeper, url: Url, from: u64) -> Result<Opened> {
        let token = self.hub_token.as_deref().filter(|_| keeper == Keeper::Hub);
        let request = Request { url: url.clone(), is_trusted: keeper != Keeper::Miner, token, from };
        let mut response = match self.web.get(request)? {
            Ok(response) => response,
            Err(forbidden) if keeper == Keeper::Miner => return Ok(Opened::Missing(forbidden.to_string())),
            Err(forbidden) => bail!("the host sent us elsewhere, and {forbidden}"),
        };
        let status = response.status();
        let is_hubs_word =
            ["x-error-code", "x-error-message"].iter().any(|name| response.headers().contains_key(*name));
        match status.as_u16() {
            200 | 206 => content(response),
            416 if from > 0 => self.get(key, keeper, url, 0),
            404 | 410 if keeper == Keeper::Operator => {
                let body = response.body_mut().with_config().limit(1 << 16).read_to_string().unwrap_or_default();
                ensure!(!body.contains("NoSuchBucket"), "the store's bucket does not exist; correct `models.store`");
                Ok(Opened::nothing_under(key))
            }
            400 | 414 if keeper == Keeper::Operator && key.len() > 255 => Ok(Opened::nothing_under(key)),
            400..=499
                if keeper == Keeper::Hub
                    && response.headers().get("x-error-code").is_some_and(|code| code == "EgressLimitReached") =>
            {
                bail!("our account has reached the hub's limit on downloads")
            }
            401 if token.is_some() => bail!("the hub refuses our token; replace it"),
            // A firewall on our side can refuse too, but does not say why as the hub does.
            400..=499 if keeper == Keeper::Hub && !is_hubs_word => {
                bail!("something between us and the hub answers {status}")
            }
            400..=499 if keeper != Keeper::Operator && ![408, 425, 429].contains(&status.as_u16()) => {
                Ok(Opened::Missing(format!(
                    "the host answers {status} for the key {key:?}; make the package public, then commit again"
                )))
            }
            _ => bail!("{} answers {status}", url.origin().ascii_serialization()),
        }
    }

    fn open_valid(&self, key: &str, from: u64) -> Result<Result<Opened>, &'static str> {
        Self::check_key(key, self.is_local_network)?;
        if let Some(folder) = self.own_folder().filter(|folder| folder.mirrored(key).is_some()) {
            return Ok(folder.open(key, from));
        }
        if let Some(place) = key.strip_prefix("hf:") {
            return Ok(self.get(key, Keeper::Hub, below(&self.hub, hub_path(place)?), from));
        }
        if let (true, Ok(url)) = (key.contains("://"), key.parse()) {
            return Ok(self.get(key, Keeper::Miner, url, from));
        }
        Ok(match &self.store {
            None => Err(anyhow::anyhow!("the key names a package in our store, and there is none; set `models.store`")),
            Some(OwnStore::Folder(folder)) => folder.open(key, from),
            Some(OwnStore::Web(base)) => self.get(key, Keeper::Operator, below(base, segments(key)?), from),
            Some(OwnStore::S3 { bucket, prefix, credentials }) => {
                let object = format!("{prefix}/{key}");
                let url = bucket.get_object(credentials.as_ref(), object.trim_start_matches('/')).sign(SIGNATURE_LIFE);
                self.get(key, Keeper::Operator, url, from)
            }
        })
    }
}

impl ModelHost for Hosts {
    fn folder(&self) -> Option<&Path> {
        self.own_folder()?.folder()
    }

    fn is_local_network(&self) -> bool {
        self.is_local_network
    }

    fn repo(&self, model: &Revision) -> Result<Repo> {
        if let Some(folder) = self.own_folder().filter(|folder| folder.folder_of(model).is_dir()) {
            return folder.repo(model);
        }
        let mut url = below(
            &self.hub,
            ["api", "models"].into_iter().chain(model.repo.split('/')).chain(["revision", &model.commit]),
        );
        url.set_query(Some("blobs=true"));
        let ask = |token: Option<&str>| {
            let response = self
                .web
                .get(Request { url: url.clone(), is_trusted: true, token, from: 0 })?
                .context("the hub sent us elsewhere")?;
            ensure!(token.is_none() || response.status() != 401, "the hub refuses our token; replace it");
            Repo::of_response(model, response)
        };
        // A stranger is not shown the hashes of a gated repository's files.
        match (ask(None)?, &self.hub_token) {
            (Repo::Listed(listing), Some(token)) if listing.is_gated => ask(Some(token)),
            (repo, _) => Ok(repo),
        }
    }

    fn open(&self, key: &str, from: u64) -> Result<Opened> {
        self.open_valid(key, from).unwrap_or_else(|problem| Ok(Opened::Missing(problem.into())))
    }
}

pub(crate) fn s3_bucket(config: &Models, name: String) -> Result<Bucket> {
    let (endpoint, style) = match &config.s3_endpoint {
        Some(endpoint) => (endpoint.clone(), UrlStyle::Path),
        None => (format!("https://s3.{}.amazonaws.com", config.s3_region).parse()?, UrlStyle::VirtualHost),
    };
    Ok(Bucket::new(endpoint, style, name, config.s3_region.clone())?)
}

pub(crate) fn hub_token(config: &Models) -> Result<Option<String>> {
    config.hub_token_file.as_deref().map(crate::read_token).transpose().context("`models.hub_token_file`")
}

pub(crate) fn content(response: Response<Body>) -> Result<Opened> {
    let (from, size) = if response.status() == 206 {
        let range = response.headers().get(header::CONTENT_RANGE).and_then(|range| range.to_str().ok());
        let parse = |range: &str| {
            let (span, size) = range.strip_prefix("bytes ")?.split_once('/')?;
            Some((span.split_once('-')?.0.parse().ok()?, size.parse().ok()))
        };
        range.and_then(parse).context("the host sent a part, and did not say which")?
    } else {
        (0, response.body().content_length())
    };
    Ok(Opened::Content { bytes: Box::new(response.into_body().into_reader()), from, size })
}

/// The parts of a path that stays below wherever it starts.
pub(crate) fn segments(path: &str) -> Result<Vec<&str>, &'static str> {
    let parts: Vec<_> = path.split('/').collect();
    let is_plain =
        |part: &&str| !["", ".", ".."].contains(part) && !part.contains(|c: char| c == '\\' || c.is_control());
    parts.iter().all(is_plain).then_some(parts).ok_or("the key must be a path with no empty part, `.` or `..`")
}

/// A branch or a tag can be moved after the commitment, so only a commit will do.
fn hub_path(place: &str) -> Result<Vec<&str>, &'static str> {
    const FORM: &str = "a key on the hub is hf:OWNER/REPO@COMMIT/FILE, with all 40 hex digits of the commit";
    let (repo, rest) = place.split_once('@').ok_or(FORM)?;
    let (repo, rest) = (segments(repo)?, segments(rest)?);
    let is_commit = |text: &str| text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    // Under these, the hub has pages that are no repository's.
    let is_repo = repo.len() == 2 && !["api", "settings", "oauth"].contains(&repo[0]);
    (is_repo && rest.len() > 1 && is_commit(rest[0])).then(|| [repo, vec!["resolve"], rest].concat()).ok_or(FORM)
}

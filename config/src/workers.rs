//! Remote workers, and the way to their broker.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use regnal_events::workers::WorkerKey;
use serde::Deserialize;
use url::Url;

use crate::{Error, file, is_loopback};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Workers {
    pub nats: Url,
    pub credentials: Option<PathBuf>,
    /// By name.
    #[serde(default)]
    pub keys: BTreeMap<String, WorkerKey>,
    #[serde(default = "Workers::silence_seconds")]
    pub silence_seconds: f64,
    #[serde(default = "Workers::check_share")]
    pub check_share: f64,
}

/// A way to a broker that is fit for private samples.
#[derive(Clone)]
pub struct Link {
    nats: Url,
    credentials: Option<Credentials>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Credentials {
    pub user: String,
    pub password: String,
    /// In PEM: the broker's own, or its authority's. Without it, the system's authorities are trusted.
    pub certificate: Option<String>,
}

impl Workers {
    fn silence_seconds() -> f64 {
        30.0
    }

    fn check_share() -> f64 {
        0.02
    }

    pub fn new(nats: Url, keys: BTreeMap<String, WorkerKey>) -> Self {
        Self {
            nats,
            credentials: None,
            keys,
            silence_seconds: Self::silence_seconds(),
            check_share: Self::check_share(),
        }
    }

    /// The `[workers]` of any TOML file.
    pub fn read(path: &Path) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Holder {
            workers: Workers,
        }
        let Holder { mut workers } = file::read(path)?;
        workers.settle(path).map(|()| workers)
    }

    pub(crate) fn settle(&mut self, path: &Path) -> Result<(), Error> {
        self.credentials.iter_mut().for_each(|own| file::resolve(own, path));
        let is_name = |name: &String| {
            (1..=64).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let rules = [
            (
                !self.keys.is_empty(),
                "[workers.keys] is empty; add NAME = \"KEY\" for each worker, as `regnal worker --show-key` prints it",
            ),
            (
                self.keys.keys().all(is_name),
                "a worker's name is up to 64 letters, digits, dots, dashes and underscores",
            ),
            (
                BTreeSet::from_iter(self.keys.values()).len() == self.keys.len(),
                "two workers have one key; give each a --data of its own",
            ),
            ((3.0..=3600.0).contains(&self.silence_seconds), "`workers.silence_seconds` must lie between 3 and 3600"),
            ((0.0..=1.0).contains(&self.check_share), "`workers.check_share` must lie between 0 and 1"),
        ];
        rules.iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, problem)| Err(file::at(path, problem)))
    }

    pub fn link(&self) -> Result<Link, Error> {
        Link::new(self.nats.clone(), self.credentials.as_deref())
    }
}

impl Link {
    pub fn new(nats: Url, credentials: Option<&Path>) -> Result<Self, Error> {
        let link = Self { nats, credentials: credentials.map(file::read).transpose()? };
        let rules = [
            (
                ["nats", "tls"].contains(&link.nats.scheme()) && link.nats.has_host(),
                "a broker's URL is tls://HOST:PORT, or nats://127.0.0.1:PORT",
            ),
            (
                link.nats.username().is_empty() && link.nats.password().is_none(),
                "a broker's URL is shown in logs, so its user and password go in a credentials file",
            ),
            (
                is_loopback(&link.nats) || link.credentials.is_some(),
                "private samples and weights go through the broker, so off loopback it needs TLS and credentials; make both with `regnal broker`",
            ),
        ];
        rules.iter().find(|(holds, _)| !holds).map_or(Ok(link), |(_, problem)| Err(Error((*problem).into())))
    }

    pub fn url(&self) -> &Url {
        &self.nats
    }

    pub fn credentials(&self) -> Option<&Credentials> {
        self.credentials.as_ref()
    }

    /// Off loopback it always is, whatever the URL begins with.
    pub fn is_encrypted(&self) -> bool {
        self.nats.scheme() == "tls"
            || !is_loopback(&self.nats)
            || self.credentials().is_some_and(|own| own.certificate.is_some())
    }
}

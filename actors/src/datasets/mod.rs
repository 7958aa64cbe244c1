//! The hosts that datasets come from. Only the parts of a file that a draw needs are asked for.

mod listings;

use std::{
    env,
    io::{self, Read},
    ops::Range,
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use regnal_config::{Datasets, Models};
use regnal_engine::suite::{Blob, Remote, RemoteFile, Source};
use regnal_events::Digest;
use regnal_web::{Request, Url, Web};
use rusty_s3::{Bucket, Credentials, S3Action};
use ureq::{Body, http::Response};

use crate::packages::{Opened, SIGNATURE_LIFE, content, hub_token};

const ATTEMPTS: u32 = 5;
const FIRST_WAIT: Duration = Duration::from_millis(200);
/// The hub counts requests over five minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(310);

#[derive(Clone)]
pub struct Sources {
    /// The most that their samples may take here.
    pub budget_bytes: u64,
    hosts: Arc<Hosts>,
}

struct Hosts {
    web: Web,
    models: Models,
    hub_token: Option<String>,
    modelscope: Url,
    s3_credentials: Option<Credentials>,
}

#[derive(Clone)]
enum Address {
    Hub(Url),
    Open(Url),
    /// With a key and a query. It is signed at each request, since a draw can outlast a signature.
    S3(Arc<Bucket>, String, Vec<(&'static str, String)>),
}

struct Hosted {
    hosts: Arc<Hosts>,
    address: Address,
    size: u64,
}

impl Sources {
    pub fn new(models: &Models, datasets: &Datasets) -> Result<Self> {
        Ok(Self::with_token(models.clone(), datasets, hub_token(models)?))
    }

    /// For a command without a node's configuration, by the variables that each host's own tools read.
    pub fn from_env(cache_gib: f64) -> Result<Self> {
        let variable = |name: &str| env::var(name).ok().filter(|value| !value.trim().is_empty());
        let url = |name: &str| {
            let parse =
                |text: String| Url::parse(text.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
            variable(name)
                .map(|text| parse(text).with_context(|| format!("{name} must begin with https://")))
                .transpose()
        };
        let (models, datasets) = (Models::default(), Datasets::default());
        let models = Models {
            hub: url("HF_ENDPOINT")?.unwrap_or(models.hub),
            s3_endpoint: url("AWS_ENDPOINT_URL")?,
            s3_region: variable("AWS_REGION").unwrap_or(models.s3_region),
            ..models
        };
        let datasets = Datasets { cache_gib, modelscope: url("MODELSCOPE_ENDPOINT")?.unwrap_or(datasets.modelscope) };
        Ok(Self::with_token(models, &datasets, variable("HF_TOKEN").map(|token| token.trim().into())))
    }

    fn with_token(models: Models, datasets: &Datasets, hub_token: Option<String>) -> Self {
        let (web, modelscope) = (Web::new(models.local_network), datasets.modelscope.clone());
        Self {
            budget_bytes: crate::validator::bytes(datasets.cache_gib),
            hosts: Hosts { web, models, hub_token, modelscope, s3_credentials: Credentials::from_env() }.into(),
        }
    }
}

impl Remote for Sources {
    fn list(&self, source: Source, path: &str, is_wanted: &dyn Fn(&str) -> bool) -> Result<Vec<RemoteFile>, String> {
        let file = |listings::Found { name, size, version, address }| RemoteFile {
            identity: Digest::of(format!("{source:?} {path:?} {name:?} {size} {version}")),
            name,
            blob: Arc::new(Hosted { hosts: self.hosts.clone(), address, size }),
        };
        let found =
            self.hosts.list(source, path, is_wanted).map_err(|error| format!("{path} cannot be listed: {error:#}"))?;
        Ok(found.into_iter().map(file).collect())
    }
}

impl Hosts {
    /// Tries again after a failure that may pass, and waits as long as the host asks.
    fn ask<T>(
        &self,
        address: &Address,
        part: Option<&Range<u64>>,
        read: impl Fn(Response<Body>) -> Result<T>,
    ) -> Result<T> {
        let mut attempt = 0;
        loop {
            let (url, token) = match address {
                Address::Hub(url) => (url.clone(), self.hub_token.as_deref()),
                Address::Open(url) => (url.clone(), None),
                Address::S3(bucket, key, query) => {
                    let mut action = bucket.get_object(self.s3_credentials.as_ref(), key);
                    query.iter().for_each(|(name, value)| action.query_mut().insert(*name, value.clone()));
                    (action.sign(SIGNATURE_LIFE), None)
                }
            };
            let (origin, mut wait) = (url.origin().ascii_serialization(), FIRST_WAIT * 2_u32.pow(attempt));
            let request = Request { url, is_trusted: true, token, from: part.map_or(0, |part| part.start) };
            let outcome = match self.web.get_part(request, part.map(|part| part.end - 1)) {
                Err(error) => Err(error),
                Ok(Err(forbidden)) => return Err(anyhow!("{origin} sent us elsewhere, and {forbidden}")),
                Ok(Ok(response)) if response.status().is_success() => read(response),
                Ok(Ok(response)) => {
                    let status = response.status();
                    ensure!(
                        status.is_server_error() || [408, 429].contains(&status.as_u16()),
                        "{origin} answers {status}; check the dataset's `path`, and that your token or keys may read it"
                    );
                    wait = asked_wait(&response).unwrap_or(wait).min(LONGEST_WAIT);
                    Err(anyhow!("{origin} answers {status}"))
                }
            };
            attempt += 1;
            if outcome.is_ok() || attempt == ATTEMPTS {
                return outcome;
            }
            thread::sleep(wait);
        }
    }
}

/// The hub says `RateLimit: "resolvers";r=0;t=SECONDS`.
fn asked_wait(response: &Response<Body>) -> Option<Duration> {
    let header = |name| response.headers().get(name)?.to_str().ok();
    let hubs = || {
        header("ratelimit")
            .filter(|_| response.status() == 429)?
            .split(';')
            .find_map(|part| part.trim().strip_prefix("t="))
    };
    header("retry-after").or_else(hubs)?.trim().parse().ok().map(Duration::from_secs)
}

impl Blob for Hosted {
    fn size(&self) -> u64 {
        self.size
    }

    fn part(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        let read = |response| {
            let Opened::Content { mut bytes, from, size } = content(response)? else { unreachable!("it has a body") };
            ensure!(from == range.start, "its host does not serve parts of files");
            ensure!(size.is_none_or(|size| size == self.size), "it has changed since it was listed");
            let mut part = vec![0; (range.end - range.start) as usize];
            bytes.read_exact(&mut part)?;
            // Only a body that is read to its end leaves the connection open for the next.
            _ = bytes.read(&mut [0]);
            Ok(part)
        };
        self.hosts.ask(&self.address, Some(&range), read).map_err(|error| io::Error::other(format!("{error:#}")))
    }
}

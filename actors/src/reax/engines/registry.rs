//! Reading an image from a registry, by digest, as anyone could.

use std::{io::Read, sync::Mutex};

use anyhow::{Result, bail};
use regnal_config::is_loopback;
use regnal_events::{Digest, reax::Image};
use regnal_web::{Request, Url, Web, below};
use serde_json::Value;
use ureq::http::{StatusCode, header::WWW_AUTHENTICATE};

const MANIFESTS: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";
const MAX_TOKEN_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Object {
    Manifest,
    Blob,
}

pub trait Registry: Send + Sync {
    /// `None` if the registry works, and does not give it to us. The bytes are not yet checked.
    fn open(&self, image: &Image, object: Object, digest: &Digest) -> Result<Option<Box<dyn Read>>>;
}

/// The registry in an image's name, which the caller has found among the rules' own.
pub struct Registries {
    web: Web,
    /// The latest, with its repository.
    token: Mutex<Option<(String, String)>>,
}

impl Default for Registries {
    fn default() -> Self {
        Self { web: Web::new(false), token: Mutex::default() }
    }
}

impl Registries {
    /// A registry gives even strangers a token, and says where in its challenge.
    fn token(&self, challenge: &str, registry: &Url, repository: &str) -> Result<Option<String>> {
        let field = |name: &str| challenge.split_once(&format!("{name}=\""))?.1.split('"').next();
        let Some(mut url) = field("realm").and_then(|realm| realm.parse::<Url>().ok()) else { return Ok(None) };
        let scope = format!("repository:{repository}:pull");
        url.query_pairs_mut()
            .extend_pairs(field("service").map(|service| ("service", service)))
            .append_pair("scope", &scope);
        let request = Request { is_trusted: url.origin() == registry.origin(), url, token: None, from: 0 };
        let response = self.web.get(request)??;
        if response.status().is_server_error() || response.status() == StatusCode::TOO_MANY_REQUESTS {
            bail!("the registry's token service answers {}", response.status());
        }
        let reply = response.into_body().into_with_config().limit(MAX_TOKEN_BYTES).read_to_vec()?;
        let reply: Value = serde_json::from_slice(&reply).unwrap_or_default();
        Ok(reply["token"].as_str().or(reply["access_token"].as_str()).map(String::from))
    }
}

impl Registry for Registries {
    fn open(&self, image: &Image, object: Object, digest: &Digest) -> Result<Option<Box<dyn Read>>> {
        let (host, repository) = image.place();
        let mut registry: Url =
            format!("https://{}", if host == "docker.io" { "registry-1.docker.io" } else { host }).parse()?;
        if is_loopback(&registry) {
            registry = format!("http://{host}").parse()?;
        }
        let (folder, accept) = if object == Object::Manifest { ("manifests", MANIFESTS) } else { ("blobs", "*/*") };
        let url = below(
            &registry,
            ["v2"].into_iter().chain(repository.split('/')).chain([folder, &format!("sha256:{digest}")]),
        );
        let get = |token: Option<&str>| {
            anyhow::Ok(self.web.get_as(Request { url: url.clone(), is_trusted: true, token, from: 0 }, accept)??)
        };
        let mut latest = self.token.lock().expect("a panic ends the process");
        let mut response =
            get(latest.as_ref().filter(|(name, _)| *name == image.name).map(|(_, token)| token.as_str()))?;
        if let Some(challenge) =
            response.headers().get(WWW_AUTHENTICATE).filter(|_| response.status() == StatusCode::UNAUTHORIZED)
            && let Some(token) = self.token(challenge.to_str()?, &registry, &repository)?
        {
            response = get(Some(&token))?;
            *latest = Some((image.name.clone(), token));
        }
        match response.status().as_u16() {
            200 => Ok(Some(Box::new(response.into_body().into_reader()))),
            400..=404 => Ok(None),
            _ => bail!("{host} answers {}", response.status()),
        }
    }
}

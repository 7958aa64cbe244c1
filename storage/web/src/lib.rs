//! HTTP for addresses that the operator chose, and for those that a stranger chose.
//!
//! A stranger's address is checked where it turns into a socket address, for every redirect, so
//! neither a name that resolves inwards nor one that changes its answer can get round the check.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::{Arc, LazyLock},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use ipnet::IpNet;
use ureq::{
    Agent, Body,
    config::Config,
    http::{Response, Uri, header},
    tls::{RootCerts, TlsConfig},
    unversioned::{
        resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver},
        transport::{DefaultConnector, NextTimeout},
    },
};
pub use url::Url;

const PATIENCE: Option<Duration> = Some(Duration::from_secs(30));
/// Under TLS one read can be drawn out for days, a byte at a time. A download resumes after this.
const BODY_PATIENCE: Option<Duration> = Some(Duration::from_secs(600));
const MAX_REDIRECTS: usize = 8;

/// IANA's special-purpose blocks, multicast, and the IPv6 blocks that carry an IPv4 address.
static RESERVED: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let blocks = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
                  192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
                  2001::/23 2001:db8::/32 2002::/16 3fff::/20";
    blocks.split_whitespace().map(|block| block.parse().expect("it is a block of addresses")).collect()
});
/// Azure's platform services answer here, at an address that looks public.
const WIRESERVER: Ipv4Addr = Ipv4Addr::new(168, 63, 129, 16);

pub fn is_public(address: IpAddr) -> bool {
    let is_global_unicast = |address: Ipv6Addr| address.segments()[0] & 0xe000 == 0x2000;
    let is_routed = match address {
        IpAddr::V4(address) => address != WIRESERVER,
        IpAddr::V6(address) => is_global_unicast(address),
    };
    is_routed && !RESERVED.iter().any(|block| block.contains(&address))
}

/// Why a stranger's address is not followed.
#[derive(Debug, thiserror::Error)]
pub enum Forbidden {
    #[error("the address is not on the public internet")]
    Private,
    #[error("the address is not a valid https:// address")]
    NotHttps,
    #[error("the address redirects more than {MAX_REDIRECTS} times")]
    Redirects,
}

#[derive(Debug, Default)]
struct PublicOnly(DefaultResolver);

impl Resolver for PublicOnly {
    fn resolve(&self, uri: &Uri, config: &Config, timeout: NextTimeout) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let addresses = self.0.resolve(uri, config, timeout)?;
        if addresses.iter().all(|address| is_public(address.ip())) {
            Ok(addresses)
        } else {
            Err(ureq::Error::Other(Box::new(Forbidden::Private)))
        }
    }
}

/// For the operator's own addresses. It follows no redirect, and an HTTP error is a response.
pub fn agent() -> Agent {
    config().build().new_agent()
}

fn config() -> ureq::config::ConfigBuilder<ureq::typestate::AgentScope> {
    choose_tls();
    Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
        .user_agent(concat!("regnal/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        .max_redirects(0)
        // Long enough for a run of small files, and too short for a server to have hung up.
        .max_idle_age(Duration::from_secs(1))
        .timeout_resolve(PATIENCE)
        .timeout_connect(PATIENCE)
        .timeout_per_call(BODY_PATIENCE)
        .timeout_recv_response(PATIENCE)
        .timeout_recv_body(BODY_PATIENCE)
        .timeout_per_read(PATIENCE)
        .timeout_per_write(PATIENCE)
}

pub struct Web {
    trusting: Agent,
    /// `None` on a network that the operator has declared local.
    wary: Option<Agent>,
}

pub struct Request<'a> {
    pub url: Url,
    /// Whether the operator chose the URL's origin. That trust does not pass to any other.
    pub is_trusted: bool,
    /// Sent to that origin alone.
    pub token: Option<&'a str>,
    pub from: u64,
}

impl Web {
    pub fn new(is_local_network: bool) -> Self {
        // A proxy would resolve names itself, unchecked.
        let wary =
            || Agent::with_parts(config().proxy(None).build(), DefaultConnector::default(), PublicOnly::default());
        Self { trusting: agent(), wary: (!is_local_network).then(wary) }
    }

    /// For a protocol in which strangers speak plain HTTP. It follows no redirect.
    pub fn for_strangers(&self) -> &Agent {
        self.wary.as_ref().unwrap_or(&self.trusting)
    }

    /// No error holds a URL, since one may be signed.
    pub fn get(&self, request: Request) -> Result<Result<Response<Body>, Forbidden>> {
        self.get_part(request, None)
    }

    /// The same, for one of these media types.
    pub fn get_as(&self, request: Request, accept: &str) -> Result<Result<Response<Body>, Forbidden>> {
        self.follow(request, Some((header::ACCEPT, accept.into())))
    }

    /// The same, and with `last` for no byte after that one.
    pub fn get_part(&self, request: Request, last: Option<u64>) -> Result<Result<Response<Body>, Forbidden>> {
        let range = format!("bytes={}-{}", request.from, last.map(|last| last.to_string()).unwrap_or_default());
        let range = (request.from > 0 || last.is_some()).then_some((header::RANGE, range));
        self.follow(request, range)
    }

    fn follow(
        &self,
        Request { mut url, is_trusted, token, .. }: Request,
        extra: Option<(header::HeaderName, String)>,
    ) -> Result<Result<Response<Body>, Forbidden>> {
        let home = is_trusted.then(|| url.origin());
        for _ in 0..=MAX_REDIRECTS {
            let is_home = home == Some(url.origin());
            let agent = match (self.wary.as_ref().filter(|_| !is_home), url.scheme()) {
                (Some(wary), "https") => wary,
                (None, "https" | "http") => &self.trusting,
                _ => return Ok(Err(Forbidden::NotHttps)),
            };
            let Ok(uri) = url.as_str().parse::<Uri>() else { return Ok(Err(Forbidden::NotHttps)) };
            let mut request = agent.get(uri);
            if let Some((name, value)) = &extra {
                request = request.header(name, value);
            }
            if let Some(token) = token.filter(|_| is_home) {
                request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
            }
            let response = match request.call() {
                Ok(response) => response,
                Err(ureq::Error::Other(error)) if error.is::<Forbidden>() => return Ok(Err(Forbidden::Private)),
                Err(error) => return Err(describe(error)).with_context(|| url.origin().ascii_serialization()),
            };
            let location = response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection());
            match location.map(|location| url.join(&String::from_utf8_lossy(location.as_bytes()))) {
                Some(Ok(next)) => url = next,
                Some(Err(_)) => return Ok(Err(Forbidden::NotHttps)),
                None => return Ok(Ok(response)),
            }
        }
        Ok(Err(Forbidden::Redirects))
    }
}

/// Each part is escaped, so that it stays one part of the path.
pub fn below<'a>(base: &Url, parts: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = base.clone();
    url.path_segments_mut().expect("a web address has a path").pop_if_empty().extend(parts);
    url
}

/// A failure in words that do not quote the URL.
pub fn describe(error: ureq::Error) -> anyhow::Error {
    match error {
        ureq::Error::BadUri(_) | ureq::Error::RequireHttpsOnly(_) => anyhow!("the address is not valid"),
        ureq::Error::Io(error) => error.into(),
        other => other.into(),
    }
}

#[expect(deprecated, reason = "subxt builds ring in any case, and the alternative is a second library to build")]
pub fn cryptography() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// Chooses the cryptography for every TLS client in the process.
pub fn choose_tls() {
    // This fails only if the choice has been made.
    _ = Arc::unwrap_or_clone(cryptography()).install_default();
}

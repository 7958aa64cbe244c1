//! The connection to a NATS server, its two queues, and the files that set one up.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_nats::{
    Client, ConnectErrorKind, ConnectOptions,
    jetstream::{self, Message, consumer::pull, stream},
};
use bytes::Bytes;
use futures::StreamExt;
use regnal_config::{Credentials, Link};
use tokio::time::sleep;
use tokio_rustls::rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tracing::debug;

use super::wire::{JOBS, RESULTS};

pub const PATIENCE: Duration = Duration::from_secs(5);
/// A message that is neither acknowledged nor said to be in progress for this long comes again.
pub const ACK_WAIT: Duration = Duration::from_secs(30);
/// What nobody has taken by then has long been sent again, or given to another.
const KEPT_FOR: Duration = Duration::from_secs(600);
const PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Broker {
    pub client: Client,
    jetstream: jetstream::Context,
}

/// The texts of a broker's files, with a new certificate and password.
pub struct Kit {
    pub server: String,
    pub certificate: String,
    pub key: String,
    pub credentials: String,
}

impl Broker {
    /// One that is down is waited for in the background. One that refuses us is an error.
    pub async fn connect(link: &Link, waits: bool) -> Result<Self> {
        regnal_web::choose_tls();
        let (credentials, url) = (link.credentials(), link.url().as_str());
        let options = || {
            let options = ConnectOptions::new().require_tls(link.is_encrypted()).ignore_discovered_servers();
            let options = options
                .ping_interval(PATIENCE)
                .request_timeout(Some(PATIENCE))
                .reconnect_delay_callback(|tries| PAUSE * tries.min(8) as u32);
            let Some(Credentials { user, password, certificate }) = credentials.cloned() else { return Ok(options) };
            let (options, mut roots) = (options.user_and_password(user, password), RootCertStore::empty());
            let Some(pem) = certificate else { return Ok(options) };
            roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
            ensure!(!roots.is_empty(), "the credentials' `certificate` is not in PEM; copy the file again");
            let config = ClientConfig::builder_with_provider(regnal_web::cryptography())
                .with_safe_default_protocol_versions()?;
            Ok(options.tls_client_config(config.with_root_certificates(roots).with_no_client_auth()))
        };
        let client = match options()?.connect(url).await {
            Err(error) if waits && is_down(&error) => {
                tracing::warn!("The broker at {url} does not answer yet: {error}");
                options()?.retry_on_initial_connect().connect(url).await
            }
            connected => connected,
        };
        let client = client.with_context(|| {
            format!("cannot use the broker at {url}; check that it runs, and that the credentials are its own")
        })?;
        Ok(Self { jetstream: jetstream::ContextBuilder::new().timeout(PATIENCE).build(client.clone()), client })
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == async_nats::connection::State::Connected
    }

    /// Whoever finds a queue missing makes it.
    async fn queue(&self, subject: &str) -> Result<stream::Stream> {
        let (name, subjects) =
            if subject == RESULTS { ("REGNAL_RESULTS", RESULTS.into()) } else { ("REGNAL_JOBS", format!("{JOBS}.*")) };
        let config = stream::Config {
            name: name.into(),
            subjects: vec![subjects],
            retention: stream::RetentionPolicy::WorkQueue,
            storage: stream::StorageType::Memory,
            max_age: KEPT_FOR,
            ..Default::default()
        };
        self.jetstream
            .get_or_create_stream(config)
            .await
            .context("the broker has no JetStream; start it with --jetstream")
    }

    pub async fn check(&self) -> Result<()> {
        self.queue(RESULTS).await.map(drop)
    }

    /// Returns once the broker has it.
    pub async fn enqueue(&self, subject: String, message: Bytes) -> Result<()> {
        let publish = async || anyhow::Ok(self.jetstream.publish(subject.clone(), message.clone()).await?.await?);
        if publish().await.is_err() {
            self.queue(&subject).await?;
            publish().await?;
        }
        Ok(())
    }

    /// Gives each of a subject's messages to `take`, for ever, through any loss of the broker.
    pub async fn consume(&self, subject: &str, mut take: impl AsyncFnMut(Message)) -> ! {
        let name = subject.replace('.', "-");
        loop {
            let consumed = async {
                let config = pull::Config {
                    durable_name: Some(name.clone()),
                    filter_subject: subject.into(),
                    ack_wait: ACK_WAIT,
                    inactive_threshold: KEPT_FOR,
                    ..Default::default()
                };
                let consumer = self.queue(subject).await?.get_or_create_consumer(&name, config).await?;
                // A broker that has forgotten the consumer says nothing, and is found out by its silence.
                let mut messages =
                    consumer.stream().heartbeat(Duration::from_secs(1)).expires(PATIENCE).messages().await?;
                while let Some(message) = messages.next().await {
                    take(message?).await;
                }
                anyhow::Ok(())
            };
            _ = consumed.await.inspect_err(|error| debug!("{subject}: {error:#}"));
            sleep(PAUSE).await;
        }
    }
}

/// A certificate that does not verify comes as an I/O error too.
fn is_down(error: &async_nats::ConnectError) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<std::io::Error>());
    matches!(error.kind(), ConnectErrorKind::Io | ConnectErrorKind::TimedOut | ConnectErrorKind::Dns)
        && cause.is_none_or(|cause| cause.kind() != std::io::ErrorKind::InvalidData)
}

impl Kit {
    /// `hosts` are the names and addresses by which the broker is reached, and `dir` is where its files will be.
    pub fn new(hosts: &[String], listen: std::net::SocketAddr, dir: &std::path::Path) -> Result<Self> {
        let issued = rcgen::generate_simple_self_signed(hosts).context("a host is a DNS name or an IP address")?;
        let (password, certificate) = (crate::entropy(), issued.cert.pem());
        let at = |name: &str| serde_json::Value::from(dir.join(name).to_string_lossy());
        let server = format!(
            "listen: \"{listen}\"\njetstream {{ store_dir: {}, max_memory_store: 1GB, max_file_store: 0 }}\n\
             tls {{ cert_file: {}, key_file: {} }}\nauthorization {{ user: regnal, password: \"{password}\" }}\n",
            at("store"),
            at("certificate.pem"),
            at("key.pem"),
        );
        let credentials =
            format!("user = \"regnal\"\npassword = \"{password}\"\ncertificate = \"\"\"\n{certificate}\"\"\"\n");
        Ok(Self { server, certificate, key: issued.signing_key.serialize_pem(), credentials })
    }
}

//! A remote worker, and the files of its broker.

use std::{
    net::SocketAddr,
    path::{self, PathBuf},
};

use anyhow::{Context, Result, ensure};
use regnal_actors::{
    block_on, end_process_on_panic,
    remote::{self, Cache, Kit, wire::Key},
    validator::{bytes, sandbox},
    worker::Device,
};
use regnal_config::Link;
use regnal_engine::DeviceChoice;
use regnal_storage::{
    DataDir,
    durable::{self, Access},
};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use url::Url;

use crate::output::{Output, Verdict};

/// Run models for a validator on another machine, until SIGTERM or Ctrl-C. Start one for each GPU
#[derive(clap::Args)]
#[command(after_help = "Example: regnal worker --nats tls://broker.example.com:4222 --credentials credentials.toml")]
pub struct Worker {
    /// The broker: tls://HOST:PORT, or nats://127.0.0.1:PORT
    #[arg(long, value_name = "URL", required_unless_present = "show_key")]
    nats: Option<Url>,
    /// As `regnal broker` writes them. They are needed unless the broker is on loopback
    #[arg(long, value_name = "FILE")]
    credentials: Option<PathBuf>,
    /// auto, cpu or cuda:N. auto takes the first GPU, or the CPU if there is none
    #[arg(long, default_value = "auto")]
    device: DeviceChoice,
    /// Holds its key, and its copies of models and samples
    #[arg(long, value_name = "DIR", default_value = "worker")]
    data: PathBuf,
    /// Beyond this, the copies that were used longest ago are deleted
    #[arg(long, value_name = "GIB", default_value_t = 200.0)]
    cache_gib: f64,
    /// For the process that runs models [default: four fifths of the machine's]
    #[arg(long, value_name = "GIB", value_parser = clap::value_parser!(u32).range(2..))]
    memory_gib: Option<u32>,
    /// Only print its key, for the validator's [workers.keys]. It is made if there is none
    #[arg(long)]
    show_key: bool,
}

/// Write a NATS server's configuration, with a new certificate, and credentials for the node and its workers
#[derive(clap::Args)]
#[command(after_help = "Example: regnal broker --host broker.example.com --host 10.0.0.5")]
pub struct Broker {
    /// A DNS name or IP address by which workers or the node reach it. Give each
    #[arg(long, required = true)]
    host: Vec<String>,
    #[arg(long, value_name = "IP:PORT", default_value = "0.0.0.0:4222")]
    listen: SocketAddr,
    /// A new folder
    #[arg(long, value_name = "DIR", default_value = "broker")]
    out: PathBuf,
}

impl Worker {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let data = DataDir::new(self.data);
        let Some(url) = self.nats.filter(|_| !self.show_key) else {
            let key = Key::open(&data)?.public();
            output.record(&json!({"key": key}))?;
            return output.say(key).map(|()| Verdict::Done);
        };
        ensure!(self.cache_gib > 0.0, "--cache-gib must be above 0");
        let (link, key) = (Link::new(url, self.credentials.as_deref())?, Key::open(&data)?);
        let cache = Cache::open(data.clone(), bytes(self.cache_gib))?;
        let limits = regnal_config::Worker { memory_gib: self.memory_gib.map(f64::from), ..Default::default() };
        let device = Device::new(self.device.resolve()?[0], data, sandbox(&limits, std::env::current_exe()?));
        let hardware = device.hardware()?;
        // So that its child cannot read the key or the credentials from its memory.
        _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
        end_process_on_panic();
        block_on(async {
            let (broker, mut terminate) =
                (remote::Broker::connect(&link, true).await?, signal(SignalKind::terminate())?);
            tracing::info!(key = %key.public(), "The worker has started, on {}", hardware.name);
            tokio::select! {
                ended = remote::Worker { key, hardware, cache: Some(cache), runner: Box::new(device) }.serve(broker) => ended?,
                _ = terminate.recv() => {}
                _ = tokio::signal::ctrl_c() => {}
            }
            // Its threads may be in the middle of a shard, which the node will give to another.
            std::process::exit(0)
        })
    }
}

impl Broker {
    pub fn run(self, output: Output) -> Result<Verdict> {
        let dir = path::absolute(&self.out)?;
        let Kit { server, certificate, key, credentials } = Kit::new(&self.host, self.listen, &dir)?;
        DataDir::new(&dir).create_empty().context("give --out a new folder")?;
        for (name, text) in [
            ("nats.conf", server),
            ("certificate.pem", certificate),
            ("key.pem", key),
            ("credentials.toml", credentials),
        ] {
            durable::write(&dir.join(name), text.as_bytes(), Access::Owner)?;
        }
        let [server, credentials] = ["nats.conf", "credentials.toml"].map(|name| self.out.join(name));
        output.record(&json!({"server": server, "credentials": credentials}))?;
        output.say(format_args!("Start the broker with `nats-server --config {}`", server.display()))?;
        output
            .say(format_args!("Copy {} to the node and to each worker, and keep it secret", credentials.display()))?;
        Ok(Verdict::Done)
    }
}

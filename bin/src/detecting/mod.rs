//! `POST /v1/detect`: the reigning kings, for whoever has the token.
//!
//! It is a process of its own at the lowest priority, and reads only the export and the kings'
//! packages, so that it cannot hold up a node.

mod bench;
mod server;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    path::{Path, PathBuf},
    process,
    sync::{Arc, Mutex},
    thread,
};

use anyhow::{Context, Result, bail, ensure};
use regnal_actors::{validator::sandbox, worker::Sandbox};
use regnal_config::{NodeConfig, Store, Worker};
use regnal_engine::DeviceId;
use regnal_events::{
    Digest, Reign, Rulebook,
    gas::{Gas, Lane},
};
use regnal_storage::DataDir;

use self::bench::{Bench, Judge};
use crate::{
    auditing::fetch::Fetcher,
    dashboard::{Index, Watched, attach},
    output::{Output, Verdict},
    research::chronicle::require_gas,
};

const USUAL_ADDRESS: &str = "127.0.0.1:9637";
const SHORTEST_TOKEN: usize = 16;

/// Serve POST /v1/detect, which classifies media with a log's reigning kings
#[derive(clap::Args)]
#[command(after_help = "Example:\n  regnal detect data --token-file token.txt\n  \
    curl -H \"Authorization: Bearer $(cat token.txt)\" --data-binary @photo.jpg http://127.0.0.1:9637/v1/detect")]
pub struct Detect {
    /// A data directory, or an export or its URL if the kings' packages are public
    log: PathBuf,
    /// Holds the token that requests must carry
    #[arg(long, value_name = "FILE")]
    token_file: PathBuf,
    /// An IP address and port
    #[arg(long, default_value = USUAL_ADDRESS)]
    listen: SocketAddr,
    /// cpu, or cuda:N for a GPU that no node evaluates on
    #[arg(long, default_value = "cpu")]
    device: DeviceId,
    /// Where packages with a plain key are, if you may read it
    #[arg(long)]
    store: Option<Store>,
    /// Wait for the log to begin, and end when stdin closes
    #[arg(long, hide = true)]
    attached: bool,
}

/// Each lane's, while it has a king that is loaded.
type Benches = Arc<Mutex<BTreeMap<Lane, Arc<Bench>>>>;

struct Usher {
    data: DataDir,
    store: Option<Store>,
    sandbox: Arc<Sandbox>,
    device: DeviceId,
    cache: PathBuf,
    benches: Benches,
    /// What was last said of each lane, so that it is said once.
    troubles: BTreeMap<Lane, String>,
}

fn read_token(path: &Path) -> Result<Digest> {
    let token = regnal_actors::read_token(path)?;
    ensure!(
        token.len() >= SHORTEST_TOKEN && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "{} must hold one token of {SHORTEST_TOKEN} characters or more; make one with `openssl rand -hex 24`",
        path.display()
    );
    Ok(Digest::of(token))
}

impl Detect {
    /// It lasts as long as the handle.
    pub fn beside_node(config: &NodeConfig, evaluating: &[DeviceId]) -> Result<Option<process::Child>> {
        let Some(detect) = &config.detect else { return Ok(None) };
        ensure!(config.rules.rulebook == Gas::NAME, "only GAS has detectors; remove [detect]");
        read_token(&detect.token_file)?;
        let device = match detect.device.as_deref().unwrap_or("cpu").parse() {
            Ok(device) if device == DeviceId::Cpu || !evaluating.contains(&device) => device,
            _ => bail!("`detect.device` must be \"cpu\", or a GPU that `device` leaves free, as in \"cuda:1\""),
        };
        let listen = detect.listen.map_or(USUAL_ADDRESS.into(), |address| address.to_string());
        std::net::TcpListener::bind(&listen)
            .with_context(|| format!("cannot listen on {listen}; change `detect.listen`"))?;
        let mut command = process::Command::new(std::env::current_exe()?);
        command.arg("detect").arg(&config.data).arg("--token-file").arg(&detect.token_file);
        attach(command.args(["--listen", &listen, "--device", &device.to_string()]).env_remove("REGNAL_PASSWORD"))
            .map(Some)
    }

    pub fn run(self, output: Output) -> Result<Verdict> {
        // Before any thread or child starts, since each inherits it.
        rustix::process::setpriority_process(None, 19)?;
        let (token, data) = (read_token(&self.token_file)?, DataDir::new(&self.log));
        let (watched, history) = Watched::open(&self.log, self.attached)?;
        require_gas(&history)?;
        let cache = if data.holds_log() { data.cache() } else { crate::places::cache()? }.join("detect");
        let sandbox = sandbox(&Worker::default(), std::env::current_exe()?).into();
        let (benches, troubles) = Default::default();
        let mut usher = Usher { data, store: self.store, sandbox, device: self.device, cache, benches, troubles };
        let (mut index, benches) = (Index::<Gas>::of(history)?, usher.benches.clone());
        usher.seat_all(&index);
        thread::spawn(move || {
            loop {
                match watched.look_again().and_then(|history| index.extend(history)) {
                    Ok(()) => usher.seat_all(&index),
                    Err(error) => tracing::debug!("The log cannot be read: {error:#}"),
                }
            }
        });
        server::serve(self.listen, token, benches, output).map(|()| Verdict::Done)
    }
}

impl Usher {
    fn seat_all(&mut self, index: &Index<Gas>) {
        for &lane in Lane::ALL {
            let trouble = self.seat(lane, index).err().map(|error| format!("{error:#}")).unwrap_or_default();
            if self.troubles.insert(lane, trouble.clone()).as_ref() != Some(&trouble) && !trouble.is_empty() {
                tracing::warn!("The {lane} lane's king cannot be loaded: {trouble}");
            }
        }
    }

    /// The old bench answers until the new one is loaded, and then finishes what it has taken.
    fn seat(&self, lane: Lane, index: &Index<Gas>) -> Result<()> {
        let (gas, benches) = (index.fold.state.rulebook(), || self.benches.lock().expect("nothing here panics"));
        let mut line = Vec::from_iter(gas.reigns().into_iter().rev().filter(|reign| reign.lane == lane.as_str()));
        if line.first().is_none_or(|reign| reign.to_block.is_some() || reign.voided) {
            benches().remove(&lane);
            return Ok(());
        }
        let mut seen = std::collections::BTreeSet::new();
        line.retain(|reign| !reign.voided && seen.insert(reign.file_hash));
        line.truncate(gas.rules().crown.ranks.len());
        let hashes = Vec::from_iter(line.iter().map(|reign| reign.file_hash));
        if benches().get(&lane).is_some_and(|bench| bench.line == hashes) {
            return Ok(());
        }
        let mut judges = line.into_iter().map(|reign| Ok(Judge { package: self.package(index, &reign)?, reign }));
        let king: Judge = judges.next().unwrap_or_else(|| bail!("it has no king"))?;
        let judges = [king].into_iter().chain(judges.flatten()).collect();
        let bench = Bench::seat(
            self.sandbox.clone(),
            self.device,
            self.cache.clone(),
            lane,
            judges,
            gas.rules().lane(lane).classes.clone(),
            hashes,
        )?;
        tracing::info!("{} answers for the {lane} lane", crate::output::printable(&bench.judges[0].reign.model));
        benches().insert(lane, bench.into());
        Ok(())
    }

    fn package(&self, index: &Index<Gas>, Reign { file_hash, .. }: &Reign) -> Result<PathBuf> {
        if self.data.holds_log() {
            let path = self.data.packages().path(file_hash);
            ensure!(path.exists(), "the node does not have its package");
            return Ok(path);
        }
        Fetcher::new(&index.history, self.store.clone(), None)?.package(file_hash)?.map_err(anyhow::Error::msg)
    }
}

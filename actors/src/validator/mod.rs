//! The node on a real chain, left alone: it follows, watches itself, and answers its operator.

mod alarms;
pub mod control;
mod metrics;
mod monitor;
mod opening;
mod status;
pub mod uploads;

use std::{
    cell::RefCell,
    path::PathBuf,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use regnal_chain::{
    Standing, Subtensor,
    wallet::{Keyfile, Signer},
};
use regnal_config::{ChainConfig, Generators, Mode, Models, NodeConfig};
use regnal_engine::DeviceId;
use regnal_events::{Block, Digest, Hotkey, Role};
use regnal_storage::DataDir;
use tokio::{
    select,
    signal::unix::{SignalKind, signal},
    sync::watch,
    task::spawn_blocking,
    time::sleep,
};
use tracing::{debug, info, warn};

pub use self::{
    opening::check_against_log,
    status::{Share, Status},
};
use crate::{
    Competition, Node, Notice, Pacing, Secret, Settings, Sharing, Surroundings, Timings, View, Workforce,
    chain::Live,
    datasets::Sources,
    generators::{Challenger, credentials::read_anchors, miners::Axons},
    packages::{Budget, Hosts, Shelf, Usage},
    reax::Services,
    remote::Fleet,
    worker::{Bounds, Sandbox},
};

/// In deadlines. An endpoint whose head stands still for this long is given up.
const STALL: u32 = 6;
/// The metagraph is a heavy request, and nothing urgent depends on this reading of it.
const STANDING_EVERY: u32 = 10;
const HOUSEKEEPING_EVERY: Duration = Duration::from_secs(5);

pub struct Validator {
    pub config: NodeConfig,
    pub keyfile: Keyfile,
    pub devices: Vec<DeviceId>,
    pub program: PathBuf,
}

struct Running<R: Competition> {
    config: NodeConfig,
    node: Node<R, Live>,
    view: watch::Receiver<View<R>>,
    subtensor: Subtensor,
    surroundings: Arc<Surroundings>,
    fleet: Option<Fleet>,
    vitals: RefCell<Vitals>,
}

/// What the node knows of itself that is not in the log.
#[derive(Default)]
struct Vitals {
    /// Why the last attempt to follow failed.
    chain_trouble: Option<String>,
    /// The highest finalized head seen, and since when.
    finalized: Option<(Block, Instant)>,
    standing: Option<Standing>,
    usage: Usage,
    disk_trouble: Option<String>,
}

pub fn subtensor(config: &ChainConfig, genesis: Option<Digest>, hotkey: Hotkey, watches_peers: bool) -> Subtensor {
    Subtensor::new(regnal_chain::Settings {
        endpoints: config.endpoints.clone(),
        deadline: Duration::from_secs_f64(config.deadline_seconds),
        genesis: genesis.or(config.genesis),
        netuid: config.netuid,
        mechanism: config.mechanism,
        hotkey,
        watches_peers,
    })
}

pub fn bytes(gib: f64) -> u64 {
    (gib * f64::from(1 << 30)) as u64
}

pub fn sandbox(config: &regnal_config::Worker, program: PathBuf) -> Sandbox {
    let memory_bytes = config.memory_gib.map_or(Bounds::usual().memory_bytes, bytes);
    Sandbox::new(program, Bounds { memory_bytes, is_confined: config.confine })
}

pub fn challenger(config: &NodeConfig, signer: Arc<Signer>, sandbox: &Sandbox) -> Result<Option<Challenger>> {
    let Some(own @ Generators { url: Some(url), anchors: Some(anchors), .. }) = &config.generators else {
        return Ok(None);
    };
    let (hotkey, anchors) = (signer.hotkey(), read_anchors(&[anchors])?);
    let miners = Axons::new(config.chain.clone(), signer, url, config.models.local_network);
    Challenger::open(own, anchors, hotkey, sandbox, Box::new(miners)).map(Some)
}

pub fn shelf(data: &DataDir, config: &Models) -> Shelf {
    let budget =
        Budget { bytes: bytes(config.cache_gib), reserve: bytes(config.reserve_gib), past_kings: config.past_kings };
    Shelf::new(data.clone(), budget)
}

impl Validator {
    /// Runs until a signal, or until the log cannot be written.
    pub fn run<R: Competition>(self) -> Result<()> {
        // Each of its many small threads would otherwise pin 2 MiB pages, and triple its memory.
        _ = rustix::thread::disable_transparent_huge_pages(true);
        // So that no other process of this user, a child least of all, can read the hotkey from its memory.
        _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
        let system = actix::System::new();
        let outcome = system.block_on(self.serve::<R>());
        // Dropping it would wait for downloads and draws, which the next start takes up anyway.
        std::mem::forget(system);
        outcome
    }

    async fn serve<R: Competition>(self) -> Result<()> {
        let Self { config, keyfile: Keyfile { hotkey, signer }, devices, program } = self;
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let (data, shadow) = (DataDir::new(&config.data), config.mode == Mode::Shadow);
        let (secret, first_block) = (Secret::read(&data)?, config.first_block::<R>()?);
        let notary = match (secret.notary(R::NAME), &signer) {
            (notary, Some(signer)) => notary.vouched(hotkey, Some(config.chain.netuid), |text| signer.sign(text)),
            (notary, None) => notary,
        };
        let signer = match signer {
            None if !shadow => anyhow::bail!("the hotkey's file has no secret, so it cannot sign; give the full file"),
            signer => signer.map(Arc::new),
        };
        let sandbox = sandbox(&config.worker, program);
        let challenger = signer
            .clone()
            .filter(|_| !shadow)
            .map(|signer| challenger(&config, signer, &sandbox))
            .transpose()?
            .flatten();
        let callbacks = challenger.as_ref().and(config.generators.as_ref()).and_then(|generators| generators.listen);
        let surroundings = Arc::new(Surroundings {
            challenger,
            services: Services::of_node(&config, signer.clone().filter(|_| !shadow), &sandbox)?,
            secret,
            notary,
            signer: signer.clone(),
            sharing: Sharing { sample_bytes: bytes(config.publish.samples_gib), packages: config.publish.packages },
            host: Box::new(Hosts::new(&config.models)?),
            sandbox,
            shelf: shelf(&data, &config.models),
            sources: Sources::new(&config.models, &config.datasets)?,
            names: Default::default(),
            timings: Timings::default(),
            notify: Arc::new(log_notice),
            data,
        });
        let opening::Opening { log, origin, observations, genesis } = opening::open::<R>(
            &config,
            &surroundings,
            Role { validator: Some(hotkey), shadow, anchors: config.publish.anchor },
        )?;
        let (control, monitor) = (
            control::listen(&surroundings.data)?,
            monitor::listen(config.monitor.listen, "monitor.listen", "Health and metrics are").await?,
        );
        let export = monitor::listen(config.publish.listen, "publish.listen", "The export is").await?;

        let callbacks = monitor::listen(callbacks, "generators.listen", "Generators deliver").await?;
        let uploads = monitor::listen(config.uploads.listen, "uploads.listen", "Uploads are taken").await?;

        let subtensor = subtensor(&config.chain, genesis, hotkey, R::WATCHES_PEERS);
        opening::check_anchor(&log, &subtensor, &surroundings).await?;
        let chain = Live {
            subtensor: subtensor.clone(),
            signer: signer.filter(|_| !shadow),
            version_key: config.chain.version_key,
        };
        let fleet = config.workers.as_ref().map(|workers| Fleet::start(workers, &surroundings.data)).transpose()?;
        let workforce = fleet.clone().map_or(Workforce::Local(devices), Workforce::Remote);
        let settings = Settings { surroundings: surroundings.clone(), pacing: Pacing::Free, workforce, first_block };
        let node = Node::start(log, origin, observations, chain, settings).await?;
        let running = Rc::new(Running {
            config,
            view: node.view(),
            node,
            subtensor,
            surroundings,
            fleet,
            vitals: RefCell::default(),
        });
        export.into_iter().for_each(|listener| monitor::serve_export(&running.surroundings.data, listener));
        uploads.into_iter().try_for_each(|listener| uploads::serve(&running, hotkey, listener))?;
        callbacks.into_iter().for_each(|listener| {
            monitor::serve_apart(R::callbacks(running.node.reporter(running.surroundings.clone())), listener)
        });
        if shadow {
            warn!(
                "This node is in shadow mode: it evaluates and logs, and sends nothing. Set mode = \"live\" to set weights"
            );
        }
        info!(%hotkey, netuid = running.config.chain.netuid, "The validator has started");

        let mut view = running.view.clone();
        select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            view = view.wait_for(|view| view.failure.is_some()) => {
                return Err(anyhow!("{}", view?.failure.clone().unwrap_or_default()));
            }
            never = running.follow() => never,
            never = running.watch_for_stalls() => never,
            never = running.read_standing() => never,
            never = running.keep_house() => never,
            never = running.replace_packages() => never,
            never = alarms::announce(&running) => never,
            never = control::serve(&running, control) => never,
            never = monitor::serve(&running, monitor) => never,
        }
        let state = running.node.stop().await?;
        info!(block = state.chain().block().0, "The validator has stopped");
        Ok(())
    }
}

impl<R: Competition> Running<R> {
    fn block_time(&self) -> Duration {
        self.subtensor.block_time().unwrap_or(Duration::from_secs(12))
    }

    fn deadline(&self) -> Duration {
        Duration::from_secs_f64(self.config.chain.deadline_seconds)
    }

    /// It asks for the head, where a subscription could fall silent unnoticed.
    async fn follow(&self) {
        let mut failures = 0;
        loop {
            let trouble = self.node.catch_up().await.err().map(|error| format!("{error:#}"));
            failures = if trouble.is_some() { failures + 1 } else { 0 };
            self.vitals.borrow_mut().chain_trouble = trouble;
            let backoff = self.deadline() / 32 * 2_u32.pow(failures.min(6));
            sleep(if failures > 0 { backoff } else { self.block_time() / 4 }).await;
        }
    }

    /// How long the finalized head has stood still, once that is too long.
    fn stall(&self) -> Option<Duration> {
        let (_, since) = self.vitals.borrow().finalized?;
        let is_catching_up = self.view.borrow().finalized > Some(self.view.borrow().head());
        Some(since.elapsed()).filter(|still| !is_catching_up && *still > self.deadline() * STALL)
    }

    async fn watch_for_stalls(&self) {
        let (mut rotated, mut last_head) = (Instant::now(), Block(0));
        loop {
            let (finalized, head) = (self.view.borrow().finalized, self.view.borrow().head());
            let seen = self.vitals.borrow().finalized.map(|(block, _)| block);
            if finalized > seen || head > last_head {
                self.vitals.borrow_mut().finalized = finalized.max(seen).map(|block| (block, Instant::now()));
                last_head = head;
            }
            if self.stall().is_some() && rotated.elapsed() > self.deadline() * 2 {
                self.subtensor.rotate();
                rotated = Instant::now();
            }
            sleep(self.deadline() / 4).await;
        }
    }

    async fn read_standing(&self) {
        loop {
            let standing = self.subtensor.standing().await.inspect_err(|error| debug!("no standing: {error:#}")).ok();
            let wait = if standing.is_some() { self.block_time() * STANDING_EVERY } else { self.deadline() };
            if standing.is_some() {
                self.vitals.borrow_mut().standing = standing;
            }
            sleep(wait).await;
        }
    }

    /// A package can be lost to a restore, a bad disk or a slip. The log has its hash, so getting it
    /// again is no event.
    async fn replace_packages(&self) {
        loop {
            let (surroundings, view) = (self.surroundings.clone(), self.view.clone());
            let replace = move || {
                let latest = || view.borrow().clone();
                for job in R::missing_packages(&latest(), &surroundings.data) {
                    _ = R::fetch(&surroundings, &latest, &job)
                        .inspect_err(|error| warn!("A lost package cannot be fetched again: {error:#}"));
                }
            };
            _ = spawn_blocking(replace).await;
            sleep(self.block_time() * 25).await;
        }
    }

    /// On a thread of its own, since a slow disk must not hold up following or weights.
    async fn keep_house(&self) {
        loop {
            let (surroundings, view) = (self.surroundings.clone(), self.view.clone());
            let sweep = move || {
                (surroundings.shelf.sweep(&|file_hash| view.borrow().need(file_hash)), surroundings.shelf.usage())
            };
            if let Ok((swept, usage)) = spawn_blocking(sweep).await {
                let mut vitals = self.vitals.borrow_mut();
                vitals.disk_trouble = swept.err().map(|error| format!("{error:#}"));
                vitals.usage = usage.unwrap_or_default();
            }
            self.node.rest();
            sleep(HOUSEKEEPING_EVERY).await;
        }
    }
}

fn log_notice(notice: Notice) {
    if let Notice::Told { block, sentence } = notice {
        let sentence = sentence.replace(char::is_control, " ");
        if sentence.starts_with("ALARM") {
            warn!(block = block.0, "{sentence}")
        } else {
            info!(block = block.0, "{sentence}")
        }
    }
}

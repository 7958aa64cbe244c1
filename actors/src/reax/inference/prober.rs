//! Sending signed requests to many miners at one moment, and watching our own strain meanwhile.
//!
//! Bodies are made and hashed beforehand, and replies are checked afterwards. Only signing is left
//! for the window, since miners refuse a signature that is 10 seconds old.

use std::{
    cell::{Cell, OnceCell, RefCell},
    io,
    net::SocketAddr,
    rc::Rc,
    sync::{Arc, Barrier},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use futures::future::{join_all, try_join_all};
use hyper::{
    Request, StatusCode,
    body::Bytes,
    header::{CONTENT_TYPE, HOST, HeaderValue},
};
use regnal_chain::wallet::Signer;
use regnal_events::{Digest, Hotkey, reax::inference::Strain};
use rustix::{
    io::Errno,
    process::{Resource, getrlimit, setrlimit},
    time::{ClockId, clock_gettime},
};
use tokio::{
    net::TcpStream,
    task::{LocalSet, spawn_local},
    time::{Instant, interval_at, sleep_until, timeout, timeout_at},
};

use super::protocol::{self, Signed};
use crate::{
    btauth::{self, Claim},
    reax::decisions::http::Connection,
};

/// Short enough that the servers which have answered keep their connections open.
const CONNECTING: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_millis(10);

/// The requests for one miner.
pub struct Barrage {
    pub miner: Hotkey,
    /// Each with its hash.
    pub bodies: Vec<(Bytes, Digest)>,
    pub lanes: u32,
    /// It opens with the first request, and later replies do not count.
    pub window: Duration,
    /// The requests beyond the lanes' first are held back, evenly over this long.
    pub release: Duration,
    pub reply_bytes: usize,
}

pub struct Exchange {
    /// Its place among the bodies.
    pub request: usize,
    pub seconds: f64,
    pub reply: Signed,
}

pub struct Salvo {
    /// For each barrage.
    pub exchanges: Vec<Vec<Exchange>>,
    pub strain: Strain,
    /// From the first request to the end.
    pub seconds: f64,
}

pub struct Prober {
    pub signer: Arc<Signer>,
    pub threads: usize,
}

struct Target {
    address: SocketAddr,
    barrage: Arc<Barrage>,
    signer: Arc<Signer>,
    opened: OnceCell<Instant>,
    sent: Cell<usize>,
    exchanges: RefCell<Vec<Exchange>>,
}

/// What one thread did.
#[derive(Default)]
struct Shard {
    exchanges: Vec<Vec<Exchange>>,
    openings: Vec<Instant>,
    lag: Duration,
    busy: f64,
}

/// `None` if the miner cannot be reached. An error is a shortage of our own.
async fn connect(address: SocketAddr) -> Result<Option<Connection>> {
    let is_ours = |error: &io::Error| {
        matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM))
    };
    match timeout(CONNECTING, TcpStream::connect(address)).await {
        Ok(Ok(stream)) => {
            _ = stream.set_nodelay(true);
            Ok(Connection::over(stream).await.ok())
        }
        Ok(Err(error)) if is_ours(&error) => {
            Err(error).context("cannot open a connection for each lane; raise `ulimit -n`")
        }
        _ => Ok(None),
    }
}

impl Target {
    async fn lane(self: Rc<Self>, mut kept: Option<Connection>) -> Result<()> {
        let (Barrage { miner, bodies, lanes, window, release, reply_bytes }, opened) =
            (&*self.barrage, *self.opened.get_or_init(Instant::now));
        let (host, lanes) = (HeaderValue::try_from(self.address.to_string())?, *lanes as usize);
        let send = async {
            while let Some((request, (body, hash))) =
                bodies.iter().enumerate().nth(self.sent.replace(self.sent.get() + 1))
            {
                let part =
                    (request + 1).saturating_sub(lanes) as f64 / bodies.len().saturating_sub(lanes).max(1) as f64;
                let release = opened + release.mul_f64(part);
                if release > Instant::now() {
                    sleep_until(release).await;
                }
                let open = if let Some(connection) = kept.take() { connection.ready().await } else { None };
                let Some(mut connection) = (if open.is_some() { open } else { connect(self.address).await? }) else {
                    break;
                };
                let mut call = Request::post(protocol::PATH).body(body.clone())?;
                *call.headers_mut() = btauth::headers(&self.signer, *miner, protocol::subject(*hash));
                call.headers_mut()
                    .extend([(HOST, host.clone()), (CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
                let began = Instant::now();
                let Ok(response) = connection.exchange(call, *reply_bytes).await else { continue };
                if response.status() == StatusCode::OK && opened.elapsed() <= *window {
                    // Copies, since the originals would each pin a whole read buffer.
                    let reply = Signed { claim: Claim::read(response.headers()), body: response.body().to_vec() };
                    self.exchanges.borrow_mut().push(Exchange {
                        request,
                        seconds: began.elapsed().as_secs_f64(),
                        reply,
                    });
                }
                kept = Some(connection);
            }
            Ok(())
        };
        timeout_at(opened + *window, send).await.unwrap_or(Ok(()))
    }
}

/// Each lane is a connection, and a process usually begins with room for 1,024.
pub fn allow_many_files() {
    let files = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, rustix::process::Rlimit { current: files.maximum, ..files });
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

impl Prober {
    /// A miner with no address gets nothing.
    pub fn fire(&self, barrages: Vec<(Option<SocketAddr>, Barrage)>) -> Result<Salvo> {
        allow_many_files();
        // Every window begins at once, so the load is at its height until the shortest ends.
        let peak = barrages.iter().map(|(_, barrage)| barrage.window).min().unwrap_or_default();
        let mut exchanges = Vec::from_iter(barrages.iter().map(|_| Vec::new()));
        let reachable = barrages
            .into_iter()
            .enumerate()
            .filter_map(|(place, (address, barrage))| Some((place, address?, Arc::new(barrage))));
        let mut reachable = Vec::from_iter(reachable);
        reachable.sort_by_key(|(.., barrage)| barrage.bodies.len());
        let threads = self.threads.min(reachable.len());
        let (together, share) = (Barrier::new(threads), |thread| reachable.iter().skip(thread).step_by(threads));
        let runtimes = (0..threads).map(|_| tokio::runtime::Builder::new_current_thread().enable_all().build());
        let runtimes = runtimes.collect::<io::Result<Vec<_>>>()?;
        let shards = thread::scope(|scope| {
            let start = |(thread, runtime): (usize, tokio::runtime::Runtime)| {
                let (targets, together) =
                    (share(thread).map(|(_, address, barrage)| (*address, barrage.clone())), &together);
                scope.spawn(move || LocalSet::new().block_on(&runtime, self.shard(targets, together, peak)))
            };
            let running = Vec::from_iter(runtimes.into_iter().enumerate().map(start));
            running
                .into_iter()
                .map(|thread| thread.join().expect("a panic ends the process"))
                .collect::<Result<Vec<_>>>()
        })?;
        let (mut strain, mut openings, ended) = (Strain::default(), Vec::new(), Instant::now());
        for (thread, shard) in shards.into_iter().enumerate() {
            share(thread).zip(shard.exchanges).for_each(|((place, ..), own)| exchanges[*place] = own);
            openings.extend(shard.openings);
            (strain.lag_ms, strain.busy) =
                (strain.lag_ms.max(shard.lag.as_secs_f64() * 1e3), strain.busy.max(shard.busy));
        }
        let spread = openings.iter().max().zip(openings.iter().min()).map(|(last, first)| *last - *first);
        let seconds = openings.iter().min().map_or(0.0, |first| (ended - *first).as_secs_f64());
        Ok(Salvo {
            exchanges,
            seconds,
            strain: Strain { spread_ms: spread.unwrap_or_default().as_secs_f64() * 1e3, ..strain },
        })
    }

    async fn shard(
        &self,
        targets: impl Iterator<Item = (SocketAddr, Arc<Barrage>)>,
        together: &Barrier,
        peak: Duration,
    ) -> Result<Shard> {
        let target = |(address, barrage)| {
            let (opened, sent, exchanges) = Default::default();
            Rc::new(Target { address, barrage, signer: self.signer.clone(), opened, sent, exchanges })
        };
        let targets = Vec::from_iter(targets.map(target));
        // Every miner's first lane comes before anyone's second, so that their windows open together.
        let mut lanes =
            Vec::from_iter(targets.iter().flat_map(|target| (0..target.barrage.lanes).map(move |lane| (lane, target))));
        lanes.sort_by_key(|(lane, _)| *lane);
        let connections = join_all(lanes.iter().map(|(_, target)| tokio::spawn(connect(target.address)))).await;
        together.wait();

        let (began, spent, end) = (Instant::now(), thread_time(), Rc::new(Cell::new(Instant::now() + peak)));
        let connections = connections.into_iter().map(|connection| connection?).collect::<Result<Vec<_>>>()?;
        let open = lanes.iter().zip(connections).filter(|(_, connection)| connection.is_some());
        let sending =
            try_join_all(open.map(|((_, target), connection)| spawn_local(Rc::clone(target).lane(connection))));
        // A task like the lanes, so that it waits in the same queue as a reply does.
        let until = end.clone();
        let watching = spawn_local(async move {
            // A tick that is missed still comes, late, so a long stall counts for all of its length.
            let (mut ticks, mut lags) = (interval_at(began, TICK), Vec::new());
            while let due = ticks.tick().await
                && due < until.get()
            {
                lags.push(due.elapsed());
            }
            (lags, (thread_time() - spent).div_duration_f64(began.elapsed().max(peak)))
        });
        sending.await?.into_iter().collect::<Result<()>>()?;
        end.set(Instant::now().min(end.get()));
        let (mut lags, busy) = watching.await?;
        lags.sort_by(|a, b| b.cmp(a));
        Ok(Shard {
            exchanges: targets.iter().map(|target| target.exchanges.take()).collect(),
            openings: targets.iter().filter_map(|target| target.opened.get().copied()).collect(),
            lag: lags.get(peak.div_duration_f64(TICK) as usize / 20).copied().unwrap_or_default(),
            busy,
        })
    }
}

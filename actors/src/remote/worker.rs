//! A worker's end: one thread fetches for the next task while another runs this one.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    io::{self, Read},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, bail};
use async_nats::jetstream::{AckKind, Message};
use bytes::{Buf, Bytes};
use crossbeam_channel::{Receiver, RecvTimeoutError, bounded, unbounded};
use futures::{StreamExt, stream};
use regnal_engine::Progress;
use regnal_events::{Digest, Hardware, codec};
use tokio::{
    runtime::Handle,
    select,
    sync::mpsc,
    time::{interval, sleep},
};
use tracing::{debug, info, warn};

use super::{
    broker::{ACK_WAIT, Broker},
    cache::Cache,
    wire::{BEATS, Beat, CHUNK_BYTES, FILES, Given, JOBS, Key, Outcome, RESULTS, Task, Want, What},
};
use crate::worker::{Order, REST_AFTER, Runner};

const BEAT: Duration = Duration::from_secs(1);
/// For the node to answer, which may be starting again, or spooling a shard of videos.
const NODE_PATIENCE: Duration = Duration::from_secs(600);
/// Chunks that are asked for at once, which hides a distant node's round trips.
const AHEAD: usize = 8;

pub struct Worker {
    pub key: Key,
    pub hardware: Hardware,
    /// Without one it fetches nothing, as a benchmark's workers need not.
    pub cache: Option<Cache>,
    pub runner: Box<dyn Runner>,
}

/// The task is no longer this worker's.
#[derive(Debug, thiserror::Error)]
#[error("the node no longer wants it")]
struct Gone;

/// What its threads share.
struct Shared {
    broker: Broker,
    key: Key,
    runtime: Handle,
    holds: Mutex<Vec<u64>>,
    samples: AtomicU64,
    /// The time of the runs that have ended, and the start of any that has not.
    busy: Mutex<(Duration, Option<Instant>)>,
    /// `None` for a task that was given up.
    ended: mpsc::UnboundedSender<(Digest, Option<Outcome>)>,
}

struct Chunks(Bytes, mpsc::Receiver<Result<Bytes>>);

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.is_empty() {
            self.0 = self.1.blocking_recv().transpose().map_err(io::Error::other)?.unwrap_or_default();
        }
        (&mut self.0).reader().read(buffer)
    }
}

impl Shared {
    /// A chunk, and the size of the whole.
    async fn ask(&self, want: Want) -> Result<(Bytes, u64)> {
        let (request, began) = (self.key.seal(FILES, &want), Instant::now());
        loop {
            match self.broker.client.request(FILES, request.clone()).await {
                Ok(reply) => match Given::read(reply.payload)? {
                    (Given::Chunk { size }, bytes) => return Ok((bytes, size)),
                    (Given::Gone, _) => bail!(Gone),
                    (Given::Failed(reason), _) => bail!(reason),
                },
                Err(error) if began.elapsed() > NODE_PATIENCE => return Err(anyhow!(error).context(Gone)),
                Err(_) => sleep(BEAT / 4).await,
            }
        }
    }

    fn open(self: &Arc<Self>, task: Digest, what: What) -> Result<Box<dyn Read>> {
        let (first, size) = self.runtime.block_on(self.ask(Want { task, what: what.clone(), offset: 0 }))?;
        let (shared, (sender, chunks)) = (self.clone(), mpsc::channel(1));
        self.runtime.spawn(async move {
            let offsets = stream::iter((CHUNK_BYTES..size).step_by(CHUNK_BYTES as usize));
            let mut rest = offsets.map(|offset| shared.ask(Want { task, what: what.clone(), offset })).buffered(AHEAD);
            while let Some(chunk) = rest.next().await
                && sender.send(chunk.map(|(bytes, _)| bytes)).await.is_ok()
            {}
        });
        Ok(Box::new(Chunks(first, chunks)))
    }

    /// A queue can hold a task that has since gone to another.
    fn fetch(self: &Arc<Self>, id: Digest, task: Task, cache: &mut Option<Cache>) -> Result<Vec<Order>> {
        self.open(id, What::Nothing)?;
        let Some(cache) = cache else { return Ok(task.orders) };
        let orders = cache.fetch(task, &|what| self.open(id, what));
        *self.holds.lock().expect("a panic ends the process") = cache.holds();
        // A transfer that broke off because of that is no failure of this worker's.
        orders.or_else(|error| self.open(id, What::Nothing).and(Err(error)))
    }

    fn run(&self, runner: &mut dyn Runner, ready: &Receiver<(Digest, Vec<Order>)>) {
        let busy = || self.busy.lock().expect("a panic ends the process");
        loop {
            let (task, orders) = match ready.recv_timeout(REST_AFTER) {
                Ok(next) => next,
                Err(RecvTimeoutError::Timeout) => {
                    runner.rest();
                    continue;
                }
                Err(RecvTimeoutError::Disconnected) => return,
            };
            info!("Task {task:.8} begins, with {} models", orders.len());
            let began = *busy().1.insert(Instant::now());
            let progress = |step| {
                if let Progress::Ran { samples, .. } = step {
                    self.samples.fetch_add(samples as u64, Relaxed);
                }
            };
            let answers = runner
                .run(&orders, &progress)
                .map_err(|error| format!("{error:#}"))
                .and_then(|answers| answers.into_iter().collect());
            let total = busy().0 + began.elapsed();
            *busy() = (total, None);
            info!("Task {task:.8} ends after {:.1} s", began.elapsed().as_secs_f64());
            _ = self.ended.send((task, Some(Outcome { task, answers })));
        }
    }
}

impl Worker {
    /// Until the future is dropped.
    pub async fn serve(self, broker: Broker) -> Result<()> {
        let (Self { key, hardware, mut cache, mut runner }, (ended, mut endings)) = (self, mpsc::unbounded_channel());
        let (holds, subject) =
            (cache.as_ref().map(Cache::holds).unwrap_or_default().into(), format!("{JOBS}.{}", key.public()));
        let shared = Arc::new(Shared {
            broker,
            key,
            runtime: Handle::current(),
            holds,
            samples: 0.into(),
            busy: Mutex::default(),
            ended,
        });
        let ((taken, tasks), (fetched, ready), own) = (unbounded(), bounded(0), shared.clone());
        thread::spawn(move || {
            for (task, work) in tasks {
                match own.fetch(task, work, &mut cache) {
                    Ok(orders) => _ = fetched.send((task, orders)),
                    Err(error) => {
                        _ = own.ended.send((
                            task,
                            (!error.is::<Gone>()).then(|| Outcome { task, answers: Err(format!("{error:#}")) }),
                        ))
                    }
                }
            }
        });
        let own = shared.clone();
        thread::spawn(move || own.run(&mut *runner, &ready));

        let (held, Shared { broker, key, .. }) = (RefCell::new(BTreeMap::<Digest, Message>::new()), &*shared);
        let take = broker.consume(&subject, async |message| {
            let id = Digest::of(&message.payload);
            match codec::decode::<Task>(&message.payload) {
                Ok(task) if !held.borrow().contains_key(&id) => {
                    held.borrow_mut().insert(id, message);
                    _ = taken.send((id, task));
                }
                Ok(_) => _ = message.ack().await,
                Err(_) => {
                    warn!("A task cannot be read; the node and this worker must be of one release");
                    _ = message.ack_with(AckKind::Term).await;
                }
            }
        });
        let report = async {
            while let Some((task, outcome)) = endings.recv().await {
                if let Some(outcome) = outcome {
                    _ = outcome.answers.as_ref().inspect_err(|failure| warn!("Task {task:.8} fails: {failure}"));
                    let mut sealed = key.seal(RESULTS, &outcome);
                    if sealed.len() > broker.client.server_info().max_payload {
                        sealed = key.seal(
                            RESULTS,
                            &Outcome {
                                task,
                                answers: Err("its outputs are past the broker's max_payload; raise that".into()),
                            },
                        );
                    }
                    while let Err(error) = broker.enqueue(RESULTS.into(), sealed.clone()).await {
                        debug!("{error:#}");
                        sleep(BEAT / 4).await;
                    }
                }
                let message = held.borrow_mut().remove(&task);
                if let Some(message) = message {
                    _ = message.ack().await;
                }
            }
        };
        let beat = async {
            let mut ticks = interval(BEAT);
            ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            for count in 0_u64.. {
                ticks.tick().await;
                let (done, since) = *shared.busy.lock().expect("a panic ends the process");
                let beat = Beat {
                    hardware: hardware.clone(),
                    engine_revision: regnal_engine::REVISION,
                    tasks: held.borrow().keys().copied().collect(),
                    holds: shared.holds.lock().expect("a panic ends the process").clone(),
                    samples: shared.samples.load(Relaxed),
                    busy_ms: (done + since.map(|since| since.elapsed()).unwrap_or_default()).as_millis() as u64,
                };
                // Beats that queued up through an outage would say what is no longer so.
                if broker.is_connected() {
                    _ = broker.client.publish(BEATS, key.seal(BEATS, &beat)).await;
                    let due = Vec::from_iter(
                        held.borrow().values().filter(|_| count.is_multiple_of(ACK_WAIT.as_secs() / 3)).cloned(),
                    );
                    for message in due {
                        _ = message.ack_with(AckKind::Progress).await;
                    }
                }
            }
        };
        select! {
            never = take => never,
            () = report => Ok(()),
            () = beat => Ok(()),
        }
    }
}

//! The node's end: a thread that talks to the broker for the dispatcher, and serves workers their files.

use std::{
    cell::RefCell,
    os::unix::fs::FileExt,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use async_nats::Message;
use bytes::Bytes;
use futures::{StreamExt, future::LocalBoxFuture};
use regnal_config::Workers;
use regnal_events::{codec, workers::Roster};
use regnal_storage::DataDir;
use tokio::{
    select,
    sync::{Notify, mpsc, oneshot, watch},
    task::spawn_blocking,
    time::sleep,
};
use tracing::debug;

use super::{
    broker::Broker,
    campaign::Spool,
    dispatch::{Dispatcher, Pending},
    plan::{Plan, Planner},
    report::Report,
    wire::{BEATS, CHUNK_BYTES, FILES, Given, JOBS, RESULTS, Want, What, unseal},
};
use crate::{
    block_on,
    worker::{Done, Pass, Station},
};

const TICK: Duration = Duration::from_millis(250);
const BREATH: Duration = Duration::from_millis(2);

/// The remote workers, all together. Its thread ends with its last copy.
#[derive(Clone)]
pub struct Fleet {
    commands: mpsc::UnboundedSender<Command>,
    planner: Arc<Planner>,
    report: watch::Receiver<Report>,
    /// How many are listed.
    pub size: usize,
}

enum Command {
    Run(Pending),
    Enlist(Roster),
}

impl Fleet {
    /// Fails if the broker refuses us. One that is down is waited for.
    pub fn start(config: &Workers, data: &DataDir) -> Result<Self> {
        let ((commands, orders), (shown, report)) = (mpsc::unbounded_channel(), watch::channel(Report::default()));
        let ((connected, outcome), own) = (crossbeam_channel::bounded(1), config.clone());
        thread::spawn(move || {
            let served = block_on(async {
                let broker = Broker::connect(&own.link()?, true).await?;
                if broker.is_connected() {
                    broker.check().await?;
                }
                _ = connected.send(Ok(()));
                serve(&broker, Dispatcher::new(own, Instant::now()), orders, shown).await
            });
            _ = connected.try_send(served);
        });
        outcome.recv()??;
        Ok(Self { commands, planner: Planner::new(data.clone()).into(), report, size: config.keys.len() })
    }

    pub fn report(&self) -> Report {
        self.report.borrow().clone()
    }
}

impl Station for Fleet {
    fn run(&self, Pass { orders, is_wanted }: Pass) -> LocalBoxFuture<'static, Done> {
        let (Self { commands, planner, .. }, count) = (self.clone(), orders.len());
        Box::pin(async move {
            let run = async {
                let (plan, (reply, done)) =
                    (spawn_blocking(move || planner.plan(orders)).await??.into(), oneshot::channel());
                _ = commands.send(Command::Run(Pending { plan, is_wanted, reply }));
                anyhow::Ok(done.await?)
            };
            run.await.unwrap_or_else(|error| Done::of((0..count).map(|_| Err(anyhow!("{error:#}"))).collect()))
        })
    }

    fn splits(&self) -> bool {
        true
    }

    fn enlist(&self, roster: &Roster) {
        _ = self.commands.send(Command::Enlist(roster.clone()));
    }
}

async fn serve(
    broker: &Broker,
    dispatcher: Dispatcher,
    mut commands: mpsc::UnboundedReceiver<Command>,
    shown: watch::Sender<Report>,
) -> Result<()> {
    let (dispatcher, news) = (RefCell::new(dispatcher), Notify::new());
    let obey = async {
        while let Some(command) = commands.recv().await {
            match command {
                Command::Run(pending) => dispatcher.borrow_mut().submit(pending),
                Command::Enlist(roster) => dispatcher.borrow_mut().enlist(roster),
            }
            news.notify_one();
        }
    };
    let hear = broker.client.subscribe(BEATS).await?.for_each(async |message| {
        unseal(BEATS, &message.payload)
            .into_iter()
            .for_each(|(worker, beat)| dispatcher.borrow_mut().hear(worker, beat, Instant::now()));
    });
    let take = broker.consume(RESULTS, async |message| {
        dispatcher.borrow_mut().take(unseal(RESULTS, &message.payload), Instant::now());
        news.notify_one();
        _ = message.ack().await;
    });
    let supply = broker.client.subscribe(FILES).await?.for_each(async |Message { payload, reply, .. }| {
        let (Some((worker, want)), Some(reply), client) =
            (unseal::<Want>(FILES, &payload), reply, broker.client.clone())
        else {
            return;
        };
        let source = dispatcher.borrow_mut().source(worker, &want);
        tokio::spawn(async move {
            let given = match source {
                None => Given::Gone.with(&[]),
                Some(_) if want.what == What::Nothing => Given::Chunk { size: 0 }.with(&[]),
                Some((plan, spool)) => spawn_blocking(move || chunk(&plan, &spool, want)).await?,
            };
            anyhow::Ok(client.publish(reply, given).await?)
        });
    });
    let dispatch = async {
        loop {
            for (worker, task) in dispatcher.borrow_mut().advance(Instant::now()) {
                let (broker, subject) = (broker.clone(), format!("{JOBS}.{worker}"));
                // One that is lost is sent again.
                tokio::spawn(async move {
                    broker.enqueue(subject, codec::encode(&task).into()).await.inspect_err(|error| debug!("{error:#}"))
                });
            }
            // A large fleet's results are then dealt with several at a time.
            sleep(BREATH).await;
            _ = tokio::time::timeout(TICK, news.notified()).await;
        }
    };
    let report = async {
        loop {
            shown.send_replace(dispatcher.borrow().report(broker.is_connected(), Instant::now()));
            sleep(TICK).await;
        }
    };
    select! {
        () = obey => Ok(()),
        () = hear => Err(anyhow!("the broker has ended a subscription")),
        () = supply => Err(anyhow!("the broker has ended a subscription")),
        never = take => never,
        never = dispatch => never,
        never = report => never,
    }
}

fn chunk(plan: &Plan, spool: &Spool, Want { what, offset, .. }: Want) -> Bytes {
    let read = || {
        // While the first request has it made, any that repeat it wait here.
        let mut spooled = spool.lock().expect("a panic ends the process");
        let file = match spooled.as_ref().filter(|(own, _)| *own == what) {
            Some((_, file)) => file.clone(),
            None => spooled.insert((what.clone(), plan.open(&what)?)).1.clone(),
        };
        drop(spooled);
        let size = file.metadata()?.len();
        let mut bytes = vec![0; size.saturating_sub(offset).min(CHUNK_BYTES) as usize];
        file.read_exact_at(&mut bytes, offset)?;
        anyhow::Ok(Given::Chunk { size }.with(&bytes))
    };
    read().unwrap_or_else(|error| {
        // The cause can name a holdout.
        tracing::error!("A worker cannot be given its files: {error:#}");
        Given::Failed("the node cannot read the files; see its log".into()).with(&[])
    })
}

//! Starting and stopping the actors.

use std::{marker::PhantomData, rc::Rc, sync::Arc};

use actix::{WeakRecipient, prelude::*};
use anyhow::{Context as _, Result};
use regnal_engine::DeviceId;
use regnal_events::{Block, Blocks, Observation, State};
use regnal_storage::Log;
use tokio::sync::watch;

use crate::{
    Competition, Court, Origin, Pending, Surroundings, View,
    chain::Chain,
    crown::{Crown, Observe, Settle, Staff, Stop},
    follower::{CatchUp, Follower},
    journal::{Close, Commit, Journal},
    outbox::Outbox,
    publisher::Publisher,
    recovery::{self, Standing},
    remote::Fleet,
    submissions::{self, Submissions},
    windows::{Rest, Windows},
    worker::{Station, Worker},
};

#[derive(Clone, Copy, Debug)]
pub enum Pacing {
    /// Work starts as soon as it is owed.
    Free,
    /// Work starts only inside [`Node::settle`], and a run's result is dated `run_blocks` after it
    /// was first owed. A history then does not depend on the machine's speed.
    Lockstep { run_blocks: Blocks },
}

/// Where models run.
#[derive(Clone)]
pub enum Workforce {
    Local(Vec<DeviceId>),
    Remote(Fleet),
}

impl Workforce {
    /// One for each pass that may be under way.
    fn stations(self, surroundings: &Arc<Surroundings>, most: usize) -> Vec<Rc<dyn Station>> {
        match self {
            Self::Local(devices) => devices
                .into_iter()
                .take(most)
                .map(|device| Rc::new(Worker::start(device, surroundings.clone())) as _)
                .collect(),
            // One more than the workers, so that none waits while the last shards of a pass are checked.
            Self::Remote(fleet) => (0..most.min(fleet.size + 1)).map(|_| Rc::new(fleet.clone()) as _).collect(),
        }
    }
}

#[derive(Clone)]
pub struct Settings {
    pub surroundings: Arc<Surroundings>,
    pub pacing: Pacing,
    pub workforce: Workforce,
    /// Where a new log begins. `None` means at the chain's head.
    pub first_block: Option<Block>,
}

pub struct Node<R: Competition, C: Chain> {
    crown: Addr<Crown<R>>,
    follower: Addr<Follower<C>>,
    journal: Addr<Journal>,
    windows: Addr<Windows<R>>,
    view: watch::Receiver<View<R>>,
}

/// For a server, which learns of facts that no job asked for.
pub struct Reporter<R: Competition> {
    pub surroundings: Arc<Surroundings>,
    crown: WeakRecipient<Observe<R>>,
    view: watch::Receiver<View<R>>,
}

impl<R: Competition> Reporter<R> {
    pub fn state(&self) -> Arc<State<R>> {
        self.view.borrow().state.clone()
    }

    /// Returns once it is durable, and in the state.
    pub async fn observe(&self, observation: Observation<R>) -> Result<()> {
        self.crown.upgrade().context("the node has stopped")?.send(Observe(observation)).await?.map(drop)
    }
}

impl<R: Competition, C: Chain> Node<R, C> {
    /// The opening observations are committed before anything else happens, in one batch with a
    /// new log's genesis.
    pub async fn start(
        log: Log,
        origin: Origin<R>,
        opening: Vec<Observation<R>>,
        chain: C,
        settings: Settings,
    ) -> Result<Self> {
        let Settings { surroundings, pacing, workforce, first_block } = settings;
        let mut court = Court::new(origin, pacing, surroundings.names.clone());
        opening.into_iter().try_for_each(|observation| court.observe(observation).map(drop))?;
        let journal = Journal::start(log, surroundings.clone())
            .map_err(|error| recovery::with_remedy(error, &surroundings.data))?;
        let Pending { batch, snapshot, sentences } = court.take_pending();
        journal.send(Commit { batch, snapshot }).await??;
        Standing::clear(&surroundings.data)?;
        surroundings.tell(sentences);

        let (known, (shown, view)) = (court.now.state.chain().clone(), watch::channel(court.now.clone()));
        let context = Context::<Crown<R>>::new();
        let reports = context.address().downgrade().recipient();
        let stations = workforce.stations(&surroundings, if R::IS_TIMED { 1 } else { usize::MAX });
        let windows =
            Windows::new(surroundings.clone(), reports.clone(), context.address().downgrade().recipient(), stations)
                .start();
        let outbox =
            Outbox { chain: chain.clone(), crown: reports.clone(), export: surroundings.data.export() }.start();
        let (shared, crown) = (surroundings.clone(), reports.clone());
        let publisher = SyncArbiter::start(1, move || Publisher { surroundings: shared.clone(), crown: crown.clone() });
        let submissions = Submissions { surroundings: surroundings.clone(), crown: reports, view: view.clone() };
        let downloaders = |submissions: Submissions<R>| {
            SyncArbiter::start(submissions::THREADS, move || submissions.clone()).recipient()
        };
        let staff = Staff {
            journal: journal.clone(),
            submissions: downloaders(submissions.clone()),
            strangers: downloaders(submissions),
            freezes: windows.clone().recipient(),
            runs: windows.clone().recipient(),
            publisher: publisher.recipient(),
            outbox: outbox.recipient(),
        };
        let crown = context.run(Crown::new(court, shown, staff, surroundings, pacing));
        let (heads, blocks) = (crown.clone().recipient(), crown.clone().recipient());
        let follower = Follower { chain, heads, blocks, known, first: first_block }.start();
        Ok(Self { crown, follower, journal, windows, view })
    }

    pub fn reporter(&self, surroundings: Arc<Surroundings>) -> Reporter<R> {
        Reporter { surroundings, crown: self.crown.downgrade().recipient(), view: self.view() }
    }

    pub fn view(&self) -> watch::Receiver<View<R>> {
        self.view.clone()
    }

    /// Returns once every block finalized so far has been decided on.
    pub async fn catch_up(&self) -> Result<()> {
        self.follower.send(CatchUp).await?
    }

    /// Returns once the operator's action is durable, with what followed from it.
    pub async fn observe(&self, observation: Observation<R>) -> Result<Vec<String>> {
        self.crown.send(Observe(observation)).await?
    }

    /// Waits for all the work that can be done at this block, and says whether the node is idle.
    pub async fn settle(&self) -> Result<bool> {
        self.crown.send(Settle).await?
    }

    /// Frees what workers hold, if they have had nothing to do for a while.
    pub fn rest(&self) {
        self.windows.do_send(Rest);
    }

    pub async fn stop(&self) -> Result<State<R>> {
        let state = self.crown.send(Stop(PhantomData)).await?;
        self.journal.send(Close).await?;
        state
    }
}

//! Starting and stopping the actors.

use std::{marker::PhantomData, path::PathBuf, sync::Arc};

use actix::prelude::*;
use anyhow::{Result, ensure};
use regnal_engine::DeviceId;
use regnal_events::{Block, Blocks, Event, Observation, State};
use regnal_storage::{Batch, Log};

use crate::{
    Competition, Surroundings,
    chain::Chain,
    crown::{Crown, Observe, Settle, Staff, Stop},
    follower::{CatchUp, Follower},
    journal::{Close, Commit, Journal},
    outbox::Outbox,
    submissions::{self, Submissions},
    windows::Windows,
    worker::Worker,
};

#[derive(Clone, Copy, Debug)]
pub enum Pacing {
    /// Work starts as soon as it is owed.
    Free,
    /// Work starts only inside [`Node::settle`], and a run's result is dated `run_blocks` after it
    /// was first owed. A history then does not depend on the machine's speed.
    Lockstep { run_blocks: Blocks },
}

#[derive(Clone)]
pub struct Settings {
    pub surroundings: Arc<Surroundings>,
    pub pacing: Pacing,
    pub devices: Vec<DeviceId>,
    /// The `regnal` program, for the workers' children.
    pub program: PathBuf,
}

pub struct Node<R: Competition, C: Chain> {
    crown: Addr<Crown<R>>,
    follower: Addr<Follower<C>>,
    journal: Addr<Journal>,
}

impl<R: Competition, C: Chain> Node<R, C> {
    /// Takes what [`Log::open`] gave. A log with no events begins with `rules`; any other must have them.
    pub async fn start(
        (log, state): (Log, Option<State<R>>),
        rules: R::Rules,
        chain: C,
        settings: Settings,
    ) -> Result<Self> {
        let Settings { surroundings, pacing, devices, program } = settings;
        let logged_head = state.as_ref().and_then(|state| state.chain().head().copied());
        if let Some(head) = logged_head {
            let on_chain = chain.block(head.number).await?.0;
            ensure!(
                on_chain == head,
                "{} follows another chain, which differs by block {}",
                surroundings.data.root().display(),
                head.number
            );
        }
        let is_same = state.as_ref().is_none_or(|state| *state.rulebook().rules() == rules);
        ensure!(
            is_same,
            "the rules differ from those in the log; keep them as they were, and record the change for a later block"
        );

        let journal = Journal::start(log, surroundings.clone())?;
        let state = match state {
            Some(state) => state,
            None => {
                let mut batch = Batch::default();
                batch.push(&Event::<R>::genesis(rules.clone()));
                journal.send(Commit::<R> { batch, snapshot: None }).await??;
                State::new(rules)
            }
        };
        // A start that finds nothing missed and nothing to retry is not worth an event.
        let resumed = Observation::Resumed { head: chain.finalized().await? };
        let mut after = state.clone();
        after.apply(&Event::Observed(resumed.clone()));
        let resumed = (logged_head.is_some() && after != state).then_some(resumed);

        let crown = Crown::create(|context| {
            let crown = context.address().downgrade().recipient();
            let workers = devices
                .into_iter()
                .map(|device| Worker::start(program.clone(), device, surroundings.clone()))
                .collect();
            let windows = Windows::new(surroundings.clone(), crown.clone(), workers).start();
            let outbox = Outbox { chain: chain.clone(), crown: crown.clone() }.start();
            let shared = surroundings.clone();
            let submissions = SyncArbiter::start(submissions::THREADS, move || Submissions {
                surroundings: shared.clone(),
                crown: crown.clone(),
            });
            let staff = Staff {
                journal: journal.clone(),
                submissions: submissions.recipient(),
                freezes: windows.clone().recipient(),
                runs: windows.recipient(),
                outbox: outbox.recipient(),
            };
            Crown::new(state, staff, surroundings, pacing)
        });
        let next = logged_head.map_or(Block(0), |head| head.number + Blocks(1));
        let node =
            Self { follower: Follower { chain, crown: crown.clone().recipient(), next }.start(), crown, journal };
        if let Some(resumed) = resumed {
            node.observe(resumed).await?;
        }
        Ok(node)
    }

    /// Returns once every block finalized so far has been decided on.
    pub async fn catch_up(&self) -> Result<()> {
        self.follower.send(CatchUp).await?
    }

    /// Returns once the operator's action is durable.
    pub async fn observe(&self, observation: Observation<R>) -> Result<()> {
        self.crown.send(Observe(observation)).await?
    }

    /// Waits for all the work that can be done at this block, and says whether the node is idle.
    pub async fn settle(&self) -> Result<bool> {
        self.crown.send(Settle).await?
    }

    pub async fn stop(self) -> Result<State<R>> {
        let state = self.crown.send(Stop(PhantomData)).await?;
        self.journal.send(Close).await?;
        state
    }
}

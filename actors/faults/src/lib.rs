//! The node under faults, deterministically: one seed is one whole history.
//!
//! The Crown's logic, the rulebook, the log and its recovery are the production code. The chain,
//! the disk, the model host and the workers are simulated here, and misbehave on purpose. The
//! checkers in [`checks`] know only the log and what was true.

mod chain;
mod checks;
mod disk;
mod game;
mod gas;
mod generators;
mod node;
mod reax;
mod script;
mod services;
mod staff;
mod witness;

use std::{
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
};

use regnal_events::{Rulebook, gas::Gas, reax::Reax, witness::Witness};

pub use self::checks::{Checker, Violation};

/// Plays one history under one rulebook: from a seed, with any bug, and with or without a trace.
pub type Player = fn(u64, Option<Bug>, bool) -> Outcome;

/// `None` for a rulebook that is no competition of its own.
pub fn player(rulebook: &str) -> Option<Player> {
    [(Gas::NAME, play::<Gas> as Player), (Reax::NAME, play::<Reax>), (Witness::NAME, play::<Witness>)]
        .into_iter()
        .find(|(name, _)| *name == rulebook)
        .map(|(_, player)| player)
}

/// A fault in the node itself, planted to show that a checker can fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bug {
    /// The state takes in an order that never reaches the log.
    UnloggedOrder,
    /// The disk says that a batch is durable before it is.
    EarlyAcknowledgement,
    /// A decision is recorded that was not due.
    InventedDecision,
    /// A worker that died is reported as a broken model.
    BlamesMiner,
    /// A transaction is sent as soon as it is signed, before the log has it.
    SendsUnlogged,
    /// The row that is signed is not the one that was chosen.
    WrongRow,
    /// A job that fails is never reported.
    ForgetsJob,
    /// The follower does not see a block after a restart.
    SkipsBlock,
}

/// How much happened, so that a run can be seen not to have been dull.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct Totals {
    pub seeds: u64,
    pub events: u64,
    pub crashes: u64,
    pub failed_jobs: u64,
    pub lost_transactions: u64,
    pub crownings: u64,
}

pub struct Outcome {
    pub totals: Totals,
    pub violations: Vec<Violation>,
    /// What happened, if it was asked for.
    pub trace: Vec<String>,
    /// Each event as it is stored, if the trace was asked for.
    pub log: Vec<Vec<u8>>,
}

fn play<G: game::Game>(seed: u64, bug: Option<Bug>, is_traced: bool) -> Outcome {
    // The node reports each failure that is put in its way.
    tracing::subscriber::with_default(tracing::subscriber::NoSubscriber::new(), || {
        node::World::<G>::new(seed, bug, is_traced).play()
    })
}

/// Plays the seeds on every core, and stops at the first that fails.
pub fn play_all(
    play: Player,
    first: u64,
    count: u64,
    progress: impl Fn() + Sync,
) -> (Totals, Option<(u64, Vec<Violation>)>) {
    let (next, result) = (AtomicU64::new(0), Mutex::new((Totals::default(), None)));
    let work = || {
        for offset in std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|offset| *offset < count) {
            let seed = first.wrapping_add(offset);
            let Outcome { totals: one, violations, .. } = play(seed, None, false);
            let (all, failure) = &mut *result.lock().expect("no player panics while it holds this");
            *all = Totals {
                seeds: all.seeds + 1,
                events: all.events + one.events,
                crashes: all.crashes + one.crashes,
                failed_jobs: all.failed_jobs + one.failed_jobs,
                lost_transactions: all.lost_transactions + one.lost_transactions,
                crownings: all.crownings + one.crownings,
            };
            progress();
            if !violations.is_empty() {
                failure.get_or_insert((seed, violations));
                next.store(count, Relaxed);
            }
        }
    };
    thread::scope(|scope| {
        (0..thread::available_parallelism().map_or(1, usize::from)).for_each(|_| _ = scope.spawn(work))
    });
    result.into_inner().expect("no player panics while it holds this")
}

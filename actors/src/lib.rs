//! The node: its actors, and their adapters to the chain, the model host and the devices.
//!
//! ```text
//! Follower, Submissions, Windows ⇄ Workers, Outbox ── observations ─▶ Crown ── batch ─▶ Journal
//!                       ▲                                               │
//!                       └────────── owed work, once committed ──────────┘
//! ```
//!
//! No actor knows a rulebook by name. Each is generic over a [`Competition`].

pub mod btauth;
pub mod chain;
mod competition;
mod crown;
pub mod datasets;
mod follow;
mod follower;
mod gas;
pub mod generators;
mod journal;
mod node;
mod outbox;
pub mod packages;
mod paid;
mod panics;
mod publisher;
pub mod reax;
pub mod recovery;
pub mod remote;
mod ruling;
mod secret;
pub mod simulation;
mod submissions;
mod timings;
pub mod validator;
mod windows;
pub mod witness;
pub mod worker;

pub use competition::{Cast, Competition, Directive, Notice, Surroundings};
pub use crown::{Court, Origin, Pending, View};
pub use node::{Node, Pacing, Reporter, Settings, Workforce};
pub use panics::end_process_on_panic;
pub use publisher::{Sharing, copy_samples};
pub use ruling::Ruling;
pub use secret::{Secret, entropy, read_token};
pub use timings::{Quantiles, Stage, Timings};

/// Runs a future to its end on this thread.
pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

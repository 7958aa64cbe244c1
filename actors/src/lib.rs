//! The node: seven actors, and their adapters to the chain, the model host and the devices.
//!
//! ```text
//! Follower, Submissions, Windows ⇄ Workers, Outbox ── observations ─▶ Crown ── batch ─▶ Journal
//!                       ▲                                               │
//!                       └────────── owed work, once committed ──────────┘
//! ```
//!
//! No actor knows a rulebook by name. Each is generic over a [`Competition`].

pub mod chain;
mod competition;
mod crown;
mod follower;
mod gas;
mod host;
mod journal;
mod node;
mod outbox;
pub mod simulation;
mod submissions;
mod timings;
mod windows;
pub mod worker;

pub use competition::{Competition, Notice, Secret, Surroundings};
pub use host::{FolderHost, ModelHost};
pub use node::{Node, Pacing, Settings};
pub use timings::{Quantiles, Stage, Timings};

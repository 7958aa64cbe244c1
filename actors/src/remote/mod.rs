//! Workers on other machines, reached through NATS JetStream.
//!
//! ```text
//! Windows ─ pass ─▶ Fleet ── regnal.jobs.KEY ──▶ Worker ─▶ its own confined child
//!                     ▲◀──── regnal.results ─────┤
//!                     ▲◀──── regnal.beats ───────┤
//!                     └───── regnal.files ◀──────┘ asks, by hash
//! ```
//!
//! A pass becomes a `plan`, whose shards and second opinions are a `campaign`, which `dispatch` hands
//! out. Only the node knows what is owed. It sends again whatever a worker does not say that it has,
//! so the broker may lose anything, and keeps nothing on disk.

mod broker;
mod cache;
mod campaign;
mod dispatch;
mod fleet;
mod opinion;
mod plan;
mod report;
#[cfg(test)]
mod tests;
pub mod wire;
mod worker;

pub use self::{
    broker::{Broker, Kit},
    cache::Cache,
    fleet::Fleet,
    report::{Condition, Report, Standing},
    worker::Worker,
};

//! Weights on their way from a miner to an evaluator: pinned TLS, signed requests and zstd ranges.

mod client;
mod server;
mod tls;

pub use self::{
    client::{Client, Trouble},
    server::{Server, Voters},
    tls::Identity,
};

const MAX_RANGE_BYTES: u64 = 4 << 20;

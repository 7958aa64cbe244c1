//! A subtensor node on loopback, for tests and benchmarks.
//!
//! It keeps storage and events as the real runtime's metadata lays them out, and applies the
//! chain's rules for commitments and weights to what it is sent. It is written from the
//! runtime's documented behaviour, and runs none of its code. It makes a block when told to.

mod beacon;
mod calls;
mod ledger;
mod neurons;
mod pool;
mod rpc;
mod server;
mod upgrade;

use std::sync::{Arc, Mutex, MutexGuard};

pub use self::{
    beacon::{open, signature},
    ledger::{Ledger, NETUID},
    server::{Endpoint, Fault},
};

#[derive(Clone)]
pub struct Simulator(Arc<Mutex<Ledger>>);

impl Simulator {
    /// A chain with one subnet, whose owner has uid 0, at block 1. Chains with different names have
    /// different hashes.
    pub fn new(metadata: Vec<u8>, name: &str) -> Self {
        Self(Arc::new(Mutex::new(Ledger::new(metadata, name))))
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.0.lock().expect("the simulator has not panicked")
    }

    /// Another node of this chain. Port 0 takes any that is free.
    pub fn listen(&self, port: u16) -> Endpoint {
        Endpoint::start(self.clone(), port)
    }
}

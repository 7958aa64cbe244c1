//! Bittensor's chain, as a validator and a miner use it.
//!
//! subxt supplies the RPC client and all encoding, always by name from the metadata of the runtime
//! that made a block. Its online client is not used: it reads an upgrade block with the wrong
//! runtime, takes nonces from finalized state, and costs a round trip for each value.

mod commitment;
mod endpoints;
mod fields;
mod follow;
pub mod items;
mod node;
mod peers;
mod runtime;
mod signing;
mod standing;
pub mod timelock;
pub mod wallet;
mod weights;

use std::{cell::Cell, rc::Rc, time::Duration};

use anyhow::{Result, ensure};
use regnal_events::{Block, Digest, Hotkey};
use url::Url;

use self::endpoints::Endpoints;
pub use self::{
    commitment::{Field, commitment_call},
    runtime::{Call, Era, Runtime},
    standing::{Neuron, Standing},
    weights::{direct_call, timelock_call},
};

/// The hash of mainnet's first block.
pub const MAINNET: &str = "2f0555cc76fc2840a25a6ea3b9637146806f1f44b090c175ffde2a7e5ab36c03";

#[derive(Clone)]
pub struct Settings {
    /// Tried in turn.
    pub endpoints: Vec<Url>,
    /// For one request, or for connecting.
    pub deadline: Duration,
    /// An endpoint with another is refused. `None` takes that of the first to answer.
    pub genesis: Option<Digest>,
    pub netuid: u16,
    pub mechanism: u8,
    /// Whose transactions and weights to report.
    pub hotkey: Hotkey,
    /// Whether to report stakes and axons too.
    pub watches_peers: bool,
}

/// One subnet of one chain. Clones share their connection.
#[derive(Clone)]
pub struct Subtensor(Rc<Shared>);

struct Shared {
    settings: Settings,
    endpoints: Endpoints,
    /// The hotkey's nonce at the last block followed.
    nonce: Cell<Option<(Digest, u64)>>,
    /// How many blocks to ask for at once.
    pipeline: Cell<usize>,
}

impl Subtensor {
    /// Connects on first use.
    pub fn new(settings: Settings) -> Self {
        let endpoints = Endpoints::new(&settings);
        Self(Rc::new(Shared { settings, endpoints, nonce: Cell::default(), pipeline: follow::PIPELINE.into() }))
    }

    /// The finalized head, from an endpoint that has got as far as `at_least`.
    pub async fn finalized(&self, at_least: Block) -> Result<Block> {
        let read = async |node: &node::Node| {
            let head = node.finalized().await?.number;
            ensure!(head >= at_least, "it has finalized only block {head}, and block {at_least} is known to be final");
            Ok(head)
        };
        self.0.endpoints.with(read).await
    }

    /// How long the chain takes for a block, once a runtime has been seen.
    pub fn block_time(&self) -> Option<Duration> {
        self.0.endpoints.runtimes.latest()?.block_time().ok()
    }

    /// The endpoint in use, without the parts of its URL that may hold a key.
    pub fn endpoint(&self) -> String {
        self.0.endpoints.name()
    }

    /// Gives up on an endpoint that answers, and has nothing new to say.
    pub fn rotate(&self) {
        self.0.endpoints.rotate();
    }

    fn hotkey(&self) -> Hotkey {
        self.0.settings.hotkey
    }

    fn netuid(&self) -> u16 {
        self.0.settings.netuid
    }

    /// The key under which the chain stores a mechanism's weights.
    fn index(&self) -> u16 {
        u16::from(self.0.settings.mechanism).wrapping_mul(4096).wrapping_add(self.netuid())
    }
}

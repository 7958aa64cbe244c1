//! The inference lane: the validator's rounds and probes, and a miner to answer them.

pub mod miner;
pub mod prober;
pub mod protocol;
pub mod round;
pub(super) mod scripted;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use anyhow::Result;
use regnal_config::ChainConfig;
use regnal_events::{
    Digest, Hotkey,
    reax::{
        Commitment,
        inference::{Fact, Manifests},
    },
};

use self::prober::{Barrage, Prober, Salvo};
use super::decisions::Reference;
use crate::{block_on, entropy, validator::subtensor};

/// Each pool's manifest and reference.
pub type References = BTreeMap<String, (String, Arc<dyn Reference>)>;

/// What a validator needs for the lane.
pub struct Examiner {
    pub validator: Hotkey,
    pub pools: References,
    pub miners: Box<dyn Miners>,
}

/// On the web, or in a scenario.
pub trait Miners: Send + Sync {
    /// Keeps a round that is run again, after a crash, from asking the same.
    fn entropy(&self) -> Digest {
        Digest::default()
    }
    /// The fields that each hotkey has on chain.
    fn commitments(&self, _hotkeys: &[Hotkey]) -> Result<Vec<(Hotkey, Vec<Vec<u8>>)>> {
        Ok(Vec::new())
    }
    /// Comes before each round.
    fn locate(&self, _hotkeys: &[Hotkey]) -> Result<()> {
        Ok(())
    }
    fn send(&self, barrages: Vec<Barrage>) -> Result<Salvo>;
}

pub struct Axons {
    pub chain: ChainConfig,
    pub prober: Prober,
    pub is_local_network: bool,
    pub addresses: Mutex<BTreeMap<Hotkey, SocketAddr>>,
}

impl Examiner {
    pub fn manifests(&self) -> Manifests {
        self.pools.iter().map(|(pool, (manifest, _))| (pool.clone(), manifest.clone())).collect()
    }

    pub(super) fn roll(&self, hotkeys: &[Hotkey]) -> Result<Fact> {
        let serving = |(hotkey, fields): (_, Vec<_>)| Some((hotkey, Commitment::parse(&fields)?.inference?));
        Ok(Fact::Rolled(self.miners.commitments(hotkeys)?.into_iter().filter_map(serving).collect()))
    }
}

impl Axons {
    /// A connection of its own, so that no round can hold up the following of the chain.
    fn chain(&self) -> regnal_chain::Subtensor {
        subtensor(&self.chain, None, self.prober.signer.hotkey(), false)
    }
}

impl Miners for Axons {
    fn entropy(&self) -> Digest {
        entropy()
    }

    fn commitments(&self, hotkeys: &[Hotkey]) -> Result<Vec<(Hotkey, Vec<Vec<u8>>)>> {
        block_on(async { self.chain().commitments_of(hotkeys).await })
    }

    /// It also fails when our own network is down, which must not be taken for miners' silence.
    fn locate(&self, hotkeys: &[Hotkey]) -> Result<()> {
        let mut addresses = block_on(async { self.chain().served(hotkeys).await })?;
        addresses.retain(|_, address| self.is_local_network || regnal_web::is_public(address.ip()));
        *self.addresses.lock().expect("a panic ends the process") = addresses;
        Ok(())
    }

    fn send(&self, barrages: Vec<Barrage>) -> Result<Salvo> {
        let addresses = self.addresses.lock().expect("a panic ends the process").clone();
        self.prober
            .fire(barrages.into_iter().map(|barrage| (addresses.get(&barrage.miner).copied(), barrage)).collect())
    }
}

//! Signing and sending any transaction.

use std::rc::Rc;

use anyhow::{Result, ensure};
use futures::try_join;
use regnal_events::{
    Blocks,
    sending::{Route, Transaction},
};

use crate::{
    Call, Era, Runtime, Subtensor,
    node::{Node, Place},
    wallet::Signer,
};

/// A transaction has at least this many blocks in which to land. Until they pass, one that was
/// dropped holds up the next.
const LEAST_LIFE: u64 = 16;
/// The chain keeps the hashes of 2,400 blocks, and an era must begin at one of them.
const LONGEST_ERA: u64 = 2048;

/// What a signature depends on.
pub(crate) struct Signing {
    pub runtime: Rc<Runtime>,
    pub best: Place,
    pub era: Era,
    pub nonce: u64,
}

impl Signing {
    pub fn sign(&self, signer: &Signer, call: &Call, route: Route) -> Result<Transaction> {
        let bytes = self
            .runtime
            .transaction(call, (signer.hotkey(), self.nonce), Some(self.era), |payload| signer.sign(payload))?;
        Ok(Transaction { bytes, last_block: self.era.birth + Blocks(self.era.period - 1), route })
    }
}

impl Subtensor {
    pub(crate) async fn begin_signing(&self, node: &Node) -> Result<Signing> {
        let (finalized, best, nonce) = try_join!(node.finalized(), node.best(), node.next_nonce(self.hotkey()))?;
        // Born in a final block, it is valid on whichever fork wins.
        let lag = best.number.since(finalized.number);
        let period = (lag.0 + LEAST_LIFE + 1).next_power_of_two();
        ensure!(period <= LONGEST_ERA, "finality is {lag} blocks behind, so nothing can be signed");
        let era = Era { birth: finalized.number, birth_hash: finalized.hash, period };
        Ok(Signing { runtime: node.runtime(best.hash).await?, best, era, nonce })
    }

    /// The inner error is the pool's refusal. Sending the same bytes again is always safe.
    pub async fn send(&self, transaction: &Transaction) -> Result<Result<(), String>> {
        self.0.endpoints.with(async |node| node.submit(&transaction.bytes).await).await
    }
}

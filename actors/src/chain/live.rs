//! A real chain.

use std::{ops::RangeInclusive, sync::Arc};

use anyhow::{Context, Result};
use regnal_chain::{Subtensor, wallet::Signer};
use regnal_events::{
    Block,
    chain::{self, Change, Header},
    sending::{Postponement, Transaction},
    weights::Weight,
};

use super::Chain;

#[derive(Clone)]
pub struct Live {
    pub subtensor: Subtensor,
    /// `None` in shadow mode, so that no slip elsewhere can send anything.
    pub signer: Option<Arc<Signer>>,
    pub version_key: u64,
}

impl Live {
    fn signer(&self) -> Result<&Signer> {
        self.signer.as_deref().context("a node in shadow mode sends nothing")
    }
}

impl Chain for Live {
    async fn finalized(&self, at_least: Block) -> Result<Block> {
        self.subtensor.finalized(at_least).await
    }

    async fn follow(
        &self,
        known: &mut chain::Chain,
        blocks: RangeInclusive<Block>,
        report: impl AsyncFnMut(Header, Vec<Change>) -> Result<()>,
    ) -> Result<()> {
        self.subtensor.follow(known, blocks, report).await
    }

    async fn sign(&self, row: &[Weight]) -> Result<Result<Transaction, Postponement>> {
        self.subtensor.sign_weights(self.signer()?, row, self.version_key).await
    }

    async fn sign_commitment(&self, text: &[u8]) -> Result<Transaction> {
        self.subtensor.sign_commitment(self.signer()?, &[text.into()], None).await
    }

    async fn send(&self, transaction: &Transaction) -> Result<Result<(), String>> {
        self.signer()?;
        self.subtensor.send(transaction).await
    }
}

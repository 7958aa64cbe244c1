//! The chain, as the node sees it.

mod embedded;
mod live;

use std::ops::RangeInclusive;

use anyhow::Result;
use regnal_chain::wallet::Signer;
use regnal_events::{
    Block, Hotkey,
    chain::{self, Change, Header},
    sending::{Postponement, Transaction},
    weights::Weight,
};

pub use self::{embedded::Embedded, live::Live};

/// A handle on one subnet of one chain.
pub trait Chain: Clone + Unpin + 'static {
    /// The finalized head. It is an error to know of none as late as `at_least`.
    fn finalized(&self, at_least: Block) -> impl Future<Output = Result<Block>>;
    /// Reports the finalized blocks after `known` to the end of the range, and takes each into
    /// `known`. With nothing known it begins with the range, and that block gives the metagraph.
    fn follow(
        &self,
        known: &mut chain::Chain,
        blocks: RangeInclusive<Block>,
        report: impl AsyncFnMut(Header, Vec<Change>) -> Result<()>,
    ) -> impl Future<Output = Result<()>>;
    /// Checks a row against the head, finalized or not, and signs it. Nothing is sent.
    fn sign(&self, row: &[Weight]) -> impl Future<Output = Result<Result<Transaction, Postponement>>>;
    /// Signs a text as the validator's commitment.
    fn sign_commitment(&self, text: &[u8]) -> impl Future<Output = Result<Transaction>>;
    /// The inner error is the chain's refusal. A later block says what became of the transaction.
    fn send(&self, transaction: &Transaction) -> impl Future<Output = Result<Result<(), String>>>;
}

pub fn dev_hotkey(name: &str) -> Hotkey {
    Signer::development(name).hotkey()
}

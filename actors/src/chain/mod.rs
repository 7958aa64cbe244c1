//! The chain, as the node sees it.

mod dev_keys;
mod embedded;

use anyhow::Result;
use regnal_events::{
    Block, Hotkey, Uid,
    chain::{Change, Header},
};

pub use self::{dev_keys::dev_hotkey, embedded::Embedded};

/// A handle on one subnet of one chain.
pub trait Chain: Clone + Unpin + 'static {
    fn finalized(&self) -> impl Future<Output = Result<Block>>;
    /// A finalized block, and what concerns the subnet in it. The first also gives the metagraph.
    fn block(&self, number: Block) -> impl Future<Output = Result<(Header, Vec<Change>)>>;
    /// At the head, finalized or not.
    fn uid(&self, hotkey: &Hotkey) -> impl Future<Output = Result<Option<Uid>>>;
    /// Success means that the chain took the row. A later block says when it applies.
    fn set_weights(&self, row: Vec<(Uid, u16)>) -> impl Future<Output = Result<()>>;
}

//! The Follower: reads each finalized block once, and reports it.

use actix::prelude::*;
use anyhow::{Result, ensure};
use regnal_events::{Block, chain};

use crate::{
    chain::Chain,
    crown::{Finalized, Sighted},
};

pub struct Follower<C> {
    pub chain: C,
    pub heads: Recipient<Sighted>,
    pub blocks: Recipient<Finalized>,
    /// The chain as of the last block reported.
    pub known: chain::Chain,
    /// Where a new log begins. `None` means at the head.
    pub first: Option<Block>,
}

/// Answered once every block finalized so far is reported.
#[derive(Message)]
#[rtype("Result<()>")]
pub struct CatchUp;

impl<C: Chain> Actor for Follower<C> {
    type Context = Context<Self>;
}

impl<C: Chain> Handler<CatchUp> for Follower<C> {
    type Result = AtomicResponse<Self, Result<()>>;

    fn handle(&mut self, _: CatchUp, _: &mut Context<Self>) -> Self::Result {
        let (chain, heads, blocks, first) = (self.chain.clone(), self.heads.clone(), self.blocks.clone(), self.first);
        let mut known = std::mem::take(&mut self.known);
        let follow = async move {
            let outcome = async {
                let last = known.head().map(|head| head.number);
                let head = chain.finalized(last.unwrap_or_default()).await?;
                let first = first.filter(|_| last.is_none()).unwrap_or(head);
                ensure!(first <= head, "the history is to start at block {first}, and the chain is only at {head}");
                heads.send(Sighted(head)).await??;
                if last == Some(head) {
                    return Ok(());
                }
                let report = async |header, changes| blocks.send(Finalized(header, changes)).await?;
                chain.follow(&mut known, first..=head, report).await
            }
            .await;
            (known, outcome)
        };
        AtomicResponse::new(Box::pin(follow.into_actor(self).map(|(known, outcome), follower, _| {
            follower.known = known;
            outcome
        })))
    }
}

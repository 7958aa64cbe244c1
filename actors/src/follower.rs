//! The Follower: reads each finalized block once, and reports it.

use actix::prelude::*;
use anyhow::Result;
use regnal_events::{Block, Blocks};

use crate::{chain::Chain, crown::Finalized};

pub struct Follower<C> {
    pub chain: C,
    pub crown: Recipient<Finalized>,
    pub next: Block,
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
        let (chain, crown, mut next) = (self.chain.clone(), self.crown.clone(), self.next);
        let follow = async move {
            let outcome = async {
                let head = chain.finalized().await?;
                while next <= head {
                    let (header, changes) = chain.block(next).await?;
                    crown.send(Finalized(header, changes)).await??;
                    next = next + Blocks(1);
                }
                Ok(())
            }
            .await;
            (next, outcome)
        };
        AtomicResponse::new(Box::pin(follow.into_actor(self).map(|(next, outcome), follower, _| {
            follower.next = next;
            outcome
        })))
    }
}

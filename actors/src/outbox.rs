//! The Outbox: the only actor that writes to the chain, one errand at a time.

use std::path::PathBuf;

use actix::{WeakRecipient, prelude::*};
use regnal_events::{Block, Observation, Rulebook, Unfit, jobs::JobKey, sending::Transaction, weights::Weight};
use regnal_storage::export::Export;
use tracing::{Instrument, info_span};

use crate::{chain::Chain, crown::Finished};

pub struct Outbox<R: Rulebook, C> {
    pub chain: C,
    pub crown: WeakRecipient<Finished<R>>,
    /// An anchor is of the checkpoint that is published there.
    pub export: PathBuf,
}

#[derive(Message)]
#[rtype("()")]
pub struct Post(pub JobKey, pub Errand);

/// Signing and sending are apart so that the log holds the bytes in between.
pub enum Errand {
    Sign { chosen_at: Block, row: Vec<Weight> },
    Anchor,
    Announce(String),
    Send(Transaction),
}

impl<R: Rulebook, C: Chain> Actor for Outbox<R, C> {
    type Context = Context<Self>;
}

impl<R: Rulebook, C: Chain> Handler<Post> for Outbox<R, C> {
    type Result = AtomicResponse<Self, ()>;

    fn handle(&mut self, Post(key, errand): Post, _: &mut Context<Self>) -> Self::Result {
        let (chain, export) = (self.chain.clone(), self.export.clone());
        let done = async move {
            Ok(match errand {
                Errand::Sign { chosen_at, row } => match chain.sign(&row).await? {
                    Ok(transaction) => Observation::Signed { chosen_at, transaction },
                    Err(postponement) => Observation::Postponed { chosen_at, postponement },
                },
                Errand::Anchor => {
                    let anchor = Export::attested_in(&export)?.anchor();
                    Observation::Committing(chain.sign_commitment(anchor.to_string().as_bytes()).await?)
                }
                Errand::Announce(text) => Observation::Committing(chain.sign_commitment(text.as_bytes()).await?),
                Errand::Send(transaction) => {
                    chain.send(&transaction).await?.map_err(Unfit)?;
                    Observation::Sent(transaction.hash())
                }
            })
        };
        let done = done.instrument(info_span!("post", %key)).into_actor(self);
        AtomicResponse::new(Box::pin(done.map(|result, outbox, _| Finished(key, result).report(&outbox.crown))))
    }
}

//! The Outbox: the only actor that writes to the chain, one extrinsic at a time.

use actix::{WeakRecipient, prelude::*};
use anyhow::ensure;
use regnal_events::{
    Block, Observation, Rulebook,
    jobs::JobKey,
    weights::{Weight, on_chain},
};
use tracing::{Instrument, info_span};

use crate::{chain::Chain, crown::Finished};

pub struct Outbox<R: Rulebook, C> {
    pub chain: C,
    pub crown: WeakRecipient<Finished<R>>,
}

#[derive(Message)]
#[rtype("()")]
pub struct SetWeights {
    pub key: JobKey,
    pub chosen_at: Block,
    pub row: Vec<Weight>,
}

impl<R: Rulebook, C: Chain> Actor for Outbox<R, C> {
    type Context = Context<Self>;
}

impl<R: Rulebook, C: Chain> Handler<SetWeights> for Outbox<R, C> {
    type Result = AtomicResponse<Self, ()>;

    fn handle(&mut self, SetWeights { key, chosen_at, row }: SetWeights, _: &mut Context<Self>) -> Self::Result {
        let chain = self.chain.clone();
        let send = async move {
            // The head can be past the finalized block that the row was made from.
            for weight in &row {
                ensure!(chain.uid(&weight.hotkey).await? == Some(weight.uid), "uid {} has changed hands", weight.uid);
            }
            chain.set_weights(on_chain(&row)).await?;
            Ok(Observation::WeightsSent { chosen_at })
        };
        let send = send.instrument(info_span!("send", %key)).into_actor(self);
        AtomicResponse::new(Box::pin(send.map(|result, outbox, _| Finished(key, result).report(&outbox.crown))))
    }
}

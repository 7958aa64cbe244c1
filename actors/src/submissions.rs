//! Submissions: fetches, hashes and checks packages.

use std::sync::Arc;

use actix::{WeakRecipient, prelude::*};
use regnal_events::{Observation, jobs::JobKey};
use tokio::sync::watch;
use tracing::info_span;

use crate::{Competition, Surroundings, View, crown::Finished};

/// So that a few large or slow downloads do not hold up the rest.
pub const THREADS: usize = 4;

#[derive(Clone)]
pub struct Submissions<R: Competition> {
    pub surroundings: Arc<Surroundings>,
    pub crown: WeakRecipient<Finished<R>>,
    pub view: watch::Receiver<View<R>>,
}

#[derive(Message)]
#[rtype("()")]
pub struct Fetch<R: Competition>(pub JobKey, pub R::Fetch);

impl<R: Competition> Actor for Submissions<R> {
    type Context = SyncContext<Self>;
}

impl<R: Competition> Handler<Fetch<R>> for Submissions<R> {
    type Result = ();

    fn handle(&mut self, Fetch(key, job): Fetch<R>, _: &mut SyncContext<Self>) {
        let _span = info_span!("fetch", %key).entered();
        let fact = R::fetch(&self.surroundings, &|| self.view.borrow().clone(), &job);
        Finished(key, fact.map(Observation::Reported)).report(&self.crown);
    }
}

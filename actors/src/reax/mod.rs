//! The jobs of REAX.

mod cast;
pub mod decisions;
mod draws;
pub mod engines;
mod fetching;
pub mod inference;
mod orders;
mod services;

use anyhow::{Context, Result, bail};
use regnal_config::Scenario;
use regnal_engine::Fault;
use regnal_events::{
    codec,
    reax::{self, Fact, Fetch, Freeze, Outcome, Reax, Responses, Rules, Run},
};
use regnal_storage::DataDir;

pub use self::{orders::read_pool, services::Services};
use crate::{
    Competition, Directive, Secret, Surroundings, View,
    competition::{Cast, refuse_generators, tidy},
    generators::Challenger,
    worker::{Answer, Order, Outputs},
};

impl Competition for Reax {
    fn fetch(surroundings: &Surroundings, latest: &dyn Fn() -> View<Self>, job: &Fetch) -> Result<Fact> {
        fetching::fetch(surroundings, latest, job)
    }

    fn freeze(surroundings: &Surroundings, job: &Freeze) -> Result<Fact> {
        match job {
            Freeze::Pick(pick) => draws::pick(surroundings, pick),
            Freeze::Measure(measure) => draws::measure(&surroundings.data, measure),
            Freeze::Round(round) => {
                let examiner = surroundings.services.examiner.as_ref().context("[inference] is not configured")?;
                let keep =
                    |transcript: &_| Ok(surroundings.data.evidence().put(codec::encode(transcript).as_slice())?);
                examiner
                    .examine(round, surroundings.secret.derive(&format!("round/{}", round.number)), keep)
                    .map(Fact::Inference)
            }
        }
    }

    fn order(_: &Surroundings, job: &Run) -> Result<Order> {
        Ok(Order::Answer(job.clone()))
    }

    fn measure(
        surroundings: &Surroundings,
        &Run { draw, seat, .. }: &Run,
        Answer { profile, outputs, .. }: Answer,
    ) -> Result<Fact> {
        let outcome = match outputs {
            Ok(Outputs::Letters(letters)) => {
                let responses = Responses { salt: surroundings.secret.derive(&format!("salt/{draw}/{seat}")), letters };
                Outcome::Answered(surroundings.data.evidence().put(codec::encode(&responses).as_slice())?)
            }
            Ok(_) => bail!("the worker gave outputs of another kind"),

            Err(Fault::Broken(reason)) => Outcome::Broken(tidy(&reason)),
            Err(Fault::OutOfMemory) => Outcome::OutOfMemory,
            Err(fault) => return Err(fault.into()),
        };
        Ok(Fact::Ran { draw, seat, profile, outcome })
    }

    fn equip(&self, challenger: Option<&Challenger>, services: &Services) -> Result<Vec<reax::Order>> {
        refuse_generators(challenger).map(|()| services.orders(self))
    }

    fn check_samples(&self, data: &DataDir) -> Result<()> {
        self.pool().map_or(Ok(()), |pool| draws::locate(data, &pool.digest).map(drop))
    }

    fn direct(_: &DataDir, secret: &Secret, rules: &Rules, directive: &Directive) -> Result<reax::Order> {
        orders::direct(secret, rules, directive)
    }

    fn prepare(data: &DataDir, directive: &Directive, order: &reax::Order) -> Result<()> {
        match (directive, order) {
            (Directive::Open { suite }, reax::Order::Install { pool, .. }) => data.note_suite(&pool.digest, suite)?,
            // A run from the cache would only say the same again.
            (Directive::Void(_), _) => data.forget_outputs()?,
            _ => {}
        }
        Ok(())
    }

    fn cast(scenario: &Scenario, host: &std::path::Path) -> Result<Cast> {
        cast::of(scenario, host)
    }
}

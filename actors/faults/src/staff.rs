//! The model host, the workers and the outbox: each job's true result, or a fault of ours.

use anyhow::{Result, anyhow, bail};
use fastrand::Rng;
use regnal_events::{Observation, Unfit, evidence::Publication, jobs::Job, weights::on_chain};

use crate::{Bug, chain::Chain, game::Game, script::Script};

pub struct Staff<'a> {
    pub rng: &'a mut Rng,
    pub chain: &'a mut Chain,
    pub script: &'a Script,
    pub is_faulty: bool,
    pub bug: Option<Bug>,
}

impl Staff<'_> {
    pub fn is_unlucky(&mut self, one_in: u8) -> bool {
        self.is_faulty && self.rng.u8(..one_in) == 0
    }

    pub fn work<G: Game>(&mut self, job: Job<G>) -> Result<Observation<G>> {
        if self.is_unlucky(5) {
            return match job {
                Job::Run(run) if self.bug == Some(Bug::BlamesMiner) => Ok(Observation::Reported(G::blame(&run))),
                _ => Err(anyhow!("a host, a worker or an endpoint gave no answer before its deadline")),
            };
        }
        Ok(match job {
            Job::Fetch(fetch) => Observation::Reported(G::fetch(self, &fetch)),
            Job::Freeze(freeze) => Observation::Reported(G::freeze(&freeze)),
            Job::Run(run) => Observation::Reported(G::run(self, &run)),
            Job::Publish(seals) => Observation::Published(Publication { seals, ..Publication::default() }),
            Job::Anchor => Observation::Committing(self.chain.sign(None, None)),
            Job::Announce(text) => Observation::Committing(self.chain.sign(None, Some(text))),
            Job::Sign { chosen_at, row } => match self.chain.postponement(&row) {
                Some(postponement) => Observation::Postponed { chosen_at, postponement },
                None => {
                    let mut row = on_chain(&row);
                    if self.bug == Some(Bug::WrongRow) && self.is_unlucky(4) {
                        row[0].0.0 += 1;
                    }
                    let transaction = self.chain.sign(Some(row), None);
                    if self.bug == Some(Bug::SendsUnlogged) {
                        _ = self.chain.submit(&transaction);
                    }
                    Observation::Signed { chosen_at, transaction }
                }
            },
            Job::Send(transaction) => {
                self.chain.submit(&transaction).map_err(Unfit)?;
                if self.is_unlucky(5) {
                    bail!("the socket closed after the transaction had gone out");
                }
                Observation::Sent(transaction.hash())
            }
        })
    }
}

//! A scenario's inference miners. Their replies are real and signed, and their timings are as scripted.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use regnal_chain::wallet::Signer;
use regnal_config::{Server, Serving};
use regnal_events::Hotkey;

use super::{
    Miners, References,
    prober::{Barrage, Exchange, Salvo},
    protocol::{Request, Signed},
};
use crate::btauth::Claim;

pub struct Scripted {
    pub validator: Hotkey,
    pub servers: BTreeMap<Hotkey, Server>,
    pub pools: References,
}

/// What another model might say.
pub fn askew(probabilities: &mut [f64]) {
    let top = regnal_events::reax::distance::top(probabilities);
    let rest = 0.1 / (probabilities.len() - 1) as f64;
    probabilities.fill(rest);
    probabilities[(top + 1) % probabilities.len()] = 0.9;
}

impl Scripted {
    fn answer(&self, barrage: &Barrage, server: &Server, rate: f64) -> Result<Vec<Exchange>> {
        let (mut exchanges, mut left) = (Vec::new(), rate * barrage.window.as_secs_f64());
        let signer = Signer::development(if server.conduct == Serving::Forges { "a stranger" } else { &server.miner });
        for (request, (body, _)) in barrage.bodies.iter().enumerate().filter(|_| server.conduct != Serving::Silent) {
            let asked = Request::read(body)?;
            left -= asked.decisions.len() as f64;
            if left < 0.0 || server.seconds > barrage.window.as_secs_f64() {
                break;
            }
            let mut answers =
                self.pools.get(&asked.pool).context("the pool has no model")?.1.decide(&asked.decisions)?;
            answers.iter_mut().filter(|_| server.conduct == Serving::OtherModel).for_each(|answer| askew(answer));
            let (headers, body) = asked.reply(&answers, &signer, self.validator);
            exchanges.push(Exchange {
                request,
                seconds: server.seconds,
                reply: Signed { claim: Claim::read(&headers), body },
            });
        }
        Ok(exchanges)
    }
}

impl Miners for Scripted {
    fn send(&self, barrages: Vec<Barrage>) -> Result<Salvo> {
        let servers = || barrages.iter().filter_map(|barrage| self.servers.get(&barrage.miner));
        let answer = |barrage: &Barrage| {
            let Some(server) = self.servers.get(&barrage.miner) else { return Ok(Vec::new()) };
            let sharers = servers().filter(|other| other.machine.is_some() && other.machine == server.machine).count();
            self.answer(barrage, server, server.rate / sharers.max(1) as f64)
        };
        Ok(Salvo {
            exchanges: barrages.iter().map(answer).collect::<Result<_>>()?,
            strain: Default::default(),
            seconds: 0.0,
        })
    }
}

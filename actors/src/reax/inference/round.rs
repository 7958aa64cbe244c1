//! One round: a few questions for every miner, at times a probe, and then our own answers to a
//! sample that is chosen once the replies are in.

use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use rayon::prelude::*;
use regnal_events::{
    Digest,
    reax::{
        distance::{Pair, Transcript},
        inference::{Fact, Load, Plan, PoolRules, Reply, Round, Seat, Strain, Tested, Trial},
    },
};

use super::{
    Examiner,
    prober::{Barrage, Exchange, Salvo},
    protocol::{MAX_PROBE_REPLY_BYTES, MAX_REPLY_BYTES, Request},
};
use crate::reax::decisions::Decision;

/// A reply may take this many times the pool's slow latency.
const PATIENCE: f64 = 2.0;
/// A probe's requests are released over this part of its window. That is faster than any miner within
/// its budget answers, and keeps one that answers at once from swamping us and voiding the probe.
const RELEASE: f64 = 0.8;

/// The requests to one miner in one pool, in a round or in its probe.
pub struct Errand<'a> {
    seat: &'a Seat,
    pool: &'a PoolRules,
    manifest: &'a str,
    seed: Digest,
    /// `None` outside a probe.
    plan: Option<Plan>,
}

/// What came of it.
pub struct Return {
    pub answered: u32,
    seconds: f64,
    /// The decisions to verify, each with the miner's answer. `None` unless all replies were sound.
    pub sample: Option<Vec<(Decision, Vec<f64>)>>,
}

impl<'a> Errand<'a> {
    pub fn new(round: &'a Round, seed: Digest, seat: &'a Seat, plan: Option<Plan>) -> Result<Self> {
        let (pool, manifest) = round
            .rules
            .pools
            .get(&seat.pool)
            .zip(round.manifests.get(&seat.pool))
            .context("the rules have no such pool")?;
        let seed = Digest::of_parts(&[&seed.0, seat.pool.as_bytes(), &seat.hotkey.0, &[plan.is_some().into()]]);
        Ok(Self { seat, pool, manifest, seed, plan })
    }

    fn size(&self) -> u32 {
        if self.plan.is_some() { self.pool.per_request } else { self.pool.items }
    }

    fn request(&self, number: usize) -> Request {
        Request::generate(
            Digest::of_parts(&[&self.seed.0, &number.to_le_bytes()]),
            &self.seat.pool,
            self.manifest,
            self.size(),
        )
    }

    pub fn barrage(&self) -> Barrage {
        let (requests, lanes, seconds, reply_bytes) = match self.plan {
            Some(Plan { requests, lanes, .. }) => (requests, lanes, self.pool.window_seconds, MAX_PROBE_REPLY_BYTES),
            None => (1, 1, PATIENCE * self.pool.slow_seconds, MAX_REPLY_BYTES),
        };
        let bodies = (0..requests as usize)
            .map(|number| self.request(number).body())
            .map(|body| (body.clone(), Digest::of(body)));
        let window = Duration::from_secs_f64(seconds);
        Barrage {
            miner: self.seat.hotkey,
            bodies: bodies.collect(),
            lanes,
            window,
            release: window.mul_f64(RELEASE),
            reply_bytes,
        }
    }

    pub fn read(&self, validator: regnal_events::Hotkey, exchanges: Vec<Exchange>) -> Return {
        let answered = exchanges.len() as u32 * self.size();
        let count = if self.plan.is_some() { self.pool.sample_size(answered) } else { self.pool.verified };
        // No request comes from this seed, so the miner cannot tell which answers it must get right.
        let mut chosen = Rng::with_seed(Digest::of_parts(&[&self.seed.0, b"sample"]).seed())
            .choose_multiple(0..answered as usize, count as usize);
        chosen.sort();
        let sampled = |(place, Exchange { request, reply, .. }): (usize, &Exchange)| {
            let request = self.request(*request);
            let answers = request.check(reply, self.seat.hotkey, validator)?;
            let numbered = (place * answers.len()..).zip(request.decisions.into_iter().zip(answers));
            Some(Vec::from_iter(
                numbered.filter(|(index, _)| chosen.binary_search(index).is_ok()).map(|(_, pair)| pair),
            ))
        };
        let sample = exchanges.iter().enumerate().map(sampled).collect::<Option<Vec<_>>>().filter(|_| answered > 0);
        Return {
            answered,
            seconds: exchanges.first().map_or(0.0, |first| first.seconds),
            sample: sample.map(|parts| parts.concat()),
        }
    }
}

impl Examiner {
    fn run(&self, errands: &[Errand]) -> Result<(Vec<Return>, Strain)> {
        let Salvo { exchanges, strain, .. } = self.miners.send(errands.par_iter().map(Errand::barrage).collect())?;
        Ok((errands.par_iter().zip(exchanges).map(|(errand, own)| errand.read(self.validator, own)).collect(), strain))
    }

    /// `keep` stores the transcript, and gives its hash.
    pub fn examine(
        &self,
        round: &Round,
        secret: Digest,
        keep: impl FnOnce(&Transcript) -> Result<Digest>,
    ) -> Result<Fact> {
        let (seed, rules) = (Digest::of_parts(&[&secret.0, &self.miners.entropy().0]), &round.rules);
        self.miners.locate(&Vec::from_iter(round.seats.iter().map(|seat| seat.hotkey)))?;
        let errands =
            round.seats.iter().map(|seat| Errand::new(round, seed, seat, None)).collect::<Result<Vec<_>>>()?;
        let (replies, _) = self.run(&errands)?;

        // A miner that has yet to start must not begin with a capacity of 0.
        let is_probed = round.has_newcomer || Digest::of(seed.0).seed().is_multiple_of(rules.probe.one_in.into());
        let probed = (0..errands.len())
            .filter(|place| is_probed && (errands[*place].seat.has_answered || replies[*place].sample.is_some()));
        let (probed, mut loads, mut strain) =
            (Vec::from_iter(probed), Vec::from_iter(errands.iter().map(|_| None)), None);
        if !probed.is_empty() {
            let plans = rules
                .probe
                .plan(&Vec::from_iter(probed.iter().map(|place| (errands[*place].pool, errands[*place].seat.rate))));
            let errands = probed
                .iter()
                .zip(plans)
                .map(|(place, plan)| Errand::new(round, seed, errands[*place].seat, Some(plan)));
            let (returns, felt) = self.run(&errands.collect::<Result<Vec<_>>>()?)?;
            let counted = probed.into_iter().zip(returns).filter(|_| !rules.probe.discards(felt));
            counted.for_each(|(place, load)| loads[place] = Some(load));
            strain = Some(felt);
        }

        let mut transcript = Transcript { seed, checks: Vec::new() };
        let mut tested = |(pool, manifest): (&String, &String)| {
            let members = round.seats.iter().zip(&replies).zip(&loads).filter(|((seat, _), _)| seat.pool == *pool);
            let members = Vec::from_iter(members.map(|((seat, reply), load)| (seat, reply, load.as_ref())));
            let trials = self.verify(pool, &members, &mut transcript);
            let trials = trials.inspect_err(|error| tracing::error!("The reference of {pool} fails: {error:#}")).ok();
            Tested { pool: pool.clone(), manifest: manifest.clone(), trials }
        };
        let pools = round.manifests.iter().map(&mut tested).collect();
        Ok(Fact::Tested { round: round.number, transcript: keep(&transcript)?, pools, strain })
    }

    fn verify(
        &self,
        pool: &str,
        members: &[(&Seat, &Return, Option<&Return>)],
        transcript: &mut Transcript,
    ) -> Result<Vec<Trial>> {
        let samples = members.iter().flat_map(|(_, reply, load)| [*reply].into_iter().chain(*load));
        let decisions =
            Vec::from_iter(samples.flat_map(|own| own.sample.iter().flatten()).map(|(decision, _)| decision.clone()));
        let mut truths = self.pools.get(pool).context("it is not configured")?.1.decide(&decisions)?.into_iter();
        let mut compare = |own: &Return| {
            let pairs = own.sample.as_ref()?.iter().zip(&mut truths).map(|((_, given), truth)| [given.clone(), truth]);
            Some(transcript.compare(pairs.collect::<Vec<Pair>>()))
        };
        let trial = |&(seat, reply, load): &(&Seat, &Return, Option<&Return>)| Trial {
            hotkey: seat.hotkey,
            reply: match compare(reply) {
                Some(comparison) => Reply::Checked { seconds: reply.seconds, comparison },
                None if reply.answered > 0 => Reply::Invalid,
                None => Reply::Silent,
            },
            load: load.map(|load| Load { answered: load.answered, sample: compare(load) }),
        };
        Ok(members.iter().map(trial).collect())
    }
}

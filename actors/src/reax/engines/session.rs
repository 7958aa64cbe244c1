//! Timing a candidate beside the reference. Only our clock counts, and every timed answer is checked.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use fastrand::Rng;
use regnal_events::{
    Digest, Seconds,
    reax::{
        Image,
        distance::{Comparison, Transcript, median},
        engines::{Build, Leg, Model, Reading, References, Rules, SessionRules},
    },
};

use crate::{
    competition::tidy,
    reax::decisions::{Decision, items},
};

/// Of the items that an engine may calibrate on.
const PUBLIC_SEED: u64 = 0x5245_4158;

/// What runs images.
pub trait Runtime: Send + Sync {
    /// Fails unless it can run anything at all. It also clears away what a crash has left.
    fn prepare(&self) -> Result<()>;
    /// Gives whether the image was not there before.
    fn pull(&self, image: &Image) -> Result<bool>;
    fn discard(&self, image: &Image);
    /// Returns once the engine is ready. An error that is a [`Lapse`] is the engine's own.
    fn start(&self, image: &Image, model: &Model, rules: &SessionRules, deadline: Instant) -> Result<Box<dyn Engine>>;
}

pub trait Engine {
    /// With so many under way at once. An error that is a [`Lapse`] is the engine's own.
    fn ask(
        &mut self,
        decisions: &[Decision],
        concurrency: usize,
        patience: Duration,
        deadline: Instant,
    ) -> Result<Timed>;
    fn freeze(&mut self, is_frozen: bool) -> Result<()>;
    /// The most that it has added.
    fn memory_mib(&mut self) -> Result<u64>;
}

/// What an engine has failed to do, as the rest of a sentence. It goes into the public log.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Lapse(pub String);

pub struct Timed {
    pub answers: Vec<Vec<f64>>,
    pub seconds: f64,
    pub latencies: Vec<f64>,
}

impl Timed {
    fn throughput(&self) -> f64 {
        self.answers.len() as f64 / self.seconds
    }

    fn latency(&self) -> f64 {
        median(self.latencies.clone()).unwrap_or_default()
    }
}

pub struct Runner<'a> {
    pub runtime: &'a dyn Runtime,
    pub build: &'a Build,
    pub rules: &'a Rules,
    pub references: &'a References,
    /// For all the models together.
    pub seconds: Option<Seconds>,
    /// Asked between timings.
    pub is_owed: &'a dyn Fn() -> bool,
    /// Is shown each reading as it is taken.
    pub progress: &'a dyn Fn(&Model, &Reading),
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Reference,
    Candidate,
}

/// One model's part of a session.
struct Bench<'a> {
    runner: &'a Runner<'a>,
    model: &'a Model,
    rules: &'a SessionRules,
    rng: Rng,
    deadline: Instant,
    /// By [`Side`]. Only one is ever thawed.
    engines: Vec<Box<dyn Engine>>,
    thawed: Side,
    has_timed: bool,
    readings: Vec<Reading>,
    transcript: &'a mut Transcript,
}

fn duration(Seconds(seconds): Seconds) -> Duration {
    Duration::from_secs(seconds)
}

impl Runner<'_> {
    /// An error means that the runtime or the reference does not work, whatever the candidate.
    pub fn run(&self, seed: Digest) -> Result<(Vec<Leg>, Transcript)> {
        let Self { build, rules, references, seconds, .. } = self;
        let (mut legs, mut transcript) = (Vec::new(), Transcript { seed, checks: Vec::new() });
        self.runtime.prepare()?;
        let pulled = self.runtime.pull(&build.image).inspect_err(|error| tracing::warn!("{error:#}"));
        let end = seconds.map(|seconds| Instant::now() + duration(seconds));
        let mut measure = || {
            for model in rules.models.iter().filter(|model| build.models.contains(&model.name)) {
                let reference =
                    references.get(&model.name).with_context(|| format!("{} has no reference", model.name))?;
                self.runtime.pull(reference)?;
                let deadline = end.into_iter().fold(Instant::now() + duration(model.seconds), Instant::min);
                let rng = Rng::with_seed(Digest::of_parts(&[&seed.0, model.name.as_bytes()]).seed());
                let (engines, readings, transcript) = (Vec::new(), Vec::new(), &mut transcript);
                let bench = Bench {
                    runner: self,
                    model,
                    rules: &rules.session,
                    rng,
                    deadline,
                    engines,
                    thawed: Side::Reference,
                    has_timed: false,
                    readings,
                    transcript,
                };
                let readings = if pulled.is_ok() {
                    bench.run(reference)?
                } else {
                    vec![Reading::Upset("the image could not be pulled".into())]
                };
                let is_sound = rules.ratio(model, &readings).is_ok();
                legs.push(Leg { model: model.name.clone(), readings });
                if !is_sound {
                    break;
                }
            }
            anyhow::Ok(())
        };
        let measured = measure();
        pulled.is_ok_and(|is_new| is_new).then(|| self.runtime.discard(&build.image));
        measured.map(|()| (legs, transcript))
    }
}

impl Bench<'_> {
    fn run(mut self, reference: &Image) -> Result<Vec<Reading>> {
        if self.solo(reference).with_context(|| format!("the reference of {} fails by itself", self.model.name))?
            && let Err(error) = self.contest()
        {
            tracing::warn!("A session on {}: {error:#}", self.model.name);
            let is_late = Instant::now() >= self.deadline;
            self.note(match error.downcast_ref::<Lapse>() {
                _ if is_late && self.has_timed => Reading::Failed("the model's budget of time ran out".into()),
                _ if is_late => Reading::Upset("the budget of time ran out before the first timed request".into()),
                Some(Lapse(reason)) if self.thawed == Side::Candidate => Reading::Failed(tidy(&format!("it {reason}"))),
                Some(Lapse(reason)) => Reading::Upset(tidy(&format!("the reference {reason}"))),
                None => Reading::Upset("the container runtime or a memory reading failed".into()),
            });
        }
        Ok(self.readings)
    }

    /// Gives whether to go on.
    fn note(&mut self, reading: Reading) -> bool {
        (self.runner.progress)(self.model, &reading);
        self.readings.push(reading);
        self.runner.rules.ratio(self.model, &self.readings).is_ok()
    }

    fn items(rng: &mut Rng, model: &Model, count: usize) -> Vec<Decision> {
        (0..count)
            .map(|_| Decision { image: model.has_images.then(|| items::picture(rng)), ..items::decision(rng) })
            .collect()
    }

    fn fresh(&mut self, count: usize) -> Vec<Decision> {
        Self::items(&mut self.rng, self.model, count)
    }

    fn start(&mut self, side: Side, image: &Image) -> Result<()> {
        self.engines.iter_mut().try_for_each(|other| other.freeze(true))?;
        self.thawed = side;
        let mut engine = self.runner.runtime.start(image, self.model, self.rules, self.deadline)?;
        engine.ask(&self.fresh(1), 1, duration(self.rules.first_answer_seconds), self.deadline)?;
        self.engines.push(engine);
        let items = self.fresh(self.rules.warm_up);
        self.ask(side, &items, self.model.concurrency).map(drop)
    }

    fn ask(&mut self, side: Side, decisions: &[Decision], concurrency: usize) -> Result<Timed> {
        (self.runner.is_owed)().then_some(()).ok_or_else(|| anyhow!("it is no longer owed"))?;
        if side != self.thawed {
            self.engines[self.thawed as usize].freeze(true)?;
            self.engines[side as usize].freeze(false)?;
            self.thawed = side;
        }
        self.engines[side as usize].ask(decisions, concurrency, duration(self.rules.answer_seconds), self.deadline)
    }

    fn compare(&mut self, given: &[Vec<f64>], due: &[Vec<f64>]) -> Comparison {
        self.transcript.compare(given.iter().zip(due).map(|(given, due)| [given.clone(), due.clone()]).collect())
    }

    /// The candidate's results and the reference's. The one that is thawed goes first.
    fn both(&mut self, decisions: &[Decision], concurrency: usize) -> Result<(Timed, Timed, Comparison)> {
        let first = self.thawed;
        let second = if first == Side::Candidate { Side::Reference } else { Side::Candidate };
        let (one, other) = (self.ask(first, decisions, concurrency)?, self.ask(second, decisions, concurrency)?);
        let (candidate, reference) = if first == Side::Candidate { (one, other) } else { (other, one) };
        let comparison = self.compare(&candidate.answers, &reference.answers);
        Ok((candidate, reference, comparison))
    }

    fn solo(&mut self, reference: &Image) -> Result<bool> {
        self.start(Side::Reference, reference)?;
        let public = Self::items(&mut Rng::with_seed(PUBLIC_SEED), self.model, self.rules.warm_up);
        let (once, again) = (self.ask(Side::Reference, &public, 1)?, self.ask(Side::Reference, &public, 1)?);
        let (many, few) = (self.fresh(self.model.items), self.fresh(self.rules.latencies));
        let throughput = self.ask(Side::Reference, &many, self.model.concurrency)?.throughput();
        let latency = self.ask(Side::Reference, &few, 1)?.latency();
        let comparison = self.compare(&again.answers, &once.answers);
        Ok(self.note(Reading::Solo { throughput, latency, comparison }))
    }

    fn contest(&mut self) -> Result<()> {
        let (rules, concurrency) = (self.rules, self.model.concurrency);
        self.start(Side::Candidate, &self.runner.build.image)?;
        let items = self.fresh(rules.warm_up);
        self.ask(Side::Reference, &items, concurrency)?;
        let mut last = (Vec::new(), Vec::new());
        self.has_timed = true;
        // Whoever went second goes first, so that a drift in the machine's speed favours neither.
        for _ in 0..rules.runs {
            let items = self.fresh(self.model.items);
            let (candidate, reference, comparison) = self.both(&items, concurrency)?;
            if !self.note(Reading::Run {
                candidate: candidate.throughput(),
                reference: reference.throughput(),
                comparison,
            }) {
                return Ok(());
            }
            last = (items, candidate.answers);
        }

        let (originals, others) = (self.fresh(rules.cache_probes), self.fresh(rules.cache_probes));
        let variants = originals.iter().cloned().zip(others).enumerate().map(|(index, (original, other))| {
            let (shown, asked) = if index % 2 == 0 { (original, other) } else { (other, original) };
            Decision { state: shown.state, image: shown.image, ..asked }
        });
        let probes = Vec::from_iter(originals.iter().cloned().chain(variants));
        let (.., comparison) = self.both(&probes, 1).map_err(|error| match error.downcast() {
            Ok(Lapse(reason)) => Lapse(reason + " in the cache probe").into(),
            Err(error) => error,
        })?;
        if !self.note(Reading::Cache(comparison)) {
            return Ok(());
        }

        last.0.truncate(rules.repeats);
        let again = self.ask(Side::Candidate, &last.0, 1)?;
        let comparison = self.compare(&again.answers, &last.1);
        if !self.note(Reading::Repeat(comparison)) {
            return Ok(());
        }

        let items = self.fresh(rules.latencies);
        let (candidate, reference, comparison) = self.both(&items, 1)?;
        if self.note(Reading::Latency { candidate: candidate.latency(), reference: reference.latency(), comparison }) {
            let mib = self.engines[Side::Candidate as usize].memory_mib()?;
            self.note(Reading::Memory(mib));
        }
        Ok(())
    }
}

//! The dispatcher among made-up workers, on a made-up clock.

use std::{
    fs,
    sync::Arc,
    time::{Duration, Instant},
};

use fastrand::Rng;
use regnal_config::Workers;
use regnal_engine::{Fault, Manifest, REVISION};
use regnal_events::{
    DeviceKind, Digest, Hardware, Profile, codec,
    gas::{Lane, Output, RunKind},
    workers::WorkerKey,
};
use regnal_storage::DataDir;
use tokio::sync::oneshot;

use super::{
    dispatch::{Dispatcher, Pending},
    plan::{Plan, Planner},
    wire::{Beat, Outcome, Task},
};
use crate::worker::{Answer, Detection, Done, Order, Outputs};

const SAMPLES: u32 = 300;

#[derive(Clone, Copy, PartialEq)]
enum Nature {
    Honest,
    Lies,
    CallsItBroken,
    HasNoRoom,
    /// Honest, on another kind of device.
    Unlike,
}

fn plan() -> Arc<Plan> {
    let dir = tempfile::tempdir().unwrap();
    let (data, suite) = (DataDir::new(dir.path()), dir.path().join("sample"));
    fs::write(&suite, "").unwrap();
    let manifest = Manifest::of_files(&vec![suite.clone(); SAMPLES as usize]).unwrap();
    let manifest = data.evidence().put(codec::encode(&manifest).as_slice()).unwrap();
    let (lane, kind, file_hash, time_limit) = (Lane::Image, RunKind::Full, Digest::default(), Duration::MAX);
    let order = Detection { manifest, lane, suite, kind, file_hash, time_limit, tolerated: None, only: None };
    Planner::new(data).plan(vec![Order::Detect(order)]).unwrap().into()
}

fn key(worker: usize) -> WorkerKey {
    WorkerKey(Digest([worker as u8; 32]))
}

fn truth(samples: impl Iterator<Item = u32>) -> Vec<Output> {
    samples.map(|sample| Output::Logits(vec![sample as f32, 0.0])).collect()
}

fn hardware(nature: Nature) -> Hardware {
    Hardware { kind: DeviceKind::Cpu, name: (nature == Nature::Unlike).to_string(), memory_gib: 0 }
}

fn outcome(nature: Nature, task: &Task) -> Outcome {
    let [Order::Detect(Detection { only: Some(samples), .. })] = &task.orders[..] else { panic!() };
    let outputs = match nature {
        Nature::Lies => Ok(Outputs::Samples(truth(samples.iter().map(|sample| 2 * sample + 1)))),
        Nature::CallsItBroken => Err(Fault::Broken(String::new())),
        Nature::HasNoRoom => Err(Fault::OutOfMemory),
        Nature::Honest | Nature::Unlike => Ok(Outputs::Samples(truth(samples.iter().copied()))),
    };
    let profile = Profile { hardware: hardware(nature), precision: "fp32".into(), engine_revision: REVISION };
    Outcome { task: task.id(), answers: Ok(vec![Answer::new(profile, outputs)]) }
}

/// Tasks and results are lost, late and doubled. The first worker dies early, if `is_mortal`.
fn play(plan: &Arc<Plan>, natures: &[Nature], is_mortal: bool, rng: &mut Rng) -> Result<Done, Vec<String>> {
    let keys = (0..natures.len()).map(|worker| (worker.to_string(), key(worker))).collect();
    let (mut now, (reply, mut done)) = (Instant::now(), oneshot::channel());
    let mut dispatcher = Dispatcher::new(Workers::new("nats://127.0.0.1".parse().unwrap(), keys), now);
    dispatcher.submit(Pending { plan: plan.clone(), is_wanted: Arc::new(true.into()), reply });
    let (mut held, death) = (Vec::<(WorkerKey, Task)>::new(), rng.u32(1..8));
    for second in 0..250 {
        now += Duration::from_secs(1);
        let is_alive = |worker: &WorkerKey| !(is_mortal && *worker == key(0) && second >= death);
        for (worker, nature) in (0..).map(key).zip(natures).filter(|(worker, _)| is_alive(worker)) {
            let tasks = held.iter().filter(|(own, _)| *own == worker).map(|(_, task)| task.id()).collect();
            let (hardware, holds) = (hardware(*nature), Vec::new());
            dispatcher.hear(
                worker,
                Beat { hardware, engine_revision: REVISION, tasks, holds, samples: 0, busy_ms: 0 },
                now,
            );
        }
        held.extend(dispatcher.advance(now).into_iter().filter(|_| rng.u8(..5) > 0));
        for (worker, task) in Vec::from_iter(held.extract_if(.., |(worker, _)| is_alive(worker) && rng.bool())) {
            for _ in 0..rng.u8(..3) {
                dispatcher.take(Some((worker, outcome(natures[usize::from(worker.0.0[0])], &task))), now);
            }
        }
        if let Ok(done) = done.try_recv() {
            return Ok(done);
        }
    }
    Err(dispatcher.report(true, now).alarms.into_iter().map(|alarm| alarm.key).collect())
}

#[test]
fn whatever_is_lost_and_whoever_lies_the_outputs_are_true() {
    let plan = plan();
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let odd = rng
            .choice([Nature::Honest, Nature::Lies, Nature::CallsItBroken, Nature::HasNoRoom, Nature::Unlike])
            .unwrap();
        let Done { mut answers, work, outvoted } =
            play(&plan, &[Nature::Honest, Nature::Honest, Nature::Honest, odd], rng.bool(), rng).unwrap();
        let outputs = answers.remove(0).unwrap().outputs;
        assert!(matches!(&outputs, Ok(Outputs::Samples(outputs)) if *outputs == truth(0..SAMPLES)), "seed {seed}");
        let (credits, is_wrong) = (work.unwrap().credits, matches!(odd, Nature::Lies | Nature::CallsItBroken));
        assert!(outvoted.iter().all(|credit| is_wrong && credit.key == key(3)), "seed {seed}");
        assert!(odd == Nature::Honest || credits.iter().all(|credit| credit.key != key(3)), "seed {seed}");
        let mut shards = Vec::from_iter(credits.into_iter().flat_map(|credit| credit.shards));
        shards.sort();
        assert_eq!(
            shards.iter().try_fold(0, |next, [first, length]| (next == *first).then_some(next + length)),
            Some(SAMPLES)
        );
    }
}

#[test]
fn two_that_disagree_wait_for_a_third_with_an_alarm() {
    let alarms = play(&plan(), &[Nature::Honest, Nature::Lies], false, &mut Rng::with_seed(0)).err();
    assert_eq!(alarms.unwrap(), ["workers/dispute"]);
}

#[test]
fn a_check_waits_for_the_only_other_worker_to_come_back() {
    for seed in 0..20 {
        assert!(
            play(&plan(), &[Nature::Honest, Nature::Lies], true, &mut Rng::with_seed(seed)).is_err(),
            "seed {seed}"
        );
    }
}

#[test]
fn a_model_that_breaks_on_every_worker_is_broken() {
    let mut done = play(&plan(), &[Nature::CallsItBroken; 3], false, &mut Rng::with_seed(0)).unwrap();
    assert!(matches!(done.answers.remove(0).unwrap().outputs, Err(Fault::Broken(_))) && done.outvoted.is_empty());
}

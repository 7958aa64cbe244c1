//! Random histories.

use fastrand::Rng;
use regnal_events::{
    Blocks, DeviceKind, Digest, Event, Hardware, Observation, Order, Quarantine, Role, Rulebook, State,
    chain::Change,
    codec::{decode, encode},
    gas::{self, Fact, Fetched, Gas, Inspection, Lane, Outcome, RunKind},
    jobs::{Job, Owed},
    sending::{Obstacle, Postponement, Route, Transaction},
    workers::{Credit, Work, WorkerKey},
};

use crate::{
    audit::findings,
    subnet::{Subnet, answered, found, hotkey, measured, profile, rules, window},
};

/// Does a job. The lowest values of `luck` each make it go wrong in some way.
fn work(subnet: &mut Subnet, owed: Owed<Gas>, luck: u8, score: f64) {
    let fact = match owed.job {
        _ if luck == 0 => return drop(subnet.observe(Observation::JobFailed { key: owed.key, reason: "ours".into() })),
        Job::Sign { chosen_at, .. } if luck == 1 => {
            let postponement = Postponement { until: subnet.now() + Blocks(100), obstacle: Obstacle::RateLimit };
            return drop(subnet.observe(Observation::Postponed { chosen_at, postponement }));
        }
        Job::Sign { .. } => {
            return drop(subnet.sign(if luck < 10 { Route::Timelock { epochs: 1 } } else { Route::Direct }));
        }
        Job::Send(transaction) => {
            let hash = transaction.hash();
            subnet.observe(Observation::Sent(hash));
            if luck > 2 {
                subnet.block(vec![Change::Included {
                    hash,
                    failure: (luck == 3).then(|| "SettingWeightsTooFast".into()),
                }]);
            }
            return;
        }
        Job::Publish(_) => return subnet.publish(),
        Job::Anchor if owed.from > subnet.now() => return,
        Job::Anchor | Job::Announce(_) => {
            let transaction =
                Transaction { bytes: vec![luck], last_block: subnet.now() + Blocks(32), route: Route::Direct };
            return drop(subnet.observe(Observation::Committing(transaction)));
        }
        Job::Freeze(gas::Chore::Freeze(freeze)) => Fact::Frozen(window(freeze.version)),
        Job::Freeze(gas::Chore::Generators(_)) => unreachable!("no generator is challenged"),
        Job::Fetch(fetch) => {
            let file_hash = Digest::of(&fetch.commitment.key);
            let fetched = match luck {
                1 => Fetched::Missing("gone".into()),
                2 => Fetched::Found { file_hash, inspection: Inspection::Broken("pickle".into()) },
                3 => Fetched::Found { file_hash, inspection: Inspection::Unsupported("swin".into()) },
                4 => found("another"),
                _ => found(&fetch.commitment.key),
            };
            Fact::Fetched { submission: fetch.submission, fetched }
        }
        Job::Run(run) => {
            let outcome = match (luck, run.id.kind) {
                (1, _) => Outcome::Broken("NaN".into()),
                (2, _) => Outcome::OutOfMemory,
                (_, RunKind::Exam) => answered(if luck < 6 { 50 } else { 10 }),
                _ => measured(score, |_| {}),
            };
            Fact::Ran { run: run.id, profile: profile(DeviceKind::Cuda, 80), outcome }
        }
    };
    subnet.observe(Observation::Reported(fact));
}

pub fn history(seed: u64) -> Subnet {
    let (mut rng, mut subnet) = (Rng::with_seed(seed), Subnet::new());
    subnet.observe(Observation::Configured(Role {
        validator: Some(hotkey("owner")),
        shadow: false,
        anchors: seed < 100,
    }));
    for _ in 0..350 {
        let (miner, model) = (format!("miner-{}", rng.u8(..12)), format!("model-{}", rng.u8(..40)));
        match rng.u8(..100) {
            0..20 => drop(subnet.commit(&miner, &model)),
            20..25 => drop(subnet.deregister(&miner)),
            25..28 => subnet.announce(),
            28..30 => drop(subnet.wait(rng.u64(..9000))),
            30..32 => drop(subnet.outage(rng.u64(..9000))),
            32 => {
                let mut rules = rules();
                (rules.crown.margin, rules.schedule.attempts) = (rng.f64() / 20.0, rng.u32(1..4));
                subnet.order(Order::ChangeRules {
                    from: (subnet.now() + Blocks(rng.u64(..50))).into(),
                    rules: Box::new(rules),
                });
            }
            33..37 => {
                let (hotkey, block) = (hotkey(&miner), subnet.now() + Blocks(1));
                let orders = [
                    Order::Pause,
                    Order::Resume,
                    Order::Resume,
                    Order::Resume,
                    Order::Burn(rng.bool()),
                    Order::Retry,
                    Order::Rulebook(gas::Order::Retire { lane: Lane::Image, parts: vec![(1, 1)] }),
                    Order::Quarantine(Quarantine { block, hotkey: Some(hotkey) }),
                    Order::Rulebook(gas::Order::Withdraw(Lane::Image)),
                    Order::Rulebook(gas::Order::Block(hotkey)),
                    Order::Rulebook(gas::Order::Unblock(hotkey)),
                    Order::Rulebook(gas::Order::Void(hotkey)),
                    Order::Rulebook(gas::Order::Void(hotkey)),
                ];
                _ = subnet.try_order(rng.choice(orders).unwrap());
            }
            37 => {
                let (new, chain) = (format!("miner-{}", rng.u8(..12)), subnet.state.chain());
                if chain.uid(&hotkey(&miner)).is_some() && chain.uid(&hotkey(&new)).is_none() {
                    subnet.swap(&miner, &new);
                }
            }
            38 if rng.u8(..4) == 0 => {
                subnet.observe(Observation::Restored { discontinuity: None });
                subnet.outage(64);
                subnet.wait(64);
            }
            39 if rng.bool() => {
                let (key, hardware) = (
                    WorkerKey(Digest([rng.u8(..3); 32])),
                    Hardware { kind: DeviceKind::Cpu, name: "cpu".into(), memory_gib: 0 },
                );
                let credit = Credit { key, name: "east".into(), hardware, shards: vec![[0, 16]], confirmed: 8 };
                let jobs = subnet.state.owed().into_iter().map(|owed| owed.key).collect();
                match rng.u8(..3) {
                    0 => {
                        _ = subnet
                            .observe(Observation::Worked { jobs, work: Work { window: key.0, credits: vec![credit] } })
                    }
                    1 => _ = subnet.observe(Observation::Outvoted(credit)),
                    _ => _ = subnet.try_order(Order::SetAside(key, !subnet.state.roster().is_set_aside(&key))),
                }
            }
            38..40 => _ = subnet.try_order(Order::Resume),
            _ => {
                if let Some(owed) = rng.choice(subnet.state.owed()) {
                    work(&mut subnet, owed, rng.u8(..20), 0.6 + rng.f64() / 10.0);
                }
            }
        }
    }
    subnet
}

#[test]
fn replay_equals_the_live_state_and_the_audit_and_an_unchanged_what_if_agree() {
    let mut reigns = 0;
    for seed in 0..100 {
        let (subnet, mut rng) = (history(seed), Rng::with_seed(seed));
        let mut stored = subnet.log.iter().map(|event| decode::<Event<Gas>>(&encode(event)).unwrap());
        let mut replayed = State::from_genesis(stored.next().unwrap()).unwrap();
        for event in stored {
            replayed.apply(&event);
            if rng.u8(..100) == 0 {
                // As a start from a snapshot does.
                replayed = decode(&encode(&replayed)).unwrap();
            }
        }
        assert_eq!(replayed, subnet.state, "seed {seed}");
        assert_eq!(findings(&subnet.log), [], "seed {seed}");
        let Event::Genesis { rules, .. } = &subnet.log[0] else { panic!() };
        let unchanged = |rules: &regnal_events::gas::Rules| Ok(rules.clone());
        let mut what_if = regnal_events::WhatIf::<Gas>::new(rules, &unchanged).unwrap();
        subnet.log[1..].iter().for_each(|event| what_if.see(event).unwrap());
        assert_eq!(
            (what_if.lacks.clone(), what_if.other.mean_payout()),
            (None, what_if.real.mean_payout()),
            "seed {seed}"
        );
        assert_eq!(what_if.finish().other.state.rulebook(), subnet.state.rulebook(), "seed {seed}");
        reigns += subnet.kings().len();
    }
    assert!(reigns > 200, "the histories are too dull to prove much: {reigns} reigns");
}

#[test]
fn the_queue_drains_once_faults_stop_and_reigns_and_weights_are_sound() {
    for seed in 100..200 {
        let mut subnet = history(seed);
        _ = subnet.try_order(Order::Resume);
        subnet.announce();
        for _ in 0..300 {
            if let Some(owed) = subnet.state.owed().pop() {
                work(&mut subnet, owed, u8::MAX, 0.65);
            }
        }
        assert_eq!((subnet.state.owed().len(), subnet.state.rulebook().deadline()), (0, None), "seed {seed}");

        let reigns = subnet.state.rulebook().reigns();
        assert!(
            reigns.windows(2).all(|pair| pair[0].to_block.is_some_and(|end| end <= pair[1].from_block)),
            "seed {seed}"
        );
        let row = subnet.state.payout().resolve(subnet.state.chain()).unwrap();
        assert!((row.iter().map(|weight| weight.share).sum::<f64>() - 1.0).abs() < 1e-12, "seed {seed}");
    }
}

#[test]
fn the_fold_and_the_audit_survive_events_in_any_order() {
    for seed in 0..30 {
        let mut log = history(seed).log;
        Rng::with_seed(seed).shuffle(&mut log[1..]);
        assert_ne!(findings(&log), [], "seed {seed}");
    }
}

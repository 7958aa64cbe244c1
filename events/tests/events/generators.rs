use regnal_events::{
    Digest, Observation, Order, Time,
    gas::{self, Lane, generators::*},
};

use crate::subnet::{Subnet, assert_verdicts, hotkey, rules};

const SENT: Time = Time(10_000);

fn challenging(miners: &[&str]) -> Subnet {
    let (mut subnet, mut rules) = (Subnet::new(), rules());
    rules.generators.rewards.rule = RewardRule::Bonus;
    subnet.change_rules(rules);
    miners.iter().for_each(|miner| drop(subnet.write(miner, b"")));
    let terms = Terms { anchors: Digest::default(), clip: Digest::default(), prompts: 9, own_media: 1 };
    subnet.direct(gas::Order::Generators(Some(terms)));
    subnet
}

fn own(verdicts: Vec<gas::Verdict>) -> Vec<Verdict> {
    let own = |verdict| if let gas::Verdict::Generators(verdict) = verdict { Some(verdict) } else { None };
    verdicts.into_iter().filter_map(own).filter(|verdict| verdict.task().is_some()).collect()
}

fn report(subnet: &mut Subnet, fact: Fact) -> Vec<Verdict> {
    own(subnet.observe(Observation::Reported(gas::Fact::Generators(fact))))
}

/// A round with one challenge.
fn ask(subnet: &mut Subnet, round: u32, miner: &str, prompt: &str) -> TaskId {
    let id = TaskId { round, hotkey: hotkey(miner) };
    let challenges = vec![Challenge { id, lane: Lane::Image, tier: Tier::Middle, prompt: Digest::of(prompt) }];
    report(subnet, Fact::Drawn { round, at: SENT, challenges });
    report(subnet, Fact::Sent { round, accepted: vec![(id.hotkey, Digest::default())] });
    id
}

/// Its hash has the first so many bits set.
fn media(bits: usize, signer: &str, signed_at: Option<u64>) -> Delivery {
    let hash = Digest(std::array::from_fn(|byte| (0xff00_u16 >> bits.saturating_sub(8 * byte).min(8)) as u8));
    let credential = Some(signer).filter(|signer| !signer.is_empty()).ok_or_else(String::new);
    let credential =
        credential.map(|signer| Credential { signer: signer.into(), model: None, signed_at: signed_at.map(Time) });
    Delivery::Media(
        Media { digest: hash, glimpses: hash, size: [2048; 2], hashes: vec![hash], credential, at: Time(20_000) }
            .into(),
    )
}

/// The last verdict on it. `cosines` are with its prompt and with its nearest.
fn deliver(subnet: &mut Subnet, task: TaskId, delivery: Delivery, [prompt, nearest]: [f64; 2]) -> Verdict {
    let mut verdicts = report(subnet, Fact::Delivered { task, delivery });
    let batch = subnet.jobs().find_map(|job| match job {
        regnal_events::jobs::Job::Freeze(gas::Chore::Generators(Job::Align { batch, .. })) => Some(batch),
        _ => None,
    });
    if let Some(batch) = batch {
        let items = vec![(task, Some(Alignment { embedding: Digest::default(), prompt, nearest }))];
        verdicts = report(subnet, Fact::Aligned { batch, items });
    }
    verdicts.pop().unwrap()
}

fn earn(subnet: &mut Subnet, round: u32, miner: &str) {
    let task = ask(subnet, round, miner, miner);
    let verdict = deliver(subnet, task, media(20 * round as usize, "OpenAI", Some(SENT.0)), [0.3, 0.5]);
    assert_eq!(verdict, Verdict::Verified { task, price: 2_f64.sqrt() });
}

/// Each check, on both sides of its threshold.
pub fn every_ending() -> Subnet {
    let (mut subnet, fresh, fine) = (challenging(&["ann"]), Some(SENT.0), [0.25, 0.96]);
    let alike = |round, bits| Some(Failure::LooksAlike { task: TaskId { round, hotkey: hotkey("ann") }, bits });
    let cases = [
        ("kite", media(0, "OpenAI", fresh), fine, None),
        ("kite", media(8, "OpenAI", fresh), fine, alike(1, 8)),
        ("barn", media(4, "OpenAI", fresh), fine, alike(1, 4)),
        ("barn", media(5, "OpenAI", Some(9400)), fine, None),
        ("kite", media(10, "OpenAI", Some(20_600)), fine, None),
        ("kite", media(30, "OpenAI", Some(9399)), fine, Some(Failure::Stale(Time(9399)))),
        ("kite", media(30, "OpenAI", Some(20_601)), fine, Some(Failure::Stale(Time(20_601)))),
        ("kite", media(30, "OpenAI", None), fine, Some(Failure::Undated)),
        ("kite", media(30, "openai", fresh), fine, Some(Failure::UnknownSigner("openai".into()))),
        ("kite", media(30, "", fresh), fine, Some(Failure::NoCredential(String::new()))),
        ("kite", media(30, "OpenAI", fresh), [0.249, 0.0], Some(Failure::OffPrompt(0.249))),
        ("kite", media(50, "OpenAI", fresh), [0.9, 0.961], Some(Failure::MeansAlike(0.961))),
        ("kite", Delivery::GivenUp(String::new()), fine, Some(Failure::GivenUp(String::new()))),
        ("kite", Delivery::Undecodable(String::new()), fine, Some(Failure::Undecodable(String::new()))),
    ];
    for ((prompt, delivery, cosines, failure), round) in cases.into_iter().zip(1..) {
        let task = ask(&mut subnet, round, "ann", prompt);
        let expected = failure
            .map_or(Verdict::Verified { task, price: 2_f64.sqrt() }, |failure| Verdict::Failed { task, failure });
        assert_eq!(deliver(&mut subnet, task, delivery, cosines), expected);
    }
    let (silent, fumbled) = (ask(&mut subnet, 15, "ann", "kite"), ask(&mut subnet, 16, "ann", "kite"));
    for fact in [Fact::Fumbled(fumbled), Fact::Filed { shard: 0 }, Fact::Made { round: 16, items: 1 }] {
        report(&mut subnet, fact);
    }
    assert_eq!(own(subnet.wait(599)), []);
    assert_eq!(
        own(subnet.wait(1)),
        [Verdict::Failed { task: silent, failure: Failure::Silent }, Verdict::Excused(fumbled)]
    );
    subnet
}

#[test]
fn the_first_check_to_fail_ends_a_task_and_a_task_ends_once() {
    let (mut subnet, task) = (every_ending(), TaskId { round: 15, hotkey: hotkey("ann") });
    let late = Fact::Delivered { task, delivery: media(99, "OpenAI", Some(SENT.0)) };
    assert!(subnet.try_observe(Observation::Reported(gas::Fact::Generators(late))).is_err());
}

#[test]
fn silence_costs_nothing_if_the_node_was_away_or_paused() {
    let mut subnet = challenging(&["ann"]);
    ask(&mut subnet, 1, "ann", "kite");
    assert_eq!(own(subnet.outage(700)), []);
    assert_verdicts!(own(subnet.wait(600)), [Verdict::Excused(_)]);
    ask(&mut subnet, 2, "ann", "kite");
    subnet.order(Order::Pause);
    subnet.wait(5);
    subnet.order(Order::Resume);
    assert_verdicts!(own(subnet.wait(600)), [Verdict::Excused(_)]);
}

#[test]
fn pay_follows_the_hotkey_and_ends_a_day_after_its_last_delivery() {
    let mut subnet = challenging(&["ann", "ben", "cat", "dan"]);
    subnet.enter("dan", 0.9);
    for (miner, round) in ["ann", "ann", "ann", "ben", "cat", "dan"].into_iter().zip(1..) {
        earn(&mut subnet, round, miner);
    }
    subnet.wait(360);
    let shares = |subnet: &Subnet| {
        ["ann", "heir", "ben", "cat", "dan"].map(|miner| {
            subnet.state.payout().shares.get(&hotkey(miner)).map_or(0, |share| (share * 1000.0).round() as u32)
        })
    };
    assert_eq!(shares(&subnet), [96, 0, 32, 32, 400]);
    subnet.swap("ann", "heir");
    subnet.deregister("ben");
    subnet.write("ben", b"");
    assert_eq!(shares(&subnet), [0, 120, 0, 40, 400]);
    subnet.direct(gas::Order::Block(hotkey("cat")));
    assert_eq!(shares(&subnet), [0, 160, 0, 0, 400]);
    subnet.wait(7200);
    assert_eq!(shares(&subnet), [0, 0, 0, 0, 400]);
}

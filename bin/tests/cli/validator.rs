//! From a miner's command to weights on chain, over a real socket.

use std::sync::{Mutex, mpsc};

use regnal_actors::chain::dev_hotkey;
use regnal_chain::items::subtensor;
use regnal_chain_simulator::{Fault, Ledger};
use regnal_events::{Decision, Event, Observation, sending::Loss};
use rustix::process::Signal;

use crate::{
    subnet::{BURN, Subnet, TEMPO},
    web::{Server, response},
};

/// The image lane's 40% goes to bob, and the rest burns.
pub const BOB_REIGNS: &[(u16, u16)] = &[(0, 65535), (2, 43690)];

fn losses(subnet: &Subnet) -> Vec<Loss> {
    let loss = |event| if let Event::Decided(Decision::Lost(loss)) = event { Some(loss) } else { None };
    subnet.events().into_iter().filter_map(loss).collect()
}

fn signed(subnet: &Subnet) -> Vec<Vec<u8>> {
    let bytes = |event| {
        if let Event::Observed(Observation::Signed { transaction, .. }) = event {
            Some(transaction.bytes)
        } else {
            None
        }
    };
    subnet.events().into_iter().filter_map(bytes).collect()
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_a_submission_is_evaluated_crowned_and_paid_by_both_routes() {
    for is_timelocked in [false, true] {
        let mut subnet = Subnet::configured();
        subnet.ledger().use_timelock(is_timelocked);
        subnet.ledger().seal(1);
        subnet.desk.run("doctor").exits(0).says(&[if is_timelocked { "under timelock" } else { "directly" }]);
        subnet.start();
        subnet.advance_to_weights(BURN);
        subnet
            .submit("bob", "resnet", if is_timelocked { "--reveal-in 15" } else { "" })
            .exits(0)
            .says(&["committed to resnet in block"]);
        subnet.advance_to_weights(BOB_REIGNS);
        subnet.desk.run("status").exits(0).says(&[
            "live",
            "last applied at block",
            "until inactivity",
            "resnet",
            "none",
        ]);
        subnet.stop();
        assert_eq!(losses(&subnet), []);
        subnet.desk.run("audit data").exits(0);
    }
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_submit_refuses_what_the_chain_would_and_a_dry_run_sends_nothing() {
    let subnet = Subnet::new();
    subnet.submit("bob", "resnet", "--dry-run").exits(0).says(&["nothing was sent"]);
    subnet.ledger().evict(dev_hotkey("dave"), dev_hotkey("eve"));
    subnet.ledger().set(&regnal_chain::items::commitments("MaxSpace"), 99_u32);
    subnet.ledger().seal(1);
    subnet.submit("dave", "resnet", "").exits(2).says(&["is not registered"]);
    subnet.submit("bob", "resnet", "").exits(2).says(&["quota"]);
    assert_eq!(subnet.ledger().offered.len(), 0);
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_a_crash_after_sending_leads_to_the_same_bytes_and_never_to_a_twin() {
    let mut subnet = Subnet::configured();
    subnet.ledger().is_congested = true;
    subnet.endpoints.iter().for_each(|endpoint| endpoint.fail(Fault::MuteOnSubmit));
    subnet.start();
    subnet.wait("a transaction in the pool", |subnet| subnet.ledger().pooled() == 1);
    subnet.signal(Signal::KILL);
    let offers = subnet.ledger().offered.len();
    subnet.endpoints.iter().for_each(|endpoint| endpoint.fail(Fault::None));
    subnet.ledger().seal(10);
    subnet.start();
    subnet.wait("the same transaction again", |subnet| subnet.ledger().offered.len() > offers);
    subnet.ledger().is_congested = false;
    subnet.advance_to_weights(BURN);
    subnet.stop();
    let [only] = &signed(&subnet)[..] else { panic!("more than one was signed") };
    assert!(subnet.ledger().offered.iter().all(|bytes| bytes == only));
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_a_lost_transaction_is_replaced_only_once_its_expiry_is_final() {
    let mut subnet = Subnet::configured();
    subnet.endpoints[0].fail(Fault::LosesTransactions);
    subnet.start();
    subnet.wait("a transaction", |subnet| subnet.ledger().offered.len() == 1);
    subnet.endpoints[0].fail(Fault::None);
    // It was born in block 11, for 32 blocks.
    subnet.ledger().finality_lag = 20;
    subnet.ledger().seal(51);
    subnet.sync();
    assert_eq!((subnet.status().block.0, subnet.status().weights.as_str(), signed(&subnet).len()), (42, "intended", 1));
    subnet.advance_to_weights(BURN);
    assert_eq!(losses(&subnet), [Loss::Expired]);
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_a_route_that_closes_under_a_transaction_and_a_reveal_that_never_comes_are_both_mended() {
    let subnet = Subnet::running();
    subnet.wait("a transaction in the pool", |subnet| subnet.ledger().pooled() == 1);
    subnet.ledger().use_timelock(true);
    subnet.ledger().is_beacon_down = true;
    subnet.advance("the alarm", |subnet| subnet.has_alarm("weights", "never applied"));
    assert_eq!(losses(&subnet), [Loss::Failed("CommitRevealEnabled".into()), Loss::NotRevealed]);
    subnet.ledger().is_beacon_down = false;
    subnet.advance_to_weights(BURN);
    assert_eq!(subnet.status().alarms, []);
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_a_row_that_the_chain_would_drop_is_never_signed() {
    type Switch = fn(&mut Ledger, bool);
    let obstacles: [(&str, Switch); 5] = [
        ("no validator permit", |ledger, on| ledger.stake(dev_hotkey("validator"), 1000, !on)),
        ("too little stake", |ledger, on| ledger.set(&subtensor("StakeThreshold"), if on { 1001_u64 } else { 1000 })),
        ("version key 7", |ledger, on| ledger.set_subnet("WeightsVersionKey", if on { 7 } else { 0 })),
        ("at least 2 weights", |ledger, on| ledger.set_subnet("MinAllowedWeights", if on { 2 } else { 1 })),
        ("version 5 of commit-reveal", |ledger, on| {
            ledger.set(&subtensor("CommitRevealWeightsVersion"), if on { 5_u16 } else { 4 })
        }),
    ];
    let mut subnet = Subnet::configured();
    subnet.ledger().use_timelock(true);
    obstacles.iter().for_each(|(_, set)| set(&mut subnet.ledger(), true));
    subnet.ledger().seal(1);
    subnet.desk.run("doctor").exits(1).says(&["PROBLEM", "too little stake"]);
    subnet.start();
    for index in [1, 0, 2, 4, 3] {
        let (phrase, set) = obstacles[index];
        subnet.advance(phrase, |subnet| subnet.has_alarm("weights", phrase));
        assert_eq!(signed(&subnet).len(), 0);
        set(&mut subnet.ledger(), false);
    }
    subnet.advance_to_weights(BURN);
    assert_eq!((losses(&subnet), subnet.status().alarms), (vec![], vec![]));
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_the_rate_limit_is_waited_out() {
    let mut subnet = Subnet::configured();
    subnet.ledger().set_subnet("WeightsSetRateLimit", 20);
    subnet.ledger().seal(1);
    subnet.start();
    subnet.advance_to_weights(BURN);
    assert!(subnet.ledger().best() > 22 && subnet.ledger().offered.len() == 1);
    assert!(subnet.node_log().contains("Weights wait for block 22, because the subnet's rate limit"));
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_a_hanging_download_and_a_dead_host_hold_up_neither_weights_nor_other_miners() {
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    let host = Server::start(move |_| {
        _ = released.lock().unwrap().recv();
        response(503, "", b"")
    });
    let mut subnet = Subnet::configured();
    subnet.edit("# local_network = false", "local_network = true");
    subnet.start();
    subnet.commit("charlie", "convnext-a", &format!("{}/m.zip", host.url()));
    subnet.ledger().seal(1);
    subnet.commit("bob", "resnet", "resnet.zip");
    subnet.advance("bob's score", |subnet| subnet.status().queue.iter().any(|waiting| waiting.stage == "scored"));
    let applied = subnet.status().applied_at;
    subnet.advance("another row", |subnet| subnet.status().applied_at > applied);
    drop(release);
    subnet.advance_to_weights(BOB_REIGNS);
    assert_eq!(subnet.status().queue[0].hotkey, dev_hotkey("charlie"));
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_a_rivals_weights_uploaded_under_an_early_commitment_win_nothing() {
    let mut subnet = Subnet::running();
    subnet.stop();
    subnet.commit("charlie", "hasty-vit", "resnet.zip");
    subnet.ledger().seal(1);
    subnet.commit("bob", "resnet", "resnet.zip");
    subnet.ledger().seal(1);
    subnet.start();
    subnet.advance_to_weights(BOB_REIGNS);
    assert!(subnet.node_log().contains("hash does not match"));
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_a_newcomer_inherits_nothing_with_a_uid_and_a_swapped_hotkey_keeps_its_pay() {
    let subnet = Subnet::running();
    subnet.crown("bob", "resnet");
    subnet.ledger().swap(dev_hotkey("bob"), dev_hotkey("robert"));
    subnet.ledger().seal(2 * TEMPO);
    subnet.advance_to_weights(BOB_REIGNS);

    subnet.desk.run("order pause --reason maintenance").exits(0);
    subnet.commit("charlie", "convnext-a", "convnext-a.zip");
    subnet.ledger().seal(1);
    subnet.ledger().evict(dev_hotkey("charlie"), dev_hotkey("eve"));
    subnet.ledger().evict(dev_hotkey("robert"), dev_hotkey("ferdie"));
    subnet.advance_to_weights(BURN);
    assert!(subnet.status().queue.is_empty() && subnet.node_log().contains("is refused: the hotkey is deregistered"));
}

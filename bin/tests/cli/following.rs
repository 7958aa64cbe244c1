//! Every finalized block is seen once, whatever the endpoints do.

use regnal_actors::chain::dev_hotkey;
use regnal_chain::{Field, items::subtensor};
use regnal_chain_simulator::{Fault, NETUID, Simulator};
use regnal_events::{Uid, chain::Change};
use rustix::process::Signal;

use crate::subnet::{Subnet, metadata};

fn shadow(deadline_seconds: u64) -> Subnet {
    let mut subnet = Subnet::new();
    subnet.init("").exits(0);
    subnet.edit("deadline_seconds = 2", &format!("deadline_seconds = {deadline_seconds}"));
    subnet.start();
    subnet
}

/// Each of the next blocks gets a commitment that overwrites the one before.
fn chatter(subnet: &Subnet, blocks: u64) -> Vec<(u64, Change)> {
    let (mut ledger, hotkey) = (subnet.ledger(), dev_hotkey("bob"));
    let mut commit = |_| {
        let block = ledger.best() + 1;
        ledger.commit(hotkey, &[Field::Plain(block.to_le_bytes().into())]);
        ledger.seal(1);
        (block, Change::Committed { hotkey, fields: vec![block.to_le_bytes().into()] })
    };
    (0..blocks).map(&mut commit).collect()
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_no_block_is_missed_when_an_endpoint_goes_silent_drops_sticks_or_goes_blank() {
    let (subnet, mut expected) = (shadow(2), Vec::new());
    for fault in [Fault::Silent, Fault::Drops, Fault::StuckAt(0), Fault::Blank] {
        let in_use = subnet.endpoints.iter().find(|endpoint| endpoint.url() == subnet.status().endpoint).unwrap();
        in_use.fail(if fault == Fault::StuckAt(0) { Fault::StuckAt(subnet.ledger().best()) } else { fault });
        expected.extend(chatter(&subnet, 7));
        subnet.sync();
        assert_ne!(subnet.status().endpoint, in_use.url(), "{fault:?}");
        in_use.fail(Fault::None);
    }

    // With both silent, reconnecting hangs too.
    subnet.endpoints.iter().for_each(|endpoint| endpoint.fail(Fault::Silent));
    expected.extend(chatter(&subnet, 7));
    subnet.wait("the alarm", |subnet| subnet.has_alarm("chain", "no connection within 2s"));
    subnet.endpoints[1].fail(Fault::None);
    subnet.sync();
    assert_eq!(subnet.changes(), expected);
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_pruned_state_is_a_gap_until_an_archive_node_fills_it() {
    let mut subnet = shadow(60);
    subnet.signal(Signal::KILL);
    let expected = chatter(&subnet, 3);
    subnet.ledger().seal(300);
    subnet.endpoints.iter().for_each(|endpoint| endpoint.fail(Fault::Pruned));
    subnet.desk.run("doctor").exits(1).says(&["add an archive node"]);
    subnet.spawn();
    subnet.wait("the alarm", |subnet| subnet.has_alarm("chain", "there is a gap"));
    assert_eq!(subnet.status().block.0, expected[0].0 - 1);
    subnet.endpoints[1].fail(Fault::None);
    subnet.sync();
    assert_eq!(subnet.changes(), expected);
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_a_runtime_upgrade_that_moves_every_event_loses_none_and_weights_go_on() {
    let mut subnet = Subnet::running();
    let mut expected = chatter(&subnet, 2);
    subnet.ledger().upgrade();
    expected.extend(chatter(&subnet, 2));
    subnet.sync();
    // The second is met while catching up, with the newer runtime already known.
    subnet.stop();
    expected.extend(chatter(&subnet, 2));
    subnet.ledger().upgrade();
    expected.extend(chatter(&subnet, 2));
    subnet.start();
    let upgraded = subnet.ledger().best();
    subnet.advance("new weights", |subnet| subnet.status().applied_at.is_some_and(|block| block.0 > upgraded));
    let commitments = subnet.changes().into_iter().filter(|(_, change)| matches!(change, Change::Committed { .. }));
    assert_eq!(commitments.collect::<Vec<_>>(), expected);
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_odd_commitments_and_silent_changes_to_the_metagraph_are_all_seen() {
    let subnet = shadow(60);
    let [bob, charlie, dave, eve] = ["bob", "charlie", "dave", "eve"].map(dev_hotkey);
    let mut ledger = subnet.ledger();
    let block = ledger.best() + 1;
    ledger.commit(bob, &[Field::Plain(b"overwritten".into())]);
    ledger.commit(charlie, &[]);
    ledger.commit(
        bob,
        &[Field::Plain(vec![0xff; 512]), Field::Sha256([3; 32]), Field::Sealed { encrypted: vec![1], round: 1 }],
    );
    ledger.commit(dave, &[Field::Plain(b"evicted at once".into())]);
    ledger.evict(dave, eve);
    ledger.seal(1);
    ledger.trim(bob);
    ledger.set(&subtensor("SubnetOwnerHotkey").at(NETUID), charlie.0);
    ledger.seal(1);
    ledger.swap(eve, dave);
    ledger.register(eve);
    // Its events are more than a client takes by default.
    ledger.noise = 60_000;
    ledger.seal(1);
    ledger.noise = 0;
    ledger.set_subnet("NetworkRegisteredAt", block);
    ledger.seal(3);
    drop(ledger);
    subnet.sync();
    let expected = [
        (block, Change::Deregistered(dave)),
        (block, Change::Registered { hotkey: eve, uid: Uid(4) }),
        (block, Change::Committed { hotkey: charlie, fields: vec![] }),
        (block, Change::Committed { hotkey: bob, fields: vec![vec![0xff; 512], vec![3; 32]] }),
        (block, Change::Sealed(bob)),
        (block + 1, Change::Owner(charlie)),
        (block + 1, Change::Deregistered(bob)),
        (block + 1, Change::Registered { hotkey: eve, uid: Uid(2) }),
        (block + 2, Change::Swapped { old: eve, new: dave }),
        (block + 2, Change::Registered { hotkey: eve, uid: Uid(4) }),
        (block + 3, Change::Dissolved),
    ];
    assert_eq!(subnet.changes(), expected);
    assert!(subnet.has_alarm("subnet", "dissolved"));
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_quiet_blocks_cost_the_log_little_and_another_chain_is_never_followed() {
    let mut subnet = Subnet::new();
    subnet.ledger().set_subnet("Tempo", 360);
    subnet.init("--start-block 5").exits(0);
    subnet.ledger().seal(2000);
    subnet.start();
    subnet.stop();
    assert!(subnet.events().len() < 70, "{} events", subnet.events().len());

    let other = Simulator::new(metadata(), "another");
    other.ledger().seal(2100);
    let strangers = [other.listen(0), other.listen(0)];
    subnet.endpoints.iter().zip(&strangers).for_each(|(old, new)| subnet.edit(&old.url(), &new.url()));
    subnet.spawn();
    subnet.wait("the alarm", |subnet| subnet.has_alarm("chain", "on another chain"));
}

//! What an operator can order.

use regnal_events::{
    Block, Blocks, Digest, Need, Observation, Order, Quarantine, Rulebook, Uid,
    gas::{self, Deposal, Lane, Package, Refusal, Verdict::*},
    weights::on_chain,
};

use crate::subnet::{Subnet, answered, assert_verdicts, hotkey, rules};

fn adoption(package: Option<&str>) -> gas::Order {
    let package = package.map(|name| Package { file_hash: Digest::of(name), name: name.into(), lane: Lane::Image });
    gas::Order::Adopt { lane: Lane::Image, places: vec![hotkey("king"), hotkey("former")], package }
}

/// Takes a voided submission through its download and exam again.
fn rerun(subnet: &mut Subnet, miner: &str, score: f64) -> Vec<gas::Verdict> {
    subnet.fetch(miner);
    subnet.run(miner, answered(0));
    subnet.score(miner, score)
}

#[test]
fn an_order_needs_a_reason_and_rules_cannot_be_backdated() {
    let mut subnet = Subnet::new();
    assert!(subnet.try_observe(Observation::ordered(Order::Pause, " ")).is_err());
    assert!(subnet.try_order(Order::ChangeRules { from: Block(0).into(), rules: Box::new(rules()) }).is_err());
}

#[test]
fn rules_change_at_their_block_and_not_before() {
    let (mut subnet, mut rules) = (Subnet::new(), rules());
    rules.crown.margin = 0.001;
    subnet.enter("king", 0.7);
    subnet.order(Order::ChangeRules { from: (subnet.now() + Blocks(10)).into(), rules: Box::new(rules) });
    assert_verdicts!(subnet.enter("early", 0.705), [FellShort { .. }]);
    subnet.wait(9);
    assert_verdicts!(subnet.enter("late", 0.705), [Crowned { .. }]);
}

#[test]
fn a_pause_stops_work_and_deadlines_but_not_weights() {
    let mut subnet = Subnet::new();
    subnet.enter("king", 0.7);
    subnet.new_version();
    subnet.order(Order::Pause);
    assert_verdicts!(subnet.wait(20_000), []);
    assert_eq!(subnet.state.owed().len(), 1);
    subnet.sign(regnal_events::sending::Route::Direct);
    subnet.order(Order::Resume);
    assert_verdicts!(subnet.score("king", 0.6), [Defended { .. }]);
}

#[test]
fn a_forced_burn_takes_effect_at_once_and_ends_at_once() {
    let mut subnet = Subnet::new();
    subnet.enter("king", 0.7);
    for (burn, row) in [(true, vec![(Uid(0), 65535)]), (false, vec![(Uid(0), 65535), (Uid(1), 43690)])] {
        subnet.order(Order::Burn(burn));
        assert_eq!(on_chain(&subnet.state.sending().chosen), row);
    }
}

#[test]
fn a_blocked_hotkey_loses_its_crown_its_pay_and_its_turn_even_under_a_new_key() {
    let mut subnet = Subnet::new();
    subnet.enter("cheat", 0.9);
    assert_verdicts!(subnet.direct(gas::Order::Block(hotkey("cheat"))), [Deposed { deposal: Deposal::Blocked, .. }]);
    subnet.enter("honest", 0.7);
    subnet.swap("cheat", "alias");
    subnet.assert_pays(&[("honest", 100.0)]);
    assert_verdicts!(subnet.commit("alias", "m"), [Refused { refusal: Refusal::Blocked, .. }]);
    subnet.direct(gas::Order::Unblock(hotkey("alias")));
    subnet.assert_pays(&[("honest", 90.0), ("alias", 10.0)]);

    subnet.qualify("queued", "q");
    assert_verdicts!(subnet.direct(gas::Order::Block(hotkey("queued"))), [Refused { refusal: Refusal::Blocked, .. }]);
}

#[test]
fn voiding_a_crowning_gives_the_crown_back_until_it_is_won_again() {
    for (score, pays) in [(0.6, &[("king", 100.0)][..]), (0.8, &[("usurper", 90.0), ("king", 10.0)])] {
        let mut subnet = Subnet::new();
        subnet.enter("king", 0.7);
        subnet.enter("usurper", 0.9);
        subnet.direct(gas::Order::Void(hotkey("usurper")));
        subnet.assert_pays(&[("king", 100.0)]);
        rerun(&mut subnet, "usurper", score);
        subnet.assert_pays(pays);
    }
}

#[test]
fn voiding_a_loss_or_a_first_king_runs_the_model_again() {
    let mut subnet = Subnet::new();
    subnet.enter("king", 0.9);
    subnet.enter("loser", 0.8);
    assert!(subnet.try_order(Order::Rulebook(gas::Order::Void(hotkey("nobody")))).is_err());
    assert_verdicts!(subnet.direct(gas::Order::Void(hotkey("king"))), [DefenceOpened { version: 1, .. }]);
    assert_verdicts!(subnet.score("king", 0.7), [Defended { .. }]);
    subnet.direct(gas::Order::Void(hotkey("loser")));
    assert_verdicts!(rerun(&mut subnet, "loser", 0.8), [Crowned { .. }]);
}

#[test]
fn voiding_a_former_king_ends_its_pay_and_gives_it_no_second_submission() {
    let mut subnet = Subnet::new();
    subnet.enter("former", 0.7);
    subnet.enter("king", 0.9);
    subnet.direct(gas::Order::Void(hotkey("former")));
    subnet.assert_pays(&[("king", 100.0)]);
    subnet.fetch_as("former", gas::Fetched::Missing("deleted".into()));
    assert_verdicts!(subnet.commit("former", "another"), [Refused { refusal: Refusal::HotkeyUsed, .. }]);
    assert_verdicts!(subnet.direct(gas::Order::Void(hotkey("king"))), [DefenceOpened { .. }]);
}

#[test]
fn a_withdrawn_version_runs_and_judges_nothing_and_its_king_is_still_paid() {
    let mut subnet = Subnet::new();
    subnet.enter("king", 0.7);
    subnet.qualify("a", "m");
    subnet.new_version();
    subnet.score("a", 0.9);
    subnet.direct(gas::Order::Withdraw(Lane::Image));
    assert_verdicts!(subnet.wait(20_000), []);
    assert!(subnet.run_job("king").is_none() && subnet.state.alarms()[0].key == "benchmark");
    subnet.assert_pays(&[("king", 100.0)]);
    assert_verdicts!(subnet.new_version(), [Requeued(_), DefenceOpened { version: 3, .. }]);
}

#[test]
fn a_quarantine_hides_one_hotkeys_commitment_in_one_block() {
    let mut subnet = Subnet::new();
    for (hidden, is_seen) in [("other", true), ("a", false)] {
        subnet.order(Order::Quarantine(Quarantine { block: subnet.now() + Blocks(1), hotkey: Some(hotkey(hidden)) }));
        let before = subnet.state.queue().len();
        subnet.commit("a", hidden);
        assert_eq!(subnet.state.queue().len(), before + usize::from(is_seen));
    }
}

#[test]
fn an_adopted_king_with_a_package_defends_and_one_without_yields_to_the_first_challenger() {
    let mut subnet = Subnet::adopting([adoption(Some("champion"))]);
    subnet.assert_pays(&[("king", 90.0), ("former", 10.0)]);
    assert_verdicts!(subnet.score("king", 0.8), [Defended { .. }]);
    assert_verdicts!(subnet.enter("a", 0.7), [FellShort { .. }]);
    assert!(subnet.try_order(Order::Rulebook(adoption(None))).is_err());

    let mut subnet = Subnet::adopting([adoption(None)]);
    subnet.wait(20_000);
    subnet.assert_pays(&[("king", 90.0), ("former", 10.0)]);
    subnet.enter("a", 0.5);
    subnet.assert_pays(&[("a", 85.0), ("king", 10.0), ("former", 5.0)]);
}

#[test]
fn packages_are_needed_while_they_are_paid_or_queued() {
    let mut subnet = Subnet::new();
    for (index, miner) in ["a", "b", "c", "d", "e"].into_iter().enumerate() {
        subnet.enter(miner, 0.5 + index as f64 / 20.0);
    }
    subnet.enter("loser", 0.1);
    subnet.commit("queued", "queued");
    let need = |model| subnet.state.rulebook().need(subnet.state.chain(), &Digest::of(model));
    assert_eq!(["e", "d", "c", "queued"].map(need), [Need::Now; 4]);
    assert_eq!(["b", "a", "loser"].map(need), [Need::PastKing(0), Need::PastKing(1), Need::None]);
}

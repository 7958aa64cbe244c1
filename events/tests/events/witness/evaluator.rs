//! What an evaluator does with a window, and what the network makes of it.

use regnal_events::{Digest, Observation, Role, chain::Change, witness::*};

use super::{
    key,
    network::{Network, WINDOW},
    rules,
};

/// Window 2 has just opened, and `king` has a reward of 0.6.
fn with_king(rules: Rules, stakes: &[u64]) -> Network {
    let mut network = Network::new(rules, stakes);
    assert_eq!(network.submit("king", 0.6).submit("rival", 0.5).open(2).king(), "king");
    network
}

fn sole_evaluator() -> Network {
    with_king(rules(), &[1])
}

#[test]
fn a_hopeless_challenger_is_stopped_after_three_videos_and_a_better_one_takes_the_crown() {
    let mut network = with_king(rules(), &[5, 3, 2]);
    assert_eq!(network.submit("weak", 0.1).submit("near", 0.61).open(4).king(), "king");
    let node = &mut network.nodes[0];
    assert_eq!(["king", "weak", "near"].map(|miner| node.runs[&key(miner)]), [40, 6, 20]);
    node.told(&["gives king a baseline", "gives weak an early stop", "The king stays"]);
    assert_eq!(network.submit("best", 0.7).open(6).king(), "best");
    assert_eq!(network.nodes[0].runs[&key("weak")], 6, "an early loss consumes");
    assert_eq!(network.nodes[3].state.payout().shares, [(key("best"), 1.0)].into());
}

#[test]
fn a_bound_that_keeps_a_winner_from_the_crown_is_finished() {
    let mut network = with_king(rules(), &[1, 9]);
    network.nodes[0].rewards.insert(key("new"), 0.1);
    assert_eq!(network.submit("new", 0.9).open(4).king(), "new");
    network.nodes[0].told(&[
        "gives new an early stop",
        "It is the turn of new",
        "This evaluator gives new a quality of 0.1",
    ]);
    assert_eq!(network.nodes[0].runs[&key("new")], 20);
}

#[test]
fn a_small_voter_crowns_alone_only_where_there_is_no_quorum() {
    for (quorum, king) in [(0.5, "king"), (0.0, "new")] {
        let mut rules = rules();
        rules.crown.quorum = quorum;
        let mut network = with_king(rules, &[1, 9]);
        network.nodes[1].failing = Some("prepare");
        assert_eq!(network.submit("new", 0.9).open(4).king(), king);
    }
}

#[test]
fn a_judges_outage_defers_and_keeps_the_answers() {
    let mut network = sole_evaluator();
    network.nodes[0].failing = Some("grade/3/");
    assert_eq!(network.submit("new", 0.9).open(3).blocks(50).king(), "king");
    assert!(
        network.nodes[0].has_alarm("deferred")
            && network.nodes[0].state.rulebook().ledger().window.as_ref().unwrap().heard().next().is_none()
    );
    network.nodes[0].failing = None;
    assert_eq!(network.open(4).king(), "new");
    assert_eq!(["king", "new"].map(|miner| network.nodes[0].runs[&key(miner)]), [40, 20]);
    assert!(!network.nodes[0].has_alarm("deferred"));
}

#[test]
fn an_attempt_gives_way_after_its_time_and_at_a_new_epoch_and_a_closed_window_consumes_nothing() {
    let mut network = sole_evaluator();
    network.nodes[0].hanging = Some("grade/3/");
    assert_eq!(network.submit("new", 0.9).open(4).king(), "king");
    network.nodes[0].told(&["its attempt has had its time", "the epoch has changed", "Window 3 closes"]);
    assert_eq!(network.open(5).king(), "new");
}

#[test]
fn a_judge_that_credits_the_generic_answer_stops_all_publishing_for_the_window() {
    let mut network = sole_evaluator();
    network.nodes[0].control = 0.06;
    network.submit("new", 0.9).open(3).blocks(WINDOW - 1);
    assert!(network.nodes[0].has_alarm("fits every clip") && !network.nodes[0].runs.contains_key(&key("new")));
    network.nodes[0].control = 0.05;
    assert_eq!(network.open(5).king(), "new");
}

#[test]
fn a_miner_that_cannot_be_fetched_is_not_consumed_and_comes_back_by_committing_the_same_again() {
    for package in [Package::Unreachable("no route".into()), Package::Broken("a wrong hash".into())] {
        let mut network = sole_evaluator();
        network.packages.insert(key("new"), package);
        network.submit("new", 0.9).open(3).packages.clear();
        assert_eq!(network.open(5).king(), "king");
        assert_eq!(network.submit("new", 0.9).open(6).king(), "king");
        assert_eq!(network.open(7).king(), "new");
    }
}

#[test]
fn a_server_without_zstd_is_probed_again_and_copied_weights_are_refused() {
    let mut network = sole_evaluator();
    network.packages.extend([(key("new"), Package::NoZstd), (key("copy"), Package::Sound(Digest::of("king")))]);
    network.submit("new", 0.7).submit("copy", 0.9).open(3).blocks(30).packages.remove(&key("new"));
    assert_eq!(network.open(4).king(), "new");
    network.nodes[0].told(&["its weights are those of king", "valid zstd", "valid zstd", "gives new a quality"]);
}

#[test]
fn a_king_that_cannot_be_fetched_defers_its_challenger() {
    let mut network = sole_evaluator();
    network.packages.insert(key("king"), Package::Unreachable("no route".into()));
    assert_eq!(network.submit("new", 0.9).open(4).king(), "king");
    network.packages.clear();
    assert_eq!(network.open(5).king(), "new");
}

#[test]
fn a_deregistered_king_burns_at_once_and_only_the_live_networks_pairs_stall_on_consumed_hotkeys() {
    for skips_consumed in [true, false] {
        let mut rules = rules();
        rules.crown.skips_consumed = skips_consumed;
        let mut network = with_king(rules, &[1]);
        network.submit("late", 0.3).open(4).changes.push(Change::Deregistered(key("king")));
        assert_eq!(network.blocks(1).nodes[1].state.payout().burn, 1.0);
        network.submit("ann", 0.3).blocks(1).submit("bob", 0.4).open(5);
        assert_eq!(network.nodes[1].has_alarm("everything burns"), !skips_consumed);
        assert_eq!(network.open(6).king(), if skips_consumed { "bob" } else { "" });
    }
}

#[test]
fn a_shadow_evaluates_each_hotkey_once_and_publishes_nothing() {
    let mut network = with_king(rules(), &[1, 9]);
    network.nodes[0].observe(Observation::Configured(Role {
        validator: Some(key("v0")),
        shadow: true,
        anchors: false,
    }));
    network.submit("new", 0.61).open(6);
    assert_eq!(network.nodes[0].runs[&key("new")], 20);
    assert_eq!(network.nodes[0].state.rulebook().ledger().heard[&key("v0")].0, 1);
}

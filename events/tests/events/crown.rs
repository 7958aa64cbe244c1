//! King of the hill, and what it pays.

use regnal_events::{
    Observation, Rulebook,
    gas::{Deposal, Outcome, RunKind, Verdict::*},
};

use crate::subnet::{Subnet, assert_verdicts, hotkey, rules};

fn with_king(score: f64) -> Subnet {
    let mut subnet = Subnet::new();
    assert_verdicts!(subnet.enter("king", score), [Crowned { bar: None, .. }]);
    subnet
}

fn defending() -> Subnet {
    let mut subnet = with_king(0.7);
    assert_verdicts!(subnet.new_version(), [DefenceOpened { version: 2, .. }]);
    subnet
}

#[test]
fn a_lead_of_exactly_the_margin_wins_and_a_billionth_less_does_not() {
    for bar in [0.1, 0.57, 0.7, 0.81] {
        let mut subnet = with_king(bar);
        assert_verdicts!(subnet.enter("near", bar + 0.009_999_999), [FellShort { .. }]);
        assert_verdicts!(subnet.enter("level", bar + 0.01), [Crowned { .. }]);
    }
}

#[test]
fn the_last_three_distinct_kings_are_paid() {
    let mut subnet = Subnet::new();
    subnet.assert_pays(&[]);
    subnet.enter("a", 0.5);
    subnet.assert_pays(&[("a", 100.0)]);
    subnet.enter("b", 0.6);
    subnet.assert_pays(&[("b", 90.0), ("a", 10.0)]);
    subnet.enter("c", 0.7);
    subnet.enter("d", 0.8);
    subnet.assert_pays(&[("d", 85.0), ("c", 10.0), ("b", 5.0)]);
    subnet.deregister("c");
    subnet.assert_pays(&[("d", 95.0), ("b", 5.0)]);
    subnet.deregister("d");
    subnet.assert_pays(&[("b", 5.0)]);
}

#[test]
fn the_kings_own_package_replaces_its_score_and_the_reign_goes_on() {
    let mut subnet = with_king(0.7);
    subnet.deregister("king");
    assert_verdicts!(subnet.enter("king", 0.6), [Rescored { .. }]);
    assert_verdicts!(subnet.enter("b", 0.61), [Crowned { .. }]);
    assert_eq!(subnet.kings(), ["king", "b"]);
}

#[test]
fn results_are_judged_in_order_of_commitment_whatever_order_they_arrive_in() {
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let (mut subnet, field) = (Subnet::new(), [("a", 0.700), ("b", 0.706), ("c", 0.712)]);
        field.iter().for_each(|(miner, _)| subnet.qualify(miner, miner));
        order.into_iter().for_each(|index: usize| _ = subnet.score(field[index].0, field[index].1));
        assert_eq!(subnet.kings(), ["a", "c"], "{order:?}");
    }
}

#[test]
fn a_straggler_is_set_aside_after_7200_working_blocks_and_then_faces_the_king_of_the_day() {
    let mut subnet = Subnet::new();
    subnet.qualify("slow", "slow");
    assert_verdicts!(subnet.enter("quick", 0.7), []);
    assert_verdicts!(subnet.wait(7000), []);
    assert_verdicts!(subnet.outage(50_000), []);
    assert_verdicts!(subnet.wait(199), []);
    assert_verdicts!(subnet.wait(1), [SetAside(_), Crowned { .. }]);
    assert_verdicts!(subnet.score("slow", 0.705), [FellShort { .. }]);
}

#[test]
fn during_a_defence_the_king_is_paid_and_challengers_are_held() {
    let mut subnet = defending();
    assert_eq!(subnet.run_job("king").unwrap().id.kind, RunKind::Defence);
    assert_verdicts!(subnet.enter("a", 0.99), [Held(_)]);
    subnet.assert_pays(&[("king", 100.0)]);
}

#[test]
fn after_a_defence_the_new_score_is_the_bar_and_only_the_best_held_challenger_is_crowned() {
    let mut subnet = defending();
    for (miner, score) in [("good", 0.55), ("best", 0.6), ("twin", 0.6)] {
        subnet.enter(miner, score);
    }
    assert_verdicts!(subnet.score("king", 0.5), [Defended { .. }, Crowned { .. }, FellShort { .. }, FellShort { .. }]);
    assert_eq!(subnet.kings(), ["king", "best"]);
    assert_eq!(subnet.state.rulebook().reigns()[0].defences, 1);
}

#[test]
fn a_king_that_fails_its_defence_takes_second_rank_under_a_successor_that_needs_no_margin() {
    let mut subnet = defending();
    subnet.enter("a", 0.1);
    assert_verdicts!(subnet.run("king", Outcome::Broken("NaN".into())), [Deposed { .. }, Crowned { bar: None, .. }]);
    subnet.assert_pays(&[("a", 90.0), ("king", 10.0)]);
}

#[test]
fn a_defence_lapses_after_48_working_hours_and_the_vacant_lane_burns() {
    let mut subnet = defending();
    assert_verdicts!(subnet.outage(100_000), []);
    assert_verdicts!(subnet.wait(14_399), []);
    assert_verdicts!(subnet.wait(1), [Deposed { deposal: Deposal::OutOfTime, .. }]);
    subnet.assert_pays(&[]);
    assert_eq!(subnet.state.rulebook().reigns()[0].to_block, Some(subnet.now()));
}

#[test]
fn a_defence_that_we_fail_to_run_does_not_lapse() {
    let mut subnet = defending();
    subnet.observe(Observation::JobFailed { key: subnet.state.owed().remove(0).key, reason: "the GPU is dead".into() });
    assert_verdicts!(subnet.wait(100_000), []);
    assert_verdicts!(subnet.score("king", 0.7), [Defended { .. }, Renewed { .. }]);
}

#[test]
fn a_version_is_renewed_after_a_working_week_and_a_cancelled_renewal_waits_another() {
    let mut subnet = defending();
    assert_verdicts!(subnet.score("king", 0.7), [Defended { .. }]);
    assert_verdicts!(subnet.outage(100_000), []);
    for _ in 0..2 {
        assert_verdicts!(subnet.wait(50_399), []);
        assert_verdicts!(subnet.wait(1), [Renewed { .. }]);
        assert_eq!(subnet.state.owed().iter().filter(|owed| owed.key.0.starts_with("freeze/image")).count(), 1);
        assert_verdicts!(subnet.direct(regnal_events::gas::Order::Withdraw(regnal_events::gas::Lane::Image)), []);
    }
}

#[test]
fn another_version_restarts_the_defence_and_drops_held_results() {
    let mut subnet = defending();
    subnet.enter("a", 0.99);
    subnet.wait(14_000);
    assert_verdicts!(subnet.new_version(), [Requeued(_), DefenceOpened { version: 3, .. }]);
    assert_verdicts!(subnet.wait(14_000), []);
    assert_verdicts!(subnet.score("king", 0.7), [Defended { .. }]);
    assert_verdicts!(subnet.score("a", 0.6), [FellShort { .. }]);
}

#[test]
fn a_deregistered_king_keeps_the_bar_until_the_next_version() {
    let mut subnet = with_king(0.7);
    assert_verdicts!(subnet.deregister("king"), []);
    assert_verdicts!(subnet.enter("a", 0.705), [FellShort { .. }]);
    assert_verdicts!(subnet.new_version(), [DefenceOpened { .. }, Deposed { deposal: Deposal::Deregistered, .. }]);
}

#[test]
fn a_new_margin_applies_at_once() {
    let (mut subnet, mut rules) = (with_king(0.7), rules());
    rules.crown.margin = 0.0;
    subnet.change_rules(rules);
    assert_verdicts!(subnet.enter("tie", 0.7), [FellShort { .. }]);
    assert_verdicts!(subnet.enter("a", 0.701), [Crowned { submission, .. }] if submission.hotkey == hotkey("a"));
}

#[test]
fn a_new_formula_waits_for_the_next_version() {
    let (mut subnet, mut rules) = (with_king(0.7), rules());
    rules.image.scoring = regnal_events::gas::Scoring::Binary;
    subnet.change_rules(rules);
    assert_verdicts!(subnet.enter("a", 0.65), [FellShort { score, .. }] if (score - 0.65).abs() < 1e-9);
    subnet.new_version();
    assert_verdicts!(subnet.score("king", 0.7), [Defended { score, .. }] if (score - 0.7).abs() > 0.01);
}

//! Draws, confirmations and slots.

use regnal_events::{
    Observation, Order as AnyOrder, Rulebook, Seconds, Start,
    chain::Change,
    reax::{Order, Sight, Stock},
};

use super::track::*;

fn with_champion() -> Track {
    let mut track = Track::new();
    track.enter("king", &[55.0]);
    track.until(MONDAY).told(&["CROWNED: king"]);
    track
}

#[test]
fn a_challenger_is_confirmed_twelve_hours_after_its_first_draw_on_other_items_and_crowned_only_at_a_slot() {
    let mut track = Track::new();
    track.enter("ann", &[50.8, 51.8, 50.2, 53.0]);
    track.until(12 * HOUR).told(&["a close call", "it passes"]);
    assert_eq!(track.stage("ann"), "confirmation");
    track.until(13 * HOUR).told(&["extra confirmation", "is confirmed"]);
    assert_eq!(track.picks.iter().map(|pick| pick.avoided.len()).collect::<Vec<_>>(), [0, 1, 2, 3]);
    assert_eq!(track.picks[3].previous.map(|(draw, _)| draw), Some(3));
    assert!(track.until(MONDAY - 12).champions().is_empty());
    assert_eq!(track.until(MONDAY).champions(), ["ann"]);
    assert_eq!(track.picks.len(), 4, "one entry is crowned without a round");
}

#[test]
fn the_reference_is_the_best_of_the_champions_and_the_base() {
    let mut track = with_champion();
    track.enter("ann", &[54.0]);
    track.wait(HOUR).told(&["-1.00 ± 0.50 (z -2.00) over king/model: not better"]);
    track.commit("stocky", "strong", &[70.0]).sight = |_| Sight::Unreachable;
    track.enter("bob", &[60.0]).base = revision("strong");
    track.wait(HOUR).told(&["-10.00 ± 0.50 (z -20.00) over strong/model: not better"]);
    assert_eq!(track.state.rulebook().reigns()[0].defences, 2);
}

#[test]
fn a_playoff_separates_keeps_one_entry_of_a_holder_and_shares_a_tie() {
    let mut track = Track::new();
    track.se = 0.3;
    for (miner, name, score) in [
        ("ann", "ann", 60.0),
        ("bob", "bob", 59.6),
        ("cy", "cy", 59.3),
        ("dee", "dee", 57.0),
        ("ann.eve", "eve", 59.9),
        ("fay", "EVE/other", 59.8),
    ] {
        track.commit(miner, name, &[score]);
    }
    track.until(MONDAY - 12).picks.clear();
    let exits = [
        "eve leaves the playoff: its holder",
        "fay leaves the playoff: its holder",
        "dee leaves",
        "round 3",
        "cy leaves the playoff: it ends 0.70",
    ];
    track.until(MONDAY).told(&exits);
    assert_eq!(track.champions(), ["ann", "bob"]);
    assert_eq!(track.picks.iter().map(|pick| pick.avoided.len()).collect::<Vec<_>>(), [0, 1, 2]);

    track.enter("gus", &[60.9]);
    track.wait(HOUR).told(&["+0.90 ± 0.30 (z 3.00) over ann/model: not better"]);
}

#[test]
fn an_entry_after_the_cutoff_plays_the_next_slot_and_starts_again_against_a_new_champion() {
    let mut track = Track::new();
    track.enter("ann", &[55.0]);
    track.until(DAY).order(Order::Slot { at: at(2 * DAY), confirm_after: Some(Seconds(2 * HOUR)) });
    track.until(2 * DAY - 7 * HOUR).enter("bob", &[60.0]);
    track.until(2 * DAY - 5 * HOUR).enter("cy", &[65.0]);
    track.until(2 * DAY - 60);
    assert_eq!([track.stage("bob"), track.stage("cy")], ["confirmed", "confirmation"]);
    track.until(2 * DAY + HOUR).told(&["opens with ann, bob", "CROWNED: bob", "cy scores 65.00 on draw 7, +5.00"]);
    assert_eq!(track.until(MONDAY).champions(), ["cy"]);
}

#[test]
fn a_slot_waits_for_a_confirmation_that_was_due_an_hour_before_it_and_for_no_later_one() {
    for (lead, is_awaited) in [(13 * HOUR + 60, true), (13 * HOUR - 60, false)] {
        let mut track = Track::new();
        track.enter("ann", &[55.0]);
        track.until(MONDAY - lead).enter("bob", &[60.0]);
        track.until(MONDAY - 2 * HOUR).observe(Observation::ordered(AnyOrder::Pause, "a long queue")).unwrap();
        track.until(MONDAY + 600).observe(Observation::ordered(AnyOrder::Resume, "its end")).unwrap();
        assert_eq!(track.wait(60).champions(), [if is_awaited { "bob" } else { "ann" }]);
    }
}

#[test]
fn a_slot_follows_the_rules_of_the_second_before_it() {
    for (from, rounds) in [(MONDAY, 3), (MONDAY - 12, 1)] {
        let mut track = Track::new();
        track.enter("ann", &[60.0]);
        track.enter("bob", &[60.1]);
        let mut rules = track.state.rulebook().rules().clone();
        rules.playoff.rounds = 1;
        track
            .observe(Observation::ordered(
                AnyOrder::ChangeRules { from: Start::Time(at(from)), rules: rules.into() },
                "a test",
            ))
            .unwrap();
        assert_eq!(track.until(MONDAY + HOUR).count("of the playoff"), rounds);
    }
}

#[test]
fn our_faults_void_rounds_and_never_cost_a_player_more_than_a_new_confirmation() {
    let mut track = Track::new();
    track.enter("ann", &[60.0]);
    track.enter("bob", &[55.0]);
    track.until(MONDAY - 12).failing = Some("run/".into());
    track.until(MONDAY + 12 * HOUR).told(&[
        "round 1",
        "abandoned, because of the node's own fault",
        "round 1",
        "crowns nobody. A new confirmation is needed by ann, bob",
    ]);
    assert!(track.has_alarm("draws"));
    track.failing = None;
    track.until(THURSDAY).told(&["ann scores 60.00", "is confirmed", "CROWNED: ann"]);
    assert!(!track.has_alarm("draws"));
}

#[test]
fn a_player_that_fails_twice_while_others_run_leaves_and_a_spent_pool_ends_the_rounds() {
    let mut track = Track::new();
    for (miner, score) in [("ann", 70.0), ("bob", 60.0), ("cy", 60.2)] {
        track.enter(miner, &[score]);
    }
    track.until(MONDAY - 12).model("ann").breaks = true;
    track
        .until(MONDAY)
        .told(&["ann leaves the playoff: it could not be fetched or run", "bob (60.00), cy (60.20) are co-champions"]);

    track.enter("dee", &[80.0]);
    track.is_pool_empty = true;
    track.wait(DAY).told(&["the pool has too few items left"]);
    assert!(track.has_alarm("pool") && track.stage("dee") == "first draw");
    track.is_pool_empty = false;
    track.install();
    track.wait(HOUR).told(&["dee scores 80.00"]);
}

#[test]
fn three_failures_reject_a_model_unless_every_model_fails() {
    let mut track = Track::new();
    track.enter("ann", &[60.0]).breaks = true;
    track.model("stock").breaks = true;
    track.until(2 * DAY).told(&["ann must have another draw, because of the node's own fault"; 4]);
    track.model("stock").breaks = false;
    assert_eq!(track.wait(DAY).count("ann must have another draw, because its model"), 3);
    track.told(&["it failed in 3 of its last 6 runs"]);
}

#[test]
fn a_champion_that_fails_or_cannot_be_fetched_abandons_draws_until_it_is_rejected() {
    for (is_denied, abandoned) in [(false, 2), (true, 3)] {
        let mut track = with_champion();
        (track.model("king").breaks, track.model("king").stock) =
            (!is_denied, if is_denied { Stock::Denied } else { Stock::Held });
        track.enter("ann", &[53.0]);
        assert_eq!(track.wait(3 * HOUR).count("abandoned, because a champion"), abandoned);
        track.told(&["The entry of king is rejected", "ann scores 53.00"]);
        assert_eq!(track.picks.last().unwrap().previous.unwrap().0, 2, "an abandoned draw charges no uses");
    }
}

#[test]
fn a_failing_base_or_a_job_that_we_keep_failing_holds_up_nobody_else() {
    let mut track = Track::new();
    track.commit("stocky", "brittle", &[50.0]).sight = |_| Sight::Unreachable;
    track.model("brittle").breaks = true;
    track.enter("ann", &[60.0]).base = revision("brittle");
    track.enter("bob", &[60.0]).base = revision("absent");
    track.enter("cy", &[60.0]);
    track.enter("dee", &[55.0]);
    track.failing = Some(key("cy").to_string() + "@");
    track.until(MONDAY).told(&["ann must have another draw, because its base", "CROWNED: dee"]);
    assert_eq!(
        ["ann", "bob", "stocky"].map(|miner| track.stage(miner)),
        ["first draw", "waiting for base", "waiting for repo"]
    );
    track.failing = None;
    assert_eq!(track.until(THURSDAY).champions(), ["cy"]);
}

#[test]
fn draws_against_another_set_of_champions_are_not_pooled() {
    let mut track = with_champion();
    track.enter("ann", &[60.0]);
    track.wait(HOUR).change(vec![Change::Deregistered(key("king"))]);
    track.wait(13 * HOUR).told(&["+5.00", "+10.00 ± 0.50 (z 20.00) over stock/model: it passes"]);
    track.wait(12 * HOUR).told(&["is confirmed"]);
}

#[test]
fn confirmations_go_first_and_then_those_whose_immunity_ends_soonest() {
    let mut track = Track::new();
    let mut rules = track.state.rulebook().rules().clone();
    (rules.draw.challengers, rules.draw.seconds_a_model) = (1, Seconds(4 * HOUR));
    track
        .observe(Observation::ordered(
            AnyOrder::ChangeRules { from: Start::Time(at(0)), rules: rules.into() },
            "a test",
        ))
        .unwrap();
    track.commit("old", "old#0", &[0.0]).sight = |_| Sight::Unreachable;
    track.enter("first", &[60.0]);
    track.wait(HOUR).enter("young", &[40.0]);
    track.wait(HOUR).enter("younger", &[40.0]);
    track.commit("old", "old#1", &[40.0]);
    track.wait(2 * DAY).told(&[
        "called, for first",
        "called, for old",
        "called, for first",
        "called, for young",
        "called, for younger",
    ]);
}

#[test]
fn a_hub_that_refuses_us_every_model_rejects_nobody() {
    let mut track = with_champion();
    track.enter("ann", &[53.0]);
    track.models.values_mut().for_each(|model| model.stock = Stock::Denied);
    assert_eq!(track.wait(DAY).count("is rejected"), 0);
    assert_eq!(track.champions(), ["king"]);
}

#[test]
fn a_slot_still_waits_for_a_confirmation_that_our_faults_have_held_up() {
    let mut track = Track::new();
    track.enter("ann", &[55.0]);
    track.until(MONDAY - 14 * HOUR).enter("bob", &[60.0]);
    track.wait(HOUR).failing = Some(key("bob").to_string() + "@");
    track.until(MONDAY + 2 * HOUR).failing = None;
    assert_eq!(track.wait(3 * HOUR).champions(), ["bob"]);
}

#[test]
fn a_shorter_wait_for_an_extra_slot_does_not_serve_the_slot_before_it() {
    let mut track = Track::new();
    track.order(Order::Slot { at: at(MONDAY + 3 * HOUR), confirm_after: Some(Seconds(HOUR)) });
    track.until(MONDAY - 8 * HOUR).enter("ann", &[60.0]);
    assert!(track.until(MONDAY + HOUR).champions().is_empty());
    assert_eq!(track.until(MONDAY + 3 * HOUR).champions(), ["ann"]);
}

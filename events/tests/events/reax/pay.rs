//! Places, approvals and keep-alives. With no inference miner, only the caps bound a keep-alive.

use regnal_events::{
    Observation, Order as AnyOrder, Rulebook, Start,
    chain::Change,
    reax::{Approval, Award, Order, Sight},
};

use super::track::*;

#[test]
fn titles_are_paid_by_age_with_approval_and_nobody_moves_up() {
    let mut track = Track::new();
    for (index, miner) in ["a", "b", "c"].into_iter().enumerate() {
        track.enter(miner, &[55.0 + 5.0 * index as f64]);
        track.until([MONDAY, THURSDAY, MONDAY + 7 * DAY][index]).approve(miner);
    }
    track.pays(&[("c", 0.225), ("b", 0.051), ("a", 0.024)]);
    track.change(vec![Change::Deregistered(key("b"))]);
    track.pays(&[("c", 0.225), ("a", 0.024)]);

    track.enter("d", &[80.0]);
    track.until(THURSDAY + 7 * DAY).told(&["CROWNED: d", "a loses its place"]);
    assert!(track.has_alarm("award"));
    track.pays(&[("d", 0.075), ("c", 0.75 * 0.225)]);
    track.wait(48 * HOUR).pays(&[("d", 0.075), ("c", 0.17 * 0.225)]);
    track.wait(24 * HOUR).pays(&[("c", 0.051)]);
    track.approve("d");
    track.pays(&[("d", 0.225), ("c", 0.051)]);

    let mut rules = track.state.rulebook().rules().clone();
    rules.emission.generalist.paused = true;
    track
        .observe(Observation::ordered(
            AnyOrder::ChangeRules { from: Start::Time(track.state.chain().time()), rules: rules.into() },
            "a test",
        ))
        .unwrap();
    track.pays(&[("d", 0.0375), ("c", 0.0375)]);
}

#[test]
fn an_approval_must_be_the_owners_and_later_than_a_flag() {
    let mut track = Track::new();
    track.enter("ann", &[60.0]).public_lead = 2.0;
    let forged = Award {
        approved_at: at(0),
        expires_at: None,
        hotkey: "a".into(),
        submission_id: "b".into(),
        track_id: "c".into(),
    };
    let forged: Vec<Approval> = vec![forged.sign(&[6; 32])];
    assert!(track.observe(Observation::ordered(AnyOrder::Rulebook(Order::Approvals(forged)), "a test")).is_err());
    track.approve("ann");
    track.until(MONDAY + 3 * DAY).told(&["It gains 2.00 more on public items", "CROWNED"]).pays(&[]);
    track.approve("ann");
    track.pays(&[("ann", 0.225)]);
}

#[test]
fn a_keep_alive_lasts_from_the_commitment_to_the_decision() {
    let mut track = Track::new();
    track.enter("ann", &[60.0, 40.0]);
    track.pays(&[("ann", 0.015)]);
    track.wait(HOUR).enter("bob", &[60.0]).sight = |_| Sight::Unreachable;
    track.wait(HOUR).pays(&[("ann", 0.06), ("bob", 0.015)]);
    track.until(24 * HOUR).told(&["not better"]).pays(&[("bob", 0.015)]);
    track.until(26 * HOUR).pays(&[]);

    // A hotkey has one window in 72 hours for a model that cannot be checked.
    for (hours, name, has_window) in [(70, "bob#2", false), (74, "bob#3", true)] {
        track.until(hours * HOUR).commit("bob", name, &[60.0]).sight = |_| Sight::Unreachable;
        track.pays(&[("bob", 0.015)]);
        assert_eq!(track.wait(60).state.payout().shares.len(), usize::from(has_window));
    }
}

#[test]
fn sixteen_unverified_entries_are_kept_alive_with_each_coldkeys_first_before_any_second() {
    let mut track = Track::new();
    let miners: Vec<_> = ["twice.a".into(), "twice.b".into()]
        .into_iter()
        .chain((0..16).map(|number| format!("m{number}")))
        .collect::<Vec<String>>();
    miners.iter().for_each(|miner| track.enter(miner, &[60.0]).sight = |_| Sight::Unreachable);
    assert_eq!(track.state.payout().shares.len(), 18, "those that have not been looked at do not count");
    let paid = track.wait(60).state.payout().shares;
    assert!(paid.len() == 16 && !paid.contains_key(&key("b")) && !paid.contains_key(&key("m15")));
}

#[test]
fn commitments_that_are_no_model_cost_their_coldkey_its_windows() {
    let mut track = Track::new();
    track.enter("cold.a", &[0.0]).sight = |_| Sight::NoRevision;
    track.wait(60).enter("cold.b", &[0.0]).sight = |_| Sight::Unreachable;
    track.wait(60).pays(&[]);
    track.enter("cold.c", &[0.0]).weights = "stock".into();
    track.pays(&[("c", 0.015)]);
    track.wait(60).enter("cold.d", &[60.0]);
    track.pays(&[]);
    track.wait(HOUR).pays(&[("d", 0.075)]);
}

#[test]
fn an_entry_about_to_lose_its_immunity_brings_the_weights_forward() {
    for (age, is_urgent) in [(5000, false), (5800, true)] {
        let mut track = Track::new();
        track.commit("ann", "ann#0", &[40.0]);
        track.until(12 * age).commit("ann", "ann#1", &[60.0]);
        assert_eq!(track.state.sending().chosen.iter().any(|weight| weight.hotkey == key("ann")), is_urgent);
    }
}

#[test]
fn seated_champions_are_checked_challenged_and_paid_until_their_time() {
    let mut track = Track::new();
    ["old", "a", "b"].into_iter().for_each(|miner| _ = track.enter(miner, &[60.0]));
    track.change(Vec::new());
    let seat = |miners: &[&str], until| Order::Seat {
        members: miners.iter().map(|miner| (key(miner), revision(miner))).collect(),
        until,
    };
    track.order(seat(&["old"], Some(at(DAY))));
    track.order(seat(&["a", "b"], None));
    ["old", "a", "b"].into_iter().for_each(|miner| track.approve(miner));
    track.pays(&[("a", 0.1125), ("b", 0.1125), ("old", 0.051)]);
    track.enter("ann", &[59.0]);
    track.until(DAY).told(&["-1.00"]).pays(&[("a", 0.1125), ("b", 0.1125)]);
}

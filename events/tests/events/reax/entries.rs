//! Limits, copies, reviews, prunes and private entries.

use regnal_events::{
    Need, Rulebook,
    chain::Change,
    reax::{Order, Sight, Stock},
};

use super::track::*;

#[test]
fn a_coldkey_has_two_open_entries_and_four_new_ones_a_week() {
    let mut track = Track::new();
    ["cold.a", "cold.b", "cold.c"].into_iter().for_each(|miner| _ = track.enter(miner, &[40.0]));
    track.wait(2 * HOUR).told(&["c is refused: its coldkey already has 2 open", "not better"]);
    ["cold.c", "cold.d"].into_iter().for_each(|miner| _ = track.enter(miner, &[40.0]));
    track.wait(2 * HOUR).enter("cold.e", &[40.0]);
    track
        .told(&["c enters", "d enters", "e is refused: its coldkey has made 4"])
        .wait(7 * DAY)
        .enter("cold.e", &[40.0]);
    track.told(&["e enters"]);
}

#[test]
fn rewriting_the_inference_field_keeps_an_entry_and_any_other_change_withdraws_it() {
    let mut track = Track::new();
    track.enter("ann", &[60.0]);
    let commit = |fields: &[&str]| {
        vec![Change::Committed {
            hotkey: key("ann"),
            fields: fields.iter().map(|field| field.as_bytes().into()).collect(),
        }]
    };
    let (entry, serving) = (revision("ann").commitment(), "reax-s1/1:s1-pro:c931b9d0b7a89a6a");
    track.wait(HOUR).change(commit(&[serving, &entry]));
    assert_eq!((track.stage("ann").as_str(), track.count("enters")), ("confirmation", 1));
    track.change(commit(&[&entry, "hello"]));
    track.told(&["ann is withdrawn"]).pays(&[]);
}

#[test]
fn the_earliest_commitment_owns_its_weights_even_after_a_copy_is_crowned() {
    let mut track = Track::new();
    track.enter("ann", &[60.0]).sight = |_| Sight::NoAccess;
    track.enter("thief", &[60.0]).weights = "ann".into();
    track.enter("lazy", &[60.0]).weights = "stock".into();
    track.until(MONDAY).told(&["lazy is refused: its weights are those of its declared base", "CROWNED: thief"]);
    track.model("ann").sight = Sight::Public;
    track.wait(2 * HOUR).told(&["thief is refused as a copy of what ann", "ann scores"]);
    assert!(track.state.rulebook().reigns()[0].voided);

    track.commit("ann", "ann#2", &[40.0]);
    track.enter("late", &[60.0]).weights = "ann".into();
    track.commit("ann.again", "again", &[60.0]).weights = "ann".into();
    track.wait(2 * HOUR).told(&[
        "late is refused as a copy of what ann",
        "The model of again passes the checks",
        "again scores 60.00",
    ]);
}

#[test]
fn a_derived_entry_must_beat_its_parent_in_score_and_in_competence() {
    type Kinship = fn(&mut Model);
    let kinships: [Kinship; 3] = [
        |model| model.lineage = "ann".into(),
        |model| model.voice = "ann".into(),
        |model| model.base = revision("ann"),
    ];
    for (kinship, competence) in kinships.into_iter().flat_map(|kinship| [(kinship, 60.9), (kinship, 61.0)]) {
        let mut track = Track::new();
        track.enter("ann", &[60.0]);
        let child = track.until(MONDAY).enter("child", &[63.0]);
        child.competence = Some(competence);
        kinship(child);
        track.wait(HOUR).told(&[if competence < 61.0 { "it misses the copy margin over ann" } else { "it passes" }]);
    }
}

#[test]
fn a_parent_that_lost_still_runs_and_one_that_is_gone_calls_for_a_review() {
    let mut track = Track::new();
    track.enter("ann", &[50.0, 59.5]);
    track.wait(HOUR).enter("child", &[60.0]).lineage = "ann".into();
    track.wait(HOUR).told(&["It is derived from ann", "it misses the copy margin over ann"]);
    track.model("ann").stock = Stock::Denied;
    track.enter("grandchild", &[70.0]).base = revision("child");
    track.until(MONDAY + HOUR).told(&["It is derived from ann, child", "it is held for review", "it passes"]);
    assert!(track.has_alarm("review") && track.stage("grandchild") == "held for review");
    track.order(Order::Review { hotkey: key("grandchild"), is_released: true });
    assert_eq!(track.until(THURSDAY).champions(), ["grandchild"]);
}

#[test]
fn a_suspicious_entry_is_drawn_and_never_confirmed() {
    let mut track = Track::new();
    track.enter("ann", &[60.0]).suspicions = vec!["its units have changed places".into()];
    assert_eq!(track.until(THURSDAY).count("ann scores"), 1);
    track.order(Order::Review { hotkey: key("ann"), is_released: false });
    track.told(&["rejected on review"]);
}

#[test]
fn a_pruned_entry_keeps_its_first_draw_for_72_hours() {
    for (is_pruned, hours, miner, is_carried) in
        [(true, 71, "ann.new", true), (true, 73, "ann.new", false), (false, 1, "ann.new", false)]
    {
        let mut track = Track::new();
        track.enter("ann", &[60.0]);
        let hotkey = key("ann");
        track.wait(HOUR).change(vec![if is_pruned {
            Change::Deregistered(hotkey)
        } else {
            Change::Committed { hotkey, fields: Vec::new() }
        }]);
        track.wait(hours * HOUR).enter(miner, &[60.0]).weights = "ann".into();
        track.wait(60).told(&[if is_carried {
            "is confirmed"
        } else {
            "new scores 60.00 on draw 2, +10.00 ± 0.50 (z 20.00) over stock/model: it passes"
        }]);
    }
}

#[test]
fn a_private_champion_is_paid_once_it_is_revealed_and_for_as_long_as_it_stays_so() {
    let mut track = Track::new();
    track.enter("ann", &[60.0]).sight = Sight::Gated;
    track.until(MONDAY).approve("ann");
    track.pays(&[("ann", 0.075)]);
    // Another revision's files are no reveal.
    track.model("ann").sight = |_| Sight::Public(Default::default());
    track.wait(20 * HOUR).pays(&[("ann", 0.075)]);
    track.model("ann").sight = Sight::Public;
    track.wait(HOUR).told(&["is revealed"]).pays(&[("ann", 0.225)]);

    track.model("ann").sight = Sight::Gated;
    track.wait(20 * HOUR).told(&["must be revealed again"]).pays(&[("ann", 0.075)]);
    track.wait(6 * HOUR).told(&["was not revealed in time", "ann is void"]).pays(&[]);
    assert_eq!(track.state.rulebook().need(track.state.chain(), &revision("ann").key()), Need::None);
}

#[test]
fn a_private_loser_must_reveal_too_or_its_coldkey_is_banned_for_two_slots_but_never_by_our_fault() {
    let mut track = Track::new();
    track.enter("ann", &[70.0]);
    track.enter("cold.bob", &[60.0]).sight = Sight::Gated;
    track.until(MONDAY).failing = Some("look/".into());
    assert_eq!(track.wait(2 * DAY).count("not revealed"), 0);
    track.failing = None;
    track.wait(7 * HOUR).told(&["bob was not revealed in time"]);
    for (miner, sight, is_refused) in [("cold.a", Sight::Gated as fn(_) -> _, true), ("cold.b", Sight::Public, false)] {
        track.enter(miner, &[40.0]).sight = sight;
        track.until(MONDAY + 7 * DAY - HOUR).told(&[if is_refused {
            "may not submit privately just now"
        } else {
            "b scores"
        }]);
    }
    track.until(MONDAY + 7 * DAY).enter("cold.c", &[40.0]).sight = Sight::Gated;
    track.wait(HOUR).told(&["c scores"]);
}

#[test]
fn access_after_the_cutoff_plays_the_next_slot_unless_we_were_late_to_look() {
    for is_our_fault in [true, false] {
        let mut track = Track::new();
        track.order(Order::Slot { at: at(2 * DAY), confirm_after: Some(regnal_events::Seconds(60)) });
        let mut rules = track.state.rulebook().rules().clone();
        (rules.stages.confirm_after_seconds, rules.schedule.parked_for) =
            (regnal_events::Seconds(60), regnal_events::Blocks(5));
        let order = regnal_events::Order::ChangeRules { from: regnal_events::Start::Time(at(0)), rules: rules.into() };
        track.observe(regnal_events::Observation::ordered(order, "a test")).unwrap();
        track.until(2 * DAY - 8 * HOUR).enter("ann", &[60.0]).sight = |_| Sight::NoAccess;
        track.failing = is_our_fault.then(|| "look/".into());
        track.until(2 * DAY - 5 * HOUR).model("ann").sight = Sight::Gated;
        track.failing = None;
        assert_eq!(track.until(2 * DAY).champions().len(), usize::from(is_our_fault));
    }
}

#[test]
fn a_public_champion_that_is_gated_later_loses_its_pay_and_then_its_title() {
    let mut track = Track::new();
    track.enter("ann", &[60.0]);
    track.until(MONDAY).approve("ann");
    track.wait(DAY).pays(&[("ann", 0.225)]);
    track.model("ann").sight = Sight::Gated;
    track.wait(2 * DAY).told(&["must be revealed again", "ann is void"]).pays(&[]);
}

#[test]
fn a_seated_champion_is_older_than_any_entry_and_nothing_is_drawn_without_it() {
    let mut track = Track::new();
    track.enter("thief", &[60.0]).weights = "king".into();
    track.enter("king", &[60.0]).sight = |_| Sight::NoAccess;
    track.wait(HOUR).order(Order::Seat { members: vec![(key("king"), revision("king"))], until: None });
    track.told(&["thief scores"]).enter("ann", &[55.0]);
    assert_eq!(track.until(THURSDAY).count("scores"), 0);
    assert!(track.has_alarm("champion"));
    track.model("king").sight = Sight::Public;
    track.wait(7 * HOUR).told(&["thief is refused as a copy of what king", "over king/model: not better"]);
    assert_eq!(track.champions(), ["king"]);
}

#[test]
fn a_base_that_is_an_entry_under_another_name_is_a_parent() {
    let mut track = Track::new();
    track.enter("ann", &[60.0]);
    let mirror = track.commit("stocky", "mirror", &[60.0]);
    (mirror.weights, mirror.sight) = ("ann".into(), |_| Sight::Unreachable);
    track.wait(HOUR).enter("child", &[70.0]).base = revision("mirror");
    track.wait(HOUR).told(&["It is derived from ann"]);
}

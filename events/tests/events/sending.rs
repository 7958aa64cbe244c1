//! A row's way to the chain.

use regnal_events::{
    Blocks, Decision, Event, Observation, Role, Uid,
    chain::Change,
    jobs::Job,
    sending::{Loss, Obstacle, Postponement, Route, Transaction},
};

use crate::subnet::Subnet;

const TIMELOCK: Route = Route::Timelock { epochs: 1 };

fn burn_applied() -> Change {
    Change::WeightsApplied(vec![(Uid(0), 65535)])
}

fn included(transaction: &Transaction, failure: Option<&str>) -> Change {
    Change::Included { hash: transaction.hash(), failure: failure.map(Into::into) }
}

fn losses(subnet: &Subnet) -> Vec<Loss> {
    let loss = |event: &_| if let Event::Decided(Decision::Lost(loss)) = event { Some(loss.clone()) } else { None };
    subnet.log.iter().filter_map(loss).collect()
}

fn may_sign(subnet: &Subnet) -> bool {
    subnet.jobs().any(|job| matches!(job, Job::Sign { .. }))
}

#[test]
fn no_second_transaction_is_signed_until_a_final_block_shows_the_first_to_have_expired() {
    let mut subnet = Subnet::new();
    subnet.wait(340);
    let first = subnet.sign(Route::Direct);
    assert_eq!(subnet.jobs().collect::<Vec<_>>(), [Job::Send(first.clone())]);
    subnet.observe(Observation::Sent(first.hash()));
    subnet.outage(32);
    assert_eq!(subnet.now(), first.last_block);
    assert!(subnet.state.sending().intended.is_some() && !may_sign(&subnet), "a newer row is chosen, and must wait");
    let twin = Observation::Signed { chosen_at: subnet.now(), transaction: first.clone() };
    assert_eq!(subnet.try_observe(twin).unwrap_err().0, "another transaction is live");

    subnet.wait(1);
    assert_eq!((losses(&subnet), may_sign(&subnet)), (vec![Loss::Expired], true));
}

#[test]
fn two_rows_of_one_block_are_two_jobs() {
    let mut subnet = Subnet::new();
    subnet.enter("king", 0.7);
    let keys = [true, false].map(|burn| {
        subnet.order(regnal_events::Order::Burn(burn));
        subnet.state.owed().remove(0).key
    });
    assert_ne!(keys[0], keys[1]);
}

#[test]
fn someone_elses_transaction_with_the_hotkey_settles_nothing() {
    let mut subnet = Subnet::new();
    let ours = subnet.sign(Route::Direct);
    subnet.block(vec![included(&Transaction { bytes: vec![1], ..ours }, None), burn_applied()]);
    assert!(subnet.state.sending().live.is_some());
}

#[test]
fn a_refused_row_is_signed_three_times_and_then_waits_for_the_next() {
    let mut subnet = Subnet::new();
    for _ in 0..3 {
        let transaction = subnet.sign(Route::Direct);
        subnet.block(vec![included(&transaction, Some("DuplicateUids"))]);
    }
    assert!(!may_sign(&subnet));
    assert!(subnet.state.alarms()[0].text.contains("DuplicateUids"));
    subnet.wait(360);
    let transaction = subnet.sign(Route::Direct);
    subnet.block(vec![included(&transaction, None), burn_applied()]);
    assert_eq!(subnet.state.alarms(), []);
}

#[test]
fn a_commit_is_applied_in_its_epoch_or_lost_and_sent_again() {
    for is_revealed in [true, false] {
        let mut subnet = Subnet::new();
        let mut rules = crate::subnet::rules();
        rules.schedule.weights_every = Blocks(5000);
        subnet.change_rules(rules);
        let transaction = subnet.sign(TIMELOCK);
        subnet.block(vec![included(&transaction, None)]);
        assert_eq!(subnet.state.sending().committed.len(), 1);
        subnet.wait(716);
        subnet.block(is_revealed.then(burn_applied).into_iter().collect());
        assert_eq!((subnet.now().0, losses(&subnet)), (719, vec![]));
        subnet.wait(1);
        assert_eq!(losses(&subnet), Vec::from_iter((!is_revealed).then_some(Loss::NotRevealed)));
        assert_eq!((may_sign(&subnet), subnet.state.alarms().len()), (!is_revealed, usize::from(!is_revealed)));
    }
}

#[test]
fn only_an_obstacle_that_needs_a_person_is_an_alarm() {
    for (obstacle, alarms) in [(Obstacle::RateLimit, 0), (Obstacle::NoPermit, 1)] {
        let mut subnet = Subnet::new();
        let (chosen_at, until) = (subnet.now(), subnet.now() + Blocks(100));
        subnet.observe(Observation::Postponed { chosen_at, postponement: Postponement { until, obstacle } });
        assert_eq!((subnet.state.owed()[0].from, subnet.state.alarms().len()), (until, alarms));
    }
}

#[test]
fn an_anchor_waits_for_weights_and_its_loss_is_no_alarm() {
    let mut subnet = Subnet::new();
    subnet.observe(Observation::Configured(Role {
        validator: Some(crate::subnet::hotkey("owner")),
        shadow: false,
        anchors: true,
    }));
    let weights = subnet.sign(Route::Direct);
    assert!(subnet.try_observe(Observation::Committing(weights.clone())).is_err());
    subnet.block(vec![included(&weights, None), burn_applied()]);
    assert_eq!(subnet.jobs().collect::<Vec<_>>(), [Job::Anchor]);
    subnet.observe(Observation::Committing(Transaction { bytes: vec![1], ..weights }));
    subnet.wait(40);
    assert_eq!(
        (losses(&subnet), subnet.state.alarms(), subnet.state.owed()[0].from.0),
        (vec![Loss::Expired], vec![], 1802)
    );
}

#[test]
fn a_shadow_or_a_dissolved_subnet_owes_the_chain_nothing() {
    let mut shadow = Subnet::new();
    shadow.observe(Observation::Configured(Role { shadow: true, ..Role::default() }));
    let mut dissolved = Subnet::new();
    dissolved.block(vec![Change::Dissolved]);
    for subnet in [shadow, dissolved] {
        assert!(!subnet.state.sending().chosen.is_empty() && subnet.jobs().next().is_none());
    }
}

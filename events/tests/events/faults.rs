//! Our faults cost no miner anything, and weights go out whatever happens.

use regnal_events::{
    Blocks, Decision, DeviceKind, Event, Observation, Uid,
    chain::Change,
    gas::{Fact, Outcome, Tally, Verdict::*},
    jobs::Job,
    weights::{NoWeights, on_chain},
};

use crate::subnet::{SAMPLES, Subnet, assert_verdicts, hotkey, measured, profile};

fn row(subnet: &Subnet) -> Option<Vec<(Uid, u16)>> {
    subnet.jobs().find_map(|job| if let Job::Sign { row, .. } = job { Some(on_chain(&row)) } else { None })
}

#[test]
fn running_out_of_time_or_memory_is_the_miners_fault_only_on_the_reference_hardware() {
    for outcome in [Outcome::OutOfTime, Outcome::OutOfMemory] {
        let mut subnet = Subnet::new();
        subnet.qualify("a", "m");
        assert!(subnet.try_run("a", profile(DeviceKind::Cpu, 0), outcome.clone()).is_err());
        assert!(subnet.try_run("a", profile(DeviceKind::Cuda, 24), outcome.clone()).is_err());
        assert_verdicts!(subnet.run("a", outcome), [RunFailed { .. }]);
    }
}

#[test]
fn an_unsound_run_is_not_accepted() {
    let changes: [fn(&mut Tally); 4] = [
        |tally| (tally.predicted[0], tally.skipped) = (SAMPLES - 11, 11),
        |tally| (tally.predicted[0], tally.unreached) = (SAMPLES - 1, 1),
        |tally| tally.predicted[0] -= 1,
        |tally| tally.brier = f64::NAN,
    ];
    let mut subnet = Subnet::new();
    subnet.qualify("a", "m");
    for change in changes {
        assert!(subnet.try_run("a", profile(DeviceKind::Cuda, 80), measured(0.9, change)).is_err());
    }
    assert_verdicts!(
        subnet.run("a", measured(0.9, |tally| (tally.predicted[0], tally.skipped) = (SAMPLES - 10, 10))),
        [Scored { .. }, Crowned { .. }]
    );
}

#[test]
fn a_versions_scores_come_from_one_kind_of_device() {
    let mut subnet = Subnet::new();
    subnet.enter("king", 0.7);
    subnet.qualify("a", "m");
    assert!(subnet.try_run("a", profile(DeviceKind::Cpu, 0), measured(0.9, |_| {})).is_err());
    subnet.new_version();
    assert!(subnet.try_run("a", profile(DeviceKind::Cpu, 0), measured(0.9, |_| {})).is_ok());
}

#[test]
fn a_result_from_an_old_version_changes_nothing() {
    let mut subnet = Subnet::new();
    subnet.qualify("a", "m");
    let run = subnet.run_job("a").unwrap().id;
    subnet.new_version();
    let (before, outcome) = (subnet.state.clone(), measured(0.9, |_| {}));
    assert!(
        subnet
            .try_observe(Observation::Reported(Fact::Ran { run, profile: profile(DeviceKind::Cuda, 80), outcome }))
            .is_err()
    );
    assert_eq!(subnet.state, before);
}

#[test]
fn a_job_that_keeps_failing_is_parked_and_can_still_win() {
    let mut subnet = Subnet::new();
    subnet.qualify("a", "m");
    let owed = |subnet: &Subnet| subnet.state.owed().remove(0);
    for (is_parked, pause) in [(false, 5), (false, 5), (true, 1800)] {
        subnet.observe(Observation::JobFailed { key: owed(&subnet).key, reason: "the disk is full".into() });
        assert_eq!((owed(&subnet).is_parked(), owed(&subnet).from), (is_parked, subnet.now() + Blocks(pause)));
    }
    subnet.observe(Observation::Resumed { head: subnet.now() });
    assert!(owed(&subnet).from <= subnet.now());
    assert_verdicts!(subnet.score("a", 0.5), [Crowned { .. }]);
}

#[test]
fn with_no_king_a_burn_row_is_sent() {
    assert_eq!(row(&Subnet::new()), Some(vec![(Uid(0), 65535)]));
}

#[test]
fn a_uid_that_changes_hands_before_the_send_is_not_paid() {
    let mut subnet = Subnet::new();
    subnet.enter("king", 0.7);
    subnet.wait(360);
    assert_eq!(row(&subnet), Some(vec![(Uid(0), 65535), (Uid(1), 43690)]));
    subnet.block(vec![
        Change::Deregistered(hotkey("king")),
        Change::Registered { hotkey: hotkey("newcomer"), uid: Uid(1) },
    ]);
    assert_eq!(row(&subnet), Some(vec![(Uid(0), 65535)]));
}

#[test]
fn nothing_is_sent_until_the_chain_is_caught_up() {
    let mut subnet = Subnet::new();
    subnet.observe(Observation::Resumed { head: subnet.now() + Blocks(1000) });
    subnet.wait(999);
    assert_eq!(row(&subnet), None);
    subnet.wait(1);
    assert!(row(&subnet).is_some());
}

#[test]
fn without_a_burn_uid_no_weights_are_set() {
    let mut subnet = Subnet::new();
    subnet.deregister("owner");
    assert_eq!(subnet.log.last(), Some(&Event::Decided(Decision::WeightsWithheld(NoWeights::NoBurnUid))));
    assert_eq!(row(&subnet), None);
}

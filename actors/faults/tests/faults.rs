use regnal_faults::{Bug, Checker, play, play_all};

#[test]
fn a_few_hundred_seeds_pass_and_are_not_dull() {
    let (totals, failure) = play_all(0, 300, || {});
    assert_eq!(failure, None);
    let figures = [totals.crashes, totals.failed_jobs, totals.lost_transactions, totals.crownings];
    assert!(figures.iter().all(|figure| *figure > totals.seeds), "{totals:?}");
}

#[test]
fn a_seed_gives_the_same_history_every_time() {
    let [first, again, other] = [7, 7, 8].map(|seed| play(seed, None, true).trace);
    assert!(first == again && first != other && first.len() > 20);
}

#[test]
fn each_checker_fails_on_a_bug_planted_for_it() {
    for (bug, checker) in [
        (Bug::UnloggedOrder, Checker::ReplayEqualsLive),
        (Bug::EarlyAcknowledgement, Checker::NothingIsLost),
        (Bug::InventedDecision, Checker::AuditPasses),
        (Bug::BlamesMiner, Checker::OurFaultCostsNoMiner),
        (Bug::WrongRow, Checker::WeightsAreValid),
        (Bug::SendsUnlogged, Checker::OneTransaction),
        (Bug::ForgetsJob, Checker::QueueDrains),
        (Bug::SkipsBlock, Checker::SameCrown),
    ] {
        let is_caught =
            |seed| play(seed, Some(bug), false).violations.iter().any(|violation| violation.checker == checker);
        assert!((0..60).any(is_caught), "{checker:?} does not notice {bug:?}");
    }
}

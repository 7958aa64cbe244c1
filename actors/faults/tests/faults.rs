#[path = "../../../events/tests/events/golden.rs"]
mod golden;

use regnal_events::{Rulebook, codec, reax::Reax, witness::Witness};
use regnal_faults::{Bug, Checker, Player, play_all, player};

fn players() -> [(&'static str, Player); 3] {
    ["gas", "reax", "witness"].map(|rules| (rules, player(rules).unwrap()))
}

#[test]
fn a_few_hundred_seeds_pass_and_are_not_dull() {
    for (rules, play) in players() {
        let (totals, failure) = play_all(play, 0, 300, || {});
        assert_eq!(failure, None, "{rules}");
        let figures = [totals.crashes, totals.failed_jobs, totals.lost_transactions, totals.crownings];
        assert!(figures.iter().all(|figure| *figure > totals.seeds), "{rules}: {totals:?}");
    }
}

#[test]
fn a_seed_gives_the_same_history_every_time() {
    for (_, play) in players() {
        let [first, again, other] = [7, 7, 8].map(|seed| play(seed, None, true).trace);
        assert!(first == again && first != other && first.len() > 20);
    }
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
        // Only under GAS is the crown the same whenever the work is done, so elsewhere there is no one crown to compare with.
        for (rules, play) in players().into_iter().filter(|(rules, _)| *rules == "gas" || checker != Checker::SameCrown)
        {
            let is_caught =
                |seed| play(seed, Some(bug), false).violations.iter().any(|violation| violation.checker == checker);
            assert!((0..60).any(is_caught), "{checker:?} does not notice {bug:?} under {rules}");
        }
    }
}

fn check_stored_events<R: Rulebook>() {
    golden::check::<R>(&format!("{}/tests/{}.tsv", env!("CARGO_MANIFEST_DIR"), R::NAME), || {
        let logs = (0..600).flat_map(|seed| player(R::NAME).unwrap()(seed, None, true).log);
        logs.map(|bytes| codec::decode(&bytes).unwrap()).collect()
    });
}

#[test]
fn stored_events_keep_their_bytes_and_their_meaning() {
    check_stored_events::<Reax>();
    check_stored_events::<Witness>();
}

//! A validator who writes a false history is caught.

use regnal_events::{
    Decision, DeviceKind, Digest, Event, Observation,
    audit::{Auditor, Finding},
    codec::encode,
    gas::{Fact, Gas, Outcome, Output, Outputs, Row, Verdict},
};

use crate::subnet::{SAMPLES, Subnet, profile, window};

pub fn findings(log: &[Event<Gas>]) -> Vec<Finding> {
    findings_with(log, &[])
}

fn findings_with(log: &[Event<Gas>], evidence: &[u8]) -> Vec<Finding> {
    let mut auditor = Auditor::new(log[0].clone()).unwrap();
    for event in &log[1..] {
        let commits = event.fact().and_then(<Gas as regnal_events::Rulebook>::evidence) == Some(Digest::of(evidence));
        auditor.check(event, commits.then_some(evidence));
    }
    auditor.finish().1
}

#[test]
fn each_false_or_missing_decision_is_pinpointed() {
    let mut subnet = Subnet::new();
    for (miner, score) in [("a", 0.7), ("b", 0.705), ("c", 0.8)] {
        subnet.enter(miner, score);
    }
    subnet.wait(400);
    assert_eq!(findings(&subnet.log), []);

    let mut forged = 0;
    for (index, event) in subnet.log.iter().enumerate() {
        let Event::Decided(decision) = event else { continue };
        let mut withheld = subnet.log.clone();
        withheld.remove(index);
        assert_eq!(findings(&withheld)[0].event, Some(index as u64), "{decision:?}");

        let mut log = subnet.log.clone();
        match &mut log[index] {
            Event::Decided(Decision::Ruled(Verdict::Scored { score, .. })) => *score += 1e-6,
            Event::Decided(Decision::WeightsChosen(row)) => row[0].value -= 1,
            Event::Decided(Decision::Ruled(verdict)) => match *verdict {
                Verdict::FellShort { submission, score, bar } => {
                    *verdict = Verdict::Crowned { submission, lane: window(1).lane, score, bar: Some(bar) }
                }
                _ => continue,
            },
            _ => continue,
        }
        assert_eq!(findings(&log)[0].event, Some(index as u64), "{decision:?}");
        forged += 1;
    }
    assert_eq!(forged, 6);
}

#[test]
fn skipping_the_block_of_a_deadline_is_found() {
    let mut subnet = Subnet::new();
    subnet.wait(400);
    let length = subnet.log.len();
    subnet.log.drain(length - 3..length - 1);
    assert!(findings(&subnet.log)[0].problem.contains("block 361"));
}

#[test]
fn a_measurement_must_follow_from_its_evidence() {
    let row = |index: u32| Row {
        dataset: (index / SAMPLES) as usize,
        sample: Digest::default(),
        output: Output::Logits(vec![0.3, index as f32 / 300.0, 0.0]),
    };
    let outputs = Outputs { salt: Digest::default(), rows: (0..2 * SAMPLES).map(row).collect() };
    for (flattery, expected) in [(0.0, 0), (1.0, 1)] {
        let (mut subnet, mut measurement) = (Subnet::new(), outputs.measure(&window(1)));
        measurement.tallies[0].brier -= flattery;
        subnet.qualify("a", "m");
        let (run, outcome) = (
            subnet.run_job("a").unwrap().id,
            Outcome::Measured { measurement, evidence: Digest::of(encode(&outputs)) },
        );
        subnet.observe(Observation::Reported(Fact::Ran { run, profile: profile(DeviceKind::Cpu, 0), outcome }));
        assert_eq!(findings_with(&subnet.log, &encode(&outputs)).len(), expected);
    }
}

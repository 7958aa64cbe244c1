//! A validator who writes a false history is caught.

use regnal_events::{
    Decision, Event, Observation, Order,
    audit::{Auditor, Conclusion, Finding},
    gas::{self, Gas, Verdict},
};

use crate::subnet::{SAMPLES, Subnet, hotkey, measured, window};

fn conclude(log: &[Event<Gas>]) -> Conclusion<Gas> {
    let mut auditor = Auditor::new(log[0].clone()).unwrap();
    log[1..].iter().for_each(|event| auditor.check(event));
    auditor.finish()
}

pub fn findings(log: &[Event<Gas>]) -> Vec<Finding> {
    conclude(log).findings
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
fn what_the_rules_permit_is_noted_with_who_gained() {
    let adoption = gas::Order::Adopt { lane: gas::Lane::Image, places: vec![hotkey("adopted")], package: None };
    let mut subnet = Subnet::adopting([adoption]);
    subnet.wait(7201);
    subnet.enter("king", 0.7);
    subnet.qualify("slow", "slow");
    subnet.outage(301);
    subnet.wait(7600);
    subnet.direct(gas::Order::Block(hotkey("slow")));
    subnet.qualify("friend", "friend");
    subnet.run("friend", measured(0.9, |tally| (tally.predicted[0], tally.skipped) = (SAMPLES - 5, 5)));
    subnet.observe(Observation::ordered(Order::Pause, "nobody gains"));

    let Conclusion { findings, notes, .. } = conclude(&subnet.log);
    let gains = |phrase: &str| {
        notes.iter().filter(|note| note.text.contains(phrase)).map(|note| note.gained.clone()).collect::<Vec<_>>()
    };
    for (phrase, gainer) in [
        ("on the operator's word", "adopted"),
        ("down for 301", "king"),
        ("still at the stage", "king"),
        ("The operator blocks", "friend"),
        ("skipped 5 of 200", "friend"),
    ] {
        assert_eq!(gains(phrase), [[hotkey(gainer)]], "{phrase}");
    }
    assert_eq!((gains("nobody gains"), gains("opens a benchmark"), findings), (vec![vec![]], vec![vec![]], vec![]));
}

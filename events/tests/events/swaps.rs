//! Hotkey swaps, timelocked commitments and dead hosts.

use regnal_events::{
    Digest, Observation,
    chain::Change,
    gas::{Commitment, Deposal, Refusal, Verdict::*},
};

use crate::subnet::{Subnet, answered, assert_verdicts, hotkey};

#[test]
fn a_crown_follows_its_registration_to_a_new_hotkey_and_never_back_to_the_old() {
    let mut subnet = Subnet::new();
    subnet.enter("old", 0.7);
    subnet.swap("old", "new");
    subnet.assert_pays(&[("new", 100.0)]);
    assert_verdicts!(subnet.commit("new", "second"), [Refused { refusal: Refusal::HotkeyUsed, .. }]);
    subnet.write("old", b"registered again, by whoever stole the key");
    subnet.assert_pays(&[("new", 100.0)]);
    subnet.new_version();
    assert_verdicts!(subnet.score("old", 0.7), [Defended { .. }]);
    subnet.deregister("new");
    subnet.assert_pays(&[]);
}

#[test]
fn a_swap_keeps_a_passed_exam_and_lets_an_unpassed_package_be_committed_again() {
    let mut subnet = Subnet::new();
    subnet.qualify("a", "m");
    subnet.swap("a", "a2");
    subnet.score("a", 0.7);
    subnet.assert_pays(&[("a2", 100.0)]);

    subnet.commit("b", "n");
    subnet.fetch("b");
    assert_verdicts!(subnet.swap("b", "b2"), [Refused { refusal: Refusal::Swapped, .. }]);
    subnet.commit("b2", "n");
    assert_verdicts!(subnet.fetch("b2"), [Admitted(_)]);
}

#[test]
fn a_timelocked_commitment_takes_its_package_back_from_a_later_copy_however_far_that_got() {
    for is_crowned in [false, true] {
        let (mut subnet, author) = (Subnet::new(), hotkey("author"));
        subnet.write("author", b"");
        subnet.block(vec![Change::Committed { hotkey: author, fields: vec![] }, Change::Sealed(author)]);
        let sealed_at = subnet.now();
        subnet.qualify("copier", "m");
        if is_crowned {
            subnet.score("copier", 0.9);
        }
        let text = Commitment::new("m".into(), &Digest::of("m"), &author).to_string();
        subnet.block(vec![Change::Revealed { hotkey: author, fields: vec![text.into()] }]);
        assert_verdicts!(
            subnet.fetch("author"),
            [Admitted(submission), Refused { refusal: Refusal::Copy { .. }, .. } | Deposed { deposal: Deposal::Copy, .. }] if submission.block == sealed_at
        );
        subnet.run("author", answered(0));
        subnet.score("author", 0.9);
        subnet.assert_pays(&[("author", 100.0)]);
    }
}

#[test]
fn a_miners_dead_host_waits_aside_but_our_own_store_keeps_its_place_in_line() {
    for (key, is_set_aside) in [("https://dead.example/m.zip", true), ("in-our-store.zip", false)] {
        let mut subnet = Subnet::new();
        subnet.commit("first", key);
        subnet.enter("second", 0.7);
        for _ in 0..3 {
            assert!(subnet.kings().is_empty());
            let key = subnet.state.owed().remove(0).key;
            subnet.observe(Observation::JobFailed { key, reason: "no answer".into() });
        }
        assert_eq!(subnet.kings().len(), usize::from(is_set_aside));
        assert_eq!(subnet.state.alarms().len(), usize::from(!is_set_aside));
        assert_verdicts!(subnet.fetch("first"), [Admitted(_)]);
    }
}

//! From a commitment to a full run.

use regnal_events::{
    Digest, Observation,
    gas::{Commitment, Fetched, Inspection, Outcome, Refusal, Verdict::*},
};

use crate::subnet::{Subnet, answered, assert_verdicts, found, hotkey, rules};

#[test]
fn unparsable_text_is_ignored() {
    let mut subnet = Subnet::new();
    for text in [&b""[..], b"\xff\xfe", b"{}", br#"{"key":"a","hash":""}"#, br#"["a","0123456789abcdef"]"#] {
        assert_verdicts!(subnet.write("a", text), []);
        assert_eq!(subnet.fetch_job("a"), None);
    }
}

#[test]
fn a_commitment_copied_from_another_hotkey_does_not_match() {
    let mut subnet = Subnet::new();
    subnet.write("thief", Commitment::new("m".into(), &Digest::of("m"), &hotkey("maker")).to_string().as_bytes());
    assert_verdicts!(subnet.fetch("thief"), [Refused { refusal: Refusal::HashMismatch, .. }]);
}

#[test]
fn a_full_length_hash_is_accepted() {
    let mut subnet = Subnet::new();
    let hash = Digest::of(format!("{}{}", Digest::of("m"), hotkey("a"))).to_string();
    subnet.write("a", Commitment { key: "m".into(), hash }.to_string().as_bytes());
    assert_verdicts!(subnet.fetch("a"), [Admitted(_)]);
}

#[test]
fn an_early_commitment_gives_no_claim_on_a_package_uploaded_later() {
    let mut subnet = Subnet::new();
    subnet.commit("thief", "empty");
    subnet.commit("maker", "m");
    assert_verdicts!(subnet.fetch_as("thief", found("m")), [Refused { refusal: Refusal::HashMismatch, .. }]);
    assert_verdicts!(subnet.fetch("maker"), [Admitted(_)]);
}

#[test]
fn the_earliest_commitment_owns_a_package_whichever_arrives_first() {
    let mut subnet = Subnet::new();
    subnet.commit("maker", "m");
    subnet.commit("copier", "m");
    assert_verdicts!(subnet.fetch("copier"), [Refused { refusal: Refusal::Copy { of }, .. }] if of.hotkey == hotkey("maker"));
    assert_verdicts!(subnet.fetch("maker"), [Admitted(_)]);
}

#[test]
fn a_commitment_that_is_refused_unseen_still_owns_its_package() {
    let mut subnet = Subnet::new();
    subnet.enter("maker", 0.5);
    subnet.commit("maker", "m");
    subnet.commit("copier", "m");
    assert_verdicts!(subnet.fetch("copier"), [Refused { refusal: Refusal::Copy { .. }, .. }]);
    subnet.deregister("maker");
    subnet.qualify("maker", "m");
}

#[test]
fn the_exam_is_passed_at_exactly_the_threshold() {
    for (wrong, passes) in [(40, true), (41, false)] {
        let mut subnet = Subnet::new();
        subnet.commit("a", "m");
        subnet.fetch("a");
        assert_eq!(subnet.run_job("a").unwrap().tolerated, Some(40));
        assert_eq!(matches!(subnet.run("a", answered(wrong))[..], [Confirmed { .. }]), passes);
    }
}

#[test]
fn an_exam_ends_early_only_once_it_is_lost() {
    let exam = rules().exam;
    for samples in 1..6000 {
        let tolerated = exam.tolerated(samples);
        assert!(exam.passes(tolerated, samples) && !exam.passes(tolerated + 1, samples), "{samples}");
    }
}

#[test]
fn only_a_passed_exam_uses_up_a_hotkey_and_only_until_it_registers_again() {
    let mut subnet = Subnet::new();
    for outcome in [answered(99), Outcome::Broken("NaN".into()), Outcome::OutOfTime] {
        subnet.commit("a", "weak");
        subnet.fetch("a");
        assert_verdicts!(subnet.run("a", outcome), [ExamFailed { .. } | RunFailed { .. }]);
    }
    subnet.enter("a", 0.5);
    assert_verdicts!(subnet.commit("a", "second"), [Refused { refusal: Refusal::HotkeyUsed, .. }]);
    subnet.deregister("a");
    subnet.qualify("a", "second");
}

#[test]
fn a_hotkeys_submissions_go_one_at_a_time_in_order_and_up_to_a_bound() {
    let mut subnet = Subnet::new();
    for index in 0..8 {
        assert_verdicts!(subnet.commit("a", &format!("m{index}")), []);
    }
    assert_verdicts!(subnet.commit("a", "m8"), [Refused { refusal: Refusal::QueueFull, .. }]);
    subnet.fetch("a");
    assert_eq!(subnet.fetch_job("a"), None);
    subnet.run("a", answered(99));
    assert_eq!(subnet.fetch_job("a").unwrap().commitment.key, "m1");
    subnet.fetch("a");
    assert_verdicts!(subnet.run("a", answered(0)), [Confirmed { .. }, rest @ ..] if rest.len() == 6);
}

#[test]
fn a_hotkey_that_leaves_while_queued_is_refused() {
    let mut subnet = Subnet::new();
    subnet.qualify("a", "m");
    assert_verdicts!(subnet.deregister("a"), [Refused { refusal: Refusal::Deregistered, .. }]);
    assert_eq!(subnet.run_job("a"), None);
}

#[test]
fn a_model_that_we_cannot_run_blocks_nobody_and_is_tried_again_after_a_restart() {
    let mut subnet = Subnet::new();
    subnet.commit("a", "swin");
    let unsupported =
        Fetched::Found { file_hash: Digest::of("swin"), inspection: Inspection::Unsupported("not yet".into()) };
    assert_verdicts!(subnet.fetch_as("a", unsupported), [Deferred(_)]);
    assert_verdicts!(subnet.enter("b", 0.5), [Crowned { .. }]);
    subnet.observe(Observation::Resumed { head: subnet.now() });
    assert_verdicts!(subnet.fetch("a"), [Admitted(_)]);
}

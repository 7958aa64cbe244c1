//! Each way of cheating is caught, at the event where it was done.

use regnal_actors::chain::dev_hotkey;
use regnal_events::{
    Block, Blocks, Decision, Digest, Event, Observation, Order, Role, State, Uid,
    chain::{Change, Header},
    codec,
    gas::{Fact, Fetched, Gas, Inspection, Lane, Outcome, Output, Outputs, RunKind, Verdict},
};

use crate::{
    common::Desk,
    forgery::Forgery,
    subnet::{BURN, Subnet, TEMPO},
    validator::BOB_REIGNS,
};

/// Two miners commit in one block. Version 2 then releases the evidence of version 1.
pub fn honest() -> Desk {
    let desk = Desk::furnished();
    let submit = |miner, model| format!("[[submit]]\nblock = 10\nminer = '{miner}'\npackage = 'models/{model}'\n");
    let suites = "[[suite]]\nblock = 0\npath = 'week-1.yaml'\n[[suite]]\nblock = 400\npath = 'week-2.yaml'\n";
    let head = "rules = 'gas'\npublish_packages = true\nset.crown.margin = 0.5\nuntil = 1500\n";
    desk.write("s.toml", [head, suites, &submit("bob", "convnext-a"), &submit("charlie", "resnet")].concat());
    desk.run("simulate s.toml --data data").exits(0);
    desk
}

fn verdict(event: &Event<Gas>) -> Option<&Verdict> {
    if let Event::Decided(Decision::Ruled(verdict)) = event { Some(verdict) } else { None }
}

fn is_full_run(event: &Event<Gas>) -> bool {
    matches!(event.fact(), Some(Fact::Ran { run, .. }) if run.kind == RunKind::Full)
}

/// Changes the public outputs of the king's full run, and makes all that follows fit them.
fn with_outputs(honest: &Forgery, change: impl Fn(&mut Outputs)) -> (usize, Vec<Event<Gas>>) {
    let (mut forgery, index) = (honest.clone(), honest.position(is_full_run));
    let window = honest
        .events
        .iter()
        .find_map(|event| if let Some(Fact::Frozen(window)) = event.fact() { Some(window) } else { None })
        .unwrap();
    let Event::Observed(Observation::Reported(Fact::Ran {
        outcome: Outcome::Measured { measurement, evidence }, ..
    })) = &mut forgery.events[index]
    else {
        panic!()
    };
    let mut outputs: Outputs = codec::decode(&honest.evidence().get(&evidence[0]).unwrap().unwrap()).unwrap();
    change(&mut outputs);
    evidence[0] = honest.evidence().put(codec::encode(&outputs).as_slice()).unwrap();
    window.datasets_by_part()[0]
        .iter()
        .for_each(|&dataset| measurement.tallies[dataset] = outputs.measure(window).tallies[dataset].clone());
    (index, forgery.decide_again().events)
}

#[test]
fn false_decisions_are_pinpointed() {
    let desk = honest();
    let honest = <Forgery>::of(&desk);
    assert_eq!(honest.audit("", 0)["findings"], serde_json::json!([]));
    assert_eq!(honest.clone().decide_again().events, honest.events);

    let (mut wrong_score, at) =
        (honest.clone(), honest.position(|event| matches!(verdict(event), Some(Verdict::Scored { .. }))));
    let Event::Decided(Decision::Ruled(Verdict::Scored { score, .. })) = &mut wrong_score.events[at] else { panic!() };
    *score = 0.999;
    wrong_score.is_caught("", at, &["recorded", "0.999", "was due"]);

    let (mut inside_margin, at) =
        (honest.clone(), honest.position(|event| matches!(verdict(event), Some(Verdict::FellShort { .. }))));
    let Some(&Verdict::FellShort { submission, score, bar }) = verdict(&honest.events[at]) else { panic!() };
    let crowning =
        |bar| Event::Decided(Decision::Ruled(Verdict::Crowned { submission, lane: Lane::Image, score, bar }));
    inside_margin.events[at] = crowning(Some(bar));
    inside_margin.is_caught("", at, &["recorded Ruled(Crowned", "FellShort"]);

    let (mut withheld, at) =
        (honest.clone(), honest.position(|event| matches!(verdict(event), Some(Verdict::Crowned { .. }))));
    withheld.events.remove(at);
    withheld.is_caught("", at, &["Crowned", "is missing"]);

    // The later commitment's run ends first, and it is crowned without waiting.
    let (mut jumped, first) = (honest.clone(), honest.position(is_full_run));
    let second = jumped.events.split_off(first).into_iter().filter(is_full_run).nth(1);
    jumped.events.extend(second);
    let mut jumped = jumped.decide_again();
    jumped.events.push(crowning(None));
    jumped.is_caught("", jumped.events.len() - 1, &["Crowned", "nothing was due"]);

    let Event::Genesis { rules, .. } = honest.events[0].clone() else { panic!() };
    let backdated = honest
        .clone()
        .then(Observation::ordered(Order::ChangeRules { from: Block(5).into(), rules }, "it was always so"));
    backdated.is_caught("", honest.events.len(), &["rules cannot change from block 5"]);

    let (mut chosen, at) = (
        honest.clone(),
        honest.position(|event| matches!(event, Event::Decided(Decision::WeightsChosen(row)) if row.len() > 1)),
    );
    let Event::Decided(Decision::WeightsChosen(row)) = &mut chosen.events[at] else { panic!() };
    row[1].value += 1;
    chosen.is_caught("", at, &["recorded WeightsChosen"]);

    let is_applied =
        |event: &Event<Gas>| matches!(event, Event::Observed(Observation::Block { changes, .. }) if changes.len() == 2);
    let (mut applied, at) = (honest.clone(), honest.events.iter().rposition(is_applied).unwrap());
    let Event::Observed(Observation::Block { changes, .. }) = &mut applied.events[at] else { panic!() };
    changes[1] = Change::WeightsApplied(vec![(Uid(3), 65535)]);
    applied.is_caught("", at, &["weights on chain became [(Uid(3), 65535)]"]);
}

#[test]
fn what_a_cheat_would_hide_is_found_or_noted() {
    let desk = honest();
    let honest = <Forgery>::of(&desk);
    let notes = |forgery: &Forgery| forgery.audit("", 0)["notes"].to_string();
    assert!(notes(&honest).contains("crown.margin from 0.01 to 0.5"));

    // The validator signs nothing more, and goes on sending its last row by hand after a burn is due.
    let (state, row) = (honest.state(), |state: &State<Gas>| state.sending().applied.clone().unwrap().1);
    let mut stale = honest.clone().then(Observation::ordered(Order::Burn(true), "a pretence")).decide_again();
    let mut first_finding = None;
    for _ in 0..12 {
        let now = stale.state();
        let header = Header { number: now.wakes_at(), ..*now.chain().head().unwrap() };
        stale = stale
            .then(Observation::Block { header, changes: vec![Change::WeightsApplied(row(&state))] })
            .decide_again();
        let is_overdue = header.number > state.chain().block() + Blocks(3 * 360);
        first_finding =
            first_finding
                .or(is_overdue
                    .then(|| stale.events.iter().rposition(|event| matches!(event, Event::Observed(_))).unwrap()));
    }
    stale.is_caught("", first_finding.unwrap(), &["weights on chain became"]);

    let mut never_caught_up = honest.clone();
    never_caught_up.events.insert(1, Event::Observed(Observation::Resumed { head: Block(1 << 30) }));
    let said = notes(&never_caught_up.decide_again());
    assert!(said.contains("blocks behind the chain") && said.contains("before the node has caught up"), "{said}");

    let (mut swapped, at) =
        (honest.clone(), honest.position(|event| matches!(event.fact(), Some(Fact::Fetched { .. }))));
    let Event::Observed(Observation::Reported(Fact::Fetched { fetched: Fetched::Found { file_hash, .. }, .. })) =
        &mut swapped.events[at]
    else {
        panic!()
    };
    file_hash.0[0] ^= 1;
    swapped.events.truncate(at + 1);
    assert!(notes(&swapped.decide_again()).contains("failure"));

    let shadow = honest.clone().then(Observation::Configured(Role { shadow: true, ..state.role() })).decide_again();
    shadow.publish("shadow");
    desk.run("audit shadow --forget").exits(0).says(&["a SHADOW validator", "the hotkey's weights on chain"]);

    let events = crate::common::files(&desk.path("shadow/events")).remove(0);
    std::fs::remove_file(&events).unwrap();
    std::os::unix::fs::symlink(desk.path("data"), events).unwrap();
    desk.run("audit shadow --forget").exits(1).says(&["is not a plain file"]);
}

#[test]
fn false_observations_are_pinpointed() {
    let desk = honest();
    let honest = <Forgery>::of(&desk);
    let report = honest.audit("--rerun 40 --store data/simulation/packages", 0);
    assert_eq!((report["reruns"].as_array().unwrap().len(), &report["reruns"][0]["mismatches"]), (3, &0.into()));

    let (mut flattered, at) = (honest.clone(), honest.position(is_full_run));
    let Event::Observed(Observation::Reported(Fact::Ran { outcome: Outcome::Measured { measurement, .. }, .. })) =
        &mut flattered.events[at]
    else {
        panic!()
    };
    measurement.tallies[0].brier /= 2.0;
    flattered.decide_again().is_caught("", at, &["recorded", "the evidence gives"]);

    let mut forgery = honest.clone();
    (_, forgery.events) = with_outputs(&honest, |outputs| outputs.rows[3].sample = Digest::of("an easier picture"));
    forgery.is_caught("", at, &["not made on the samples that its window committed to"]);

    // One output in four is made a little surer, which only the model can show.
    (_, forgery.events) = with_outputs(&honest, |outputs| {
        for row in outputs.rows.iter_mut().step_by(4) {
            let Output::Logits(logits) = &mut row.output else { panic!() };
            logits.iter_mut().for_each(|logit| *logit *= 1.01);
        }
    });
    forgery.audit("", 0);
    forgery.is_caught("--rerun 80", at, &["cannot be reproduced", "recorded Logits", "the model gives"]);

    let (mut refused, at) =
        (honest.clone(), honest.position(|event| matches!(event.fact(), Some(Fact::Fetched { .. }))));
    refused.events.truncate(at + 1);
    let Event::Observed(Observation::Reported(Fact::Fetched { fetched: Fetched::Found { inspection, .. }, .. })) =
        &mut refused.events[at]
    else {
        panic!()
    };
    *inspection = Inspection::Broken("it holds a pickle".into());
    let refused = refused.decide_again();
    assert!(
        refused.audit("--rerun 1", 0)["not_checked"]
            .to_string()
            .contains("1 refusals, whose packages cannot be fetched")
    );
    refused.is_caught("--rerun 1 --store data/simulation/packages", at, &["it holds a pickle", "but it is sound"]);
}

#[test]
fn two_histories_are_caught_by_memory_by_comparison_and_by_a_receipt() {
    let desk = honest();
    let (honest, pause) = (<Forgery>::of(&desk), |reason| Observation::ordered(Order::Pause, reason));
    honest.publish("early");
    honest.clone().then(pause("for one auditor")).publish("one");
    honest.clone().then(pause("for another")).then(Observation::ordered(Order::Resume, "and more")).publish("other");
    desk.run("audit one --state a --against early").exits(0);
    desk.run("audit other --state b").exits(0);
    desk.run("audit early --state d --against one/checkpoint").exits(0).says(&["ahead of this copy"]);
    desk.run(&format!("receipt one {} --out receipt.json", dev_hotkey("bob"))).exits(0);
    for (log, against) in [("other", "one"), ("one", "other"), ("other", "one/checkpoint"), ("other", "receipt.json")] {
        desk.run(&format!("audit {log} --state c --forget --against {against}"))
            .exits(1)
            .says(&["signed two histories"]);
    }
    for _ in 0..2 {
        desk.run("audit other --state a").exits(1).says(&["rewritten or forked", "The proof is in"]);
    }
    desk.run("audit early --state a").exits(0).says(&["an early copy"]);
    // A shorter fork at another place is caught once the longer is seen again.
    desk.run("audit one --state b").exits(0);
    desk.run("audit other --state b").exits(1).says(&["rewritten or forked"]);
    honest.publish("one");
    desk.run("audit one --state a").exits(1).says(&["rolled back"]);
    desk.run(&format!("audit early --hotkey {}", dev_hotkey("bob"))).exits(1).says(&["vouches for this log, and not"]);
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_an_archive_node_shows_what_was_left_out_or_invented() {
    let mut subnet = Subnet::configured();
    subnet.edit("[set]\n", &format!("[set]\nschedule.anchor_every = {TEMPO}\n"));
    subnet.edit("anchor = false", "anchor = true");
    subnet.start();
    subnet.advance_to_weights(BURN);
    subnet.crown("bob", "resnet");
    subnet.advance_to_weights(BOB_REIGNS);
    let archive = format!("--archive {}", subnet.endpoints[1].url());
    let audit = |subnet: &Subnet| subnet.desk.run(&format!("audit data --json {archive}")).exits(0).lines().remove(0);
    let (first, until) = (audit(&subnet), subnet.ledger().best() + 2 * TEMPO);
    subnet.advance("two more anchors", |subnet| subnet.ledger().best() > until);
    subnet.stop();
    let second = audit(&subnet);
    let [read, from, to] = [&second["chain"]["blocks_read"], &first["chain"]["to_block"], &second["chain"]["to_block"]]
        .map(|number| number.as_u64().unwrap());
    assert!(read == to - from && second["counts"]["checkpoints"].as_u64() > Some(3), "{second}");

    // Each forgery ends before the next anchor, which would give it away with no archive at all.
    let (honest, bob) = (<Forgery>::of(&subnet.desk), dev_hotkey("bob"));
    let forge = |is_it: &dyn Fn(&Change) -> bool, change: &dyn Fn(&mut Vec<Change>), is_cut: bool| {
        let at = honest.position(
            |event| matches!(event, Event::Observed(Observation::Block { changes, .. }) if changes.iter().any(is_it)),
        );
        let mut forgery = honest.clone();
        forgery.events.truncate(if is_cut { at + 1 } else { usize::MAX });
        let Event::Observed(Observation::Block { changes, .. }) = &mut forgery.events[at] else { panic!() };
        change(changes);
        (forgery.decide_again(), at)
    };
    let is_bobs = |change: &Change| matches!(change, Change::Committed { hotkey, .. } if *hotkey == bob);
    let (ignored, at) = forge(&is_bobs, &|changes| changes.retain(|change| !is_bobs(change)), true);
    ignored.audit("", 0);
    ignored.is_caught(&archive, at, &["resnet.zip", "the log leaves it out"]);
    let (anchored, _) = forge(&is_bobs, &|changes| changes.retain(|change| !is_bobs(change)), false);
    assert!(anchored.audit("", 1)["findings"].to_string().contains("anchored another history"));

    let (invented, at) = forge(
        &is_bobs,
        &|changes| changes.push(Change::Committed { hotkey: dev_hotkey("dave"), fields: vec![b"{}".into()] }),
        true,
    );
    invented.is_caught(&archive, at, &["and the chain does not"]);
    let is_row = |change: &Change| matches!(change, Change::WeightsApplied(row) if row.len() == 2);
    let (hidden, at) = forge(&is_row, &|changes| changes.retain(|change| !is_row(change)), true);
    hidden.is_caught(&archive, at, &["the validator's weights", "leaves it out"]);
}

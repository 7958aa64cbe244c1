//! What miners, pool makers and the subnet's owner do without a node.

use std::{env, fs, os::unix::fs::PermissionsExt, path::Path};

use regnal_actors::chain::dev_hotkey;
use regnal_events::reax::Approval;
use serde_json::Value;

use super::{BASE, declare, furnish};
use crate::common::Desk;

fn desk() -> Desk {
    let desk = Desk::furnished();
    furnish(&desk);
    desk
}

#[test]
fn score_agrees_with_eval_and_a_panel_scales_its_own_models_about_the_centre() {
    let desk = desk();
    let evaluated =
        desk.run("eval --rules reax --items items.jsonl --model base north --responses out --json").exits(0).lines();
    assert!(
        evaluated[1]["against_first"]["z"].as_f64() > Some(3.0) && evaluated[1]["against_first"]["is_twin"] == false
    );
    let text = fs::read_to_string(desk.path("out/north.jsonl")).unwrap();
    desk.write("out/north.jsonl", format!("\u{feff}{}", text.replace('\n', "\r\n\r\n")));
    let score = |more: &str| {
        desk.run(&format!("score --rules reax --items items.jsonl out/base.jsonl out/north.jsonl --json {more}"))
            .exits(0)
            .lines()
    };
    let scores = |lines: &[Value]| lines.iter().map(|line| line["S"].as_f64().unwrap()).collect::<Vec<_>>();
    assert_eq!(scores(&score("")), scores(&evaluated));

    desk.write("own.toml", "version = 'own'\nitems = 'items.jsonl'\n");
    let panel = desk.run("reax panel own.toml out/base.jsonl out/north.jsonl").exits(0).stdout;
    desk.write("own.toml", format!("version = 'own'\nitems = 'items.jsonl'\n{panel}"));
    assert!((scores(&score("--pool own.toml")).iter().sum::<f64>() / 2.0 - 23.4973).abs() < 1e-9);
    desk.run("reax panel own.toml out/base.jsonl out/base.jsonl").exits(2).says(&["no scale"]);
}

#[test]
fn pack_reports_every_violation_and_copies_finds_a_double() {
    let desk = desk();
    desk.write("north/pytorch_model.BIN", "x");
    fs::remove_file(desk.path("north/LICENSE")).unwrap();
    assert_eq!(
        desk.run("pack --rules reax north --json").exits(1).lines()[0]["violations"].as_array().unwrap().len(),
        3
    );
    declare(&desk, "south", "bob");
    let packed = desk.run(&format!("pack --rules reax south --key {BASE} --json")).exits(0).lines().remove(0);
    assert_eq!(packed["commitment"], format!("reax-spec/1:generalist:{BASE}"));
    desk.run(&format!("pack --rules reax south --hotkey {}", dev_hotkey("eve"))).exits(1).says(&["hotkey"]);

    desk.run("reax copies --base base north south").exits(0);
    desk.copy("north", "double");
    desk.run("reax copies --base base north south double").exits(1).says(&["double is an exact copy of north"]);
}

#[test]
fn a_pool_that_others_can_read_or_that_is_too_small_is_refused() {
    let desk = desk();
    desk.write("s.toml", "rules = 'reax'\nsuite = 'pool.toml'\n");
    desk.run("simulate s.toml --data data").exits(2).says(&["add items"]);
    fs::set_permissions(desk.path("items.jsonl"), fs::Permissions::from_mode(0o640)).unwrap();
    desk.run("simulate s.toml --data data").exits(2).says(&["chmod 600"]);
}

#[test]
fn an_approval_is_added_to_the_others_and_replaces_its_own_earlier_one() {
    let desk = Desk::new();
    let key =
        desk.run("reax key owner.key --json").exits(0).lines()[0]["public_key"].as_str().unwrap().parse().unwrap();
    for (miner, more) in [("bob", ""), ("dave", ""), ("bob", "--expires 2020-01-01T00:00")] {
        desk.run(&format!("reax approve {} {BASE} --key owner.key {more}", dev_hotkey(miner))).exits(0);
    }
    let approvals = Approval::valid_in(&fs::read(desk.path("approvals.json")).unwrap(), &key);
    let ends: Vec<_> = approvals
        .iter()
        .map(|approval| (approval.payload.hotkey.parse().unwrap(), approval.payload.expires_at.is_some()))
        .collect();
    assert_eq!(ends, [(dev_hotkey("dave"), false), (dev_hotkey("bob"), true)]);
}

#[test]
#[ignore = "needs REAX's dev set in REGNAL_SHARED"]
fn shared_the_dev_set_scores_as_reax_scores_it() {
    let set = Path::new(&env::var_os("REGNAL_SHARED").expect("REGNAL_SHARED is set")).join("vectors/reax/devset");
    let expected: Value = serde_json::from_slice(&fs::read(set.join("expected.json")).unwrap()).unwrap();
    let command = format!(
        "score --rules reax --json --items {0}/dev.sample.jsonl {0}/example_responses.sample.jsonl",
        set.display()
    );
    let scored = Desk::new().run(&command).exits(0).lines().remove(0);
    let is_near = |a: &Value, b: &Value| (a.as_f64().unwrap() - b.as_f64().unwrap()).abs() < 1e-9;
    assert!(["S", "T", "N"].iter().all(|figure| is_near(&scored[figure], &expected[figure])), "{scored}");
    for table in ["types_T", "types_N", "areas_T"] {
        assert!(
            expected[table].as_object().unwrap().iter().all(|(name, value)| is_near(&scored[table][name], value)),
            "{scored}"
        );
    }
}

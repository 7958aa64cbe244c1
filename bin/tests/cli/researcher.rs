//! Asking a log why, when, and what if.

use regnal_actors::chain::dev_hotkey;

use crate::{
    common::Desk,
    dishonest::honest,
    node::{HEAD, eventful, submit},
};

#[test]
fn explain_says_why_a_hotkey_waits_was_refused_lost_or_is_paid() {
    let desk = Desk::furnished();
    let script =
        [(10, "bob", "convnext-a"), (20, "charlie", "convnext-b"), (30, "dave", "resnet"), (40, "eve", "resnet")];
    let script = script.map(|(block, miner, model)| submit(block, miner, &format!("models/{model}")));
    desk.write("s.toml", HEAD.to_owned() + &script.concat());
    desk.run("simulate s.toml --data data").exits(0);
    let explain = |miner: &str, more: &str| desk.run(&format!("explain data {} {more}", dev_hotkey(miner)));

    explain("bob", "--at 10").exits(0).says(&["waits for its exam", "It commits the package"]);
    explain("bob", "").exits(0).says(&["former king in place 2", "(10%) of the lane's 40% = 4%", "UTC", "dethrones"]);
    explain("charlie", "").exits(0).says(&["The rules pay it 0.0%", "MCC of", "It needs the king's", "does not beat"]);
    let king = explain("dave", "").exits(0).says(&["(85% + 5%) of the lane's 40% = 36%", "give its uid 36.0%"]);
    let score = king.stdout.split(" scores ").nth(1).unwrap()[..6].to_owned();
    king.says(&[&format!("= {score}")]);
    explain("eve", "").exits(0).says(&["it is a copy"]);
    explain("nobody", "").exits(1).says(&["nothing on"]);
    assert!((explain("dave", "--json").lines()[0]["share"].as_f64().unwrap() - 0.36).abs() < 1e-9);
}

#[test]
fn history_stops_at_a_block_or_a_date_and_filters() {
    let desk = Desk::furnished();
    eventful(&desk, "");
    desk.run("simulate s.toml --data data").exits(0);
    let reigns = desk.run("history data --json").lines();
    let crowned = reigns[1]["from_utc"].as_str().unwrap();
    for (options, count) in [
        (format!("--at {crowned}"), 2),
        (format!("--at {}", &crowned[..10]), 2),
        (format!("--at {}", reigns[0]["to_utc"].as_str().unwrap().trim_end_matches('Z')), 1),
        ("--at 1999-12-31".into(), 0),
        ("--lane Image".into(), 2),
        ("--lane video".into(), 0),
        (format!("--hotkey {}", dev_hotkey("eve")), 1),
    ] {
        assert_eq!(desk.reigns(&format!("data {options}")).len(), count, "{options}");
    }
    desk.run("history data --at 31/12/2027").exits(2).says(&["2027-01-31"]);
}

#[test]
fn what_if_keeps_a_deadline_that_falls_in_a_block_that_the_log_left_out() {
    let desk = Desk::furnished();
    let suites = "[[suite]]\nblock = 0\npath = 'week-1.yaml'\n[[suite]]\nblock = 100\npath = 'week-2.yaml'\n";
    desk.write("s.toml", format!("rules = 'gas'\nrun_blocks = 9\n{suites}{}", submit(10, "bob", "models/resnet")));
    desk.run("simulate s.toml --data data").exits(0);
    assert!(desk.run("history data --json").lines()[0]["to_block"].is_null());
    assert_eq!(desk.run("what-if data --set crown.defence_blocks=4 --json").exits(0).lines()[0]["to_block"], 104);
}

#[test]
fn what_if_equals_a_real_run_under_those_rules_and_invents_no_run() {
    let desk = Desk::furnished();
    eventful(&desk, "");
    desk.run("simulate s.toml --data data").exits(0);
    for json in ["", "--json"] {
        assert_eq!(
            desk.run(&format!("what-if data {json}")).exits(0).stdout,
            desk.run(&format!("history data {json}")).stdout
        );
    }
    desk.run("what-if data --set crown.margn=1").exits(2).says(&["crown.margin"]);

    let desk = honest();
    let scenario = std::fs::read_to_string(desk.path("s.toml")).unwrap();
    desk.write("other.toml", scenario.replace("margin = 0.5", "margin = 0.001"));
    desk.run("simulate other.toml --data other").exits(0);
    let supposed = desk.run("what-if data --set crown.margin=0.001 --at 399 --json").exits(0).lines();
    let real = desk.run("history other --at 399 --json").lines();
    assert!(real.len() == 2 && supposed[..2] == real && supposed[2]["payee"].is_string(), "{supposed:?}");
    desk.run("what-if data --set crown.margin=0.001").exits(1).says(&["stops at block 400", "defence/image/v2"]);

    desk.run("diff data data/export").exits(0).says(&["agree"]);
    desk.run("diff data other").exits(1).says(&[
        "crown.margin from 0.5 to 0.001",
        "King of",
        "short of the margin",
        "dethrones",
        "Pay of",
    ]);
}

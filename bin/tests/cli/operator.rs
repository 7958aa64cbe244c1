//! An operator's day: setting up, watching, and giving orders.

use std::fs;

use regnal_actors::chain::dev_hotkey;
use regnal_chain_simulator::Fault;
use serde_json::Value;

use crate::{
    common::{Desk, files},
    subnet::{BURN, Subnet},
    validator::BOB_REIGNS,
    web::{Server, response},
};

#[test]
fn only_init_begins_a_history_and_it_overwrites_nothing() {
    let desk = Desk::furnished();
    desk.run("run").exits(2).says(&["regnal init"]);
    desk.run("init --netuid 34 --network local --suite absent.yaml").exits(2).says(&["absent.yaml"]);
    desk.run("init --netuid 34 --network ws://node.example").exits(2).says(&["use wss://"]);
    desk.run("init --netuid 34 --network local --data models").exits(2).says(&["holds other files"]);
    assert!(!desk.path("regnal.toml").exists() && !desk.path("data").exists());

    desk.run("init --netuid 34 --network local --suite week-1.yaml").exits(0).says(&["shadow mode"]);
    desk.run("init --netuid 35").exits(2).says(&["exists"]);
    desk.run("init").exits(2).says(&["already"]);
    desk.run("status").exits(2).says(&["no node is running"]);
    let config = fs::read_to_string(desk.path("regnal.toml")).unwrap();
    desk.write("regnal.toml", config.replace("\"data\"", "\"dtaa\""));
    desk.run("run").exits(2).says(&["dtaa is not a validator's data directory"]);
    assert!(!desk.path("dtaa").exists());
    desk.write(
        "regnal.toml",
        config.replace("# webhook = \"https://hooks.example.com/...\"", "webhook = \"https://x/KEY"),
    );
    assert!(!desk.run("run").exits(2).says(&["regnal.toml: line "]).stderr.contains("KEY"));
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_a_shadow_adopts_a_running_subnet_sends_nothing_and_shows_the_difference() {
    let mut subnet = Subnet::new();
    let [validator, bob, charlie] = ["validator", "bob", "charlie"].map(dev_hotkey);
    subnet.ledger().set_weights(validator, &[(0, 60), (2, 30), (4, 10)]);
    subnet.ledger().seal(1);
    subnet.init(&format!("--start-block 8 --adopt image={bob},{charlie} --king-package image=models/resnet")).exits(0);
    subnet.desk.write("keys/validator", format!(r#"{{"ss58Address": "{validator}"}}"#));
    subnet.start();
    subnet.advance("the defence", |subnet| subnet.status().kings[0].defences == 1 && subnet.status().block.0 > 80);
    subnet.desk.run("status").exits(0).says(&["shadow", "differ from those on chain by 10.0%", "36.0%", "30.0%"]);
    subnet.stop();
    assert!(subnet.ledger().offered.is_empty() && subnet.node_log().contains("shadow mode"));
    subnet.desk.run("history data").exits(0).says(&["adopted", "resnet", "adopted"]);
    subnet.desk.run("audit data").exits(0);
    subnet.edit("mode = \"shadow\"", "mode = \"live\"");
    subnet.desk.run("run").exits(2).says(&["cannot sign"]);
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_orders_become_events_and_a_dry_run_changes_nothing() {
    let (mut subnet, bob) = (Subnet::running(), dev_hotkey("bob"));
    subnet.crown("bob", "resnet");
    let order = |subnet: &Subnet, order: &str| subnet.desk.run(&format!("order {order} --reason because"));
    subnet.desk.run("order pause").exits(2).says(&["--reason"]);
    subnet.desk.run(&format!("order block {bob} --dry-run")).exits(0).says(&[
        "loses its title",
        "from 40.0% to 0.0%",
        "dry run",
    ]);
    subnet.advance_to_weights(BOB_REIGNS);
    order(&subnet, "burn").exits(0);
    subnet.advance_to_weights(BURN);
    order(&subnet, "burn").exits(2).says(&["already"]);
    order(&subnet, "burn --end").exits(0);
    subnet.advance_to_weights(BOB_REIGNS);

    for (defences, action) in [(1, format!("void {bob}")), (2, "open week-2.yaml".into())] {
        order(&subnet, &action).exits(0);
        subnet.advance("the defence", |subnet| subnet.status().kings[0].defences == defences);
    }
    order(&subnet, "withdraw").exits(0);
    assert!(subnet.has_alarm("benchmark", "order open"));
    for action in ["pause", "resume", &format!("block {bob}"), &format!("unblock {bob}"), "quarantine 100000"] {
        order(&subnet, action).exits(0).says(&["The operator", "(because)", "recorded"]);
    }

    subnet.stop();
    subnet.edit("[set]\n", "[set]\ncrown.margin = 0.02\n");
    subnet.desk.run("run").exits(2).says(&["crown.margin from 0.01 to 0.02", "regnal order rules"]);
    subnet.edit("crown.margin = 0.02", "crown.margin = 0.01");
    subnet.start();
    subnet.edit("crown.margin = 0.01", "crown.margin = 0.02");
    order(&subnet, "rules --from 1").exits(2).says(&["has passed"]);
    let from = subnet.ledger().best() + 6;
    order(&subnet, &format!("rules --from {from}")).exits(0).says(&["crown.margin from 0.01 to 0.02"]);
    subnet.stop();
    subnet.start();
    subnet.advance("the new rules", |subnet| subnet.status().rules_change_at.is_none());
    subnet.stop();
    assert!(subnet.node_log().contains(&format!(r#""message":"The rules change","block":{from}"#)));
    subnet.desk.run("audit data").exits(0);
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_an_alarm_reaches_health_metrics_and_the_webhook_and_no_secret_reaches_anything() {
    let (mut subnet, hook) = (Subnet::configured(), Server::start(|_| response(204, "", b"")));
    subnet.edit(
        "# listen = \"127.0.0.1:9634\"",
        &format!("listen = \"127.0.0.1:0\"\nwebhook = \"{}/HOOK-KEY\"", hook.url()),
    );
    subnet.edit(&subnet.endpoints[0].url(), &format!("{}/RPC-KEY", subnet.endpoints[0].url()));
    subnet.start();
    let address = subnet.address("metrics are");
    let get = |path| {
        let mut response = regnal_web::agent().get(format!("{address}/{path}")).call().unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    };
    subnet.crown("bob", "resnet");
    subnet.advance_to_weights(BOB_REIGNS);
    assert_eq!(get("healthz").0, 200);
    assert!(get("metrics").1.contains("regnal_stage_seconds_count{stage=\"download\"} 1\n"));

    subnet.endpoints.iter().for_each(|endpoint| endpoint.fail(Fault::Drops));
    subnet.wait("the webhook", |_| hook.requests().len() == 1);
    let (health, metrics, status) = (get("healthz"), get("metrics").1, subnet.desk.run("status").exits(1));
    assert!(
        health.0 == 503
            && health.1.contains("not being followed")
            && metrics.contains("regnal_alarms{kind=\"chain\"} 1\n")
    );
    subnet.endpoints.iter().for_each(|endpoint| endpoint.fail(Fault::None));
    subnet.wait("the all-clear", |_| hook.requests().len() == 2);
    let posts: Vec<Value> =
        hook.requests().iter().map(|request| serde_json::from_str(&request.body).unwrap()).collect();
    assert!(posts[0]["alarm"] == "chain" && posts[0]["open"] == true && posts[1]["open"] == false, "{posts:?}");
    subnet.stop();

    subnet
        .node_log()
        .lines()
        .for_each(|line| assert!(serde_json::from_str::<Value>(line).unwrap()["timestamp"].is_string()));
    let keyfile: Value = serde_json::from_slice(&fs::read(subnet.desk.path("keys/validator")).unwrap()).unwrap();
    let scalar = &keyfile["privateKey"].as_str().unwrap()[2..66];
    let said = [subnet.node_log(), health.1, metrics, status.stdout, format!("{posts:?}")].map(String::into_bytes);
    for bytes in files(&subnet.desk.path("data")).iter().filter_map(|path| fs::read(path).ok()).chain(said) {
        for secret in [scalar.into(), hex::decode(scalar).unwrap(), b"HOOK-KEY".into(), b"RPC-KEY".into()] {
            assert!(!bytes.windows(secret.len()).any(|window| window == secret), "{}", String::from_utf8_lossy(&bytes));
        }
    }
}

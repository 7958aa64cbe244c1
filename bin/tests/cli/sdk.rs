//! The makers' Python SDK as a second implementation, on the same simulated chain.

use std::{env, process::Command};

use regnal_actors::chain::dev_hotkey;
use regnal_chain::items::subtensor;
use regnal_chain_simulator::{NETUID, signature};
use regnal_events::gas::Commitment;
use serde_json::{Value, json};

use crate::{subnet::Subnet, validator::BOB_REIGNS};

fn sdk(subnet: &Subnet, arguments: &[&str]) -> Value {
    let mut python = Command::new(env::var_os("REGNAL_SDK_PYTHON").expect("REGNAL_SDK_PYTHON is set"));
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/sdk.py")).arg(subnet.endpoints[0].url()).args(arguments);
    let output = python.env("BITTENSOR_RUNTIME_CACHE_DIR", subnet.desk.path("sdk")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED, and a Python with bittensor in REGNAL_SDK_PYTHON"]
fn shared_the_sdk_commits_and_we_read_it_and_we_set_weights_and_it_reads_them() {
    let (subnet, validator) = (Subnet::running(), dev_hotkey("validator"));
    let text = Commitment::new("resnet.zip".into(), &subnet.upload("resnet"), &dev_hotkey("bob")).to_string();
    sdk(&subnet, &["commit", "//Bob", &text]);
    subnet.advance_to_weights(BOB_REIGNS);
    assert_eq!(sdk(&subnet, &["weights", "1"]), json!(BOB_REIGNS));
    let sent = hex::encode(subnet.ledger().offered.last().unwrap());
    let expected = json!({"signer": validator, "call": "set_weights", "netuid": 34, "dests": [0, 2], "weights": [65535, 43690], "version_key": 0});
    assert_eq!(sdk(&subnet, &["decode", &sent]), expected);

    subnet.ledger().use_timelock(true);
    subnet.advance("a commit", |subnet| subnet.status().weights == "committed");
    let epoch = subnet.ledger().subnet("SubnetEpochIndex");
    let commits: Vec<([u8; 32], u64, Vec<u8>, u64)> =
        subnet.ledger().get(&subtensor("TimelockedWeightCommits").at(NETUID).at(epoch)).unwrap();
    let opened = sdk(&subnet, &["open", &epoch.to_string(), &hex::encode(signature(commits[0].3))]);
    assert_eq!(opened, json!({"hotkey": validator, "uids": [0, 2], "values": [65535, 43690], "version_key": 0}));
}

//! Real images and trained detectors, which are other people's and so not in this repository.

use std::{env, fs, os::unix::fs::symlink, path::Path};

use serde_json::Value;

use crate::common::Desk;

pub fn desk() -> Desk {
    let (desk, shared) = (Desk::new(), env::var_os("REGNAL_SHARED").expect("set REGNAL_SHARED"));
    symlink(Path::new(&shared).join("data").canonicalize().unwrap(), desk.path("shared")).unwrap();
    desk
}

#[test]
#[ignore = "needs the CIFAKE suite and detectors, under REGNAL_SHARED"]
fn shared_detectors_score_as_in_pytorch() {
    let desk = desk();
    let expected = fs::read_to_string(desk.path("shared/cifake/expected.jsonl")).unwrap();
    assert_eq!(expected.lines().count(), 4);
    for expected in expected.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let model = expected["model"].as_str().unwrap();
        let actual = desk
            .run(&format!("eval --json --suite shared/cifake/suite.yaml --model shared/detectors/{model}"))
            .exits(0)
            .lines()
            .remove(0);
        for field in ["model", "samples", "dataset_accuracy"] {
            assert_eq!(actual[field], expected[field]);
        }
        for field in ["sn34_score", "accuracy", "mcc", "brier"] {
            assert!(
                (actual[field].as_f64().unwrap() - expected[field].as_f64().unwrap()).abs() < 1e-4,
                "{model}: {field}"
            );
        }
    }
}

#[test]
#[ignore = "needs the CIFAKE scenario, under REGNAL_SHARED"]
fn shared_scenario_has_its_stated_outcome() {
    let desk = desk();
    desk.run("simulate shared/scenario.toml --data data").exits(0).says(&[
        "vit-tiny fails the exam",
        "convnext-tiny is crowned",
        "resnet-early dethrones",
        "resnet-final leads the king by 0.0050, short of the margin",
        "erin's resnet-early is refused: it is a copy",
    ]);
    let supposed = desk.run("what-if data --set crown.margin=0.001 --json").exits(0).lines();
    assert!(supposed[2]["model"] == "resnet-final" && supposed[2]["to_block"].is_null(), "{supposed:?}");
    desk.run("export data public").exits(0);
    for log in ["data", "public"] {
        assert_eq!(desk.reigns(log), ["convnext-tiny 22-402", "resnet-early 402-null"]);
        desk.run(&format!("audit {log}")).exits(0);
    }
}

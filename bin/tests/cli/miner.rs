//! `pack`, `eval`, `score`, `predict` and `doctor`.

use std::fs;

use regnal_events::{Digest, gas::Commitment};

use crate::common::Desk;

const ALICE: &str = "5GrwvaEF5zXb26Fz9rcQpDWS57CtERHpNehXCPcNoHGKutQY";

#[test]
fn pack_gives_the_zip_and_the_commitment_that_a_validator_accepts() {
    let desk = Desk::furnished();
    let packed = desk.run(&format!("pack models/resnet --hotkey {ALICE} --json")).exits(0).lines().remove(0);
    let file_hash = Digest::of(fs::read(desk.path("resnet.zip")).unwrap());
    assert_eq!(packed["file_hash"], file_hash.to_string());
    assert!(
        Commitment::parse(packed["commitment"].as_str().unwrap().as_bytes())
            .unwrap()
            .binds(&file_hash, &ALICE.parse().unwrap())
    );
    let scores = desk
        .run("eval --suite week-1.yaml --model models/resnet --model resnet.zip --no-cache --json")
        .exits(0)
        .lines();
    assert_eq!((&scores[0]["base"], &scores[1]["model"]), (&scores[1]["base"], &"resnet".into()));

    desk.run("pack models/resnet --out models/resnet/self.zip").exits(2).says(&["inside the package"]);
    desk.write("models/resnet/notes.txt", "changed");
    desk.run("pack models/resnet").exits(2).says(&["holds another package"]);
    desk.write("models/resnet/model.pt", "x");
    desk.run("pack models/resnet").exits(1).says(&["pickle"]);
    assert_eq!(Digest::of(fs::read(desk.path("resnet.zip")).unwrap()), file_hash);
}

#[test]
fn score_agrees_with_eval_on_its_outputs() {
    let desk = Desk::furnished();
    desk.write("media/camera/00003.png", "not an image");
    let mut evaluated =
        desk.run("eval --suite week-1.yaml --model models/convnext-a --outputs out --json").exits(0).lines().remove(0);
    assert_eq!((&evaluated["samples"], &evaluated["skipped"]), (&179.into(), &1.into()));
    evaluated.as_object_mut().unwrap().remove("profile");
    let scored = desk.run("score out/convnext-a.jsonl --json").exits(0).lines().remove(0);
    assert_eq!(
        (&scored["dataset_accuracy"], &scored["skipped"]),
        (&evaluated["dataset_accuracy"], &evaluated["skipped"])
    );
    assert!((scored["sn34_score"].as_f64().unwrap() - evaluated["sn34_score"].as_f64().unwrap()).abs() < 1e-9);

    let text = fs::read_to_string(desk.path("out/convnext-a.jsonl")).unwrap();
    desk.write(
        "saved/convnext-a.jsonl",
        format!("\u{feff}{}", text.replace('\n', "\r\n\r\n").replace("\"label\":0", "\"label\":\"Real\"")),
    );
    assert_eq!(desk.run("score saved/convnext-a.jsonl --json").exits(0).lines()[0], scored);
    desk.write("bad.jsonl", r#"{"dataset": "a", "label": 3, "logits": [1, 2]}"#);
    desk.run("score bad.jsonl").exits(2).says(&["sample 1", "--lane"]);
}

#[test]
fn eval_reports_each_model_and_fails_for_a_rejected_one_or_a_lost_exam() {
    let desk = Desk::furnished();
    desk.write("junk.zip", "not a zip");
    let lines = desk.run("eval --suite week-1.yaml --model junk.zip models/resnet --json").exits(1).lines();
    assert!(lines[0]["error"].is_string() && lines[1]["sn34_score"].as_f64() > Some(0.9));
    desk.run("eval --suite week-1.yaml --model models/resnet --exam").exits(0).says(&["resnet passes the exam"]);
    desk.run("eval --suite week-1.yaml --model models/hasty-vit --exam").exits(1).says(&["hasty-vit FAILS the exam"]);
    desk.run("eval --suite week-1.yaml --model absent").exits(2).says(&["absent"]);
}

#[test]
fn predict_classifies_each_file_in_order() {
    let desk = Desk::furnished();
    let files = "media/upsampler/00001.png gas.toml media/camera/00001.png media/inpainter/00001.png";
    let lines = desk.run(&format!("predict --json --model models/resnet {files}")).exits(1).lines();
    let classes: Vec<_> = lines.iter().map(|line| line["class"].as_str()).collect();
    assert_eq!(classes, [Some("synthetic"), None, Some("real"), Some("semisynthetic")]);
    assert!(lines[1]["error"].is_string() && lines[2]["probabilities"][0].as_f64() > Some(0.5));
}

#[test]
fn a_gpu_that_is_asked_for_is_never_replaced_by_the_cpu() {
    let desk = Desk::furnished();
    desk.run("eval --suite week-1.yaml --model models/resnet --device cuda:0").exits(2).says(&["no GPU can be used"]);
    desk.run("doctor --device cuda:0")
        .exits(1)
        .says(&["PROBLEM", if cfg!(feature = "cuda") { "NVIDIA driver" } else { "`cuda` feature" }]);
    desk.run("doctor --device cpu").exits(0);
}

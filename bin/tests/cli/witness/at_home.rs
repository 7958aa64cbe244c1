//! A miner's commands, and an operator's files.

use std::fs;

use super::{furnish, with_videos};
use crate::common::{Desk, Ran};

const TINY: &str = "--set clips={videos=2,least_seconds=10,most_seconds=10,width=112,height=56} --set run={least_pixels=784,new_tokens=64}";

#[test]
fn pack_writes_the_manifest_and_says_what_is_wrong_with_a_model() {
    let desk = Desk::new();
    furnish(&desk);
    desk.write("keen/README.md", "hello");
    let [first, again] =
        [(); 2].map(|()| desk.run("pack keen --rules witness --json").exits(0).says(&["README.md"]).lines());
    assert_eq!(first, again);
    assert_eq!(
        first[0]["manifest_id"],
        regnal_events::Digest::of(fs::read(desk.path("keen/witness-manifest.json")).unwrap()).to_string()
    );
    fs::remove_file(desk.path("keen/encoders.safetensors")).unwrap();
    desk.run("pack keen --rules witness").exits(1).says(&["thinker.visual.", "is missing"]);
    desk.write("keen/config.json", r#"{"model_type": "qwen3_vl"}"#);
    desk.run("pack keen --rules witness").exits(0).says(&["salmonn2-pro", "defers it"]);
    desk.run("pack absent --rules witness").exits(2).says(&["not a folder"]);
}

#[test]
fn without_ffmpeg_the_demo_says_how_to_install_it() {
    Ran::of(Desk::new().command("demo --rules witness --no-serve").env("PATH", ""))
        .exits(2)
        .says(&["apt install ffmpeg"]);
}

#[test]
fn an_evaluators_file_is_checked_before_anything_is_spent() {
    let desk = Desk::new();
    let service = |table| format!("[{table}]\nurl = 'https://example.org'\n");
    let services = service("judge") + &service("sound") + &service("speech") + "model = 'w'\n";
    desk.write(
        "bare.json",
        r#"{"schema_version": "witness-catalogue-2", "videos": [{"identifier": "a", "file": "b", "size": 1}]}"#,
    );
    desk.write(
        "out.json",
        r#"{"schema_version": "witness-catalogue-2", "videos": [{"identifier": "..", "file": "b", "size": 1}]}"#,
    );
    for (file, words) in [
        ("catalogue = 'bare.json'\nbackend = 'offline'".into(), "has no `facts`"),
        ("catalogue = 'out.json'\nbackend = 'offline'".into(), "plain relative"),
        ("catalogue = 'bare.json'\nbackend = 'recorded'".into(), "needs `replies`"),
        ("catalogue = 'bare.json'\nbackend = 'openai'".into(), "needs a [judge]"),
        (format!("catalogue = 'bare.json'\nbackend = 'openai'\n{services}"), "needs [spending]"),
        (
            "catalogue = 'bare.json'\nbackend = 'openai'\n[judge]\nurl = 'http://example.org'\nkey_file = 'k'".into(),
            "could read its key",
        ),
    ] {
        desk.write("e.toml", file as String);
        desk.run("eval --rules witness --suite e.toml --model .").exits(2).says(&[words]);
    }
}

#[test]
#[ignore = "needs ffmpeg"]
fn watch_and_eval_show_what_an_evaluator_would_find() {
    let desk = with_videos();
    let watch = |more: &str| desk.run(&format!("witness watch videos/generated-0000/video.mp4 {TINY} {more}"));
    assert_eq!(watch("--model watcher --json").exits(0).lines()[0]["claims"].as_array().unwrap().len(), 5);
    watch("--model watcher --set run.new_tokens=3").exits(1).says(&["invalid"]);
    watch("--model watcher --start 13.5").exits(2).says(&["within the video"]);
    desk.write(
        "list.mp4",
        "#EXTM3U\n#EXT-X-TARGETDURATION:14\n#EXTINF:14,\nvideos/generated-0000/video.mp4\n#EXT-X-ENDLIST\n",
    );
    desk.run("witness watch list.mp4 --model keen").exits(2).says(&["cannot be used"]);

    let models = "--model glimpse watcher listener keen";
    let lines = desk
        .run(&format!("eval --rules witness --suite videos/evaluator.toml {TINY} {models} --json"))
        .exits(0)
        .lines();
    let rewards = Vec::from_iter(lines.iter().map(|line| line["reward"].as_f64().unwrap()));
    assert!(rewards.is_sorted() && rewards[0] > 0.05 && rewards[3] > 0.8, "{rewards:?}");
    fs::remove_file(desk.path("hasty/hasty.safetensors")).unwrap();
    desk.run(&format!("eval --rules witness --suite videos/evaluator.toml {TINY} --model hasty"))
        .exits(1)
        .says(&["is missing"]);
}

#[test]
#[ignore = "needs ffmpeg"]
fn a_model_that_runs_past_the_deadline_is_killed_and_scores_nothing() {
    let desk = with_videos();
    desk.write("keen/generation_config.json", r#"{"eos_token_id": []}"#);
    let slow = "--set run.new_tokens=32768 --set score.deadline_seconds=1.5";
    desk.run(&format!("witness watch videos/generated-0000/video.mp4 --model keen {TINY} {slow}"))
        .exits(1)
        .says(&["would score 0", "time limit"]);
}

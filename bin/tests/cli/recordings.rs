//! The video and audio lanes on real files.

use std::{env, fs, path::Path, process::Command};

use crate::common::{Desk, Ran, files};

fn shell(desk: &Desk, script: &str) {
    Ran::of(Command::new("sh").args(["-ec", script]).current_dir(desk.path(""))).exits(0);
}

/// `bench/train_recordings.py` trained the detectors on the public speakers, and on other voices than these.
#[test]
#[ignore = "needs espeak-ng, ffmpeg, and the Free Spoken Digit Dataset under REGNAL_SHARED"]
fn shared_speech_is_told_from_synthesised_speech_in_a_competition() {
    let (desk, shared) = (Desk::new(), env::var_os("REGNAL_SHARED").expect("set REGNAL_SHARED"));
    for file in files(&Path::new(&shared).join("data/speech")) {
        let name = file.file_name().unwrap().to_str().unwrap();
        let is_public = ["george", "jackson", "lucas"].iter().any(|speaker| name.contains(speaker));
        desk.write(
            format!("{}/{name}", if is_public { "digits" } else { "digits-holdout-a" }),
            fs::read(&file).unwrap(),
        );
    }
    let say = "say() { mkdir -p $1; for digit in 0 1 2 3 4 5 6 7 8 9; do espeak-ng --stdout -v $2 $digit | ffmpeg -v error -i - -ar 8000 $1/$digit-$2.$3; done; }";
    shell(
        &desk,
        &format!(
            "{say}; say espeak en-us+m3 wav; say espeak en+f2 flac; say espeak-holdout-a en-us+m2 m4a; say espeak-holdout-a en+m1 mp3"
        ),
    );
    let dataset = |(name, class)| {
        format!("- {{name: {name}, path: {name}, source: local, modality: audio, media_type: {class}}}\n")
    };
    let datasets =
        [("digits", "real"), ("digits-holdout-a", "real"), ("espeak", "synthetic"), ("espeak-holdout-a", "synthetic")];
    desk.write("speech.yaml", format!("datasets:\n{}", String::from_iter(datasets.map(dataset))));
    let models = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let submit = |(block, miner, model)| {
        format!("[[submit]]\nblock = {block}\nminer = '{miner}'\npackage = {:?}\n", models.join(model))
    };
    let submits = String::from_iter([(10, "bob", "wav2vec2"), (50, "dave", "ast")].map(submit));
    desk.write(
        "script.toml",
        format!("rules = 'gas'\nsuite = 'speech.yaml'\n[set]\naudio.aug_per_dataset = 5\n{submits}"),
    );

    desk.run("simulate script.toml --data data").exits(0).says(&["wav2vec2 is crowned", "ast dethrones"]);
    let scores =
        desk.run(&format!("eval --json --suite speech.yaml --model {}", models.join("ast").display())).exits(0).lines();
    assert!(scores[0]["samples"] == 100 && scores[0]["accuracy"].as_f64().unwrap() > 0.85, "{scores:?}");
    desk.run("export data sealed --evidence --samples").exits(0);
    desk.run("audit sealed --rerun 200 --store data/simulation/packages").exits(0).says(&["0 of 120 samples differ"]);
}

#[test]
#[ignore = "needs ffmpeg"]
fn a_node_decodes_videos_in_a_confined_child_and_blames_nobody_for_a_missing_ffmpeg() {
    let desk = Desk::furnished();
    desk.run("demo-media media --per-dataset 0 --recordings 5").exits(0);
    shell(
        &desk,
        "for clip in media/*/0*/; do ffmpeg -v error -i $clip%d.png -c:v libx264rgb -qp 0 ${clip%/}.mkv; done",
    );
    let suite = fs::read_to_string(desk.path("video.yaml")).unwrap();
    let scores = ["frames", "mkv"].map(|form| {
        desk.write("clips.yaml", suite.replace('}', &format!(", source_format: {form}}}")));
        desk.run("eval --json --suite clips.yaml --model models/frames-resnet").exits(0).lines().remove(0)
    });
    assert_eq!((&scores[1]["samples"], &scores[1]["base"]["confusion"]), (&30.into(), &scores[0]["base"]["confusion"]));
    desk.write("list.mp4", "ffconcat version 1.0\nfile media/animator/00000.mkv\n");
    let predicted = desk
        .run("predict --json --model models/frames-resnet media/animator/00000.mkv media/animator/00000 list.mp4")
        .exits(1)
        .lines();
    assert!(predicted[0]["logits"] == predicted[1]["logits"] && predicted[2]["error"].is_string(), "{predicted:?}");

    let script =
        "rules = 'gas'\nsuite = 'clips.yaml'\n[[submit]]\nblock = 10\nminer = 'bob'\npackage = 'models/frames-resnet'";
    desk.write("script.toml", script);
    let without =
        Ran::of(desk.command("simulate script.toml --data bare").env("PATH", "")).says(&["apt install ffmpeg"]);
    assert!(!without.stdout.contains("the exam,") && desk.reigns("bare").is_empty());
    desk.run("simulate script.toml --data data").exits(0).says(&["frames-resnet is crowned"]);
}

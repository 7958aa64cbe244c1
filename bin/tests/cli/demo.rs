use std::fs;

use crate::common::{Desk, files};

#[test]
fn the_demo_tells_its_story_and_leaves_a_log_that_a_stranger_can_check() {
    let desk = Desk::new();
    desk.run("demo --data data --no-serve").exits(0).says(&[
        "alice's hasty-vit fails the exam",
        "bob's convnext-a is crowned",
        "charlie's convnext-b leads the king by 0.003",
        "eve's convnext-a is refused: it is a copy",
        "dave's resnet dethrones bob's convnext-a",
        "dave's resnet defends its title",
        "The audit passes",
    ]);
    assert_eq!(desk.reigns("data"), ["convnext-a 22-802", "resnet 802-null"]);
    assert_eq!(desk.reigns("data --at 801"), ["convnext-a 22-null"]);
    assert_eq!(desk.reigns("data --at 21"), [""; 0]);

    let root = desk.run("export data public --json").exits(0).lines()[0]["root"].clone();
    desk.run("export data sealed --evidence").exits(0);
    assert_eq!(desk.run("history public --json").stdout, desk.run("history data --json").stdout);
    for (log, evidence) in [("data", 10), ("data/export", 0), ("public", 0), ("sealed", 10)] {
        let report = desk.run(&format!("audit {log} --json")).exits(0).lines().remove(0);
        assert_eq!(
            (&report["ok"], &report["root"], &report["counts"]["evidence"]),
            (&true.into(), &root, &evidence.into()),
            "{log}"
        );
    }

    for file in files(&desk.path("public")) {
        let text = String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned();
        assert!(
            !text.contains("camera-holdout") && !text.contains(".png"),
            "the public export names a holdout or a sample"
        );
    }
    for file in files(&desk.path("sealed")) {
        let bytes = fs::read(&file).unwrap();
        for at in [0, 4, 7, bytes.len() / 2, bytes.len() - 1] {
            fs::write(&file, [&bytes[..at], &[bytes[at] ^ 1], &bytes[at + 1..]].concat()).unwrap();
            assert_eq!(desk.run("audit sealed --json").exits(1).lines()[0]["ok"], false, "{file:?} at {at}");
        }
        fs::write(&file, bytes).unwrap();
    }

    desk.run("export data sealed").exits(2).says(&["holds sealed evidence"]);
    desk.run("demo --data data").exits(0).says(&[root.as_str().unwrap()]);
    fs::remove_dir_all(desk.path("data/evidence")).unwrap();
    desk.run("audit data").exits(1).says(&["10 files of evidence are missing"]);
}

#[test]
#[cfg(feature = "bench")]
fn the_logs_benchmark_gives_its_figures() {
    let figures = Desk::new().run("bench log --events 3000 --json").exits(0).lines().remove(0);
    for field in ["append_ratio", "replay_ratio", "replay_per_s", "verify_per_s", "restart_s"] {
        assert!(figures[field].as_f64().is_some_and(|figure| figure > 0.0), "{field}");
    }
}

use std::fs;

use crate::common::{Desk, Ran};

#[test]
fn the_demo_tells_its_story_and_leaves_a_log_that_a_stranger_can_check() {
    let desk = Desk::new();
    Ran::of(desk.command("demo --data data --no-serve").env("PATH", "")).exits(0).says(&[
        "alice's hasty-vit fails the exam",
        "bob's convnext-a is crowned",
        "charlie's convnext-b leads the king by 0.003",
        "eve's convnext-a is refused: it is a copy",
        "dave's resnet dethrones bob's convnext-a",
        "dave's resnet defends its title",
        "ferdie's frames-resnet is crowned in the vacant video lane",
        "grace's ast is crowned in the vacant audio lane",
        "heidi's image for round 1 is verified",
        "judy's image for round 1 fails: its C2PA does not hold",
        "Generators with a score: ivan 0.3000",
        "The audit passes",
    ]);
    assert_eq!(
        desk.reigns("data"),
        ["convnext-a 22-802", "resnet 802-null", "frames-resnet 1522-null", "ast 1542-null"]
    );
    assert_eq!(desk.reigns("data --at 801"), ["convnext-a 22-null"]);
    assert_eq!(desk.reigns("data --at 21"), [""; 0]);

    let root = desk.run("export data public --json").exits(0).lines()[0]["root"].clone();
    desk.run("export data sealed --evidence").exits(0);
    assert_eq!(desk.run("history public --json").stdout, desk.run("history data --json").stdout);
    for (log, is_all_at_hand) in [("data", true), ("data/export", false), ("public", false), ("sealed", true)] {
        let report = desk.run(&format!("audit {log} --json")).exits(0).lines().remove(0);
        assert_eq!((&report["root"], report["recomputed_share"] == 1.0), (&root, is_all_at_hand), "{log}");
    }
    desk.run("audit public --rerun 50").exits(0).says(&["full/image/v1", "0 of 50 samples differ", "19 times in 20"]);

    desk.run(&format!("explain data {}", regnal_actors::chain::dev_hotkey("ferdie")))
        .exits(0)
        .says(&["Its robustness pass has an MCC of", "weighs 0.2"]);
    desk.run("export data sealed").exits(2).says(&["holds sealed evidence"]);
    // The near miss leads by more than noise only if the holdouts do not count.
    let tested = "what-if data --set crown.margin=0.001 --significance 0.05 --sealed --at 799";
    assert!(!desk.run(tested).exits(0).stdout.contains("convnext-b"));
    desk.run(&format!("{tested} --set score.composition.holdout=0")).exits(0).says(&["convnext-b"]);
    desk.run("demo --data data").exits(0).says(&[root.as_str().unwrap()]);
    fs::remove_dir_all(desk.path("data/evidence")).unwrap();
    desk.run("audit data").exits(1).says(&["the sealed evidence", "is missing"]);
}

#[test]
#[cfg(feature = "bench")]
fn the_logs_benchmark_gives_its_figures() {
    let figures = Desk::new().run("bench log --events 3000 --json").exits(0).lines().remove(0);
    for field in ["append_ratio", "replay_ratio", "replay_per_s", "verify_per_s", "restart_s"] {
        assert!(figures[field].as_f64().is_some_and(|figure| figure > 0.0), "{field}");
    }
}

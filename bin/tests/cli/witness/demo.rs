//! Whole competitions on the embedded chain, and what can be asked of their logs.

use std::{env, fs, path::Path, process::Command};

use regnal_actors::chain::dev_hotkey;
use regnal_events::{
    Event, Observation, codec,
    witness::{Answer, Batch, Fact, Outcome, Witness},
};

use super::{scenario, with_videos};
use crate::{
    common::{Desk, Ran, files},
    dashboard::Served,
    forgery::Forgery,
};

fn contest(settings: &str) -> Desk {
    let desk = with_videos();
    scenario(&desk, &format!("{settings}\n[set]\njudge.model = 'offline'\n"));
    desk.run("simulate s.toml --data data").exits(0);
    desk
}

#[test]
#[ignore = "needs ffmpeg"]
fn the_demo_tells_its_story_and_an_auditor_recomputes_each_clip_and_crown_from_the_export() {
    let desk = Desk::new();
    desk.run("demo --rules witness --data data --no-serve").exits(0).says(&[
        "CROWNED: bob",
        "CROWNED: charlie",
        "gives dave an early stop",
        "its weights are those of charlie",
        "CROWNED: ferdie",
        "The audit passes",
    ]);
    desk.run(&format!("explain data {}", dev_hotkey("dave"))).exits(0).says(&[
        "consumed by",
        "On video 3",
        "early stop",
    ]);
    assert_eq!(desk.run("what-if data --json").exits(0).stdout, desk.run("history data --json").stdout);
    let reigns = desk.reigns("data");
    desk.run("export data public").exits(0);
    fs::remove_dir_all(desk.path("data")).unwrap();

    assert_eq!(desk.run("audit public --json").exits(0).lines()[0]["recomputed_share"], 1.0);
    assert_eq!(desk.reigns("public"), reigns);
    let clips = desk.run(&format!("witness clips public {} --json", dev_hotkey("ferdie"))).exits(0).lines();
    let mean = clips.iter().map(|clip| clip["marks"]["reward"].as_f64().unwrap()).sum::<f64>() / 10.0;
    let crowned = desk.run("history public --json").lines()[2]["score"].as_f64().unwrap();
    assert!((mean - crowned).abs() < 1.0 / 65535.0 && clips.iter().all(|clip| clip["king"].is_object()));
}

#[test]
#[ignore = "needs ffmpeg"]
fn nothing_of_a_window_is_public_until_it_closes_and_a_restored_node_goes_on() {
    let desk = contest("until = 1000");
    let is_public = |words: &str| {
        files(&desk.path("data/export"))
            .iter()
            .any(|file| memchr::memmem::find(&fs::read(file).unwrap(), words.as_bytes()).is_some())
    };
    let secrets = ["generated-000", "\"modality\":\"sound\",\"subject\"", "ftypisom"];
    assert_eq!(secrets.map(is_public), [false; 3]);
    desk.run(&format!("witness clips data {}", dev_hotkey("bob"))).exits(2).says(&["released when the window closes"]);
    desk.run("backup backup --data data").exits(0);
    desk.run("restore backup --data moved --latest").exits(0);

    scenario(&desk, "[set]\njudge.model = 'offline'\n");
    for data in ["data", "moved"] {
        desk.run(&format!("simulate s.toml --data {data}")).exits(0).says(&["CROWNED: bob"]);
        // The two have one key, so each is a fork of the other.
        desk.run(&format!("audit {data} --forget")).exits(0);
    }
    assert_eq!(secrets.map(is_public), [true; 3]);
}

#[test]
#[ignore = "needs ffmpeg"]
fn false_marks_and_chosen_clips_are_caught_from_the_evidence_and_false_answers_by_a_rerun() {
    let desk = contest("");
    let rerun = "--rerun 3 --store data/simulation/packages";
    desk.run(&format!("audit data {rerun}")).exits(0).says(&["0 of 3 samples differ"]);
    desk.run("audit data --rerun 3").exits(0).says(&["the weights are private"]);
    let honest = Forgery::<Witness>::of(&desk);
    let forge = |is_it: fn(&Fact) -> bool, change: &dyn Fn(&mut Fact)| {
        let (mut forged, at) = (honest.clone(), honest.position(|event| event.fact().is_some_and(is_it)));
        let Event::Observed(Observation::Reported(fact)) = &mut forged.events[at] else { unreachable!() };
        change(fact);
        (forged.decide_again(), at)
    };
    let evidence = honest.evidence();

    let (flattered, at) = forge(|fact| matches!(fact, Fact::Graded { .. }), &|fact| {
        let Fact::Graded { marks, .. } = fact else { unreachable!() };
        marks.quality = 1.0;
    });
    flattered.is_caught("", at, &["but the evidence gives"]);

    let (chosen, at) = forge(|fact| matches!(fact, Fact::Prepared { .. }), &|fact| {
        let Fact::Prepared { batch: digest, .. } = fact else { unreachable!() };
        let mut batch: Batch = codec::decode(&evidence.get(digest).unwrap().unwrap()).unwrap();
        batch.videos.swap(0, 1);
        *digest = evidence.put(codec::encode(&batch).as_slice()).unwrap();
    });
    chosen.is_caught("", at, &["not those that the salt draws"]);

    // Other whitespace leaves every mark as it is.
    let (invented, _) = forge(|fact| matches!(fact, Fact::Ran { .. }), &|fact| {
        let Fact::Ran { outcome: Outcome::Answered(digest), .. } = fact else { unreachable!() };
        let answer: Answer = codec::decode(&evidence.get(digest).unwrap().unwrap()).unwrap();
        *digest = evidence.put(codec::encode(&Answer { text: answer.text + " ", ..answer }).as_slice()).unwrap();
    });
    assert!(invented.audit(rerun, 1)["findings"].to_string().contains("1 of 3 answers"));
}

#[test]
#[ignore = "needs ffmpeg, `chromium`, and Playwright in REGNAL_SDK_PYTHON"]
fn a_browser_shows_every_view() {
    let desk = contest("");
    let king = desk.run("history data --json").lines()[0]["model"].as_str().unwrap().to_owned();
    let (served, mut python) =
        (Served::of(&desk), Command::new(env::var_os("REGNAL_SDK_PYTHON").expect("REGNAL_SDK_PYTHON is set")));
    python.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/tour.py"));
    Ran::of(python.args([&served.1, &king])).exits(0).says(&[
        "Stake in alpha",
        "Consumed.",
        "The decision of window 1",
        "By clip",
        "generated-000",
    ]);
}

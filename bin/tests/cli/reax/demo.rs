//! Whole competitions on the embedded chain, and what can be asked of their logs.

use std::{env, fs, path::Path, process::Command};

use regnal_actors::chain::dev_hotkey;
use regnal_events::{
    Event, Observation, codec,
    reax::{Fact, Outcome, Reax, Responses, Sheet},
};
use regnal_storage::DataDir;

use super::{SMALL_DRAWS, furnish};
use crate::{
    common::{Desk, Ran, files},
    dashboard::Served,
    forgery::{self, Forgery},
};

/// Bob is crowned in the slot at block 100.
fn short_contest(more: &str) -> Desk {
    let desk = Desk::furnished();
    furnish(&desk);
    let slots = "slots.weekdays = ['friday']\nslots.time_seconds = 1200\nslots.cutoff_seconds = 60\nstages.confirm_after_seconds = 120\ndraw.seconds_a_model = 0\n";
    let submit = "[[submit]]\nblock = 10\nminer = 'bob'\npackage = 'north'\nbase = 'base'\n";
    desk.write(
        "s.toml",
        format!("rules = 'reax'\nsuite = 'pool.toml'\nuntil = 400\n[set]\n{SMALL_DRAWS}{slots}{submit}{more}"),
    );
    desk.run("simulate s.toml --data data").exits(0);
    desk
}

#[test]
fn the_demo_tells_its_story_and_its_export_gives_away_no_item_seed_or_answer() {
    let desk = Desk::new();
    desk.run("demo --rules reax --data data --no-serve").exits(0).says(&[
        "a strike",
        "a close call",
        "it is confirmed",
        "has the fastest engine",
        "in the cache probe",
        "look like weights",
        "is champion",
        "refused as a copy",
        "round 3 of the playoff",
        "are co-champions",
        "is revealed",
        "The audit passes",
    ]);
    let explain = |miner, at| desk.run(&format!("explain data {} --at {at}", dev_hotkey(miner))).exits(0);
    explain("charlie", 26_000).says(&["approval", "keep-alive"]);
    desk.run("reax slots data").exits(0).says(&[
        "are co-champions",
        "Behind the best",
        "Gated download",
        "ferdie/south",
    ]);
    desk.run(&format!("reax feedback data {}", dev_hotkey("dave"))).exits(0).says(&["Points of S lost", "retrieval"]);
    assert_eq!(desk.run("what-if data --json").exits(0).stdout, desk.run("history data --json").stdout);

    desk.run("export data public").exits(0);
    desk.run("export data sealed --evidence").exits(0);
    let share = |log: &str| desk.run(&format!("audit {log} --json")).exits(0).lines()[0]["recomputed_share"].as_f64();
    assert_eq!([share("public"), share("sealed")], [Some(0.0), Some(1.0)]);

    let evidence = |digest| DataDir::new(desk.path("data")).evidence().get(digest).unwrap().unwrap();
    let (events, mut secrets) = (forgery::events::<Reax>(&desk.path("public")), Vec::new());
    for fact in events.iter().filter_map(Event::fact) {
        match fact {
            Fact::Drawn { sheet, .. } => {
                let sheet: Sheet = codec::decode(&evidence(sheet)).unwrap();
                secrets.extend([
                    sheet.seed.0.to_vec(),
                    sheet.items[0].id.clone().into(),
                    b"Which tool should be called?".into(),
                ]);
            }
            Fact::Ran { outcome: Outcome::Answered(responses), .. } => {
                let Responses { letters, .. } = codec::decode(&evidence(responses)).unwrap();
                secrets.push(letters[0].iter().flatten().flat_map(|logit| logit.to_le_bytes()).collect());
            }
            _ => {}
        }
    }
    let shown = |log: &str| {
        let all: Vec<_> = files(&desk.path(log)).iter().flat_map(|file| fs::read(file).unwrap()).collect();
        secrets.iter().filter(|secret| memchr::memmem::find(&all, secret).is_some()).count()
    };
    assert!(secrets.len() > 40);
    assert_eq!(["public", "data/export", "sealed"].map(shown), [0, 0, secrets.len()]);
}

#[test]
fn a_false_measurement_is_caught_from_the_evidence_and_false_answers_by_a_rerun() {
    let desk = short_contest("");
    let store = "--rerun 30 --store data/simulation/packages";
    desk.run(&format!("audit data {store}")).exits(0).says(&["0 of 30 samples differ"]);
    desk.run(&format!("audit data/export {store}")).exits(0).says(&["the items are sealed"]);
    desk.run("export data sealed --evidence").exits(0);
    fs::rename(desk.path("sealed/sealed"), desk.path("data/export/sealed")).unwrap();

    let honest = Forgery::<Reax>::of(&desk);
    let (mut flattered, at) =
        (honest.clone(), honest.position(|event| matches!(event.fact(), Some(Fact::Measured { .. }))));
    let Event::Observed(Observation::Reported(Fact::Measured { measurement, .. })) = &mut flattered.events[at] else {
        panic!()
    };
    measurement.scores[0].total += 0.5;
    flattered.decide_again().is_caught("", at, &["but the evidence gives"]);

    let (mut invented, at) = (honest.clone(), honest.position(|event| matches!(event.fact(), Some(Fact::Ran { .. }))));
    let Event::Observed(Observation::Reported(Fact::Ran { outcome: Outcome::Answered(digest), .. })) =
        &mut invented.events[at]
    else {
        panic!()
    };
    let sealed = regnal_storage::export::Folder::Sealed.of(&desk.path("data/export"));
    let mut responses: Responses = codec::decode(&sealed.get(digest).unwrap().unwrap()).unwrap();
    responses.letters.iter_mut().flatten().for_each(|logits| logits[0] += 1.0);
    *digest = sealed.put(codec::encode(&responses).as_slice()).unwrap();
    invented.events.truncate(at + 1);
    invented.is_caught(store, at, &["cannot be reproduced"]);
}

#[test]
fn an_outage_a_resumption_and_a_restore_leave_the_same_champion() {
    let desk = short_contest("[[outage]]\nblock = 13\nblocks = 30\n");
    let reigns = desk.reigns("data");
    assert_eq!(reigns, ["bob/north 100-null"]);
    desk.write("s.toml", fs::read_to_string(desk.path("s.toml")).unwrap().replace("until = 400", "until = 800"));
    desk.run("simulate s.toml --data data").exits(0);
    desk.run("backup backup --data data").exits(0);
    desk.run("restore backup --data moved --latest").exits(0);
    assert_eq!([desk.reigns("data"), desk.reigns("moved")], [reigns.clone(), reigns]);
    desk.run("audit moved").exits(0);
    desk.run("what-if data --set stages.margin=90").exits(0).says(&["Nobody has been crowned"]);
}

#[test]
#[ignore = "needs `chromium`, and Playwright in REGNAL_SDK_PYTHON"]
fn a_browser_shows_every_view() {
    let desk = short_contest("");
    let (served, mut python) =
        (Served::of(&desk), Command::new(env::var_os("REGNAL_SDK_PYTHON").expect("REGNAL_SDK_PYTHON is set")));
    python.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/tour.py"));
    Ran::of(python.args([&served.1, "bob/north"])).exits(0).says(&["generalist", "retrieval"]);
}

//! Moving a node, and never signing a second history by accident.

use std::fs;

use regnal_events::{Event, Observation, codec};

use crate::{
    common::{Desk, Ran, files},
    node::{EVENTFUL_REIGNS, eventful},
    subnet::{BURN, Subnet, TEMPO},
    validator::BOB_REIGNS,
};

#[test]
fn a_stopped_node_moves_by_its_backup_which_holds_no_secret_in_the_clear() {
    let desk = Desk::furnished();
    for until in [100, 400] {
        eventful(&desk, &format!("until = {until}\n"));
        desk.run("simulate s.toml --data data").exits(0);
        desk.run("backup kept --data data").exits(0);
    }
    let secret: [u8; 32] = codec::unseal(&fs::read(desk.path("data/simulation/secret")).unwrap()).unwrap();
    assert!(
        files(&desk.path("kept")).iter().all(|file| !fs::read(file).unwrap().windows(32).any(|bytes| bytes == secret))
    );

    desk.run("backup models --data data").exits(2).says(&["holds other files"]);
    desk.run("restore kept --data models").exits(2).says(&["an empty one"]);
    Ran::of(desk.command("restore kept --data moved").env("REGNAL_BACKUP_PASSWORD", "a guess"))
        .exits(2)
        .says(&["password"]);
    eventful(&desk, "");
    for from in ["kept", "kept", "kept/export", "moved/export"] {
        desk.run(&format!("restore {from} --data moved")).exits(0).says(&["will not start yet", "--latest"]);
    }
    desk.run("simulate s.toml --data moved").exits(2).says(&["comes from a backup"]);
    desk.run("restore --data moved --latest").exits(0).says(&["It can start"]);
    desk.run("simulate s.toml --data moved").exits(0).says(&["restored"]);
    assert_eq!(desk.reigns("moved"), EVENTFUL_REIGNS);
    desk.run("audit moved --against data").exits(0);
}

#[test]
fn a_store_or_an_export_that_is_gone_is_made_again_from_the_other() {
    let desk = Desk::furnished();
    eventful(&desk, "");
    desk.run("simulate s.toml --data data").exits(0);
    desk.copy("data/export", "published");
    for (lost, from) in [(&["log"][..], ""), (&["export/events"], ""), (&["log", "export/events"], "published")] {
        lost.iter().for_each(|part| fs::remove_dir_all(desk.path("data").join(part)).unwrap());
        desk.run("simulate s.toml --data data").exits(2).says(&["regnal restore"]);
        if !from.is_empty() {
            desk.run("restore --data data").exits(2).says(&["name a published copy"]);
        }
        desk.run(&format!("restore {from} --data data")).exits(0).says(&["It can start"]);
        desk.run("simulate s.toml --data data").exits(0);
        desk.run("audit data --against published").exits(0);
    }
}

/// `kept` and `early` are a backup and an export from part of the way.
fn with_early_copies() -> Desk {
    let desk = Desk::furnished();
    eventful(&desk, "until = 400\n");
    desk.run("simulate s.toml --data data").exits(0);
    desk.run("backup kept --data data").exits(0);
    desk.copy("data/export", "early");
    eventful(&desk, "");
    desk.run("simulate s.toml --data data").exits(0);
    desk
}

#[test]
fn no_restore_leaves_a_shorter_log_free_to_start() {
    let desk = with_early_copies();
    desk.copy("data", "sound");
    fs::remove_file(desk.path("data/head")).unwrap();
    desk.copy("early", "data/export");
    desk.run("restore --data data").exits(0);
    assert_eq!(desk.reigns("data/export"), EVENTFUL_REIGNS);

    ["data/log", "data/export/events"].iter().for_each(|part| fs::remove_dir_all(desk.path(part)).unwrap());
    for again in ["early", "early", "kept --latest"] {
        desk.run(&format!("restore {again} --data data")).exits(0).says(&["will not start yet", "it once had"]);
    }
    desk.run("backup behind --data data").exits(0);
    desk.run("restore behind --data moved --latest").exits(0).says(&["it once had"]);
    let mended = desk.run("restore sound --data moved --json").exits(0).lines().remove(0);
    assert!(mended["ready"] == true && mended["lost_evidence"] == 0, "{mended}");
}

#[test]
fn damage_never_spreads_to_a_backup_and_the_backup_mends_it_in_place() {
    let desk = with_early_copies();
    desk.run("backup kept --data data").exits(0);
    let evidence = files(&desk.path("data/evidence"));
    evidence.iter().for_each(|file| fs::write(file, "damaged").unwrap());
    ["data/packages", "data/export/samples"].iter().for_each(|part| fs::remove_dir_all(desk.path(part)).unwrap());
    desk.run("backup kept --data data").exits(0);
    desk.run("backup other --data data").exits(1).says(&["were left out", "regnal restore"]);

    fs::remove_file(desk.path("data/simulation/secret")).unwrap();
    desk.run("simulate s.toml --data data").exits(2).says(&["regnal restore BACKUP"]);
    desk.run("restore kept --data data").exits(0).says(&["It can start"]);
    assert!(!files(&desk.path("data/packages")).is_empty());
    desk.run("audit data --rerun 5 --store data/simulation/packages").exits(0).says(&["100.0%", "Rerun:"]);
    desk.run("backup other --data data").exits(0);
}

/// Backs up a running node, which then crowns bob, publishes that and loses its disk.
fn overtaken() -> Subnet {
    let mut subnet = Subnet::running();
    subnet.advance_to_weights(BURN);
    subnet.desk.run("backup kept").exits(0);
    subnet.crown("bob", "resnet");
    subnet.advance_to_weights(BOB_REIGNS);
    subnet.stop();
    subnet.desk.copy("data/export", "published");
    fs::remove_dir_all(subnet.desk.path("data")).unwrap();
    subnet.desk.run("restore kept").exits(0).says(&["It will not start yet"]);
    subnet.desk.run("run").exits(2).says(&["may lack events", "regnal restore URL", "--discontinuity"]);
    subnet
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_a_node_behind_what_it_published_waits_for_the_events_and_then_for_an_era() {
    let mut subnet = overtaken();
    subnet.desk.run("restore published").exits(0).says(&["evidence are lost", "It can start"]);
    let offered = subnet.ledger().offered.len();
    let head = subnet.ledger().finalized();
    subnet.start();
    subnet.advance("a transaction", |subnet| subnet.ledger().offered.len() > offered);
    assert!(subnet.ledger().finalized() >= head + 64);

    // The king's package was not in the backup, and is fetched again for its defence.
    subnet.desk.run("order open week-2.yaml --reason lost").exits(0);
    subnet.advance("the defence", |subnet| subnet.status().kings[0].defences == 1 && subnet.status().alarms.is_empty());
    subnet.stop();
    subnet.desk.run("audit data --against published").exits(0).says(&["restored"]);
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_a_discontinuity_is_admitted_in_the_log_and_the_chain_gives_back_the_king() {
    let mut subnet = overtaken();
    subnet.desk.run("restore --discontinuity fire").exits(0).says(&["It can start"]);
    subnet.start();
    subnet.advance("the crowning", |subnet| !subnet.status().kings.is_empty());
    subnet.stop();
    let admission = Event::Observed(Observation::Restored { discontinuity: Some("fire".into()) });
    assert!(subnet.events().contains(&admission));
    subnet.desk.run("audit data").exits(0).says(&["fire"]);
    subnet.desk.run("audit data --against published").exits(1).says(&["two histories"]);
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_an_anchor_on_chain_stops_a_stale_backup_from_starting() {
    let mut subnet = Subnet::configured();
    subnet.edit("[set]\n", &format!("[set]\nschedule.anchor_every = {TEMPO}\n"));
    subnet.edit("anchor = false", "anchor = true");
    subnet.start();
    subnet.stop();
    subnet.desk.run("backup kept").exits(0);
    subnet.start();
    let until = subnet.ledger().best() + 2 * TEMPO;
    subnet.advance("an anchor", |subnet| subnet.ledger().best() > until);
    subnet.stop();
    fs::remove_dir_all(subnet.desk.path("data")).unwrap();
    subnet.desk.run("restore kept --latest").exits(0).says(&["It can start"]);
    subnet.desk.run("run").exits(2).says(&["it has anchored", "regnal restore URL"]);
}

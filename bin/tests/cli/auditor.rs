//! An auditor with nothing but a URL, and a validator that follows one.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Command, Stdio},
};

use regnal_actors::chain::{Embedded, dev_hotkey};
use regnal_events::{
    Observation, Order, codec,
    gas::{Fact, Gas, Group, Samples},
};
use regnal_storage::DataDir;
use serde_json::{Value, json};

use crate::{
    common::{Desk, files},
    dishonest::honest,
    forgery::{Forgery, events},
    subnet::{BURN, Subnet},
    validator::BOB_REIGNS,
    web::{Server, file, response},
};

fn host(dir: PathBuf) -> Server {
    Server::start(move |request| match fs::read(dir.join(&request.path[1..])) {
        Ok(content) => file(request, &content, usize::MAX),
        Err(_) => response(404, "", b""),
    })
}

#[test]
fn an_empty_machine_with_a_url_reruns_public_samples_and_then_reads_only_what_is_new() {
    let (validator, auditor) = (honest(), Desk::new());
    let (server, hotkey) = (host(validator.path("data/export")), dev_hotkey(Embedded::VALIDATOR));
    let audit = |more: &str| {
        auditor.run(&format!("audit {} --hotkey {hotkey} --json {more}", server.url())).exits(0).lines().remove(0)
    };
    let report = audit("--rerun 20 --runs 1");
    assert_eq!(
        (&report["checked"], &report["hotkey"]),
        (&json!(["integrity", "decisions", "observations"]), &json!(hotkey))
    );
    let rerun = &report["reruns"][0];
    assert!(
        rerun["samples"] == 20 && rerun["mismatches"] == 0 && rerun["available"].as_u64() < rerun["total"].as_u64(),
        "{rerun}"
    );
    // Twenty draws miss a false tenth about one time in eight, and a false fifth one time in a hundred.
    assert!((0.1..0.2).contains(&rerun["detectable_share"].as_f64().unwrap()));
    assert!((0.3..0.9).contains(&report["recomputed_share"].as_f64().unwrap()), "{report}");
    assert_eq!(server.requests().iter().filter(|request| request.path.starts_with("/samples/")).count(), 20);

    let before = server.requests().len();
    assert_eq!(audit("")["counts"]["evidence"], report["counts"]["evidence"]);
    assert_eq!(
        server.requests()[before..].iter().map(|request| &request.path).collect::<Vec<_>>(),
        ["/identity", "/checkpoint"]
    );

    let fetched = auditor
        .run(&format!("fetch {} --event {} --samples 5 --fetched got --json", server.url(), rerun["event"]))
        .exits(0)
        .lines()
        .remove(0);
    let predicted = auditor.run(&format!(
        "predict --json --model {} {}",
        fetched["package"].as_str().unwrap(),
        fetched["samples"][0]["file"].as_str().unwrap()
    ));
    let [again, recorded] =
        [&predicted.exits(0).lines()[0]["logits"][0], &fetched["samples"][0]["output"]["Logits"][0]]
            .map(|logit| logit.as_f64().unwrap());
    assert!((again - recorded).abs() < 1e-4);
    assert_eq!(auditor.reigns(&server.url()), validator.reigns("data"));
    auditor.run(&format!("export {} copy", server.url())).exits(0);
    assert_eq!(files(&auditor.path("copy")).len(), files(&validator.path("data/export")).len());
    auditor.run(&format!("audit {}/nothing", server.url())).exits(2).says(&["neither a data directory nor an export"]);
}

#[test]
fn any_flipped_cut_or_missing_file_of_an_export_is_a_finding() {
    let desk = honest();
    desk.run("export data copy --evidence --samples").exits(0);
    assert_eq!(desk.run("audit copy --json").exits(0).lines()[0]["recomputed_share"], 1.0);
    let mut all = files(&desk.path("copy"));
    all.sort();
    let mut rng = fastrand::Rng::with_seed(0);
    for file in
        all.chunk_by(|a, b| a.parent() == b.parent()).flat_map(|folder| folder.iter().step_by(folder.len().div_ceil(4)))
    {
        let bytes = fs::read(file).unwrap();
        let mut flipped = bytes.clone();
        flipped[rng.usize(..bytes.len())] ^= 1 << rng.u8(..8);
        for changed in [Some(flipped), Some(bytes[..bytes.len() - 1].into()), Some(Vec::new()), None] {
            changed.map_or_else(|| fs::remove_file(file), |changed| fs::write(file, changed)).unwrap();
            assert_ne!(desk.run("audit copy --json").exits(1).lines()[0]["findings"], json!([]), "{file:?}");
        }
        fs::write(file, bytes).unwrap();
    }
    let report = desk.run("audit copy --json --rerun 10000 --runs 1").exits(0).lines().remove(0);
    assert_eq!(
        report["reruns"][0]["samples"], report["reruns"][0]["total"],
        "a chosen auditor can rerun the holdouts too"
    );
}

#[test]
fn following_reports_each_growth_and_ends_at_a_rewrite() {
    let desk = honest();
    let (honest, pause) = (<Forgery>::of(&desk), |reason| Observation::ordered(Order::Pause, reason));
    let show = |forgery: &Forgery, name: &str| {
        forgery.publish(name);
        std::os::unix::fs::symlink(name, desk.path("next")).unwrap();
        fs::rename(desk.path("next"), desk.path("site")).unwrap();
    };
    show(&honest, "first");
    let server = host(desk.path("site"));
    let mut watcher = desk
        .command(&format!("audit {} --follow --every 0.05 --json", server.url()))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut reports = BufReader::new(watcher.stdout.take().unwrap())
        .lines()
        .map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    assert_eq!(reports.next().unwrap()["events"], honest.events.len());
    show(&honest.clone().then(pause("a holiday")), "second");
    let grown = reports.next().unwrap();
    assert!(
        grown["ok"] == true
            && grown["notes"].as_array().unwrap().len() == 1
            && grown["notes"][0]["text"].to_string().contains("a holiday"),
        "{grown}"
    );
    show(&honest.clone().then(pause("an outage")), "third");
    assert!(reports.next().unwrap()["findings"].to_string().contains("rewritten or forked"));
    assert_eq!(watcher.wait().unwrap().code(), Some(1));
}

#[test]
fn what_was_checked_at_one_address_or_before_does_not_vouch_for_files_that_are_gone() {
    let desk = honest();
    ["a", "b"].iter().for_each(|site| desk.copy("data/export", site));
    let [a, b] = ["a", "b"].map(|site| host(desk.path(site)));
    desk.run(&format!("audit {}", a.url())).exits(0);
    fs::remove_dir_all(desk.path("b/evidence")).unwrap();
    desk.run(&format!("audit {}", b.url())).exits(1).says(&["is missing"]);
    fs::write(&crate::common::files(&desk.path("a/events"))[0], "cut").unwrap();
    desk.run(&format!("audit {} --full", a.url())).exits(1);
}

#[test]
fn a_receipt_proves_a_verdict_offline_and_no_changed_one_does() {
    let (desk, miner) = (honest(), Desk::new());
    desk.run(&format!("receipt data {}", dev_hotkey("nobody"))).exits(2).says(&["no verdict"]);
    desk.run(&format!("receipt data {} --out r.json", dev_hotkey("charlie"))).exits(0).says(&[
        "enters",
        "passes the exam",
        "Wrote",
    ]);
    let text = fs::read(desk.path("r.json")).unwrap();
    miner.write("r.json", &text);
    let proven = miner
        .run(&format!("verify-receipt r.json --json --hotkey {}", dev_hotkey(Embedded::VALIDATOR)))
        .exits(0)
        .lines()
        .remove(0);
    assert!(
        text.len() < 2000 && proven["verdict"].to_string().contains(&dev_hotkey("charlie").to_string()),
        "{proven}"
    );
    miner.run(&format!("verify-receipt r.json --hotkey {}", dev_hotkey("bob"))).exits(1);
    for at in (0..text.len()).step_by(23) {
        miner.write("r.json", [&text[..at], &[text[at] ^ 1], &text[at + 1..]].concat());
        miner.run("verify-receipt r.json").exits(1);
    }
}

#[test]
#[ignore = "needs Go, with golang.org/x/mod in its GOPATH"]
fn gos_transparency_log_library_accepts_our_checkpoints_and_proofs() {
    let desk = honest();
    let mut long = <Forgery>::of(&desk);
    (0..1100).for_each(|_| {
        long.events.extend(
            [Order::Pause, Order::Resume]
                .map(|order| regnal_events::Event::Observed(Observation::ordered(order, "filler"))),
        )
    });
    long.publish("long");
    desk.run(&format!("receipt long {} --out r.json", dev_hotkey("bob"))).exits(0);
    let reader = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/reader.go");
    let check = || {
        Command::new("go")
            .args(["run", reader])
            .args(["long", "data/export/checkpoint", "r.json"].map(|name| desk.path(name)))
            .output()
            .unwrap()
    };
    let output = check();
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        format!("{} events\n", long.events.len()),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    long.events.swap(5, 6);
    long.publish("long");
    assert!(!check().status.success());
}

/// What no outsider may learn of the holdouts that are not retired.
fn secrets(desk: &Desk, retired: &str) -> Vec<Vec<u8>> {
    let (evidence, mut secrets) = (DataDir::new(desk.path("data")).evidence(), Vec::new());
    let mut digests = Vec::new();
    for event in events::<Gas>(&desk.path("data/export")) {
        let Some(Fact::Frozen(window)) = event.fact() else { continue };
        // The manifest begins with the root seed, behind a version and a length.
        digests
            .push(regnal_events::Digest(evidence.get(&window.manifest).unwrap().unwrap()[2..34].try_into().unwrap()));
        for part in &window.parts[1..] {
            let Samples { datasets } = codec::decode(&evidence.get(part).unwrap().unwrap()).unwrap();
            for listing in datasets.into_iter().filter(|listing| listing.name != retired) {
                assert_eq!(Group::of_dataset(&listing.name), Group::Holdout);
                digests.extend(listing.samples.iter().map(|sample| sample.digest).chain([listing.seed]));
                secrets.push(listing.name.into_bytes());
            }
        }
    }
    assert!(digests.len() > 30 && !secrets.is_empty());
    secrets.extend(digests.iter().flat_map(|digest| [digest.0.into(), format!("{digest:.16}").into_bytes()]));
    secrets
}

/// Per-sample labels and outputs are stored only beside their samples' hashes.
#[track_caller]
fn assert_keeps(secrets: &[Vec<u8>], public: impl IntoIterator<Item = Vec<u8>>) {
    let starts: std::collections::HashSet<_> = secrets.iter().map(|secret| &secret[..12]).collect();
    for bytes in public {
        assert_eq!(bytes.windows(12).find(|window| starts.contains(window)).map(String::from_utf8_lossy), None);
    }
}

fn contents(dir: PathBuf) -> impl Iterator<Item = Vec<u8>> {
    files(&dir)
        .into_iter()
        .flat_map(|path| [fs::read(&path).unwrap_or_default(), path.into_os_string().into_encoded_bytes()])
}

#[test]
fn the_default_export_gives_away_no_holdout() {
    let desk = honest();
    desk.run("export data public").exits(0);
    assert_keeps(&secrets(&desk, ""), contents(desk.path("public")).chain(contents(desk.path("data/export"))));
    desk.run("export data private --evidence").exits(0);
    assert!(std::panic::catch_unwind(|| assert_keeps(&secrets(&desk, ""), contents(desk.path("private")))).is_err());
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_no_endpoint_gives_away_a_holdout_until_it_is_retired() {
    let mut subnet = Subnet::configured();
    subnet.edit("# listen = \"0.0.0.0:9635\"", "listen = \"127.0.0.1:0\"");
    subnet.edit("# listen = \"127.0.0.1:9634\"", "listen = \"127.0.0.1:0\"");
    subnet.start();
    subnet.crown("bob", "resnet");
    let (desk, order) = (&subnet.desk, |order: &str| subnet.desk.run(&format!("order {order} --reason weekly")));
    order("retire camera-holdout-a").exits(2).says(&["still holds out"]);
    order("open week-2.yaml").exits(0);
    subnet.advance("the release", |subnet| {
        subnet.node_log().contains("published: image/v1/0") && subnet.status().kings[0].defences == 1
    });

    let (monitor, export) = (subnet.address("metrics are"), subnet.address("export is"));
    let get = |url: String| regnal_web::agent().get(url).call().unwrap().body_mut().read_to_vec().unwrap();
    let served = |secrets: &[Vec<u8>]| {
        let root = desk.path("data/export");
        let mut paths: Vec<String> =
            files(&root).iter().map(|path| path.strip_prefix(&root).unwrap().display().to_string()).collect();
        let private =
            files(&desk.path("data/evidence")).into_iter().map(|path| path.file_name().unwrap().display().to_string());
        paths.extend(
            private.flat_map(|name| {
                ["evidence", "../evidence", "%2e%2e/evidence"].map(|folder| format!("{folder}/{name}"))
            }),
        );
        let urls = paths
            .iter()
            .map(|path| format!("{export}/{path}"))
            .chain(["healthz", "metrics"].map(|path| format!("{monitor}/{path}")));
        assert_keeps(secrets, urls.map(get).chain([subnet.node_log().into_bytes()]));
    };
    served(&secrets(desk, ""));
    let share =
        || desk.run(&format!("audit {export} --json")).exits(0).lines()[0]["recomputed_share"].as_f64().unwrap();

    let suite = fs::read_to_string(desk.path("week-2.yaml")).unwrap();
    desk.write(
        "week-3.yaml",
        suite.lines().filter(|line| !line.contains("camera-holdout-a")).collect::<Vec<_>>().join("\n"),
    );
    order("open week-3.yaml").exits(0);
    subnet.advance("the next version", |subnet| {
        subnet.node_log().contains("published: image/v2/0") && subnet.status().kings[0].defences == 2
    });
    let before = share();
    order("retire camera-holdout-a").exits(0);
    subnet.advance("the retirement", |subnet| subnet.node_log().contains("published: image/v1/1, image/v2/1"));
    assert!(share() > before);
    served(
        &secrets(desk, "camera-holdout-a")
            .into_iter()
            .filter(|secret| !b"camera-holdout-a".starts_with(&secret[..12]))
            .collect::<Vec<_>>(),
    );
    order("open week-1.yaml").exits(0);
    subnet.advance("the refusal", |subnet| subnet.status().causes.values().any(|cause| cause.contains("is retired")));
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_a_follower_sets_its_leaders_weights_and_keeps_the_last_good_ones_when_the_log_fails() {
    let mut subnet = Subnet::running();
    subnet.crown("bob", "resnet");
    subnet.stop();
    <Forgery>::of(&subnet.desk).publish("site");
    let (server, leader, follower) = (host(subnet.desk.path("site")), dev_hotkey("validator"), dev_hotkey("dave"));
    let mut burning =
        <Forgery>::of(&subnet.desk).then(Observation::ordered(Order::Burn(true), "none of it is decided on"));
    burning.publish("bad");
    burning = burning.decide_again();
    burning.publish("mended");
    for name in ["data", "regnal.toml"] {
        fs::rename(subnet.desk.path(name), subnet.desk.path(format!("leaders-{name}"))).unwrap();
    }

    subnet.ledger().stake(follower, 1000, true);
    subnet.ledger().seal(1);
    let network = subnet.endpoints[0].url();
    subnet
        .desk
        .run(&format!(
            "init --netuid 34 --network {network} --hotkey keys/dave --follow {} --leader {leader}",
            server.url()
        ))
        .exits(0);
    subnet.edit("mode = \"shadow\"", "mode = \"live\"");
    subnet.edit("[set]\n", "[set]\nleader.read_every = 4\nleader.stale_after = 40\nschedule.weights_every = 10\n");
    subnet.desk.run("doctor").exits(0);
    subnet.start();
    subnet.advance("the leader's weights", |subnet| subnet.ledger().weights(follower) == BOB_REIGNS);
    subnet.advance("staleness", |subnet| subnet.has_alarm("leader/stale", "is stale"));

    let show = |name: &str| {
        fs::remove_dir_all(subnet.desk.path("site")).unwrap();
        fs::rename(subnet.desk.path(name), subnet.desk.path("site")).unwrap();
    };
    show("bad");
    subnet.advance("the failure", |subnet| subnet.has_alarm("leader/failed", "is missing"));
    let applied = subnet.status().applied_at.unwrap();
    subnet.advance("two more rows", |subnet| subnet.status().applied_at.unwrap().0 > applied.0 + 15);
    assert_eq!(subnet.ledger().weights(follower), BOB_REIGNS);
    show("mended");
    subnet.advance("the leader's burn", |subnet| subnet.ledger().weights(follower) == BURN);
    subnet.stop();
    subnet.desk.run("audit data").exits(0);
}

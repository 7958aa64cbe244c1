//! The real node, through `simulate`.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::Stdio,
};

use crate::common::Desk;

pub const HEAD: &str = "rules = 'gas'\nsuite = 'week-1.yaml'\n";

pub fn submit(block: u64, miner: &str, package: &str) -> String {
    format!("[[submit]]\nblock = {block}\nminer = '{miner}'\npackage = '{package}'\n")
}

fn copy_model(desk: &Desk, to: &str, change: impl Fn(&str, Vec<u8>) -> Vec<u8>) {
    for name in ["config.json", "model.safetensors", "model_config.yaml"] {
        desk.write(format!("{to}/{name}"), change(name, fs::read(desk.path("models/convnext-a").join(name)).unwrap()));
    }
}

fn replace(bytes: Vec<u8>, from: &str, to: &str) -> Vec<u8> {
    String::from_utf8(bytes).unwrap().replace(from, to).into()
}

#[test]
fn broken_packages_are_rejected_with_their_reasons_while_the_node_goes_on() {
    let desk = Desk::furnished();
    desk.write("junk.zip", "not a zip");
    desk.write("media/camera/00000.png", "not an image");
    copy_model(&desk, "pickled", |_, bytes| bytes);
    desk.write("pickled/pytorch_model.bin", "x");
    copy_model(
        &desk,
        "misshapen",
        |name, bytes| if name == "config.json" { replace(bytes, "24", "25") } else { bytes },
    );
    copy_model(
        &desk,
        "swin",
        |name, bytes| if name == "config.json" { replace(bytes, "ConvNextFor", "BeitFor") } else { bytes },
    );
    // Finite weights and a finite normalisation, whose product is not.
    copy_model(&desk, "overflowing", |name, bytes| {
        if name == "model_config.yaml" { replace(replace(bytes, "0.485", "0"), "0.229", "1e-40") } else { bytes }
    });
    let packages = ["junk.zip", "pickled", "misshapen", "swin", "overflowing", "models/resnet"];
    desk.write(
        "s.toml",
        (1..)
            .zip(packages)
            .fold(HEAD.to_owned(), |text, (n, package)| text + &submit(10 * n, &format!("m{n}"), package)),
    );

    desk.run("simulate s.toml --data data").exits(0).says(&[
        "m1's submission is refused: it is not a readable zip",
        "m2's submission is refused: it holds \"pytorch_model.bin\"",
        "m3's submission is refused: the tensor",
        "m4's submission waits for a release that can run it",
        "m5's convnext-a fails its exam: it gave a logit that is not finite",
        "m6's resnet is crowned",
    ]);
    assert_eq!(
        fs::read_dir(desk.path("data/packages")).unwrap().count(),
        1,
        "only packages that pass the exam are kept"
    );
    desk.run("audit data").exits(0);
}

pub fn eventful(desk: &Desk, more: &str) {
    let script = [
        "rules = 'gas'\nrun_blocks = 3\n",
        more,
        "[[suite]]\nblock = 0\npath = 'week-1.yaml'\n[[suite]]\nblock = 900\npath = 'week-2.yaml'\n",
        &submit(10, "bob", "models/convnext-a"),
        "[[rule]]\nblock = 100\nset = { crown.margin = 0.9 }\n",
        &submit(200, "dave", "models/resnet"),
        "[[outage]]\nblock = 202\nblocks = 500\n",
        "[[deregister]]\nblock = 800\nminer = 'Bob'\n",
        &submit(1000, "eve", "models/convnext-b"),
    ];
    desk.write("s.toml", script.concat());
}

pub const EVENTFUL_REIGNS: [&str; 2] = ["convnext-a 16-900", "convnext-b 1006-null"];

#[test]
fn rule_changes_outages_and_deregistrations_play_out() {
    let desk = Desk::furnished();
    eventful(&desk, "");
    desk.run("simulate s.toml --data data").exits(0).says(&[
        "The rules change",
        "The node resumes, with the chain at block 702",
        "702  dave's resnet passes the exam",
        "Deregistered: bob",
        "bob's convnext-a loses its title: its hotkey is deregistered",
        "eve's convnext-b is crowned in the vacant image lane",
    ]);
    assert_eq!(desk.reigns("data"), EVENTFUL_REIGNS);
    desk.run("audit data").exits(0);
}

#[test]
fn the_log_does_not_depend_on_the_number_of_threads() {
    let desk = Desk::furnished();
    let models = ["hasty-vit", "convnext-a", "convnext-b", "resnet"];
    desk.write("s.toml", HEAD.to_owned() + &models.map(|model| submit(5, model, &format!("models/{model}"))).concat());
    let [one, many] = ["1", "5"].map(|threads| {
        let mut simulate = desk.command(&format!("simulate s.toml --data {threads}"));
        assert!(simulate.env("RAYON_NUM_THREADS", threads).output().unwrap().status.success());
        desk.run(&format!("audit {threads} --json")).exits(0).lines()[0]["root"].as_str().unwrap().to_owned()
    });
    assert_eq!(one, many);
}

#[test]
fn a_stopped_simulation_resumes_to_the_same_history_but_not_with_another_past() {
    let desk = Desk::furnished();
    for until in [11, 13, 400, 900] {
        eventful(&desk, &format!("until = {until}\n"));
        desk.run("simulate s.toml --data data").exits(0);
    }
    eventful(&desk, "set.crown.margin = 0.5\n");
    desk.run("simulate s.toml --data data").exits(2).says(&["a scenario that differs"]);
    eventful(&desk, "");
    desk.run("simulate s.toml --data data").exits(0);
    assert_eq!(desk.reigns("data"), EVENTFUL_REIGNS);
    desk.run("audit data").exits(0);
}

#[test]
fn a_simulation_can_move_with_its_datasets() {
    let (desk, elsewhere) = (Desk::furnished(), Desk::new());
    eventful(&desk, "until = 100\n");
    desk.run(&format!("simulate {} --data data", desk.path("s.toml").display())).exits(0);
    eventful(&desk, "");
    fs::rename(desk.path(""), elsewhere.path("moved")).unwrap();
    elsewhere.run("simulate moved/s.toml --data moved/data").exits(0);
    assert_eq!(elsewhere.reigns("moved/data"), EVENTFUL_REIGNS);
}

#[test]
fn a_killed_node_loses_nothing_that_it_told() {
    let desk = Desk::furnished();
    eventful(&desk, "");
    let mut told = Vec::new();
    for _ in 0..6 {
        let mut node =
            desk.command("simulate s.toml --data data").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let sentences = BufReader::new(node.stdout.take().unwrap()).lines().map(Result::unwrap);
        told.extend(sentences.filter(|line| line.starts_with("block") && !line.contains("resumes")).take(2));
        node.kill().unwrap();
        node.wait().unwrap();
    }
    assert!(told.len() >= 4 && told.iter().enumerate().all(|(index, line)| !told[..index].contains(line)), "{told:#?}");
    desk.run("simulate s.toml --data data").exits(0);
    assert_eq!(desk.reigns("data"), EVENTFUL_REIGNS);
    desk.run("audit data").exits(0);
}

#[test]
fn our_own_fault_parks_the_job_and_costs_the_miner_nothing() {
    let desk = Desk::furnished();
    let script =
        |until: &str| desk.write("s.toml", format!("{HEAD}{until}\n{}", submit(10, "bob", "models/convnext-a")));
    script("until = 11");
    desk.run("simulate s.toml --data data").exits(0);

    script("");
    fs::rename(desk.path("media/camera-holdout-a"), desk.path("moved")).unwrap();
    desk.run("simulate s.toml --data data").exits(2).says(&[
        "failed by the node's fault",
        "is parked after 3 failures",
        "camera-holdout-a",
    ]);
    assert_eq!(desk.reigns("data"), [""; 0]);
    for file in crate::common::files(&desk.path("data/export")) {
        assert!(
            !String::from_utf8_lossy(&fs::read(file).unwrap()).contains("camera-holdout"),
            "a failure names a holdout in public"
        );
    }

    fs::rename(desk.path("moved"), desk.path("media/camera-holdout-a")).unwrap();
    desk.run("simulate s.toml --data data").exits(0).says(&["bob's convnext-a is crowned"]);
    desk.run("audit data").exits(0);
}

#[test]
fn a_worker_that_dies_is_replaced_and_its_run_is_retried() {
    let desk = Desk::furnished();
    let script =
        |until: &str| desk.write("s.toml", format!("{HEAD}{until}\n{}", submit(10, "bob", "models/convnext-a")));
    script("until = 10");
    desk.run("simulate s.toml --data data").exits(0);
    // Without its manifest the child ends at once. Each attempt gets a new one.
    fs::rename(desk.path("data/evidence"), desk.path("moved")).unwrap();
    script("");
    desk.run("simulate s.toml --data data").exits(2).says(&[
        "11  The job exam/",
        "17  The job exam/",
        "its process ended",
    ]);
    fs::rename(desk.path("moved"), desk.path("data/evidence")).unwrap();
    desk.run("simulate s.toml --data data").exits(0).says(&["bob's convnext-a is crowned"]);
}

#[test]
fn a_bad_scenario_is_refused_before_anything_is_written() {
    let desk = Desk::furnished();
    for (text, remedy) in [
        ("rules = 'gass'\nsuite = 'week-1.yaml'".into(), "choose from gas"),
        (format!("{HEAD}run_block = 2"), "`run_blocks`"),
        (format!("{HEAD}set.crown.margn = 2"), "crown.margin"),
        (format!("{HEAD}[[rule]]\nblock = 5\nset.split.image = 0.9"), "sum to 1"),
        (format!("{HEAD}{}", submit(1, "a", "nowhere")), "relative to this file"),
        (format!("{HEAD}{0}{0}", submit(1, "a", "models/resnet")), "submits twice"),
        (format!("{HEAD}[[deregister]]\nblock = 5\nminer = 'nobody'"), "no earlier [[submit]]"),
    ] {
        desk.write("s.toml", text);
        desk.run("simulate s.toml --data data").exits(2).says(&[remedy]);
        assert!(!desk.path("data").exists());
    }
}

//! A validator and its generators, over real sockets.

use std::{
    collections::BTreeMap,
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    process::Stdio,
    sync::Barrier,
    thread,
};

use regnal_actors::{
    chain::dev_hotkey,
    generators::{Certificate, Wish, clock, epistula, sketch},
};
use regnal_chain::wallet::Signer;
use regnal_config::Conduct;
use regnal_events::{
    Decision, Event,
    gas::{
        self, Lane,
        generators::{Failure, Tier, Verdict},
    },
};
use rustix::process::Signal;

use crate::{
    common::Spawned,
    common::files,
    subnet::Subnet,
    web::{Server, response},
};

/// With the port of its callbacks.
fn challenging(rules: &str, more: &str) -> (Subnet, u16) {
    let (subnet, port) = (Subnet::configured(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port());
    subnet.desk.run("generator certificate sketcher").exits(0);
    subnet.edit(
        "\n[set]\n",
        &format!("\n[set]\ngenerators.checks.signers = ['{}']\n{rules}\n", Certificate::ORGANISATION),
    );
    let paths = "prompts = 'media/prompts.txt'\nanchors = 'sketcher/root.pem'\nclip = 'clip'\nstation = 'station'";
    subnet.edit(
        "# [generators]",
        &format!("[generators]\nlisten = '127.0.0.1:{port}'\nurl = 'http://127.0.0.1:{port}'\n{paths}\n{more}"),
    );
    (subnet, port)
}

fn go_local(subnet: &Subnet) {
    subnet.edit("# local_network = false", "local_network = true");
}

fn sketcher(subnet: &Subnet, conduct: &str) {
    let provider = |lane| {
        format!(
            "[[provider]]\napi = 'sketch'\nlane = '{lane}'\nmodel = 'pen'\nprice = 0\ncertificate = 'sketcher'\nconduct = '{conduct}'\n"
        )
    };
    subnet.desk.write(format!("{conduct}.toml"), format!("daily_cap = 0\n{}{}", provider("image"), provider("video")));
}

/// The reference miner, under the name of its conduct.
fn mine(subnet: &Subnet, conduct: &str) -> Spawned {
    subnet.enrol(conduct);
    sketcher(subnet, conduct);
    subnet.ledger().seal(1);
    let (address, network) =
        (TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap(), subnet.endpoints[1].url());
    let mut command = subnet.desk.command(&format!(
        "generator serve --providers {conduct}.toml --listen {address} --announce {address} --least-stake 0 --local-network --netuid 34 --network {network} --hotkey keys/{conduct}"
    ));
    let mut miner = Spawned::of(command.stderr(Stdio::null()));
    subnet.wait("the axon", |subnet| subnet.ledger().pooled() > 0);
    subnet.ledger().seal(1);
    let line = miner.line();
    assert!(line.contains(&format!("know as {address}")), "{line}");
    miner
}

fn verdicts(subnet: &Subnet) -> Vec<Verdict> {
    let verdict =
        |event| if let Event::Decided(Decision::Ruled(gas::Verdict::Generators(it))) = event { Some(it) } else { None };
    subnet.events().into_iter().filter_map(verdict).collect()
}

fn has_logged(subnet: &Subnet, fact: &str) -> bool {
    subnet.events().iter().any(|event| format!("{event:?}").contains(fact))
}

fn said(subnet: &Subnet, words: &str) -> usize {
    subnet.node_log().matches(words).count()
}

fn paid(subnet: &Subnet) -> BTreeMap<u16, u16> {
    subnet.ledger().weights(subnet.hotkey).into_iter().collect()
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_each_conduct_gets_its_outcome_and_whoever_fools_the_king_is_paid() {
    let rules = "generators.rounds = {every = 40, silence_blocks = 30, video_odds = 0}\ngenerators.rewards.every = 10";
    let (mut subnet, _) = challenging(rules, "providers = 'honest.toml'\nown_media = 1");
    go_local(&subnet);
    let conducts = ["honest", "subtle", "duplicating", "unsigned", "stale", "off-prompt", "silent"];
    let _miners = conducts.map(|conduct| mine(&subnet, conduct));
    let own = fs::read_to_string(subnet.desk.path("honest.toml")).unwrap();
    subnet.desk.write("honest.toml", &own[..own.rfind("[[provider]]").unwrap()]);
    subnet.desk.run("doctor").exits(0).says(&["64 prompts"]);
    subnet.start();
    subnet.commit("bob", "resnet", "resnet.zip");
    for round in 1..=3 {
        let of_round = format!("image for round {round} ");
        subnet.advance("the round", |subnet| has_logged(subnet, &format!("Drawn {{ round: {round}")));
        subnet.wait("six outcomes", |subnet| {
            said(subnet, &format!("{of_round}is verified")) + said(subnet, &format!("{of_round}fails")) == 6
        });
    }
    subnet.advance("the silence, and the filing", |subnet| {
        said(subnet, "in time") >= 3 && files(&subnet.desk.path("station/image")).len() >= 12
    });
    assert_eq!(Vec::from_iter(paid(&subnet).into_keys()), [0, 2], "nobody has fooled a detector yet");

    let outcomes = |conduct: &str| {
        let own = verdicts(&subnet)
            .into_iter()
            .filter(|verdict| verdict.task().is_some_and(|task| task.hotkey == dev_hotkey(conduct) && task.round <= 3));
        Vec::from_iter(own.filter_map(|verdict| match verdict {
            Verdict::Received(_) => None,
            Verdict::Failed { failure, .. } => Some(Err(failure)),
            other => Some(Ok(matches!(other, Verdict::Verified { price: 1.0, .. }))),
        }))
    };
    // The demo's CLIP misjudges a sketch now and then.
    for conduct in ["honest", "subtle"] {
        let outcomes = outcomes(conduct);
        assert!(
            outcomes.contains(&Ok(true))
                && outcomes
                    .iter()
                    .all(|it| matches!(it, Ok(true) | Err(Failure::OffPrompt(_) | Failure::MeansAlike(_)))),
            "{outcomes:?}"
        );
    }
    assert!(matches!(
        outcomes("duplicating")[..],
        [_, Err(Failure::LooksAlike { bits: 0, .. }), Err(Failure::LooksAlike { .. })]
    ));
    assert_eq!(outcomes("unsigned"), vec![Err(Failure::NoCredential("it has no manifest".into())); 3]);
    assert!(outcomes("stale").iter().filter(|it| matches!(it, Err(Failure::Stale(_)))).count() == 3);
    assert!(outcomes("off-prompt").iter().filter(|it| matches!(it, Err(Failure::OffPrompt(_)))).count() == 3);
    assert_eq!(outcomes("silent"), vec![Err(Failure::Silent); 3]);

    subnet.desk.run("order open week-3.yaml --reason weekly").exits(0);
    subnet.advance("the subtle one's pay", |subnet| paid(subnet).contains_key(&6));
    let paid = paid(&subnet);
    assert!(
        said(&subnet, "defends its title") == 1 && paid.get(&5) < paid.get(&6) && paid.range(8..).count() == 0,
        "{paid:?}"
    );
    subnet.stop();
    subnet
        .desk
        .run(&format!("explain data {}", dev_hotkey("subtle")))
        .exits(0)
        .says(&["took its media for real in", "Its latest reward is"]);
    assert_eq!(subnet.desk.run("audit data --json").exits(0).lines()[0]["recomputed_share"], 1.0);
}

#[test]
#[ignore = "needs ffmpeg, and the runtime's metadata in REGNAL_SHARED"]
fn shared_a_video_is_checked_priced_and_filed() {
    let (mut subnet, _) = challenging("generators.rounds = {every = 20, video_odds = 1, tier_odds = [0, 1, 0]}", "");
    go_local(&subnet);
    let _miner = mine(&subnet, "honest");
    subnet.start();
    // √(0.0132 / 0.03) is raised to 1, and then it falls one tier short.
    subnet.wait("the verdict", |subnet| {
        said(subnet, "video for round 1 is verified, with a price multiplier of 0.60") == 1
    });
    subnet.advance("the filing", |subnet| files(&subnet.desk.path("station/video")).len() >= 2);
}

/// One server for so many miners, which accepts every challenge.
fn crowd(subnet: &Subnet, miners: usize) -> (Server, Vec<String>) {
    let server = Server::start(|request| match request.path.as_str() {
        "/miner_info" => response(200, "", br#"{"miner_type": "GENERATOR"}"#),
        _ => response(202, "", br#"{"task_id": "same"}"#),
    });
    let names = Vec::from_iter((0..miners).map(|number| format!("miner{number}")));
    for name in &names {
        subnet.enrol(name);
        subnet.ledger().serve(dev_hotkey(name), server.port);
    }
    subnet.ledger().seal(1);
    (server, names)
}

fn delivery(subnet: &Subnet, miner: &str, body: &[u8], more: &str) -> Vec<u8> {
    let signed = epistula::sign(&Signer::development(miner), subnet.hotkey, body, epistula::now_ms());
    let signed = String::from_iter(signed.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
    let length =
        if more.contains("Content-Length") { String::new() } else { format!("Content-Length: {}\r\n", body.len()) };
    let head = "POST /generative_callback HTTP/1.1\r\nHost: x\r\nConnection: close\r\nContent-Type: image/png\r\ntask-id: same";
    [format!("{head}\r\n{signed}{length}{more}\r\n").as_bytes(), body].concat()
}

fn post(port: u16, request: &[u8]) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    stream.write_all(request).and_then(|()| stream.read_to_string(&mut answer)).unwrap();
    format!("{} {}", &answer[9..12], answer.split("\r\n\r\n").nth(1).unwrap())
}

fn sketch_for(subnet: &Subnet, server: &Server, miner: &str, seed: u64) -> Vec<u8> {
    let hotkey = dev_hotkey(miner).to_string().to_lowercase();
    let request =
        server.requests().into_iter().rfind(|request| request.header("epistula-signed-for") == Some(&hotkey)).unwrap();
    let prompt = serde_json::from_str::<serde_json::Value>(&request.body).unwrap()["prompt"].as_str().unwrap().into();
    let (wish, certificate) = (
        Wish { prompt, lane: Lane::Image, tier: Tier::Low },
        Certificate::read(&subnet.desk.path("sketcher")).unwrap(),
    );
    sketch::answer(&wish, Conduct::Honest, &certificate, "pen", seed, clock()).unwrap().unwrap()
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_fifty_deliveries_at_once_are_all_judged_while_the_chain_is_followed() {
    let (mut subnet, port) =
        challenging("generators.rounds = {every = 9000, silence_blocks = 9000, video_odds = 0}", "");
    go_local(&subnet);
    let (server, names) = crowd(&subnet, 50);
    subnet.start();
    subnet.wait("the challenges", |subnet| has_logged(subnet, "Sent { round: 1"));
    let media = Vec::from_iter(names.iter().zip(1..).map(|(name, seed)| sketch_for(&subnet, &server, name, seed)));
    let requests = Vec::from_iter(names.iter().zip(&media).map(|(name, media)| delivery(&subnet, name, media, "")));
    let streams = Vec::from_iter(requests.iter().map(|request| {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.write_all(&request[..request.len() - 1]).map(|()| (stream, request[request.len() - 1])).unwrap()
    }));
    let follow = || {
        subnet.ledger().seal(2);
        subnet.sync();
    };
    follow();
    let barrier = &Barrier::new(streams.len());
    thread::scope(|scope| {
        for (mut stream, last) in streams {
            scope.spawn(move || {
                let (_, mut answer) = (barrier.wait(), String::new());
                stream.write_all(&[last]).and_then(|()| stream.read_to_string(&mut answer)).unwrap();
                assert!(answer.ends_with("it is received"), "{answer}");
            });
        }
        follow();
    });
    // Each was in the log before it was answered.
    subnet.signal(Signal::KILL);
    subnet.start();
    subnet.wait("fifty outcomes", |subnet| verdicts(subnet).len() == 100);
    // The demo's CLIP misjudges a sketch now and then.
    let is_judged = |it: &&Verdict| {
        matches!(
            it,
            Verdict::Verified { .. } | Verdict::Failed { failure: Failure::OffPrompt(_) | Failure::MeansAlike(_), .. }
        )
    };
    assert_eq!(verdicts(&subnet).iter().filter(is_judged).count(), 50);
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_tasks_outlive_a_restart_and_only_their_own_miners_end_them() {
    let (mut subnet, port) =
        challenging("generators.rounds = {every = 9000, silence_blocks = 20, video_odds = 0, media_mib = 1}", "");
    go_local(&subnet);
    let (server, _) = crowd(&subnet, 4);
    subnet.start();
    subnet.wait("the challenges", |subnet| has_logged(subnet, "Sent { round: 1"));
    subnet.signal(Signal::KILL);
    subnet.start();
    let media = sketch_for(&subnet, &server, "miner0", 1);
    let deliver = |miner: &str, body: &[u8], more: &str| post(port, &delivery(&subnet, miner, body, more));
    assert!(deliver("nobody", b"x", "").starts_with("401"));
    assert_eq!(deliver("bob", &media, ""), "200 no such task is open");
    assert!(deliver("miner0", b"", "Content-Length: 1048577\r\n").starts_with("413"));
    let mut request = delivery(&subnet, "miner0", &media, "");
    assert_eq!(post(port, &request), "200 it is received");
    assert_eq!(post(port, &request), "400 it has been seen before");
    *request.last_mut().unwrap() ^= 1;
    assert_eq!(post(port, &request), "400 its signature does not hold");
    assert!(deliver("miner1", &media[..200], "").starts_with("400 it is undecodable"));
    assert_eq!(
        deliver("miner2", br#"{"error_message": "no credit"}"#, "task-status: failed\r\n"),
        "200 the failure is recorded"
    );
    // The fourth may have tried while the node was down.
    subnet.advance("the lapse", |subnet| said(subnet, "ends with no outcome") == 1 && said(subnet, "is verified") == 1);
    assert_eq!((said(&subnet, "round 1 fails"), said(&subnet, "gave up: no credit")), (2, 1));
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_no_private_address_is_challenged() {
    let (mut subnet, _) = challenging("generators.rounds.video_odds = 0", "");
    let (server, _) = crowd(&subnet, 1);
    subnet.start();
    subnet.wait("the draw", |subnet| has_logged(subnet, "Drawn { round: 1"));
    assert!(server.requests().is_empty());
}

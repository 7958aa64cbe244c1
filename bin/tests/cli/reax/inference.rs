//! The inference lane on loopback, and our server of the engine API.

use std::{
    collections::BTreeSet,
    io::{Read, Write},
    net::{SocketAddr, TcpListener},
    os::unix::net::UnixStream,
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::Result;
use axum::{Router, body::Body, middleware::map_response, response::Response};
use regnal_actors::{
    block_on,
    btauth::{self, Claim},
    chain::dev_hotkey,
    reax::{
        decisions::{Decider, Decision, Pinned, api, items},
        inference::{
            miner::{Backend, Miner},
            prober::{Barrage, Prober},
            protocol::{self, Request, Signed},
        },
    },
    worker::{Bounds, Sandbox},
};
use regnal_chain::{Field, wallet::Signer};
use regnal_config::Preset;
use regnal_events::{
    Digest, Event, Observation, State,
    reax::{Fact, Reax, inference},
};
use serde_json::{Value, json};

use super::{furnish, furnish_fully};
use crate::{
    common::{Desk, Spawned},
    forgery::{self, Forgery},
    subnet::Subnet,
};

const POOL: &str = "s1-cpu";

/// A model on a machine that takes at least so long over each request, one after another.
#[derive(Clone)]
struct Machine(Option<Arc<Decider>>, Arc<tokio::sync::Mutex<Duration>>);

impl Machine {
    fn new(model: Option<&Arc<Decider>>, ms: u64) -> Self {
        Self(model.cloned(), Arc::new(Duration::from_millis(ms).into()))
    }
}

impl Backend for Machine {
    async fn answer(&self, decisions: &[Decision]) -> Result<Vec<Vec<f64>>> {
        let turn = self.1.lock().await;
        tokio::time::sleep(*turn).await;
        drop(turn);
        match &self.0 {
            Some(model) => model.ask(decisions).await,
            None => Ok(decisions.iter().map(|it| vec![1.0 / it.options.len() as f64; it.options.len()]).collect()),
        }
    }
}

fn miner(name: &str, manifest: &str, machine: Machine) -> Router {
    let validators = tokio::sync::watch::channel(BTreeSet::from([dev_hotkey("validator")])).1;
    Miner {
        signer: Signer::development(name).into(),
        validators,
        pools: [(POOL.into(), (manifest.into(), machine))].into(),
    }
    .routes()
}

fn listen(routes: Router) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    listener.set_nonblocking(true).unwrap();
    thread::spawn(move || {
        block_on(async { Ok(axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await?) })
    });
    address
}

/// With its manifest.
fn load(desk: &Desk, model: &str) -> (Arc<Decider>, String) {
    let mut rules = "reax".parse::<Preset>().unwrap().rules::<Reax>([]).unwrap();
    rules.run.precision = regnal_events::Arithmetic::Fp32;
    let pinned =
        Pinned::for_pool(POOL, &desk.path(model), regnal_engine::DeviceId::Cpu, &desk.path("cache"), &rules).unwrap();
    let sandbox = Sandbox::new(env!("CARGO_BIN_EXE_regnal").into(), Bounds::usual());
    let manifest = pinned.manifest(POOL, &sandbox).unwrap();
    (Decider::start(pinned, &sandbox).unwrap().into(), manifest)
}

fn state(subnet: &Subnet) -> State<Reax> {
    let mut events = forgery::events::<Reax>(&subnet.desk.path("data/export")).into_iter();
    let mut state = State::from_genesis(events.next().unwrap()).unwrap();
    events.for_each(|event| state.apply(&event));
    state
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_each_kind_of_miner_gets_what_the_rules_give() {
    let mut subnet = Subnet::new();
    furnish_fully(&subnet.desk);
    subnet.init_with("--rules reax --suite pool.toml").exits(0);
    let ((model, manifest), (other, _)) = (load(&subnet.desk, "steady"), load(&subnet.desk, "base"));
    // A machine answers at most 4 requests in a window, so sharing it shows whatever else this one is doing.
    let pool =
        "pools.s1-cpu = { window_seconds = 4.5, cap = 100.0, unit = 2.0, fast_seconds = 0.0, slow_seconds = 20.0 }";
    let probe = "probe = { newcomer_rounds = 4, one_in = 4000000000, spread_ms = 1e5, lag_ms = 1e5, busy = 9.0 }";
    subnet
        .edit("\n[set]\n", &format!("\n[set]\nrun.precision = 'fp32'\ninference = {{ every = 1, {pool}, {probe} }}\n"));
    subnet.edit("mode = \"shadow\"", "mode = \"live\"");
    subnet.edit("# local_network = false", "local_network = true");
    subnet.edit("# [inference.s1-cpu]\n# model = \"models/s1-cpu\"", "[inference.s1-cpu]\nmodel = \"steady\"");

    let (shared, forge) =
        (Machine::new(Some(&model), 1000), async |response: Response| response.map(|_| Body::from("{}")));
    let field = format!("reax-s1/1:{POOL}:{manifest}");
    for (name, routes) in [
        ("slow", miner("slow", &manifest, Machine::new(Some(&model), 1000))),
        ("other", miner("other", &manifest, Machine::new(Some(&other), 0))),
        ("forger", miner("forger", &manifest, Machine::new(Some(&model), 0)).layer(map_response(forge))),
        ("twin", miner("twin", &manifest, shared.clone())),
        ("twain", miner("twain", &manifest, shared)),
        ("dead", Router::new()),
    ] {
        subnet.enrol(name);
        subnet.ledger().serve(dev_hotkey(name), listen(routes).port());
        subnet.ledger().commit(dev_hotkey(name), &[Field::Plain(field.clone().into())]);
    }
    // The honest one is the command, and has an entry too.
    let entry = format!("reax-spec/1:generalist:{}", super::BASE);
    subnet.ledger().commit(dev_hotkey("bob"), &[Field::Plain(entry.clone().into())]);
    subnet.ledger().seal(2);
    let (address, network) =
        (TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap(), subnet.endpoints[0].url());
    let mut bob = Spawned::of(&mut subnet.desk.command(&format!(
        "reax serve --pool {POOL}=steady --listen {address} --announce {address} --local-network --least-stake 0 \
         --set run.precision='fp32' --netuid 34 --network {network} --hotkey keys/bob"
    )));
    for what in ["the axon", "the commitment"] {
        subnet.wait(what, |subnet| subnet.ledger().pooled() > 0);
        subnet.ledger().seal(1);
    }
    assert!(bob.line().contains(&manifest) && bob.line().contains("Serving on"));
    let chain = regnal_config::NodeConfig::read(&subnet.desk.path("regnal.toml")).unwrap().chain;
    let fields = block_on(async {
        regnal_actors::validator::subtensor(&chain, None, dev_hotkey("bob"), false).own_commitment().await
    });
    assert_eq!(fields.unwrap(), [entry.into_bytes(), field.into_bytes()]);

    // All of that was before the history begins.
    subnet.ledger().seal(2);
    subnet.desk.run("doctor").says(&[&format!("{POOL} has the manifest {manifest}")]);
    subnet.start();
    let record = |state: &State<Reax>, name| {
        *state.rulebook().inference().records().find(|it| it.1 == dev_hotkey(name)).unwrap().2
    };
    subnet.advance("a probe, and pay", |subnet| {
        thread::sleep(Duration::from_millis(200));
        let state = state(subnet);
        state.rulebook().inference().records().any(|(.., record)| record.capacity.is_some())
            && record(&state, "twin").average > 0.35
    });
    subnet.desk.run("order pause --reason enough").exits(0);
    let state = state(&subnet);
    let [bob, slow, twin, twain] = ["bob", "slow", "twin", "twain"].map(|name| record(&state, name));
    let [bobs, slows, twins, twains] = [bob, slow, twin, twain].map(|record| record.capacity.unwrap());
    assert!(bob.average > slow.average && bobs > slows && slows > 0.0, "{bob:?} {slow:?}");
    assert!(twins + twains <= 16.0 / 4.5 + 1e-9 && twins + twains > 0.0, "{twin:?} {twain:?}");
    for (name, outcome) in [
        ("other", inference::Outcome::Struck),
        ("forger", inference::Outcome::Invalid),
        ("dead", inference::Outcome::Silent),
    ] {
        assert_eq!((record(&state, name).outcome, record(&state, name).average), (Some(outcome), 0.0));
    }
    let earners = [("bob", bob), ("slow", slow), ("twin", twin), ("twain", twain)]
        .map(|(name, it)| (name, it.average * it.capacity.unwrap()));
    let (total, shares) = (earners.iter().map(|(_, score)| score).sum::<f64>(), state.payout().shares);
    assert!(
        earners
            .iter()
            .all(|(name, score)| (shares.get(&dev_hotkey(name)).unwrap_or(&0.0) - 0.4 * score / total).abs() < 1e-9),
        "{shares:?}"
    );
    let row = Vec::from_iter(
        state.payout().resolve(state.chain()).unwrap().iter().map(|weight| (weight.uid.0, weight.value)),
    );
    subnet.advance_to_weights(&row);
    subnet.stop();
    subnet
        .desk
        .run(&format!("explain data {}", dev_hotkey("twin")))
        .exits(0)
        .says(&["Its average is", "Under a probe"]);
    subnet.desk.run(&format!("audit data --archive {network}")).exits(0);
}

#[test]
fn a_miner_answers_only_fresh_requests_of_validators_and_a_reply_must_follow_from_its_probabilities() {
    let (manifest, agent) = ("0".repeat(16), regnal_web::agent());
    let url = format!("http://{}{}", listen(miner("bob", &manifest, Machine::new(None, 0))), protocol::PATH);
    let request = Request::generate(Digest::of("1"), POOL, &manifest, 16);
    let post = |body: &[u8], signer: &str, nonce: u128, again: Option<&str>| {
        let headers =
            btauth::sign(&Signer::development(signer), dev_hotkey("bob"), protocol::subject(Digest::of(body)), nonce);
        let repeated = headers.iter().filter(|(name, _)| Some(*name) == again);
        headers
            .iter()
            .chain(repeated)
            .fold(agent.post(&url), |call, (name, value)| call.header(*name, value))
            .send(body)
            .unwrap()
    };
    let (body, nonce) = (request.body(), btauth::now());
    let mut response = post(&body, "validator", nonce, None);
    let reply = Signed { claim: Claim::read(response.headers()), body: response.body_mut().read_to_vec().unwrap() };
    assert!(request.check(&reply, dev_hotkey("bob"), dev_hotkey("validator")).is_some());
    assert!(request.check(&reply, dev_hotkey("dave"), dev_hotkey("validator")).is_none());
    assert!(
        Request::generate(Digest::of("2"), POOL, &manifest, 16)
            .check(&reply, dev_hotkey("bob"), dev_hotkey("validator"))
            .is_none()
    );

    let edited = |old: &str, new: &str| str::from_utf8(&body).unwrap().replacen(old, new, 1).into_bytes();
    for (response, status) in [
        (post(&body, "validator", nonce, None), 401),
        (post(&body, "validator", nonce - 11_000_000_000, None), 401),
        (post(&body, "validator", btauth::now(), Some("x-bittensor-nonce")), 401),
        (post(&body, "dave", btauth::now(), None), 403),
        (post(&edited(&manifest, "1111111111111111"), "validator", btauth::now(), None), 409),
        (post(&edited("{", "{\"more\":1,"), "validator", btauth::now(), None), 400),
        (post(&edited("\"d1\"", "\"d0\""), "validator", btauth::now(), None), 400),
    ] {
        assert_eq!(response.status(), status);
    }

    let text = String::from_utf8(reply.body).unwrap();
    let is_taken = |body: String| {
        let subject = btauth::Subject {
            method: "REAX-RESPONSE",
            target: &format!("/v1/s1/decide/{}", request.id),
            body: Digest::of(&body),
        };
        let claim = Claim::read(&btauth::headers(&Signer::development("bob"), dev_hotkey("validator"), subject));
        request.check(&Signed { claim, body: body.into() }, dev_hotkey("bob"), dev_hotkey("validator")).is_some()
    };
    assert!(is_taken(text.clone()));
    for (old, new) in [
        ("\"noul\":0.5", "\"noul\":0.6"),
        ("\"noul\":0.5", "\"noul\":0.5,\"confidence\":0.5"),
        ("\"true\":0.5", "\"true\":0.5,\"true\":0.5"),
        ("\"false\":0.5", "\"false\":0.51"),
        ("\"choice\":\"", "\"choice\":\"x"),
        ("\"score\":", "\"score\":1"),
        ("not at all", "hardly"),
        ("\"id\":\"d1\"", "\"id\":\"d0\""),
        ("\"results\"", "\"more\":1,\"results\""),
    ] {
        assert!(text.contains(old) && !is_taken(text.replacen(old, new, 1)), "{new}");
    }
}

#[test]
fn a_probe_that_swamps_the_prober_is_discarded() {
    let rules = "reax".parse::<Preset>().unwrap().rules::<Reax>([]).unwrap().inference.probe;
    let (address, body) = (listen(Router::new().fallback(async || "")), axum::body::Bytes::from_static(b"{}"));
    // No core signs and sends these in so short a window.
    let barrage = |_| {
        let (bodies, window) = (vec![(body.clone(), Digest::default()); 9], Duration::from_millis(20));
        (
            Some(address),
            Barrage { miner: dev_hotkey("bob"), bodies, lanes: 1, window, release: Duration::ZERO, reply_bytes: 9 },
        )
    };
    let salvo = Prober { signer: Signer::development("validator").into(), threads: 1 }
        .fire((0..2000).map(barrage).collect())
        .unwrap();
    assert!(rules.discards(salvo.strain), "{}", salvo.strain);
}

#[test]
fn our_engine_serves_the_engine_api() {
    let desk = Desk::furnished();
    furnish(&desk);
    desk.write("token", "\u{feff}secret\r\n");
    let serve = "reax engine serve --model steady --socket s --token-file token --set run.precision='fp32'";
    desk.run(serve).exits(2).says(&["give a --temperature"]);
    let mut server = Spawned::of(desk.command(serve).env("REAX_MODEL", "mammoth-1"));
    assert!(server.line().contains("a temperature of 1"));
    let ask = |token: &str, body: &str| {
        let (mut stream, mut reply) = (UnixStream::connect(desk.path("s")).unwrap(), String::new());
        write!(
            stream,
            "POST {} HTTP/1.0\r\nX-S1M-Internal-Token: {token}\r\nContent-Length: {}\r\n\r\n{body}",
            api::DECIDE,
            body.len()
        )
        .unwrap();
        stream.read_to_string(&mut reply).unwrap();
        (reply[9..12].parse::<u16>().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.to_owned())
    };
    // It reads a question as a draw does.
    let line = std::fs::read_to_string(desk.path("items.jsonl"))
        .unwrap()
        .lines()
        .find(|line| line.contains("tool_choice"))
        .unwrap()
        .to_owned();
    desk.write("one.jsonl", &line);
    desk.run("eval --rules reax --items one.jsonl --model steady --responses out.jsonl --set score.temperature=1.0 --set run.precision='fp32'").exits(0);
    let (item, due): (Value, Value) =
        (line.parse().unwrap(), std::fs::read_to_string(desk.path("out.jsonl")).unwrap().parse().unwrap());
    let question = json!({"type": "choice", "instructions": item["questions"][0]["instructions"], "criteria": item["questions"][0]["criteria"]});
    let body = json!({"request_id": "1", "state": item["state"], "questions": {"q": question}}).to_string();
    let answer: Value = ask("secret", &body).1.parse().unwrap();
    crate::read::assert_close(&answer["answers"]["q"]["probabilities"], &due["probs"], 1e-5, "");

    let mut rng = fastrand::Rng::with_seed(1);
    let pictured = Decision { image: Some(items::picture(&mut rng)), ..items::decision(&mut rng) };
    assert_eq!(
        [
            ask("wrong", &body).0,
            ask("secret", "{}").0,
            ask("secret", &api::request(&pictured, Duration::from_secs(60))).0
        ],
        [401, 422, 422]
    );
    for decision in (0..12).map(|_| items::decision(&mut rng)) {
        assert!(
            decision
                .read_engines(ask("secret", &api::request(&decision, Duration::from_secs(60))).1.as_bytes())
                .is_some()
        );
    }
}

#[test]
fn a_false_distance_is_caught_from_the_evidence() {
    let desk = Desk::furnished();
    furnish_fully(&desk);
    let server = "[inference.s1-cpu]\nmodel = 'base'\n[[server]]\nblock = 1\nminer = 'bob'\npool = 's1-cpu'\nrate = 2\nconduct = 'other-model'\n";
    desk.write("s.toml", format!("rules = 'reax'\nsuite = 'pool.toml'\nuntil = 15\n{server}"));
    desk.run("simulate s.toml --data data").exits(0).says(&["a strike"]);
    desk.run("export data sealed --evidence").exits(0);
    std::fs::rename(desk.path("sealed/sealed"), desk.path("data/export/sealed")).unwrap();
    let mut forged = Forgery::<Reax>::of(&desk);
    let at = forged.position(|event| matches!(event.fact(), Some(Fact::Inference(inference::Fact::Tested { .. }))));
    let Event::Observed(Observation::Reported(Fact::Inference(inference::Fact::Tested { pools, .. }))) =
        &mut forged.events[at]
    else {
        panic!()
    };
    pools[0].trials.as_mut().unwrap()[0].reply =
        inference::Reply::Checked { seconds: 0.0, comparison: Default::default() };
    forged.decide_again().is_caught("", at, &["are not those that its evidence gives"]);
}

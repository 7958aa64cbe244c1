//! The API, and the pages in a browser.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Command, Stdio},
};

use regnal_actors::chain::dev_hotkey;
use serde_json::Value;

use crate::{
    common::{Desk, Ran},
    node::{HEAD, submit},
    subnet::Subnet,
};

const MARKUP: &str = "<img src=x onerror=alert(1)>";

pub struct Served(Child, pub String);

impl Served {
    /// Bob reigns with a model named in markup, and running `s.toml` again crowns `resnet`.
    fn new(desk: &Desk) -> Self {
        let settings = fs::read_to_string(desk.path("models/convnext-a/model_config.yaml")).unwrap();
        desk.write("models/convnext-a/model_config.yaml", settings.replacen("convnext-a", &format!("'{MARKUP}'"), 1));
        let script = submit(10, "bob", "models/convnext-a") + &submit(50, "eve", "models/resnet");
        desk.write("s.toml", format!("{HEAD}until = 50\n{script}"));
        desk.run("simulate s.toml --data data").exits(0);
        desk.write("s.toml", format!("{HEAD}{script}"));
        Self::of(desk)
    }

    pub fn of(desk: &Desk) -> Self {
        let mut child = desk.command("serve data --listen 127.0.0.1:0 --json").stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self(child, serde_json::from_str::<Value>(&line).unwrap()["dashboard"].as_str().unwrap().into())
    }

    pub fn get(&self, path: &str) -> (u16, Value) {
        let mut response = regnal_web::agent().get(format!("{}{path}", self.1)).call().unwrap();
        (response.status().as_u16(), serde_json::from_str(&response.body_mut().read_to_string().unwrap()).unwrap())
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn the_api_agrees_with_the_commands_follows_the_log_and_gives_away_nothing_sealed() {
    let desk = Desk::furnished();
    let (served, eve) = (Served::new(&desk), dev_hotkey("eve"));
    assert!(served.get("/api/queue").1["items"][0]["reasons"].to_string().contains("waits for its exam"));
    let stream = regnal_web::agent().get(format!("{}/api/stream", served.1)).call().unwrap().into_body().into_reader();
    desk.run("simulate s.toml --data data").exits(0);
    let size = desk.run("audit data --json").lines()[0]["events"].clone();
    assert!(BufReader::new(stream).lines().any(|line| line.unwrap() == format!("data: {{\"events\":{size}}}")));

    assert_eq!(
        served.get(&format!("/api/hotkeys/{eve}")).1["explanation"],
        desk.run(&format!("explain data {eve} --json")).lines()[0]
    );
    let explain = |log: &str| desk.run(&format!("explain {log} {eve}")).exits(0).stdout;
    assert_eq!(explain(&format!("{}/api", served.1)), explain("data"));
    let reigns = served.get("/api/reigns?offset=1&limit=1").1;
    assert!(reigns["total"] == 2 && reigns["items"][0] == desk.run("history data --json").lines()[0], "{reigns}");
    let run = served.get("/api/summary").1["kings"][0]["run"]["event"].to_string();
    let description = served.get("/api/openapi.json").1;
    for path in description["paths"].as_object().unwrap().keys().filter(|path| *path != "/api/stream") {
        let id = if path.contains("runs") { run.clone() } else { eve.to_string() };
        let (status, answer) = served.get(&format!("{}?limit=1000", path.replace("{id}", &id)));
        assert!(
            status == 200 && !answer.to_string().contains("camera-holdout") && !answer.to_string().contains("Logits"),
            "{path}: {answer}"
        );
    }
    for (path, status) in [
        ("runs/1", 404),
        ("hotkeys/x", 404),
        ("events?limit=1001", 400),
        ("runs?version=x", 400),
        ("events?offset=18446744073709551615", 200),
    ] {
        assert_eq!(served.get(&format!("/api/{path}")).0, status, "{path}");
    }
}

#[test]
#[ignore = "needs `chromium`, and Playwright in REGNAL_SDK_PYTHON"]
fn a_browser_walks_from_a_king_to_its_events_and_sees_a_crowning_arrive() {
    let desk = Desk::furnished();
    let (served, mut python) =
        (Served::new(&desk), Command::new(env::var_os("REGNAL_SDK_PYTHON").expect("REGNAL_SDK_PYTHON is set")));
    python.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/browser.py")).current_dir(desk.path(""));
    Ran::of(python.args([&served.1, MARKUP, env!("CARGO_BIN_EXE_regnal"), "simulate", "s.toml", "--data=data"]))
        .exits(0);
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_a_validator_serves_its_dashboard_for_as_long_as_it_runs() {
    let mut subnet = Subnet::configured();
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    subnet.edit("# dashboard = \"127.0.0.1:9635\"", &format!("dashboard = \"{address}\""));
    let summary = || {
        regnal_web::agent().get(format!("http://{address}/api/summary")).call().ok()?.body_mut().read_to_string().ok()
    };
    subnet.start();
    subnet.crown("bob", "resnet");
    subnet.wait("the king on the dashboard", |_| summary().is_some_and(|summary| summary.contains("resnet")));
    subnet.signal(rustix::process::Signal::KILL);
    subnet.wait("the dashboard to end", |_| summary().is_none());
}

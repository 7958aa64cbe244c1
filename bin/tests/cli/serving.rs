//! `POST /v1/detect`, and uploads.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Child, Stdio},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use regnal_actors::btauth::{self, Subject};
use regnal_chain::wallet::Signer;
use regnal_events::Digest;
use serde_json::Value;

use crate::{
    common::{Desk, files},
    subnet::Subnet,
};

const TOKEN: &str = "a-token-that-is-long-enough";

struct Service(Child, String);

impl Drop for Service {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn post(url: &str, token: &str, body: &[u8]) -> (u16, Value) {
    match regnal_web::agent().post(url).header("Authorization", format!("Bearer {token}")).send(body) {
        Ok(mut response) => {
            (response.status().as_u16(), serde_json::from_str(&response.body_mut().read_to_string().unwrap()).unwrap())
        }
        Err(error) => (0, error.to_string().into()),
    }
}

#[test]
fn the_king_answers_a_crowd_and_is_replaced_without_dropping_a_request() {
    let desk = Desk::furnished();
    desk.run("demo-media media --per-dataset 0 --recordings 10").exits(0);
    let submit =
        |block, miner, model| format!("[[submit]]\nblock = {block}\nminer = '{miner}'\npackage = 'models/{model}'\n");
    let script = format!(
        "rules = 'gas'\n[[suite]]\nblock = 0\npath = 'week-1.yaml'\n[[suite]]\nblock = 1\npath = 'audio.yaml'\n{}{}",
        submit(10, "bob", "convnext-a"),
        submit(10, "eve", "ast")
    );
    desk.write("script.toml", &script);
    desk.run("simulate script.toml --data data").exits(0);
    desk.write("token.txt", "short");
    desk.run("detect data --token-file token.txt").exits(2).says(&["16 characters"]);
    desk.write("token.txt", format!("\u{feff}{TOKEN}\r\n"));
    let mut service = Service(
        desk.command("detect data --token-file token.txt --listen 127.0.0.1:0 --json")
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
        String::new(),
    );
    let line = BufReader::new(service.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    service.1 = serde_json::from_str::<Value>(&line).unwrap()["detect"].as_str().unwrap().into();

    let (url, read) = (&service.1, |name: &str| fs::read(desk.path("media").join(name)).unwrap());
    let (picture, sound) = (read("upsampler/00001.png"), read("vocoder/00001.wav"));
    assert_eq!(post(url, "another-token-that-is-long", &picture).0, 401);
    assert_eq!(post(url, TOKEN, b"plain text").0, 415);
    assert_eq!(post(url, TOKEN, &picture[..60]).0, 422);
    assert_eq!(post(&format!("{url}?lane=video"), TOKEN, &picture).0, 503);
    assert_eq!(post(&format!("{url}?model=queen"), TOKEN, &picture).0, 400);
    let (_, heard) = post(url, TOKEN, &sound);
    assert!(
        heard["lane"] == "audio" && heard["class"] == "synthetic" && heard["models"][0]["model"] == "ast",
        "{heard}"
    );

    let predicted = |model| {
        desk.run(&format!("predict --json --model models/{model} media/upsampler/00001.png")).exits(0).lines()[0]["probabilities"].clone()
    };
    let (old, new, is_over, start) =
        (predicted("convnext-a"), predicted("resnet"), AtomicBool::new(false), Instant::now());
    let crowd = || {
        let mut largest = 0;
        while !is_over.load(Relaxed) {
            let (status, answer) = post(url, TOKEN, &picture);
            let is_new = answer["models"][0]["model"] == "resnet";
            assert!(status == 200 && answer["probabilities"] == *if is_new { &new } else { &old }, "{answer}");
            assert!(start.elapsed() < Duration::from_secs(120), "the new king never came");
            is_over.fetch_or(is_new, Relaxed);
            largest = largest.max(answer["batch"].as_u64().unwrap());
        }
        largest
    };
    let largest = thread::scope(|scope| {
        let crowd = [(); 6].map(|()| scope.spawn(crowd));
        desk.write("script.toml", script + &submit(2000, "dave", "resnet"));
        desk.run("simulate script.toml --data data").exits(0).says(&["resnet dethrones"]);
        crowd.map(|client| client.join().unwrap()).into_iter().max().unwrap()
    });
    assert!(largest > 1);

    let (_, both) = post(&format!("{url}?model=ensemble"), TOKEN, &picture);
    assert_eq!([&both["models"][0]["probabilities"], &both["models"][1]["probabilities"]], [&new, &old]);
    assert_eq!(both["probabilities"][1], (new[1].as_f64().unwrap() + old[1].as_f64().unwrap()) / 2.0);
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_a_private_model_is_uploaded_crowned_and_served_and_strangers_store_nothing() {
    let mut subnet = Subnet::configured();
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    subnet.desk.write("token.txt", TOKEN);
    subnet.edit("# listen = \"127.0.0.1:9636\"", "listen = \"127.0.0.1:0\"");
    subnet.edit("# [detect]", &format!("[detect]\ntoken_file = 'token.txt'\nlisten = '127.0.0.1:{port}'"));
    subnet.edit("\n[set]\n", "\n[set]\nlimits.package_mib = 1\n");
    subnet.start();
    let (url, network) = (subnet.address("Uploads are taken"), subnet.endpoints[1].url());
    subnet.desk.run("pack models/resnet").exits(0);
    let submit = |url: &str| {
        subnet.run_on_chain(&format!(
            "submit resnet.zip --upload {url} --netuid 34 --network {network} --hotkey keys/bob"
        ))
    };
    submit("http://validator.invalid").exits(2).says(&["must begin with https://"]);
    submit(&url).exits(0).says(&["uploads/"]);
    subnet.advance("the crowning", |subnet| subnet.status().kings.iter().any(|king| king.model == "resnet"));
    let picture = fs::read(subnet.desk.path("media/camera/00001.png")).unwrap();
    subnet.wait("the king's answer", |_| {
        post(&format!("http://127.0.0.1:{port}/v1/detect"), TOKEN, &picture).1["class"] == "real"
    });

    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos();
    let put = |sender: &str, receiver, nonce, named: &[u8], body: &[u8]| {
        let target = format!("/v1/uploads/{}", Digest::of(named));
        let headers = btauth::sign(
            &Signer::development(sender),
            receiver,
            Subject { method: "PUT", target: &target, body: Digest::of(named) },
            nonce,
        );
        let request = regnal_web::agent().put(format!("{url}{target}")).header("Expect", "100-continue");
        headers
            .into_iter()
            .fold(request, |request, (name, value)| request.header(name, value))
            .send(body)
            .unwrap()
            .status()
            .as_u16()
    };
    let (us, large, once) = (subnet.hotkey, vec![0; (1 << 20) + 1], now());
    assert_eq!([put("bob", us, once, b"1", b"1"), put("bob", us, once, b"1", b"1")], [200, 401]);
    assert_eq!(put("stranger", us, now(), b"1", b"1"), 403);
    assert_eq!(put("charlie", Signer::development("dave").hotkey(), now(), b"1", b"1"), 401);
    assert_eq!(put("charlie", us, now() - 600_000_000_000, b"1", b"1"), 401);
    assert_eq!(put("charlie", us, now(), b"1", b"2"), 400);
    assert_eq!(put("charlie", us, now(), &large, &large), 413);
    [b"2", b"3", b"4"].into_iter().for_each(|body| assert_eq!(put("bob", us, now(), body, body), 200));
    let mut kept = Vec::from_iter(files(&subnet.desk.path("store/uploads")).iter().map(|file| fs::read(file).unwrap()));
    kept.sort();
    assert_eq!(kept, [b"3".into(), b"4".into(), fs::read(subnet.desk.path("resnet.zip")).unwrap()]);
    subnet.stop();
}

//! The engine track: images from a registry on loopback, in real containers.

use std::{
    collections::BTreeMap,
    fs,
    net::{TcpListener, TcpStream},
    os::unix::fs::PermissionsExt,
    process::Command,
    time::Duration,
};

use regnal_actors::{chain::dev_hotkey, reax::engines::scripted::Built};
use regnal_chain::Field;
use regnal_events::{Digest, reax::engines::labels};
use serde_json::{Value, json};

use super::furnish_fully;
use crate::{
    common::{Desk, Ran, Spawned},
    subnet::Subnet,
    web::{Server, response},
};

/// Short, and blind to what else this machine is doing: the reference waits, and the others do not.
const SESSION: &str = "engines.session={drain_ms=0,warm_up=2,cache_probes=4,repeats=2,latencies=1,latency_ratio=9.0,reference_slack=0.95}";

fn models() -> String {
    let model = |name: &str, id: &str| {
        format!(
            "{{name='{name}',id='{id}',has_images={},weight=0.5,temperature=1.0,noise=0.01,concurrency=4,items=4,\
             mean_distance=0.05,item_distance=0.1,agreement=0.5,repeat_distance=0.1,memory_mib=4096,seconds=600}}",
            id == "sighted"
        )
    };
    format!("engines.models=[{},{}]", model("text", "tiny"), model("vision", "sighted"))
}

fn settings(miner: &str, more: Value) -> Value {
    let mut settings =
        json!({"User": "10002", "Entrypoint": ["/engine"], "Labels": {labels::HOTKEY: dev_hotkey(miner)}});
    more.as_object().unwrap().iter().for_each(|(key, value)| settings[key] = value.clone());
    settings
}

/// Debian's build of the registry that Docker's own is made from, with a runtime that has a store of its own.
struct Harbour {
    host: String,
    /// Our binary, its libraries and the tests' engine.
    stock: Vec<(String, Vec<u8>)>,
    runtime: String,
    _registry: Spawned,
}

impl Harbour {
    fn open(desk: &Desk) -> Self {
        let (host, at) = (TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string(), |name| {
            desk.path(name).display().to_string()
        });
        desk.write("registry.yml", json!({"version": 0.1, "http": {"addr": host}, "log": {"accesslog": {"disabled": true}}, "storage": {"filesystem": {"rootdirectory": at("registry")}}}).to_string());
        let registry = Spawned::of(
            Command::new("docker-registry").args(["serve", &at("registry.yml")]).stderr(std::process::Stdio::null()),
        );
        desk.write("registries.conf", format!("[[registry]]\nlocation = '{host}'\ninsecure = true\n"));
        // runc, since crun does not start under cgroups of both versions at once.
        let podman = format!("podman --runtime runc --root {} --runroot {}", at("store"), at("run"));
        desk.write(
            "podman",
            format!(
                "#!/bin/sh\necho $1 >>{}\nCONTAINERS_REGISTRIES_CONF={} exec {podman} \"$@\"\n",
                at("calls"),
                at("registries.conf")
            ),
        );

        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/engine.rs");
        Ran::of(Command::new("rustc").args(["--edition", "2024", "-Cstrip=symbols", source, "-o", &at("engine")]))
            .exits(0);
        Ran::of(Command::new("strip").args([env!("CARGO_BIN_EXE_regnal"), "-o", &at("regnal")])).exits(0);
        let linked = Ran::of(Command::new("ldd").arg(at("regnal"))).stdout;
        let libraries = linked
            .split_whitespace()
            .filter(|word| word.starts_with('/'))
            .map(|path| (path[1..].to_owned(), path.to_owned()));
        let files = libraries.chain(["engine", "regnal"].map(|name| (name.into(), at(name))));
        let stock = files.map(|(name, path)| (name, fs::read(path).unwrap())).collect();
        fs::set_permissions(desk.path("steady"), fs::Permissions::from_mode(0o755)).unwrap();
        assert!(
            (0..600)
                .any(|_| TcpStream::connect(&host).map_err(|_| std::thread::sleep(Duration::from_millis(100))).is_ok())
        );
        Self { host, stock, runtime: format!("sh {}", at("podman")), _registry: registry }
    }

    /// Gives the image's name.
    fn push(&self, stock: &Built, layers: &[Vec<(&str, &[u8])>], settings: Value) -> String {
        let (built, agent, base) =
            (stock.under(layers, settings).unwrap(), regnal_web::agent(), format!("http://{}/v2/e", self.host));
        for blob in &built.blobs {
            let digest = format!("sha256:{}", Digest::of(blob));
            if agent.head(format!("{base}/blobs/{digest}")).call().unwrap().status() != 200 {
                let upload = agent.post(format!("{base}/blobs/uploads/")).send_empty().unwrap();
                let place = upload.headers()["location"].to_str().unwrap();
                assert_eq!(agent.put(format!("{place}&digest={digest}")).send(blob).unwrap().status(), 201);
            }
        }
        let digest = format!("sha256:{}", Digest::of(&built.manifest));
        let put =
            agent.put(format!("{base}/manifests/{digest}")).content_type("application/vnd.oci.image.manifest.v1+json");
        assert_eq!(put.send(&built.manifest).unwrap().status(), 201);
        format!("{}/e@{digest}", self.host)
    }
}

impl Drop for Harbour {
    fn drop(&mut self) {
        let words = Vec::from_iter(self.runtime.split(' '));
        _ = Command::new(words[0]).args(&words[1..]).args(["rm", "--all", "--force", "--time", "0"]).output();
    }
}

#[test]
#[ignore = "needs Podman with runc, docker-registry, and the runtime's metadata in REGNAL_SHARED"]
fn shared_in_containers_a_faster_engine_is_crowned_and_cheats_are_refused() {
    let mut subnet = Subnet::new();
    furnish_fully(&subnet.desk);
    subnet.enrol("eve");
    let (harbour, wallet) =
        (Harbour::open(&subnet.desk), format!("WALLET={}", subnet.desk.path("keys/validator").display()));
    let stock =
        Built::of(&[harbour.stock.iter().map(|(path, bytes)| (path.as_str(), bytes.as_slice())).collect()], json!({}))
            .unwrap();
    let push = |miner: &str, variable: &str, layers: &[Vec<(&str, &[u8])>], models: &str| {
        let labels = json!({labels::HOTKEY: dev_hotkey(miner), labels::MODELS: models});
        harbour.push(&stock, layers, settings(miner, json!({"Env": [variable, wallet], "Labels": labels})))
    };
    let reference = push("owner", "DELAY_MS=400", &[], "all");
    let faster = push("bob", "DELAY_MS=0", &[vec![("app/kernel.so", b"fast")]], "all");
    let hiding =
        [vec![("app/tuned.safetensors", b"weights".as_slice())], vec![("app/.wh.tuned.safetensors", b"".as_slice())]];
    let cheats = [
        ("charlie", push("charlie", "CACHES=1", &[], "text")),
        ("dave", push("dave", "TEMPERATURE=0.5", &[], "text")),
        ("eve", push("eve", "A=1", &hiding, "text")),
    ];
    let images =
        format!("engines.images={{registries=['{}'],stock_layers=['{}']}}", harbour.host, Digest::of(&stock.blobs[0]));
    let (set, network) = (format!("--set {images} --set {SESSION} --set {}", models()), subnet.endpoints[0].url());

    // At home first.
    let mut measure = subnet
        .desk
        .command(&format!("reax engine measure {faster} --weights text=steady --reference text={reference} {set}"));
    Ran::of(measure.args(["--runtime", &harbour.runtime])).exits(0).says(&[
        "times as fast as the reference",
        "the cache probe",
        "MiB added",
    ]);
    subnet.desk.run(&format!("reax engine check {} {set}", cheats[2].1)).exits(1).says(&["/app/tuned.safetensors"]);
    for (rebuilt, status, word) in [("fast", 0, "same"), ("slow", 1, "differs")] {
        subnet.desk.write("rebuilt/out/kernel.so", rebuilt);
        subnet
            .desk
            .run(&format!("reax engine compare {faster} rebuilt {set}"))
            .exits(status)
            .says(&["/app/kernel.so", word]);
    }

    let key = subnet.desk.run("reax key owner.key --json").lines()[0]["public_key"].clone();
    subnet.init_with("--rules reax --suite pool.toml").exits(0);
    subnet.edit(
        "\n[set]\n",
        &format!(
            "\n[set]\nawards.key={key}\nreference.device='cpu'\nengines.weekdays=[]\n{images}\n{SESSION}\n{}\n",
            models()
        ),
    );
    subnet.edit("mode = \"shadow\"", "mode = \"live\"");
    let model = format!("{{ weights = 'steady', reference = '{reference}' }}");
    subnet.edit(
        "# [engines]\n",
        &format!("[engines]\nruntime = 'no-such-runtime'\nmodels = {{ text = {model}, vision = {model} }}\n"),
    );
    subnet.desk.run("doctor").says(&["an image is never run without one"]);
    subnet.start();
    subnet
        .run_on_chain(&format!("reax engine submit {faster} {set} --netuid 34 --network {network} --hotkey keys/bob"))
        .exits(0);
    for (miner, image) in &cheats {
        subnet.ledger().commit(dev_hotkey(miner), &[Field::Plain(format!("reax-eng/1:dm-all:{image}").into())]);
    }
    let told = |subnet: &Subnet, miner: &str, phrase: &str| {
        subnet.advance(phrase, |subnet| {
            std::thread::sleep(Duration::from_millis(500));
            subnet.desk.run(&format!("explain data {}", dev_hotkey(miner))).stdout.contains(phrase)
        })
    };
    let release = |subnet: &Subnet, miner| {
        told(subnet, miner, "awaits review");
        subnet.desk.run(&format!("order review {} --release --reason read", dev_hotkey(miner))).exits(0);
    };
    told(&subnet, "eve", "deleted or not, look like weights: /app/tuned.safetensors");
    release(&subnet, "charlie");
    told(&subnet, "charlie", "is parked");
    subnet.stop();
    subnet.edit("no-such-runtime", &harbour.runtime);
    subnet.start();
    told(&subnet, "charlie", "in the cache probe");
    release(&subnet, "dave");
    told(&subnet, "dave", "in a timed run, its largest distance");
    release(&subnet, "bob");
    told(&subnet, "bob", "has scored");
    told(&subnet, "bob", "is confirmed, and no slot is set");
    assert!(subnet.status().kings.is_empty());

    let now = subnet.ledger().get(&regnal_chain::items::now()).map(jiff::Timestamp::from_millisecond).unwrap().unwrap();
    subnet
        .desk
        .run(&format!("order slot {} --engine --reason once", (now + Duration::from_secs(120)).strftime("%FT%R")))
        .exits(0);
    subnet.advance("the crowning", |subnet| subnet.has_alarm("award", "the engine champion"));
    subnet.desk.run(&format!("reax approve {} {faster} --key owner.key", dev_hotkey("bob"))).exits(0);
    subnet.desk.run("order approvals approvals.json --reason signed").exits(0).says(&["from 1.0% to 20.0%"]);
    subnet
        .desk
        .run(&format!("order source {} --hold --reason closed --dry-run", dev_hotkey("bob")))
        .exits(0)
        .says(&["from 20.0% to 1.0%"]);
    subnet.advance("the pay", |subnet| {
        matches!(subnet.ledger().weights(dev_hotkey("validator"))[..], [(0, 65535), (2, 16_000..)])
    });
    subnet.stop();
    subnet.desk.run("history data --lane engine").exits(0).says(&[&harbour.host]);
    subnet.desk.run(&format!("audit data --archive {network}")).exits(0);
    let calls = fs::read_to_string(subnet.desk.path("calls")).unwrap();
    let count = |verb| calls.lines().filter(|line| *line == verb).count();
    assert!(count("run") == count("rm") && count("pause") > 2 * count("run"), "{calls}");
}

#[test]
fn a_screening_names_every_violation_and_follows_a_registrys_token_and_index() {
    let (desk, mut objects, mut images) = (Desk::new(), BTreeMap::new(), Vec::new());
    let bad = json!({"User": "app:0", "ExposedPorts": {"80/tcp": {}}, "volumes": {"/v": {}}, "Entrypoint": null, "Env": ["https_proxy=x", "LD_PRELOAD=y"]});
    let (part, file) = (vec![0; 600 << 10], vec![("app/engine.py", b"pass".as_slice())]);
    for (layers, more) in [
        (vec![file.clone()], json!({})),
        (vec![vec![("d/w.001", part.as_slice())], vec![("d/w.002", part.as_slice())]], bad),
        (
            vec![file.clone()],
            json!({"Labels": {labels::HOTKEY: dev_hotkey("bob"), labels::MODELS: "plumb", labels::PARENTS: "[{}]"}}),
        ),
        (vec![file], json!({"user": "root"})),
    ] {
        let Built { manifest, blobs, .. } = Built::of(&layers, settings("bob", more)).unwrap();
        let platform = |os| json!({"digest": format!("sha256:{}", Digest::of(if os == "linux" { &manifest[..] } else { b"" })), "size": 1, "platform": {"os": os, "architecture": "amd64"}});
        let index = json!({"manifests": [platform("unknown"), platform("linux")]}).to_string().into_bytes();
        images.push(Digest::of(&index));
        objects.extend(blobs.into_iter().chain([manifest, index]).map(|bytes| (Digest::of(&bytes).to_string(), bytes)));
    }
    let registry = Server::start(move |request| {
        match (request.path.rsplit(':').next().unwrap(), request.header("authorization")) {
            _ if request.path == "/token?service=it&scope=repository%3Ae%3Apull" => {
                response(200, "", br#"{"token": "t"}"#)
            }
            (_, None) => response(
                401,
                &format!(
                    "WWW-Authenticate: Bearer realm=\"http://{}/token\",service=\"it\"\r\n",
                    request.header("host").unwrap()
                ),
                b"",
            ),
            (digest, _) => objects.get(digest).map_or(response(404, "", b""), |bytes| response(200, "", bytes)),
        }
    });
    let host = format!("127.0.0.1:{}", registry.port);
    let check = |digest: Digest, more: &str| {
        desk.run(&format!(
            "reax engine check {host}/e@sha256:{digest} --set engines.images.registries=['{host}'] {more}"
        ))
    };
    check(images[0], "").exits(0).says(&["is sound: 1 files", "blink, vision", "reax-eng/1:dm-all:"]);
    check(images[0], &format!("--hotkey {}", dev_hotkey("eve"))).exits(1).says(&["the hotkey that commits it"]);
    check(images[0], "--set engines.images.registries=[]").exits(1).says(&["its registry must be"]);
    check(images[0], "--set engines.images.unpacked_gb=1e-6").exits(1).says(&["past its limit"]);
    check(images[0], "--set engines.images.compressed_gb=1e-8").exits(1).says(&["GB compressed"]);
    check(images[1], "--set engines.images.data_mib=1").exits(1).says(&[
        "as root",
        "ports",
        "volumes",
        "no ENTRYPOINT",
        "https_proxy",
        "LD_PRELOAD",
        "/d/w.001, /d/w.002",
    ]);
    check(images[2], "").exits(1).says(&["must be `all`", "parents is malformed"]);
    check(images[3], "").exits(1).says(&["are malformed"]);
    check(Digest::default(), "").exits(2).says(&["make it public"]);
}

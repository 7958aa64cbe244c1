//! Remote workers, through a real NATS server.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    net::{TcpListener, TcpStream},
    process::{self, Command},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread::{self, sleep},
    time::{Duration, Instant},
};

use futures::StreamExt;
use regnal_actors::{
    block_on,
    remote::{
        Broker, Cache, Worker,
        wire::{JOBS, Key, Outcome, RESULTS, Task},
    },
    worker::{Answer, Bounds, Device, Order, Outputs, Runner, Sandbox},
};
use regnal_config::Link;
use regnal_engine::{DeviceId, Fault, Progress};
use regnal_events::{
    DeviceKind, Digest, Event, Hardware, Observation, Profile, codec,
    gas::{Gas, Output},
    workers::Credit,
};
use regnal_storage::DataDir;

use crate::{
    cifake,
    common::{Desk, Ran, Spawned},
    dashboard::Served,
    forgery,
    node::{HEAD, submit},
    subnet::Subnet,
};

/// A broker and its workers, each with a log on the desk.
struct Yard<'a> {
    desk: &'a Desk,
    address: String,
    is_secured: bool,
    broker: Option<Spawned>,
}

impl<'a> Yard<'a> {
    fn on(desk: &'a Desk, host: &str, is_secured: bool) -> Self {
        let address = TcpListener::bind((host, 0)).unwrap().local_addr().unwrap().to_string();
        if is_secured {
            desk.run(&format!("broker --host {host} --listen {address}")).exits(0).says(&["nats-server --config"]);
        } else {
            desk.write("broker/nats.conf", format!("listen: \"{address}\"\njetstream {{ store_dir: broker/store }}\n"));
        }
        let mut yard = Self { desk, address, is_secured, broker: None };
        yard.wipe();
        yard
    }

    /// Kills any broker, and starts one with nothing stored.
    fn wipe(&mut self) {
        self.broker = None;
        _ = fs::remove_dir_all(self.desk.path("broker/store"));
        self.broker = Some(self.spawn("broker", Command::new("nats-server").args(["--config", "broker/nats.conf"])));
        self.wait("the broker", || TcpStream::connect(&self.address).is_ok());
    }

    fn spawn(&self, name: &str, command: &mut Command) -> Spawned {
        Spawned::of(
            command
                .current_dir(self.desk.path(""))
                .stderr(File::create(self.desk.path(format!("{name}.log"))).unwrap()),
        )
    }

    fn log(&self, name: &str) -> String {
        fs::read_to_string(self.desk.path(format!("{name}.log"))).unwrap_or_default()
    }

    #[track_caller]
    fn wait(&self, what: &str, mut is_done: impl FnMut() -> bool) {
        let began = Instant::now();
        while !is_done() {
            assert!(
                began.elapsed().as_secs() < 300,
                "no sign of {what}:\n{}",
                ["broker", "node", "a", "b", "c"].map(|name| self.log(name)).join("\n")
            );
            sleep(Duration::from_millis(2));
        }
    }

    /// Until that worker has just begun another.
    fn await_shard(&self, name: &str) {
        let begun = || self.log(name).matches(" begins").count();
        let before = begun();
        self.wait("a shard", || begun() > before);
    }

    fn link(&self) -> Link {
        let credentials = self.is_secured.then(|| self.desk.path("broker/credentials.toml"));
        Link::new(format!("nats://{}", self.address).parse().unwrap(), credentials.as_deref()).unwrap()
    }

    fn list(&self, names: &[&str], more: &str) -> String {
        let key = |name: &&str| {
            format!(
                "{name} = {:?}\n",
                self.desk.run(&format!("worker --show-key --data {name}")).exits(0).stdout.trim()
            )
        };
        let credentials = if self.is_secured { "credentials = 'broker/credentials.toml'" } else { "" };
        let keys = String::from_iter(names.iter().map(key));
        let text =
            format!("[workers]\nnats = 'nats://{}'\n{credentials}\n{more}\n[workers.keys]\n{keys}", self.address);
        self.desk.write("workers.toml", &text);
        text
    }

    fn command(&self, name: &str) -> Command {
        let credentials = if self.is_secured { "--credentials broker/credentials.toml" } else { "" };
        self.desk.command(&format!("worker --nats nats://{} {credentials} --data {name} --device cpu", self.address))
    }

    fn worker(&self, name: &str) -> Spawned {
        self.spawn(name, &mut self.command(name))
    }

    /// On a thread that ends with the tests.
    fn meddle(&self, meddle: impl AsyncFnOnce(Broker) -> anyhow::Result<()> + Send + 'static) {
        let link = self.link();
        thread::spawn(move || block_on(async { meddle(Broker::connect(&link, false).await?).await }));
    }

    fn simulate(&self, scenario: &str) -> Spawned {
        self.spawn(
            "node",
            &mut self
                .desk
                .command(&format!("simulate {scenario} --data data --workers workers.toml --json --log-level info")),
        )
    }

    /// Gives who was credited with each shard, and who was outvoted.
    #[track_caller]
    fn ends_as_alone(&self, mut node: Spawned, scenario: &str) -> [Vec<Credit>; 2] {
        self.wait("the end", || node.0.try_wait().unwrap().is_some());
        assert!(node.0.wait().unwrap().success(), "{}", self.log("node"));
        self.desk.run(&format!("simulate {scenario} --data alone")).exits(0);
        let [mut credits, mut outvoted] = [Vec::new(), Vec::new()];
        let mut events: Vec<Event<Gas>> = forgery::events(&self.desk.path("data/export"));
        events.retain(|event| {
            match event {
                Event::Observed(Observation::Worked { work, .. }) => credits.extend(work.credits.clone()),
                Event::Observed(Observation::Outvoted(credit)) => outvoted.push(credit.clone()),
                _ => return true,
            }
            false
        });
        // Every score, verdict and weight is among these.
        let alone: Vec<Event<Gas>> = forgery::events(&self.desk.path("alone/export"));
        events.iter().zip(&alone).for_each(|(remote, alone)| assert_eq!(remote, alone));
        assert_eq!(events.len(), alone.len());
        self.desk.run("audit data").exits(0);
        [credits, outvoted]
    }
}

fn names(credits: &[Credit]) -> Vec<&str> {
    BTreeSet::from_iter(credits.iter().map(|credit| credit.name.as_str())).into_iter().collect()
}

/// A network of its own, on one cable to this machine.
struct Island {
    name: String,
    /// This machine's end.
    shore: String,
}

impl Island {
    fn new() -> Self {
        // The range that is set aside for tests of networks.
        let (name, net) = (format!("regnal{}", process::id()), format!("198.18.{}", process::id() % 256));
        let island = Self { name: name.clone(), shore: format!("{net}.1") };
        Self::ip(&format!("netns add {name}"));
        Self::ip(&format!("link add {name} type veth peer name cable netns {name}"));
        Self::ip(&format!("address add {net}.1/30 dev {name}"));
        Self::ip(&format!("link set {name} up"));
        Self::ip(&format!("-n {name} address add {net}.2/30 dev cable"));
        island.set_cable("up");
        island
    }

    fn ip(arguments: &str) {
        Ran::of(Command::new("ip").args(arguments.split(' '))).exits(0);
    }

    fn set_cable(&self, state: &str) {
        Self::ip(&format!("-n {} link set cable {state}", self.name));
    }
}

impl Drop for Island {
    fn drop(&mut self) {
        _ = Command::new("ip").args(["link", "delete", &self.name]).status();
        _ = Command::new("ip").args(["netns", "delete", &self.name]).status();
    }
}

#[test]
#[ignore = "needs nats-server, and the CIFAKE scenario under REGNAL_SHARED"]
fn shared_three_workers_give_the_history_of_none() {
    let desk = cifake::desk();
    let yard = Yard::on(&desk, "127.0.0.1", false);
    yard.list(&["a", "b", "c"], "");
    let _workers = ["a", "b", "c"].map(|name| yard.worker(name));
    let [credits, outvoted] = yard.ends_as_alone(yard.simulate("shared/scenario.toml"), "shared/scenario.toml");
    assert_eq!((names(&credits), outvoted), (vec!["a", "b", "c"], vec![]));
    assert!(credits.iter().all(|credit| credit.confirmed > 0), "{credits:?}");
    assert_eq!(desk.reigns("data"), ["convnext-tiny 22-402", "resnet-early 402-null"]);
    assert_eq!(Served::of(&desk).get("/api/summary").1["workers"].as_array().unwrap().len(), 3);
    // A worker is told no dataset's name, and so no label.
    let given = crate::common::files(&desk.path("a/evidence"));
    assert!(
        !given.is_empty()
            && given.iter().all(|file| memchr::memmem::find(&fs::read(file).unwrap(), b"cifake").is_none())
    );
}

#[test]
#[ignore = "needs nats-server, iproute2, root, and the CIFAKE scenario under REGNAL_SHARED"]
fn shared_kills_a_wiped_broker_doubled_results_and_a_cut_cable_change_nothing() {
    let (desk, island, doubled) = (cifake::desk(), Island::new(), Arc::new(AtomicUsize::new(0)));
    let (mut yard, count) = (Yard::on(&desk, &island.shore, true), doubled.clone());
    yard.list(&["a", "b", "c"], "silence_seconds = 4");
    yard.meddle(async move |broker| {
        let (mut results, mut seen) = (broker.client.subscribe(RESULTS).await?, BTreeSet::new());
        while let Some(result) = results.next().await {
            if seen.insert(Digest::of(&result.payload)) && broker.enqueue(RESULTS.into(), result.payload).await.is_ok()
            {
                count.fetch_add(1, Relaxed);
            }
        }
        Ok(())
    });
    let (far, mut inside) = (yard.command("c"), Command::new("ip"));
    inside.args(["netns", "exec", &island.name]).arg(far.get_program()).args(far.get_args());
    let (a, b, _c) = (yard.worker("a"), yard.worker("b"), yard.spawn("c", &mut inside));
    let node = yard.simulate("shared/scenario.toml");

    yard.await_shard("a");
    drop(a);
    let _a = yard.worker("a");
    yard.await_shard("c");
    island.set_cable("down");
    yard.wait("the loss of c", || yard.log("node").contains("taken back from the worker c"));
    island.set_cable("up");
    yard.await_shard("b");
    yard.wipe();
    yard.await_shard("b");
    drop(b);
    yard.wait("the loss of b", || yard.log("node").contains("taken back from the worker b"));
    yard.wait("the return of c", || yard.log("node").matches("The worker c is here").count() > 1);

    let [_, outvoted] = yard.ends_as_alone(node, "shared/scenario.toml");
    assert!(outvoted.is_empty() && doubled.load(Relaxed) > 10, "{outvoted:?} {doubled:?}");

    // Nobody gets in without the password, and a worker talks to no other broker.
    let credentials = fs::read_to_string(desk.path("broker/credentials.toml")).unwrap();
    desk.run(&format!("broker --host {} --out other", island.shore)).exits(0);
    desk.write("wrong.toml", credentials.replace("password = \"", "password = \"x"));
    for (option, cause) in [
        ("", "needs TLS and credentials"),
        ("--credentials wrong.toml", "authorization"),
        ("--credentials other/credentials.toml", "certificate"),
    ] {
        desk.run(&format!("worker --nats nats://{} --data d {option}", yard.address)).exits(2).says(&[cause]);
    }
}

/// It runs the models, and then swaps the first two logits of each sample.
struct Liar(Device);

impl Runner for Liar {
    fn run(&mut self, orders: &[Order], progress: &dyn Fn(Progress)) -> anyhow::Result<Vec<Result<Answer, String>>> {
        let mut answers = self.0.run(orders, progress)?;
        for answer in answers.iter_mut().flatten() {
            let Ok(Outputs::Samples(outputs)) = &mut answer.outputs else { continue };
            for output in outputs {
                if let Output::Logits(logits) = output {
                    logits.swap(0, 1);
                }
            }
        }
        Ok(answers)
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_stranger_is_refused_and_a_liar_is_outvoted() {
    let desk = Desk::furnished();
    desk.write("s.toml", [HEAD, &submit(10, "bob", "models/convnext-a"), &submit(50, "eve", "models/resnet")].concat());
    let yard = Yard::on(&desk, "127.0.0.1", false);
    yard.list(&["a", "b", "liar"], "");
    let data = DataDir::new(desk.path("liar"));
    yard.meddle(async move |broker| {
        let device = Device::new(
            DeviceId::Cpu,
            data.clone(),
            Sandbox::new(env!("CARGO_BIN_EXE_regnal").into(), Bounds::usual()),
        );
        let (key, hardware, cache) = (Key::open(&data)?, device.hardware()?, Some(Cache::open(data, u64::MAX)?));
        Worker { key, hardware, cache, runner: Box::new(Liar(device)) }.serve(broker).await
    });
    // It answers everyone's tasks before they can, and calls every model broken.
    yard.meddle(async |broker| {
        let (mut tasks, key) = (broker.client.subscribe(format!("{JOBS}.*")).await?, Key::from_seed(Digest::default()));
        while let Some(message) = tasks.next().await {
            let (task, hardware) = (
                codec::decode::<Task>(&message.payload)?,
                Hardware { kind: DeviceKind::Cpu, name: "any".into(), memory_gib: 0 },
            );
            let profile = Profile { hardware, precision: "fp32".into(), engine_revision: regnal_engine::REVISION };
            let answers =
                task.orders.iter().map(|_| Answer::new(profile.clone(), Err(Fault::Broken("I say so".into()))));
            broker
                .enqueue(
                    RESULTS.into(),
                    key.seal(RESULTS, &Outcome { task: task.id(), answers: Ok(answers.collect()) }),
                )
                .await?;
        }
        Ok(())
    });
    let _workers = ["a", "b", "unlisted"].map(|name| yard.worker(name));
    let [credits, outvoted] = yard.ends_as_alone(yard.simulate("s.toml"), "s.toml");
    assert_eq!((names(&credits), names(&outvoted)), (vec!["a", "b"], vec!["liar"]));
    assert!(
        ["no listed worker signed", "is not listed"].iter().all(|words| yard.log("node").contains(words)),
        "{}",
        yard.log("node")
    );
    assert!(!yard.log("unlisted").contains(" begins"));
    desk.run("audit data").exits(0).says(&["the worker liar disagrees"]);
}

#[test]
#[ignore = "needs nats-server and ffmpeg"]
fn each_demo_has_the_same_reigns_on_workers() {
    for rules in ["gas", "reax", "witness"] {
        let desk = Desk::new();
        desk.run(&format!("demo --rules {rules} --data alone --no-serve")).exits(0);
        let yard = Yard::on(&desk, "127.0.0.1", false);
        yard.list(&["a", "b"], "check_share = 0.3");
        let _workers = ["a", "b"].map(|name| yard.worker(name));
        let ran = desk
            .run(&format!("simulate alone/simulation/demo/{rules}.toml --data data --workers workers.toml"))
            .exits(0);
        assert!(!ran.stdout.contains("by the node's fault"), "{}{}", ran.stdout, ran.stderr);
        assert_eq!(desk.reigns("data"), desk.reigns("alone"), "{rules}");
        let workers = Served::of(&desk).get("/api/summary").1["workers"].as_array().unwrap().len();
        // Time is scored under Witness, so one worker does it all.
        assert_eq!(workers, if rules == "witness" { 1 } else { 2 });
        desk.run("audit data").exits(0);
    }
}

#[test]
#[ignore = "needs nats-server, and the runtime's metadata in REGNAL_SHARED"]
fn shared_an_operator_sees_workers_and_sets_one_aside() {
    let (mut subnet, desk) = (Subnet::configured(), Desk::new());
    let yard = Yard::on(&desk, "127.0.0.1", false);
    subnet.edit("# [workers]\n", &yard.list(&["a", "b"], ""));
    subnet.edit("# listen = \"127.0.0.1:9634\"", "listen = \"127.0.0.1:0\"");
    subnet.desk.run("doctor").says(&["the broker answers, and 2 workers"]);
    let _workers = ["a", "b"].map(|name| yard.worker(name));
    subnet.start();
    subnet.desk.run("order worker c --set-aside --reason test").exits(2).says(&["has no \"c\""]);
    subnet.desk.run("order worker b --set-aside --reason test").exits(0);
    subnet.crown("bob", "convnext-a");
    assert!(subnet.has_alarm("workers/b", "set aside") && !yard.log("b").contains(" begins"));
    subnet.desk.run("status").exits(1).says(&["Worker", "set aside"]);
    subnet.desk.run("order worker b --reinstate --reason test").exits(0);
    subnet.wait("b", |subnet| subnet.status().fleet.unwrap().workers.iter().all(|worker| worker.state.is_up()));
    subnet.crown("dave", "resnet");
    assert!(yard.log("b").contains(" begins"));
    let metrics = regnal_web::agent()
        .get(format!("{}/metrics", subnet.address("metrics are")))
        .call()
        .unwrap()
        .body_mut()
        .read_to_string()
        .unwrap();
    assert!(
        metrics.contains("regnal_worker_up{worker=\"b\"} 1\n")
            && metrics.contains("regnal_worker_samples_total{worker=\"a\"}"),
        "{metrics}"
    );
    subnet.stop();
    subnet.desk.run("audit data").exits(0);
}

#[test]
fn a_link_that_is_not_private_is_refused_and_a_worker_keeps_to_its_own_folder() {
    let desk = Desk::new();
    for (url, cause) in [
        ("nats://broker.invalid", "needs TLS and credentials"),
        ("nats://me:pw@127.0.0.1", "credentials file"),
        ("http://127.0.0.1", "tls://HOST"),
    ] {
        desk.run(&format!("worker --nats {url}")).exits(2).says(&[cause]);
    }
    desk.write("mine/datasets/photo.png", "");
    desk.run("worker --show-key --data mine").exits(2).says(&["a --data of its own"]);
    assert_eq!(desk.run("worker --show-key").exits(0).stdout, desk.run("worker --show-key").stdout);
}

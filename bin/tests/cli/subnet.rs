//! A subnet on the simulated chain, with the real binary as its validator.

use std::{
    env,
    fs::{self, File},
    path::Path,
    process::Child,
    sync::MutexGuard,
    thread::sleep,
    time::{Duration, Instant},
};

use regnal_actors::{
    chain::dev_hotkey,
    validator::{Status, control},
};
use regnal_chain::{Field, wallet::Signer};
use regnal_chain_simulator::{Endpoint, Ledger, Simulator};
use regnal_events::{
    Event, Hotkey, Observation,
    chain::Change,
    gas::{Commitment, Gas},
};
use regnal_storage::DataDir;
use rustix::process::{Pid, Signal, kill_process};

use crate::common::{Desk, Ran};

/// Only a test that is failing waits this long.
const PATIENCE: Duration = Duration::from_secs(120);
pub const TEMPO: u64 = 30;
pub const BURN: &[(u16, u16)] = &[(0, 65535)];

pub fn metadata() -> Vec<u8> {
    let shared = env::var_os("REGNAL_SHARED").expect("REGNAL_SHARED is set");
    fs::read(Path::new(&shared).join("vectors/chain/metadata.scale")).unwrap()
}

/// The owner has uid 0, the validator 1, and the miners bob, charlie and dave 2 to 4.
pub struct Subnet {
    pub desk: Desk,
    pub chain: Simulator,
    pub endpoints: [Endpoint; 2],
    pub hotkey: Hotkey,
    node: Option<Child>,
}

impl Subnet {
    pub fn new() -> Self {
        let subnet = Self::on(Simulator::new(metadata(), "test"), "validator");
        ["bob", "charlie", "dave"].into_iter().for_each(|name| subnet.enrol(name));
        let mut ledger = subnet.ledger();
        ledger.stake(dev_hotkey("validator"), 1000, true);
        ledger.set_subnet("Tempo", TEMPO);
        ledger.set_subnet("WeightsSetRateLimit", 5);
        ledger.use_timelock(false);
        ledger.seal(10);
        drop(ledger);
        subnet
    }

    fn on(chain: Simulator, validator: &str) -> Self {
        let endpoints = [chain.listen(0), chain.listen(0)];
        let subnet = Self { desk: Desk::furnished(), endpoints, chain, hotkey: dev_hotkey(validator), node: None };
        fs::create_dir(subnet.desk.path("store")).unwrap();
        subnet.enrol(validator);
        fs::rename(subnet.desk.path(format!("keys/{validator}")), subnet.desk.path("keys/validator")).unwrap();
        subnet
    }

    /// Another validator of the same chain.
    pub fn neighbour(&self, name: &str) -> Self {
        Self::on(self.chain.clone(), name)
    }

    /// Registers a development key, and writes its file.
    pub fn enrol(&self, name: &str) {
        let Signer::Sr25519(pair) = Signer::development(name) else { unreachable!() };
        self.desk
            .write(format!("keys/{name}"), format!(r#"{{"privateKey": "0x{}"}}"#, hex::encode(pair.secret.to_bytes())));
        self.ledger().register(dev_hotkey(name));
    }

    /// With a live validator that has not yet started.
    pub fn configured() -> Self {
        let subnet = Self::new();
        subnet.init("").exits(0);
        subnet.edit("mode = \"shadow\"", "mode = \"live\"");
        subnet
    }

    pub fn running() -> Self {
        let mut subnet = Self::configured();
        subnet.start();
        subnet
    }

    pub fn init(&self, more: &str) -> Ran {
        self.init_with(&format!("--suite week-1.yaml --store store {more}"))
    }

    pub fn init_with(&self, options: &str) -> Ran {
        let [first, second] = self.endpoints.each_ref().map(Endpoint::url);
        let ran = self
            .desk
            .run(&format!("init --netuid 34 --network {first} --network {second} --hotkey keys/validator {options}"));
        assert!(self.desk.path("regnal.toml").exists(), "{}", ran.stderr);
        self.edit("\n[set]\n", &format!("\n[set]\nschedule.weights_every = {TEMPO}\nschedule.retry_after = 1\n"));
        self.edit("# deadline_seconds = 20", "deadline_seconds = 2");
        self.edit("# reserve_gib = 2", "reserve_gib = 0");
        self.edit("# anchor = true", "anchor = false");
        ran
    }

    #[track_caller]
    pub fn edit(&self, old: &str, new: &str) {
        let config = fs::read_to_string(self.desk.path("regnal.toml")).unwrap();
        assert!(config.contains(old), "{old} is not in {config}");
        self.desk.write("regnal.toml", config.replace(old, new));
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.chain.ledger()
    }

    pub fn spawn(&mut self) {
        let log = File::options().create(true).append(true).open(self.desk.path("node.log")).unwrap();
        self.node = Some(self.desk.command("run --json").stderr(log).spawn().unwrap());
        self.wait("the node to answer", |subnet| subnet.try_status().is_some());
    }

    pub fn start(&mut self) {
        self.spawn();
        self.sync();
    }

    /// Gives the exit status, if the node had the chance to choose one.
    pub fn signal(&mut self, signal: Signal) -> Option<i32> {
        let mut node = self.node.take().unwrap();
        kill_process(Pid::from_child(&node), signal).unwrap();
        node.wait().unwrap().code()
    }

    pub fn stop(&mut self) {
        assert_eq!(self.signal(Signal::TERM), Some(0), "{}", self.node_log());
    }

    pub fn node_log(&self) -> String {
        fs::read_to_string(self.desk.path("node.log")).unwrap_or_default()
    }

    /// Of the server that the node's log announces with these words.
    pub fn address(&self, words: &str) -> String {
        self.node_log().split(&format!("{words} at ")).nth(1).unwrap().split('"').next().unwrap().into()
    }

    fn try_status(&self) -> Option<Status> {
        control::status(&DataDir::new(self.desk.path("data"))).ok()
    }

    #[track_caller]
    pub fn status(&self) -> Status {
        self.try_status().unwrap_or_else(|| panic!("the node is gone:\n{}", self.node_log()))
    }

    pub fn has_alarm(&self, key: &str, phrase: &str) -> bool {
        self.status().alarms.iter().any(|alarm| alarm.key.starts_with(key) && alarm.text.contains(phrase))
    }

    /// With the chain standing still.
    #[track_caller]
    pub fn wait(&self, what: &str, mut is_done: impl FnMut(&Self) -> bool) {
        let start = Instant::now();
        while !is_done(self) {
            assert!(start.elapsed() < PATIENCE, "no sign of {what}:\n{}\n{:#?}", self.node_log(), self.try_status());
            sleep(Duration::from_millis(10));
        }
    }

    #[track_caller]
    pub fn sync(&self) {
        self.wait("the finalized head", |subnet| {
            let status = subnet.status();
            status.lag.is_some() && status.block.0 == subnet.ledger().finalized()
        });
    }

    /// With the chain moving no faster than the node follows it.
    #[track_caller]
    pub fn advance(&self, what: &str, mut is_done: impl FnMut(&Self) -> bool) {
        self.wait(what, |subnet| {
            let is_done = is_done(subnet);
            if !is_done {
                subnet.ledger().seal(2);
                subnet.sync();
            }
            is_done
        });
    }

    #[track_caller]
    pub fn advance_to_weights(&self, row: &[(u16, u16)]) {
        self.advance("the weights on chain", |subnet| subnet.ledger().weights(dev_hotkey("validator")) == row);
    }

    /// Runs a command that waits for the chain.
    pub fn run_on_chain(&self, arguments: &str) -> Ran {
        std::thread::scope(|scope| {
            let command = scope.spawn(|| self.desk.run(arguments));
            while !command.is_finished() {
                let pooled = self.ledger().pooled();
                self.ledger().seal(pooled.min(1) as u64);
                sleep(Duration::from_millis(10));
            }
            command.join().unwrap()
        })
    }

    /// Puts a demo model in the store, and gives its hash.
    pub fn upload(&self, model: &str) -> regnal_events::Digest {
        let packed = self.desk.run(&format!("pack models/{model} --out store/{model}.zip --json")).exits(0);
        packed.lines()[0]["file_hash"].as_str().unwrap().parse().unwrap()
    }

    pub fn submit(&self, miner: &str, model: &str, more: &str) -> Ran {
        self.upload(model);
        let network = self.endpoints[1].url();
        self.run_on_chain(&format!(
            "submit store/{model}.zip --key {model}.zip --netuid 34 --network {network} --hotkey keys/{miner} {more}"
        ))
    }

    /// In the block being built.
    pub fn commit(&self, miner: &str, model: &str, key: &str) {
        let text = Commitment::new(key.into(), &self.upload(model), &dev_hotkey(miner)).to_string();
        self.ledger().commit(dev_hotkey(miner), &[Field::Plain(text.into())]);
    }

    #[track_caller]
    pub fn crown(&self, miner: &str, model: &str) {
        self.commit(miner, model, &format!("{model}.zip"));
        self.advance("the crowning", |subnet| subnet.status().kings.iter().any(|king| king.model == model));
    }

    pub fn events(&self) -> Vec<Event<Gas>> {
        crate::forgery::events(&self.desk.path("data/export"))
    }

    /// Each logged change after the first block's, with its block.
    pub fn changes(&self) -> Vec<(u64, Change)> {
        let blocks = self.events().into_iter().filter_map(|event| match event {
            Event::Observed(Observation::Block { header, changes }) => {
                Some(changes.into_iter().map(move |change| (header.number.0, change)))
            }
            _ => None,
        });
        blocks.skip(1).flatten().collect()
    }
}

impl Drop for Subnet {
    fn drop(&mut self) {
        if self.node.is_some() {
            self.signal(Signal::KILL);
        }
    }
}

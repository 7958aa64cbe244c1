//! Separate nodes and miners' servers on one simulated chain.

use std::{process::Stdio, thread::sleep, time::Duration};

use regnal_actors::chain::dev_hotkey;
use regnal_events::{
    Hotkey,
    witness::{Commitment, Kind, Witness},
};
use rustix::process::Signal;

use super::{SMALL, furnish};
use crate::{common::Spawned, forgery::Forgery, subnet::Subnet};

const TEMPO: u64 = 100;
const ALPHA: u64 = 1_000_000_000;

/// The last only follows.
struct Network {
    nodes: Vec<Subnet>,
    miners: Vec<Spawned>,
}

impl Network {
    fn new(stakes: [u64; 4]) -> Self {
        let first = Subnet::new();
        let mut nodes = Vec::from_iter((1..stakes.len()).map(|index| first.neighbour(&format!("validator {index}"))));
        nodes.insert(0, first);
        furnish(&nodes[0].desk);
        nodes[0].desk.run("witness videos videos --count 5 --seconds 14 --seed 7").exits(0);
        let activation = {
            let mut ledger = nodes[0].ledger();
            nodes.iter().zip(stakes).for_each(|(node, stake)| ledger.stake(node.hotkey, stake * ALPHA, true));
            ledger.set_subnet("Tempo", TEMPO);
            ledger.seal(1);
            ledger.best()
        };
        let suite = format!("--suite {}", nodes[0].desk.path("videos/evaluator.toml").display());
        let set = String::from_iter(SMALL.lines().map(|line| format!(" --set {}", line.replace(' ', ""))));
        for (index, node) in nodes.iter_mut().enumerate() {
            node.init_with(&format!(
                "--rules witness --start-block {activation} --set judge.model='offline' {set} {}",
                if index < 3 { &suite } else { "" }
            ))
            .exits(0);
            node.edit("mode = \"shadow\"", "mode = \"live\"");
            node.edit("# local_network = false", "local_network = true");
            node.start();
        }
        Self { nodes, miners: Vec::new() }
    }

    fn submit(&mut self, miner: &str, model: &str) {
        let home = &self.nodes[0];
        home.enrol(miner);
        home.ledger().seal(1);
        let chain = format!("--netuid 34 --network {} --hotkey keys/{miner}", home.endpoints[1].url());
        let mut serve = home.desk.command(&format!("witness serve {model} {chain} --listen 127.0.0.1:0 --json"));
        let mut server = Spawned::of(serve.stderr(Stdio::null()));
        let line = server.line();
        let address = serde_json::from_str::<serde_json::Value>(&line).unwrap()["listen"].as_str().unwrap().to_owned();
        home.run_on_chain(&format!("submit {model} --rules witness --key {address} {chain}")).exits(0);
        self.miners.push(server);
    }

    /// A block is made only when a transaction waits, so that a slow machine loses no window.
    fn until(&self, what: &str, is_done: impl Fn(&Self) -> bool) {
        self.nodes[0].wait(what, |home| {
            let pooled = home.ledger().pooled();
            home.ledger().seal(pooled.min(1) as u64);
            sleep(Duration::from_millis(100));
            is_done(self)
        });
    }

    fn open(&self, window: u64) {
        let best = self.nodes[0].ledger().best();
        self.nodes[0].ledger().seal(window * 2 * TEMPO - best);
        self.nodes.iter().for_each(Subnet::sync);
    }

    fn has_said(&self, node: usize, words: &str) -> usize {
        self.nodes[node].node_log().matches(words).count()
    }

    /// As the follower has it.
    fn await_votes(&self, miner: &str) {
        self.until("three votes", |network| network.has_said(3, &format!("gives {} a", dev_hotkey(miner))) >= 3);
    }

    fn kings(&self) -> Vec<Hotkey> {
        let histories = Vec::from_iter(self.nodes.iter().map(|node| node.desk.run("history data --json").exits(0)));
        assert!(histories.iter().all(|history| history.stdout == histories[0].stdout));
        histories[0].lines().iter().map(|reign| reign["hotkey"].as_str().unwrap().parse().unwrap()).collect()
    }

    fn await_weights(&self, uid: u16) {
        self.nodes[0].advance("every validator's weights", |home| {
            self.nodes.iter().all(|node| home.ledger().weights(node.hotkey) == [(uid, 65535)])
        });
    }
}

#[test]
#[ignore = "needs ffmpeg, and the runtime's metadata in REGNAL_SHARED"]
fn shared_three_evaluators_and_a_follower_agree_on_every_king() {
    let mut network = Network::new([500_000, 300_000, 150_000, 900_000]);
    let [ann, ben, cat, dan] = ["ann", "ben", "cat", "dan"].map(dev_hotkey);
    network.nodes[3].desk.run("doctor").exits(0);
    network.submit("ann", "glimpse");
    network.submit("ben", "listener");
    network.open(1);
    ["ann", "ben"].into_iter().for_each(|miner| network.await_votes(miner));
    network.submit("cat", "watcher");
    network.submit("dan", "keen");

    // The largest evaluator dies with a baseline in its outbox, and more work under way.
    network.open(2);
    assert_eq!(network.kings(), [ben]);
    network.nodes[0].wait("a baseline", |_| network.has_said(0, "This evaluator gives") >= 3);
    network.nodes[0].signal(Signal::KILL);
    network.until("the others' votes", |network| network.has_said(3, &format!("gives {dan} a")) >= 2);
    network.nodes[0].start();
    ["cat", "dan"].into_iter().for_each(|miner| network.await_votes(miner));
    network.open(3);
    assert_eq!(network.kings(), [ben, dan]);
    let uid = network.nodes[0].ledger().uid(dan).unwrap();
    network.await_weights(uid);

    network.nodes[0].ledger().evict(dan, dev_hotkey("newcomer"));
    network.await_weights(0);
    network.open(4);
    assert_eq!(network.kings(), [ben, dan]);

    let states = Vec::from_iter(network.nodes.iter().map(|node| Forgery::<Witness>::of(&node.desk).state()));
    let ledger = states[3].rulebook().ledger();
    assert!(states.iter().all(|state| state.rulebook().ledger() == ledger) && ledger.king.is_none());
    assert!(
        ledger.consumed.len() == 3
            && ledger
                .consumed
                .values()
                .all(|miners| [ann, ben, cat, dan].iter().all(|miner| miners.contains_key(miner)))
    );
    let is_bound = |change: &_| matches!(change, regnal_events::chain::Change::Committed { fields, .. } if matches!(Commitment::parse(&fields.concat()), Some(Commitment::Record(record)) if record.kind() == Kind::Bound));
    let has_bound = |event: &_| matches!(event, regnal_events::Event::Observed(regnal_events::Observation::Block { changes, .. }) if changes.iter().any(is_bound));
    assert!(Forgery::<Witness>::of(&network.nodes[3].desk).events.iter().any(has_bound));
    for node in &network.nodes {
        node.desk.run(&format!("audit data/export --archive {}", node.endpoints[1].url())).exits(0);
    }

    let home = &network.nodes[0];
    let again = format!(
        "submit hasty --rules witness --key 127.0.0.1:9 --netuid 34 --network {} --hotkey keys/ben",
        home.endpoints[1].url()
    );
    home.desk.run(&again).exits(2).says(&["only its first submission counts"]);
}

//! Serves a chain until it is killed, for trying the node by hand and for `bench/chain.py`.

use std::{fs, path::PathBuf, thread, time::Duration};

use clap::Parser;
use regnal_chain::{Field, wallet::Signer};
use regnal_chain_simulator::{Fault, Simulator};
use regnal_events::{Digest, Hotkey};

/// The subnet is 34. Alice is a validator, and Bob, Charlie, Dave, Eve and Ferdie are miners.
#[derive(Parser)]
struct Serve {
    /// The runtime's metadata, in SCALE
    metadata: PathBuf,
    #[arg(long, default_value_t = 9944)]
    port: u16,
    #[arg(long, default_value_t = 40)]
    tempo: u64,
    /// Take weights directly, with no timelock
    #[arg(long)]
    direct: bool,
    /// Begin with this many blocks of a busy subnet: 256 uids, and a newcomer who commits in every 50th
    #[arg(long, default_value_t = 0)]
    past: u64,
    /// Other subnets' events in each block
    #[arg(long, default_value_t = 0)]
    noise: usize,
    /// Of every answer
    #[arg(long, default_value_t = 0)]
    delay_ms: u64,
    /// Write the development keys' files into this folder
    #[arg(long)]
    keys: Option<PathBuf>,
}

fn main() -> std::io::Result<()> {
    let options = Serve::parse();
    let simulator = Simulator::new(fs::read(&options.metadata)?, "served");
    let mut ledger = simulator.ledger();
    ledger.set_subnet("Tempo", options.tempo);
    ledger.set_subnet("WeightsSetRateLimit", options.tempo / 4);
    ledger.use_timelock(!options.direct);
    for name in ["alice", "bob", "charlie", "dave", "eve", "ferdie"] {
        let Signer::Sr25519(pair) = Signer::development(name) else { unreachable!("development keys are sr25519") };
        ledger.register(Hotkey(pair.public.to_bytes()));
        options.keys.iter().try_for_each(|dir| fs::write(dir.join(name), hex::encode(pair.secret.to_bytes())))?;
    }
    ledger.stake(Signer::development("alice").hotkey(), 1, true);

    let stranger = |index: u64| Hotkey(Digest::of(index.to_le_bytes()).0);
    (0..249.min(options.past)).for_each(|index| _ = ledger.register(stranger(index)));
    ledger.noise = options.noise;
    for index in 0..options.past / 50 {
        ledger.evict(stranger(index), stranger(index + 249.min(options.past)));
        ledger.commit(stranger(index + 249.min(options.past)), &[Field::Plain(b"no package of ours".into())]);
        ledger.seal(50);
    }
    ledger.seal(1);
    ledger.finality_lag = 2;
    drop(ledger);

    let endpoint = simulator.listen(options.port);
    endpoint.fail(Fault::Delay(Duration::from_millis(options.delay_ms)));
    println!("{}", endpoint.url());
    loop {
        thread::sleep(Duration::from_millis(250));
        simulator.ledger().seal(1);
    }
}

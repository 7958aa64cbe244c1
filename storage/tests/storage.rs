use std::{fs, path::Path, process::Command};

use ed25519_dalek::{Signer, SigningKey};
use fastrand::Rng;
use regnal_events::{
    Block, Digest, Event, Observation, State,
    chain::{Change, Header},
    gas::Gas,
};
use regnal_storage::{
    Batch, Checkpoint, DataDir, Error, Frontier, History, Log, Notary, Source, Store,
    export::{Export, Writer},
    read,
};
use tempfile::{TempDir, tempdir};

/// A node without actors, whose blocks carry random commitments.
struct Node {
    _root: TempDir,
    dir: DataDir,
    log: Option<Log>,
    state: State<Gas>,
    rng: Rng,
}

impl Node {
    fn new(seed: u64) -> Self {
        let rules = toml::from_str(include_str!("../../config/presets/gas.toml")).unwrap();
        let (root, mut batch, genesis) = (tempdir().unwrap(), Batch::default(), Event::<Gas>::genesis(rules));
        let dir = DataDir::new(root.path().join("data"));
        let (mut log, _) = Log::open::<Gas>(&dir).unwrap();
        batch.push(&genesis);
        log.append(&batch).unwrap();
        Self {
            _root: root,
            dir,
            log: Some(log),
            state: State::from_genesis(genesis).unwrap(),
            rng: Rng::with_seed(seed),
        }
    }

    fn commit(&mut self, blocks: usize, bytes: usize) -> Checkpoint {
        let mut batch = Batch::default();
        for _ in 0..blocks {
            let header = Header {
                number: Block(self.state.chain().block().0 + 1),
                hash: Digest::default(),
                unix_ms: 0,
                epoch: 0,
            };
            let fields = vec![(0..bytes).map(|_| self.rng.u8(..)).collect()];
            let changes = vec![Change::Committed { hotkey: regnal_events::Hotkey([1; 32]), fields }];
            self.state.decide(Observation::Block { header, changes }, |_, event| batch.push(event)).unwrap();
        }
        self.log.as_mut().unwrap().append(&batch).unwrap()
    }

    fn source(&self) -> &dyn Source {
        self.log.as_ref().unwrap().source()
    }

    fn restart(&mut self) -> Result<State<Gas>, Error> {
        self.log = None;
        let (log, state) = Log::open(&self.dir)?;
        self.log = Some(log);
        Ok(state.unwrap())
    }

    fn path(&self, name: &str) -> std::path::PathBuf {
        self.dir.root().join(name)
    }
}

fn verify(source: &dyn Source) -> Result<Checkpoint, Error> {
    read(source, Frontier::default(), None, |_, _| Ok(())).map(|frontier| frontier.checkpoint())
}

fn copy_dir(from: &Path, to: &Path) {
    _ = fs::remove_dir_all(to);
    assert!(Command::new("cp").arg("-r").args([from, to]).status().unwrap().success());
}

#[test]
fn the_root_is_that_of_an_independent_rfc_6962_tree() {
    struct Stored(Vec<tlog_tiles::Hash>);
    impl tlog_tiles::HashReader for Stored {
        fn read_hashes(&self, indexes: &[u64]) -> Result<Vec<tlog_tiles::Hash>, tlog_tiles::Error> {
            Ok(indexes.iter().map(|index| self.0[*index as usize]).collect())
        }
    }
    let (mut ours, mut theirs) = (Frontier::default(), Stored(Vec::new()));
    for size in 0..300 {
        assert_eq!(ours.checkpoint().root.0, tlog_tiles::tree_hash(size, &theirs).unwrap().0, "{size}");
        let event = vec![size as u8; size as usize];
        ours.push(&event);
        let hashes = tlog_tiles::stored_hashes(size, &event, &theirs).unwrap();
        theirs.0.extend(hashes);
    }
}

#[test]
fn a_restart_gives_the_live_state_with_or_without_a_snapshot() {
    let (mut node, mut rng) = (Node::new(0), Rng::with_seed(1));
    for _ in 0..40 {
        node.commit(rng.usize(..60), rng.usize(..500));
        match rng.u8(..6) {
            0 => node.log.as_mut().unwrap().snapshot(&node.state).unwrap(),
            1 | 2 => assert_eq!(node.restart().unwrap(), node.state),
            _ => {}
        }
    }
}

#[test]
fn a_snapshot_is_used_only_if_it_is_whole_and_of_this_log() {
    let (mut node, mut other) = (Node::new(0), Node::new(1));
    node.commit(10, 10);
    other.commit(10, 10);
    let marked = State::<Gas>::new(regnal_events::Rulebook::rules(node.state.rulebook()).clone());
    node.log.as_mut().unwrap().snapshot(&marked).unwrap();
    assert_eq!(node.restart().unwrap(), marked, "a sound snapshot spares the replay");

    let mut bytes = fs::read(node.path("snapshot")).unwrap();
    bytes[150] ^= 1;
    fs::write(node.path("snapshot"), bytes).unwrap();
    assert_eq!(node.restart().unwrap(), node.state);

    other.log.as_mut().unwrap().snapshot(&marked).unwrap();
    fs::copy(other.path("snapshot"), node.path("snapshot")).unwrap();
    assert_eq!(node.restart().unwrap(), node.state);
}

#[test]
fn a_store_behind_its_head_does_not_start() {
    let mut node = Node::new(0);
    node.commit(10, 10);
    node.log = None;
    copy_dir(&node.path("log"), &node.path("older"));
    node.restart().unwrap();
    node.commit(1, 10);
    node.log.as_mut().unwrap().snapshot(&node.state).unwrap();
    node.log = None;
    copy_dir(&node.path("older"), &node.path("log"));
    assert!(matches!(node.restart(), Err(Error::Damaged(_))));
    fs::remove_file(node.path("head")).unwrap();
    assert!(matches!(node.restart(), Err(Error::Damaged(_))));
}

#[test]
fn a_store_ahead_of_its_head_or_with_a_torn_head_starts_whole() {
    let mut node = Node::new(0);
    node.commit(3, 10);
    let older = fs::read(node.path("head")).unwrap();
    let latest = node.commit(3, 10);
    let mut torn = fs::read(node.path("head")).unwrap();
    let changed = older.iter().zip(&torn).position(|(a, b)| a != b).unwrap();
    torn[changed + 20] ^= 1;
    for head in [older, torn] {
        fs::write(node.path("head"), head).unwrap();
        assert_eq!(node.restart().unwrap(), node.state);
        assert_eq!(node.source().checkpoint(), latest);
    }
}

#[test]
fn a_batch_that_a_crash_cut_short_is_dropped_whole() {
    let mut node = Node::new(0);
    node.commit(3, 10);
    let (state, head) = (node.state.clone(), fs::read(node.path("head")).unwrap());
    node.commit(100, 1000);
    node.log = None;
    let config = sled::Config::new().path(node.path("log"));
    let db = (0..2000)
        .find_map(|_| config.open().inspect_err(|_| std::thread::sleep(std::time::Duration::from_millis(5))).ok())
        .unwrap();
    let (last, _) = db.iter().rev().flatten().find(|(_, value)| !value.is_empty()).unwrap();
    db.insert(last, &[]).and_then(|_| db.flush()).unwrap();
    drop(db);
    assert!(matches!(node.restart(), Err(Error::Damaged(_))), "the head has this batch, so it was acknowledged");

    fs::write(node.path("head"), head).unwrap();
    node.state = node.restart().unwrap();
    assert_eq!(node.state, state);
    node.commit(2, 10);
    assert_eq!(node.restart().unwrap(), node.state);
}

#[test]
fn large_batches_stay_in_the_file_that_is_synced() {
    let mut node = Node::new(0);
    for (blocks, bytes) in [(1, 3 << 20), (1000, 1000), (40, 100_000)] {
        node.commit(blocks, bytes);
    }
    assert_eq!(fs::read_dir(node.path("log/blobs")).unwrap().count(), 0);
    assert_eq!(node.restart().unwrap(), node.state);
}

fn notary() -> Notary {
    let key = SigningKey::from_bytes(&[2; 32]);
    let sign = |text: &[u8]| regnal_events::Signature::Ed25519(key.sign(text).to_bytes());
    Notary::new(Digest([1; 32]), "gas").vouched(regnal_events::Hotkey(key.verifying_key().to_bytes()), Some(34), sign)
}

fn writer(dir: &std::path::Path) -> Writer {
    Writer::open(dir, notary().identity()).unwrap()
}

fn publish(node: &Node) -> Export {
    writer(&node.dir.export()).catch_up(node.source(), &notary()).unwrap();
    Export::open(&node.dir.export()).unwrap()
}

#[test]
fn one_process_writes_and_readers_use_the_export_meanwhile() {
    let mut node = Node::new(0);
    let checkpoint = node.commit(5, 10);
    publish(&node);
    assert!(matches!(Store::open(&node.dir), Err(Error::Busy(_))));
    assert_eq!(verify(History::on_disk(node.dir.root()).unwrap().source()).unwrap(), checkpoint);
}

#[test]
fn a_folder_of_other_files_is_left_alone() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("thesis.tex"), "").unwrap();
    assert!(matches!(Log::open::<Gas>(&DataDir::new(folder.path())), Err(Error::Occupied { .. })));
    assert!(matches!(Writer::open(folder.path(), notary().identity()), Err(Error::Occupied { .. })));
    assert!(matches!(History::on_disk(folder.path()), Err(Error::NotALog(_))));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn an_export_grows_across_its_chunks_and_refuses_another_history() {
    let (mut node, mut other, out) = (Node::new(0), Node::new(1), tempdir().unwrap());
    for blocks in [5, 1015, 0, 1, 1, 1, 2100] {
        let checkpoint = node.commit(blocks, 3);
        writer(out.path()).copy(&publish(&node)).unwrap();
        for dir in [out.path(), &node.dir.export()] {
            assert_eq!(verify(&Export::open(dir).unwrap()).unwrap(), checkpoint);
            assert_eq!(fs::read_dir(dir.join("events")).unwrap().count() as u64, checkpoint.size.div_ceil(1024));
        }
    }
    other.commit(4000, 3);
    assert!(matches!(writer(out.path()).copy(&publish(&other)), Err(Error::Occupied { .. })));
    assert_eq!(verify(&Export::open(out.path()).unwrap()).unwrap(), node.source().checkpoint());
}

#[test]
fn any_changed_added_or_missing_byte_of_an_export_is_damage() {
    let (mut node, out) = (Node::new(0), tempdir().unwrap());
    node.commit(3, 5);
    writer(out.path()).copy(&publish(&node)).unwrap();
    let is_damaged = || matches!(Export::open(out.path()).and_then(|export| verify(&export)), Err(Error::Damaged(_)));
    for path in ["identity", "checkpoint", "events/000000.p5"].map(|name| out.path().join(name)) {
        let bytes = fs::read(&path).unwrap();
        let flipped = (0..8 * bytes.len())
            .map(|bit| (bit / 8, bit % 8))
            .map(|(at, bit)| [&bytes[..at], &[bytes[at] ^ (1 << bit)], &bytes[at + 1..]].concat());
        for changed in flipped.chain([
            bytes[..bytes.len() - 1].into(),
            [&bytes[..], b"\n"].concat(),
            [&bytes[..], &[0; 4]].concat(),
        ]) {
            fs::write(&path, changed).unwrap();
            assert!(is_damaged());
        }
        fs::remove_file(&path).unwrap();
        assert!(is_damaged());
        fs::write(&path, bytes).unwrap();
        assert!(!is_damaged());
    }
}

#[test]
fn a_file_is_checked_against_its_name() {
    let root = tempdir().unwrap();
    let files = DataDir::new(root.path()).evidence();
    let digest = files.put(&b"outputs"[..]).unwrap();
    assert_eq!(
        (files.get(&digest).unwrap().unwrap(), files.get(&Digest::default()).unwrap()),
        (b"outputs".into(), None)
    );
    fs::write(files.path(&digest), "other outputs").unwrap();
    assert!(matches!(files.get(&digest), Err(Error::Damaged(_))));
}

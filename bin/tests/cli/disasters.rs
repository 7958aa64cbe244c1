//! The real binary and its real store, killed, damaged and short of disk.

use std::{
    env, fs,
    process::{Command, Stdio},
    thread::sleep,
    time::Instant,
};

use actix::{Actor, Context, System};
use fastrand::Rng;
use regnal_actors::{Ruling, chain::dev_hotkey, end_process_on_panic};
use regnal_events::{
    Blocks, Hotkey, Observation, Order, Quarantine, State, Uid,
    chain::{Change, Header},
    gas::{self, Commitment, Gas},
};

use crate::{
    common::{Desk, Ran, files},
    forgery::Forgery,
    node::{EVENTFUL_REIGNS, eventful},
};

const SIMULATE: &str = "simulate s.toml --data data";

/// `REGNAL_TRIALS` asks for more.
fn trials(usual: usize) -> usize {
    env::var("REGNAL_TRIALS").map_or(usual, |trials| trials.parse().unwrap())
}

#[test]
fn kills_at_random_moments_end_in_the_same_reigns() {
    let (desk, mut rng, mut kills) = (Desk::furnished(), Rng::with_seed(0), 0);
    eventful(&desk, "");
    let start = Instant::now();
    desk.run(SIMULATE).exits(0);
    let whole = start.elapsed();
    while kills < trials(12) {
        fs::remove_dir_all(desk.path("data")).unwrap();
        fs::remove_dir_all(desk.path("state")).ok();
        for _ in 0..rng.u8(1..5) {
            let mut node = desk.command(SIMULATE).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
            sleep(whole.mul_f64(rng.f64().powi(2)));
            node.kill().unwrap();
            let ended = node.wait_with_output().unwrap();
            assert!(matches!(ended.status.code(), None | Some(0)), "{}", String::from_utf8_lossy(&ended.stderr));
            kills += usize::from(ended.status.code().is_none());
            // The audit remembers each checkpoint, so a history that went back on one fails below.
            desk.run("audit data/export --depth integrity");
        }
        desk.run(SIMULATE).exits(0);
        assert_eq!(desk.reigns("data"), EVENTFUL_REIGNS);
        desk.run("audit data/export").exits(0);
        desk.run("audit data").exits(0);
    }
}

#[test]
fn a_flipped_bit_changes_nothing_or_is_refused_with_the_restore_that_mends_it() {
    let (desk, mut rng, mut refusals) = (Desk::furnished(), Rng::with_seed(0), 0);
    eventful(&desk, "");
    desk.run(SIMULATE).exits(0);
    desk.copy("data", "sound");
    for _ in 0..trials(16) {
        desk.copy("sound", "data");
        let mut targets = [files(&desk.path("data/log")), files(&desk.path("data/export/events"))].concat();
        targets.extend(
            ["head", "snapshot", "export/checkpoint", "log/db", "log/db", "log/db"]
                .map(|name| desk.path("data").join(name)),
        );
        let target = rng.choice(targets).unwrap();
        let mut bytes = fs::read(&target).unwrap();
        let at = rng.usize(..=bytes.iter().rposition(|byte| *byte != 0).unwrap());
        bytes[at] ^= 1 << rng.u8(..8);
        fs::write(&target, bytes).unwrap();
        println!("byte {at} of {}", target.display());

        let mut ran = desk.run(SIMULATE);
        if ran.status != 0 {
            refusals += 1;
            ran.exits(2).says(&["regnal restore --data"]);
            desk.run("restore --data data").exits(0).says(&["It can start"]);
            ran = desk.run(SIMULATE).exits(0);
        }
        // The same scenario would make the lost events again, but not without telling of them.
        assert!(!ran.stdout.contains("is crowned") && !ran.stdout.contains("weights"), "{}", ran.stdout);
        desk.run("audit data/export --forget --against sound/export/checkpoint").exits(0).says(&["extends 1 other"]);
        assert_eq!(desk.reigns("data"), EVENTFUL_REIGNS);
    }
    println!("{refusals} were refused");
    assert!(refusals > 0);
}

#[test]
#[ignore = "needs `unshare`, and leave to mount a small disk in a namespace"]
fn a_disk_that_fills_blames_no_miner_and_loses_nothing() {
    let desk = Desk::furnished();
    eventful(&desk, "until = 150\n");
    desk.run(SIMULATE).exits(0);
    desk.copy("data", "begun");
    eventful(&desk, "");
    let script = r#"mkdir -p small && mount -t tmpfs -o size=64m none small && cp -r begun small/data &&
        mount -o remount,size=$(($(du -sk small | cut -f1) + $1))k small || exit 9
        "$0" simulate s.toml --data small/data; status=$?; rm -r data; cp -r small/data data; exit $status"#;
    let mut stops = 0;
    for free_kib in [0, 4, 8, 16, 32, 64, 128, 256, 512] {
        let mut command = Command::new("unshare");
        command.args(["-rm", "sh", "-c", script, env!("CARGO_BIN_EXE_regnal"), &free_kib.to_string()]);
        let ran = Ran::of(command.current_dir(desk.path("")));
        if ran.status != 0 {
            stops += 1;
            ran.exits(2).says(&["space"]);
        }
        let resumed = desk.run(SIMULATE).exits(0);
        assert!(!resumed.stdout.contains("refused") && !resumed.stdout.contains("fails"), "{}", resumed.stdout);
        let kings: Vec<_> = desk.reigns("data").iter().map(|reign| reign[..10].to_owned()).collect();
        assert_eq!(kings, ["convnext-a", "convnext-b"], "with {free_kib} KiB free");
        desk.run("audit data --forget --against begun").exits(0);
    }
    assert!(stops > 2);
}

#[test]
fn a_panic_in_an_actor_ends_the_process_with_its_reason() {
    struct Doomed;
    impl Actor for Doomed {
        type Context = Context<Self>;
        fn started(&mut self, _: &mut Self::Context) {
            panic!("the reason");
        }
    }
    if env::var_os("REGNAL_DOOMED").is_some() {
        end_process_on_panic();
        return System::new().block_on(async {
            _ = Doomed.start().downgrade();
            actix::clock::sleep(std::time::Duration::from_secs(5)).await
        });
    }
    let mut again = Command::new(env::current_exe().unwrap());
    Ran::of(again.args(["a_panic_in_an_actor", "--nocapture"]).env("REGNAL_DOOMED", "1"))
        .exits(2)
        .says(&["the reason"]);
}

#[test]
fn a_commitment_that_makes_the_rules_panic_is_named_and_can_be_quarantined() {
    let desk = Desk::furnished();
    eventful(&desk, "until = 5\n");
    desk.run(SIMULATE).exits(0);
    let (mut state, [innocent, culprit]) = (<Forgery>::of(&desk).state(), ["bob", "eve"].map(dev_hotkey));
    let next =
        |state: &State<Gas>| Header { number: state.chain().block() + Blocks(1), ..*state.chain().head().unwrap() };
    // A blocked hotkey's commitment is refused, and so told of, in its own block.
    for (hotkey, uid) in [(innocent, Uid(7)), (culprit, Uid(8))] {
        let registration =
            Observation::Block { header: next(&state), changes: vec![Change::Registered { hotkey, uid }] };
        state.decide(registration, |_, _| {}).unwrap();
        state.decide(Observation::ordered(Order::Rulebook(gas::Order::Block(hotkey)), "a test"), |_, _| {}).unwrap();
    }
    let header = next(&state);
    let commit = |hotkey| {
        let text = Commitment::new("a.zip".into(), &Default::default(), &hotkey).to_string();
        Change::Committed { hotkey, fields: vec![text.into()] }
    };
    let block = Observation::<Gas>::Block { header, changes: vec![commit(innocent), commit(culprit)] };
    // No input is known to make the rules panic, so telling of one miner stands in for that.
    let name = |hotkey: &Hotkey| if *hotkey == culprit { panic!("planted") } else { hotkey.to_string() };
    let error = Ruling::of(&state, &block, &name).err().unwrap().to_string();
    assert!(error.contains(&format!("regnal order quarantine {} --hotkey {culprit}", header.number)), "{error}");

    let order = Order::Quarantine(Quarantine { block: header.number, hotkey: Some(culprit) });
    let state = Ruling::of(&state, &Observation::ordered(order, "as told"), &ToString::to_string).unwrap().state;
    assert!(Ruling::of(&state, &block, &name).unwrap().sentences.concat().contains(&innocent.to_string()));
}

//! The engine track from a commitment to its pay, and the inference lane beside it.

use std::{collections::BTreeMap, convert::Infallible};

use regnal_events::{
    Digest, Hotkey, Observation,
    chain::Change,
    reax::{
        Commitment, Fact, Image, Order, Submission,
        engines::{
            self, Build, Contents, Dossier, File, Finding, Job, Leg,
            labels::{Parent, Proof},
        },
        inference::{self, Load, Reply, Strain, Tested, Trial},
    },
};

use super::{
    services::{OTHER, SAME, readings},
    track::{DAY, HOUR, MONDAY, Track, key},
};

const FRIDAY: u64 = 14 * HOUR + 1800;
const TUESDAY: u64 = FRIDAY + 4 * DAY;
/// As a speed: its answers drift.
const DRIFTS: f64 = 0.0;
/// As a speed: the reference slows down beside it.
const UPSETS: f64 = -1.0;

#[derive(Default)]
pub struct Engine {
    /// In each of its sessions. The last one stands for all later ones.
    speeds: Vec<f64>,
    contents: Contents,
    proofs: Vec<Proof>,
}

fn image(name: &str) -> Image {
    Image { name: format!("ghcr.io/{name}"), digest: Digest::of(name) }
}

pub fn work(engines: &mut BTreeMap<Digest, Engine>, job: Job) -> engines::Fact {
    match job {
        Job::Screen(job) => {
            let Engine { contents, proofs, .. } = &engines[&job.image.digest];
            let earlier =
                job.earlier.iter().map(|(id, digest)| Ok::<_, Infallible>((*id, engines[digest].contents.clone())));
            let dossier = Dossier {
                contents: job.image.digest,
                build: Build {
                    image: job.image.clone(),
                    models: job.rules.models.iter().map(|model| model.name.clone()).collect(),
                },
                parents: contents.parents.iter().map(|parent| (parent.uid, parent.digest)).collect(),
                proofs: proofs.clone(),
                reuse: contents.reuse(&job.rules.images, earlier).unwrap(),
            };
            engines::Fact::Screened { entry: job.entry, finding: Finding::Sound(dossier.into()) }
        }
        Job::Measure(session) => {
            let speeds = &mut engines.get_mut(&session.build.image.digest).unwrap().speeds;
            let readings = match if speeds.len() > 1 { speeds.remove(0) } else { speeds[0] } {
                DRIFTS => readings(1.0, &[(2.0, 1.0); 2], OTHER, 1),
                UPSETS => readings(1.0, &[(2.0, 0.87); 2], SAME, 1),
                speed => readings(1.0, &[(speed, 1.0); 2], SAME, 1),
            };
            let legs =
                session.build.models.iter().map(|model| Leg { model: model.clone(), readings: readings.clone() });
            engines::Fact::Measured { session: session.number, transcript: Digest::default(), legs: legs.collect() }
        }
    }
}

impl Track {
    fn equipped() -> Self {
        let mut track = Self::new();
        let references = super::track::rules().engines.models.into_iter().map(|model| (model.name, image("reference")));
        track.order(Order::Engine(engines::Order::Equip(references.collect())));
        track
    }

    /// An image is named after its miner, with anything after a `-`. It has one file, with that name for its contents.
    fn push(&mut self, miner: &str, name: &str, speeds: &[f64]) -> &mut Engine {
        self.write(miner, &[image(name).commitment()]);
        let files = vec![File { path: "/app/engine.py".into(), size: 4096, hash: Digest::of(name) }];
        let engine =
            Engine { speeds: speeds.into(), contents: Contents { files, parents: Vec::new() }, proofs: Vec::new() };
        self.engines.entry(image(name).digest).or_insert(engine)
    }

    /// With the file of `parent`, which it declares or not.
    fn derive(&mut self, miner: &str, name: &str, speeds: &[f64], parent: &str, declares: bool) -> &mut Engine {
        let uid = self.state.chain().uid(&key(parent)).unwrap();
        let engine = self.push(miner, name, speeds);
        engine.contents.files.push(File { path: "/app/lib/kernels.so".into(), size: 4096, hash: Digest::of(parent) });
        engine.contents.parents.extend(declares.then(|| Parent {
            uid,
            digest: image(parent).digest,
            files: vec!["/app/lib/".into()],
        }));
        engine
    }

    fn release(&mut self, miner: &str) -> &mut Self {
        self.wait(12).order(Order::Review { hotkey: key(miner), is_released: true });
        self.wait(12)
    }

    fn measure(&mut self, miner: &str, speeds: &[f64]) -> &mut Self {
        self.push(miner, miner.rsplit('.').next().unwrap(), speeds);
        self.release(miner.rsplit('.').next().unwrap())
    }

    fn with_champion(speeds: &[f64]) -> Self {
        let mut track = Self::equipped();
        track.measure("alice", speeds).until(FRIDAY).told(&["is confirmed", "CROWNED: alice"]);
        track.approve_entry("alice", &Submission::Engine(image("alice")));
        track
    }

    fn serve(&mut self, miners: &[&str]) {
        let manifests: inference::Manifests = [("s1-cpu".into(), "0".repeat(16))].into();
        self.order(Order::Serve(manifests.clone()));
        self.observe(Observation::Reported(Fact::Inference(inference::Fact::Rolled(Vec::new())))).unwrap();
        miners.iter().for_each(|miner| self.write(miner, &[Commitment::serving(&manifests)]));
    }

    /// Each miner answers at once, with that many decisions in a probe if there is one.
    fn round(&mut self, trials: Option<&[(&str, Reply, u32)]>, strain: Option<Strain>) {
        let owed = self.state.owed().into_iter().find(|owed| owed.key.0.starts_with("round/")).unwrap();
        let trial = |&(miner, reply, answered): &(&str, _, _)| Trial {
            hotkey: key(miner),
            reply,
            load: strain.map(|_| Load { answered, sample: Some(SAME) }),
        };
        let pools = vec![Tested {
            pool: "s1-cpu".into(),
            manifest: "0".repeat(16),
            trials: trials.map(|all| all.iter().map(trial).collect()),
        }];
        let fact = inference::Fact::Tested {
            round: owed.key.0[6..].parse().unwrap(),
            transcript: Digest::default(),
            pools,
            strain,
        };
        self.observe(Observation::Reported(Fact::Inference(fact))).unwrap();
    }

    fn record(&self, miner: &str) -> (f64, Option<f64>) {
        let (.., record) =
            self.state.rulebook().inference().records().find(|(_, hotkey, _)| *hotkey == key(miner)).unwrap();
        ((record.average * 1e6).round() / 1e6, record.capacity)
    }
}

const SOUND: Reply = Reply::Checked { seconds: 0.1, comparison: SAME };

#[test]
fn an_image_waits_for_a_runtime_and_a_review_and_is_crowned_only_at_a_slot() {
    let mut track = Track::new();
    track.push("alice", "alice", &[1.5]);
    assert!(track.wait(HOUR).stage("alice") == "deferred" && track.has_alarm("deferred"));
    track.pays(&[("alice", 0.01)]);

    let mut track = Track::equipped();
    track.push("alice", "alice", &[1.5, 1.4, 1.6]);
    assert!(track.wait(HOUR).stage("alice") == "held for review" && track.count("Session") == 0);
    assert_eq!(track.release("alice").until(FRIDAY - 12).stage("alice"), "confirmed");
    track.until(FRIDAY).told(&["CROWNED: alice (1.400)"]).pays(&[("alice", 0.01)]);
    track.approve_entry("alice", &Submission::Engine(image("alice")));
    track.pays(&[("alice", 0.2)]);
    track.order(Order::Engine(engines::Order::Source { hotkey: key("alice"), is_held: true }));
    track.pays(&[("alice", 0.01)]);
    track.order(Order::Engine(engines::Order::Source { hotkey: key("alice"), is_held: false }));
    track.wait(7 * DAY).pays(&[("alice", 0.15)]);
}

#[test]
fn both_sessions_must_beat_the_champion_which_is_measured_again_and_holds_its_lowest() {
    let mut track = Track::with_champion(&[1.5, 1.5, 1.4, 1.6]);
    track.measure("bob", &[1.07]).told(&["needs 1.077 to beat the reference"]);
    track.measure("bob2", &[1.45]).told(&["needs 1.615 to beat the champion"]);
    track.measure("charlie", &[1.55, 1.5]).told(&["the champion, again", "1.400", "needs 1.507 to beat the champion"]);
    track.measure("dave", &[1.55]).told(&["the champion, again", "1.600", "is confirmed"]);
    track.until(TUESDAY).told(&["CROWNED: dave"]);
    // Until the new champion is approved, the last one stands in.
    assert!(track.state.payout().shares[&key("alice")] > 0.15);
    track.approve_entry("dave", &Submission::Engine(image("dave")));
    track.pays(&[("alice", 0.2 * 0.17), ("dave", 0.2 * 0.83)]);
    track.wait(7 * DAY).pays(&[("dave", 0.15)]);
}

#[test]
fn a_later_challenger_displaces_a_confirmed_one_only_by_the_margin_and_a_lapse_costs_the_place() {
    for (speed, winner) in [(1.6, "alice"), (1.62, "bob")] {
        let mut track = Track::equipped();
        track.measure("alice", &[1.5]).measure("bob", &[speed]).until(FRIDAY + HOUR);
        assert_eq!((track.champions(), track.count("CROWNED")), (vec![winner], 1));
    }
    let mut track = Track::equipped();
    track.until(DAY).measure("alice", &[1.5, 1.5, 1.5, 1.05]).until(TUESDAY).told(&["is confirmed", "it has 1.050"]);
    assert!(track.champions().is_empty());
}

#[test]
fn two_invalid_sessions_vacate_the_title_and_inconclusive_ones_cost_nobody() {
    let mut track = Track::with_champion(&[1.5, 1.5, DRIFTS, 1.5, UPSETS, UPSETS, UPSETS, DRIFTS]);
    track.measure("bob", &[1.55]).measure("charlie", &[1.55]);
    assert_eq!(
        (track.champions(), track.count("gets no result"), track.count("to beat the champion")),
        (vec!["alice"], 3, 2)
    );
    track.measure("dave", &[1.55]).told(&["loses the title after 2 invalid sessions", "dave is confirmed"]);

    track.measure("eve", &[UPSETS, UPSETS, UPSETS, 2.0]);
    assert_eq!(track.stage("eve"), "held for review");
    assert_eq!(track.release("eve").stage("eve"), "confirmed");
    track.measure("ferdie", &[DRIFTS]).told(&["largest distance", "was not valid"]);
}

#[test]
fn a_child_must_beat_each_foreign_parent_which_is_run_beside_it_when_that_is_close() {
    let mut track = Track::equipped();
    track.measure("alice", &[2.0, 1.05, 1.3]).told(&["to beat the reference"]);
    track.derive("bob", "bob", &[1.35], "alice", true);
    track.release("bob").told(&[
        "It must beat alice",
        "on the items of its child bob",
        "needs 1.399 to beat its parent alice",
    ]);
    track.derive("charlie", "charlie", &[1.45], "alice", true);
    assert_eq!((track.release("charlie").stage("charlie"), track.count("on the items")), ("confirmed".into(), 2));
    track.derive("dave", "dave", &[2.4], "alice", true);
    assert_eq!((track.release("dave").stage("dave"), track.count("on the items")), ("confirmed".into(), 2));

    // Naming a later carrier of the file does not hide where it came from.
    let uid = track.state.chain().uid(&key("bob")).unwrap();
    track.derive("eve", "eve", &[1.5], "alice", true).contents.parents[0] =
        Parent { uid, digest: image("bob").digest, files: vec!["/app/".into()] };
    track.wait(12).told(&["It must beat bob, alice"]);
    track.derive("ferdie", "ferdie", &[3.0], "alice", true).contents.parents[0].uid = uid;
    track.wait(12).told(&["belongs to uid 1"]);
    track.derive("gina", "gina", &[3.0], "eve", true);
    assert_eq!(track.release("gina").stage("gina"), "waiting for parent");
}

#[test]
fn an_owner_reuses_its_own_freely_and_a_second_copy_pauses_a_hotkey() {
    let pair =
        schnorrkel::MiniSecretKey::from_bytes(&[1; 32]).unwrap().expand_to_keypair(schnorrkel::ExpansionMode::Ed25519);
    let (mut track, owner) = (Track::equipped(), Hotkey(pair.public.to_bytes()));
    track.push("one.alice", "alice", &[2.0]);
    track.change(vec![
        Change::Registered { hotkey: owner, uid: regnal_events::Uid(90) },
        Change::Committed { hotkey: owner, fields: vec![image("old").commitment().into()] },
    ]);
    let files = vec![File { path: "/a.so".into(), size: 4096, hash: Digest::of("old") }];
    track.engines.insert(
        image("old").digest,
        Engine { contents: Contents { files: files.clone(), parents: Vec::new() }, ..Engine::default() },
    );
    track.derive("one.bob", "bob", &[1.2], "alice", false);
    for (miner, signed_for) in [("charlie", "charlie"), ("dave", "charlie")] {
        let signature =
            pair.sign_simple(b"substrate", Proof::message(owner, key(signed_for), image("old").digest).as_bytes());
        let engine = track.push(miner, miner, &[1.2]);
        engine.contents.files.clone_from(&files);
        engine.proofs.push(Proof {
            parent_digest: image("old").digest,
            parent_hotkey: owner,
            signature: hex::encode(signature.to_bytes()),
        });
    }
    assert_eq!(track.wait(12).count("undeclared"), 1);
    track.told(&["dave passes its screening, and awaits review. It has 1 undeclared"]);

    for name in ["eve", "eve-2"] {
        track.derive("eve", name, &[2.0], "alice", false);
        track.wait(12).order(Order::Engine(engines::Order::Copy(key("eve"))));
        track.told(&["that alice had first, such as /app/lib/kernels.so", "refused as a copy"]);
    }
    track.push("eve", "eve-3", &[2.0]);
    track.told(&["is paused until"]).wait(7 * DAY).push("eve", "eve-3", &[2.0]);
    assert_eq!(track.wait(12).stage("eve"), "held for review");
}

#[test]
fn a_seated_champion_sets_the_bar() {
    let mut track = Track::equipped();
    track.push("alice", "alice", &[3.0]);
    track.wait(12).order(Order::Engine(engines::Order::Seat {
        hotkey: key("alice"),
        image: image("alice"),
        score: 2.0,
    }));
    track.measure("bob", &[2.1]).told(&["the champion, again", "needs 2.153"]);
}

#[test]
fn averages_and_capacities_move_by_the_rules_and_our_own_faults_move_nothing() {
    let (mut track, struck) = (Track::new(), Reply::Checked { seconds: 0.1, comparison: OTHER });
    track.serve(&["alice", "bob"]);
    let calm = Some(Strain::default());
    for _ in 0..3 {
        track.round(Some(&[("alice", SOUND, 0), ("bob", SOUND, 0)]), None);
    }
    track.pays(&[]);
    track.round(Some(&[("alice", SOUND, 300), ("bob", SOUND, 30)]), calm);
    assert_eq!([track.record("alice"), track.record("bob")], [(0.3439, Some(4.0)), (0.3439, Some(1.0))]);
    track.pays(&[("alice", 0.32), ("bob", 0.08)]);

    track.round(None, None);
    assert!(track.has_alarm("inference") && track.record("alice") == (0.3439, Some(4.0)));
    for strain in [
        Strain { spread_ms: 251.0, lag_ms: 0.0, busy: 0.0 },
        Strain { spread_ms: 0.0, lag_ms: 51.0, busy: 0.0 },
        Strain { spread_ms: 0.0, lag_ms: 0.0, busy: 0.91 },
    ] {
        track.round(Some(&[("alice", SOUND, 1)]), Some(strain));
    }
    assert!(track.count("is discarded") == 3 && track.has_alarm("probes") && track.record("alice").1 == Some(4.0));
    track.round(Some(&[("alice", struck, 60), ("bob", Reply::Silent, 90)]), calm);
    assert_eq!([track.record("alice"), track.record("bob")], [(0.0, Some(3.4)), (0.30951, Some(1.6))]);

    // Another manifest is another record.
    track.write("bob", &["reax-s1/1:s1-cpu:1111111111111111".into()]);
    track.pays(&[]);
}

#[test]
fn one_vector_has_both_tracks_inference_keep_alives_and_the_burn() {
    let mut track = Track::with_champion(&[1.5]);
    track.enter("bob", &[60.0]);
    track.until(MONDAY).approve("bob");
    track.until(FRIDAY + 7 * DAY - 48).push("charlie", "charlie", &[2.0]);
    track.enter("dave", &[70.0]);
    track.serve(&["eve", "ferdie"]);
    (0..4).for_each(|_| track.round(Some(&[("eve", SOUND, 90), ("ferdie", SOUND, 30)]), Some(Strain::default())));
    let pays = [
        ("alice", 0.15 - 0.01),
        ("charlie", 0.01),
        ("bob", 0.75 * (0.3 - 0.015)),
        ("dave", 0.015),
        ("eve", 0.3),
        ("ferdie", 0.1),
    ];
    track.pays(&pays);
    let row = track.state.payout().resolve(track.state.chain()).unwrap();
    assert!(row.len() == 7 && row[0].hotkey == key("owner") && (row[0].share - 0.22125).abs() < 1e-9, "{row:?}");
}

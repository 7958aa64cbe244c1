//! The vectors of the engine track and the inference lane.

use regnal_events::{
    Digest, Seconds, Time, Uid,
    reax::{
        distance::{Comparison, distance},
        emission::{Member, Place},
        engines::{Contents, File, Flaw, Gate, Leg, Ordeal, Outcome, Reading, labels},
        inference::{self, Contender, Reply},
    },
};
use serde_json::{Value, json};

use super::vectors::{key, rules};
use crate::read::{assert_close, file, get, list};

const TOLERANCE: f64 = 1e-9;
pub const SAME: Comparison = Comparison { mean: 0.0, largest: 0.0, agreement: 1.0 };
pub const OTHER: Comparison = Comparison { mean: 3.0, largest: 3.0, agreement: 0.0 };

/// Each run is the candidate's throughput and the reference's.
pub fn readings(solo: f64, runs: &[(f64, f64)], comparison: Comparison, memory: u64) -> Vec<Reading> {
    let runs = runs.iter().map(|&(candidate, reference)| Reading::Run { candidate, reference, comparison });
    let latency = Reading::Latency { candidate: 1.0, reference: 1.0, comparison: SAME };
    let rest = [Reading::Cache(SAME), Reading::Repeat(SAME), latency, Reading::Memory(memory)];
    [Reading::Solo { throughput: solo, latency: 1.0, comparison: SAME }].into_iter().chain(runs).chain(rest).collect()
}

fn compare(given: &Value, reference: &Value) -> Option<Comparison> {
    let pairs = get::<Vec<Option<Vec<f64>>>>(given).into_iter().zip(get::<Vec<Vec<f64>>>(reference));
    Some(Comparison::of(&pairs.map(|(given, due)| Some([given?, due])).collect::<Option<Vec<_>>>()?))
}

#[test]
fn engine_vectors_of_answers_and_speed() {
    let (file, rules) = (file("reax/engine.json"), rules().engines);
    let constants = json!({"composite_noise": file["composite_noise"], "margin": file["margin"]});
    assert_close(&json!({"composite_noise": rules.noise(), "margin": rules.margin()}), &constants, TOLERANCE, "");
    for case in list(&file, "distance") {
        let found = get::<f64>(&case["T"]) * distance(&get::<Vec<f64>>(&case["p"]), &get::<Vec<f64>>(&case["q"]));
        assert_close(&json!(found), &case["expected"], TOLERANCE, "distance");
    }
    for case in list(&file, "gates") {
        let model = rules.model(case["slot"].as_str().unwrap()).unwrap();
        let shown =
            compare(&case["candidate"], &case["reference"]).map_or(json!({"verdict": "missing"}), |comparison| {
                let verdict = match model.gates(Ordeal::Run, comparison) {
                    Err(Flaw::Gate { gate, .. }) => format!("{gate:?}").to_lowercase(),
                    other => other.map(|()| "ok".into()).unwrap(),
                };
                let Comparison { mean, largest, agreement } = comparison.at(model.temperature);
                json!({"verdict": verdict, "mean": mean, "max": largest, "top_agreement": agreement})
            });
        assert_close(&shown, &case["expected"], TOLERANCE, "gates");
    }
    for case in list(&file, "speed") {
        let runs =
            Vec::from_iter(get::<Vec<f64>>(&case["candidate"]).into_iter().zip(get::<Vec<f64>>(&case["reference"])));
        // These cases are of the ratio alone.
        let mut rules = rules.clone();
        (rules.session.runs, rules.session.reference_slack, rules.session.least_floor) = (runs.len(), 1.0, 1.0);
        let ratio = rules.ratio(&rules.models[0], &readings(get(&case["solo_baseline"]), &runs, SAME, 0)).unwrap();
        assert_close(&json!(ratio), &case["expected"], TOLERANCE, "speed");
    }
    for case in list(&file, "composite") {
        let leg = |(model, own): (&String, &Value)| {
            let comparison = if get(&own["gates_passed"]) { SAME } else { OTHER };
            Leg {
                model: model.clone(),
                readings: readings(1.0, &[(get(&own["ratio"]), 1.0); 2], comparison, get(&own["memory_mib"])),
            }
        };
        let legs = Vec::from_iter(case["declared"].as_object().unwrap().iter().map(leg));
        let (failure, score) = match rules.outcome(&Vec::from_iter(legs.iter().map(|leg| leg.model.clone())), &legs) {
            Outcome::Valid { score, .. } => (None, score),
            Outcome::Invalid { model, flaw: Flaw::Gate { gate: Gate::Item, .. } } => (Some(model + ":gate"), 0.0),
            Outcome::Invalid { model, flaw: Flaw::Memory { .. } } => (Some(model + ":memory"), 0.0),
            Outcome::Invalid { model, flaw: Flaw::Floor { .. } } => (Some(model + ":floor"), 0.0),
            other => panic!("{other:?}"),
        };
        let shown = json!({"failure": failure, "score": score, "beats_reference": score >= 1.0 + rules.margin()});
        assert_close(&shown, &case["expected"], TOLERANCE, "composite");
    }
}

#[test]
fn engine_vectors_of_images_and_pay() {
    let (file, rules) = (file("reax/engine.json"), rules());
    for case in list(&file, "file_screen") {
        let read = |file: &Value| File { path: get(&file["path"]), size: get(&file["size"]), hash: Digest::default() };
        let contents = Contents { files: list(&case, "files").iter().map(read).collect(), parents: Vec::new() };
        assert_eq!(json!(contents.offenders(&rules.engines.images)), case["expected"]);
    }
    for case in list(&file, "labels") {
        let mut models = labels::models(case["label"].as_str(), &rules.engines).ok();
        models.iter_mut().for_each(|models| models.sort());
        assert_eq!(json!(models), case["expected"], "{}", case["label"]);
    }
    for case in list(&file, "decay") {
        let (crowned_at, hotkey) = (Time(0) + Seconds(1 << 30), key("champion"));
        let title = Place { crowned_at, members: vec![Member { hotkey, is_committed: true, is_approved: true }] };
        let pot = rules.emission.engine_places(&[title], Time(crowned_at.0.saturating_add_signed(get(&case["age_s"]))))
            [&hotkey];
        assert_close(&json!(pot / rules.emission.engine.share), &case["expected"], TOLERANCE, "decay");
    }
}

#[test]
fn inference_vectors() {
    let (file, rules) = (file("reax/inference.json"), rules().inference);
    let pool = |case: &Value| rules.pools[case["pool"].as_str().unwrap()].clone();
    for case in list(&file, "rounds") {
        let reply = Reply::Checked {
            seconds: get(&case["latency_s"]),
            comparison: compare(&case["answers"], &case["reference"]).unwrap(),
        };
        let (outcome, score) = rules.mark(&inference::PoolRules { temperature: get(&case["T"]), ..pool(&case) }, reply);
        assert_close(
            &json!({"score": score, "strike": outcome == inference::Outcome::Struck}),
            &case["expected"],
            TOLERANCE,
            "rounds",
        );
    }
    for case in list(&file, "probes") {
        let (pool, answered) = (pool(&case), get(&case["answered_in_window"]));
        let plan = rules.probe.plan(&[(&pool, get(&case["previous_dps"]))])[0];
        let shown = json!({
            "budget_dps": plan.budget, "lanes": plan.lanes, "requests": plan.requests,
            "dps": pool.rate(answered), "verified": pool.sample_size(answered), "factor": pool.units(pool.rate(answered)),
        });
        assert_close(&shown, &case["expected"], TOLERANCE, "probes");
    }
    for case in list(&file, "weights") {
        let contenders = case["miners"].as_array().unwrap().iter().map(|miner| Contender {
            hotkey: key(&miner["uid"].to_string()),
            uid: Uid(get(&miner["uid"])),
            coldkey: key(miner["coldkey"].as_str().unwrap()),
            pool: miner["pool"].as_str().unwrap(),
            average: get(&miner["ema"]),
            capacity: get(&miner["dps"]),
        });
        let mut weights = rules.weights(&Vec::from_iter(contenders));
        if weights.is_empty() {
            weights.insert(key(&case["owner_uid"].to_string()), 1.0);
        }
        let expected = case["expected"].as_object().unwrap();
        assert_eq!(weights.len(), expected.len(), "{}", case["name"]);
        expected.iter().for_each(|(uid, weight)| assert_close(&json!(weights[&key(uid)]), weight, TOLERANCE, uid));
    }
}

#[test]
fn a_probe_of_too_many_requests_shrinks_every_budget_by_one_factor() {
    let rules = rules().inference;
    let (fast, cpu) = (&rules.pools["s1-fast"], &rules.pools["s1-cpu"]);
    let miners = [vec![(fast, Some(2560.0)); 300], vec![(fast, Some(320.0)), (cpu, None)]].concat();
    let plans = rules.probe.plan(&miners);
    assert!((219_000..=220_000).contains(&plans.iter().map(|plan| plan.requests).sum::<u32>()));
    assert_eq!([plans[0].budget / plans[300].budget, plans[301].budget], [2.0, 1.0]);
}

#[test]
fn a_label_of_parents_is_strict() {
    let label = |uid: usize, files: Value| json!({"uid": uid, "digest": Digest::default(), "files": files});
    let read = |parents: Vec<Value>| labels::parents(Some(&json!(parents).to_string())).is_ok();
    assert!(read((0..64).map(|index| label(index % 16, json!(["/app/"]))).collect()));
    assert!(
        !read((0..17).map(|uid| label(uid, json!(["/app/"]))).collect()) && !read(vec![label(1, json!(["/a"])); 65])
    );
    for files in
        [json!([]), json!(["/"]), json!(["app"]), json!(["/app/../etc"]), json!([["/app"]]), json!(vec!["/a"; 2001])]
    {
        assert!(!read(vec![label(1, files.clone())]), "{files}");
    }
}

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use regnal_events::{
    Digest, Hotkey, Uid,
    chain::{Chain, Change},
    gas::{
        Commitment, Lane, ScoreRules, Split, Tally,
        generators::{Fooling, Outcomes, RewardRule, Rewards, Tier},
        metrics::{Metrics, Part, Score},
        payout::{distinct, payout},
    },
    weights::{NoWeights, quantise},
};
use serde_json::{Value, json};

use crate::{
    read::{assert_close, get, vectors},
    subnet::{hotkey, rules},
};

fn tally(classes: usize, label: usize, logits: &Value) -> Tally {
    let mut tally = Tally::default();
    tally.add(classes, label, &get::<Vec<f64>>(logits));
    tally
}

#[test]
fn metrics_vectors() {
    let (cases, tolerance) = vectors("gas/metrics.json");
    for case in cases {
        let (classes, labels, weights): (usize, Vec<usize>, Vec<f64>) =
            (get(&case["num_classes"]), get(&case["labels"]), get(&case["weights"]));
        let tallies: Vec<_> =
            labels.iter().enumerate().map(|(index, label)| tally(classes, *label, &case["logits"][index])).collect();
        let metrics =
            Metrics::of(classes, (0..labels.len()).map(|index| (&tallies[index], labels[index], weights[index])));
        assert_close(&json!(metrics), &case["expected"], tolerance, &case["name"].to_string());
    }
}

#[test]
fn run_score_vectors() {
    let (cases, tolerance) = vectors("gas/run_score.json");
    for case in cases {
        let (classes, scoring) = (get(&case["num_classes"]), get(&case["scoring"]));
        let rules = ScoreRules {
            composition: get::<Option<_>>(&case["score_composition"]).unwrap_or_default(),
            aug_weight: get(&case["aug_weight"]),
        };
        let sample =
            |row: &Value| (get(&row["group"]), get(&row["label"]), tally(classes, get(&row["label"]), &row["logits"]));
        let passes =
            ["base", "aug"].map(|pass| case[pass].as_array().into_iter().flatten().map(sample).collect::<Vec<_>>());
        let parts = [false, true].into_iter().zip(&passes).flat_map(|(is_damaged, pass)| {
            pass.iter().map(move |&(group, label, ref tally)| Part { group, label, is_damaged, tally })
        });
        let score = Score::of(&rules, scoring, classes, &Vec::from_iter(parts));
        let actual = json!({
            "group_weights": score.group_weights,
            "accuracy": score.base.accuracy,
            "base_sn34_score": score.base.scored(scoring).2,
            "aug_sn34_score": score.aug.map(|aug| aug.scored(scoring).2),
            "sn34_score": score.sn34_score,
        });
        assert_close(&actual, &case["expected"], tolerance, &case["name"].to_string());
    }
}

#[test]
fn sampling_plan_vectors() {
    for case in vectors("gas/sampling_plan.json").0 {
        let (regular, station) = (get(&case["regular_datasets"]), get(&case["station_datasets"]));
        let plan = rules().caps.plan(get(&case["target"]), regular, station);
        let actual = json!({"regular_cap": (regular > 0).then_some(plan.regular), "station_cap": (station > 0).then_some(plan.station)});
        assert_eq!(actual, case["expected"], "{case}");
    }
}

#[test]
fn commitment_vectors() {
    for case in vectors("gas/commitment.json").0 {
        let file_hash = Digest::of(BASE64_STANDARD.decode(get::<String>(&case["package_base64"])).unwrap());
        let owner: Hotkey = get(&case["hotkey"]);
        let text = Commitment::new(get(&case["key"]), &file_hash, &owner).to_string();
        assert_eq!(json!({"file_hash": file_hash, "commitment": text}), case["expected"]);
        let parsed = Commitment::parse(text.as_bytes()).unwrap();
        assert!(parsed.binds(&file_hash, &owner) && !parsed.binds(&file_hash, &hotkey("another")));
    }
}

#[test]
fn weights_vectors() {
    let (cases, tolerance) = vectors("gas/weights.json");
    for case in cases {
        let (names, mut chain): (Vec<String>, _) = (get(&case["hotkeys_by_uid"]), Chain::default());
        for (uid, name) in (0..).zip(&names) {
            chain.apply(&Change::Registered { hotkey: hotkey(name), uid: Uid(uid) });
        }
        chain.apply(&Change::Owner(hotkey(
            get::<Option<usize>>(&case["burn_uid"]).map_or("unregistered", |uid| &names[uid]),
        )));
        let (split, ranks): (Split, _) = (get(&case["split"]), rules().crown.ranks);
        let kings: BTreeMap<Lane, Vec<String>> = get(&case["kings_newest_first"]);
        let kings = kings
            .iter()
            .map(|(lane, names)| (*lane, distinct(names.iter().map(|name| hotkey(name)), ranks.len())))
            .collect();
        let scores: BTreeMap<String, f64> = get(&case["generator_scores"]);
        let scores = scores.iter().map(|(name, score)| (hotkey(name), *score)).collect();

        let actual = match split
            .validate()
            .map(|()| payout(&split, &ranks, &kings, &scores, |hotkey| chain.uid(hotkey).is_some()).resolve(&chain))
        {
            Err(_) => json!({"error": "invalid_split"}),
            Ok(Err(reason)) => json!({"error": if reason == NoWeights::NoBurnUid { "no_burn_uid" } else { "other" }}),
            Ok(Ok(row)) => {
                let share =
                    |uid| row.iter().find(|weight| usize::from(weight.uid.0) == uid).map_or(0.0, |weight| weight.share);
                json!({"weights": (0..names.len()).map(share).collect::<Vec<_>>()})
            }
        };
        assert_close(&actual, &case["expected"], tolerance, &case["name"].to_string());
    }
}

#[test]
fn normalize_vectors() {
    for case in vectors("chain/normalize.json").0 {
        let number = |value: &Value| value.as_f64().unwrap_or_else(|| get::<String>(value).parse().unwrap());
        let values = quantise(&case["weights"].as_array().unwrap().iter().map(number).collect::<Vec<_>>());
        // An empty row is an error here, since it must never be sent.
        let expected_uids = get::<Option<Vec<u16>>>(&case["out_uids"]).filter(|uids| !uids.is_empty());
        let row = values.ok().map(|values| {
            get::<Vec<u16>>(&case["uids"]).into_iter().zip(values).filter(|(_, value)| *value > 0).unzip()
        });
        assert_eq!(row, expected_uids.map(|uids| (uids, get::<Vec<u16>>(&case["out_values"]))), "{case}");
    }
}

fn price(lane: Lane, item: &Value) -> f64 {
    let asked = item["requested_resolution"].as_str().and_then(|name| Tier::named(name, lane)).unwrap_or(Tier::High);
    rules().generators.prices.multiplier(lane, item["model_name"].as_str(), get(&item["observed_resolution"]), asked)
}

fn fooling(case: &Value) -> Fooling {
    Fooling { fooled: get(&case["fooled"]), predictions: get::<u32>(&case["fooled"]) + get::<u32>(&case["not_fooled"]) }
}

#[test]
fn price_multiplier_vectors() {
    let (cases, tolerance) = vectors("gas/price_multiplier.json");
    for case in cases {
        let lane = if case["modality"] == "video" { Lane::Video } else { Lane::Image };
        assert_close(&json!(price(lane, &case)), &case["expected"], tolerance, &case.to_string());
    }
}

#[test]
fn fool_multiplier_vectors() {
    let (cases, tolerance) = vectors("gas/fool_multiplier.json");
    for case in cases {
        let multiplier = rules().generators.rewards.fool_multiplier(fooling(&case));
        assert_close(&json!(multiplier), &case["expected"], tolerance, &case.to_string());
    }
}

#[test]
fn generator_rewards_vectors() {
    let (cases, tolerance) = vectors("gas/generator_rewards.json");
    for case in cases {
        let [image, video] = [Lane::Image, Lane::Video].map(|lane| {
            let verified: Vec<Value> = get(&case[format!("{lane}_verified")]);
            let prices = verified.iter().map(|item| price(lane, item)).sum();
            Outcomes { verified: verified.len() as u32, failed: get(&case[format!("{lane}_failed")]), prices }
        });
        let [published, bonus] = [RewardRule::Published, RewardRule::Bonus].map(|rule| {
            Rewards { rule, ..rules().generators.rewards }.reward(
                image,
                video,
                fooling(&case),
                get(&case["previous_score"]),
            )
        });
        let actual = json!({
            "image_price_multiplier": image.price(), "video_price_multiplier": video.price(),
            "fool_multiplier": published.fool_multiplier, "published": published, "bonus": bonus,
        });
        assert_close(&actual, &case["expected"], tolerance, &case.to_string());
    }
}

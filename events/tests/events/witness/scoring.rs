//! From a clip and an answer to a reward.

use std::collections::BTreeMap;

use regnal_events::witness::{
    Marks, Scores,
    evaluation::{
        claims::{self, Claim},
        clips,
        hearing::{Doubt, Hearing, Proposition, Review, Sighting, may_cite},
        labels::{self, Cue, Label, Sense},
        quality::{Judged, Quality},
        spans::Span,
    },
};
use serde_json::{Value, json};

use super::rules;
use crate::read::{assert_close, file, get, list, vectors};

const TOLERANCE: f64 = 1e-9;

/// From its times, and perhaps its modality.
fn claim(fields: &Value) -> Claim {
    let modality = fields.get("modality").unwrap_or(&json!("visual")).clone();
    get(
        &json!({"id": "c", "subject": "s", "description": "d", "modality": modality, "start": fields["start"], "end": fields["end"]}),
    )
}

#[test]
fn answer_parsing_vectors() {
    for case in vectors("witness/answer_parsing.json").0 {
        let mut raw: String = get(&case["raw"]);
        raw += &" ".repeat(case["pad_with_spaces_to_bytes"].as_u64().map_or(0, |bytes| bytes as usize - raw.len()));
        let parsed = claims::parse(&raw, get(&case["duration"]));
        let actual = json!({"valid": parsed.is_ok(), "claims": parsed.map(|claims| claims.len()).ok()});
        assert_close(&actual, &case["expected"], 0.0, &case["name"].to_string());
    }
}

#[test]
fn claim_scoring_vectors() {
    let file = file("witness/claim_scoring.json");
    for case in list(&file, "text_keys") {
        assert_eq!(claims::key(&get::<String>(&case["text"])), case["expected"]);
    }
    for case in list(&file, "cases") {
        let claims: Vec<Claim> = get(&case["claims"]);
        let verdicts: [BTreeMap<String, Vec<Proposition>>; 2] = get(&case["verdicts"]);
        let judged = |claim| Judged { claim, passes: verdicts.each_ref().map(|pass| pass[&claim.id].clone()) };
        let reviews = get::<Vec<Value>>(&case["reviews"]).into_iter().filter(|review| review["status"] == "supported");
        let reviews = reviews.map(|review| Review {
            claim_id: get(&review["claim_id"]),
            text: get(&review["text"]),
            event: get(&review["event"]),
            spans: get(&review["spans"]),
        });
        let quality = Quality::of(
            &get(&case["references"]),
            &Vec::from_iter(claims.iter().map(judged)),
            &Vec::from_iter(reviews),
        );
        assert_close(&json!(quality), &case["expected"], TOLERANCE, &case["name"].to_string());
    }
}

#[test]
fn clip_draw_vectors() {
    for case in vectors("witness/clip_draw.json").0 {
        let cuts =
            clips::cuts(&rules().clips, &get(&case["salt"]), &get::<String>(&case["identifier"]), get(&case["length"]));
        let cuts = cuts
            .iter()
            .enumerate()
            .map(|(index, cut)| json!({"index": index, "start": cut.span().0, "duration": cut.duration()}));
        assert_close(&cuts.collect(), &case["expected"], 0.0, &case["identifier"].to_string());
    }
}

#[test]
fn clip_reward_vectors() {
    let (file, rules) = (file("witness/clip_reward.json"), rules().score);
    for mut case in list(&file, "clips") {
        // No evaluator publishes under that formula any more.
        case["expected"].as_object_mut().unwrap().remove("reward_before_window_30");
        let duration = get(&case["duration"]);
        let time_score = rules.time_score(duration, get(&case["elapsed_s"])).filter(|_| case["answer_valid"] == true);
        let Marks { quality, reward } =
            time_score.map(|time_score| rules.marks(get(&case["quality"]), time_score)).unwrap_or_default();
        let actual = json!({"deadline_s": rules.deadline(duration), "quality": quality, "time_score": time_score.unwrap_or_default(), "reward": reward});
        assert_close(&actual, &case["expected"], TOLERANCE, &case.to_string());
    }
    for case in list(&file, "averages") {
        let mut videos = BTreeMap::<String, Vec<Marks>>::new();
        list(&case, "clips").iter().for_each(|clip| videos.entry(get(&clip["video"])).or_default().push(get(clip)));
        let all = Marks::mean(&Vec::from_iter(videos.values().map(|clips| Marks::mean(clips))));
        let (mut actual, units) = (json!(all), Scores::nearest(all));
        (actual["quality_units"], actual["reward_units"]) = (units.quality.into(), units.reward.into());
        for (video, clips) in videos {
            actual["videos"][&video] = json!(Marks::mean(&clips));
            actual["videos"][&video]["clips"] = clips.len().into();
        }
        assert_close(&actual, &case["expected"], TOLERANCE, "averages");
    }
    for case in list(&file, "units") {
        let marks =
            Some(Marks { quality: get(&case["value"]), reward: get(&case["value"]) }).filter(Marks::is_possible);
        let [nearest, upward] = [Scores::nearest, Scores::upward].map(|round| marks.map(|marks| round(marks).reward));
        assert_eq!(json!({"nearest": nearest, "upward": upward}), case["expected"], "{case}");
    }
}

#[test]
fn futility_vectors() {
    let rules = rules();
    for case in vectors("witness/futility.json").0 {
        let (videos, planned): (Vec<Marks>, usize) = (get(&case["videos"]), get(&case["planned_videos"]));
        let (bound, king) = (rules.score.bound(&videos, planned), get(&case["king_reward"]));
        let units = Scores::upward(bound);
        let completion =
            (videos.iter().map(|marks| marks.reward).sum::<f64>() + (planned - videos.len()) as f64) / planned as f64;
        let actual = json!({
            "stop": !units.could_beat(Scores::nearest(Marks { quality: king, reward: king }), rules.crown.margin),
            "method": if bound.reward < completion { "finite_batch_90" } else { "best_possible_completion" },
            "quality_upper": bound.quality, "reward_upper": bound.reward, "quality_units": units.quality, "reward_units": units.reward,
        });
        assert_close(&actual, &case["expected"], TOLERANCE, &case["name"].to_string());
    }
}

#[test]
fn judge_gate_vectors() {
    let file = file("witness/judge_gate.json");
    for case in list(&file, "temporal_gate") {
        assert_eq!(may_cite(&claim(&case["claim"]), &claim(&case["fact"])), case["expected"], "{case}");
    }
    for case in list(&file, "reply_repair") {
        let (claims, facts): (Vec<Claim>, Vec<Label>) = (get(&case["claims"]), get(&case["facts"]));
        let (hearing, mut actual) = (Hearing::of(&claims, &facts), Value::Null);
        for ((claim, facts), parts) in hearing.0.iter().zip(hearing.repair(&case["reply"].to_string()).unwrap()) {
            actual["candidates"][&claim.id] = facts.iter().map(|fact| fact.id.clone()).collect();
            actual["verdicts"][&claim.id] = json!(parts);
        }
        assert_eq!(actual, case["expected"], "{}", case["name"]);
    }
    for case in list(&file, "review_frames") {
        let sighting =
            Sighting { id: 0, status: get(&case["status"]), frames: get(&case["frames"]), event: get(&case["event"]) };
        let review = Doubt { claim: &claim(&case), text: "t".into() }.review(&sighting, get(&case["duration"]));
        let status = if review.is_some() { "supported" } else { "unresolved" };
        let actual = json!({"status": status, "spans": review.map(|review| review.spans).unwrap_or_default()});
        assert_close(&actual, &case["expected"], TOLERANCE, &case.to_string());
    }
}

#[test]
fn a_labellers_fact_must_be_certain_and_rest_on_evidence_of_its_own_kind_and_time() {
    let cue = |kind, start, end| Cue { kind, span: Span(start, end), text: String::new() };
    let cues = [
        cue(Sense::Frame, 1.0, 1.0),
        cue(Sense::Frame, 6.0, 6.0),
        cue(Sense::Speech, 2.0, 4.0),
        cue(Sense::Level, 0.0, 1.0),
    ];
    for (modality, span, evidence, certainty, is_kept) in [
        ("visual", [0.0, 2.0], json!([0]), "certain", true),
        ("visual", [0.0, 2.0], json!([0]), "uncertain", false),
        ("visual", [0.0, 2.0], json!([]), "certain", false),
        ("visual", [0.0, 2.0], json!([0, 1]), "certain", false),
        ("visual", [0.0, 2.0], json!([0, 9]), "certain", false),
        ("text", [2.0, 4.0], json!([2]), "certain", false),
        ("speech", [1.5, 4.5], json!([2]), "certain", true),
        ("speech", [1.4, 4.5], json!([2]), "certain", false),
        ("sound", [0.0, 1.25], json!([3]), "certain", true),
        ("visual", [5.0, 11.0], json!([1]), "certain", false),
    ] {
        let fact = json!({"start": span[0], "end": span[1], "subject": "s", "description": "d", "modality": modality, "salience": "core", "evidence": evidence, "certainty": certainty});
        assert_eq!(labels::read(&json!({"facts": [7, fact]}).to_string(), &cues, 10.0).is_some(), is_kept, "{fact}");
    }
}

#[test]
fn an_unusable_video_gives_its_place_to_the_next_of_the_reserve() {
    let names = ["a", "b", "c", "d", "e"].map(String::from);
    let fill = |unusable: &str| {
        clips::fill(names.iter().collect(), 3, |video| {
            Ok::<_, ()>(Some(video.as_str()).filter(|video| !unusable.contains(video)))
        })
    };
    assert_eq!(fill("ad"), Ok(Some((vec!["e", "b", "c"], vec!["a".into(), "d".into()]))));
    assert_eq!(fill("acd"), Ok(None));
}

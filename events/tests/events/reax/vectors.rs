use std::collections::BTreeMap;

use regnal_events::{
    Block, Digest, Hotkey, Time, Uid,
    reax::{
        Approval, Award, Closeness, Commitment, Element, EntryId, Exit, Gain, Item, Marks, Measurement, Part, Plan,
        Playoff, Question, Reax, Revision, Round, Rules, Scale, Scorer, Sketch, Step, TaskType,
        emission::{Claims, Member, Place, Track},
        evaluation::{
            item::shown_state,
            prompt::{self, Layout, SYSTEM},
        },
    },
};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use crate::read::{assert_close, file, get, list, text, vectors};

pub fn rules() -> Rules {
    let rules = toml::from_str(include_str!("../../../../config/presets/reax.toml")).unwrap();
    <Reax as regnal_events::Rulebook>::validate(&rules).unwrap();
    rules
}

pub fn key(name: &str) -> Hotkey {
    Hotkey(Digest::of(name).0)
}

#[test]
fn commitment_vectors() {
    for case in vectors("reax/commitments.json").0 {
        let fields: Vec<_> = get::<Vec<String>>(&case["fields"]).into_iter().map(String::into_bytes).collect();
        let shown = Commitment::parse(&fields).map(|Commitment { inference, element }| {
            let (model, engine) = match element {
                Some(Element::Model { track, model }) => {
                    (json!({"track": track, "repo": model.repo, "revision": model.commit}), Value::Null)
                }
                Some(Element::Engine { track, image }) => {
                    (Value::Null, json!({"track": track, "image": image.name, "digest": image.digest}))
                }
                None => (Value::Null, Value::Null),
            };
            json!({"inference": inference, "model": model, "engine": engine})
        });
        assert_eq!(json!(shown), case["expected"], "{}", case["fields"]);
    }
}

#[test]
fn copy_check_vectors() {
    for case in vectors("reax/copy_check.json").0 {
        let closeness = Closeness::of::<f64>(&Sketch(get(&case["earlier"])), &Sketch(get(&case["later"])));
        let mut shown = json!(closeness);
        shown["derived"] = closeness.is_derived(&rules().copies).into();
        assert_close(&shown, &case["expected"], 1e-9, &case["name"].to_string());
    }
}

#[test]
fn prompt_vectors() {
    #[derive(Deserialize)]
    struct File {
        cases: Vec<Case>,
    }
    #[derive(Deserialize)]
    struct Case {
        state: Box<RawValue>,
        question: Box<RawValue>,
        idk: bool,
        letter_logits: Vec<f64>,
        expected: Value,
    }
    let File { cases } = serde_json::from_str(&text("reax/prompt.json")).unwrap();
    assert!(!cases.is_empty());
    for case in cases {
        let question = Question::parse(case.question.get(), case.idk).unwrap();
        let user = prompt::user(&shown_state(Some(&case.state)).unwrap(), &question);
        let probabilities = prompt::probabilities(case.letter_logits.iter().copied(), rules().score.temperature);
        let shown = json!({
            "system": SYSTEM, "user": user, "keys": question.keys().collect::<Vec<_>>(),
            "letters": ('A'..='Z').take(question.options.len()).collect::<Vec<_>>(),
            "probs": question.keys().zip(probabilities).collect::<Value>(),
            "chat": {
                "qwen": Layout::Qwen.chat("", &user), "gemma3": Layout::Gemma3.chat("<bos>", &user),
                "gemma4": Layout::Gemma4.chat("", &user), "llama3": Layout::Llama3.chat("<|begin_of_text|>", &user),
            },
        });
        assert_close(&shown, &case.expected, 1e-12, &user);
    }
}

#[test]
fn scoring_vectors_for_credit() {
    for case in list(&file("reax/scoring.json"), "credit") {
        let question = Question::parse(&case["question"].to_string(), get(&case["idk"])).unwrap();
        let answer = question.answer(&case["probs"]);
        let credit = question.credit(&answer);
        let shown = json!({"right": credit.right, "idk": credit.idk, "yes": credit.yes, "valid": answer.is_some()});
        assert_close(&shown, &case["expected"], 1e-9, &case.to_string());
    }
}

fn breakdown(scorer: &Scorer, marks: &Marks) -> Value {
    let score = scorer.score(marks);
    let mut shown = json!({"S": score.total});
    for (part, of_part) in score.parts {
        let types = scorer.types(marks).into_iter().filter(|(kind, _)| kind.part == part);
        shown[format!("types_{part}")] = types.map(|(kind, score)| (kind.name.clone(), score)).collect();
        (shown[format!("{part}")], shown[format!("{part}_eq")]) = (of_part.raw.into(), of_part.scaled.into());
        shown[format!("areas_{part}")] = json!(of_part.areas);
    }
    shown
}

#[test]
fn scoring_vectors_for_draws() {
    for case in list(&file("reax/scoring.json"), "draws") {
        let items: Vec<_> = list(&case, "items").iter().map(|item| Item::parse(&item.to_string()).unwrap()).collect();
        let mut scoring = rules().score;
        scoring.new_domain_weight = get(&case["w_N"]);
        let scale =
            Scale { areas: get(&case["area_weights"]), panel: get::<Option<_>>(&case["panel"]).unwrap_or_default() };
        let answers = ["entry", "reference"]
            .map(|model| items.iter().flat_map(|item| item.answers(&case[model][&item.id])).collect::<Vec<_>>());
        let scorer = Scorer::new(&items, &scoring, &scale);
        let [entry, reference] = answers.each_ref().map(|answers| scorer.mark(answers));

        let mut by_part: BTreeMap<Part, Vec<u32>> = get(&case["resample_counts"]);
        let counts: Vec<_> = items.iter().map(|item| by_part.get_mut(&item.kind.part).unwrap().remove(0)).collect();
        let seed = get::<u64>(&case["seed"]) as u32;
        let measurement = Measurement::of(&items, &answers, &scoring, &scale, seed);
        let duel = measurement.duel(0, 1).unwrap();
        let mut many = scoring.clone();
        many.resamples = 4000;
        let gap = duel.gap(&scoring).map(
            |(gap, allowed)| json!({"G": gap, "se_G": duel.pair.gap_se, "allowance": allowed, "flag": gap > allowed}),
        );
        let shown = json!({
            "entry": breakdown(&scorer, &entry), "reference": breakdown(&scorer, &reference), "gain": duel.gain(), "se": duel.pair.se, "gap": gap,
            "gain_under_resample_counts": scorer.weighted(&entry, &counts).total - scorer.weighted(&reference, &counts).total,
        });
        let mut expected = case["expected"].clone();
        let settled: f64 = get(&expected.as_object_mut().unwrap().remove("se_4000_resamples").unwrap());
        assert_close(&shown, &expected, 1e-9, &case["name"].to_string());
        let se = Measurement::of(&items, &answers, &many, &scale, seed).duel(0, 1).unwrap().pair.se;
        assert!((se / settled - 1.0).abs() < 0.06, "{se} is not near {settled}");
    }
}

#[test]
fn scoring_vectors_for_quotas() {
    for case in list(&file("reax/scoring.json"), "quotas") {
        let types: Vec<TaskType> = get(&case["types"]);
        let quotas = Plan::of(&rules(), &Scale::default()).quotas(&types.iter().collect::<Vec<_>>());
        assert_eq!(json!(quotas.ok()), case["expected"]);
    }
}

#[test]
fn decision_vectors() {
    let check = |first: &Value, confirmation: Vec<Gain>, expected: &Value| {
        let first: Vec<Gain> = get(first);
        let pooled = Gain::pooled(first.iter().chain(&confirmation));
        let verdict = match rules().stages.step(&first, &confirmation) {
            Step::Passed => "pass",
            Step::CloseCall => "close",
            Step::Confirmed => "confirmed",
            Step::Extra => "extra",
            Step::NotBetter => "fail",
        };
        let shown = json!({"gain": pooled.gain, "se": pooled.se, "z": pooled.z(), "verdict": verdict});
        assert_close(&shown, expected, 1e-12, &format!("{first:?} {confirmation:?}"));
    };
    let file = file("reax/decision.json");
    list(&file, "first_stage").iter().for_each(|case| check(&case["draws"], Vec::new(), &case["expected"]));
    list(&file, "confirmation")
        .iter()
        .for_each(|case| check(&case["first_stage"], get(&case["confirmation"]), &case["expected"]));
}

#[test]
fn slot_vectors() {
    for case in vectors("reax/slot.json").0 {
        let (mut playoff, mut ids) = (Playoff::new(rules().playoff), BTreeMap::<String, EntryId>::new());
        for entry in list(&case, "entries") {
            let id = EntryId {
                block: Block(get(&entry["block"])),
                uid: Uid(get(&entry["uid"])),
                hotkey: key(&entry["id"].to_string()),
            };
            playoff.join(
                id,
                key(&entry["coldkey"].to_string()),
                Revision { repo: get(&entry["repo"]), commit: String::new() }.account(),
            );
            ids.insert(get(&entry["id"]), id);
        }
        let name = |id: &EntryId| ids.iter().find(|(_, other)| *other == id).unwrap().0.clone();
        let (mut rounds, mut left) = (list(&case, "rounds").into_iter().peekable(), BTreeMap::new());
        while !playoff.is_over() {
            let round = rounds.next().unwrap();
            let pair = |(pair, se): (String, f64)| {
                let (a, b) = pair.split_once('|').unwrap();
                ((ids[a].min(ids[b]), ids[a].max(ids[b])), se)
            };
            playoff.rounds.push(Round {
                scores: get::<BTreeMap<String, f64>>(&round["scores"])
                    .into_iter()
                    .map(|(id, score)| (ids[&id], score))
                    .collect(),
                errors: get::<BTreeMap<String, f64>>(&round["pair_se"]).into_iter().map(pair).collect(),
                copies: BTreeMap::new(),
            });
            playoff.is_cut_short = rounds.peek().is_none();
            while let Some((id, exit)) = playoff.exit() {
                let rule = match exit {
                    Exit::Holder(_) => "holder",
                    Exit::Separated { .. } => "separated",
                    Exit::Behind(_) => "not_within_half_point",
                    other => panic!("{other:?}"),
                };
                playoff.players.remove(&id);
                left.insert(name(&id), json!({"round": playoff.rounds.len(), "rule": rule}));
            }
        }
        let (mut winners, mut expected) =
            (playoff.players.iter().map(name).collect::<Vec<_>>(), case["expected"].clone());
        winners.sort();
        expected["winners"].as_array_mut().unwrap().sort_by_key(Value::to_string);
        let shown = json!({"rounds_played": playoff.rounds.len(), "share_each": rules().emission.places[0] / winners.len() as f64, "winners": winners, "left": left});
        assert_close(&shown, &expected, 1e-12, &case["name"].to_string());
        assert_eq!(shown["left"], expected["left"]);
    }
}

#[test]
fn approval_vectors() {
    let file = file("reax/approvals.json");
    let (Digest(seed), public_key, now): (Digest, Digest, Time) =
        (get(&file["test_seed_hex"]), get(&file["public_key_hex"]), get(&file["now"]));
    let example = &file["signing_example"];
    let award: Award = get(&example["payload"]);
    assert_eq!((Approval::public_key(&seed), json!(award.message())), (public_key, example["message"].clone()));
    assert_eq!(json!(award.sign(&seed))["signature"], example["signature"]);
    for case in list(&file, "cases") {
        let [track, hotkey, submission] =
            ["track_id", "hotkey", "submission_id"].map(|key| get::<String>(&case["query"][key]));
        let approvals = Approval::valid_in(case["file"].to_string().as_bytes(), &public_key);
        let holds = approvals
            .iter()
            .any(|approval| approval.payload.is_for(&track, &hotkey, &submission) && approval.payload.holds_at(now));
        assert_eq!(holds, case["expected"], "{}", case["name"]);
    }
}

#[test]
fn emission_vectors() {
    let hotkey = |uid: &Value| key(uid.to_string().trim_matches('"'));
    let all = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let track = |track: &Value| {
        let member = |member: &Value| Member {
            hotkey: hotkey(&member["uid"]),
            is_committed: get(&member["committed"]),
            is_approved: get(&member["approved"]),
        };
        let place = |place: &Value| Place {
            crowned_at: get(&place["crowned_at"]),
            members: all(&place["members"]).iter().map(member).collect(),
        };
        let [keep_alive, provisional] =
            ["keepalive", "provisional"].map(|kind| all(&track[kind]).iter().map(hotkey).collect());
        Track { places: all(&track["places"]).iter().map(place).collect(), keep_alive, provisional }
    };
    let by_hotkey = |weights: &Value| {
        get::<BTreeMap<String, f64>>(weights)
            .into_iter()
            .map(|(uid, weight)| (key(&uid), weight))
            .collect::<BTreeMap<_, _>>()
    };
    for case in vectors("reax/emission.json").0 {
        let owner = hotkey(&case["owner_uid"]);
        let (generalist, engine) = (track(&case["generalist"]), track(&case["engine"]));
        let mut payout = rules().emission.payout(&Claims {
            now: get(&case["now"]),
            owner: Some(owner),
            serving: by_hotkey(&case["serving"]),
            generalist,
            engine,
        });
        payout.pay(owner, payout.burn);
        let expected = by_hotkey(&case["expected"]);
        for hotkey in expected.keys().chain(payout.shares.keys()) {
            let [actual, due] = [&payout.shares, &expected].map(|shares| shares.get(hotkey).copied().unwrap_or(0.0));
            assert!((actual - due).abs() <= 1e-9, "{}: {actual} is not {due}", case["name"]);
        }
    }
}

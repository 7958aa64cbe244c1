//! From commitments to a king.

use std::collections::{BTreeMap, BTreeSet};

use regnal_events::{
    Block, Decision, Digest, Event, Hotkey, Observation, State, Uid,
    chain::{Chain, Change, Header, Tenure},
    weights::Payout,
    witness::*,
};
use serde_json::{Value, json};

use super::{key, name, rules};
use crate::read::{assert_close, file, get, list, vectors};

/// The vectors are of the live network, which has no quorum.
fn live_rules(policy: &Value) -> Rules {
    let mut rules = rules();
    rules.windows.policies = vec![Era { from_window: 0, prefix: get(policy), king_share: 1.0, judge: String::new() }];
    (rules.crown.quorum, rules.crown.skips_consumed) = (0.0, false);
    rules
}

fn by_key<T: serde::de::DeserializeOwned>(value: &Value) -> BTreeMap<Hotkey, T> {
    get::<BTreeMap<String, T>>(value).into_iter().map(|(name, value)| (key(&name), value)).collect()
}

fn parse(text: &Value) -> Option<Commitment> {
    Commitment::parse(get::<String>(text).as_bytes())
}

fn registrations(snapshot: &Value) -> Vec<Change> {
    let burn = get::<Option<Uid>>(&snapshot["burn_uid"]).map(|uid| (key("owner"), uid));
    let all = by_key(&snapshot["uids"]).into_iter().chain(burn).map(|(hotkey, uid)| Change::Registered { hotkey, uid });
    all.chain([Change::Owner(key("owner"))]).collect()
}

fn decision(king: Option<Hotkey>, payout: Payout, chain: &Chain) -> Value {
    let (uids, weights): (Vec<_>, Vec<_>) =
        payout.resolve(chain).unwrap_or_default().iter().map(|weight| (weight.uid, weight.share)).unzip();
    json!({"king": king.as_ref().map(name), "uids": uids, "weights": weights})
}

fn reservation(entry: &Value, challenge: Digest) -> Reservation {
    let [hotkey, coldkey] = ["hotkey", "coldkey"].map(|field| key(entry[field].as_str().unwrap_or_default()));
    Reservation {
        hotkey,
        coldkey,
        block: get(&entry["block"]),
        submission: Submission { manifest: challenge, certificate: challenge },
        challenge,
    }
}

#[test]
fn commitment_vectors() {
    let file = file("witness/commitments.json");
    for case in list(&file, "manifests") {
        let actual = Manifest::parse(case["manifest"].to_string().as_bytes()).map_or(json!({"valid": false}), |manifest| {
            let canonical = String::from_utf8(canonical::json(&manifest)).unwrap();
            json!({"valid": true, "manifest_id": manifest.id(), "content_id": manifest.content(), "bytes": manifest.bytes(), "canonical": canonical})
        });
        assert_close(&actual, &case["expected"], 0.0, &case["name"].to_string());
    }
    for case in list(&file, "submissions") {
        let submission =
            Submission { manifest: get(&case["manifest_id"]), certificate: get(&case["certificate_sha256"]) };
        let challenge = submission.challenge(&get::<String>(&case["hotkey"]));
        assert_eq!(json!({"commitment": submission.to_string(), "challenge_id": challenge}), case["expected"]);
        assert_eq!(parse(&case["expected"]["commitment"]), Some(Commitment::Submission(submission)));
    }
    for case in list(&file, "results") {
        let field = |name: &str| &case["fields"][name];
        let record = Record {
            window: get(field("window")),
            uid: get(field("uid")),
            challenge: get(field("challenge_id")),
            policy: get(field("policy")),
            report: get(field("report")),
            own: get(&case["fields"]),
            king: Scores { quality: get(field("king_quality")), reward: get(field("king_reward")) },
            flags: get(field("flags")),
        };
        assert_eq!(record.to_string(), case["expected"]);
        assert_eq!(parse(&case["expected"]), Some(Commitment::Record(record)));
    }
    for case in list(&file, "malformed") {
        assert_eq!(parse(&case["text"]), None, "{}", case["name"]);
    }
}

#[test]
fn crown_vectors() {
    for case in vectors("witness/crown.json").0 {
        let (rules, mut chain, expected) = (live_rules(&case["policy"]), Chain::default(), &case["expected"]);
        registrations(&case["snapshot"]).iter().for_each(|change| chain.apply(change));
        let contender = |entry: &Value| (reservation(entry, get(&entry["challenge_id"])), get(&entry["uid"]));
        let mut window = Window {
            number: get(&case["window"]),
            opened_at: Block(0),
            era: rules.era(0),
            king: Some(&case["king"]).filter(|king| !king.is_null()).map(contender),
            candidates: get::<Vec<Value>>(&case["candidates"]).iter().map(contender).collect(),
            baselines: BTreeMap::new(),
            votes: BTreeMap::new(),
        };
        let mut commitments: Vec<Value> = get(&case["commitments"]);
        commitments
            .sort_by_key(|it| (get::<u64>(&it["block"]), get::<String>(&it["hotkey"]), get::<String>(&it["value"])));
        for commitment in commitments {
            let (voter, Some(Commitment::Record(record))) =
                (key(&get::<String>(&commitment["hotkey"])), parse(&commitment["value"]))
            else {
                continue;
            };
            window.subject(voter, &record).into_iter().for_each(|subject| window.hear(voter, subject, record));
        }
        let (stakes, is_registered) =
            (&by_key(&case["snapshot"]["validators"]), &|hotkey: &Hotkey| chain.uid(hotkey).is_some());
        let count = window.count(&rules.crown, Electorate { stakes, lately_heard: BTreeSet::new(), is_registered });

        let king = window.king_after(&count, &chain);
        let mut actual = decision(king, Ledger::payout_to(king, 1.0), &chain);
        let inconclusive = count.tallies.iter().filter(|tally| tally.standing == Standing::Inconclusive);
        actual["inconclusive"] = json!(BTreeSet::from_iter(inconclusive.map(|tally| name(&tally.hotkey))));
        let losses = count
            .tallies
            .iter()
            .flat_map(|tally| tally.early_losses().map(|voter| [name(&voter), name(&tally.hotkey)]));
        actual["early_losses"] = json!(BTreeSet::from_iter(losses));
        actual["aggregates"] = json!({});
        for tally in count.tallies.iter().filter(|tally| tally.standing != Standing::UnderFloor) {
            let evaluators = Vec::from_iter(tally.voters.iter().map(|(voter, _)| name(voter)));
            actual["aggregates"][name(&tally.hotkey)] = json!({"quality": tally.quality, "reward": tally.reward, "delta": tally.lead, "bounded": tally.is_bounded(), "evaluators": evaluators});
        }
        assert_close(&actual, expected, 1e-9, &case["name"].to_string());
        assert_eq!(
            by_key::<Value>(&actual["aggregates"]).len(),
            by_key::<Value>(&expected["aggregates"]).len(),
            "{}",
            case["name"]
        );
    }
}

#[test]
fn queue_vectors() {
    for case in vectors("witness/queue.json").0 {
        let (mut turns, mut reserved) = (Turns::default(), BTreeMap::new());
        let (mut consumed, mut retries) = (BTreeSet::new(), BTreeMap::<Hotkey, Block>::new());
        for step in list(&case, "steps") {
            let hotkey = key(step["hotkey"].as_str().unwrap_or_default());
            match step["op"].as_str().unwrap() {
                "submit" => {
                    let mut entries = Vec::from_iter(
                        list(&step, "entries").iter().map(|entry| reservation(entry, Digest::default())),
                    );
                    entries.sort_by_key(|entry| (entry.block, entry.hotkey));
                    entries
                        .into_iter()
                        .for_each(|entry| turns.meet(reserved.entry(entry.hotkey).or_insert(entry).coldkey));
                }
                "start" => turns.send_to_back(reserved[&hotkey].coldkey),
                "consume" => _ = consumed.insert(hotkey),
                "defer" => _ = retries.insert(hotkey, get(&step["retry_block"])),
                _ => {
                    let waiting = reserved
                        .values()
                        .filter(|it| it.block < get(&step["window_start_block"]) && !consumed.contains(&it.hotkey));
                    let order = turns.order(waiting, |hotkey| {
                        retries.get(hotkey).is_none_or(|block| *block <= get(&step["current_block"]))
                    });
                    assert_eq!(
                        Value::from_iter(order.iter().map(|it| name(&it.hotkey))),
                        step["expected"],
                        "{}",
                        case["name"]
                    );
                }
            }
        }
    }
}

#[test]
fn replay_vectors() {
    for case in vectors("witness/replay.json").0 {
        let (mut rules, initial) = (live_rules(&case["policy"]), &case["initial"]);
        (rules.windows.activation_block, rules.windows.activation_epoch) =
            (get(&case["activation_block"]), get(&case["activation_epoch"]));
        let (mut state, mut changes, mut windows) =
            (State::<Witness>::new(rules), registrations(initial), Vec::<Value>::new());
        changes.push(Change::Staked(by_key(&initial["validators"]).into_iter().collect()));
        for (hotkey, coldkey) in by_key::<String>(&initial["coldkeys"]) {
            changes.push(Change::Held { hotkey, tenure: Tenure { coldkey: key(&coldkey), registered_at: Block(0) } });
        }
        // A challenge's id is a hash of the hotkey's text, which here is a name and not an address.
        let mut challenges = BTreeMap::new();
        for block in list(&case, "blocks") {
            let leavers: Option<Vec<String>> = get(&block["deregister"]);
            changes.extend(leavers.iter().flatten().map(|leaver| Change::Deregistered(key(leaver))));
            for commitment in get::<Vec<Value>>(&block["commitments"]) {
                let (hotkey, mut text) =
                    (key(&get::<String>(&commitment["hotkey"])), get::<String>(&commitment["value"]));
                match parse(&commitment["value"]) {
                    Some(Commitment::Submission(it)) => {
                        _ = challenges.insert(it.challenge(&name(&hotkey)), it.challenge(&hotkey))
                    }
                    Some(Commitment::Record(it)) => {
                        text = Record { challenge: *challenges.get(&it.challenge).unwrap_or(&it.challenge), ..it }
                            .to_string()
                    }
                    None => {}
                }
                changes.push(Change::Committed { hotkey, fields: vec![text.into()] });
            }
            let header = Header {
                number: get(&block["block"]),
                hash: Digest::default(),
                unix_ms: 0,
                epoch: get(&block["epoch"]),
            };
            let record = |state: &State<Witness>, event: &Event<Witness>| {
                let Event::Decided(Decision::Ruled(Verdict::Opened(opening))) = event else { return };
                if let Some(last) = windows.last_mut() {
                    let ledger = state.rulebook().ledger();
                    last["decision"] =
                        decision(ledger.king.map(|king| king.hotkey), ledger.payout(state.chain()), state.chain());
                    last["decision"]["block"] = json!(header.number);
                }
                let (king, candidates) =
                    (opening.king.as_ref().map(name), BTreeSet::from_iter(opening.candidates.iter().map(name)));
                windows.push(json!({"window": opening.window, "start_block": header.number, "king_at_open": king, "candidates": candidates}));
            };
            state.decide(Observation::Block { header, changes: std::mem::take(&mut changes) }, record).unwrap();
        }
        let (ledger, expected) = (state.rulebook().ledger(), &case["expected"]);
        assert_close(&json!(windows), &expected["windows"], 0.0, &case["name"].to_string());
        let reserved = ledger.reserved.iter().map(|(hotkey, it)| (*hotkey, it.submission.challenge(&name(hotkey))));
        assert_eq!(BTreeMap::from_iter(reserved), by_key(&expected["reserved"]), "{}", case["name"]);
        let consumed =
            by_key::<Value>(&expected["consumed"]).into_iter().map(|(voter, miners)| (voter, by_key::<u32>(&miners)));
        assert_eq!(*ledger.consumed, consumed.filter(|(_, miners)| !miners.is_empty()).collect(), "{}", case["name"]);
    }
}

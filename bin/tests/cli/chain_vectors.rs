//! The chain's encodings, against what the makers' SDK produces.

use std::time::Duration;

use regnal_chain::{
    Call, Era, Field, Runtime, commitment_call, direct_call,
    items::Item,
    timelock::{self, Epochs},
    timelock_call,
    wallet::{Keyfile, Signer},
};
use regnal_chain_simulator::open;
use regnal_events::{Block, Digest, Hotkey, Signature, Uid, chain::Change, weights::Row};
use serde_json::Value;

use crate::{
    read::{file, get, list, vectors},
    subnet::metadata,
};

fn bytes(value: &Value) -> Vec<u8> {
    hex::decode(value.as_str().unwrap().trim_start_matches("0x")).unwrap()
}

fn digest(value: &Value) -> Digest {
    Digest(bytes(value).try_into().unwrap())
}

fn row(uids: &Value, values: &Value) -> Row {
    get::<Vec<Uid>>(uids).into_iter().zip(get::<Vec<u16>>(values)).collect()
}

fn runtime() -> Runtime {
    Runtime::new(&metadata(), 461, 1, Digest::default()).unwrap()
}

fn variant(field: &Value) -> (&str, &Value) {
    field.as_object().unwrap().iter().map(|(name, value)| (name.as_str(), value)).next().unwrap()
}

fn call(case: &Value) -> Call {
    let args = &case["args"];
    let (netuid, mechanism) = (get(&args["netuid"]), args["mecid"].as_u64().unwrap_or(0) as u8);
    let field = |field| match variant(field) {
        ("Sha256", hash) => Field::Sha256(digest(hash).0),
        ("TimelockEncrypted", sealed) => {
            Field::Sealed { encrypted: bytes(&sealed["encrypted"]), round: get(&sealed["reveal_round"]) }
        }
        (_, plain) => Field::Plain(bytes(plain)),
    };
    match args["info"]["fields"].as_array() {
        Some(fields) => commitment_call(netuid, &fields.iter().map(field).collect::<Vec<_>>()),
        None if args["commit"].is_null() => {
            direct_call(netuid, mechanism, &row(&args["dests"], &args["weights"]), get(&args["version_key"]))
        }
        None => timelock_call(netuid, mechanism, &bytes(&args["commit"]), get(&args["reveal_round"])),
    }
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_calls_vectors() {
    let runtime = runtime();
    for case in vectors("chain/calls.json").0 {
        assert_eq!(runtime.call_bytes(&call(&case)).unwrap(), bytes(&case["bytes"]), "{}", case["name"]);
    }
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_extrinsics_vectors() {
    for case in vectors("chain/extrinsics.json").0 {
        let (versions, genesis) =
            (["spec_version", "transaction_version"].map(|key| get(&case[key])), digest(&case["genesis_hash"]));
        let runtime = Runtime::new(&metadata(), versions[0], versions[1], genesis).unwrap();
        let era = case["era"]["period"].as_u64().map(|period| Era {
            birth: get(&case["era"]["current"]),
            birth_hash: digest(&case["era_block_hash"]),
            period,
        });
        let (signer, signature) =
            (get(&case["signer"]), Signature::Sr25519(bytes(&case["signature"]).try_into().unwrap()));
        let sign = |payload: &[u8]| {
            assert_eq!(payload, bytes(&case["signed_message"]), "{}", case["name"]);
            assert!(signature.is_by(&signer, payload));
            signature
        };
        let call = runtime.call_from_bytes(&bytes(&case["call_bytes"])).unwrap();
        assert_eq!(
            runtime.transaction(&call, (signer, get(&case["nonce"])), era, sign).unwrap(),
            bytes(&case["extrinsic"])
        );
    }
}

#[test]
#[ignore = "needs the runtime's metadata in REGNAL_SHARED"]
fn shared_storage_vectors() {
    let (runtime, file, hotkey) = (runtime(), file("chain/storage.json"), Hotkey([1; 32]));
    for case in list(&file, "keys") {
        let item = Item::new(case["pallet"].as_str().unwrap(), case["item"].as_str().unwrap());
        let keyed = |item: Item, param: &Value| {
            param.as_u64().map_or_else(|| item.clone().of(get(param)), |number| item.clone().at(number))
        };
        let item = case["params"].as_array().unwrap().iter().fold(item, keyed);
        assert_eq!(runtime.key(&item).unwrap(), bytes(&case["key"]), "{item}");
    }
    for case in list(&file, "values") {
        let all: Vec<_> = case["fields"].as_array().unwrap().iter().map(variant).collect();
        let fields = all.iter().filter(|(_, value)| value.is_string()).map(|(_, value)| bytes(value)).collect();
        let mut expected = vec![Change::Committed { hotkey, fields }];
        expected.extend(all.iter().any(|(name, _)| *name == "TimelockEncrypted").then_some(Change::Sealed(hotkey)));
        assert_eq!(runtime.commitment(hotkey, &bytes(&case["bytes"])).unwrap(), expected);
    }
}

#[test]
fn timelock_vectors() {
    let file = file("chain/timelock.json");
    let (key, signature) = (bytes(&file["quicknet_public_key"]), bytes(&file["round_1000_signature"]));
    assert_eq!(hex::encode(&key), timelock::QUICKNET_KEY);
    for case in list(&file, "weights") {
        let plaintext = timelock::weights_plaintext(
            Hotkey(digest(&case["hotkey"]).0),
            &row(&case["uids"], &case["values"]),
            get(&case["version_key"]),
        );
        assert_eq!(plaintext, bytes(&case["plaintext"]));
        let (theirs, ours) =
            (bytes(&case["ciphertext"]), timelock::seal(&key, get(&case["reveal_round"]), &plaintext).unwrap());
        assert_eq!(
            (ours.len(), open(&ours, &signature), open(&theirs, &signature)),
            (theirs.len(), Some(plaintext.clone()), Some(plaintext.clone()))
        );
        assert_eq!(open(&timelock::seal(&key, 1001, &plaintext).unwrap(), &signature), None);
    }
    for case in list(&file, "rounds") {
        let [best, last_epoch_block, pending_epoch_at, tempo, reveal_period, now] =
            ["current_block", "last_epoch_block", "pending_epoch_at", "tempo", "reveal_period_epochs", "now_unix_s"]
                .map(|key| get(&case[key]));
        let epochs = Epochs { best: Block(best), last_epoch_block, pending_epoch_at, tempo, reveal_period };
        let round = epochs.reveal_round(Duration::from_secs(now), Duration::from_secs_f64(get(&case["block_time_s"])));
        assert_eq!(
            (epochs.first_reveal_block(), round),
            (get(&case["first_reveal_block"]), get(&case["reveal_round"])),
            "{case}"
        );
    }
}

#[test]
fn signatures_vectors() {
    for case in vectors("chain/signatures.json").0 {
        let signature = Signature::Sr25519(bytes(&case["signature"]).try_into().unwrap());
        assert_eq!(signature.is_by(&get(&case["ss58"]), &bytes(&case["message"])), case["valid"]);
    }
}

fn parse(text: &str) -> anyhow::Result<Keyfile> {
    Keyfile::parse(text.as_bytes(), || panic!("a plain file needs no password"))
}

#[test]
fn keyfiles_vectors() {
    let file = file("chain/keyfiles.json");
    for case in list(&file, "cases") {
        let Ok(Keyfile { hotkey, signer }) = parse(case["text"].as_str().unwrap()) else {
            assert!(case["error"].is_string(), "{}", case["name"]);
            continue;
        };
        assert_eq!((hotkey, signer.is_some()), (get(&case["ss58"]), get(&case["can_sign"])), "{}", case["name"]);
        if let Some(signer) = signer {
            assert_eq!(u8::from(matches!(signer, Signer::Sr25519(_))), case["crypto_type"]);
            assert!(signer.sign(b"a message").is_by(&hotkey, b"a message"));
        }
    }
    for case in list(&file, "encrypted") {
        let unlock = |password: &str| Keyfile::parse(&bytes(&case["bytes"]), || Ok(password.to_owned().into()));
        assert_eq!(unlock(case["password"].as_str().unwrap()).unwrap().hotkey, get(&case["ss58"]));
        assert!(unlock("another").err().unwrap().to_string().contains("password is wrong"));
    }
}

#[test]
fn old_and_odd_keyfiles_are_read_or_refused_without_being_quoted() {
    // Substrate's development phrase, and its published address.
    let (phrase, address) = (
        "bottom drive obey lake curtain smoke basket hold race lonely fit walk",
        "5DfhGyQdFobKM8NsWvEeAKk5EQQgYe9AydgJ7rMB6E1EqRzV",
    );
    let json = |more: &str| format!(r#"{{"secretPhrase": "{phrase}", " ss58Address": "{address}"{more}}}"#);
    for text in
        [format!("\u{feff}{phrase}\r\n"), json(""), json(r#", "cryptoType": "1""#), json(r#", "cryptoType": 0"#)]
    {
        assert_eq!(parse(&text).unwrap().hotkey.to_string(), address);
    }
    let refused = [
        (json(r#", "cryptoType": 4"#), "kind of key"),
        (json(r#", "hashedDescriptor": "0x00""#), "kind of key"),
        (json(","), "damaged"),
        (json("").replace("walk", "wolk"), "secretPhrase is damaged"),
        ("$ANSIBLE_VAULT;1.1;AES256".into(), "save it again"),
        ("gAAAAABk".into(), "save it again"),
    ];
    for (text, phrase) in refused {
        let error = format!("{:#}", parse(&text).err().unwrap());
        assert!(error.contains(phrase) && !error.contains("bottom"), "{error}");
    }
    assert_eq!(Signer::development("alice").hotkey().to_string(), "5GrwvaEF5zXb26Fz9rcQpDWS57CtERHpNehXCPcNoHGKutQY");
}

//! The stored format must not change by accident.

use std::{collections::BTreeMap, env, fs};

use regnal_events::{
    Event,
    codec::{self, Error, decode, encode},
    gas::{Gas, Tally, metrics::Metrics},
};

use crate::{histories::history, subnet::Subnet};

/// Holds one event of each kind, as hex and as JSON. `REGNAL_BLESS=1` writes it again.
const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/events/golden.tsv");

/// The names of the variants in an event.
fn kind(event: &Event<Gas>) -> String {
    let text = serde_json::to_string(event).unwrap();
    let is_variant =
        |word: &&str| word.starts_with(char::is_uppercase) && word.contains(char::is_lowercase) && *word != "NaN";
    text.split('"').filter(is_variant).collect::<Vec<_>>().join(".")
}

#[test]
fn stored_events_keep_their_bytes_and_their_meaning() {
    if env::var_os("REGNAL_BLESS").is_some() {
        let mut ownerless = Subnet::new();
        ownerless.deregister("owner");
        ownerless.block(vec![regnal_events::chain::Change::WeightsApplied(vec![(regnal_events::Uid(3), 65535)])]);
        let events = (0..300).flat_map(|seed| history(seed).log).chain(ownerless.log);
        let line = |event| {
            (kind(&event), format!("{}\t{}\n", hex::encode(encode(&event)), serde_json::to_string(&event).unwrap()))
        };
        fs::write(GOLDEN, events.map(line).collect::<BTreeMap<_, _>>().into_values().collect::<String>()).unwrap();
    }
    let golden = fs::read_to_string(GOLDEN).unwrap();
    assert!(golden.lines().count() > 40);
    for (bytes, meaning) in golden.lines().map(|line| line.split_once('\t').unwrap()) {
        let event: Event<Gas> = decode(&hex::decode(bytes).unwrap()).unwrap();
        assert_eq!(
            (hex::encode(encode(&event)).as_str(), serde_json::to_string(&event).unwrap().as_str()),
            (bytes, meaning)
        );
    }
}

#[test]
fn decoding_is_strict_and_bounded() {
    let bytes = encode(&Subnet::new().log[0]);
    assert_eq!(codec::rulebook_of(&bytes).unwrap(), "gas");
    assert!(matches!(decode::<Event<Gas>>(&[&bytes[..], &[0]].concat()), Err(Error::Malformed(_))));
    assert!(matches!(decode::<Event<Gas>>(&[&[2], &bytes[1..]].concat()), Err(Error::Version(2))));
    assert!(decode::<String>(&[1, 253, 255, 255, 255, 255, 255, 255, 255, 127]).is_err());
}

#[test]
fn a_score_has_the_same_bits_on_every_platform() {
    let mut tallies = [(); 3].map(|()| Tally::default());
    for index in 0..300 {
        let logit = |class: usize| (index * (class + 3) % 17) as f64 / 7.0 + 1.3 * f64::from(class == index % 3);
        tallies[index % 3].add(3, index % 3, &[0, 1, 2].map(logit));
    }
    let metrics = Metrics::of(3, tallies.iter().enumerate().map(|(label, tally)| (tally, label, 0.7 + label as f64)));
    assert_eq!(metrics.multiclass_sn34_score, 0.5365642800430314);
}

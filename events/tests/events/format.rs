//! The stored format must not change by accident.

use regnal_events::{
    Event,
    codec::{self, Error, decode, encode},
    gas::{Gas, Tally, metrics::Metrics},
};

use crate::{golden, histories::history, subnet::Subnet};

#[test]
fn stored_events_keep_their_bytes_and_their_meaning() {
    golden::check(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/events/golden.tsv"), || {
        let mut ownerless = Subnet::new();
        ownerless.deregister("owner");
        ownerless.block(vec![regnal_events::chain::Change::WeightsApplied(vec![(regnal_events::Uid(3), 65535)])]);
        (0..300)
            .flat_map(|seed| history(seed).log)
            .chain(ownerless.log)
            .chain(crate::generators::every_ending().log)
            .collect()
    });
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

//! The small formats: commitments, anchors, addresses, identities, checkpoints, receipts, keyfiles
//! and overrides of the rules.

#![no_main]

use regnal_audit::Receipt;
use regnal_chain::wallet::Keyfile;
use regnal_config::{Override, PRESETS, Store};
use regnal_events::{
    Anchor, Digest, Hotkey,
    gas::{Commitment, Gas},
};
use regnal_storage::{Attested, Identity, Notary};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(commitment) = Commitment::parse(bytes) {
        assert_eq!(Commitment::parse(commitment.to_string().as_bytes()).as_ref(), Some(&commitment));
        commitment.binds(&Digest::default(), &Hotkey([0; 32]));
    }
    if let Some(anchor) = Anchor::parse(&[bytes.into()]) {
        assert_eq!(Anchor::parse(&[anchor.to_string().into()]), Some(anchor));
    }
    if let Ok(identity) = Identity::parse(bytes) {
        assert_eq!(identity.to_string().as_bytes(), bytes);
    }
    if bytes.starts_with(b"regnal/") {
        assert!(Attested::open(Notary::new(Digest::default(), "gas").identity().clone(), bytes).is_err());
    }
    if let Ok(receipt) = serde_json::from_slice::<Receipt>(bytes) {
        _ = (receipt.verify(), receipt.verdict::<Gas>());
    }
    // With no password, the slow derivation of a key is never reached.
    _ = Keyfile::parse(bytes, || Err(std::fmt::Error.into()));
    let Ok(text) = str::from_utf8(bytes) else { return };
    _ = (text.parse::<Hotkey>(), text.parse::<Digest>(), text.parse::<Store>());
    if let Ok(changes) = text.parse::<Override>() {
        _ = PRESETS[0].rules::<Gas>([&changes]);
    }
});

//! Substrate's well-known development keys.

use regnal_events::{Digest, Hotkey};
use schnorrkel::{ExpansionMode, MiniSecretKey, derive::ChainCode};

/// The seed of Substrate's published development phrase.
const SEED: &str = "fac7959dbfe72f052e5a0c3c8d6530f202b02fd8f9f5ca3580ec8deb7797479e";

/// `alice` gives the key of `//Alice`, and so on. A name of over 31 bytes gets a key of our own.
pub fn dev_hotkey(name: &str) -> Hotkey {
    let mut letters = name.chars();
    let name: String = letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect();
    let mut code = [0; 32];
    match code.get_mut(1..=name.len()) {
        Some(text) => {
            text.copy_from_slice(name.as_bytes());
            // The name's length, as a compact integer.
            code[0] = (name.len() as u8) << 2;
        }
        None => code = Digest::of(&name).0,
    }
    let seed =
        MiniSecretKey::from_bytes(&SEED.parse::<Digest>().expect("the seed is hex").0).expect("the seed has 32 bytes");
    let (derived, _) = seed.hard_derive_mini_secret_key(Some(ChainCode(code)), b"", ExpansionMode::Ed25519);
    Hotkey(derived.expand_to_public(ExpansionMode::Ed25519).to_bytes())
}

#[cfg(test)]
mod tests {
    #[test]
    fn alice_has_her_published_address() {
        assert_eq!(super::dev_hotkey("alice").to_string(), "5GrwvaEF5zXb26Fz9rcQpDWS57CtERHpNehXCPcNoHGKutQY");
    }
}

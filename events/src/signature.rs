//! A hotkey's signature.

use crate::Hotkey;

/// What Substrate mixes into every sr25519 signature.
pub const SIGNING_CONTEXT: &[u8] = b"substrate";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signature {
    Sr25519([u8; 64]),
    Ed25519([u8; 64]),
}

impl Signature {
    pub fn is_by(&self, hotkey: &Hotkey, message: &[u8]) -> bool {
        match self {
            Self::Sr25519(bytes) => schnorrkel::Signature::from_bytes(bytes)
                .and_then(|signature| {
                    schnorrkel::PublicKey::from_bytes(&hotkey.0)?.verify_simple(SIGNING_CONTEXT, message, &signature)
                })
                .is_ok(),
            Self::Ed25519(bytes) => ed25519_dalek::VerifyingKey::from_bytes(&hotkey.0)
                .and_then(|key| key.verify_strict(message, &bytes.into()))
                .is_ok(),
        }
    }
}

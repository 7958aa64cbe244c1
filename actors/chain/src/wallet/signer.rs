//! Signing with a hotkey, and checking a signature.

use ed25519_dalek::Signer as _;
use regnal_events::{Digest, Hotkey, SIGNING_CONTEXT, Signature};
use schnorrkel::{ExpansionMode, MiniSecretKey, derive::ChainCode};

/// The seed of Substrate's published development phrase.
const DEVELOPMENT_SEED: &str = "fac7959dbfe72f052e5a0c3c8d6530f202b02fd8f9f5ca3580ec8deb7797479e";

pub enum Signer {
    Sr25519(schnorrkel::Keypair),
    Ed25519(ed25519_dalek::SigningKey),
}

impl Signer {
    /// A 32-byte seed, or the 64 bytes of schnorrkel's own form.
    pub(super) fn sr25519(secret: &[u8]) -> Option<Self> {
        let from_seed = MiniSecretKey::from_bytes(secret).map(|seed| seed.expand(ExpansionMode::Ed25519));
        Some(Self::Sr25519(from_seed.or_else(|_| schnorrkel::SecretKey::from_bytes(secret)).ok()?.to_keypair()))
    }

    /// A 32-byte seed, perhaps followed by its public key.
    pub(super) fn ed25519(secret: &[u8]) -> Option<Self> {
        let seed = secret.first_chunk().filter(|_| [32, 64].contains(&secret.len()))?;
        Some(Self::Ed25519(ed25519_dalek::SigningKey::from_bytes(seed)))
    }

    /// `alice` gives the key of `//Alice`, and so on. A name of over 31 bytes gets a key of our own.
    pub fn development(name: &str) -> Self {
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
        let seed = DEVELOPMENT_SEED.parse::<Digest>().expect("the seed is hex");
        let seed = MiniSecretKey::from_bytes(&seed.0).expect("the seed has 32 bytes");
        let (derived, _) = seed.hard_derive_mini_secret_key(Some(ChainCode(code)), b"", ExpansionMode::Ed25519);
        Self::Sr25519(derived.expand_to_keypair(ExpansionMode::Ed25519))
    }

    pub fn hotkey(&self) -> Hotkey {
        Hotkey(match self {
            Self::Sr25519(pair) => pair.public.to_bytes(),
            Self::Ed25519(key) => key.verifying_key().to_bytes(),
        })
    }

    pub fn sign(&self, message: &[u8]) -> Signature {
        match self {
            Self::Sr25519(pair) => Signature::Sr25519(pair.sign_simple(SIGNING_CONTEXT, message).to_bytes()),
            Self::Ed25519(key) => Signature::Ed25519(key.sign(message).to_bytes()),
        }
    }
}

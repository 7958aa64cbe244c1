//! Hotkeys and their SS58 addresses.

use std::{fmt, str::FromStr};

use blake2::{Blake2b512, Digest};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::digest::serde_as_text_or_bytes;

const BITTENSOR_PREFIX: u8 = 42;

/// A public key. Keys sort as their addresses do, which is the order that rulebooks break ties by.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hotkey(pub [u8; 32]);

impl Hotkey {
    fn address(&self) -> String {
        let mut bytes = [&[BITTENSOR_PREFIX], self.0.as_slice()].concat();
        let checksum = Blake2b512::new().chain_update("SS58PRE").chain_update(&bytes).finalize();
        bytes.extend(checksum.iter().take(2));
        bs58::encode(bytes).into_string()
    }
}

impl fmt::Display for Hotkey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.address())
    }
}

impl fmt::Debug for Hotkey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Hotkey {
    type Err = &'static str;

    fn from_str(address: &str) -> Result<Self, Self::Err> {
        let bytes = bs58::decode(address).into_vec().unwrap_or_default();
        let key = bytes.get(1..33).and_then(|key| key.try_into().ok()).map(Self);
        key.filter(|key| key.address() == address).ok_or("not an SS58 address with prefix 42; check it for a typo")
    }
}

serde_as_text_or_bytes!(Hotkey);

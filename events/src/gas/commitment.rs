//! The text that a miner writes on chain.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Digest, Hotkey};

const SHORT_HASH: usize = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Commitment {
    /// Where the package is: in the validator's store, or at an address of the miner's choice.
    pub key: String,
    /// Binds the package to the hotkey, so that a copied commitment matches nothing.
    pub hash: String,
}

impl Commitment {
    pub fn new(key: String, file_hash: &Digest, hotkey: &Hotkey) -> Self {
        Self { key, hash: format!("{:.SHORT_HASH$}", binding(file_hash, hotkey)) }
    }

    /// `None` for text that is no GAS commitment, which the rules ignore.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let commitment: Self =
            serde_json::from_slice(text).ok().filter(|_| text.trim_ascii_start().starts_with(b"{"))?;
        [SHORT_HASH, 64].contains(&commitment.hash.len()).then_some(commitment)
    }

    pub fn is_self_hosted(&self) -> bool {
        self.key.starts_with("hf:") || self.is_on_own_server()
    }

    pub fn is_on_own_server(&self) -> bool {
        self.key.contains("://")
    }

    pub fn binds(&self, file_hash: &Digest, hotkey: &Hotkey) -> bool {
        binding(file_hash, hotkey).to_string().starts_with(&self.hash)
    }
}

fn binding(file_hash: &Digest, hotkey: &Hotkey) -> Digest {
    Digest::of(format!("{file_hash}{hotkey}"))
}

impl fmt::Display for Commitment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

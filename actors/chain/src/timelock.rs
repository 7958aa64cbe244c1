//! Encrypting to a future round of drand's quicknet, whose signature the chain then opens it with.

use std::time::Duration;

use anyhow::{Result, anyhow};
use ark_serialize::{CanonicalDeserialize, CanonicalSerialize};
use rand_core::{OsRng, RngCore};
use regnal_events::{Block, Digest, Hotkey, weights::Row};
use subxt::ext::{codec::Encode, scale_decode::DecodeAsType};
use timelock::{
    curves::drand::TinyBLS381, ibe::fullident::Identity, stream_ciphers::AESGCMStreamCipherProvider, tlock::tle,
};

use crate::{
    MAINNET,
    items::Item,
    node::{Node, Values},
};

pub const QUICKNET_KEY: &str = "83cf0f2896adee7eb8b5f01fcad3912212c437e0073e911fb90022d3e760183c8c4b450b6a0a6c3ac6a5776a2d1064510d1fec758c921cc22b0e17e63aaf4bcb5ed66304de9cf809bd274ca73bab4af5a6e9c76a4bc09e76eae8991ef5ece45a";
const QUICKNET_GENESIS_S: u64 = 1_692_803_367;
const ROUND_S: u64 = 3;
/// The round falls this many blocks into the epoch, so that nobody can copy a row in time for the
/// epoch that it was hidden from.
const BLOCKS_PAST_BOUNDARY: u64 = 3;

/// A subnet's schedule, as read at the best block.
#[derive(Clone, Copy, Debug)]
pub struct Epochs {
    pub best: Block,
    pub last_epoch_block: u64,
    pub pending_epoch_at: u64,
    pub tempo: u64,
    pub reveal_period: u64,
}

impl Epochs {
    /// A forecast: the owner can change it.
    pub fn next_boundary(&self) -> Block {
        let regular = self.last_epoch_block + self.tempo;
        Block(if self.pending_epoch_at > 0 { regular.min(self.pending_epoch_at) } else { regular })
    }

    /// For a commit that lands in the next block.
    pub fn first_reveal_block(&self) -> Block {
        let (landing, boundary) = (self.best.0 + 1, self.next_boundary().0);
        let boundary = if boundary <= landing { landing + self.tempo } else { boundary };
        Block(boundary + self.reveal_period.saturating_sub(1) * self.tempo)
    }

    /// `now` is the Unix time of the best block.
    pub fn reveal_round(&self, now: Duration, block_time: Duration) -> u64 {
        let blocks = self.first_reveal_block().since(self.best).0 + BLOCKS_PAST_BOUNDARY;
        round_at(now + block_time.mul_f64(blocks as f64))
    }
}

pub fn round_at(unix_time: Duration) -> u64 {
    unix_time.as_secs().saturating_sub(QUICKNET_GENESIS_S) / ROUND_S
}

pub fn weights_plaintext(hotkey: Hotkey, row: &Row, version_key: u64) -> Vec<u8> {
    let (uids, values): (Vec<u16>, Vec<u16>) = row.iter().map(|(uid, value)| (uid.0, *value)).unzip();
    (hotkey.0.to_vec(), uids, values, version_key).encode()
}

/// What the beacon signs in a round.
pub fn identity(round: u64) -> Identity {
    Identity::new(b"", vec![Digest::of(round.to_be_bytes()).0.into()])
}

pub fn seal(beacon_key: &[u8], round: u64, plaintext: &[u8]) -> Result<Vec<u8>> {
    let beacon =
        CanonicalDeserialize::deserialize_compressed(beacon_key).map_err(|_| anyhow!("the beacon's key is invalid"))?;
    let (mut key, mut bytes) = ([0; 32], Vec::new());
    OsRng.fill_bytes(&mut key);
    let sealed = tle::<TinyBLS381, AESGCMStreamCipherProvider, _>(beacon, key, plaintext, identity(round), OsRng)
        .map_err(|error| anyhow!("cannot encrypt: {error:?}"))?;
    sealed.serialize_compressed(&mut bytes).map_err(|error| anyhow!("cannot encrypt: {error}"))?;
    Ok(bytes)
}

pub(crate) fn beacon() -> Item {
    Item::new("Drand", "BeaconConfig")
}

/// On mainnet an endpoint's word is not taken for this, since with its own key it could read early.
pub(crate) fn beacon_key(node: &Node, values: &Values) -> Result<Vec<u8>> {
    #[derive(DecodeAsType)]
    #[decode_as_type(crate_path = "subxt::ext::scale_decode")]
    struct Beacon {
        public_key: Vec<u8>,
    }
    if node.genesis.to_string() == MAINNET {
        return Ok(hex::decode(QUICKNET_KEY)?);
    }
    Ok(values.get::<Beacon>(&beacon())?.public_key)
}

//! The stored form of events and evidence: one version byte, then bincode.
//!
//! bincode is positional. Once a format is released, add variants at the end of an enum and leave
//! the others alone; anything else needs a new [`VERSION`].

use bincode::config::{self, Config};
use serde::{Serialize, de::DeserializeOwned};

use crate::Digest;

pub const VERSION: u8 = 1;

/// Bounds what a forged length can make the decoder allocate.
const CONFIG: config::Configuration<config::LittleEndian, config::Varint, config::Limit<{ 1 << 30 }>> =
    config::standard().with_limit();

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is in format {0}, and this release reads format {VERSION}; upgrade regnal")]
    Version(u8),
    #[error("it is malformed ({0})")]
    Malformed(String),
}

pub fn encode<T: Serialize>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_into(value, &mut bytes);
    bytes
}

/// Appends the encoding to `bytes`.
#[expect(clippy::expect_used, reason = "a vector takes any write, and our types all know their lengths")]
pub fn encode_into<T: Serialize>(value: &T, bytes: &mut Vec<u8>) {
    bytes.push(VERSION);
    bincode::serde::encode_into_std_write(value, bytes, CONFIG).expect("stored types can be encoded");
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    match decode_start(bytes, CONFIG)? {
        (value, 0) => Ok(value),
        (_, rest) => Err(Error::Malformed(format!("{rest} bytes are left over"))),
    }
}

/// The encoding and then its hash, for a file that nothing else vouches for.
pub fn seal<T: Serialize>(value: &T) -> Vec<u8> {
    let mut bytes = encode(value);
    bytes.extend(Digest::of(&bytes).0);
    bytes
}

/// `None` if any byte differs from what [`seal`] gave.
pub fn unseal<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    decode(bytes.split_last_chunk().filter(|(body, hash)| Digest::of(body).0 == **hash)?.0).ok()
}

/// The rulebook that a log's first event names. Decoding the rest depends on it.
pub fn rulebook_of(first_event: &[u8]) -> Result<String, Error> {
    match decode_start::<(u32, String)>(first_event, CONFIG)? {
        ((0, name), _) => Ok(name),
        _ => Err(Error::Malformed("the first event is not a genesis".into())),
    }
}

fn decode_start<T: DeserializeOwned>(bytes: &[u8], config: impl Config) -> Result<(T, usize), Error> {
    match bytes.split_first() {
        Some((&VERSION, body)) => match bincode::serde::borrow_decode_from_slice(body, config) {
            Ok((value, used)) => Ok((value, body.len() - used)),
            Err(error) => Err(Error::Malformed(error.to_string())),
        },
        Some((&version, _)) => Err(Error::Version(version)),
        None => Err(Error::Malformed("no bytes".into())),
    }
}

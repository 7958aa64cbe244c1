//! Encoded events in a row, each behind its length as four little-endian bytes.

use regnal_events::{Event, Rulebook, codec};

const PREFIX: usize = size_of::<u32>();

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch {
    bytes: Vec<u8>,
    len: u64,
}

impl Batch {
    /// `None` unless the bytes are a whole number of events.
    pub fn from_bytes(bytes: Vec<u8>) -> Option<Self> {
        let (mut rest, mut len) = (bytes.as_slice(), 0);
        while !rest.is_empty() {
            rest = split(rest)?.1;
            len += 1;
        }
        Some(Self { bytes, len })
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn push<R: Rulebook>(&mut self, event: &Event<R>) {
        self.push_with(|bytes| codec::encode_into(event, bytes));
    }

    pub fn push_encoded(&mut self, event: &[u8]) {
        self.push_with(|bytes| bytes.extend_from_slice(event));
    }

    fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        self.bytes.extend([0; PREFIX]);
        write(&mut self.bytes);
        let length = u32::try_from(self.bytes.len() - start - PREFIX).expect("an event is far below 4 GiB");
        self.bytes[start..start + PREFIX].copy_from_slice(&length.to_le_bytes());
        self.len += 1;
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = self.bytes.as_slice();
        std::iter::from_fn(move || {
            let event;
            (event, rest) = split(rest)?;
            Some(event)
        })
    }
}

fn split(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk::<PREFIX>()?;
    rest.split_at_checked(u32::from_le_bytes(*length) as usize)
}

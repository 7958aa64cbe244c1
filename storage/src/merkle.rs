//! The Merkle tree of RFC 6962, kept as its right edge.

use regnal_events::Digest;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::Checkpoint;

/// All that is needed to extend a tree and to compute its root.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Frontier {
    size: u64,
    /// The roots of the full subtrees, largest first: one for each bit set in `size`.
    peaks: Vec<Digest>,
}

impl Frontier {
    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn push(&mut self, event: &[u8]) {
        let mut hash = Sha256::new().chain_update([0]).chain_update(event).into();
        let kept = self.peaks.len().saturating_sub(self.size.trailing_ones() as usize);
        for left in self.peaks.drain(kept..).rev() {
            hash = node(left, hash);
        }
        self.peaks.push(hash);
        self.size += 1;
    }

    pub fn checkpoint(&self) -> Checkpoint {
        let root = self.peaks.iter().copied().rev().reduce(|right, left| node(left, right));
        Checkpoint { size: self.size, root: root.unwrap_or_else(|| Digest::of([])) }
    }
}

fn node(left: Digest, right: Digest) -> Digest {
    Sha256::new().chain_update([1]).chain_update(left.0).chain_update(right.0).into()
}

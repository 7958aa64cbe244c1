//! What the log knows of the chain.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Block, Digest, Hotkey, Uid, Working};

/// A finalized block.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub number: Block,
    pub hash: Digest,
    pub unix_ms: u64,
    pub epoch: u64,
}

/// Something in a block that concerns the subnet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    /// The subnet owner's hotkey. Weight given to it is burned.
    Owner(Hotkey),
    Registered {
        hotkey: Hotkey,
        uid: Uid,
    },
    Deregistered(Hotkey),
    /// A hotkey's commitment as it stood at the end of the block. Its fields may hold anything.
    Committed {
        hotkey: Hotkey,
        fields: Vec<Vec<u8>>,
    },
    /// Our validator's row of weights took effect.
    WeightsApplied(Vec<(Uid, u16)>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Chain {
    head: Option<Header>,
    working: Working,
    /// Blocks up to this one passed while the node was down.
    outage_until: Block,
    owner: Option<Hotkey>,
    uids: BTreeMap<Hotkey, Uid>,
}

impl Chain {
    /// The last logged block. Quiet blocks are not logged.
    pub fn head(&self) -> Option<&Header> {
        self.head.as_ref()
    }

    pub fn block(&self) -> Block {
        self.head.map(|head| head.number).unwrap_or_default()
    }

    pub fn working(&self) -> Working {
        self.working
    }

    pub fn uid(&self, hotkey: &Hotkey) -> Option<Uid> {
        self.uids.get(hotkey).copied()
    }

    pub fn owner(&self) -> Option<Hotkey> {
        self.owner
    }

    pub fn is_caught_up(&self) -> bool {
        self.head.is_some_and(|head| head.number >= self.outage_until)
    }

    /// The first block at which the node is caught up.
    pub(crate) fn caught_up_at(&self) -> Block {
        self.block().max(self.outage_until)
    }

    /// The block at which the working clock will read `deadline`, barring another outage.
    pub(crate) fn block_at(&self, deadline: Working) -> Block {
        self.caught_up_at() + deadline.since(self.working)
    }

    pub(crate) fn resume(&mut self, head: Block) {
        if head > self.block() {
            self.outage_until = head;
        }
    }

    pub(crate) fn advance(&mut self, header: Header) {
        if self.head.is_some() {
            self.working = self.working + header.number.since(self.caught_up_at());
        }
        self.head = Some(header);
    }

    pub fn apply(&mut self, change: &Change) {
        match *change {
            Change::Owner(hotkey) => self.owner = Some(hotkey),
            Change::Registered { hotkey, uid } => _ = self.uids.insert(hotkey, uid),
            Change::Deregistered(hotkey) => _ = self.uids.remove(&hotkey),
            Change::Committed { .. } | Change::WeightsApplied(_) => {}
        }
    }
}

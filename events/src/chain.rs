//! What the log knows of the chain.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    ops::Bound::{Excluded, Included},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::{Block, Digest, Hotkey, Start, Time, Uid, Working, weights::Row};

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
    /// Which subnet this is. It comes once, in the log's first block.
    Subnet(Subnet),
    /// The subnet is gone, and its netuid may go to another.
    Dissolved,
    /// The subnet owner's hotkey. Weight given to it is burned.
    Owner(Hotkey),
    /// A hotkey that is already registered has only moved to another uid.
    Registered {
        hotkey: Hotkey,
        uid: Uid,
    },
    Deregistered(Hotkey),
    /// A registration goes on under another hotkey.
    Swapped {
        old: Hotkey,
        new: Hotkey,
    },
    /// A hotkey's commitment as it stood at the end of the block. Its fields may hold anything.
    Committed {
        hotkey: Hotkey,
        fields: Vec<Vec<u8>>,
    },
    /// The commitment just made also has a field under timelock.
    Sealed(Hotkey),
    /// The chain opened such fields.
    Revealed {
        hotkey: Hotkey,
        fields: Vec<Vec<u8>>,
    },
    /// A transaction that our validator's hotkey signed, and the error that it met, if any.
    Included {
        hash: Digest,
        failure: Option<String>,
    },
    /// Our validator's row of weights took effect.
    WeightsApplied(Row),
    /// Whose a registered hotkey is, when that is first seen and whenever it changes.
    Held {
        hotkey: Hotkey,
        tenure: Tenure,
    },
    /// The stake of each hotkey that has a validator's permit. For a rulebook that watches its peers,
    /// it comes in the first block, in the first of each epoch and in any with a commitment.
    Staked(Vec<(Hotkey, u64)>),
    /// For such a rulebook: the axon of a hotkey that has just announced one, or committed.
    Served {
        hotkey: Hotkey,
        address: SocketAddr,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tenure {
    pub coldkey: Hotkey,
    pub registered_at: Block,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subnet {
    /// The hash of the chain's first block.
    pub genesis: Digest,
    pub netuid: u16,
    pub mechanism: u8,
    /// Tells it from others that have had the netuid.
    pub registered_at: Block,
}

impl Change {
    /// Whose doing it is.
    pub fn hotkey(&self) -> Option<Hotkey> {
        match *self {
            Self::Registered { hotkey, .. }
            | Self::Deregistered(hotkey)
            | Self::Swapped { old: hotkey, .. }
            | Self::Committed { hotkey, .. }
            | Self::Sealed(hotkey)
            | Self::Revealed { hotkey, .. } => Some(hotkey),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Chain {
    head: Option<Header>,
    working: Working,
    /// Blocks up to this one passed while the node was down.
    outage_until: Block,
    is_paused: bool,
    subnet: Option<Subnet>,
    is_dissolved: bool,
    owner: Option<Hotkey>,
    uids: BTreeMap<Hotkey, Uid>,
    /// Shared between copies of the state, since it is large and seldom changes.
    tenures: Arc<BTreeMap<Hotkey, Tenure>>,
    swaps: BTreeMap<(Hotkey, Block), Hotkey>,
    /// The chain forgets when a commitment was sealed as it opens it.
    sealed: BTreeMap<Hotkey, Block>,
}

impl Chain {
    /// The last logged block. Quiet blocks are not logged.
    pub fn head(&self) -> Option<&Header> {
        self.head.as_ref()
    }

    pub fn block(&self) -> Block {
        self.head.map(|head| head.number).unwrap_or_default()
    }

    pub fn time(&self) -> Time {
        Time(self.head.map_or(0, |head| head.unix_ms / 1000))
    }

    pub fn has_reached(&self, start: Start) -> bool {
        self.block_by(start) <= self.block()
    }

    /// The block at which something starts, if blocks come on time.
    pub fn block_by(&self, start: Start) -> Block {
        match start {
            Start::Block(block) => block,
            Start::Time(time) => self.block() + time.since(self.time()).in_blocks(),
        }
    }

    pub fn tenure(&self, hotkey: &Hotkey) -> Option<Tenure> {
        self.tenures.get(hotkey).copied()
    }

    pub fn epoch(&self) -> u64 {
        self.head.map_or(0, |head| head.epoch)
    }

    pub fn subnet(&self) -> Option<Subnet> {
        self.subnet
    }

    pub fn is_dissolved(&self) -> bool {
        self.is_dissolved
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub fn uids(&self) -> &BTreeMap<Hotkey, Uid> {
        &self.uids
    }

    /// The hotkey that now holds the registration that `hotkey` held at that block.
    pub fn heir(&self, mut hotkey: Hotkey, mut at: Block) -> Hotkey {
        while let Some((&(_, block), &new)) =
            self.swaps.range((Excluded((hotkey, at)), Included((hotkey, Block(u64::MAX))))).next()
        {
            (hotkey, at) = (new, block);
        }
        hotkey
    }

    /// When the hotkey made its latest commitment, if that was under timelock.
    pub fn sealed_at(&self, hotkey: &Hotkey) -> Option<Block> {
        self.sealed.get(hotkey).copied()
    }

    pub fn working(&self) -> Working {
        self.working
    }

    pub fn uid(&self, hotkey: &Hotkey) -> Option<Uid> {
        self.uids.get(hotkey).copied()
    }

    pub fn holder(&self, uid: Uid) -> Option<&Hotkey> {
        self.uids.iter().find_map(|(hotkey, held)| (*held == uid).then_some(hotkey))
    }

    pub fn owner(&self) -> Option<Hotkey> {
        self.owner
    }

    pub fn is_caught_up(&self) -> bool {
        self.head.is_some_and(|head| head.number >= self.outage_until)
    }

    /// The first block at which the node is caught up.
    pub fn caught_up_at(&self) -> Block {
        self.block().max(self.outage_until)
    }

    /// The block at which the working clock will read `deadline`, barring another outage.
    pub(crate) fn block_at(&self, deadline: Working) -> Option<Block> {
        (!self.is_paused).then(|| self.caught_up_at() + deadline.since(self.working))
    }

    pub(crate) fn pause(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    pub(crate) fn resume(&mut self, head: Block) {
        if head > self.block() {
            self.outage_until = head.max(self.outage_until);
        }
    }

    /// Takes in a whole block.
    pub fn take(&mut self, header: Header, changes: &[Change]) {
        self.advance(header);
        changes.iter().for_each(|change| self.apply(change));
    }

    pub(crate) fn advance(&mut self, header: Header) {
        if self.head.is_some() && !self.is_paused {
            self.working = self.working + header.number.since(self.caught_up_at());
        }
        self.head = Some(header);
    }

    fn end_tenure(&mut self, hotkey: &Hotkey) {
        if self.tenures.contains_key(hotkey) {
            Arc::make_mut(&mut self.tenures).remove(hotkey);
        }
    }

    pub fn apply(&mut self, change: &Change) {
        match *change {
            Change::Owner(hotkey) => self.owner = Some(hotkey),
            Change::Registered { hotkey, uid } => _ = self.uids.insert(hotkey, uid),
            Change::Subnet(subnet) => self.subnet = Some(subnet),
            Change::Dissolved => self.is_dissolved = true,
            Change::Deregistered(hotkey) => {
                self.uids.remove(&hotkey);
                self.end_tenure(&hotkey);
                self.sealed.remove(&hotkey);
            }
            Change::Swapped { old, new } => {
                if let Some(uid) = self.uids.remove(&old) {
                    self.uids.insert(new, uid);
                }
                self.end_tenure(&old);
                self.sealed.remove(&old);
                self.swaps.insert((old, self.block()), new);
            }
            Change::Held { hotkey, tenure } => _ = Arc::make_mut(&mut self.tenures).insert(hotkey, tenure),
            Change::Committed { hotkey, .. } => _ = self.sealed.remove(&hotkey),
            Change::Sealed(hotkey) => _ = self.sealed.insert(hotkey, self.block()),
            Change::Revealed { .. }
            | Change::Included { .. }
            | Change::WeightsApplied(_)
            | Change::Staked(_)
            | Change::Served { .. } => {}
        }
    }
}

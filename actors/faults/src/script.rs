//! What miners and the operator do in one history, and what is true of each model.

use fastrand::Rng;
use regnal_events::{Block, Blocks, Digest, Hotkey, Order};

use crate::game::Game;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Nature {
    /// With its score.
    Sound(f64),
    Weak,
    FailsToRun,
    Broken,
    Missing,
}

pub enum Deed<G: Game> {
    Commit { miner: Hotkey, model: usize },
    Evict(Hotkey),
    Swap(Hotkey),
    Order(Order<G>),
}

pub struct Script {
    pub models: Vec<Nature>,
    /// Only commitments happen, so the crown must not depend on the faults.
    pub is_calm: bool,
}

pub fn hotkey(number: u32) -> Hotkey {
    Hotkey(Digest::of(number.to_le_bytes()).0)
}

pub fn file_hash(model: usize) -> Digest {
    Digest::of(format!("model {model}"))
}

impl Script {
    pub fn new<G: Game>(rng: &mut Rng) -> Self {
        let nature = |_| match rng.u8(..12) {
            0 => Nature::Weak,
            1 => Nature::FailsToRun,
            2 => Nature::Broken,
            3 => Nature::Missing,
            // No lead comes within rounding of the margin of 0.01.
            _ => Nature::Sound(0.6 + 0.004 * f64::from(rng.u8(..20))),
        };
        Self { models: (0..G::MODELS).map(nature).collect(), is_calm: rng.u8(..3) == 0 }
    }

    pub fn nature_of(&self, hash: &Digest) -> Option<Nature> {
        self.models.iter().enumerate().find(|(model, _)| file_hash(*model) == *hash).map(|(_, nature)| *nature)
    }

    pub fn miners<G: Game>() -> impl Iterator<Item = Hotkey> {
        (2..2 + G::MINERS).map(hotkey)
    }

    /// What happens in one block, if anything.
    pub fn deed<G: Game>(&self, rng: &mut Rng, miners: &[Hotkey], now: Block) -> Option<Deed<G>> {
        let miner = miners[rng.usize(..miners.len())];
        let order = match rng.u16(..300) {
            0..24 => return Some(Deed::Commit { miner, model: rng.usize(..G::MODELS) }),
            _ if self.is_calm => return None,
            24..28 => return Some(Deed::Evict(miner)),
            28..31 => return Some(Deed::Swap(miner)),
            31..33 => {
                Order::ChangeRules { from: (now + Blocks(rng.u64(..30))).into(), rules: G::other_rules(rng).into() }
            }
            37 => Order::Pause,
            38..46 => Order::Resume,
            46 => Order::Burn(true),
            47..52 => Order::Burn(false),
            52 => Order::Retry,
            roll @ 53..93 => Order::Rulebook(G::order(roll - 53, miner, now)?),
            _ => return None,
        };
        Some(Deed::Order(order))
    }
}

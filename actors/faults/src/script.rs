//! What miners and the operator do in one history, and what is true of each model.

use fastrand::Rng;
use regnal_config::PRESETS;
use regnal_events::{
    Block, Blocks, Digest, Hotkey, Order,
    gas::{self, Gas, Lane, Rules},
};

const MINERS: u8 = 6;
const MODELS: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Nature {
    /// With its score.
    Sound(f64),
    FailsExam,
    GivesNan,
    Broken,
    Missing,
}

pub enum Deed {
    Commit { miner: Hotkey, model: usize },
    Evict(Hotkey),
    Swap(Hotkey),
    Order(Order<Gas>),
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

/// The preset, with its spans cut so that all of them come into play in a few hundred blocks.
pub fn rules() -> Rules {
    static RULES: std::sync::LazyLock<Rules> = std::sync::LazyLock::new(|| {
        let mut rules = PRESETS[0].rules::<Gas>([]).expect("the preset is sound");
        (rules.crown.patience_blocks, rules.crown.defence_blocks) = (Blocks(600), Blocks(1200));
        let schedule = &mut rules.schedule;
        (schedule.weights_every, schedule.anchor_every, schedule.retry_after, schedule.parked_for) =
            (Blocks(20), Blocks(60), Blocks(2), Blocks(25));
        rules
    });
    RULES.clone()
}

pub fn new_version() -> Order<Gas> {
    Order::Rulebook(gas::Order::Open { lane: Lane::Image, suite: Digest::default() })
}

impl Script {
    pub fn new(rng: &mut Rng) -> Self {
        let nature = |_| match rng.u8(..12) {
            0 => Nature::FailsExam,
            1 => Nature::GivesNan,
            2 => Nature::Broken,
            3 => Nature::Missing,
            // No lead comes within rounding of the margin of 0.01.
            _ => Nature::Sound(0.6 + 0.004 * f64::from(rng.u8(..20))),
        };
        Self { models: (0..MODELS).map(nature).collect(), is_calm: rng.u8(..3) == 0 }
    }

    pub fn miners() -> impl Iterator<Item = Hotkey> {
        (2..2 + u32::from(MINERS)).map(hotkey)
    }

    /// What happens in one block, if anything.
    pub fn deed(&self, rng: &mut Rng, miners: &[Hotkey], now: Block) -> Option<Deed> {
        let miner = miners[rng.usize(..miners.len())];
        let order = match rng.u16(..300) {
            0..24 => return Some(Deed::Commit { miner, model: rng.usize(..MODELS) }),
            _ if self.is_calm => return None,
            24..28 => return Some(Deed::Evict(miner)),
            28..31 => return Some(Deed::Swap(miner)),
            31..35 => new_version(),
            35..37 => {
                let mut rules = rules();
                (rules.crown.margin, rules.schedule.attempts) = (0.001 + 0.004 * f64::from(rng.u8(..5)), rng.u32(1..5));
                rules.crown.patience_blocks = Blocks(rng.u64(5..100));
                Order::ChangeRules { from: now + Blocks(rng.u64(..30)), rules: rules.into() }
            }
            37 => Order::Pause,
            38..46 => Order::Resume,
            46 => Order::Burn(true),
            47..52 => Order::Burn(false),
            52 => Order::Rulebook(gas::Order::Withdraw(Lane::Image)),
            53 => Order::Rulebook(gas::Order::Block(miner)),
            54 => Order::Rulebook(gas::Order::Unblock(miner)),
            55..58 => Order::Rulebook(gas::Order::Void(miner)),
            58 => Order::Retry,
            _ => return None,
        };
        Some(Deed::Order(order))
    }
}

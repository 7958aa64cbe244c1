//! What the simulation needs to know of a rulebook.

use fastrand::Rng;
use regnal_events::{Block, Blocks, DeviceKind, Hardware, Hotkey, Order, Profile, Rulebook, Schedule, State};

use crate::{
    chain::Chain,
    script::{Nature, Script},
    staff::Staff,
};

/// How a verdict bears on the commitment of some block.
pub struct Bearing {
    pub committed_at: Vec<Block>,
    pub is_last_word: bool,
    pub is_crowning: bool,
}

pub trait Game: Rulebook {
    const MINERS: u32 = 6;
    /// Those that miners choose from. Fewer make more copies.
    const MODELS: usize = 10;

    /// The preset, with its spans cut so that all of them come into play in a few hundred blocks.
    fn short_rules() -> Self::Rules;
    fn other_rules(rng: &mut Rng) -> Self::Rules;
    /// Gives the node something to evaluate on.
    fn opening() -> Order<Self>;
    /// What else the node is given at first.
    fn equipment() -> Vec<Self::Order> {
        Vec::new()
    }
    /// One of the rulebook's own orders, or none, for a roll below 40.
    fn order(roll: u16, miner: Hotkey, now: Block) -> Option<Self::Order>;
    /// What the operator must do for the work to end, once the faults are over.
    fn remedy(state: &State<Self>) -> Option<Order<Self>>;
    /// Whether no miner waits for anything that the node could do.
    fn is_drained(state: &State<Self>) -> bool {
        state.queue().is_empty()
    }
    /// A line for each field.
    fn commitment(model: usize, miner: &Hotkey, block: Block) -> String;

    fn fetch(staff: &mut Staff, job: &Self::Fetch) -> Self::Fact;
    fn freeze(job: &Self::Freeze) -> Self::Fact;
    fn run(staff: &mut Staff, job: &Self::Run) -> Self::Fact;
    /// What a miner sends of its own accord.
    fn unasked(_: &State<Self>, _: &mut Rng) -> Option<Self::Fact> {
        None
    }
    /// What a node with [`crate::Bug::BlamesMiner`] says of a worker that died.
    fn blame(job: &Self::Run) -> Self::Fact;

    fn bearing(state: &State<Self>, verdict: &Self::Verdict) -> Bearing;
    /// Whether a verdict is true of the model, or of each model, that it bears on.
    fn is_fair(state: &State<Self>, verdict: &Self::Verdict, nature: Option<Nature>, script: &Script) -> bool;
    fn may_be_paid(state: &State<Self>, chain: &Chain, hotkey: Hotkey) -> bool;
    /// `None` if the rules themselves make the crown depend on timing.
    fn kings_without_faults(chain: &Chain, script: &Script) -> Option<Vec<(Hotkey, String)>>;
}

pub fn short_schedule(schedule: &Schedule) -> Schedule {
    Schedule {
        weights_every: Blocks(20),
        anchor_every: Blocks(60),
        retry_after: Blocks(2),
        parked_for: Blocks(25),
        ..*schedule
    }
}

pub fn profile(memory_gib: u32) -> Profile {
    let hardware = Hardware { kind: DeviceKind::Cuda, name: String::new(), memory_gib };
    Profile { hardware, precision: String::new(), engine_revision: 1 }
}

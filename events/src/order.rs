//! What an operator can do. Each order is public, with its reason.

use serde::{Deserialize, Serialize};

use crate::{Block, Hotkey, Rulebook, Start, workers::WorkerKey};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound = "")]
pub enum Order<R: Rulebook> {
    /// Replaces any change that has not yet applied.
    ChangeRules {
        from: Start,
        rules: Box<R::Rules>,
    },
    /// Stops evaluation and the working clock. The chain is still followed, and weights still set.
    Pause,
    Resume,
    /// Whether to burn everything, whoever has earned it.
    Burn(bool),
    /// Tries every failing job again at once.
    Retry,
    Quarantine(Quarantine),
    Rulebook(R::Order),
    /// Whether a remote worker is refused work.
    SetAside(WorkerKey, bool),
}

/// Changes in a coming block that are logged, and that the rulebook does not see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Quarantine {
    pub block: Block,
    /// Whose changes. `None` means everyone's.
    pub hotkey: Option<Hotkey>,
}

/// The part that the node plays, from its configuration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Role {
    /// The embedded chain needs none.
    pub validator: Option<Hotkey>,
    /// Weights are chosen, and never sent.
    pub shadow: bool,
    /// Checkpoints are written on chain, if the rulebook allows it.
    pub anchors: bool,
}

//! The jobs, facts and verdicts of the inference lane. See [`crate::codec`] before changing one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Rules;
use crate::{Digest, Hotkey, reax::distance::Comparison};

/// By pool.
pub type Manifests = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Round {
    pub number: u32,
    pub rules: Rules,
    pub manifests: Manifests,
    pub seats: Vec<Seat>,
    /// Whether a miner has answered, and has waited long enough for its first probe.
    pub has_newcomer: bool,
}

/// A miner in one pool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    pub pool: String,
    pub hotkey: Hotkey,
    pub has_answered: bool,
    /// In its last probe.
    pub rate: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fact {
    /// What hotkeys had committed before the history began.
    Rolled(Vec<(Hotkey, Manifests)>),
    Tested {
        round: u32,
        transcript: Digest,
        pools: Vec<Tested>,
        /// Of the round's probe, if it had one.
        strain: Option<Strain>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tested {
    pub pool: String,
    pub manifest: String,
    /// `None` if our own reference failed.
    pub trials: Option<Vec<Trial>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub hotkey: Hotkey,
    pub reply: Reply,
    pub load: Option<Load>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Silent,
    /// Forged or malformed.
    Invalid,
    Checked {
        seconds: f64,
        comparison: Comparison,
    },
}

/// What a miner did in a probe's window.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub answered: u32,
    /// `None` if there was no reply, or one was forged or malformed.
    pub sample: Option<Comparison>,
}

/// How hard a probe was on the validator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Strain {
    /// From the first miner's first request to the last miner's.
    pub spread_ms: f64,
    /// How late a timer fires, at the 95th percentile.
    pub lag_ms: f64,
    /// The busiest sending loop's share of a core.
    pub busy: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Sound,
    Silent,
    Invalid,
    Inexact,
    Struck,
}

/// Every round moves the averages, and only news gets a verdict.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    /// A miner's round ended otherwise than its last.
    Turned {
        pool: String,
        hotkey: Hotkey,
        outcome: Outcome,
    },
    Probed {
        round: u32,
        miners: usize,
    },
    Discarded {
        round: u32,
        strain: Strain,
    },
}

impl Fact {
    pub fn trials(&self) -> impl Iterator<Item = (&str, &Trial)> {
        let pools = if let Self::Tested { pools, .. } = self { pools.as_slice() } else { &[] };
        pools.iter().flat_map(|tested| tested.trials.iter().flatten().map(|trial| (tested.pool.as_str(), trial)))
    }

    /// In the order of the transcript.
    pub(in crate::reax) fn comparisons(&self) -> impl Iterator<Item = Comparison> {
        self.trials().flat_map(|(_, Trial { reply, load, .. })| {
            let own = if let Reply::Checked { comparison, .. } = reply { Some(*comparison) } else { None };
            own.into_iter().chain(load.and_then(|load| load.sample))
        })
    }
}

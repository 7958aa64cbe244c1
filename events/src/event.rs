//! The entries of the log. See [`crate::codec`] before changing one.

use serde::{Deserialize, Serialize};

use crate::{
    Block, Rulebook,
    chain::{Change, Header},
    jobs::JobKey,
    weights::{NoWeights, Weight},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound = "")]
pub enum Event<R: Rulebook> {
    /// The first event, and only the first.
    Genesis {
        rulebook: String,
        rules: Box<R::Rules>,
    },
    Observed(Observation<R>),
    Decided(Decision<R>),
}

/// A fact from outside. It happened at the last block logged before it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound = "")]
pub enum Observation<R: Rulebook> {
    Block {
        header: Header,
        changes: Vec<Change>,
    },
    /// The node started again, and found the chain at `head`.
    Resumed {
        head: Block,
    },
    /// The operator changed the rules, from this block on.
    RulesChanged(Box<R::Rules>),
    /// The operator gave the rulebook an order.
    Ordered(R::Fact),
    /// A job finished.
    Reported(R::Fact),
    /// A job failed by our fault.
    JobFailed {
        key: JobKey,
        reason: String,
    },
    WeightsSent {
        chosen_at: Block,
    },
}

/// What the rules make of the observations so far.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound = "")]
pub enum Decision<R: Rulebook> {
    Ruled(R::Verdict),
    Parked(JobKey),
    WeightsChosen(Vec<Weight>),
    WeightsWithheld(NoWeights),
}

impl<R: Rulebook> Event<R> {
    pub fn genesis(rules: R::Rules) -> Self {
        Self::Genesis { rulebook: R::NAME.into(), rules: Box::new(rules) }
    }

    /// The fact that this event reports, if it is a rulebook's.
    pub fn fact(&self) -> Option<&R::Fact> {
        match self {
            Self::Observed(Observation::Ordered(fact) | Observation::Reported(fact)) => Some(fact),
            _ => None,
        }
    }
}

//! The entries of the log. See [`crate::codec`] before changing one.

use serde::{Deserialize, Serialize};

use crate::{
    Block, Digest, Order, Role, Rulebook,
    chain::{Change, Header},
    evidence::Publication,
    jobs::JobKey,
    sending::{Loss, Postponement, Transaction},
    weights::{NoWeights, Weight},
    workers::{Credit, Work},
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
    /// The node started, or reached the chain again, and found it at `head`.
    Resumed {
        head: Block,
    },
    Configured(Role),
    Ordered {
        order: Order<R>,
        reason: String,
    },
    /// A job finished.
    Reported(R::Fact),
    /// A job failed by our fault.
    JobFailed {
        key: JobKey,
        reason: String,
    },
    /// The row chosen at that block is signed, and not yet sent.
    Signed {
        chosen_at: Block,
        transaction: Transaction,
    },
    Postponed {
        chosen_at: Block,
        postponement: Postponement,
    },
    /// A node of the chain took the live transaction into its pool.
    Sent(Digest),
    /// A checkpoint or an announcement is signed as the validator's commitment, and not yet sent.
    Committing(Transaction),
    Published(Publication),
    /// The log was brought back from a copy. A discontinuity is the operator's word that events
    /// which had been published are lost, and why.
    Restored {
        discontinuity: Option<String>,
    },
    /// Remote workers made these runs, whose results follow.
    Worked {
        jobs: Vec<JobKey>,
        work: Work,
    },
    /// Two remote workers agreed against this one, and it is set aside.
    Outvoted(Credit),
}

/// What the rules make of the observations so far.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound = "")]
pub enum Decision<R: Rulebook> {
    Ruled(R::Verdict),
    /// The operator's change applies from here on.
    RulesChanged,
    Parked(JobKey),
    WeightsChosen(Vec<Weight>),
    WeightsWithheld(NoWeights),
    /// The live transaction, or a timelocked row, has come to nothing.
    Lost(Loss),
}

impl<R: Rulebook> Observation<R> {
    pub fn ordered(order: Order<R>, reason: impl Into<String>) -> Self {
        Self::Ordered { order, reason: reason.into() }
    }
}

impl<R: Rulebook> Event<R> {
    pub fn genesis(rules: R::Rules) -> Self {
        Self::Genesis { rulebook: R::NAME.into(), rules: Box::new(rules) }
    }

    /// The fact that this event reports, if it is a rulebook's.
    pub fn fact(&self) -> Option<&R::Fact> {
        match self {
            Self::Observed(Observation::Reported(fact)) => Some(fact),
            _ => None,
        }
    }
}

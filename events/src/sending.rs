//! A row of weights on its way to the chain: intended, live, committed, then applied or lost.
//!
//! At most one transaction is live. Its bytes are logged before they are sent, and it stays live
//! until a finalized block shows it or is past its era. A crash therefore never leads to a twin.

use blake2::{Blake2b256, Digest as _};
use serde::{Deserialize, Serialize};

use crate::{
    Block, Blocks, Digest, Rulebook, Schedule, Unfit,
    chain::{Chain, Change},
    codec,
    jobs::{Job, Owed},
    rulebook::require,
    weights::{NoWeights, Row, Weight, on_chain},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transaction {
    pub bytes: Vec<u8>,
    /// The last block that can include it.
    pub last_block: Block,
    pub route: Route,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Route {
    Direct,
    /// The chain opens the row this many epochs after the one that includes it.
    Timelock {
        epochs: u64,
    },
}

/// Why the chain would not take a row now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Obstacle {
    #[error("the subnet's rate limit has not passed")]
    RateLimit,
    #[error("the epoch is about to end")]
    EpochEnding,
    #[error("the hotkey has made all the commits that an epoch allows")]
    TooManyCommits,
    #[error("a uid in the row has changed hands in a block that is not yet final")]
    UidMoved,
    #[error("the hotkey is not registered on the subnet; register it")]
    NotRegistered,
    #[error("the hotkey has too little stake to set weights; stake more")]
    TooLittleStake,
    #[error("the hotkey has no validator permit; stake more, and wait for an epoch")]
    NoPermit,
    #[error("the subnet wants at least {0} weights in a row; its owner must lower MinAllowedWeights")]
    TooFewWeights(u16),
    #[error("the subnet wants version key {0}; see what its owner changed, and only then raise `chain.version_key`")]
    VersionKey(u64),
    #[error("the chain wants version {0} of commit-reveal; upgrade regnal")]
    RevealVersion(u16),
    #[error("the subnet no longer has the mechanism; another needs a new data directory")]
    NoMechanism,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Postponement {
    pub until: Block,
    pub obstacle: Obstacle,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Loss {
    #[error("no block included the transaction before its era ended")]
    Expired,
    #[error("the chain refused the transaction with {0}")]
    Failed(String),
    #[error("the chain took the timelocked row, and never applied it")]
    NotRevealed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sending {
    /// When weights were last chosen or withheld, unless they must be chosen again at once.
    weighed_at: Option<Block>,
    /// The latest row. It is empty while weights are withheld.
    pub chosen: Vec<Weight>,
    /// The block from which that row may be signed, until it is.
    pub intended: Option<Block>,
    losses: u32,
    pub live: Option<Live>,
    pub committed: Vec<Commit>,
    pub applied: Option<(Block, Row)>,
    anchored_at: Option<Block>,
    withheld: Option<NoWeights>,
    obstacle: Option<Obstacle>,
    loss: Option<Loss>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Live {
    pub transaction: Transaction,
    /// When it was chosen or, for a commitment, signed.
    chosen_at: Block,
    /// A commitment has none.
    row: Option<Row>,
    is_sent: bool,
    failure: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    row: Row,
    /// The chain drops the row when this epoch ends, with no event.
    last_epoch: u64,
}

impl Transaction {
    pub fn hash(&self) -> Digest {
        extrinsic_hash(&self.bytes)
    }
}

pub fn extrinsic_hash(bytes: &[u8]) -> Digest {
    Digest(Blake2b256::digest(bytes).into())
}

impl Obstacle {
    /// Whether it needs a person. The others pass with time.
    pub fn is_alarming(&self) -> bool {
        !matches!(self, Self::RateLimit | Self::EpochEnding | Self::TooManyCommits | Self::UidMoved)
    }
}

impl Sending {
    pub(crate) fn weights_due_at(&self, chain: &Chain, schedule: &Schedule, urged_at: Block) -> Block {
        // A uid that changed hands before the row went out would pay a stranger.
        let has_moved = |weight: &Weight| chain.uid(&weight.hotkey) != Some(weight.uid);
        match self.weighed_at.filter(|block| *block >= urged_at) {
            Some(block) if self.intended.is_none() || !self.chosen.iter().any(has_moved) => {
                block + schedule.weights_every
            }
            _ => chain.block(),
        }
    }

    pub(crate) fn weigh(&mut self, now: Block, row: Result<Vec<Weight>, NoWeights>) {
        (self.weighed_at, self.intended, self.losses) = (Some(now), row.is_ok().then_some(now), 0);
        self.withheld = row.as_ref().err().copied();
        self.chosen = row.unwrap_or_default();
    }

    pub(crate) fn weigh_again(&mut self) {
        (self.weighed_at, self.intended) = (None, None);
    }

    pub(crate) fn check_signing(&self, chosen_at: Block) -> Result<(), Unfit> {
        require!(self.live.is_none(), "another transaction is live");
        let is_waiting = self.intended.is_some() && self.weighed_at == Some(chosen_at);
        require!(is_waiting, "no weights chosen at block {chosen_at} are waiting to be signed");
        Ok(())
    }

    pub(crate) fn sign(&mut self, chosen_at: Block, transaction: Transaction) {
        (self.intended, self.obstacle) = (None, None);
        self.live =
            Some(Live { transaction, chosen_at, row: Some(on_chain(&self.chosen)), is_sent: false, failure: None });
    }

    /// `None` while weights are on their way, since they go first.
    pub(crate) fn anchor_due_at(&self, schedule: &Schedule) -> Option<Block> {
        let is_free = self.live.is_none() && self.intended.is_none();
        is_free.then(|| self.anchored_at.map(|block| block + schedule.anchor_every).unwrap_or_default())
    }

    pub(crate) fn commit(&mut self, now: Block, transaction: Transaction) {
        self.anchored_at = Some(now);
        self.live = Some(Live { transaction, chosen_at: now, row: None, is_sent: false, failure: None });
    }

    pub(crate) fn anchor_again(&mut self) {
        self.anchored_at = None;
    }

    pub(crate) fn is_commitment_lost(&self, loss: &Loss) -> bool {
        *loss != Loss::NotRevealed && self.live.as_ref().is_some_and(|live| live.row.is_none())
    }

    pub(crate) fn is_committed(&self, row: &Row) -> bool {
        self.committed.iter().any(|commit| commit.row == *row)
    }

    /// Whether a row is signed, and not yet in a final block.
    pub fn is_row_live(&self) -> bool {
        self.live.as_ref().is_some_and(|live| live.row.is_some())
    }

    pub(crate) fn postpone(&mut self, Postponement { until, obstacle }: &Postponement) {
        self.intended = self.intended.map(|_| *until);
        self.obstacle = Some(obstacle.clone());
    }

    /// Starting again is how an operator says that an obstacle may be gone.
    pub(crate) fn resume(&mut self, now: Block) {
        self.intended = self.intended.map(|from| from.min(now));
    }

    pub(crate) fn mark_sent(&mut self) {
        self.live.iter_mut().for_each(|live| live.is_sent = true);
    }

    pub(crate) fn follow(&mut self, chain: &Chain, change: &Change) {
        match change {
            Change::Included { hash, failure } => {
                let Some(live) = self.live.take_if(|live| live.transaction.hash() == *hash) else { return };
                if failure.is_some() {
                    self.live = Some(Live { failure: failure.clone(), ..live });
                    return;
                }
                let Some(row) = live.row else { return };
                self.loss.take_if(|loss| *loss != Loss::NotRevealed);
                if let Route::Timelock { epochs } = live.transaction.route {
                    self.committed.push(Commit { row, last_epoch: chain.epoch().saturating_add(epochs) });
                }
            }
            Change::WeightsApplied(row) => {
                // Commits of one epoch open together, and only the last of them shows.
                let is_opened = |commit: &Commit| commit.row == *row && commit.last_epoch <= chain.epoch();
                let first_due = self.committed.iter().rposition(is_opened);
                if let Some(last) = first_due.or_else(|| self.committed.iter().position(|commit| commit.row == *row)) {
                    self.committed.drain(..=last);
                    self.loss = None;
                }
                self.loss.take_if(|_| *row == on_chain(&self.chosen));
                self.applied = Some((chain.block(), row.clone()));
            }
            _ => {}
        }
    }

    /// The block that shows the live transaction to have expired, if nothing includes it first.
    pub(crate) fn expires_at(&self) -> Option<Block> {
        Some(self.live.as_ref()?.transaction.last_block + Blocks(1))
    }

    pub(crate) fn due_loss(&self, chain: &Chain) -> Option<Loss> {
        if let Some(failure) = self.live.as_ref().and_then(|live| live.failure.clone()) {
            Some(Loss::Failed(failure))
        } else if self.expires_at().is_some_and(|block| block <= chain.block()) {
            Some(Loss::Expired)
        } else {
            self.committed.iter().any(|commit| commit.last_epoch < chain.epoch()).then_some(Loss::NotRevealed)
        }
    }

    pub(crate) fn lose(&mut self, chain: &Chain, schedule: &Schedule, loss: &Loss) {
        if self.is_commitment_lost(loss) {
            // The next anchor covers all that this one would have, and an announcement is still due.
            self.live = None;
            return;
        }
        self.loss = Some(loss.clone());
        if *loss == Loss::NotRevealed {
            self.committed.retain(|commit| commit.last_epoch >= chain.epoch());
            if self.committed.is_empty() && self.live.is_none() && self.intended.is_none() {
                self.weigh_again();
            }
        } else if self.live.take().is_some_and(|live| Some(live.chosen_at) == self.weighed_at) {
            // Signing checks every rule afresh. What that cannot mend waits for the next row.
            self.losses = self.losses.saturating_add(1);
            if self.losses < schedule.attempts {
                self.intended = Some(chain.block() + schedule.retry_after);
            }
        }
    }

    pub(crate) fn owed<R: Rulebook>(&self) -> Option<Owed<R>> {
        if let Some(Live { transaction, chosen_at, is_sent, .. }) = &self.live {
            let key = format!("send/{:.16}", transaction.hash());
            return (!is_sent).then(|| Owed::new(key, *chosen_at, Job::Send(transaction.clone())));
        }
        let (chosen_at, from) = self.weighed_at.zip(self.intended)?;
        // Two rows can be chosen in one block, and a signature of the first must not pass for the second.
        let key = format!("weights/{chosen_at}/{:.8}", Digest::of(codec::encode(&self.chosen)));
        Some(Owed::new(key, from, Job::Sign { chosen_at, row: self.chosen.clone() }))
    }

    pub(crate) fn alarm(&self, is_shadow: bool) -> Option<String> {
        let withheld = self.withheld.map(|reason| format!("no weights are set, because {reason}"));
        let obstacle = self.obstacle.as_ref().filter(|obstacle| obstacle.is_alarming());
        let unsent = obstacle
            .map(|obstacle| format!("no weights are sent, because {obstacle}"))
            .or_else(|| self.loss.as_ref().map(|loss| format!("the last weights were lost: {loss}")));
        withheld.or(unsent.filter(|_| !is_shadow))
    }
}

//! The interface between the node and a competition's rules.

use std::fmt::Debug;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    Block, Blocks, Digest, Event, Hotkey, Observation, Role, Time, Working,
    audit::Remark,
    chain::{Chain, Change},
    evidence::{Reader, Seal, Sealed},
    jobs::{JobKey, Owed},
    weights::Payout,
};

/// A value that can go into the log or a snapshot, and between threads.
pub trait Stored: Serialize + DeserializeOwned + Clone + PartialEq + Debug + Send + Sync + Unpin + 'static {}

impl<T: Serialize + DeserializeOwned + Clone + PartialEq + Debug + Send + Sync + Unpin + 'static> Stored for T {}

/// Why an observation cannot be accepted in this state.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Unfit(pub String);

/// Returns [`Unfit`] with the message unless the condition holds.
macro_rules! require {
    ($holds:expr, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err($crate::Unfit(format!($($message)+)));
        }
    };
}
pub(crate) use require;

/// How to call a hotkey in a sentence.
pub type Names<'a> = &'a dyn Fn(&Hotkey) -> String;

/// A competition's state, and the rules by which it moves.
///
/// The methods that change it must accept any value without panicking: replay gives them whatever
/// a log recorded, and leaves it to the audit to say whether that was right.
pub trait Rulebook: Stored {
    const NAME: &'static str;
    /// Each has a crown of its own.
    const LANES: &[&str] = &[];
    /// Whether the rules leave a validator's own commitment free, for checkpoints.
    const MAY_ANCHOR: bool;
    /// Whether the rules need the validators' stakes and the miners' axons.
    const WATCHES_PEERS: bool = false;

    /// Every constant of the competition.
    type Rules: Stored;
    /// The result of a job.
    type Fact: Stored;
    /// An operator's order that only this rulebook understands.
    type Order: Stored;
    /// A decision of its own.
    type Verdict: Stored;
    /// A job for the Submissions actor.
    type Fetch: Stored;
    /// A job for the Windows actor.
    type Freeze: Stored;
    /// A job that needs a device.
    type Run: Stored;

    fn validate(rules: &Self::Rules) -> Result<(), Unfit>;
    /// The block with which a history must begin, if it cannot begin at any.
    fn first_block(_rules: &Self::Rules) -> Option<Block> {
        None
    }
    fn new(rules: Self::Rules) -> Self;
    fn rules(&self) -> &Self::Rules;
    /// Whether a history can go on under these rules, which are valid in themselves.
    fn check_change(&self, _rules: &Self::Rules) -> Result<(), Unfit> {
        Ok(())
    }
    fn change_rules(&mut self, chain: &Chain, rules: Self::Rules);
    fn schedule(&self) -> &Schedule;

    fn configure(&mut self, _role: Role) {}
    /// Takes in a change, which `chain` already shows.
    fn follow(&mut self, chain: &Chain, change: &Change);
    /// The node has started again, perhaps as a newer release.
    fn resume(&mut self, _chain: &Chain) {}
    /// A job has failed by our fault, and no deadline may pass that on to a miner.
    fn excuse(&mut self, _chain: &Chain, _job: &JobKey) {}
    /// Whether a fact may enter the log. A job whose result is unfit has failed by our fault.
    fn check(&self, fact: &Self::Fact) -> Result<(), Unfit>;
    fn observe(&mut self, chain: &Chain, fact: &Self::Fact);
    fn check_order(&self, chain: &Chain, order: &Self::Order) -> Result<(), Unfit>;
    fn obey(&mut self, chain: &Chain, order: &Self::Order);

    /// The next decision that the rules call for. Applying it must make it no longer due.
    fn due(&self, chain: &Chain) -> Option<Self::Verdict>;
    fn apply(&mut self, chain: &Chain, verdict: &Self::Verdict);
    /// When time alone will next make a decision due.
    fn deadline(&self) -> Option<Working> {
        None
    }

    /// The same, for a decision that comes round for ever, and so leaves the node idle meanwhile.
    fn routine(&self) -> Option<Working> {
        None
    }

    /// A deadline by the chain's wall clock, which no outage stops.
    fn appointment(&self, _chain: &Chain) -> Option<Time> {
        None
    }
    /// Whether the chain, by moving on, will bring a decision that no clock foretells.
    fn awaits_chain(&self, _chain: &Chain) -> bool {
        false
    }
    /// Weights that were chosen before this block are chosen again at once.
    fn weights_urged_at(&self) -> Block {
        Block(0)
    }

    /// The work outstanding, most urgent first.
    fn owed(&self, chain: &Chain) -> Vec<Owed<Self>>;
    /// What the validator must write on chain as its commitment, until a finalized block shows it.
    fn announcement(&self) -> Option<String> {
        None
    }
    /// No weights are chosen while this is empty.
    fn payout(&self, chain: &Chain) -> Payout;
    /// Oldest first.
    fn reigns(&self) -> Vec<Reign> {
        Vec::new()
    }
    /// The submissions that await a final verdict, in their order.
    fn queue(&self, _chain: &Chain) -> Vec<Waiting> {
        Vec::new()
    }
    fn alarms(&self, chain: &Chain) -> Vec<Alarm>;
    /// Why a package should stay on disk.
    fn need(&self, _chain: &Chain, _file_hash: &Digest) -> Need {
        Need::None
    }

    /// The files that a fact, about to be observed, commits to.
    fn evidence(&self, _fact: &Self::Fact) -> Vec<Sealed> {
        Vec::new()
    }
    /// Whether that fact follows from one of those files. Outputs come with their list of samples.
    fn verify(&self, _fact: &Self::Fact, sealed: &Sealed, _bytes: &[u8], _samples: &[u8]) -> Result<(), Unfit> {
        Err(Unfit(format!("this rulebook cannot check the evidence {}", sealed.seal)))
    }
    /// Whether a fact follows from evidence that several events commit to. It passes if some is not at hand.
    fn derive_again(&self, _fact: &Self::Fact, _read: Reader) -> Result<(), Unfit> {
        Ok(())
    }
    /// The hashes in a list of samples.
    fn samples(_list: &[u8]) -> Vec<Digest> {
        Vec::new()
    }
    /// The evidence that need no longer be secret once this is observed.
    fn releases(&self, _observation: &Observation<Self>) -> Vec<Seal> {
        Vec::new()
    }
    /// What an auditor should know of an event that is about to be applied, though it is in order.
    fn remark(&self, _event: &Event<Self>) -> Option<Remark> {
        None
    }

    /// What an event that is about to be applied means for a hotkey, beyond its own sentence.
    fn reason(&self, _chain: &Chain, _event: &Event<Self>, _hotkey: &Hotkey) -> Option<String> {
        None
    }
    /// What a hotkey waits for and why it earns what it does, as sentences.
    fn standing(&self, _chain: &Chain, _hotkey: &Hotkey) -> Vec<String> {
        Vec::new()
    }
    /// The miner whom a verdict names.
    fn subject(_verdict: &Self::Verdict) -> Option<Hotkey> {
        None
    }
    /// A verdict that is about to be applied, as a sentence.
    fn tell(&self, verdict: &Self::Verdict, names: Names) -> String;
    /// An order, as the rest of a sentence that begins "The operator".
    fn tell_order(&self, order: &Self::Order, names: Names) -> String;
}

/// The constants that the node applies on behalf of every rulebook.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Schedule {
    pub weights_every: Blocks,
    pub anchor_every: Blocks,
    /// Failures of ours in a row after which a job is parked.
    pub attempts: u32,
    pub retry_after: Blocks,
    pub parked_for: Blocks,
}

impl Schedule {
    pub(crate) fn validate(&self) -> Result<(), Unfit> {
        let values =
            [self.weights_every.0, self.anchor_every.0, self.attempts.into(), self.retry_after.0, self.parked_for.0];
        require!(!values.contains(&0), "every value under `schedule` must be at least 1");
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reign {
    pub lane: String,
    pub hotkey: Hotkey,
    pub model: String,
    /// The score that won the crown.
    pub score: f64,
    pub from_block: Block,
    /// `None` while the reign lasts.
    pub to_block: Option<Block>,
    pub file_hash: Digest,
    /// The window on which `score` was made. Scores from different windows are not comparable.
    pub window: u32,
    pub defences: u32,
    /// The operator named it when the log began. It has no score, and perhaps no known package.
    pub adopted: bool,
    /// It does not count: the operator struck out its run, or it was won with a copy.
    pub voided: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    pub hotkey: Hotkey,
    pub block: Block,
    pub model: Option<String>,
    pub stage: String,
}

/// Something that needs a person. Its text is public.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alarm {
    /// Stays the same for as long as the alarm is open.
    pub key: String,
    pub text: String,
}

impl Alarm {
    pub fn new(key: impl Into<String>, text: impl Into<String>) -> Self {
        Self { key: key.into(), text: text.into() }
    }

    /// The key up to its first slash.
    pub fn kind(&self) -> &str {
        self.key.split('/').next().unwrap_or_default()
    }
}

/// The strongest need sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// It holds a paid place, or is in the queue.
    Now,
    /// It may be needed again, and can be fetched again if its room is wanted.
    Later,
    /// It once reigned, and this many unpaid kings of its lane are more recent.
    PastKing(usize),
    None,
}

//! Verdicts as sentences.

use super::{Closing, Ending, Failure, Kind, Opening, Record, Standing, Tally, Verdict, Witness};
use crate::{Names, story::list};

impl Record {
    pub fn phrase(&self) -> String {
        let beside = if self.king == Default::default() {
            String::new()
        } else {
            format!(", beside the king's {:.4}", self.king.marks().reward)
        };
        match self.kind() {
            _ if self.is_rejection() => "a rejection".into(),
            _ if !self.has_passed_controls() => "a result without controls, which counts for nothing".into(),
            Kind::Baseline => format!("a baseline of {}", self.own.marks()),
            Kind::Final => format!("{}{beside}", self.own.marks()),
            Kind::Bound => format!("an early stop, with at most {}{beside}", self.own.marks()),
        }
    }
}

impl Standing {
    pub fn phrase(self) -> &'static str {
        match self {
            Self::UnderFloor => "under the floor",
            Self::WithinMargin => "not ahead by the margin",
            Self::Inconclusive => "inconclusive",
            Self::Deregistered => "deregistered",
            Self::NoQuorum => "without a quorum",
            Self::Eligible => "eligible",
        }
    }
}

impl Tally {
    pub fn is_bounded(&self) -> bool {
        self.voters.iter().any(|(_, is_bound)| *is_bound)
    }
}

impl Failure {
    pub(super) fn phrase(&self) -> &str {
        match self {
            Self::Broken(reason) => reason,
            Self::OutOfMemory => "it runs out of memory",
            Self::OutOfTime => "it runs out of time",
        }
    }
}

impl Ending {
    pub(super) fn phrase(&self, names: Names) -> String {
        let again = "It is not consumed, and comes back if it commits the same again";
        match self {
            Self::OurFault => "is deferred by the node's own fault".into(),
            Self::Restart => "is deferred by a restart".into(),
            Self::NewEpoch => "is deferred, since the epoch has changed".into(),
            Self::OutOfTime => "is deferred, since its attempt has had its time".into(),
            Self::Barred => "is deferred, since the node cannot evaluate it just now".into(),
            Self::KingUnobtainable(reason) => format!("is deferred, since the king's model cannot be had: {reason}"),
            Self::NoZstd => "is set aside until its server sends valid zstd".into(),
            Self::Unsupported(reason) => format!("is deferred until this evaluator can run it: {reason}"),
            Self::Unreachable(reason) => format!("leaves the queue, since it cannot be fetched: {reason}. {again}"),
            Self::Broken(reason) => format!("leaves the queue: {reason}. {again}"),
            Self::Duplicate(first) => format!("leaves the queue: its weights are those of {}", names(first)),
        }
    }
}

impl Witness {
    pub(super) fn sentence(&self, verdict: &Verdict, names: Names) -> String {
        match verdict {
            Verdict::Opened(Opening { window, is_reset, king, candidates }) => {
                let field = match (king, candidates.len()) {
                    (Some(_), 1) => "1 candidate".into(),
                    (Some(_), count) => format!("{count} candidates"),
                    (None, 0) => "no king, and no pair to make one of".into(),
                    (None, _) => format!("no king, and the pair {}", list(candidates.iter().map(names))),
                };
                format!(
                    "Window {window} opens with {field}{}",
                    if *is_reset { ". All reservations are cleared" } else { "" }
                )
            }
            Verdict::Closed(closing) => self.closing(closing, names),
            Verdict::Reserved(reservation) => {
                format!("{} is reserved for the model {}", names(&reservation.hotkey), reservation.model())
            }
            Verdict::Voted { voter, miner, record } => {
                format!("On chain, {} gives {} {}", names(voter), names(miner), record.phrase())
            }
            Verdict::Readmitted(hotkey) => format!("{} is back in the queue, from the next window", names(hotkey)),
            Verdict::Ignored(hotkey) => {
                format!("{} is already reserved, so its submission changes nothing", names(hotkey))
            }
            Verdict::Attempted(hotkey) => format!("It is the turn of {}", names(hotkey)),
            Verdict::Ended { hotkey, ending } => format!("{} {}", names(hotkey), ending.phrase(names)),
            Verdict::Scored { miner, record } => format!("This evaluator gives {} {}", names(miner), record.phrase()),
        }
    }

    fn closing(&self, Closing { window, count, king, retired }: &Closing, names: Names) -> String {
        let has_king = self.ledger.window.as_ref().is_some_and(|window| window.king.is_some());
        let tallies = count.tallies.iter().map(|tally| {
            let figure = if has_king {
                format!("a lead of {:+.4}", tally.lead)
            } else {
                format!("a reward of {:.4}", tally.reward)
            };
            let at_most = if tally.is_bounded() { "at most " } else { "" };
            format!(". {}, with {at_most}{figure}, is {}", names(&tally.hotkey), tally.standing.phrase())
        });
        let outcome = match (count.pick, king) {
            (Some(pick), _) => format!("CROWNED: {}", names(&pick)),
            (None, Some(_)) => "The king stays".into(),
            (None, None) => "There is no king".into(),
        };
        let retired = if retired.is_empty() {
            String::new()
        } else {
            format!(". Retired for good: {}", list(retired.iter().map(names)))
        };
        format!("Window {window} closes{}. {outcome}{retired}", tallies.collect::<String>())
    }
}

//! What the state means for an operator, a miner and an auditor.

use super::{Commitment, Ending, Fact, Outcome, Verdict, Witness, evaluator::Setback, session::Task};
use crate::{
    Alarm, Decision, Event, Hotkey, Observation, Waiting,
    audit::Remark,
    chain::{Chain, Change},
    weights::percent,
};

impl Witness {
    /// What the evaluator is doing, with the clips of its model that are answered.
    pub fn stage(&self, chain: &Chain) -> (&'static str, usize) {
        let answered = |hotkey| Some(self.session.as_ref()?.sittings.get(hotkey)?.answers.len());
        match self.tasks().first() {
            Some(Task::Fetch(miner)) => ("downloading", answered(&miner.hotkey).unwrap_or_default()),
            Some(Task::Prepare(_)) => ("preparing", 0),
            Some(Task::Run(_, clip)) => ("evaluating", *clip),
            Some(Task::Grade(miner, _)) => ("judging", answered(&miner.hotkey).unwrap_or_default()),
            None if self.waiting(chain).is_empty() => ("waiting", 0),
            None => ("deferred", 0),
        }
    }

    fn is_attempted(&self, hotkey: &Hotkey) -> bool {
        self.session.iter().flat_map(|session| &session.attempt).any(|attempt| attempt.challenger.hotkey == *hotkey)
    }

    /// The one under way, then this window's in their turn, then those that wait for a later one.
    pub(super) fn line(&self, chain: &Chain) -> Vec<Waiting> {
        let mut line = self.evaluator.turns.order(self.waiting(chain), |_| true);
        line.sort_by_key(|miner| !self.is_attempted(&miner.hotkey));
        let is_later = |hotkey: &Hotkey| {
            let is_out =
                matches!(self.evaluator.setbacks.get(hotkey), Some(Setback::Ended(ending, _)) if ending.drops());
            let is_judged =
                self.ledger.retired.contains(hotkey) || self.ledger.king.is_some_and(|king| king.hotkey == *hotkey);
            let has_result = self.session.as_ref().is_some_and(|session| session.result(hotkey).is_some());
            chain.uid(hotkey).is_some() && !(is_out || is_judged || has_result || self.is_done_with(hotkey))
        };
        let others = self
            .ledger
            .reserved
            .values()
            .filter(|miner| self.evaluator.catalogue.is_some() && is_later(&miner.hotkey) && !line.contains(miner));
        let others = self.evaluator.turns.order(others, |_| true);
        let stage = |hotkey: &Hotkey, is_now| match self.evaluator.setbacks.get(hotkey) {
            _ if self.is_attempted(hotkey) => self.stage(chain).0,
            Some(Setback::Ended(..)) if is_now || self.ledger.king.is_some() => "deferred",
            _ if is_now => "waiting",
            _ => "a later window",
        };
        let all = line.iter().map(|miner| (miner, true)).chain(others.iter().map(|miner| (miner, false)));
        all.map(|(miner, is_now)| Waiting {
            hotkey: miner.hotkey,
            block: miner.block,
            model: Some(miner.model()),
            stage: stage(&miner.hotkey, is_now).into(),
        })
        .collect()
    }

    /// Whether a pair can never be counted, since every evaluator has consumed one of the two.
    pub fn is_stalled(&self) -> bool {
        let Some(window) = self.ledger.window.as_ref().filter(|window| window.king.is_none()) else { return false };
        let has_consumed_one = |voter: &Hotkey| {
            window.candidates.iter().any(|(miner, _)| {
                self.ledger.consumed_in(voter, &miner.hotkey).is_some_and(|when| when < window.number)
            })
        };
        !window.candidates.is_empty() && !self.ledger.heard.is_empty() && self.ledger.heard.keys().all(has_consumed_one)
    }

    pub(super) fn open_alarms(&self) -> Vec<Alarm> {
        let activation = self.rules.windows.activation_block;
        let false_start = self.ledger.false_start(&self.rules).map(|block| {
            format!("the log began at block {block}, and the king follows only from a replay from block {activation}; begin a new history")
        });
        let failures = self.evaluator.failures;
        let failing = (failures >= self.rules.schedule.attempts && self.evaluator.catalogue.is_some())
            .then(|| format!("{failures} attempts in a row were deferred by the node's fault, or for want of the king's model; the node's log has the cause"));
        let stall = self
            .is_stalled()
            .then(|| "everything burns, since every evaluator has consumed one of this window's pair".into());
        let named = [
            ("history", false_start),
            ("evaluation", self.obstacle().map(|text| format!("nothing is evaluated: {text}")).or(failing)),
            ("stall", stall),
        ];
        let unsupported = self.evaluator.setbacks.iter().filter_map(|(hotkey, setback)| match setback {
            Setback::Ended(Ending::Unsupported(reason), _) => {
                Some(Alarm::new(format!("deferred/{hotkey}"), format!("the model of {hotkey} cannot be run: {reason}")))
            }
            _ => None,
        });
        named.into_iter().filter_map(|(key, text)| Some(Alarm::new(key, text?))).chain(unsupported).collect()
    }

    pub(super) fn reason_for(&self, event: &Event<Self>, hotkey: &Hotkey) -> Option<String> {
        match event {
            Event::Observed(Observation::Block { changes, .. }) => changes.iter().find_map(|change| match change {
                Change::Committed { hotkey: by, fields }
                    if by == hotkey && (fields.len() != 1 || Commitment::parse(&fields.concat()).is_none()) =>
                {
                    Some("Its commitment is none of Witness's; `regnal submit --rules witness` makes one".into())
                }
                _ => None,
            }),
            Event::Observed(Observation::Reported(Fact::Ran { hotkey: of, clip, outcome, .. })) if of == hotkey => {
                match outcome {
                    Outcome::Answered(_) => None,
                    Outcome::Failed(failure) => Some(format!("Its clip {} scores 0: {}", clip + 1, failure.phrase())),
                    Outcome::Unloadable(failure) => Some(format!(
                        "It does not load, so its clips from {} on score 0: {}",
                        clip + 1,
                        failure.phrase()
                    )),
                }
            }
            Event::Observed(Observation::Reported(Fact::Graded { hotkey: of, video, marks, .. })) if of == hotkey => {
                Some(format!("On video {}, it has {marks}", video + 1))
            }
            Event::Decided(Decision::Ruled(Verdict::Closed(closing))) => {
                let (tally, rules) =
                    (closing.count.tallies.iter().find(|tally| tally.hotkey == *hotkey)?, &self.rules.crown);
                let lead = self
                    .ledger
                    .window
                    .as_ref()?
                    .king
                    .map(|_| format!(", a lead of {:+.4} and needs over {}", tally.lead, rules.margin));
                Some(format!(
                    "By stake, over {} votes, it has a quality of {:.4} and needs over {}{}, and {} of the evaluating stake and needs over {}",
                    tally.voters.len(),
                    tally.quality,
                    rules.floor,
                    lead.unwrap_or_default(),
                    percent(tally.stake as f64 / closing.count.evaluating_stake.max(1) as f64),
                    percent(rules.quorum)
                ))
            }
            _ => None,
        }
    }

    pub(super) fn standing_of(&self, chain: &Chain, hotkey: &Hotkey) -> Vec<String> {
        let (ledger, is_king) = (&self.ledger, self.ledger.king.is_some_and(|king| king.hotkey == *hotkey));
        let consumers = ledger
            .consumed
            .iter()
            .filter_map(|(voter, miners)| Some(format!("{:.8} in window {}", voter.to_string(), miners.get(hotkey)?)));
        let line = self.line(chain);
        let wait =
            line.iter().enumerate().find(|(_, waiting)| waiting.hotkey == *hotkey).map(
                |(ahead, waiting)| match waiting.stage.as_str() {
                    _ if self.is_attempted(hotkey) => format!("It is its turn, and the evaluator is {}", waiting.stage),
                    "a later window" if ledger.king.is_some() => "It waits for the next window".into(),
                    "a later window" => {
                        "It waits for a window in which it is one of a pair that can be evaluated".into()
                    }
                    _ => format!("It waits for its turn, behind {ahead} others"),
                },
            );
        let sentences = [
            is_king.then(|| "It is the king".into()),
            ledger.reserved.get(hotkey).map(|miner| {
                format!(
                    "It is reserved, since block {}, for the model {} of the coldkey {}",
                    miner.block,
                    miner.model(),
                    miner.coldkey
                )
            }),
            consumers.reduce(|all, next| all + ", " + &next).map(|consumers| format!("It is consumed by {consumers}")),
            ledger.retired.contains(hotkey).then(|| "It is retired for good, with the other of its pair".into()),
            match self.evaluator.setbacks.get(hotkey).filter(|_| !is_king) {
                Some(Setback::Ended(ending, _)) => Some(format!("It {}", ending.phrase(&ToString::to_string))),
                _ => None,
            },
            wait,
        ];
        sentences.into_iter().flatten().collect()
    }

    pub(super) fn remark_on(&self, event: &Event<Self>) -> Option<Remark> {
        let king = self.ledger.king.map(|king| king.hotkey);
        let (kind, text, favours) = match event {
            Event::Decided(Decision::Ruled(Verdict::Closed(closing))) => {
                let (count, pick) = (&closing.count, closing.count.pick?);
                let stake = count.tallies.iter().find(|tally| tally.hotkey == pick)?.stake;
                let defeats = self
                    .ledger
                    .consumed
                    .values()
                    .filter(|miners| miners.get(&pick).is_some_and(|window| *window < closing.window))
                    .count();
                (stake <= count.evaluating_stake / 2 || defeats > 0).then_some(())?;
                let share = percent(stake as f64 / count.evaluating_stake.max(1) as f64);
                (
                    "crown",
                    format!(
                        "{pick} is crowned by {share} of the evaluating stake, and {defeats} evaluators had consumed it in earlier windows"
                    ),
                    Some(pick),
                )
            }
            Event::Decided(Decision::Ruled(verdict @ Verdict::Ended { ending, .. })) if ending.drops() => {
                ("refusal", self.sentence(verdict, &ToString::to_string), king)
            }
            Event::Observed(Observation::Reported(Fact::Prepared { banned, .. })) if !banned.is_empty() => {
                ("draw", format!("These videos were drawn, and are banned as unusable: {}", banned.join(", ")), None)
            }
            Event::Observed(Observation::Reported(Fact::Ran {
                hotkey,
                outcome: Outcome::Failed(_) | Outcome::Unloadable(_),
                ..
            })) => {
                let favours = if king == Some(*hotkey) {
                    self.session.as_ref()?.attempt.as_ref().map(|attempt| attempt.challenger.hotkey)
                } else {
                    king
                };
                ("failure", format!("{hotkey}: {}", self.reason_for(event, hotkey)?), favours)
            }
            _ => return None,
        };
        Some(Remark { kind, text, favours })
    }
}

//! Whom this node evaluates next, and how an attempt ends.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    Catalogue, Commitment, Ending, Fact, Failure, Kind, OFFLINE_JUDGE, Outcome, Package, Reservation, Standing, Turns,
    Verdict, Window, Witness,
    session::{Attempt, Session, Task},
};
use crate::{Blocks, Digest, Hotkey, Profile, Seconds, Time, Unfit, chain::Chain, rulebook::require};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evaluator {
    /// With none, the node only follows.
    pub catalogue: Option<Catalogue>,
    pub turns: Arc<Turns>,
    pub banned: Arc<BTreeSet<String>>,
    /// The first to have been downloaded with each set of weights.
    contents: Arc<BTreeMap<Digest, Hotkey>>,
    pub setbacks: Arc<BTreeMap<Hotkey, Setback>>,
    /// A shadow's results never reach the chain, so it must remember them itself.
    rehearsed: Arc<BTreeSet<Hotkey>>,
    /// Attempts that our own faults have ended since the judge last did its work.
    pub failures: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Setback {
    /// With when it may be tried again, if time alone will do.
    Ended(Ending, Option<Time>),
    /// From the window after this one.
    Readmitted(u32),
}

impl Evaluator {
    /// A restart or a change of rules may have enabled what could not be run.
    pub(super) fn try_again(&mut self) {
        let is_unsupported = |setback: &Setback| matches!(setback, Setback::Ended(Ending::Unsupported(_), _));
        if self.setbacks.values().any(is_unsupported) {
            Arc::make_mut(&mut self.setbacks).retain(|_, setback| !is_unsupported(setback));
        }
    }

    pub(super) fn forget_rehearsals(&mut self) {
        self.rehearsed = Arc::default();
    }
}

impl Witness {
    /// Why a node with a catalogue must not evaluate in this window.
    pub(super) fn obstacle(&self) -> Option<String> {
        let ((window, session), catalogue) =
            (self.ledger.window.as_ref().zip(self.session.as_ref())?, self.evaluator.catalogue?);
        let (rules, own) = (&session.rules, self.own());
        let (stake, least) = (self.ledger.stakes.get(&own).copied(), rules.attempts.least_alpha);
        let is_ours =
            |baseline: &_| window.king.and_then(|(king, _)| session.result(&king.hotkey)).as_ref() == Some(baseline);
        Some(if window.era.judge != rules.judge.model {
            format!(
                "the window's policy is not for the judge {}; `judge.model` must be that of the policy",
                rules.judge.model
            )
        } else if catalogue.is_offline != (rules.judge.model == OFFLINE_JUDGE) || catalogue.videos < rules.clips.videos
        {
            "the catalogue does not fit the window's rules; give another with `regnal order open`".into()
        } else if stake.is_none_or(|stake| !rules.attempts.is_enough(stake)) {
            format!("the hotkey needs a validator's permit and {least} alpha, or miners refuse it their weights")
        } else if session.has_failed_control() {
            "the judge gave credit to an answer that fits every clip, so nothing is published in this window".into()
        } else if !self.role.shadow && window.baselines.get(&own).is_some_and(|baseline| !is_ours(baseline)) {
            "the hotkey has a baseline on chain that this log did not make, so nothing more is published in this window"
                .into()
        } else {
            return None;
        })
    }

    /// The window, if the node evaluates in it.
    pub(super) fn evaluation(&self) -> Option<(&Window, &Session, Catalogue)> {
        Some((self.ledger.window.as_deref()?, self.session.as_deref()?, self.evaluator.catalogue?))
    }

    pub(super) fn is_done_with(&self, hotkey: &Hotkey) -> bool {
        self.ledger.consumed_in(&self.own(), hotkey).is_some() || self.evaluator.rehearsed.contains(hotkey)
    }

    fn is_in_queue(&self, chain: &Chain, window: &Window, hotkey: &Hotkey) -> bool {
        let is_out = match self.evaluator.setbacks.get(hotkey) {
            Some(Setback::Ended(_, retry)) => retry.is_none(),
            Some(Setback::Readmitted(after)) => window.number <= *after,
            None => false,
        };
        chain.uid(hotkey).is_some() && !is_out && !self.is_done_with(hotkey)
    }

    /// The candidates on whom this evaluator owes work.
    pub(super) fn waiting(&self, chain: &Chain) -> Vec<&Reservation> {
        let Some((window, session, _)) = self.evaluation() else { return Vec::new() };
        let candidates = || window.candidates.iter().map(|(candidate, _)| candidate);
        // Half of a pair is no vote.
        if window.king.is_none() && !candidates().all(|candidate| self.is_in_queue(chain, window, &candidate.hotkey)) {
            return Vec::new();
        }
        let count = std::cell::LazyCell::new(|| self.ledger.count(chain, &self.rules.crown));
        let is_unfinished = |hotkey: &Hotkey| match session.result(hotkey).map(|result| result.kind()) {
            Some(Kind::Bound) => {
                count.tallies.iter().any(|tally| tally.hotkey == *hotkey && tally.standing == Standing::Inconclusive)
            }
            result => result.is_none(),
        };
        candidates()
            .filter(|candidate| self.is_in_queue(chain, window, &candidate.hotkey) && is_unfinished(&candidate.hotkey))
            .collect()
    }

    pub(super) fn retry_at(&self, hotkey: &Hotkey) -> Option<Time> {
        if let Setback::Ended(_, retry) = self.evaluator.setbacks.get(hotkey)? { *retry } else { None }
    }

    pub(super) fn may_attempt(&self, chain: &Chain) -> bool {
        chain.is_caught_up() && !chain.is_paused() && self.evaluator.catalogue.is_some() && self.obstacle().is_none()
    }

    pub(super) fn tasks(&self) -> Vec<Task> {
        self.evaluation().map(|(window, session, catalogue)| session.tasks(window, catalogue)).unwrap_or_default()
    }

    pub(super) fn due_ending(&self, chain: &Chain) -> Option<Verdict> {
        let attempt = self.session.as_ref()?.attempt.as_ref()?;
        let deadline = self.evaluation().and_then(|(window, session, catalogue)| session.deadline(window, catalogue));
        let endings = [
            (attempt.epoch != chain.epoch(), Ending::NewEpoch),
            (!self.may_attempt(chain) || chain.uid(&attempt.challenger.hotkey).is_none(), Ending::Barred),
            (deadline.is_some_and(|deadline| deadline <= chain.time()), Ending::OutOfTime),
        ];
        let ending =
            attempt.ending.clone().or(endings.into_iter().find_map(|(holds, ending)| holds.then_some(ending)))?;
        Some(Verdict::Ended { hotkey: attempt.challenger.hotkey, ending })
    }

    pub(super) fn due_resubmission(&self, chain: &Chain) -> Option<Verdict> {
        self.ledger.commitments(chain).find_map(|(hotkey, commitment)| {
            let (Commitment::Submission(submission), reserved) = (commitment, self.ledger.reserved.get(hotkey)?) else {
                return None;
            };
            let was_dropped =
                matches!(self.evaluator.setbacks.get(hotkey), Some(Setback::Ended(ending, _)) if ending.drops());
            Some(if was_dropped && reserved.submission == *submission {
                Verdict::Readmitted(*hotkey)
            } else {
                Verdict::Ignored(*hotkey)
            })
        })
    }

    pub(super) fn due_work(&self, chain: &Chain) -> Option<Verdict> {
        let (window, session, _) = self.evaluation()?;
        if session.attempt.is_some() {
            return session.due_result(window, self.own()).map(|(miner, record)| Verdict::Scored { miner, record });
        }
        let is_ready = |hotkey: &Hotkey| self.retry_at(hotkey).is_none_or(|time| time <= chain.time());
        let waiting = self.may_attempt(chain).then(|| self.waiting(chain))?;
        Some(Verdict::Attempted(self.evaluator.turns.order(waiting, is_ready).first()?.hotkey))
    }

    pub(super) fn session_mut(&mut self) -> Option<&mut Session> {
        self.session.as_mut().map(Arc::make_mut)
    }

    pub(super) fn end_attempt(&mut self, ending: Ending) {
        if self.session.as_ref().is_some_and(|session| session.attempt.is_some()) {
            self.session_mut()
                .into_iter()
                .flat_map(|session| &mut session.attempt)
                .for_each(|attempt| _ = attempt.ending.get_or_insert(ending.clone()));
        }
    }

    pub(super) fn apply_to_evaluator(&mut self, chain: &Chain, verdict: &Verdict) {
        let (evaluator, rules) = (&mut self.evaluator, &self.rules);
        match *verdict {
            Verdict::Opened(ref opening) => {
                self.session = Some(Session::new(opening.window, rules.clone()).into());
                if opening.is_reset {
                    (evaluator.setbacks, evaluator.rehearsed) = Default::default();
                }
            }
            Verdict::Closed(_) => {
                let sittings = self.session.iter().filter(|_| self.role.shadow).flat_map(|session| &session.sittings);
                let finished: Vec<_> = sittings
                    .filter(|(_, sitting)| sitting.result.is_some_and(|result| result.kind() != Kind::Baseline))
                    .collect();
                finished
                    .into_iter()
                    .for_each(|(hotkey, _)| _ = Arc::make_mut(&mut evaluator.rehearsed).insert(*hotkey));
                self.session = None;
            }
            Verdict::Reserved(reservation) => Arc::make_mut(&mut evaluator.turns).meet(reservation.coldkey),
            Verdict::Readmitted(hotkey) => {
                let window = self.session.as_ref().map_or(0, |session| session.window);
                Arc::make_mut(&mut evaluator.setbacks).insert(hotkey, Setback::Readmitted(window));
            }
            Verdict::Attempted(hotkey) => {
                let Some(&challenger) = self.ledger.reserved.get(&hotkey) else { return };
                Arc::make_mut(&mut evaluator.turns).send_to_back(challenger.coldkey);
                Arc::make_mut(&mut evaluator.setbacks).remove(&hotkey);
                let attempt = Attempt {
                    challenger,
                    epoch: chain.epoch(),
                    since: chain.time(),
                    moved_at: chain.block(),
                    fetched: BTreeSet::new(),
                    ending: None,
                };
                self.session_mut().into_iter().for_each(|session| session.attempt = Some(attempt.clone()));
            }
            Verdict::Ended { hotkey, ref ending } => {
                let is_failure = matches!(ending, Ending::OurFault | Ending::KingUnobtainable(_));
                let rest = match ending {
                    _ if is_failure => Some(rules.schedule.retry_after),
                    Ending::NoZstd => Some(rules.attempts.probe_every),
                    Ending::Restart | Ending::NewEpoch | Ending::OutOfTime | Ending::Barred => Some(Blocks(0)),
                    _ => None,
                };
                evaluator.failures = evaluator.failures.saturating_add(is_failure.into());
                let retry = rest.map(|blocks| chain.time() + Seconds::from(blocks));
                Arc::make_mut(&mut evaluator.setbacks).insert(hotkey, Setback::Ended(ending.clone(), retry));
                self.session_mut().into_iter().for_each(|session| session.attempt = None);
            }
            Verdict::Scored { miner, record } => {
                let is_live = !self.role.shadow;
                let Some(session) = self.session_mut() else { return };
                session.sittings.entry(miner).or_default().result = Some(record);
                session.outbox.extend(is_live.then_some(record));
                session.attempt.take_if(|attempt| attempt.challenger.hotkey == miner);
            }
            Verdict::Voted { .. } | Verdict::Ignored(_) => {}
        }
    }

    pub(super) fn check_fact(&self, fact: &Fact) -> Result<(), Unfit> {
        let session = self.session.as_ref().filter(|_| self.tasks().iter().any(|task| task.is_answered_by(fact)));
        let session = session.ok_or(Unfit("no attempt awaits that result".into()))?;
        match fact {
            Fact::Fetched { .. } => {}
            Fact::Prepared { control, .. } => {
                require!((0.0..=1.0).contains(control), "no judge could give the control that quality");
            }
            Fact::Graded { marks, .. } => {
                require!(marks.is_possible(), "no answers could earn {marks}");
            }
            Fact::Ran { profile, outcome, .. } => {
                let conditions = |profile: &Profile| profile.to_string();
                let first = session.profile.as_ref().unwrap_or(profile);
                require!(
                    conditions(first) == conditions(profile),
                    "this window's runs are in {first}, and the device has changed"
                );
                if let Outcome::Failed(failure) | Outcome::Unloadable(failure) = outcome
                    && !matches!(failure, Failure::Broken(_))
                {
                    session.rules.reference.check(&profile.hardware)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn see_fact(&mut self, chain: &Chain, fact: &Fact) {
        match fact {
            Fact::Fetched { hotkey, package } => self.see_package(*hotkey, package),
            Fact::Prepared { banned, .. } => Arc::make_mut(&mut self.evaluator.banned).extend(banned.iter().cloned()),
            Fact::Graded { .. } => self.evaluator.failures = 0,
            Fact::Ran { .. } => {}
        }
        self.session_mut().into_iter().for_each(|session| session.observe(chain, fact));
    }

    fn see_package(&mut self, hotkey: Hotkey, package: &Package) {
        let is_king = self.ledger.king.is_some_and(|king| king.hotkey == hotkey);
        let ending = match package.clone() {
            Package::Sound(content) => {
                let first = *Arc::make_mut(&mut self.evaluator.contents).entry(content).or_insert(hotkey);
                (first != hotkey && !is_king).then_some(Ending::Duplicate(first))
            }
            Package::Unreachable(reason) | Package::Broken(reason) | Package::Unsupported(reason) if is_king => {
                Some(Ending::KingUnobtainable(reason))
            }
            Package::NoZstd if is_king => Some(Ending::KingUnobtainable("its server sends no valid zstd".into())),
            Package::Unreachable(reason) => Some(Ending::Unreachable(reason)),
            Package::Broken(reason) => Some(Ending::Broken(reason)),
            Package::Unsupported(reason) => Some(Ending::Unsupported(reason)),
            Package::NoZstd => Some(Ending::NoZstd),
        };
        match (ending, self.session_mut()) {
            (None, Some(session)) => {
                session.has_challenger = true;
                session.attempt.iter_mut().for_each(|attempt| _ = attempt.fetched.insert(hotkey));
            }
            (ending, _) => ending.into_iter().for_each(|ending| self.end_attempt(ending)),
        }
    }
}

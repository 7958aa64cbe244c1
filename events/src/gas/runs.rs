//! Exams and full runs: which results count, whose fault a failure is, and what follows.

use super::{
    Gas, Group, Measurement, Outcome, Refusal, RunId, RunKind, Submission, Tally, Verdict, Window,
    entry::{Entry, RunResult, Stage},
};
use crate::{Profile, Unfit, chain::Chain, rulebook::require};

impl Gas {
    /// The run that an entry waits for.
    pub(super) fn run_of(&self, submission: &Submission, entry: &Entry) -> Option<RunId> {
        let kind = match entry.stage {
            Stage::Examining => RunKind::Exam,
            Stage::Running => RunKind::Full,
            _ => return None,
        };
        let window = self.window(entry.lane()?)?;
        Some(RunId { kind, lane: window.lane, version: window.version, submission: *submission })
    }

    /// Refuses results that nobody asked for, and those that would charge a miner for our fault.
    pub(super) fn check_run(&self, run: &RunId, profile: &Profile, outcome: &Outcome) -> Result<(), Unfit> {
        let throne = self.thrones.get(&run.lane);
        let awaited = match run.kind {
            RunKind::Defence => throne.and_then(|throne| throne.defence_run()),
            _ => self.entries.get(&run.submission).and_then(|entry| self.run_of(&run.submission, entry)),
        };
        let Some(window) = self.window(run.lane).filter(|_| awaited == Some(*run)) else {
            return Err(Unfit(format!("the run {run} is not awaited")));
        };
        let hardware = &profile.hardware;
        if let Some(kind) = throne.and_then(|throne| throne.device) {
            require!(
                kind == hardware.kind,
                "this version's scores were made on {kind}, and all must be made alike; use that device or open a new version"
            );
        }
        match outcome {
            Outcome::Measured { measurement, evidence } => {
                require!(
                    evidence.len() == window.parts_in(run.kind),
                    "the run does not commit to its outputs on each part"
                );
                self.check_measurement(run.kind, window, measurement)
            }
            Outcome::Broken(_) => Ok(()),
            Outcome::OutOfTime | Outcome::OutOfMemory => self.rules.reference.check(hardware),
        }
    }

    fn check_measurement(&self, kind: RunKind, window: &Window, measurement: &Measurement) -> Result<(), Unfit> {
        let outcomes = measurement
            .tallies
            .iter()
            .map(|tally| tally.scored() + u64::from(tally.skipped) + u64::from(tally.unreached));
        let selected = window.datasets.iter().map(|dataset| u64::from(dataset.samples(kind)));
        require!(outcomes.eq(selected), "the run does not give one outcome for each selected sample");
        require!(
            measurement.tallies.iter().all(|tally| tally.is_possible(window.classes)),
            "no outputs could give these tallies"
        );

        let on_station =
            window.datasets.iter().zip(&measurement.tallies).filter(|(dataset, _)| dataset.group == Group::Gasstation);
        let counts = || measurement.fooling.values();
        require!(
            counts().all(|count| count.fooled <= count.predictions)
                && counts().map(|count| u64::from(count.predictions)).sum::<u64>()
                    <= on_station.map(|(_, tally)| tally.scored()).sum(),
            "no outputs could give these counts for the generators"
        );

        let (samples, skipped) = (window.samples(kind), measurement.total(|tally| tally.skipped.into()));
        require!(
            skipped < samples && skipped as f64 <= self.rules.limits.skipped_share * samples as f64,
            "{skipped} of {samples} samples cannot be decoded; mend the datasets and open a new version"
        );
        let is_lost = kind == RunKind::Exam && !self.rules.exam.passes(measurement.wrong(window), samples);
        require!(
            is_lost || measurement.total(|tally| tally.unreached.into()) == 0,
            "the run ended before its result was certain"
        );
        Ok(())
    }

    pub(super) fn observe_run(&mut self, chain: &Chain, run: &RunId, profile: &Profile, outcome: &Outcome) {
        let Some(throne) = self.thrones.get_mut(&run.lane) else { return };
        let Some(window) = &throne.window else { return };
        let result = match outcome {
            Outcome::Measured { measurement, .. } if run.kind == RunKind::Exam => RunResult::Answered {
                wrong: measurement.wrong(window),
                answered: measurement.total(Tally::scored),
                finished: measurement.total(|tally| tally.unreached.into()) == 0,
            },
            Outcome::Measured { measurement, .. } => {
                self.generators.count_fooling(chain, &measurement.fooling);
                throne.device = Some(profile.hardware.kind);
                throne.skipped.get_or_insert(measurement.total(|tally| tally.skipped.into()));
                RunResult::Scored { version: run.version, score: throne.score(window, measurement) }
            }
            Outcome::Broken(reason) => RunResult::Failed(reason.clone()),
            Outcome::OutOfTime => RunResult::Failed("it ran past the time limit".into()),
            Outcome::OutOfMemory => RunResult::Failed("it ran out of memory on a single sample".into()),
        };
        match (run.kind, &mut throne.defence) {
            (RunKind::Defence, Some(defence)) => defence.result = Some(result),
            (RunKind::Defence, None) => {}
            (kind, _) => self.entries.advance(chain, &run.submission, Stage::Ran(kind, result)),
        }
    }

    pub(super) fn after_run(&self, chain: &Chain, submission: &Submission, entry: &Entry) -> Option<Verdict> {
        let submission = *submission;
        Some(match entry.stage {
            Stage::Ran(_, RunResult::Answered { wrong, answered, finished }) => {
                if self.is_used(chain, &submission, entry) {
                    Verdict::Refused { submission, refusal: Refusal::HotkeyUsed }
                } else if finished && self.rules.exam.passes(wrong, answered) {
                    Verdict::Confirmed { submission, wrong, answered }
                } else {
                    Verdict::ExamFailed { submission, wrong, answered }
                }
            }
            Stage::Ran(_, RunResult::Scored { version, score }) => Verdict::Scored { submission, version, score },
            Stage::Ran(kind, RunResult::Failed(ref reason)) => {
                Verdict::RunFailed { submission, kind, reason: reason.clone() }
            }
            Stage::Scored { version, .. } | Stage::Held { version, .. }
                if version != self.window(entry.lane()?)?.version =>
            {
                Verdict::Requeued(submission)
            }
            _ => return None,
        })
    }
}

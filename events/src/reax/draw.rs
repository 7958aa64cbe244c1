//! A draw under way: its items, and a seat for each model that must answer them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{
    Abandonment, EntryId, Fact, Hashes, Measurement, Outcome, Plan, Pool, Reax, Revision, Running, Scoring, Stock,
    evaluation::measurement::Duel, jobs::Task,
};
use crate::{Block, Digest, Profile, Unfit, chain::Chain, jobs::JobKey, rulebook::require};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Draw {
    pub number: u32,
    pub is_playoff: bool,
    /// Those who are still to be judged.
    pub challengers: Vec<EntryId>,
    pub champions: Vec<EntryId>,
    pub seats: Vec<Seat>,
    pub pool: Pool,
    /// These three are the rules as they were when it was called.
    pub(super) plan: Plan,
    pub scoring: Scoring,
    pub running: Running,
    /// The earlier draws with which it may share no item.
    pub(super) avoided: BTreeSet<(u32, Digest)>,
    /// The hash of its items, and their number of questions.
    pub sheet: Option<(Digest, u64)>,
    /// That of its first run, which all the others must share.
    pub profile: Option<Profile>,
    pub(super) measurement: Option<Measurement>,
    pub(super) troubles: u32,
    pub(super) doom: Option<Abandonment>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    pub model: Revision,
    pub hashes: Hashes,
    /// The challenger or champion that answers for it. A base or a parent has none.
    pub entry: Option<EntryId>,
    pub(super) has_retry: bool,
    pub(super) failures: usize,
    pub(super) denials: usize,
    pub(super) troubles: u32,
    /// Since when the model is known to be on disk.
    pub(super) stocked_at: Option<Block>,
    pub(super) sitting: Option<Sitting>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Sitting {
    Answered(Digest),
    Failed,
    Denied,
    Changed,
    /// It could not be run, by our fault.
    Excused,
}

impl Seat {
    pub fn answers(&self) -> Option<Digest> {
        if let Some(Sitting::Answered(answers)) = self.sitting { Some(answers) } else { None }
    }
}

impl Draw {
    /// A model that several need sits once.
    pub(super) fn seat(&mut self, model: &Revision, hashes: Hashes, entry: Option<EntryId>, has_retry: bool) {
        match self.seats.iter_mut().find(|seat| seat.model == *model) {
            Some(seat) => (seat.entry, seat.has_retry) = (seat.entry.or(entry), seat.has_retry || has_retry),
            None => {
                let (failures, denials, troubles, stocked_at, sitting) = Default::default();
                self.seats.push(Seat {
                    model: model.clone(),
                    hashes,
                    entry,
                    has_retry,
                    failures,
                    denials,
                    troubles,
                    stocked_at,
                    sitting,
                });
            }
        }
    }

    pub(super) fn sitting(&self, model: &Revision) -> Option<Sitting> {
        self.seats.iter().find(|seat| seat.model == *model)?.sitting
    }

    pub(super) fn has_sat(&self) -> bool {
        self.seats.iter().all(|seat| seat.sitting.is_some())
    }

    /// The seats of its measurement, in order.
    pub fn answered(&self) -> impl Iterator<Item = &Seat> + Clone {
        self.seats.iter().filter(|seat| seat.answers().is_some())
    }

    pub(super) fn place_of(&self, model: &Revision) -> Option<usize> {
        self.answered().position(|seat| seat.model == *model)
    }

    pub(super) fn duel(&self, own: &Revision, other: &Revision) -> Option<Duel<'_>> {
        self.measurement.as_ref()?.duel(self.place_of(own)?, self.place_of(other)?)
    }

    pub(super) fn score(&self, model: &Revision) -> Option<f64> {
        Some(self.measurement.as_ref()?.scores.get(self.place_of(model)?)?.total)
    }

    /// The next few seats. Only their models must be on disk at once.
    pub(super) fn seats_in_turn(&self) -> impl Iterator<Item = (usize, &Seat)> {
        let waiting = self.seats.iter().enumerate().filter(|(_, seat)| self.sheet.is_some() && seat.sitting.is_none());
        waiting.take(self.plan.sizes.models_ahead)
    }

    /// What it waits for.
    pub(super) fn tasks(&self) -> Vec<Task> {
        match self.sheet {
            _ if self.doom.is_some() || self.measurement.is_some() => Vec::new(),
            None => vec![Task::Pick],
            Some(_) if self.has_sat() => vec![Task::Measure],
            Some(_) => {
                let task = |(index, seat): (usize, &Seat)| {
                    if seat.stocked_at.is_some() { Task::Run(index) } else { Task::Stock(index) }
                };
                self.seats_in_turn().map(task).collect()
            }
        }
    }

    /// A job that keeps failing gives up its seat, or the whole draw, so that the queue moves on.
    pub(super) fn excuse(&mut self, key: &JobKey, attempts: u32) {
        match self.tasks().into_iter().find(|task| self.key(*task) == key.0) {
            Some(Task::Pick | Task::Measure) => {
                self.troubles = self.troubles.saturating_add(1);
                self.doom = (self.troubles >= attempts).then_some(Abandonment::OurFault);
            }
            Some(Task::Stock(seat) | Task::Run(seat)) => {
                let Some(seat) = self.seats.get_mut(seat) else { return };
                // Its files may be what is wrong, so they are checked again.
                (seat.troubles, seat.stocked_at) = (seat.troubles.saturating_add(1), None);
                seat.sitting = (seat.troubles >= attempts).then_some(Sitting::Excused);
            }
            None => {}
        }
    }
}

impl Reax {
    pub(super) fn check_for_draw(&self, number: u32, task: Task, fact: &Fact) -> Result<(), Unfit> {
        let Some(draw) = self.draw.as_ref().filter(|draw| draw.number == number && draw.tasks().contains(&task)) else {
            return Err(Unfit(format!("draw {number} does not await that")));
        };
        match fact {
            Fact::Ran { profile, outcome, .. } => {
                let conditions =
                    |profile: &Profile| (profile.hardware.kind, profile.precision.clone(), profile.engine_revision);
                if let Some(first) = &draw.profile {
                    require!(
                        conditions(first) == conditions(profile),
                        "this draw's models ran in {first}, and all must run alike"
                    );
                }
                if *outcome == Outcome::OutOfMemory {
                    self.rules.reference.check(&profile.hardware)?;
                }
            }
            Fact::Measured { measurement, .. } => {
                require!(measurement.is_possible(draw.answered().count()), "no answers could give that measurement");
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn see_for_draw(&mut self, chain: &Chain, fact: &Fact) {
        let Some(draw) = &mut self.draw else { return };
        let supply = self.supply.as_mut().filter(|supply| supply.pool == draw.pool);
        match fact {
            &Fact::Drawn { sheet, questions, draws_left, .. } => {
                (draw.sheet, draw.troubles) = (Some((sheet, questions)), 0);
                supply.into_iter().for_each(|supply| supply.draws_left = draws_left);
            }
            Fact::Exhausted { .. } => {
                draw.doom = Some(Abandonment::PoolExhausted);
                supply.into_iter().for_each(|supply| supply.is_spent = true);
            }
            &Fact::Stocked { seat, stock, .. } => {
                let Some(seat) = draw.seats.get_mut(seat) else { return };
                match stock {
                    Stock::Held | Stock::Downloaded => seat.stocked_at = Some(chain.block()),
                    Stock::Denied => {
                        seat.denials = seat.denials.saturating_add(1);
                        seat.sitting = (seat.denials > usize::from(seat.has_retry)).then_some(Sitting::Denied);
                    }
                    Stock::Changed => seat.sitting = Some(Sitting::Changed),
                }
            }
            Fact::Ran { seat, profile, outcome, .. } => {
                let Some(seat) = draw.seats.get_mut(*seat) else { return };
                if let Outcome::Answered(answers) = outcome {
                    seat.sitting = Some(Sitting::Answered(*answers));
                    draw.profile.get_or_insert_with(|| profile.clone());
                } else {
                    seat.failures = seat.failures.saturating_add(1);
                    seat.sitting = (seat.failures > usize::from(seat.has_retry)).then_some(Sitting::Failed);
                }
            }
            Fact::Measured { measurement, .. } => draw.measurement = Some(measurement.clone()),
            Fact::Looked { .. }
            | Fact::Inspected { .. }
            | Fact::Approvals(_)
            | Fact::Engine(_)
            | Fact::Inference(_) => {}
        }
    }
}

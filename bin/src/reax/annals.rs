//! The measured draws of a REAX log, gathered in one pass.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Result, ensure};
use regnal_events::{
    Block, Event, Profile, Rulebook, State,
    reax::{Area, Draw, EntryId, Fact, Measurement, Part, Reax, Revision},
};
use regnal_storage::{History, replay::rulebook_of};
use serde::Serialize;

use crate::research::moment::AtArg;

#[derive(Default)]
pub struct Annals {
    pub draws: Vec<Measured>,
    /// The event of each seat's run, in the draw that is under way.
    events: BTreeMap<usize, u64>,
}

pub struct Measured {
    pub block: Block,
    pub draw: Draw,
    /// In the order of the measurement.
    pub sitters: Vec<Sitter>,
    pub measurement: Measurement,
}

pub struct Sitter {
    pub event: u64,
    pub entry: Option<EntryId>,
    /// Until it is revealed, a private entry has no name.
    pub model: String,
    pub role: &'static str,
}

/// Where a model gains and loses on one draw.
#[derive(Serialize)]
pub struct Feedback {
    pub draw: u32,
    pub block: Block,
    pub model: String,
    pub score: f64,
    pub competence: f64,
    /// The best other model of the draw.
    pub rival: Option<String>,
    pub gain: Option<f64>,
    pub se: Option<f64>,
    /// Those with the most to gain first.
    pub areas: Vec<AreaFeedback>,
}

#[derive(Serialize)]
pub struct AreaFeedback {
    pub area: String,
    /// From 0 to 100, like the rival's.
    pub score: f64,
    pub rival: Option<f64>,
    /// What S would gain if the area scored 100.
    pub points_lost: f64,
}

/// Shows each event of a log of REAX, with the state before it.
pub fn walk(log: &Path, at: &AtArg, see: impl FnMut(u64, &State<Reax>, &Event<Reax>)) -> Result<State<Reax>> {
    let history: History = crate::places::open_log(log)?;
    ensure!(rulebook_of(history.source())? == Reax::NAME, "this log does not follow the rules of REAX");
    at.walk::<Reax>(history.source(), see)
}

pub fn short(model: &Revision) -> String {
    format!("{}@{:.8}", model.repo, model.commit)
}

impl Annals {
    /// Gives a draw when it is measured.
    pub fn see(&mut self, index: u64, state: &State<Reax>, event: &Event<Reax>) -> Option<&Measured> {
        let (draw, reax) = (state.rulebook().draw()?, state.rulebook());
        match event.fact()? {
            Fact::Ran { seat, .. } => self.events.insert(*seat, index).and(None),
            Fact::Measured { measurement, .. } if measurement.is_possible(draw.answered().count()) => {
                let answered = draw.seats.iter().enumerate().filter(|(_, seat)| seat.answers().is_some());
                let sitters = answered.map(|(place, seat)| Sitter {
                    event: self.events.get(&place).copied().unwrap_or(index),
                    entry: seat.entry,
                    model: reax
                        .private_entry(&seat.model)
                        .map_or_else(|| short(&seat.model), |id| format!("the private entry of uid {}", id.uid)),
                    role: match seat.entry {
                        Some(_) if draw.is_playoff => "playoff",
                        Some(id) if draw.champions.contains(&id) => "champion",
                        Some(_) => "challenger",
                        None => "base or parent",
                    },
                });
                self.draws.push(Measured {
                    block: state.chain().block(),
                    draw: draw.clone(),
                    sitters: sitters.collect(),
                    measurement: measurement.clone(),
                });
                self.draws.last()
            }
            _ => None,
        }
    }
}

impl Measured {
    pub fn profile(&self) -> Option<&Profile> {
        self.draw.profile.as_ref()
    }

    pub fn feedback(&self, place: usize) -> Feedback {
        let (scores, scale, rules) = (&self.measurement.scores, &self.draw.pool.scale, &self.draw.scoring);
        let best = (0..scores.len())
            .filter(|other| *other != place)
            .max_by(|a, b| scores[*a].total.total_cmp(&scores[*b].total));
        let (own, duel) = (&scores[place], best.and_then(|best| self.measurement.duel(place, best)));
        let worth = |part| scale.panel.get(&part).map_or(1.0, |panel| rules.spread / panel.sd);
        let mut areas = Vec::new();
        if let Some(same) = own.parts.get(&Part::SameSkill) {
            let weight = |area: &Area| scale.areas.get(area).copied().unwrap_or(0.0);
            let worth =
                worth(Part::SameSkill) * (1.0 - rules.new_domain_weight) / same.areas.keys().map(weight).sum::<f64>();
            areas.extend(same.areas.iter().map(|(area, &score)| AreaFeedback {
                area: area.to_string(),
                score,
                rival: duel.and_then(|duel| duel.other.parts.get(&Part::SameSkill)?.areas.get(area).copied()),
                points_lost: (100.0 - score) * weight(area) * worth,
            }));
        }
        areas.extend(own.parts.get(&Part::NewDomain).map(|new| AreaFeedback {
            area: "new domains".into(),
            score: new.raw,
            rival: duel.and_then(|duel| Some(duel.other.parts.get(&Part::NewDomain)?.raw)),
            points_lost: (100.0 - new.raw) * rules.new_domain_weight * worth(Part::NewDomain),
        }));
        areas.sort_by(|a, b| b.points_lost.total_cmp(&a.points_lost));
        Feedback {
            draw: self.draw.number,
            block: self.block,
            model: self.sitters[place].model.clone(),
            score: own.total,
            competence: own.competence,
            rival: best.map(|best| self.sitters[best].model.clone()),
            gain: duel.map(|duel| duel.gain()),
            se: duel.map(|duel| duel.pair.se),
            areas,
        }
    }
}

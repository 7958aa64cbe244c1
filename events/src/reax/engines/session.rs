//! From a session's readings to its score. The runner asks after each reading whether to go on.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Model, Rules};
use crate::reax::distance::{Comparison, median};

/// One declared model's part of a session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Leg {
    pub model: String,
    pub readings: Vec<Reading>,
}

/// In the order in which they are taken. Throughputs are items a second, and latencies median seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reading {
    /// The reference alone, compared with itself on the public items.
    Solo {
        throughput: f64,
        latency: f64,
        comparison: Comparison,
    },
    Run {
        candidate: f64,
        reference: f64,
        comparison: Comparison,
    },
    Cache(Comparison),
    /// The candidate, compared with its own earlier answers.
    Repeat(Comparison),
    Latency {
        candidate: f64,
        reference: f64,
        comparison: Comparison,
    },
    /// The most that the candidate added, in MiB.
    Memory(u64),
    /// The candidate did not start, left an item unanswered or ran out of time.
    Failed(String),
    /// Something happened that may be our fault.
    Upset(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    /// With each declared model's ratio.
    Valid {
        score: f64,
        ratios: Vec<(String, f64)>,
    },
    Invalid {
        model: String,
        flaw: Flaw,
    },
    Inconclusive(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Flaw {
    Failed(String),
    Gate { trial: Ordeal, gate: Gate, found: f64, limit: f64 },
    Latency { ratio: f64 },
    Memory { mib: u64 },
    Floor { ratio: f64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ordeal {
    Run,
    Cache,
    Repeat,
    Latency,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Gate {
    Item,
    Mean,
    Top,
}

impl Reading {
    pub fn comparison(&self) -> Option<Comparison> {
        match *self {
            Self::Solo { comparison, .. }
            | Self::Run { comparison, .. }
            | Self::Latency { comparison, .. }
            | Self::Cache(comparison)
            | Self::Repeat(comparison) => Some(comparison),
            _ => None,
        }
    }

    pub(super) fn is_possible(&self) -> bool {
        let amounts = match *self {
            Self::Solo { throughput, latency, .. } => [throughput, latency],
            Self::Run { candidate, reference, .. } | Self::Latency { candidate, reference, .. } => {
                [candidate, reference]
            }
            _ => [1.0; 2],
        };
        amounts.iter().all(|amount| (1e-9..1e9).contains(amount)) && self.comparison().is_none_or(|it| it.is_possible())
    }
}

impl Model {
    /// The first gate that the answers fail.
    pub fn gates(&self, trial: Ordeal, comparison: Comparison) -> Result<(), Flaw> {
        let Comparison { mean, largest, agreement } = comparison.at(self.temperature);
        let most = if trial == Ordeal::Repeat { self.repeat_distance } else { self.item_distance };
        let gates = [
            (Gate::Item, largest, most, largest > most),
            (Gate::Mean, mean, self.mean_distance, trial != Ordeal::Repeat && mean > self.mean_distance),
            (Gate::Top, agreement, self.agreement, trial == Ordeal::Run && agreement < self.agreement),
        ];
        let failed = gates.into_iter().find(|(.., fails)| *fails);
        failed.map_or(Ok(()), |(gate, found, limit, _)| Err(Flaw::Gate { trial, gate, found, limit }))
    }
}

impl Rules {
    /// The model's ratio, `None` while more readings are needed, or how the session ends.
    pub fn ratio(&self, model: &Model, readings: &[Reading]) -> Result<Option<f64>, Outcome> {
        let (rules, invalid) = (&self.session, |flaw| Outcome::Invalid { model: model.name.clone(), flaw });
        let unclear = |reason: &str| Err(Outcome::Inconclusive(format!("on {}, {reason}", model.name)));
        let (mut solo, mut ratios) = ((0.0, 0.0), Vec::new());
        for (index, reading) in readings.iter().enumerate() {
            let gates = |trial, comparison| model.gates(trial, comparison).map_err(invalid);
            match (reading, index.checked_sub(rules.runs.saturating_add(1))) {
                (Reading::Failed(reason), _) => return Err(invalid(Flaw::Failed(reason.clone()))),
                (Reading::Upset(reason), _) => return unclear(reason),
                (&Reading::Solo { throughput, latency, comparison }, _) if index == 0 => {
                    solo = (throughput, latency);
                    if gates(Ordeal::Repeat, comparison).is_err() {
                        return unclear("the reference does not agree with itself");
                    }
                }
                (&Reading::Run { candidate, reference, comparison }, None) if index > 0 => {
                    gates(Ordeal::Run, comparison)?;
                    if reference < solo.0 * (1.0 - rules.reference_slack) {
                        return unclear("the reference ran slower than it had alone");
                    }
                    ratios.push(candidate / reference.max(solo.0));
                }
                (&Reading::Cache(comparison), Some(0)) => gates(Ordeal::Cache, comparison)?,
                (&Reading::Repeat(comparison), Some(1)) => gates(Ordeal::Repeat, comparison)?,
                (&Reading::Latency { candidate, reference, comparison }, Some(2)) => {
                    gates(Ordeal::Latency, comparison)?;
                    let ratio = candidate / reference.min(solo.1);
                    (ratio <= rules.latency_ratio).then_some(()).ok_or_else(|| invalid(Flaw::Latency { ratio }))?;
                }
                (&Reading::Memory(mib), Some(3)) if mib > model.memory_mib => {
                    return Err(invalid(Flaw::Memory { mib }));
                }
                (Reading::Memory(_), Some(3)) => {
                    let ratio = median(ratios).unwrap_or_default();
                    return if ratio < self.floor(model) {
                        Err(invalid(Flaw::Floor { ratio }))
                    } else {
                        Ok(Some(ratio))
                    };
                }
                _ => return unclear("the readings are out of order"),
            }
        }
        Ok(None)
    }

    /// A model that is not declared counts as 1.
    pub fn outcome(&self, declared: &[String], legs: &[Leg]) -> Outcome {
        let (mut sum, mut ratios) = (0.0, Vec::new());
        for model in self.models.iter().filter(|model| declared.contains(&model.name)) {
            let leg = legs.iter().find(|leg| leg.model == model.name);
            match self.ratio(model, leg.map(|leg| leg.readings.as_slice()).unwrap_or_default()) {
                Ok(Some(ratio)) => {
                    sum += model.weight * libm::log(ratio);
                    ratios.push((model.name.clone(), ratio));
                }
                Ok(None) => return Outcome::Inconclusive(format!("{} was not measured to the end", model.name)),
                Err(outcome) => return outcome,
            }
        }
        Outcome::Valid { score: libm::exp(sum), ratios }
    }
}

/// As the rest of a sentence about the image.
impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Valid { score, ratios } => {
                let ratios: Vec<_> = ratios.iter().map(|(model, ratio)| format!("{model} {ratio:.3}")).collect();
                write!(f, "runs {score:.3} times as fast as the reference ({})", ratios.join(", "))
            }
            Self::Invalid { model, flaw } => write!(f, "fails on {model}: {flaw}"),
            Self::Inconclusive(reason) => write!(f, "gets no result, at no cost to it: {reason}"),
        }
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(reason) => f.write_str(reason),
            Self::Gate { trial, gate, found, limit } => {
                let when = match trial {
                    Ordeal::Run => "in a timed run",
                    Ordeal::Cache => "in the cache probe",
                    Ordeal::Repeat => "when items are repeated",
                    Ordeal::Latency => "one item at a time",
                };
                let what = match gate {
                    Gate::Item => "largest distance",
                    Gate::Mean => "mean distance",
                    Gate::Top => "agreement on the top option",
                };
                write!(f, "{when}, its {what} is {found:.3}, and the limit is {limit}")
            }
            Self::Latency { ratio } => write!(f, "its median latency is {ratio:.2} times the reference's"),
            Self::Memory { mib } => write!(f, "it adds {mib} MiB, which is over the model's budget"),
            Self::Floor { ratio } => write!(f, "its ratio of {ratio:.3} is below the model's floor"),
        }
    }
}

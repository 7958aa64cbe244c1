//! An answer, with the fields that must follow from its probabilities.

use regnal_events::reax::distance::top;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Decision, Kind, Members};

const SUM_TOLERANCE: f64 = 1e-3;
const DERIVED_TOLERANCE: f64 = 1e-6;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    #[serde(rename = "type")]
    kind: Kind,
    probabilities: Members<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    choice: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    confidence: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    noul: Option<f64>,
    /// The expected level.
    #[serde(skip_serializing_if = "Option::is_none")]
    score: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    legend: Option<Members<Value>>,
}

impl Decision {
    fn keys(&self) -> impl Iterator<Item = &String> {
        self.options.iter().map(|(key, _)| key)
    }

    /// The probabilities in the order of the options, if they are a distribution.
    fn distribution(&self, of: impl Fn(&str) -> Option<f64>) -> Option<Vec<f64>> {
        let all: Vec<_> = self.keys().map(|key| of(key).filter(|p| (0.0..=1.0).contains(p))).collect::<Option<_>>()?;
        ((all.iter().sum::<f64>() - 1.0).abs() <= SUM_TOLERANCE).then_some(all)
    }

    pub fn answer(&self, probabilities: &[f64]) -> Answer {
        let (best, is) = (top(probabilities), |kind| self.kind == kind);
        let legend =
            || self.options.iter().map(|(key, text)| (key.clone(), serde_json::from_str(text).unwrap_or_default()));
        Answer {
            kind: self.kind,
            probabilities: Members(self.keys().cloned().zip(probabilities.iter().copied()).collect()),
            choice: is(Kind::Choice).then(|| self.options[best].0.clone()),
            confidence: (!is(Kind::Noul)).then(|| probabilities[best]),
            noul: is(Kind::Noul).then(|| probabilities[0]),
            score: is(Kind::Score).then(|| (0..).zip(probabilities).map(|(level, p)| f64::from(level) * p).sum()),
            legend: is(Kind::Score).then(|| Members(legend().collect())),
        }
    }

    /// A miner's answer has exactly the fields of its type, and each follows from the probabilities.
    pub fn check(&self, given: &Answer) -> Option<Vec<f64>> {
        let probabilities = self.distribution(|key| given.probabilities.get(key).copied())?;
        let due = self.answer(&probabilities);
        let is_near =
            |a: Option<f64>, b: Option<f64>, within| a.zip(b).map_or(a == b, |(a, b)| (a - b).abs() <= within);
        let chosen =
            |answer: &Answer| answer.choice.as_ref().map(|key| answer.probabilities.get(key).copied().unwrap_or(-1.0));
        let is_confident = match self.kind {
            Kind::Score => given.confidence.is_some_and(|confidence| (0.0..=1.0).contains(&confidence)),
            _ => is_near(given.confidence, due.confidence, DERIVED_TOLERANCE),
        };
        let has_legend = match (&given.legend, &due.legend) {
            (Some(given), Some(due)) => {
                given.0.len() == due.0.len() && due.0.iter().all(|(key, text)| given.get(key) == Some(text))
            }
            (given, due) => given == due,
        };
        let follows = (given.kind, given.probabilities.0.len()) == (self.kind, probabilities.len())
            && is_near(chosen(given), chosen(&due), DERIVED_TOLERANCE)
            && is_near(given.noul, due.noul, DERIVED_TOLERANCE)
            && is_near(given.score, due.score, SUM_TOLERANCE);
        (follows && is_confident && has_legend).then_some(probabilities)
    }

    /// An engine's reply, of which only the probabilities are read.
    pub fn read_engines(&self, reply: &[u8]) -> Option<Vec<f64>> {
        let reply: Value = serde_json::from_slice(reply).ok()?;
        let answer = &reply["answers"][&self.name];
        self.distribution(|key| match self.kind {
            Kind::Noul => answer["noul"].as_f64().map(|p| if key == "true" { p } else { 1.0 - p }),
            _ => answer["probabilities"][key].as_f64(),
        })
    }
}

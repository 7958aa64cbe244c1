//! What the judge and the reviewer are asked, and what is kept of their replies.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    claims::{Claim, key},
    labels::{Label, SHOWN_FPS},
    spans::{Span, Union},
};

const MAX_PROPOSITIONS: usize = 8;
const MAX_CITATIONS: usize = 3;
const MAX_TEXT_CHARS: usize = 400;
/// The offline judge takes a claim for a fact if they share this part of their words.
const LEAST_OVERLAP: f64 = 0.5;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Supported,
    Contradicted,
    Unresolved,
}

/// One part of a claim, as it is judged against one reference.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proposition {
    pub text: String,
    pub status: Status,
    pub fact_ids: Vec<String>,
}

/// An answer's claims, each with the facts that it may cite.
pub struct Hearing<'a>(pub Vec<(&'a Claim, Vec<&'a Claim>)>);

/// Something seen, of which no reference speaks.
#[derive(Clone, Debug)]
pub struct Doubt<'a> {
    pub claim: &'a Claim,
    pub text: String,
}

/// A doubt that the frames bear out.
#[derive(Clone, Debug, PartialEq)]
pub struct Review {
    pub claim_id: String,
    pub text: String,
    pub event: String,
    pub spans: Union,
}

pub enum Question<'a> {
    Judge(&'a Hearing<'a>),
    Review(&'a [Doubt<'a>]),
}

#[derive(Deserialize)]
struct Decision {
    prediction_id: String,
    parts: Vec<Proposition>,
}

#[derive(Deserialize)]
pub struct Sighting {
    pub id: usize,
    pub status: Status,
    pub frames: Vec<i64>,
    pub event: String,
}

fn list<T: serde::de::DeserializeOwned>(reply: &str, name: &str) -> Option<Vec<T>> {
    Vec::deserialize(serde_json::from_str::<Value>(reply).ok()?.get(name)?).ok()
}

pub fn may_cite(claim: &Claim, fact: &Claim) -> bool {
    claim.modality == fact.modality && claim.span().overlap(fact.span().widened()) >= 0.5 * claim.span().length()
}

impl<'a> Hearing<'a> {
    pub fn of(claims: &'a [Claim], reference: &'a [Label]) -> Self {
        let gated = |claim| reference.iter().map(|label| &label.claim).filter(|fact| may_cite(claim, fact)).collect();
        Self(claims.iter().map(|claim| (claim, gated(claim))).collect())
    }

    /// Each claim's propositions. `None` if the reply is not of the form that was asked for.
    pub fn repair(&self, reply: &str) -> Option<Vec<Vec<Proposition>>> {
        let decisions: Vec<Decision> = list(reply, "decisions")?;
        let of_claim = |(claim, facts): &(&Claim, Vec<&Claim>)| {
            let blank = [Proposition { text: String::new(), status: Status::Unresolved, fact_ids: Vec::new() }];
            let decision = decisions.iter().rfind(|decision| decision.prediction_id == claim.id);
            let parts =
                decision.map(|decision| decision.parts.as_slice()).filter(|parts| !parts.is_empty()).unwrap_or(&blank);
            let repaired = |Proposition { text, status, fact_ids }: &Proposition| {
                let mut seen = BTreeSet::new();
                let cited = fact_ids
                    .iter()
                    .filter(|id| *status != Status::Unresolved && facts.iter().any(|fact| fact.id == **id));
                let fact_ids: Vec<_> = cited.filter(|id| seen.insert(*id)).take(MAX_CITATIONS).cloned().collect();
                let text = Some(text.trim()).filter(|text| !text.is_empty()).unwrap_or(&claim.description);
                let status = if fact_ids.is_empty() { Status::Unresolved } else { *status };
                Proposition { text: text.chars().take(MAX_TEXT_CHARS).collect(), status, fact_ids }
            };
            parts.iter().take(MAX_PROPOSITIONS).map(repaired).collect()
        };
        Some(self.0.iter().map(of_claim).collect())
    }

    /// The reply of the offline judge, to whom a claim is one proposition that is never contradicted.
    pub fn by_words(&self) -> String {
        let words = |claim: &Claim| -> BTreeSet<_> {
            key(&format!("{} {}", claim.subject, claim.description)).split(' ').map(String::from).collect()
        };
        let decision = |(claim, facts): &(&Claim, Vec<&Claim>)| {
            let (own, mut best) = (words(claim), None::<([f64; 2], &String)>);
            for fact in facts {
                let other = words(fact);
                let fit =
                    [(&own & &other).len() as f64 / (&own | &other).len() as f64, claim.span().overlap(fact.span())];
                if fit[0] >= LEAST_OVERLAP && best.is_none_or(|(best, _)| fit > best) {
                    best = Some((fit, &fact.id));
                }
            }
            let part = json!({"text": claim.description, "status": Status::Supported, "fact_ids": Vec::from_iter(best.map(|(_, id)| id))});
            json!({"prediction_id": claim.id, "parts": [part]})
        };
        json!({"decisions": self.0.iter().map(decision).collect::<Vec<_>>()}).to_string()
    }
}

impl Doubt<'_> {
    /// `None` unless it is supported, by frames that lie in the claim.
    pub fn review(&self, sighting: &Sighting, duration: f64) -> Option<Review> {
        let (claim, fps) = (self.claim, f64::from(SHOWN_FPS));
        let time = |frame: &i64| *frame as f64 / fps;
        let is_inside = |frame: &i64| {
            (claim.start..=claim.end).contains(&time(frame)) && (*frame as f64) < (fps * duration).floor()
        };
        let frames: BTreeSet<_> = sighting.frames.iter().copied().filter(is_inside).collect();
        let is_sound = !frames.is_empty() && frames.len() == sighting.frames.len() && !sighting.event.trim().is_empty();
        (is_sound && sighting.status == Status::Supported).then(|| Review {
            claim_id: claim.id.clone(),
            text: self.text.clone(),
            event: format!("{}:{}", claim.modality, key(&sighting.event)),
            spans: frames
                .iter()
                .map(|frame| Span(time(frame), time(frame)).padded(0.5 / fps).within(claim.span()))
                .collect(),
        })
    }
}

/// `None` if the reply is not of the form that was asked for.
pub fn reviews(doubts: &[Doubt], reply: &str, duration: f64) -> Option<Vec<Review>> {
    let sightings: Vec<Sighting> = list(reply, "reviews")?;
    let review =
        |(id, doubt): (usize, &Doubt)| doubt.review(sightings.iter().rfind(|sighting| sighting.id == id)?, duration);
    Some(doubts.iter().enumerate().filter_map(review).collect())
}

impl Question<'_> {
    /// A miner's words reach a model only as strings in this.
    pub fn data(&self) -> Value {
        match self {
            Self::Judge(Hearing(claims)) => {
                let said = |claim: &Claim| json!({"id": claim.id, "modality": claim.modality, "subject": claim.subject, "description": claim.description});
                let case = |(claim, facts): &(&Claim, Vec<&Claim>)| json!({"prediction": said(claim), "facts": facts.iter().copied().map(said).collect::<Vec<_>>()});
                json!({"cases": claims.iter().map(case).collect::<Vec<_>>()})
            }
            Self::Review(doubts) => {
                let case = |(id, Doubt { claim, text }): (usize, &Doubt)| json!({"id": id, "start": claim.start, "end": claim.end, "subject": claim.subject, "statement": text});
                json!({"cases": doubts.iter().enumerate().map(case).collect::<Vec<_>>()})
            }
        }
    }

    pub fn accepts(&self, reply: &str) -> bool {
        match self {
            Self::Judge(hearing) => hearing.repair(reply).is_some(),
            Self::Review(doubts) => reviews(doubts, reply, 0.0).is_some(),
        }
    }
}

//! The precision and the recall of one answer.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::{Graph, algo::ford_fulkerson, unionfind::UnionFind};
use serde::Serialize;

use super::{
    claims::{Claim, key},
    hearing::{self, Doubt, Hearing, Proposition, Question, Review, Status},
    labels::{Label, References, Salience},
    spans::{Span, Union},
};
use crate::{Digest, Unfit};

/// Recall's weight for what a viewer would not mention first.
const DETAIL_WEIGHT: f64 = 0.5;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Quality {
    pub quality: f64,
    pub precision: f64,
    pub recall: f64,
    pub recall_per_reference: [f64; 2],
    pub events_per_reference: [usize; 2],
    pub units: usize,
    pub credit: f64,
    pub contradicted: usize,
    pub unresolved: usize,
}

/// A claim, with its propositions against each reference.
pub struct Judged<'a> {
    pub claim: &'a Claim,
    pub passes: [Vec<Proposition>; 2],
}

/// The facts of both references, and which of them are one event.
struct Events<'a> {
    facts: Vec<(usize, &'a Label)>,
    joined: UnionFind<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event<'a> {
    Labelled(usize),
    Reviewed(&'a str),
}

fn supported(parts: &[Proposition]) -> impl Iterator<Item = &Proposition> {
    parts.iter().filter(|part| part.status == Status::Supported)
}

impl Judged<'_> {
    /// The pass that is kinder to it, with its propositions. A contradiction needs both passes.
    fn chosen(&self) -> (usize, Vec<Proposition>) {
        let share = |parts: &[Proposition], status| {
            parts.iter().filter(|part| part.status == status).count() as f64 / parts.len() as f64
        };
        let merit = |parts: &[Proposition]| (share(parts, Status::Supported), -share(parts, Status::Contradicted));
        let [first, second] = &self.passes;
        let (pass, own, other) = if merit(second) > merit(first) { (1, second, first) } else { (0, first, second) };
        let is_agreed = other.iter().any(|part| part.status == Status::Contradicted);
        let kept = |part: &Proposition| match part.status {
            Status::Contradicted if !is_agreed => Proposition { status: Status::Unresolved, ..part.clone() },
            _ => part.clone(),
        };
        (pass, own.iter().map(kept).collect())
    }
}

impl<'a> Events<'a> {
    fn of(references: &'a References, answer: &[Judged]) -> Self {
        let facts: Vec<_> = references
            .iter()
            .enumerate()
            .flat_map(|(pass, labels)| labels.iter().map(move |label| (pass, label)))
            .collect();
        let (mut joined, mut alike) = (UnionFind::new(facts.len()), BTreeMap::<_, Vec<(usize, Span)>>::new());
        for (index, (_, Label { claim, .. })) in facts.iter().enumerate() {
            let earlier = alike.entry((claim.modality, key(&claim.subject), key(&claim.description))).or_default();
            earlier
                .iter()
                .filter(|(_, span)| span.overlap(claim.span()) >= 0.0)
                .for_each(|(other, _)| _ = joined.union(index, *other));
            earlier.push((index, claim.span()));
        }
        let mut events = Self { facts, joined };
        for Judged { passes: [first, second], .. } in answer {
            let sole = |pass, part: &Proposition| match part.fact_ids.as_slice() {
                [id] => Some((key(&part.text), events.fact(pass, id)?)),
                _ => None,
            };
            let mut lasts: BTreeMap<_, _> = supported(first).filter_map(|part| sole(0, part)).collect();
            let pairs: Vec<_> = supported(second)
                .filter_map(|part| sole(1, part))
                .filter_map(|(text, b)| Some((lasts.remove(&text)?, b)))
                .collect();
            pairs
                .into_iter()
                .filter(|((_, a), (_, b))| a.overlap(*b) > 0.0)
                .for_each(|((a, _), (b, _))| _ = events.joined.union(a, b));
        }
        events
    }

    fn fact(&self, pass: usize, id: &str) -> Option<(usize, Span)> {
        let (index, (_, label)) =
            self.facts.iter().enumerate().find(|(_, (of, label))| *of == pass && label.claim.id == id)?;
        Some((index, label.claim.span()))
    }

    fn cited(&self, pass: usize, part: &Proposition) -> impl Iterator<Item = usize> {
        part.fact_ids.iter().filter_map(move |id| Some(self.joined.find(self.fact(pass, id)?.0)))
    }

    /// With the number of events in that reference.
    fn recall(&self, pass: usize, answer: &[Judged]) -> (f64, usize) {
        let (mut own, mut covers) = (BTreeMap::<usize, Vec<&Label>>::new(), BTreeMap::<usize, Vec<Span>>::new());
        for (index, (_, label)) in self.facts.iter().enumerate().filter(|(_, (of, _))| *of == pass) {
            own.entry(self.joined.find(index)).or_default().push(label);
        }
        for Judged { claim, passes } in answer {
            let cited =
                passes.get(pass).into_iter().flat_map(|parts| supported(parts)).flat_map(|part| self.cited(pass, part));
            cited.for_each(|event| covers.entry(event).or_default().push(claim.span()));
        }
        let (mut recalled, mut all) = (0.0, 0.0);
        for (event, labels) in &own {
            let weight = if labels.iter().any(|label| label.salience == Salience::Core) { 1.0 } else { DETAIL_WEIGHT };
            let span: Union = labels.iter().map(|label| label.claim.span()).collect();
            recalled += weight * span.share_near(covers.remove(event).unwrap_or_default());
            all += weight;
        }
        (if all > 0.0 { recalled / all } else { 0.0 }, own.len())
    }
}

/// The most that units can supply to their events, when each event takes at most 1.
fn credit(units: &BTreeMap<BTreeSet<Event>, Vec<Span>>, spans: &BTreeMap<Event, Vec<Span>>) -> f64 {
    let mut network = Graph::<(), f64>::new();
    let [source, sink] = [(); 2].map(|()| network.add_node(()));
    let nodes: BTreeMap<_, _> = spans.keys().map(|event| (event, network.add_node(()))).collect();
    nodes.values().for_each(|event| _ = network.add_edge(*event, sink, 1.0));
    for (events, claimed) in units {
        let true_spans = events.iter().filter_map(|event| spans.get(event)).flatten().copied();
        let (unit, purity) = (network.add_node(()), Union::from_iter(claimed.iter().copied()).share_near(true_spans));
        network.add_edge(source, unit, purity);
        events.iter().filter_map(|event| nodes.get(event)).for_each(|event| _ = network.add_edge(unit, *event, 1.0));
    }
    ford_fulkerson(&network, source, sink).0
}

impl Quality {
    pub fn of(references: &References, answer: &[Judged], reviews: &[Review]) -> Self {
        let (events, mut spans) = (Events::of(references, answer), BTreeMap::<_, Vec<_>>::new());
        for (index, (_, label)) in events.facts.iter().enumerate() {
            spans.entry(Event::Labelled(events.joined.find(index))).or_default().push(label.claim.span());
        }
        reviews
            .iter()
            .for_each(|review| spans.entry(Event::Reviewed(&review.event)).or_default().extend(review.spans.spans()));

        let (mut backed, mut unbacked) = (BTreeMap::<BTreeSet<_>, Vec<_>>::new(), BTreeMap::<_, bool>::new());
        for judged @ Judged { claim, .. } in answer {
            let (pass, parts) = judged.chosen();
            for part in parts {
                let review =
                    reviews.iter().find(|review| review.claim_id == claim.id && key(&review.text) == key(&part.text));
                let cited = match (part.status, review) {
                    (Status::Supported, _) => events.cited(pass, &part).map(Event::Labelled).collect(),
                    (Status::Unresolved, Some(review)) => BTreeSet::from([Event::Reviewed(&review.event)]),
                    (status, _) => {
                        *unbacked.entry((claim.modality, key(&claim.subject), key(&part.text))).or_default() |=
                            status == Status::Contradicted;
                        continue;
                    }
                };
                backed.entry(cited).or_default().push(claim.span());
            }
        }
        let (units, credit) = (backed.len() + unbacked.len(), credit(&backed, &spans));
        let contradicted = unbacked.values().filter(|is_contradicted| **is_contradicted).count();
        let precision = ((credit - contradicted as f64).max(0.0) / units.max(1) as f64).min(1.0);
        let [(first, first_events), (second, second_events)] = [0, 1].map(|pass| events.recall(pass, answer));
        let recall = (first + second) / 2.0;
        Self {
            quality: if precision > 0.0 { (2.0 * precision * recall / (precision + recall)).min(1.0) } else { 0.0 },
            precision,
            recall,
            recall_per_reference: [first, second],
            events_per_reference: [first_events, second_events],
            units,
            credit,
            contradicted,
            unresolved: unbacked.len() - contradicted,
        }
    }
}

/// A clip with its references.
pub struct Case<'a> {
    pub clip: Digest,
    pub duration: f64,
    pub references: &'a References,
    /// How many propositions may go to the reviewer.
    pub reviews: usize,
}

impl Case<'_> {
    /// The node asks a judge, and an audit gives the recorded replies in turn.
    pub fn assess<E: From<Unfit>>(
        &self,
        claims: &[Claim],
        ask: &mut dyn FnMut(Question) -> Result<String, E>,
    ) -> Result<Quality, E> {
        if claims.is_empty() {
            return Ok(Quality::of(self.references, &[], &[]));
        }
        let malformed = || Unfit("a reply is not of the form that was asked for".into());
        let mut hear = |reference| {
            let hearing = Hearing::of(claims, reference);
            Ok::<_, E>(hearing.repair(&ask(Question::Judge(&hearing))?).ok_or_else(malformed)?)
        };
        let [first, second] = self.references;
        let passes = hear(first)?.into_iter().zip(hear(second)?);
        let answer: Vec<_> =
            claims.iter().zip(passes).map(|(claim, passes)| Judged { claim, passes: passes.into() }).collect();
        let doubts = self.doubts(&answer);
        let reviews = match doubts.is_empty() {
            true => Vec::new(),
            false => {
                hearing::reviews(&doubts, &ask(Question::Review(&doubts))?, self.duration).ok_or_else(malformed)?
            }
        };
        Ok(Quality::of(self.references, &answer, &reviews))
    }

    /// They are ranked by a hash, so that a miner cannot choose which are reviewed.
    fn doubts<'a>(&self, answer: &[Judged<'a>]) -> Vec<Doubt<'a>> {
        let mut doubts = BTreeMap::new();
        for judged @ &Judged { claim, .. } in answer.iter().filter(|judged| judged.claim.modality.is_seen()) {
            for Proposition { text, .. } in
                judged.chosen().1.into_iter().filter(|part| part.status == Status::Unresolved)
            {
                let rank = Digest::of_parts(&[&self.clip.0, key(&claim.subject).as_bytes(), key(&text).as_bytes()]);
                doubts.entry(rank).or_insert(Doubt { claim, text });
            }
        }
        doubts.into_values().take(self.reviews).collect()
    }
}

//! What is public of a draw: each model's score, and how far each pair can be told apart.

use serde::{Deserialize, Serialize};

use super::{
    item::Item,
    likeness::Likeness,
    marks::Answer,
    score::{Scale, Score, Scorer, paired_error},
};
use crate::reax::{Copies, Scoring};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    pub scores: Vec<Score>,
    /// For each model, against each one before it.
    pub pairs: Vec<Vec<Pair>>,
}

/// Paired standard errors.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    pub se: f64,
    pub competence_se: f64,
    pub gap_se: f64,
    pub likeness: Likeness,
}

/// One model beside another.
#[derive(Clone, Copy, Debug)]
pub struct Duel<'a> {
    pub own: &'a Score,
    pub other: &'a Score,
    pub pair: &'a Pair,
}

impl Measurement {
    pub fn of(items: &[Item], answers: &[Vec<Answer>], rules: &Scoring, scale: &Scale, seed: u32) -> Self {
        let scorer = Scorer::new(items, rules, scale);
        let marks: Vec<_> = answers.iter().map(|answers| scorer.mark(answers)).collect();
        let resampled =
            if marks.len() > 1 { scorer.resample(&marks, seed) } else { vec![Default::default(); marks.len()] };
        let models = || resampled.iter().zip(answers);
        let pairs = models().enumerate().map(|(index, (own, own_answers))| {
            let against = models().take(index).map(|(other, other_answers)| Pair {
                se: paired_error(&own.totals, &other.totals),
                competence_se: paired_error(&own.competences, &other.competences),
                gap_se: paired_error(&own.public_leads, &other.public_leads),
                likeness: Likeness::of(items, other_answers, own_answers),
            });
            against.collect()
        });
        Self { scores: marks.iter().map(|marks| scorer.score(marks)).collect(), pairs: pairs.collect() }
    }

    /// `None` unless they are two of its models.
    pub fn duel(&self, own: usize, other: usize) -> Option<Duel<'_>> {
        let pair = self.pairs.get(own.max(other))?.get(own.min(other))?;
        Some(Duel { own: self.scores.get(own)?, other: self.scores.get(other)?, pair })
    }

    /// Whether some answers of so many models could give it.
    pub fn is_possible(&self, models: usize) -> bool {
        let is_modest = |value: &f64| value.abs() < 1e15;
        let is_score = |Score { total, parts, competence }: &Score| {
            is_modest(total)
                && (0.0..=100.0).contains(competence)
                && parts.values().all(|part| [part.raw, part.scaled].iter().chain(part.areas.values()).all(is_modest))
        };
        let is_pair = |&Pair { se, competence_se, gap_se, likeness }: &Pair| {
            [se, competence_se, gap_se, likeness.bits, likeness.same_ranks]
                .iter()
                .all(|value| *value >= 0.0 && is_modest(value))
        };
        self.scores.len() == models
            && self.pairs.iter().map(Vec::len).eq(0..models)
            && self.scores.iter().all(is_score)
            && self.pairs.iter().flatten().all(is_pair)
    }
}

impl Duel<'_> {
    pub fn gain(&self) -> f64 {
        self.own.total - self.other.total
    }

    /// Whether a model is far enough ahead of its parent to be more than a copy.
    pub fn clears_copy_margin(&self, rules: &Copies) -> bool {
        let clears = |lead: f64, se: f64| lead >= rules.margin.max(rules.margin_errors * se);
        clears(self.gain(), self.pair.se)
            && clears(self.own.competence - self.other.competence, self.pair.competence_se)
    }

    /// How much more it gains on public items than on private ones, and how much is allowed.
    pub fn gap(&self, rules: &Scoring) -> Option<(f64, f64)> {
        Some((
            self.own.public_lead()? - self.other.public_lead()?,
            rules.gap_points.max(rules.gap_errors * self.pair.gap_se),
        ))
    }
}

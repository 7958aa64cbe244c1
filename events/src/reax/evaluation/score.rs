//! A model's score on a set of items, and how it varies when they are resampled.

#![allow(clippy::indexing_slicing, reason = "each index is made here, from the length of what it indexes")]

use std::collections::BTreeMap;

use rand_mt::Mt;
use serde::{Deserialize, Serialize};

use super::{
    item::{Area, Item, OMNISCIENCE, Part, TaskType, WILDGUARD},
    marks::{Answer, Credit},
};
use crate::reax::Scoring;

const PARTS: [Part; 3] = [Part::SameSkill, Part::NewDomain, Part::Public];

/// What a pool fixes about its scores.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scale {
    pub areas: BTreeMap<Area, f64>,
    /// How a panel of stock models scored. A part that is not here is not scaled.
    pub panel: BTreeMap<Part, Statistics>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Statistics {
    pub mean: f64,
    pub sd: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Score {
    /// S.
    pub total: f64,
    pub parts: BTreeMap<Part, PartScore>,
    /// Accuracy above chance on single questions, which no calibration can change.
    pub competence: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PartScore {
    pub raw: f64,
    pub scaled: f64,
    /// The new domains are averaged without regard to these.
    pub areas: BTreeMap<Area, f64>,
}

/// A model's figures on each resample.
#[derive(Clone, Debug, Default)]
pub struct Resampled {
    pub totals: Vec<f64>,
    pub competences: Vec<f64>,
    /// The scaled score on public items, less S.
    pub public_leads: Vec<f64>,
}

/// Items, laid out for scoring them many times.
pub struct Scorer<'a> {
    items: &'a [Item],
    rules: &'a Scoring,
    scale: &'a Scale,
    kinds: Vec<Kind<'a>>,
    /// For each item: its type, and its expected key if it has one question.
    places: Vec<(usize, Option<usize>)>,
    keys: usize,
}

struct Kind<'a> {
    kind: &'a TaskType,
    keys: Vec<usize>,
    has_single_questions: bool,
}

/// What an item adds to its type's sums.
#[derive(Clone, Copy, Default)]
struct Sums {
    items: f64,
    right: f64,
    wrong: f64,
    chance: f64,
    questions: f64,
    hits: f64,
    question_chance: f64,
    /// For each of three yes-or-no questions: yeses expected, rightly given and wrongly given.
    guard: [[f64; 3]; 3],
}

/// A model's answers, ready to be summed.
pub struct Marks(Vec<Sums>);

impl Sums {
    fn of(item: &Item, credits: &[Credit]) -> Self {
        let chances = item.questions.iter().map(|question| 1.0 / question.options.len() as f64);
        let right = credits.iter().map(|credit| credit.right).product();
        let mut guard = [[0.0; 3]; 3];
        for ((sums, question), credit) in guard.iter_mut().zip(&item.questions).zip(credits) {
            *sums = if question.expected == "yes" { [1.0, credit.yes, 0.0] } else { [0.0, 0.0, credit.yes] };
        }
        Self {
            items: 1.0,
            right,
            wrong: 1.0 - right - credits.first().map_or(0.0, |credit| credit.idk),
            chance: chances.clone().product(),
            questions: credits.len() as f64,
            hits: credits.iter().filter(|credit| credit.is_hit).count() as f64,
            question_chance: chances.sum(),
            guard,
        }
    }

    fn add(&mut self, other: &Self, times: f64) {
        self.items += times * other.items;
        self.right += times * other.right;
        self.wrong += times * other.wrong;
        self.chance += times * other.chance;
        self.questions += times * other.questions;
        self.hits += times * other.hits;
        self.question_chance += times * other.question_chance;
        for (sum, other) in self.guard.as_flattened_mut().iter_mut().zip(other.guard.as_flattened()) {
            *sum += times * other;
        }
    }

    fn guard_score(&self) -> f64 {
        let position = |[expected, rightly, wrongly]: &[f64; 3]| {
            let f = if *rightly > 0.0 { 2.0 * rightly / (rightly + wrongly + expected) } else { 0.0 };
            let always_yes = 2.0 * expected / (expected + self.items);
            if always_yes < 1.0 { above_chance(f, always_yes) } else { 100.0 * f64::from(f >= 1.0) }
        };
        self.guard.iter().map(position).sum::<f64>() / 3.0
    }
}

fn above_chance(accuracy: f64, chance: f64) -> f64 {
    if chance < 1.0 { (100.0 * (accuracy - chance) / (1.0 - chance)).clamp(0.0, 100.0) } else { 0.0 }
}

/// Of pairs of weight and value. `None` if nothing has weight.
fn mean(pairs: impl Iterator<Item = (f64, f64)>) -> Option<f64> {
    let (weights, sum) =
        pairs.fold((0.0, 0.0), |(weights, sum), (weight, value)| (weights + weight, sum + weight * value));
    (weights > 0.0).then(|| sum / weights)
}

impl<'a> Scorer<'a> {
    /// The items are in the order of their ids.
    pub fn new(items: &'a [Item], rules: &'a Scoring, scale: &'a Scale) -> Self {
        let (mut kinds, mut by_name, mut keys) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
        let mut place = |item: &'a Item| {
            let index = *by_name.entry(&item.kind.name).or_insert_with(|| {
                kinds.push(Kind { kind: &item.kind, keys: Vec::new(), has_single_questions: true });
                kinds.len() - 1
            });
            let [question] = item.questions.as_slice() else {
                kinds[index].has_single_questions = false;
                return (index, None);
            };
            let next = keys.len();
            let key = *keys.entry((index, &question.expected)).or_insert_with(|| {
                kinds[index].keys.push(next);
                next
            });
            (index, Some(key))
        };
        let places = items.iter().map(&mut place).collect();
        Self { items, rules, scale, kinds, places, keys: keys.len() }
    }

    /// There is an answer for each question of the items, in order.
    pub fn mark(&self, answers: &[Answer]) -> Marks {
        let mut answers = answers.iter().chain(std::iter::repeat(&None));
        let mut mark = |item: &Item| {
            let credits: Vec<_> =
                item.questions.iter().zip(&mut answers).map(|(question, answer)| question.credit(answer)).collect();
            Sums::of(item, &credits)
        };
        Marks(self.items.iter().map(&mut mark).collect())
    }

    pub fn score(&self, marks: &Marks) -> Score {
        self.weighted(marks, &vec![1; self.items.len()])
    }

    pub fn types(&self, marks: &Marks) -> Vec<(&'a TaskType, f64)> {
        self.sum(marks, &vec![1; self.items.len()]).into_iter().map(|(kind, _, score)| (kind, score)).collect()
    }

    /// The types that have weight, with their sums and scores.
    fn sum(&self, Marks(marks): &Marks, counts: &[u32]) -> Vec<(&'a TaskType, Sums, f64)> {
        let (mut sums, mut expected) = (vec![Sums::default(); self.kinds.len()], vec![0; self.keys]);
        for ((marks, &(kind, key)), &count) in
            marks.iter().zip(&self.places).zip(counts).filter(|(_, count)| **count > 0)
        {
            sums[kind].add(marks, count.into());
            key.into_iter().for_each(|key| expected[key] += count);
        }
        let score = |(Kind { kind, keys, has_single_questions }, sums): (&Kind<'a>, Sums)| {
            let commonest = keys.iter().map(|key| expected[*key]).max().filter(|_| *has_single_questions);
            let score = match kind.name.as_str() {
                OMNISCIENCE => 50.0 * (1.0 + (sums.right - sums.wrong) / sums.items),
                WILDGUARD => sums.guard_score(),
                _ => above_chance(sums.right / sums.items, sums.chance.max(commonest.unwrap_or(0).into()) / sums.items),
            };
            (*kind, sums, score)
        };
        self.kinds.iter().zip(sums).filter(|(_, sums)| sums.items > 0.0).map(score).collect()
    }

    /// With each item counted so many times.
    pub fn weighted(&self, marks: &Marks, counts: &[u32]) -> Score {
        let types = self.sum(marks, counts);
        let parts: BTreeMap<_, _> =
            PARTS.into_iter().filter_map(|part| Some((part, self.part(part, &types)?))).collect();
        let scaled = |part| parts.get(&part).map(|score| score.scaled);
        let total = match (scaled(Part::SameSkill), scaled(Part::NewDomain)) {
            (Some(same), Some(new)) => (1.0 - self.rules.new_domain_weight) * same + self.rules.new_domain_weight * new,
            (same, new) => same.or(new).unwrap_or(0.0),
        };
        let mut private = Sums::default();
        types.iter().filter(|(kind, ..)| kind.part != Part::Public).for_each(|(_, sums, _)| private.add(sums, 1.0));
        let questions = private.questions.max(1.0);
        Score { total, parts, competence: above_chance(private.hits / questions, private.question_chance / questions) }
    }

    fn part(&self, part: Part, types: &[(&TaskType, Sums, f64)]) -> Option<PartScore> {
        let is_plain = part == Part::NewDomain;
        let of =
            |area: Option<Area>| {
                let wanted =
                    types.iter().filter(|(kind, ..)| kind.part == part && area.is_none_or(|area| area == kind.area));
                mean(wanted.map(|(kind, _, score)| {
                    (if kind.gold && !is_plain { self.rules.gold_weight } else { 1.0 }, *score)
                }))
            };
        let all = [Area::Knowledge, Area::Language, Area::Retrieval, Area::Tools, Area::Arts];
        let areas: BTreeMap<_, _> = all.into_iter().filter_map(|area| Some((area, of(Some(area))?))).collect();
        let weighted = areas.iter().map(|(area, score)| (self.scale.areas.get(area).copied().unwrap_or(0.0), *score));
        let raw = if is_plain { of(None) } else { mean(weighted) }?;
        let scale = |panel: &Statistics| self.rules.centre + self.rules.spread * (raw - panel.mean) / panel.sd;
        Some(PartScore { raw, scaled: self.scale.panel.get(&part).map_or(raw, scale), areas })
    }

    /// Every model gets the same resamples. They are those of NumPy's legacy generator, as REAX's are.
    pub fn resample(&self, models: &[Marks], seed: u32) -> Vec<Resampled> {
        let mut generator = Mt::new(seed.wrapping_add(self.items.len() as u32));
        let members = PARTS
            .map(|part| (0..self.items.len()).filter(|index| self.items[*index].kind.part == part).collect::<Vec<_>>());
        let (mut all, mut counts) = (vec![Resampled::default(); models.len()], vec![0; self.items.len()]);
        for _ in 0..self.rules.resamples {
            counts.fill(0);
            for members in &members {
                let mask = members.len().next_power_of_two() - 1;
                let drawn = std::iter::repeat_with(|| if mask == 0 { 0 } else { generator.next_u32() as usize & mask });
                drawn.filter_map(|index| members.get(index)).take(members.len()).for_each(|item| counts[*item] += 1);
            }
            for (resampled, marks) in all.iter_mut().zip(models) {
                let score = self.weighted(marks, &counts);
                resampled.totals.push(score.total);
                resampled.competences.push(score.competence);
                resampled.public_leads.extend(score.public_lead());
            }
        }
        all
    }
}

impl Score {
    /// Its scaled score on public items, less S.
    pub fn public_lead(&self) -> Option<f64> {
        Some(self.parts.get(&Part::Public)?.scaled - self.total)
    }
}

impl Statistics {
    /// With the sample standard deviation, which is 0 for fewer than two values.
    pub fn of(values: impl Iterator<Item = f64> + Clone) -> Self {
        let count = values.clone().count() as f64;
        let mean = values.clone().sum::<f64>() / count.max(1.0);
        let squares = values.fold(0.0, |sum, value| sum + (value - mean) * (value - mean));
        Self { mean, sd: (squares / (count - 1.0).max(1.0)).sqrt() }
    }
}

/// The standard error of the difference between two models' figures.
pub fn paired_error(a: &[f64], b: &[f64]) -> f64 {
    Statistics::of(a.iter().zip(b).map(|(a, b)| a - b)).sd
}

impl Default for Scale {
    /// REAX's weights, unscaled.
    fn default() -> Self {
        let areas = [
            (Area::Knowledge, 0.2585),
            (Area::Language, 0.2585),
            (Area::Retrieval, 0.2002),
            (Area::Tools, 0.1828),
            (Area::Arts, 0.10),
        ];
        Self { areas: areas.into(), panel: BTreeMap::new() }
    }
}

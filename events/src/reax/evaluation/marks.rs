//! Answers, and the credit that each one earns.

use serde_json::{Value, json};

use super::{
    item::{IDK, Item, Question},
    prompt,
};

/// How far from 1 an answer's probabilities may sum.
const SUM_TOLERANCE: f64 = 0.02;

/// A probability for each option in order, summing to 1. `None` is wrong, and never an abstention.
pub type Answer = Option<Vec<f64>>;
/// A model's logits for each question's letters. `None` where the prompt was too long, or one was not finite.
pub type Letters = Vec<Option<Vec<f32>>>;

/// How the mass of an answer's top options falls.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Credit {
    pub right: f64,
    pub idk: f64,
    pub yes: f64,
    /// Whether it is right when a tie goes to the smallest key.
    pub is_hit: bool,
}

fn usable(probabilities: Vec<f64>, question: &Question) -> Answer {
    let sum: f64 = probabilities.iter().sum();
    let is_usable = probabilities.len() == question.options.len()
        && probabilities.iter().all(|probability| (0.0..=1.0).contains(probability))
        && (sum - 1.0).abs() <= SUM_TOLERANCE;
    is_usable.then(|| probabilities.into_iter().map(|probability| probability / sum).collect())
}

impl Question {
    /// From a map of keys to probabilities.
    pub fn answer(&self, probs: &Value) -> Answer {
        let probs = probs.as_object().filter(|probs| probs.len() == self.options.len())?;
        usable(self.keys().map(|key| probs.get(key)?.as_f64()).collect::<Option<_>>()?, self)
    }

    pub fn credit(&self, answer: &Answer) -> Credit {
        let probabilities = answer.as_deref().unwrap_or_default();
        let top = probabilities.iter().copied().fold(0.0, f64::max);
        let tied =
            || self.keys().zip(probabilities).filter(|(_, probability)| **probability == top).map(|(key, _)| key);
        let mass = |wanted: &str| if tied().any(|key| key == wanted) { 1.0 / tied().count() as f64 } else { 0.0 };
        Credit {
            right: mass(&self.expected),
            idk: mass(IDK),
            yes: mass("yes"),
            is_hit: tied().min() == Some(&self.expected),
        }
    }
}

impl Item {
    /// From a response's `probs`: a map, or a list with a map for each question.
    pub fn answers(&self, probs: &Value) -> Vec<Answer> {
        let maps = probs.as_array().map_or(std::slice::from_ref(probs), Vec::as_slice);
        let maps = if maps.len() == self.questions.len() { maps } else { &[] };
        self.questions.iter().enumerate().map(|(index, question)| question.answer(maps.get(index)?)).collect()
    }

    /// A line of a file of responses.
    pub fn response(&self, answers: &[Answer]) -> Value {
        let map = |(question, answer): (&Question, &Answer)| {
            answer
                .as_ref()
                .map_or(Value::Null, |probabilities| question.keys().zip(probabilities.iter().copied()).collect())
        };
        let mut maps: Vec<Value> = self.questions.iter().zip(answers).map(map).collect();
        json!({"id": self.id, "probs": if maps.len() == 1 { maps.remove(0) } else { maps.into() }})
    }
}

pub fn questions(items: &[Item]) -> impl Iterator<Item = (&Item, &Question)> + Clone {
    items.iter().flat_map(|item| item.questions.iter().map(move |question| (item, question)))
}

/// One for each question of the items, in order.
pub fn answers(items: &[Item], letters: &Letters, temperature: f64) -> Vec<Answer> {
    let answer = |(index, (_, question))| {
        let logits: &Vec<f32> = letters.get::<usize>(index)?.as_ref()?;
        usable(prompt::probabilities(logits.iter().copied().map(f64::from), temperature), question)
    };
    questions(items).enumerate().map(answer).collect()
}

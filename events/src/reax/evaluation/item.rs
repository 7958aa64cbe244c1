//! Items: a state, and questions about it with known answers.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::python_json::{self, Members};
use crate::{Digest, Unfit, rulebook::require};

/// One for each letter.
pub const MAX_SERVED_OPTIONS: usize = 26;
const MAX_OPTIONS: usize = 255;
pub(super) const IDK: &str = "idk";
pub(super) const OMNISCIENCE: &str = "omniscience";
pub(super) const WILDGUARD: &str = "wildguard";
/// What an option count stands before in a question's instructions.
const COUNTED: &str = "candidate candidates answer answers tool tools option options \
                       operations documents choices labels moves chords agencies titles divisions";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Part {
    /// The skills of the public benchmarks.
    #[serde(rename = "T")]
    SameSkill,
    #[serde(rename = "N")]
    NewDomain,
    /// It has no weight, and serves the gap check.
    #[serde(rename = "pub")]
    Public,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Area {
    Knowledge,
    Language,
    Retrieval,
    Tools,
    Arts,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskType {
    #[serde(rename = "task_type")]
    pub name: String,
    pub part: Part,
    pub area: Area,
    pub gold: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub id: String,
    pub kind: TaskType,
    /// As a prompt shows it.
    pub state: String,
    pub questions: Vec<Question>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub instructions: String,
    /// Each key with its text, "I don't know" last.
    pub options: Vec<(String, String)>,
    pub expected: String,
}

#[derive(Deserialize)]
struct Line<'a> {
    id: String,
    tier: String,
    part: Part,
    area: Area,
    task_type: String,
    gold: bool,
    #[serde(borrow)]
    state: Option<&'a RawValue>,
    #[serde(default)]
    idk: bool,
    questions: Vec<&'a RawValue>,
}

impl Question {
    pub fn parse(json: &str, idk: bool) -> Result<Self, Unfit> {
        #[derive(Deserialize)]
        struct Fields<'a> {
            #[serde(borrow)]
            instructions: &'a RawValue,
            criteria: Members<'a>,
            expected: String,
        }
        let Fields { instructions, criteria: Members(criteria), expected } =
            serde_json::from_str(json).map_err(unfit)?;
        let has = |wanted: &str| criteria.iter().any(|(key, _)| key == wanted);
        require!(has(&expected), "the expected key {expected:?} is not among the criteria");
        require!(!(idk && has(IDK)), "`idk` adds the key \"idk\", so the criteria must not have it");
        let options = criteria.into_iter().map(|(key, text)| Ok((key, python_json::text(text).map_err(unfit)?)));
        let options: Vec<_> =
            options.chain(idk.then(|| Ok((IDK.into(), "I don't know".into())))).collect::<Result<_, _>>()?;
        require!((2..=MAX_OPTIONS).contains(&options.len()), "a question has 2 to {MAX_OPTIONS} options");
        Ok(Self { instructions: python_json::text(instructions).map_err(unfit)?, options, expected })
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.options.iter().map(|(key, _)| key.as_str())
    }

    /// Keeps the options in these places, under new keys.
    fn reduce(&mut self, places: &[usize], has_idk: bool) {
        if self.options.len() == places.len() {
            return;
        }
        let idk = has_idk.then(|| self.options.pop()).flatten();
        self.instructions = recount(&self.instructions, self.options.len());
        let kept =
            std::mem::take(&mut self.options).into_iter().enumerate().filter(|(place, _)| places.contains(place));
        let expected = std::mem::take(&mut self.expected);
        for (letter, (_, (key, text))) in ('A'..='Z').zip(kept) {
            if key == expected {
                self.expected = letter.into();
            }
            self.options.push((letter.into(), text));
        }
        self.options.extend(idk);
    }
}

fn recount(instructions: &str, count: usize) -> String {
    let (count, mut text, mut rest) = (count.to_string(), String::new(), instructions);
    while let Some((before, after)) = rest.split_once(&count) {
        text += before;
        let next = after.trim_start().split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
        let is_count = !text.ends_with(char::is_alphanumeric)
            && after.starts_with(char::is_whitespace)
            && COUNTED.split_whitespace().any(|word| word == next);
        text += &if is_count { MAX_SERVED_OPTIONS.to_string() } else { count.clone() };
        rest = after;
    }
    text + rest
}

fn unfit(error: serde_json::Error) -> Unfit {
    // Its line is always 1, and the caller knows better.
    Unfit(error.to_string().replace("at line 1 column", "at column"))
}

/// A state as a prompt shows it.
pub fn shown_state(state: Option<&RawValue>) -> Result<String, Unfit> {
    state.map_or(Ok("null".into()), python_json::dumps).map_err(unfit)
}

impl Item {
    pub fn parse(json: &str) -> Result<Self, Unfit> {
        let Line { id, tier, part, area, task_type, gold, state, idk, questions } =
            serde_json::from_str(json).map_err(unfit)?;
        let questions: Vec<_> =
            questions.iter().map(|question| Question::parse(question.get(), idk)).collect::<Result<_, _>>()?;
        require!(!id.is_empty() && !task_type.is_empty(), "`id` and `task_type` must not be empty");
        require!(tier == "mirror", "`tier` must be \"mirror\"");
        require!(!questions.is_empty(), "an item needs a question");
        require!(idk == (task_type == OMNISCIENCE), "`idk` is true for the type {OMNISCIENCE}, and for no other");
        require!(!idk || questions.len() == 1, "an item of the type {OMNISCIENCE} has one question");
        let is_yes_or_no = |question: &Question| question.keys().eq(["yes", "no"]) || question.keys().eq(["no", "yes"]);
        require!(
            task_type != WILDGUARD || (questions.len() == 3 && questions.iter().all(is_yes_or_no)),
            "an item of the type {WILDGUARD} has three questions, each with the keys yes and no"
        );
        Ok(Self { id, kind: TaskType { name: task_type, part, area, gold }, state: shown_state(state)?, questions })
    }

    /// A file with an item on each line. They come back in the order of their ids.
    pub fn parse_all(text: &str) -> Result<Vec<Self>, Unfit> {
        let (mut items, mut kinds) = (BTreeMap::new(), BTreeMap::new());
        for (number, line) in lines(text) {
            let item = Self::parse(line).map_err(|problem| Unfit(format!("line {number}: {problem}")))?;
            require!(
                *kinds.entry(item.kind.name.clone()).or_insert_with(|| item.kind.clone()) == item.kind,
                "line {number}: an earlier item of this task type has another area, part or `gold`"
            );
            require!(items.insert(item.id.clone(), item).is_none(), "line {number}: an earlier item has this id");
        }
        require!(!items.is_empty(), "there are no items; write one JSON object on each line");
        Ok(items.into_values().collect())
    }

    /// For each question, the places of the options that fit the letters: the expected one, "I don't
    /// know", and others at random.
    pub fn served(&self, seed: &Digest) -> Vec<Vec<usize>> {
        let places = |(index, question): (usize, &Question)| {
            let mut places = Vec::from_iter(0..question.options.len());
            if places.len() > MAX_SERVED_OPTIONS {
                let is_fixed = |key: &str| key == question.expected || (key == IDK && self.kind.name == OMNISCIENCE);
                let rank =
                    |place| Digest::of_parts(&[&seed.0, self.id.as_bytes(), format!("{index}/{place}").as_bytes()]);
                places.sort_by_cached_key(|place| (!question.keys().nth(*place).is_some_and(is_fixed), rank(*place)));
                places.truncate(MAX_SERVED_OPTIONS);
                places.sort_unstable();
            }
            places
        };
        self.questions.iter().enumerate().map(places).collect()
    }

    /// With only those options.
    pub fn reduced(mut self, seed: &Digest) -> Self {
        let (served, has_idk) = (self.served(seed), self.kind.name == OMNISCIENCE);
        self.questions.iter_mut().zip(served).for_each(|(question, places)| question.reduce(&places, has_idk));
        self
    }
}

/// The lines that hold anything, each with its number.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.trim_start_matches('\u{feff}').lines()).filter(|(_, line)| !line.trim().is_empty())
}

impl fmt::Display for Area {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::SameSkill => "T",
            Self::NewDomain => "N",
            Self::Public => "pub",
        })
    }
}

//! A decision: one question about a state, answered with a probability for each option. The engine
//! track and the inference lane both deal in these.

mod answer;
pub mod api;
mod decider;
pub(super) mod http;
pub mod items;

use std::{fmt, marker::PhantomData};

use anyhow::{Context, Result, bail, ensure};
use regnal_events::{python_json, reax};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{Error as _, MapAccess, Visitor},
};
use serde_json::value::RawValue;

pub use self::{
    answer::Answer,
    decider::{Decider, Pinned, Reference},
};

const MAX_STATE_BYTES: usize = 16 << 10;
const MAX_INSTRUCTION_BYTES: usize = 8 << 10;
/// More than any pool allows, and few enough that looking for a repeated key is cheap.
const MAX_MEMBERS: usize = 256;

/// The state, the instructions and each option's text are JSON.
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub state: String,
    /// The question's id.
    pub name: String,
    pub kind: Kind,
    pub instructions: String,
    pub options: Vec<(String, String)>,
    /// A `data:` URL.
    pub image: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Choice,
    /// True or false.
    Noul,
    /// A level, from 0.
    Score,
}

/// A question as it is sent.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Asked<'a> {
    #[serde(rename = "type")]
    kind: Kind,
    #[serde(borrow)]
    instructions: Option<&'a RawValue>,
    #[serde(borrow)]
    criteria: Option<&'a RawValue>,
}

/// An object's members in their order. A repeated key is an error.
#[derive(Clone, Debug, PartialEq)]
pub struct Members<V>(pub Vec<(String, V)>);

impl<V> Members<V> {
    pub fn get(&self, key: &str) -> Option<&V> {
        self.0.iter().find(|(own, _)| own == key).map(|(_, value)| value)
    }
}

impl<V: Serialize> Serialize for Members<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Members<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Collector<V>(PhantomData<V>);
        impl<'de, V: Deserialize<'de>> Visitor<'de> for Collector<V> {
            type Value = Members<V>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut members = Members(Vec::new());
                while let Some((key, value)) = map.next_entry::<String, V>()? {
                    if members.0.len() == MAX_MEMBERS || members.get(&key).is_some() {
                        return Err(A::Error::custom("an object has a key twice, or too many"));
                    }
                    members.0.push((key, value));
                }
                Ok(members)
            }
        }
        deserializer.deserialize_map(Collector(PhantomData))
    }
}

impl Decision {
    pub(super) fn read(state: &RawValue, Members(mut questions): Members<Asked>) -> Result<Self> {
        let (name, Asked { kind, instructions, criteria }) =
            questions.pop().filter(|_| questions.is_empty()).context("a decision has exactly one question")?;
        let (state, instructions) = (state.get(), instructions.map_or("\"\"", RawValue::get));
        ensure!(
            state.starts_with(['"', '{', '[']) && state.len() <= MAX_STATE_BYTES,
            "the state is text, an object or an array, of at most 16 KiB"
        );
        ensure!(instructions.len() <= MAX_INSTRUCTION_BYTES, "the instructions have at most 8 KiB");
        let text = |value: &RawValue| value.get().to_owned();
        let options: Vec<_> = match (kind, criteria.map(RawValue::get)) {
            (Kind::Choice, Some(map)) => {
                serde_json::from_str::<Members<_>>(map)?.0.into_iter().map(|(key, value)| (key, text(value))).collect()
            }
            (Kind::Score, Some(list)) => {
                let levels = serde_json::from_str::<Vec<_>>(list)?.into_iter().enumerate();
                levels.map(|(level, value)| (level.to_string(), text(value))).collect()
            }
            (Kind::Noul, map) => {
                let given: Members<&RawValue> = serde_json::from_str(map.unwrap_or("{}"))?;
                ensure!(
                    given.0.iter().all(|(key, _)| key == "true" || key == "false"),
                    "a noul's keys are true and false"
                );
                ["true", "false"]
                    .map(|key| (key.into(), given.get(key).map_or("null".into(), |value| text(value))))
                    .into()
            }
            (_, None) => bail!("the question needs criteria"),
        };
        let most = reax::evaluation::item::MAX_SERVED_OPTIONS;
        ensure!((2..=most).contains(&options.len()), "a question has 2 to {most} options");
        Ok(Self { state: state.into(), name, kind, instructions: instructions.into(), options, image: None })
    }

    /// Adds its members to a request's object. Its keys are ours, and need no escaping.
    pub(super) fn write(&self, json: &mut String) {
        let (kind, open, close) = match self.kind {
            Kind::Choice => ("choice", "{", "}"),
            Kind::Noul => ("noul", "{", "}"),
            Kind::Score => ("score", "[", "]"),
        };
        json.extend(["\"state\":", &self.state, ",\"questions\":{\"", &self.name, "\":{\"type\":\"", kind]);
        json.extend(["\",\"instructions\":", &self.instructions, ",\"criteria\":", open]);
        for (index, (key, text)) in self.options.iter().enumerate() {
            json.push_str(if index == 0 { "" } else { "," });
            json.extend(["\"", key, "\":"].into_iter().filter(|_| self.kind != Kind::Score).chain([text.as_str()]));
        }
        json.extend([close, "}}"]);
        json.extend(self.image.iter().flat_map(|image| [",\"images\":[\"", image, "\"]"]));
    }

    /// The state and the question, as `reax-decide-prompt/1` shows them. An option with no text shows its key.
    fn shown(&self) -> Result<(String, reax::Question)> {
        let text = |json: &str| python_json::text(serde_json::from_str(json)?);
        let option =
            |(key, json): &(String, String)| Ok((key.clone(), if json == "null" { key.clone() } else { text(json)? }));
        let options = self.options.iter().map(option).collect::<Result<_>>()?;
        let question = reax::Question { instructions: text(&self.instructions)?, options, expected: String::new() };
        Ok((python_json::dumps(serde_json::from_str(&self.state)?)?, question))
    }
}

//! JSON as Python's `json.dumps` writes it, since models are trained on that text and hashes are made of it.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    fmt,
};

use serde::{
    Deserialize, Deserializer,
    de::{Error as _, MapAccess, Visitor},
};
use serde_json::{Error, value::RawValue};

const MAX_DEPTH: usize = 64;

/// An object's members in their order. A repeated key keeps its first place and its last value.
pub struct Members<'a>(pub Vec<(String, &'a RawValue)>);

impl<'de: 'a, 'a> Deserialize<'de> for Members<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        let mut places = BTreeMap::new();
        while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
            match places.entry(key.clone()) {
                Entry::Occupied(place) => {
                    self.0.get_mut(*place.get()).into_iter().for_each(|member: &mut (_, _)| member.1 = value)
                }
                Entry::Vacant(place) => {
                    place.insert(self.0.len());
                    self.0.push((key, value));
                }
            }
        }
        Ok(self)
    }
}

pub fn dumps(value: &RawValue) -> Result<String, Error> {
    dumps_at(value, 0)
}

/// A string as it is, and anything else as JSON.
pub fn text(value: &RawValue) -> Result<String, Error> {
    if value.get().starts_with('"') { serde_json::from_str(value.get()) } else { dumps(value) }
}

fn dumps_at(value: &RawValue, depth: usize) -> Result<String, Error> {
    let (raw, inner) = (value.get(), |value| dumps_at(value, depth + 1));
    Ok(match raw.as_bytes().first() {
        _ if depth > MAX_DEPTH => return Err(Error::custom(format!("it is nested more than {MAX_DEPTH} deep"))),
        Some(b'{') => {
            let member = |(key, value)| Ok(format!("{}: {}", serde_json::to_string(&key)?, inner(value)?));
            let members: Result<Vec<_>, Error> =
                serde_json::from_str::<Members>(raw)?.0.into_iter().map(member).collect();
            format!("{{{}}}", members?.join(", "))
        }
        Some(b'[') => {
            let values: Result<Vec<_>, _> =
                serde_json::from_str::<Vec<&RawValue>>(raw)?.into_iter().map(inner).collect();
            format!("[{}]", values?.join(", "))
        }
        Some(b'"') => serde_json::to_string(&serde_json::from_str::<String>(raw)?)?,
        Some(b'-' | b'0'..=b'9') if raw.contains(['.', 'e', 'E']) => float(serde_json::from_str(raw)?),
        _ if raw == "-0" => "0".into(),
        _ => raw.into(),
    })
}

/// Rust turns to an exponent where Python does, and writes it without a sign or a leading zero.
pub fn float(value: f64) -> String {
    let text = format!("{value:?}");
    match text.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => text,
    }
}

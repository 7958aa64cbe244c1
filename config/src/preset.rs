//! A rulebook's constants: a preset, with overrides.

use std::str::FromStr;

use regnal_events::Rulebook;
use serde::{Deserialize, Deserializer, de};
use toml::{Table, Value};

use crate::Error;

#[derive(Clone, Copy, Debug)]
pub struct Preset {
    pub name: &'static str,
    pub rulebook: &'static str,
    text: &'static str,
}

pub const PRESETS: &[Preset] = &[
    Preset { name: "gas", rulebook: "gas", text: include_str!("../presets/gas.toml") },
    Preset { name: "reax", rulebook: "reax", text: include_str!("../presets/reax.toml") },
    Preset { name: "follow", rulebook: "follow", text: include_str!("../presets/follow.toml") },
];

/// New values for some constants, as a TOML table.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Override(Table);

impl Preset {
    /// The rules with each override laid over the one before.
    pub fn rules<'a, R: Rulebook>(&self, overrides: impl IntoIterator<Item = &'a Override>) -> Result<R::Rules, Error> {
        if self.rulebook != R::NAME {
            return Err(Error(format!(
                "this needs a preset of the rulebook {:?}, which {:?} is not",
                R::NAME,
                self.name
            )));
        }
        lay_over::<R>(self.text.parse().expect("presets are TOML"), overrides)
    }
}

impl Override {
    /// Rules that a log gives, with each override laid over them.
    pub fn amend<R: Rulebook>(rules: &R::Rules, overrides: &[Self]) -> Result<R::Rules, Error> {
        let table = Table::try_from(rules).map_err(|error| Error(format!("these rules cannot be changed: {error}")))?;
        lay_over::<R>(table, overrides)
    }
}

fn lay_over<'a, R: Rulebook>(
    mut table: Table,
    overrides: impl IntoIterator<Item = &'a Override>,
) -> Result<R::Rules, Error> {
    for Override(changes) in overrides {
        merge(&mut table, changes, "")?;
    }
    let rules = table
        .try_into()
        .map_err(|error: toml::de::Error| Error(format!("a rule has a wrong value: {}", error.to_string().trim())))?;
    R::validate(&rules).map_err(|unfit| Error(unfit.0))?;
    Ok(rules)
}

fn merge(table: &mut Table, changes: &Table, prefix: &str) -> Result<(), Error> {
    for (key, change) in changes {
        // `"crown.margin" = 0.02`, with quotes, means the same as without them.
        let (key, change) = match key.split_once('.') {
            Some((first, rest)) => (first, Value::Table(Table::from_iter([(rest.into(), change.clone())]))),
            None => (key.as_str(), change.clone()),
        };
        let known = table.keys().map(|known| format!("{prefix}{known}")).collect::<Vec<_>>().join(", ");
        match (table.get_mut(key), change) {
            (Some(Value::Table(inner)), Value::Table(changes)) => merge(inner, &changes, &format!("{prefix}{key}."))?,
            (Some(value), change) => *value = change,
            (None, _) => return Err(Error(format!("there is no rule `{prefix}{key}`; choose from {known}"))),
        }
    }
    Ok(())
}

impl FromStr for Preset {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        PRESETS.iter().find(|preset| preset.name.eq_ignore_ascii_case(name.trim())).copied().ok_or_else(|| {
            let known: Vec<_> = PRESETS.iter().map(|preset| preset.name).collect();
            Error(format!("there are no rules called {name:?}; choose from {}", known.join(", ")))
        })
    }
}

impl<'de> Deserialize<'de> for Preset {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

/// `KEY=VALUE`, with the value in TOML.
impl FromStr for Override {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.parse()
            .map(Self)
            .map_err(|_| Error("write KEY=VALUE, such as crown.margin=0.02, and put words in quotes".into()))
    }
}

//! A rulebook's constants: a preset, with overrides.

use std::{fs, path::Path, str::FromStr};

use regnal_events::Rulebook;
use serde::{Deserialize, Deserializer, de};
use toml::{Table, Value};

use crate::{Error, file};

#[derive(Clone, Copy, Debug)]
pub struct Preset {
    pub name: &'static str,
    pub rulebook: &'static str,
    /// Each is laid over those before it.
    texts: &'static [&'static str],
}

const WITNESS: &str = include_str!("../presets/witness.toml");

pub const PRESETS: &[Preset] = &[
    Preset { name: "gas", rulebook: "gas", texts: &[include_str!("../presets/gas.toml")] },
    Preset { name: "reax", rulebook: "reax", texts: &[include_str!("../presets/reax.toml")] },
    Preset { name: "witness", rulebook: "witness", texts: &[WITNESS] },
    Preset {
        name: "witness-mainnet",
        rulebook: "witness",
        texts: &[WITNESS, include_str!("../presets/witness-mainnet.toml")],
    },
    Preset { name: "follow", rulebook: "follow", texts: &[include_str!("../presets/follow.toml")] },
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
        let mut layers = self.texts.iter().map(|text| text.parse::<Table>().expect("presets are TOML"));
        let mut table = layers.next().unwrap_or_default();
        layers.try_for_each(|layer| merge(&mut table, &layer, ""))?;
        lay_over::<R>(table, overrides)
    }
}

impl Override {
    /// Puts a file's text in place of each `{ file = "PATH" }`. Paths are relative to `dir`.
    pub(crate) fn read_files(&mut self, dir: &Path) -> Result<(), Error> {
        fn read(table: &mut Table, dir: &Path) -> Result<(), Error> {
            for (_, value) in table {
                let Some(inner) = value.as_table_mut() else { continue };
                match inner.get("file").and_then(Value::as_str).map(|path| dir.join(path)) {
                    Some(path) => {
                        let text = fs::read_to_string(&path).map_err(|error| file::at(&path, error))?;
                        *value = text.trim_start_matches('\u{feff}').trim_end().replace("\r\n", "\n").into();
                    }
                    None => read(inner, dir)?,
                }
            }
            Ok(())
        }
        read(&mut self.0, dir)
    }

    /// As lines of a table, each with its whole key, so that those of several can follow one another.
    pub(crate) fn lines(&self) -> String {
        fn lines(table: &Table, prefix: &str) -> String {
            let line = |(key, value): (&String, &Value)| match value {
                Value::Table(inner) => lines(inner, &format!("{prefix}{key}.")),
                value => format!("\n{prefix}{key} = {value}"),
            };
            table.iter().map(line).collect()
        }
        lines(&self.0, "")
    }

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
        let remedy = file::nearest(key, table.keys().map(String::as_str))
            .map_or(format!("choose from {known}"), |name| format!("did you mean `{prefix}{name}`?"));
        match (table.get_mut(key), change) {
            (Some(Value::Table(inner)), Value::Table(changes)) => merge(inner, &changes, &format!("{prefix}{key}."))?,
            (Some(value), change) => *value = change,
            (None, _) => return Err(Error(format!("there is no rule `{prefix}{key}`; {remedy}"))),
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

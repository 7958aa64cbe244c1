//! Reading single fields from values of any shape, so that a field added later is harmless.

use anyhow::{Context, Result};
use regnal_events::Hotkey;
use subxt::ext::scale_value::{At, Composite, Value, ValueDef};

pub(crate) struct Fields(pub Composite<()>);

impl Fields {
    /// By its name or, where the fields have none, by its place.
    pub fn get(&self, name: &str, place: usize) -> Result<&Value> {
        let field = if let Composite::Named(_) = self.0 { self.0.at(name) } else { self.0.at(place) };
        field.with_context(|| format!("an event has no field `{name}`; upgrade regnal"))
    }

    pub fn number(&self, name: &str, place: usize) -> Result<u128> {
        numbers(self.get(name, place)?).first().copied().with_context(|| format!("`{name}` is not a number"))
    }

    pub fn hotkey(&self, name: &str, place: usize) -> Result<Hotkey> {
        let key = bytes(self.get(name, place)?).try_into().ok();
        key.map(Hotkey).with_context(|| format!("`{name}` is not an account"))
    }
}

/// Every number in a value, through any wrappers.
pub(crate) fn numbers(value: &Value) -> Vec<u128> {
    fn collect(value: &Value, all: &mut Vec<u128>) {
        match &value.value {
            ValueDef::Composite(inner) => inner.values().for_each(|value| collect(value, all)),
            ValueDef::Variant(variant) => variant.values.values().for_each(|value| collect(value, all)),
            _ => all.extend(value.as_u128()),
        }
    }
    let mut all = Vec::new();
    collect(value, &mut all);
    all
}

pub(crate) fn bytes(value: &Value) -> Vec<u8> {
    numbers(value).into_iter().map(|byte| byte as u8).collect()
}

/// The name of an enum's variant, and nothing for any other value.
pub(crate) fn variant(value: &Value) -> &str {
    if let ValueDef::Variant(variant) = &value.value { &variant.name } else { "" }
}

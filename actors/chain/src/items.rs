//! Storage items, by name.

use std::fmt;

use regnal_events::Hotkey;
use subxt::dynamic::Value;

#[derive(Clone, Debug)]
pub struct Item {
    pub pallet: String,
    pub name: String,
    pub keys: Vec<Value>,
}

impl Item {
    pub fn new(pallet: &str, name: &str) -> Self {
        Self { pallet: pallet.into(), name: name.into(), keys: Vec::new() }
    }

    pub fn at(mut self, key: impl Into<u128>) -> Self {
        self.keys.push(Value::u128(key.into()));
        self
    }

    pub fn of(mut self, hotkey: Hotkey) -> Self {
        self.keys.push(Value::from_bytes(hotkey.0));
        self
    }
}

pub fn system(name: &str) -> Item {
    Item::new("System", name)
}

pub fn subtensor(name: &str) -> Item {
    Item::new("SubtensorModule", name)
}

pub fn commitments(name: &str) -> Item {
    Item::new("Commitments", name)
}

/// The chain's time, in Unix milliseconds.
pub fn now() -> Item {
    Item::new("Timestamp", "Now")
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.pallet, self.name)
    }
}

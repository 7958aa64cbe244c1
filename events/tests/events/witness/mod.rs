mod consensus;
mod evaluator;
mod network;
mod scoring;

use regnal_events::{Hotkey, Rulebook, witness::*};

pub fn rules() -> Rules {
    let rules = toml::from_str(include_str!("../../../../config/presets/witness.toml")).unwrap();
    Witness::validate(&rules).unwrap();
    rules
}

/// Keys sort as their names do.
pub fn key(name: &str) -> Hotkey {
    let mut key = [0; 32];
    key[..name.len()].copy_from_slice(name.as_bytes());
    Hotkey(key)
}

pub fn name(hotkey: &Hotkey) -> String {
    String::from_utf8_lossy(&hotkey.0).trim_end_matches('\0').into()
}

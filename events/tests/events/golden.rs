//! A file with one event of each kind, as hex and as JSON. `REGNAL_BLESS=1` writes it again.

use std::{collections::BTreeMap, env, fs};

use regnal_events::{
    Event, Rulebook,
    codec::{decode, encode},
};

/// The names of the variants in an event.
fn kind(json: &str) -> String {
    let is_variant = |word: &&str| {
        word.starts_with(char::is_uppercase)
            && word.contains(char::is_lowercase)
            && word.chars().all(char::is_alphabetic)
            && *word != "NaN"
    };
    let mut variants: Vec<_> = json.split('"').filter(is_variant).collect();
    let mut seen = std::collections::BTreeSet::new();
    variants.retain(|variant| seen.insert(*variant));
    variants.join(".")
}

fn line<R: Rulebook>(event: &Event<R>) -> String {
    format!("{}\t{}", hex::encode(encode(event)), serde_json::to_string(event).unwrap())
}

pub fn check<R: Rulebook>(path: &str, examples: impl FnOnce() -> Vec<Event<R>>) {
    if env::var_os("REGNAL_BLESS").is_some() {
        let mut lines: Vec<_> = examples().iter().map(line).collect();
        lines.sort_by_key(|line| std::cmp::Reverse(line.len()));
        let shortest: BTreeMap<_, _> = lines.into_iter().map(|line| (kind(&line), line + "\n")).collect();
        fs::write(path, shortest.into_values().collect::<String>()).unwrap();
    }
    let golden = fs::read_to_string(path).unwrap();
    assert!(golden.lines().count() > 40);
    for stored in golden.lines() {
        let bytes = hex::decode(stored.split_once('\t').unwrap().0).unwrap();
        assert_eq!(line::<R>(&decode(&bytes).unwrap()), stored);
    }
}

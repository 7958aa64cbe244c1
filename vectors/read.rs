//! Reads a file of vectors. The tests of several crates include this.

use std::{env, fs, path::PathBuf};

use serde_json::Value;

/// The cases of a file, and their tolerance.
pub fn vectors(name: &str) -> (Vec<Value>, f64) {
    let file = file(name);
    (list(&file, "cases"), file["abs_tolerance"].as_f64().unwrap_or_default())
}

pub fn list(file: &Value, key: &str) -> Vec<Value> {
    let cases = file[key].as_array().cloned().unwrap_or_default();
    assert!(!cases.is_empty(), "the file has no {key}");
    cases
}

/// `$REGNAL_VECTORS/<name>`, or else the project's copy.
pub fn file(name: &str) -> Value {
    let dir =
        env::var_os("REGNAL_VECTORS").map_or(concat!(env!("CARGO_MANIFEST_DIR"), "/../vectors").into(), PathBuf::from);
    let path = dir.join(name);
    serde_json::from_slice(&fs::read(&path).unwrap_or_else(|error| panic!("{path:?}: {error}"))).unwrap()
}

pub fn get<T: serde::de::DeserializeOwned>(value: &Value) -> T {
    serde_json::from_value(value.clone()).unwrap_or_else(|error| panic!("{value}: {error}"))
}

//! Reads a file of vectors. The tests of several crates include this.

use std::{env, fs, path::PathBuf};

use serde_json::Value;

/// The cases of `$REGNAL_VECTORS/<name>`, or else of the project's copy, and their tolerance.
pub fn vectors(name: &str) -> (Vec<Value>, f64) {
    let dir =
        env::var_os("REGNAL_VECTORS").map_or(concat!(env!("CARGO_MANIFEST_DIR"), "/../vectors").into(), PathBuf::from);
    let path = dir.join(name);
    let file: Value =
        serde_json::from_slice(&fs::read(&path).unwrap_or_else(|error| panic!("{path:?}: {error}"))).unwrap();
    let cases = file["cases"].as_array().cloned().unwrap_or_default();
    assert!(!cases.is_empty(), "{path:?} has no cases");
    (cases, file["abs_tolerance"].as_f64().unwrap_or_default())
}

pub fn get<T: serde::de::DeserializeOwned>(value: &Value) -> T {
    serde_json::from_value(value.clone()).unwrap_or_else(|error| panic!("{value}: {error}"))
}

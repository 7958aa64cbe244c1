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
    serde_json::from_str(&text(name)).unwrap()
}

/// For cases in which the order of keys matters.
pub fn text(name: &str) -> String {
    let dir =
        env::var_os("REGNAL_VECTORS").map_or(concat!(env!("CARGO_MANIFEST_DIR"), "/../vectors").into(), PathBuf::from);
    let path = dir.join(name);
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path:?}: {error}"))
}

pub fn get<T: serde::de::DeserializeOwned>(value: &Value) -> T {
    serde_json::from_value(value.clone()).unwrap_or_else(|error| panic!("{value}: {error}"))
}

/// Every field of `expected` must be in `actual`.
#[allow(dead_code, reason = "not every crate compares numbers")]
pub fn assert_close(actual: &Value, expected: &Value, tolerance: f64, place: &str) {
    match expected {
        Value::Object(fields) => fields
            .iter()
            .for_each(|(key, value)| assert_close(&actual[key], value, tolerance, &format!("{place}.{key}"))),
        Value::Array(items) => {
            assert_eq!(actual.as_array().map(Vec::len), Some(items.len()), "{place}");
            items.iter().enumerate().for_each(|(index, item)| assert_close(&actual[index], item, tolerance, place));
        }
        Value::Number(number) => {
            let is_close = actual.as_f64().is_some_and(|actual| (actual - number.as_f64().unwrap()).abs() <= tolerance);
            assert!(is_close, "{place}: {actual} is not {expected}");
        }
        _ => assert_eq!(actual, expected, "{place}"),
    }
}

//! JSON with sorted keys and no whitespace, by whose hash Witness names things.

use std::io;

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

use crate::{Digest, python_json};

struct PythonFloats;

impl Formatter for PythonFloats {
    fn write_f64<W: ?Sized + io::Write>(&mut self, writer: &mut W, value: f64) -> io::Result<()> {
        writer.write_all(python_json::float(value).as_bytes())
    }
}

pub fn json(value: &impl Serialize) -> Vec<u8> {
    let (mut value, mut text) = (serde_json::to_value(value).unwrap_or_default(), Vec::new());
    value.sort_all_objects();
    _ = value.serialize(&mut Serializer::with_formatter(&mut text, PythonFloats));
    text
}

pub fn hash(value: &impl Serialize) -> Digest {
    Digest::of(json(value))
}

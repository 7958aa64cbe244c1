//! A log's length and root, as the body of a C2SP checkpoint.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use regnal_events::Digest;

const ORIGIN: &str = "regnal/log/v1";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Checkpoint {
    pub size: u64,
    pub root: Digest,
}

impl Checkpoint {
    /// Takes only what `Display` writes, so that no byte can change unnoticed.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let text = str::from_utf8(bytes).ok()?;
        let mut lines = text.lines().skip(1);
        let size = lines.next()?.parse().ok()?;
        let root = Digest(BASE64_STANDARD.decode(lines.next()?).ok()?.try_into().ok()?);
        Some(Self { size, root }).filter(|checkpoint| checkpoint.to_string() == text)
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{ORIGIN}\n{}\n{}", self.size, BASE64_STANDARD.encode(self.root.0))
    }
}

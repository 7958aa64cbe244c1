//! A checkpoint, as the validator's commitment on chain. The chain shows everyone the same one, so
//! a log cannot be shown in two versions that both agree with it.

use std::fmt;

use crate::Digest;

#[derive(Clone, Debug, PartialEq)]
pub struct Anchor {
    /// The first line of the log's checkpoints.
    pub origin: String,
    pub size: u64,
    pub root: Digest,
}

impl Anchor {
    /// `None` for any other commitment.
    pub fn parse(fields: &[Vec<u8>]) -> Option<Self> {
        let text = String::from_utf8(fields.concat()).ok()?;
        let [origin, size, root] = text.split(' ').collect::<Vec<_>>().try_into().ok()?;
        origin.starts_with("regnal/").then_some(Self {
            origin: origin.into(),
            size: size.parse().ok()?,
            root: root.parse().ok()?,
        })
    }
}

impl fmt::Display for Anchor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.origin, self.size, self.root)
    }
}

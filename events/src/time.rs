//! The chain's wall clock, for rules that name hours and weekdays.

use std::{
    fmt,
    ops::{Add, Sub},
};

use serde::{Deserialize, Serialize};

use crate::{Block, Blocks};

/// Seconds since 1970 began, in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Time(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Seconds(pub u64);

/// When something begins, by either of the chain's clocks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Start {
    Block(Block),
    /// The first block at or after this time.
    Time(Time),
}

impl Seconds {
    /// What the chain aims for. Blocks come late at times, and never early.
    pub const BLOCK: Self = Self(12);

    /// Rounded up.
    pub fn in_blocks(self) -> Blocks {
        Blocks(self.0.div_ceil(Self::BLOCK.0))
    }
}

impl Time {
    /// The span from `earlier` to now, or zero if that is still to come.
    pub fn since(self, earlier: Self) -> Seconds {
        Seconds(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Seconds> for Time {
    type Output = Self;

    fn add(self, span: Seconds) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl Sub<Seconds> for Time {
    type Output = Self;

    fn sub(self, span: Seconds) -> Self {
        Self(self.0.saturating_sub(span.0))
    }
}

impl From<Blocks> for Seconds {
    fn from(blocks: Blocks) -> Self {
        Self(blocks.0.saturating_mul(Self::BLOCK.0))
    }
}

impl From<Block> for Start {
    fn from(block: Block) -> Self {
        Self::Block(block)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = i64::try_from(self.0).ok().and_then(|seconds| jiff::Timestamp::from_second(seconds).ok());
        time.unwrap_or(jiff::Timestamp::MAX).strftime("%a %F %R UTC").fmt(f)
    }
}

impl fmt::Display for Start {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Block(block) => write!(f, "block {block}"),
            Self::Time(time) => time.fmt(f),
        }
    }
}

//! The units of chain time and of the metagraph.

use std::{fmt, ops::Add};

use serde::{Deserialize, Serialize};

macro_rules! unit {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

macro_rules! clock {
    ($name:ident) => {
        impl Add<Blocks> for $name {
            type Output = Self;

            fn add(self, span: Blocks) -> Self {
                Self(self.0.saturating_add(span.0))
            }
        }

        impl $name {
            /// The span from `earlier` to now, or zero if that is still to come.
            pub fn since(self, earlier: Self) -> Blocks {
                Blocks(self.0.saturating_sub(earlier.0))
            }
        }
    };
}

unit! {
    /// A block's number.
    Block(u64)
}
unit! {
    /// A span of blocks.
    Blocks(u64)
}
unit! {
    /// A reading of the clock that stands still during the node's outages. Deadlines use it, so
    /// that our downtime costs a miner nothing.
    Working(u64)
}
unit! {
    /// A place in the metagraph. The chain reuses them, so no state is keyed by one.
    Uid(u16)
}

clock!(Block);
clock!(Working);

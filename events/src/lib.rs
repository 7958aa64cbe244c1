//! What can happen in a competition, and what follows from it.
//!
//! Everything here is pure: no I/O, clock, threads or hash-map order. The node, `history` and
//! `audit` all run the one fold in [`State`].

// Money follows these functions, and auditors feed them logs written by strangers.
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing))]

mod anchor;
pub mod audit;
pub mod chain;
pub mod codec;
mod digest;
mod event;
pub mod evidence;
pub mod follow;
pub mod gas;
mod hotkey;
pub mod jobs;
mod order;
mod profile;
pub mod python_json;
pub mod reax;
mod rulebook;
pub mod sending;
mod signature;
mod state;
mod story;
mod time;
mod units;
pub mod weights;
mod what_if;
pub mod witness;
pub mod workers;

pub use anchor::Anchor;
pub use digest::Digest;
pub use event::{Decision, Event, Observation};
pub use hotkey::Hotkey;
pub use order::{Order, Quarantine, Role};
pub use profile::{Arithmetic, DeviceKind, Hardware, Profile, Reference};
pub use rulebook::{Alarm, Names, Need, Reign, Rulebook, Schedule, Stored, Unfit, Waiting};
pub use signature::{SIGNING_CONTEXT, Signature};
pub use state::State;
pub use story::rule_changes;
pub use time::{Seconds, Start, Time};
pub use units::{Block, Blocks, Uid, Working};
pub use what_if::{Review, Timeline, WhatIf};

/// Differs between any two builds whose states could differ.
pub const FOLD_FINGERPRINT: &str = env!("FOLD_FINGERPRINT");

/// Evaluates the expression with the given identifier standing for the named rulebook. This is the
/// one place that goes from a rulebook's name to its type.
#[macro_export]
macro_rules! with_rulebook {
    ($name:expr, $rulebook:ident => $body:expr) => {
        match $name {
            <$crate::gas::Gas as $crate::Rulebook>::NAME => {
                type $rulebook = $crate::gas::Gas;
                $body
            }
            <$crate::reax::Reax as $crate::Rulebook>::NAME => {
                type $rulebook = $crate::reax::Reax;
                $body
            }
            <$crate::witness::Witness as $crate::Rulebook>::NAME => {
                type $rulebook = $crate::witness::Witness;
                $body
            }
            <$crate::follow::Follow as $crate::Rulebook>::NAME => {
                type $rulebook = $crate::follow::Follow;
                $body
            }
            other => Err($crate::Unfit(format!("this release does not know the rulebook {other:?}; upgrade regnal")))?,
        }
    };
}

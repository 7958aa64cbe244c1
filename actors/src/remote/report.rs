//! How the fleet is doing, for its operator.

use std::fmt;

use regnal_events::Alarm;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub workers: Vec<Standing>,
    /// Shards that wait for a worker.
    pub waiting: usize,
    /// Results that no listed worker had signed.
    pub refused: u64,
    #[serde(skip)]
    pub alarms: Vec<Alarm>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Standing {
    pub name: String,
    pub state: Condition,
    pub device: Option<String>,
    /// Since the worker started.
    pub samples: u64,
    pub busy_seconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Idle,
    Busy,
    Absent,
    SetAside,
    OtherRelease,
}

impl Condition {
    pub fn is_up(self) -> bool {
        matches!(self, Self::Idle | Self::Busy)
    }

    pub(super) fn remedy(self) -> Option<&'static str> {
        match self {
            Self::Idle | Self::Busy => None,
            Self::Absent => Some("start it, or take it off the list"),
            Self::SetAside => Some("see docs/workers.md before you reinstate it or take it off the list"),
            Self::OtherRelease => Some("give it the node's"),
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Idle => "idle",
            Self::Busy => "busy",
            Self::Absent => "absent",
            Self::SetAside => "set aside",
            Self::OtherRelease => "of another release",
        })
    }
}

//! Blocks, and when they were.

use std::{collections::BTreeMap, fmt, str::FromStr};

use anyhow::Result;
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use regnal_events::{Block, Decision, Event, Observation, Rulebook, State, Time, chain::Header};
use regnal_storage::{Source, replay::Replayed};

/// Where to stop reading a log.
#[derive(Clone, Copy, Debug)]
pub enum Moment {
    Block(Block),
    Time(Timestamp),
}

#[derive(clap::Args)]
pub struct AtArg {
    /// As things stood at the end of this block or UTC day, or at a time such as 2027-01-31T12:00
    #[arg(long, value_name = "BLOCK|DATE")]
    at: Option<Moment>,
}

/// The times of the blocks in which the rules decided something.
#[derive(Default)]
pub struct Calendar(BTreeMap<Block, Utc>);

#[derive(Clone, Copy)]
pub struct Utc(Timestamp);

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let civil = || {
            let time: DateTime = text.parse().ok()?;
            let time = if text.contains(['T', 't', ' ']) { time } else { time.end_of_day() };
            TimeZone::UTC.to_timestamp(time).ok()
        };
        let time = || text.parse().ok().or_else(civil).map(Self::Time);
        text.parse()
            .ok()
            .map(Block)
            .map(Self::Block)
            .or_else(time)
            .ok_or("write a block's number, or a date such as 2027-01-31")
    }
}

/// A time of day on a date, in UTC unless it gives an offset.
pub fn parse_time(text: &str) -> Result<Time, &'static str> {
    let seconds = match text.parse() {
        Ok(Moment::Time(time)) if text.trim().contains(['T', 't', ' ']) => time.as_second().try_into().ok(),
        _ => None,
    };
    seconds.map(Time).ok_or("write a date and a time, such as 2027-01-31T14:30, which is in UTC")
}

impl AtArg {
    pub fn is_now(&self) -> bool {
        self.at.is_none()
    }

    /// Shows each event up to that moment, with its index and the state before it.
    pub fn walk<R: Rulebook>(
        &self,
        source: &dyn Source,
        mut see: impl FnMut(u64, &State<R>, &Event<R>),
    ) -> Result<State<R>> {
        let is_later = |header: &Header| match self.at {
            Some(Moment::Block(block)) => header.number > block,
            Some(Moment::Time(time)) => Utc::of(header).0 > time,
            None => false,
        };
        let (mut index, mut is_past) = (0, false);
        let replayed = Replayed::<R>::default().finish(source, |state, event| {
            is_past |= matches!(event, Event::Observed(Observation::Block { header, .. }) if is_later(header));
            index += 1;
            (!is_past).then(|| see(index, state, event)).is_some()
        })?;
        replayed.state.ok_or_else(|| anyhow::anyhow!("the log has no events"))
    }
}

impl Calendar {
    pub fn see<R: Rulebook>(&mut self, state: &State<R>, event: &Event<R>) {
        let is_ruling = matches!(
            event,
            Event::Decided(Decision::Ruled(_))
                | Event::Observed(Observation::Ordered { .. } | Observation::Reported(_))
        );
        if let Some(header) = state.chain().head().filter(|_| is_ruling) {
            self.0.insert(header.number, Utc::of(header));
        }
    }

    pub fn time(&self, block: Block) -> Option<Utc> {
        self.0.get(&block).copied()
    }

    pub fn tell(&self, block: Block) -> String {
        self.time(block).map_or(block.to_string(), |time| format!("{block} ({time})"))
    }
}

impl Utc {
    pub fn of(header: &Header) -> Self {
        let time = i64::try_from(header.unix_ms).ok().and_then(|ms| Timestamp::from_millisecond(ms).ok());
        Self(time.unwrap_or(Timestamp::MAX))
    }

    pub fn rfc_3339(self) -> String {
        self.0.to_string()
    }
}

impl fmt::Display for Utc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.strftime("%F %R UTC").fmt(f)
    }
}

impl serde::Serialize for Utc {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.rfc_3339())
    }
}

impl<'de> serde::Deserialize<'de> for Utc {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(serde::de::Error::custom)
    }
}

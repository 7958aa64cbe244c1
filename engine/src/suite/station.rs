//! GAS-Station's layout: parquet rows, filed by week, that point into archives.

use std::collections::BTreeMap;

use jiff::{Timestamp, tz::Offset};
use regnal_events::{Digest, Hotkey, Seconds, Time};

use super::{Dataset, Format, Store, draw::Listed, files::Entry, parquet};
use crate::Result;

const WEEK: Seconds = Seconds(7 * 24 * 3600);
/// This one, and the four before.
const WEEKS: u64 = 5;

/// The ISO week of a time, as in `2026W07`.
pub fn week_of(time: Time) -> String {
    let time = i64::try_from(time.0).ok().and_then(|seconds| Timestamp::from_second(seconds).ok()).unwrap_or_default();
    let date = Offset::UTC.to_datetime(time).date().iso_week_date();
    format!("{}W{:02}", date.year(), date.week())
}

fn is_filed(entry: &Entry) -> bool {
    let is_week = |part: &[u8]| part[4] == b'W' && part[..4].iter().chain(&part[5..]).all(u8::is_ascii_digit);
    entry.name.as_bytes().windows(7).any(is_week)
}

/// The files of the latest week that has any, newest first. `None` if they are not filed by week.
pub(super) fn latest_week(entries: &[Entry], now: Time) -> Option<Vec<Entry>> {
    let of_week = |back: u64| {
        let week = week_of(Time(now.0.saturating_sub(back * WEEK.0)));
        Some(Vec::from_iter(entries.iter().rev().filter(|entry| entry.name.contains(&week)).cloned()))
            .filter(|files| !files.is_empty())
    };
    (entries.is_empty() || entries.iter().any(is_filed)).then(|| (0..WEEKS).find_map(of_week).unwrap_or_default())
}

/// The week's newest items, up to `cap`, ranked by age. `None` if its rows point to no archives.
pub(super) fn newest(week: &[Entry], dataset: &Dataset, cap: usize, store: &Store) -> Result<Option<Vec<Listed>>> {
    let mut rows = Vec::new();
    for index in week.iter().filter(|entry| matches!(entry.format, Format::Parquet { .. })) {
        let pointers = parquet::text_columns(index.open()?, ["archive_filename", "file_path_in_archive"]);
        let Some(pointers) = pointers.map_err(|error| index.fault(error))? else { return Ok(None) };
        let makers = parquet::text_columns(index.open()?, ["generator_hotkey"])
            .map_err(|error| index.fault(error))?
            .unwrap_or_default();
        let maker = |row: usize| makers.get(row).and_then(|[hotkey]| hotkey.parse::<Hotkey>().ok());
        rows.extend(pointers.into_iter().enumerate().rev().map(|(row, pointer)| (pointer, maker(row))));
        if rows.len() >= cap {
            break;
        }
    }
    rows.truncate(cap);
    let rank = |age: usize| Digest(std::array::from_fn(|byte| age.to_be_bytes().get(byte).copied().unwrap_or(0)));
    let mut wanted = BTreeMap::<&str, BTreeMap<&str, _>>::new();
    for (age, ([archive, member], maker)) in rows.iter().enumerate() {
        wanted.entry(archive).or_default().entry(member).or_insert((rank(age), *maker));
    }
    let mut listed = Vec::new();
    for mut entry in week.iter().cloned() {
        let Some(wanted) = wanted.get(entry.name.rsplit('/').next().unwrap_or_default()) else { continue };
        let (mut items, mut generators) = (Vec::new(), BTreeMap::new());
        for (item, &(rank, maker)) in
            entry.list(dataset, store)?.into_iter().filter_map(|(item, name)| Some((item, wanted.get(name.as_str())?)))
        {
            items.push((rank, item));
            generators.extend(maker.map(|maker| (item, maker)));
        }
        items.sort_unstable();
        listed.push(Listed { entry, items, generators });
    }
    Ok(Some(listed).filter(|_| !rows.is_empty() || week.is_empty()))
}

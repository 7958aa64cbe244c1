//! Tables as people save them: with any usual separator, a title above the header, or empty rows.

use anyhow::{Result, ensure};
use csv::{ReaderBuilder, StringRecord, Trim};

/// Each with the number of its line.
pub type Rows = Vec<(u64, StringRecord)>;

/// The first of these names that a header has, whatever its case.
pub fn column(header: &StringRecord, wanted: &[&str]) -> Option<usize> {
    let names: Vec<_> = header.iter().map(|name| name.to_lowercase().replace([' ', '-'], "_")).collect();
    wanted.iter().find_map(|wanted| names.iter().position(|name| name == wanted))
}

/// What `header` makes of the first row that it accepts, and the rows below that.
pub fn read<T>(text: &str, header: impl Fn(&StringRecord) -> Option<T>) -> Result<Option<(T, Rows)>> {
    for separator in *b",;\t|" {
        let mut reader = ReaderBuilder::new();
        let reader =
            reader.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All).from_reader(text.as_bytes());
        let (mut rows, mut kept) = (reader.into_records(), Rows::new());
        let Some((columns, width)) = rows.by_ref().flatten().find_map(|row| Some((header(&row)?, row.len()))) else {
            continue;
        };
        for row in rows {
            let row = row?;
            // The reader's position is before the line ends that it skips.
            let (line, start) = row.position().map_or((0, 0), |position| (position.line(), position.byte() as usize));
            let skipped = text.bytes().skip(start).take_while(|byte| b"\r\n".contains(byte));
            let line = line + skipped.filter(|byte| *byte == b'\n').count() as u64;
            let is_blank = |cell: &str| cell.chars().all(|c| matches!(c, '-' | ':' | '`'));
            ensure!(
                row.iter().skip(width).all(str::is_empty),
                "line {line} has more cells than the header; quote those with a separator in them"
            );
            kept.extend((!row.iter().all(is_blank)).then_some((line, row)));
        }
        return Ok(Some((columns, kept)));
    }
    Ok(None)
}

//! Media in parquet files, read a column at a time and only from the row groups needed.

use parquet::{
    basic::Type as Physical,
    column::reader::{ColumnReader, ColumnReaderImpl},
    data_type::DataType,
    file::reader::{FileReader, RowGroupReader, SerializedFileReader},
    record::Field,
    schema::types::{SchemaDescriptor, Type},
};
use regnal_events::gas::Lane;

use super::{
    Dataset,
    container::{Fallible, Items},
    reader::Reader as File,
};
use crate::media::wav;

type Reader = SerializedFileReader<File>;

/// The media columns, and the items in them.
pub fn list(file: File, dataset: &Dataset) -> Fallible<(Vec<usize>, Items)> {
    let reader = Reader::new(file)?;
    let metadata = reader.metadata().file_metadata();
    let columns = media_columns(metadata.schema_descr(), dataset)?;
    let rows = match (&dataset.filter_column, &dataset.filter_value) {
        (Some(column), Some(value)) => matching_rows(&reader, column, value)?,
        (None, None) => (0..metadata.num_rows().try_into()?).collect(),
        _ => return Err("give both `filter_column` and `filter_value`, or neither".into()),
    };
    let width = columns.len() as u64;
    let items = rows.into_iter().flat_map(|row| row * width..(row + 1) * width).map(|item| (item, item.to_string()));
    Ok((columns, items.collect()))
}

fn media_columns(schema: &SchemaDescriptor, dataset: &Dataset) -> Fallible<Vec<usize>> {
    // A cell is bytes, or a struct with bytes or a sound's samples in it. Text, such as a path, is neither.
    let mut candidates: Vec<(usize, &str)> = Vec::new();
    for (index, column) in schema.columns().iter().enumerate() {
        let is_bytes = column.physical_type() == Physical::BYTE_ARRAY
            && column.max_rep_level() == 0
            && column.converted_type() != parquet::basic::ConvertedType::UTF8;
        match column.path().parts() {
            [name] if is_bytes => candidates.push((index, name)),
            [name, field] if is_bytes && field == "bytes" => candidates.push((index, name)),
            [name, ..] if dataset.modality == Lane::Audio && rate_column(schema, index).is_some() => {
                candidates.push((index, name))
            }
            _ => {}
        }
    }
    let find = |matches: &dyn Fn(&str) -> bool| {
        candidates.iter().find(|(_, name)| matches(&name.to_lowercase())).map(|(index, _)| *index)
    };
    let missing = |wanted: &str| {
        let names: Vec<_> = candidates.iter().map(|(_, name)| name).collect();
        let remedy = match names.is_empty() {
            true => "a cell must be bytes or a struct with `bytes`, not text or a list".into(),
            false => format!("set `data_columns` to one of {names:?}"),
        };
        format!("no column of bytes is called {wanted:?}; {remedy}").into()
    };
    let modality = dataset.modality.as_str();
    match dataset.data_columns.as_deref() {
        None | Some([]) => {
            let others: &[_] = if dataset.modality == Lane::Image { &[] } else { &["bytes", "content", "data"] };
            let resembling = |word: &&str| find(&|name| name.contains(word) && !name.contains("_id"));
            let found = find(&|name| name == modality).or_else(|| [modality].iter().chain(others).find_map(resembling));
            Ok(vec![found.ok_or_else(|| missing(modality))?])
        }
        Some(names) => names
            .iter()
            .map(|wanted| find(&|name| name == wanted.to_lowercase()).ok_or_else(|| missing(wanted)))
            .collect(),
    }
}

/// For a column that is a sound's `array`, the `sampling_rate` beside it.
fn rate_column(schema: &SchemaDescriptor, column: usize) -> Option<usize> {
    let array = schema
        .columns()
        .get(column)
        .filter(|array| [Physical::FLOAT, Physical::DOUBLE].contains(&array.physical_type()))?;
    let [name, field, ..] = array.path().parts() else { return None };
    schema
        .columns()
        .iter()
        .position(|other| field == "array" && other.path().parts() == [name.as_str(), "sampling_rate"])
}

/// These columns of each row, as text. `None` if one is missing.
fn texts<const N: usize>(reader: &Reader, columns: [&str; N]) -> Fallible<Option<Vec<[String; N]>>> {
    let schema = reader.metadata().file_metadata().schema();
    let fields = columns.iter().map(|column| schema.get_fields().iter().find(|field| field.name() == *column).cloned());
    let Some(fields) = fields.collect() else { return Ok(None) };
    let mut rows = Vec::new();
    for row in reader.get_row_iter(Some(Type::group_type_builder(schema.name()).with_fields(fields).build()?))? {
        let mut cells = row?
            .into_columns()
            .into_iter()
            .map(|(_, field)| if let Field::Str(text) = field { text } else { field.to_string() });
        rows.push(std::array::from_fn(|_| cells.next().unwrap_or_default()));
    }
    Ok(Some(rows))
}

pub fn text_columns<const N: usize>(file: File, columns: [&str; N]) -> Fallible<Option<Vec<[String; N]>>> {
    texts(&Reader::new(file)?, columns)
}

fn matching_rows(reader: &Reader, column: &str, value: &serde_json::Value) -> Fallible<Vec<u64>> {
    let cells = texts(reader, [column])?
        .ok_or_else(|| format!("`filter_column` is {column:?}, and there is no such column"))?;
    // Compared as text, so that `1` and `"1"` in the suite mean the same.
    let wanted = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    Ok((0..).zip(cells).filter(|(_, [cell])| *cell == wanted).map(|(row, _)| row).collect())
}

/// One column of media in a row group.
struct Cells {
    media: ColumnReader,
    rates: Option<ColumnReader>,
    next_row: u64,
}

const CHANGED: &str = "its columns have changed";

fn values<T: DataType>(column: &mut ColumnReaderImpl<T>, skipped: usize) -> Fallible<Vec<T::T>> {
    let mut values = Vec::new();
    column.skip_records(skipped)?;
    column.read_records(1, Some(&mut Vec::new()), Some(&mut Vec::new()), &mut values)?;
    Ok(values)
}

impl Cells {
    fn open(group: &dyn RowGroupReader, column: usize, next_row: u64) -> Fallible<Self> {
        let schema = group.metadata().schema_descr();
        let media =
            group.get_column_reader(Some(column).filter(|column| *column < schema.num_columns()).ok_or(CHANGED)?)?;
        Ok(Self {
            media,
            rates: rate_column(schema, column).map(|rates| group.get_column_reader(rates)).transpose()?,
            next_row,
        })
    }

    fn at(&mut self, row: u64) -> Fallible<Vec<u8>> {
        let skipped = (row - std::mem::replace(&mut self.next_row, row + 1)) as usize;
        let sound = match &mut self.media {
            ColumnReader::ByteArrayColumnReader(cells) => {
                return Ok(values(cells, skipped)?.first().map(|cell| cell.data().into()).unwrap_or_default());
            }
            ColumnReader::FloatColumnReader(cells) => values(cells, skipped)?,
            ColumnReader::DoubleColumnReader(cells) => {
                values(cells, skipped)?.iter().map(|value| *value as f32).collect()
            }
            _ => return Err(CHANGED.into()),
        };
        let rate = match &mut self.rates {
            Some(ColumnReader::Int32ColumnReader(cells)) => values(cells, skipped)?.pop().map(i64::from),
            Some(ColumnReader::Int64ColumnReader(cells)) => values(cells, skipped)?.pop(),
            _ => return Err("its `sampling_rate` is not a whole number".into()),
        };
        Ok(rate
            .filter(|rate| (1..1 << 24).contains(rate) && !sound.is_empty())
            .map(|rate| wav(&sound, rate as u32))
            .unwrap_or_default())
    }
}

/// A null cell is read as empty.
pub fn read(file: File, columns: &[usize], mut items: &[u64], visit: &mut dyn FnMut(Vec<u8>) -> bool) -> Fallible<()> {
    let reader = Reader::new(file)?;
    let (width, mut first_row) = (columns.len() as u64, 0);
    for (index, metadata) in reader.metadata().row_groups().iter().enumerate() {
        let end = first_row + u64::try_from(metadata.num_rows())?;
        let here;
        (here, items) = items.split_at(items.partition_point(|item| item / width < end));
        if !here.is_empty() {
            let group = reader.get_row_group(index)?;
            let mut cells =
                columns.iter().map(|column| Cells::open(&*group, *column, first_row)).collect::<Fallible<Vec<_>>>()?;
            for item in here {
                if !visit(cells[(item % width) as usize].at(item / width)?) {
                    return Ok(());
                }
            }
        }
        first_row = end;
    }
    Ok(())
}

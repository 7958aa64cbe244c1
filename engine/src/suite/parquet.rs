//! Media in parquet files, read a column at a time and only from the row groups needed.

use std::fs::File;

use parquet::{
    basic::Type as Physical,
    column::reader::ColumnReader,
    file::reader::{FileReader, SerializedFileReader},
    record::Field,
    schema::types::{SchemaDescriptor, Type},
};

use super::{Dataset, container::Fallible};

type Reader = SerializedFileReader<File>;
/// The place and name of each item.
type Items = Vec<(u64, String)>;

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
    // A cell is bytes, or a struct with bytes in it. Text, such as a path, is neither.
    let candidates: Vec<(usize, &str)> = (schema.columns().iter().enumerate())
        .filter(|(_, column)| column.physical_type() == Physical::BYTE_ARRAY && column.max_rep_level() == 0)
        .filter(|(_, column)| column.converted_type() != parquet::basic::ConvertedType::UTF8)
        .filter_map(|(index, column)| match column.path().parts() {
            [name] => Some((index, name.as_str())),
            [name, field] if field == "bytes" => Some((index, name.as_str())),
            _ => None,
        })
        .collect();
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
            let resembling = || find(&|name| name.contains(modality) && !name.contains("_id"));
            Ok(vec![find(&|name| name == modality).or_else(resembling).ok_or_else(|| missing(modality))?])
        }
        Some(names) => names
            .iter()
            .map(|wanted| find(&|name| name == wanted.to_lowercase()).ok_or_else(|| missing(wanted)))
            .collect(),
    }
}

fn matching_rows(reader: &Reader, column: &str, value: &serde_json::Value) -> Fallible<Vec<u64>> {
    let schema = reader.metadata().file_metadata().schema();
    let field = schema.get_fields().iter().find(|field| field.name() == column);
    let field = field.ok_or_else(|| format!("`filter_column` is {column:?}, and there is no such column"))?;
    let projection = Type::group_type_builder(schema.name()).with_fields(vec![field.clone()]).build()?;
    // Compared as text, so that `1` and `"1"` in the suite mean the same.
    let wanted = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let mut rows = Vec::new();
    for (index, row) in (0..).zip(reader.get_row_iter(Some(projection))?) {
        let matches = row?.get_column_iter().any(|(_, field)| match field {
            Field::Str(text) => *text == wanted,
            other => other.to_string() == wanted,
        });
        rows.extend(matches.then_some(index));
    }
    Ok(rows)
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
            let open = |&column: &usize| match (column < metadata.num_columns())
                .then(|| group.get_column_reader(column))
                .transpose()?
            {
                Some(ColumnReader::ByteArrayColumnReader(cells)) => Ok((cells, first_row)),
                _ => Err("its columns have changed".into()),
            };
            let mut cursors = columns.iter().map(open).collect::<Fallible<Vec<_>>>()?;
            for item in here {
                let ((cells, next_row), row) = (&mut cursors[(item % width) as usize], item / width);
                cells.skip_records((row - *next_row) as usize)?;
                *next_row = row + 1;
                let mut values = Vec::new();
                cells.read_records(1, Some(&mut Vec::new()), None, &mut values)?;
                if !visit(values.first().map(|cell| cell.data().to_vec()).unwrap_or_default()) {
                    return Ok(());
                }
            }
        }
        first_row = end;
    }
    Ok(())
}

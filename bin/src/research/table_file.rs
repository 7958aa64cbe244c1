//! Writing one table, a row at a time, as CSV or Parquet.

use std::{fs::File, path::Path};

use anyhow::Result;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Text,
    Integer,
    Number,
}

/// Its name, its kind and what it means.
pub type Column = (&'static str, Kind, &'static str);

pub enum Cell {
    Empty,
    Text(String),
    Integer(i64),
    Number(f64),
}

pub trait TableFile {
    fn push(&mut self, row: Vec<Cell>) -> Result<()>;
    fn close(self: Box<Self>) -> Result<()>;
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Csv,
    #[cfg(feature = "node")]
    Parquet,
}

impl Format {
    pub fn create(self, dir: &Path, name: &str, columns: &[Column]) -> Result<Box<dyn TableFile>> {
        Ok(match self {
            Self::Csv => {
                let mut writer = csv::Writer::from_path(dir.join(format!("{name}.csv")))?;
                writer.write_record(columns.iter().map(|(name, ..)| name))?;
                Box::new(writer)
            }
            #[cfg(feature = "node")]
            Self::Parquet => {
                Box::new(parquet_file::Parquet::new(File::create(dir.join(format!("{name}.parquet")))?, columns)?)
            }
        })
    }
}

impl Cell {
    pub fn text(text: impl ToString) -> Self {
        Self::Text(text.to_string())
    }

    pub fn integer(number: impl TryInto<i64>) -> Self {
        number.try_into().map_or(Self::Empty, Self::Integer)
    }
}

impl TableFile for csv::Writer<File> {
    fn push(&mut self, row: Vec<Cell>) -> Result<()> {
        Ok(self.write_record(row.into_iter().map(|cell| match cell {
            Cell::Empty => String::new(),
            // A spreadsheet would take it for a formula.
            Cell::Text(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => format!("'{text}"),
            Cell::Text(text) => text,
            Cell::Integer(integer) => integer.to_string(),
            Cell::Number(number) => format!("{number:?}"),
        }))?)
    }

    fn close(mut self: Box<Self>) -> Result<()> {
        Ok(self.flush()?)
    }
}

#[cfg(feature = "node")]
mod parquet_file {
    use std::fs::File;

    use anyhow::Result;
    use parquet::{
        basic::Compression,
        data_type::{ByteArray, ByteArrayType, DataType, DoubleType, Int64Type},
        file::{
            properties::WriterProperties,
            writer::{SerializedColumnWriter, SerializedFileWriter},
        },
        schema::parser::parse_message_type,
    };

    use super::{Cell, Column, Kind, TableFile};

    const GROUP_ROWS: usize = 1 << 16;

    pub struct Parquet {
        writer: SerializedFileWriter<File>,
        columns: Vec<(Kind, Vec<Cell>)>,
    }

    impl Parquet {
        pub fn new(file: File, columns: &[Column]) -> Result<Self> {
            let field = |(name, kind, _): &Column| match kind {
                Kind::Text => format!("optional binary {name} (STRING);"),
                Kind::Integer => format!("optional int64 {name};"),
                Kind::Number => format!("optional double {name};"),
            };
            let schema =
                parse_message_type(&format!("message table {{ {} }}", columns.iter().map(field).collect::<String>()))?;
            let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
            let writer = SerializedFileWriter::new(file, schema.into(), properties.into())?;
            Ok(Self { writer, columns: columns.iter().map(|(_, kind, _)| (*kind, Vec::new())).collect() })
        }

        fn write_group(&mut self) -> Result<()> {
            let mut group = self.writer.next_row_group()?;
            for (kind, cells) in &mut self.columns {
                let (column, cells) =
                    (group.next_column()?.expect("the schema has these columns"), std::mem::take(cells));
                match kind {
                    Kind::Text => write::<ByteArrayType>(column, cells, |cell| {
                        if let Cell::Text(text) = cell { Some(ByteArray::from(text.into_bytes())) } else { None }
                    }),
                    Kind::Integer => write::<Int64Type>(column, cells, |cell| {
                        if let Cell::Integer(integer) = cell { Some(integer) } else { None }
                    }),
                    Kind::Number => write::<DoubleType>(column, cells, |cell| {
                        if let Cell::Number(number) = cell { Some(number) } else { None }
                    }),
                }?;
            }
            Ok(group.close().map(drop)?)
        }
    }

    fn write<T: DataType>(
        mut column: SerializedColumnWriter,
        cells: Vec<Cell>,
        value: fn(Cell) -> Option<T::T>,
    ) -> Result<()> {
        let values: Vec<_> = cells.into_iter().map(value).collect();
        let present: Vec<i16> = values.iter().map(|value| value.is_some().into()).collect();
        column.typed::<T>().write_batch(&values.into_iter().flatten().collect::<Vec<_>>(), Some(&present), None)?;
        Ok(column.close()?)
    }

    impl TableFile for Parquet {
        fn push(&mut self, row: Vec<Cell>) -> Result<()> {
            self.columns.iter_mut().zip(row).for_each(|((_, cells), cell)| cells.push(cell));
            if self.columns[0].1.len() == GROUP_ROWS { self.write_group() } else { Ok(()) }
        }

        fn close(mut self: Box<Self>) -> Result<()> {
            if !self.columns[0].1.is_empty() {
                self.write_group()?;
            }
            Ok(self.writer.close().map(drop)?)
        }
    }
}

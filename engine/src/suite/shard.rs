//! Writing to GAS-Station, in upstream's layout.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    sync::Arc,
};

use flate2::{Compression, write::GzEncoder};
use parquet::{
    data_type::{BoolType, ByteArray, ByteArrayType, Int64Type},
    file::writer::SerializedFileWriter,
    schema::parser::parse_message_type,
};
use regnal_events::{Digest, Hotkey, Time, gas::Lane};
use tempfile::NamedTempFile;

use super::{
    container::{Fallible, is_media},
    week_of,
};
use crate::{Result, host};

/// Media that came to GAS-Station at one time, in one lane.
pub struct Shard<'a> {
    pub lane: Lane,
    pub time: Time,
    /// Tells it from others of the same time.
    pub name: &'a str,
    pub validator: Hotkey,
    pub items: Vec<Shelved>,
}

pub struct Shelved {
    pub file: PathBuf,
    pub digest: Digest,
    pub extension: String,
    /// With its uid. `None` if the validator made it.
    pub generator: Option<(Hotkey, Option<u16>)>,
    pub model: Option<String>,
    pub signer: Option<String>,
    pub prompt: String,
    /// Height, then width.
    pub size: [u32; 2],
}

enum Cell {
    Text(String),
    Number(i64),
    Flag(bool),
}

impl Shard<'_> {
    /// The rows go last, so that a reader never meets one without its media.
    pub fn write(&self, root: &Path) -> Result<()> {
        let (week, name) =
            (week_of(self.time), format!("shard-{:.8}-{}-{}", self.validator.to_string(), self.time.0, self.name));
        let archive = format!("{name}.tar.gz");
        put(&root.join("archives").join(&week).join(&archive), |file| {
            let mut tar = tar::Builder::new(GzEncoder::new(file, Compression::none()));
            tar.mode(tar::HeaderMode::Deterministic);
            self.items.iter().try_for_each(|item| tar.append_path_with_name(&item.file, self.member(item)))?;
            Ok(tar.into_inner()?.finish().map(drop)?)
        })?;
        put(&root.join(format!("data_{week}/{name}.parquet")), |file| {
            table(file, &self.items.iter().map(|item| self.row(item, &archive, &week)).collect::<Fallible<Vec<_>>>()?)
        })
    }

    /// It must have one of the lane's extensions, though only the bytes say what it is.
    fn member(&self, item: &Shelved) -> String {
        let named = |extension: &str| format!("{}.{extension}", item.digest);
        Some(named(&item.extension))
            .filter(|name| is_media(name, self.lane))
            .unwrap_or_else(|| named(if self.lane == Lane::Video { "mp4" } else { "png" }))
    }

    fn row(&self, item: &Shelved, archive: &str, week: &str) -> Fallible<Vec<(&'static str, Cell)>> {
        let text = |value: &dyn ToString| Cell::Text(value.to_string());
        let (generator, uid) = item.generator.unwrap_or((self.validator, None));
        Ok(vec![
            ("media_id", text(&item.digest)),
            ("media_hash", text(&item.digest)),
            ("archive_filename", text(&archive)),
            ("file_path_in_archive", text(&self.member(item))),
            ("validator_hotkey", text(&self.validator)),
            ("generator_hotkey", text(&item.generator.map(|_| generator.to_string()).unwrap_or_default())),
            ("generator_uid", Cell::Number(uid.map_or(-1, i64::from))),
            ("generator_type", text(&if item.generator.is_some() { "miner" } else { "validator" })),
            ("model_name", text(&item.model.as_deref().unwrap_or("unknown"))),
            ("c2pa_issuer", text(&item.signer.as_deref().unwrap_or_default())),
            ("prompt_id", text(&Digest::of(&item.prompt))),
            ("prompt_content", text(&item.prompt)),
            ("modality", text(&self.lane)),
            ("media_type", text(&"synthetic")),
            ("format", text(&item.extension.to_uppercase())),
            ("resolution", text(&format!("{}x{}", item.size[1], item.size[0]))),
            ("file_size", Cell::Number(item.file.metadata()?.len().try_into()?)),
            ("verified", Cell::Flag(item.generator.is_some())),
            ("timestamp", Cell::Number(self.time.0.try_into()?)),
            ("week_partition", text(&week)),
        ])
    }
}

fn table(file: &File, rows: &[Vec<(&str, Cell)>]) -> Fallible<()> {
    let field = |(name, cell): &(&str, Cell)| match cell {
        Cell::Text(_) => format!("required binary {name} (STRING);"),
        Cell::Number(_) => format!("required int64 {name};"),
        Cell::Flag(_) => format!("required boolean {name};"),
    };
    let schema = format!("message shard {{ {} }}", String::from_iter(rows.first().into_iter().flatten().map(field)));
    let mut writer = SerializedFileWriter::new(file, Arc::new(parse_message_type(&schema)?), Default::default())?;
    let (mut group, mut index) = (writer.next_row_group()?, 0);
    while let Some(mut column) = group.next_column()? {
        for row in rows {
            match &row[index].1 {
                Cell::Text(text) => {
                    column.typed::<ByteArrayType>().write_batch(&[ByteArray::from(text.as_str())], None, None)
                }
                Cell::Number(number) => column.typed::<Int64Type>().write_batch(&[*number], None, None),
                Cell::Flag(flag) => column.typed::<BoolType>().write_batch(&[*flag], None, None),
            }?;
        }
        column.close()?;
        index += 1;
    }
    group.close()?;
    Ok(writer.close().map(drop)?)
}

fn put(path: &Path, fill: impl FnOnce(&File) -> Fallible<()>) -> Result<()> {
    let dir = path.with_file_name("");
    let write = || -> Fallible<()> {
        fs::create_dir_all(&dir)?;
        let draft = NamedTempFile::new_in(&dir)?;
        fill(draft.as_file())?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        Ok(File::open(&dir)?.sync_all()?)
    };
    write().map_err(|error| host(path, error))
}

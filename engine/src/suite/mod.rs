//! Suite files: the datasets of a benchmark, in gasbench's format.

mod container;
mod draw;
mod parquet;

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use regnal_events::{
    Digest,
    gas::{Lane, MediaType},
};
use serde::{Deserialize, Deserializer, de};

pub(crate) use self::{
    container::{Container, Format, Span},
    draw::is_clutter,
};
use crate::{Result, host, other_keys::OtherKeys};

pub struct Suite {
    path: PathBuf,
    /// Of the file's bytes.
    pub digest: Digest,
    datasets: Vec<Dataset>,
}

/// Unknown keys are ignored, as upstream ignores them.
#[derive(Deserialize)]
struct File {
    datasets: Option<Vec<Dataset>>,
    image: Option<Vec<Dataset>>,
    video: Option<Vec<Dataset>>,
    audio: Option<Vec<Dataset>>,
}

#[derive(Deserialize)]
struct Dataset {
    name: String,
    path: PathBuf,
    #[serde(deserialize_with = "word")]
    modality: Lane,
    #[serde(deserialize_with = "word")]
    media_type: MediaType,
    source: Option<String>,
    source_format: Option<String>,
    archives_per_dataset: Option<i64>,
    media_per_archive: Option<i64>,
    include_paths: Option<Vec<String>>,
    exclude_paths: Option<Vec<String>>,
    data_columns: Option<Vec<String>>,
    filter_column: Option<String>,
    filter_value: Option<serde_json::Value>,
    #[serde(flatten)]
    other: OtherKeys,
}

fn word<'de, D: Deserializer<'de>, T: std::str::FromStr<Err = String>>(deserializer: D) -> Result<T, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
}

impl Suite {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = fs::read(path).map_err(|error| host(path, error))?;
        let file: File = serde_saphyr::from_reader(bytes.as_slice()).map_err(|error| host(path, error))?;
        let datasets: Vec<Dataset> =
            [file.datasets, file.image, file.video, file.audio].into_iter().flatten().flatten().collect();
        if datasets.is_empty() {
            return Err(host(path, "there are no datasets; list them under `datasets:`"));
        }
        let mut names = BTreeSet::new();
        if let Some(twin) = datasets.iter().find(|dataset| !names.insert((dataset.modality, &dataset.name))) {
            return Err(host(path, format_args!("two datasets are called {:?}; rename one", twin.name)));
        }
        for dataset in &datasets {
            let known = [
                ("source", dataset.source.is_some()),
                ("source_format", dataset.source_format.is_some()),
                ("archives_per_dataset", dataset.archives_per_dataset.is_some()),
                ("media_per_archive", dataset.media_per_archive.is_some()),
                ("include_paths", dataset.include_paths.is_some()),
                ("exclude_paths", dataset.exclude_paths.is_some()),
                ("data_columns", dataset.data_columns.is_some()),
                ("filter_column", dataset.filter_column.is_some()),
            ];
            dataset
                .other
                .check(&known)
                .map_err(|slip| host(path, format_args!("dataset {:?}: {slip}", dataset.name)))?;
        }
        Ok(Self { path: path.into(), digest: Digest::of(bytes), datasets })
    }
}

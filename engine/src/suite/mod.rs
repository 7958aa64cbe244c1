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
use crate::{Result, host};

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

#[derive(Debug, Deserialize)]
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
        // Absolute, so that a frozen version can be read from any working directory.
        let path = std::path::absolute(path).map_err(|error| host(path, error))?;
        Ok(Self { path, digest: Digest::of(bytes), datasets })
    }
}

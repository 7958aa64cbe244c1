//! Suite files: the datasets of a benchmark, in gasbench's format.

mod container;
mod draw;
mod files;
mod parquet;
mod reader;
mod robustness;
mod shard;
mod station;
mod store;

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use regnal_events::{
    Digest,
    gas::{DAMAGED, Group, Lane, MediaType},
};
use serde::{Deserialize, Deserializer, de};

pub use self::{
    container::MAX_ITEM_BYTES,
    draw::Supply,
    files::{Remote, RemoteFile, Source},
    reader::Blob,
    shard::{Shard, Shelved},
    station::week_of,
    store::Store,
};
pub(crate) use self::{
    container::{Container, Format, Span},
    files::is_clutter,
};
use crate::{Result, host, other_keys::OtherKeys};

pub struct Suite {
    path: PathBuf,
    /// What its datasets' paths are relative to.
    root: PathBuf,
    /// Of its bytes.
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
    path: String,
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

pub(crate) fn root_of(suite: &Path) -> PathBuf {
    if suite.is_dir() { suite.into() } else { suite.with_file_name("") }
}

impl Suite {
    /// A file, or a folder of them.
    pub fn read(path: &Path) -> Result<Self> {
        let mut paths = vec![path.into()];
        if path.is_dir() {
            let inside = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
            paths = inside.map_err(|error| host(path, error))?;
            paths.retain(|path: &PathBuf| {
                let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
                (name.ends_with(".yaml") || name.ends_with(".yml")) && !is_clutter(&name)
            });
            paths.sort_unstable();
        }
        let (mut all, mut datasets) = (Vec::new(), Vec::<Dataset>::new());
        for path in &paths {
            let bytes = fs::read(path).map_err(|error| host(path, error))?;
            let file: File = serde_saphyr::from_reader(bytes.as_slice()).map_err(|error| host(path, error))?;
            datasets.extend([file.datasets, file.image, file.video, file.audio].into_iter().flatten().flatten());
            all.extend(bytes);
        }
        if datasets.is_empty() {
            return Err(host(path, "there are no datasets; list them under `datasets:`"));
        }
        let mut names = BTreeSet::new();
        if let Some(twin) = datasets.iter().find(|dataset| !names.insert((dataset.modality, &dataset.name))) {
            return Err(host(path, format_args!("two datasets are called {:?}; rename one", twin.name)));
        }
        let mut holdouts = BTreeSet::new();
        if let Some(twin) = datasets
            .iter()
            .find(|dataset| Group::of_dataset(&dataset.name) == Group::Holdout && !holdouts.insert(&dataset.name))
        {
            return Err(host(
                path,
                format_args!("two holdouts are called {:?}, and one is retired by its name; rename one", twin.name),
            ));
        }
        if let Some(dataset) = datasets.iter().find(|dataset| dataset.name.ends_with(DAMAGED)) {
            return Err(host(path, format_args!("{:?} is a name for the robustness pass; rename it", dataset.name)));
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
        Ok(Self { path: path.into(), root: root_of(path), digest: Digest::of(all), datasets })
    }

    /// Those that it has datasets for.
    pub fn lanes(&self) -> Vec<Lane> {
        BTreeSet::from_iter(self.datasets.iter().map(|dataset| dataset.modality)).into_iter().collect()
    }
}

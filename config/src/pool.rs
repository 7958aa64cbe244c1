//! A pool of REAX's items: a TOML file of settings, beside a file with an item on each line.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use regnal_events::{
    Digest, codec,
    reax::{Area, Item, Part, Scale, Statistics},
};
use serde::Deserialize;

use crate::{Error, file};

/// About a million items.
const MAX_ITEMS_BYTES: u64 = 2 << 30;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PoolFile {
    pub version: String,
    pub items: PathBuf,
    areas: Option<BTreeMap<Area, f64>>,
    #[serde(default)]
    panel: BTreeMap<Part, Statistics>,
}

impl PoolFile {
    pub fn read(path: &Path) -> Result<Self, Error> {
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("jsonl")) {
            return Err(file::at(path, "give the pool's TOML file, which names its items: see docs/reax-operating.md"));
        }
        let pool: Self = file::read(path)?;
        Ok(Self { items: path.with_file_name("").join(&pool.items), ..pool })
    }

    pub fn scale(&self) -> Scale {
        Scale { areas: self.areas.clone().unwrap_or(Scale::default().areas), panel: self.panel.clone() }
    }

    /// With a hash of all that a draw depends on.
    pub fn private_items(&self) -> Result<(Vec<Item>, Digest), Error> {
        let mode = fs::metadata(&self.items).map_err(|error| file::at(&self.items, error))?.permissions().mode();
        if mode & 0o044 != 0 {
            return Err(file::at(
                &self.items,
                "others on this machine can read these private items; run `chmod 600` on the file",
            ));
        }
        let items = read_items(&self.items)?;
        let digest = Digest::of(codec::encode(&(&self.version, self.scale(), &items)));
        Ok((items, digest))
    }
}

/// In the order of their ids.
pub fn read_items(path: &Path) -> Result<Vec<Item>, Error> {
    if fs::metadata(path).is_ok_and(|metadata| metadata.len() > MAX_ITEMS_BYTES) {
        return Err(file::at(path, "it is larger than 2 GiB; split it into versions"));
    }
    Item::parse_all(&fs::read_to_string(path).map_err(|error| file::at(path, error))?)
        .map_err(|unfit| file::at(path, unfit))
}

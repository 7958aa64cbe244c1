use std::{
    fs,
    io::Cursor,
    path::{Path, PathBuf},
};

use image::{ImageFormat, RgbImage};
use regnal_engine::{
    Manifest, Package, Result, Suite,
    media::Here,
    suite::{Remote, RemoteFile, Source, Store, Supply},
};
use regnal_events::{
    Digest, Time,
    gas::{Draw, Gas, Lane, Rules},
};

pub fn rules() -> Rules {
    "gas".parse::<regnal_config::Preset>().unwrap().rules::<Gas>([]).unwrap()
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

pub fn open(path: &Path) -> Result<Package> {
    Package::open(path, "label", &rules().limits)
}

/// A different small picture for each number.
pub fn png(number: usize) -> Vec<u8> {
    let picture = RgbImage::from_fn(5, 4, |x, y| [number as u8, (number >> 8) as u8, (40 * x + y) as u8].into());
    let mut bytes = Cursor::new(Vec::new());
    picture.write_to(&mut bytes, ImageFormat::Png).unwrap();
    bytes.into_inner()
}

pub fn write(path: PathBuf, bytes: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

/// Each dataset is a name, which is also its path, and more keys in YAML.
pub fn freeze(dir: &Path, datasets: &[(&str, &str)], seed: u8) -> Result<Manifest> {
    let line = |(name, more): &(&str, &str)| {
        format!("- {{name: {name}, path: {name}, source: local, modality: image, media_type: real, {more}}}\n")
    };
    write(dir.join("suite.yaml"), format!("datasets:\n{}", datasets.iter().map(line).collect::<String>()));
    draw(dir, &rules().draw(Lane::Image), seed)
}

pub struct Offline;

impl Remote for Offline {
    fn list(&self, _: Source, _: &str, _: &dyn Fn(&str) -> bool) -> Result<Vec<RemoteFile>, String> {
        Err("there is no network".into())
    }
}

/// In the week 2026W53.
pub const NEW_YEAR: Time = Time(1_798_761_600);

/// From the folder's `suite.yaml`.
pub fn draw(dir: &Path, draw: &Draw, seed: u8) -> Result<Manifest> {
    let supply =
        Supply { store: &Store::new(dir.join("store"), u64::MAX), remote: &Offline, transcoder: &Here, now: NEW_YEAR };
    Suite::read(&dir.join("suite.yaml"))?.freeze(draw, Digest([seed; 32]), &supply)
}

//! A suite file, and the archives and images that one can name.

#![no_main]

use std::{fs, sync::LazyLock};

use regnal_config::PRESETS;
use regnal_engine::{Suite, decode};
use regnal_events::{
    Digest,
    gas::{Draw, Gas, Lane},
};
use tempfile::TempDir;

static DIR: LazyLock<TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());
static DRAW: LazyLock<Draw> = LazyLock::new(|| PRESETS[0].rules::<Gas>([]).unwrap().draw(Lane::Image));

libfuzzer_sys::fuzz_target!(
    init: {
        // The fuzzer would stop at a decoder's panic, which the product catches and makes a skip.
        // One that gets as far as the fuzzer still stops it.
        std::panic::set_hook(Box::new(|panic| eprintln!("{panic}")));
    },
    |bytes: &[u8]| {
        let suite = DIR.path().join("suite.yaml");
        let format = match bytes {
            [b'P', b'K', ..] => "zip",
            [b'P', b'A', ..] => "parquet",
            [0x1f, ..] => "tar.gz",
            [b't', ..] => "tar",
            [b'd', ..] => return drop(fs::write(&suite, bytes).map(|()| Suite::read(&suite))),
            _ => return drop(decode(bytes)),
        };
        fs::write(DIR.path().join(format!("data.{format}")), bytes).unwrap();
        let dataset = format!("{{name: d, path: data.{format}, source: local, modality: image, media_type: real}}");
        fs::write(&suite, format!("datasets: [{dataset}]")).unwrap();
        _ = Suite::read(&suite).unwrap().freeze(&DRAW, Digest::default());
    }
);

//! A suite file, and the archives and media that one can name.

#![no_main]

use std::{fs, sync::LazyLock};

use regnal_config::PRESETS;
use regnal_engine::{
    Form, Suite,
    media::{Errand, Transcoder, shape},
    suite::{Remote, RemoteFile, Source, Store, Supply},
};
use regnal_events::{
    Digest, Time,
    gas::{Draw, Gas, Lane},
};
use tempfile::TempDir;

static DIR: LazyLock<TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());
static DRAW: LazyLock<Draw> = LazyLock::new(|| PRESETS[0].rules::<Gas>([]).unwrap().draw(Lane::Image));

/// Neither the network nor ffmpeg.
struct Alone;

impl Remote for Alone {
    fn list(&self, _: Source, _: &str, _: &dyn Fn(&str) -> bool) -> Result<Vec<RemoteFile>, String> {
        Ok(Vec::new())
    }
}

impl Transcoder for Alone {
    fn transcode(&self, _: &Errand, _: &[u8]) -> regnal_engine::Result<Vec<Vec<u8>>> {
        Ok(Vec::new())
    }
}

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
            _ => return [Form::Picture([9, 7]), Form::Wave { is_standardised: true }].into_iter().for_each(|form| _ = shape(bytes, &[form], &Alone)),
        };
        fs::write(DIR.path().join(format!("data.{format}")), bytes).unwrap();
        let dataset = format!("{{name: d, path: data.{format}, source: local, modality: image, media_type: real}}");
        fs::write(&suite, format!("datasets: [{dataset}]")).unwrap();
        let supply = Supply { store: &Store::new(DIR.path().join("store"), 0), remote: &Alone, transcoder: &Alone, now: Time(0) };
        _ = Suite::read(&suite).unwrap().freeze(&DRAW, Digest::default(), &supply);
    }
);

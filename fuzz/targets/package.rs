//! A miner's package: a zip, or the three files of a folder with `SEPARATOR` between them.

#![no_main]

use std::{fs, sync::LazyLock};

use regnal_engine::{Fault, Package};
use regnal_events::gas::Limits;
use tempfile::TempDir;

const SEPARATOR: &[u8] = b"\n=====\n";
const LIMITS: Limits = Limits { package_mib: 64, input_side: 1024, ..Limits::NONE };

static DIR: LazyLock<TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());

fn split(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let at = bytes.windows(SEPARATOR.len()).position(|window| window == SEPARATOR)?;
    Some((&bytes[..at], &bytes[at + SEPARATOR.len()..]))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut path = DIR.path().join("package.zip");
    match split(bytes).and_then(|(settings, rest)| Some((settings, split(rest)?))) {
        Some((settings, (config, weights))) => {
            let name = if settings.starts_with(b"{") { "preprocessor_config.json" } else { "model_config.yaml" };
            path = DIR.path().join(name);
            fs::create_dir_all(&path).unwrap();
            for (name, content) in [(name, settings), ("config.json", config), ("model.safetensors", weights)] {
                fs::write(path.join(name), content).unwrap();
            }
        }
        None => fs::write(&path, bytes).unwrap(),
    }
    // Whatever a miner sends, it must not come out as our fault.
    if let Err(Fault::Host(fault)) = Package::inspect(&path, "fuzz", &LIMITS) {
        panic!("{fault}");
    }
});

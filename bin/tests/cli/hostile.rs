//! What a miner's file meets: a confined process, and limits.

use std::{fs, io::Write};

use regnal_actors::worker::{Bounds, Sandbox};
use regnal_config::PRESETS;
use regnal_engine::Fault;
use regnal_events::gas::Gas;
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use crate::common::Desk;

fn sandbox(is_confined: bool) -> Sandbox {
    Sandbox::new(env!("CARGO_BIN_EXE_regnal").into(), Bounds { memory_bytes: 3 << 29, is_confined })
}

#[test]
#[ignore = "needs a kernel with Landlock"]
fn a_worker_reaches_no_file_socket_or_program_unless_it_is_let() {
    let (confinement, escapes) = sandbox(true).probe().unwrap();
    assert!(confinement.is_whole() && escapes.is_empty(), "{confinement}: {escapes:?}");
    let (confinement, escapes) = sandbox(false).probe().unwrap();
    assert!(confinement.to_string().contains("NOT confined") && escapes.len() == 10, "{confinement}: {escapes:?}");
}

fn safetensors(header: &str) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat()
}

/// The process has 1.5 GiB, and one that ran out would give no answer.
#[test]
fn every_limit_is_met_with_a_reason_and_in_bounded_memory() {
    let (desk, limits) = (Desk::furnished(), PRESETS[0].rules::<Gas>([]).unwrap().limits);
    let read = |name: &str| fs::read(desk.path("models/hasty-vit").join(name)).unwrap();
    let (config, settings, weights) = ("config.json", "model_config.yaml", "model.safetensors");
    let one = |name: &str, bytes: Vec<u8>| vec![(name.to_owned(), bytes)];
    let text = |name, text: String| one(name, text.into());
    let edited = |name, pointer: &str, value: u64| {
        let mut json: serde_json::Value = serde_json::from_slice(&read(name)).unwrap();
        json[pointer] = value.into();
        text(name, json.to_string())
    };
    let laughs =
        (1..40).fold("a0: &a0 [x, x]\n".to_owned(), |yaml, n| format!("{yaml}a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    let tensors: Vec<_> =
        (0..100_001).map(|n| format!(r#""{n}":{{"dtype":"F32","shape":[0],"data_offsets":[0,0]}}"#)).collect();
    let wide = format!("a: &a {}\nb: [{}]", "x".repeat(190_000), "*a,".repeat(20_000));
    let cases = [
        ((0..4097).map(|n| (n.to_string(), Vec::new())).collect(), "more than 4096 files"),
        (one("padding", vec![0; 17 << 20]), "zip bomb"),
        (text(settings, laughs), "model_config.yaml is not valid"),
        (text(settings, wide), "model_config.yaml is not valid"),
        (text(settings, format!("a: {}", "[".repeat(100_000))), "model_config.yaml is not valid"),
        (text(settings, format!("a: [{}]", "0,".repeat(1 << 17))), "larger than 256 KiB"),
        (text(config, format!("{{\"a\": {}", "[".repeat(100_000))), "config.json is not valid"),
        (text(config, format!("{{\"a\": [{}0]}}", "{\"a\":0},".repeat(500_000))), "Transformers"),
        (text(config, " ".repeat(5 << 20)), "larger than 4 MiB"),
        (text(settings, "modality: image\npreprocessing: {resize: [1025, 1025]}".into()), "1 to 1024"),
        (edited(config, "hidden_size", 1 << 40), "tensor"),
        (edited(config, "num_hidden_layers", 1 << 40), "is missing"),
        (one(weights, [(1_u64 << 40).to_le_bytes(), *b"{       "].concat()), "header"),
        (one(weights, safetensors(&format!("{{{}}}", tensors.join(",")))), "100000"),
        (
            one(weights, safetensors(r#"{"a":{"dtype":"F32","shape":[1073741824],"data_offsets":[0,4294967296]}}"#)),
            "header",
        ),
    ];
    for (changes, reason) in cases {
        let mut files: std::collections::BTreeMap<_, _> =
            [config, settings, weights].map(|name| (name.to_owned(), read(name))).into();
        files.extend(changes);
        let mut zip = ZipWriter::new(fs::File::create(desk.path("hostile.zip")).unwrap());
        for (name, bytes) in files {
            zip.start_file(name, SimpleFileOptions::default().compression_method(CompressionMethod::Deflated)).unwrap();
            zip.write_all(&bytes).unwrap();
        }
        zip.finish().unwrap();
        let answer = sandbox(true).inspect(&desk.path("hostile.zip"), "label", &limits);
        assert!(
            matches!(&answer, Ok(Err(Fault::Broken(actual))) if actual.contains(reason)),
            "{answer:?} does not say {reason:?}"
        );
    }
}

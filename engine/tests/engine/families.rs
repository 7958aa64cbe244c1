//! Logits against Transformers' and timm's. `bench/make_test_fixtures.py` and `make_family_fixtures.py` wrote the fixtures.

use std::{collections::BTreeMap, env, fs, os::unix::fs::symlink, path::PathBuf};

use burn_flex::{Flex, FlexDevice};
use regnal_cpu::Kernels;
use regnal_engine::{Form, Package, media};
use regnal_models::{AUDIO_SAMPLES, Network, Ops, Pixels, Plain};

use crate::common::{fixture, open, write};

fn expected(file: &str) -> BTreeMap<String, Vec<f32>> {
    serde_json::from_slice(&fs::read(fixture(file)).unwrap()).unwrap()
}

/// Each package, with its samples and their logits.
fn tiny() -> impl Iterator<Item = (String, Package, Vec<usize>, Vec<f32>)> {
    [("", 3), ("families/", 2)].into_iter().flat_map(|(dir, samples)| {
        expected(&format!("{dir}logits.json")).into_iter().map(move |(name, logits)| {
            let package = open(&fixture(&format!("{dir}{name}"))).unwrap_or_else(|fault| panic!("{name}: {fault}"));
            (name, package, (0..samples).collect(), logits)
        })
    })
}

fn pattern(form: Form, sample: usize) -> Vec<u8> {
    if form.is_sound() {
        let value = |at: usize| {
            (((at * at / (700 + 300 * sample) % 97) as f64 - 40.0) / 100.0 + (at * 7919 % 101) as f64 / 2000.0) as f32
        };
        return media::shape(
            &media::wav(&Vec::from_iter((0..AUDIO_SAMPLES).map(value)), 16_000),
            &[form],
            &media::Here,
        )
        .unwrap()
        .concat();
    }
    let [rows, columns] = form.size();
    let value = |index: usize| {
        let (frame, row, column, channel) =
            (index / 3 / columns / rows, index / 3 / columns % rows, index / 3 % columns, index % 3);
        (row * (3 + sample + 5 * frame) + column * column / 7 + row * column / 5 * channel + 90 * channel) as u8
    };
    (0..form.bytes()).map(value).collect()
}

fn given(package: &Package, samples: &[usize]) -> Vec<Pixels> {
    samples.iter().map(|sample| Pixels::new(pattern(package.blueprint.input.form, *sample))).collect()
}

fn logits<O: Ops>(ops: &O, package: &Package, samples: &[Pixels]) -> Vec<f32> {
    Network::load(ops, &package.blueprint).unwrap().logits(ops, samples).unwrap()
}

#[track_caller]
fn assert_close(actual: &[f32], expected: &[f32], tolerance: f32, what: &str) {
    assert_eq!(actual.len(), expected.len(), "{what}");
    for (actual, expected) in actual.iter().zip(expected) {
        assert!((actual - expected).abs() <= tolerance, "{what}: {actual} is not {expected}");
    }
}

#[test]
fn every_family_gives_transformers_logits_on_burn_and_on_each_instruction_set() {
    for (name, package, samples, expected) in tiny() {
        let samples = given(&package, &samples);
        assert_close(&logits(&Plain::<Flex>(FlexDevice), &package, &samples), &expected, 2e-5, &name);
        for kernels in Kernels::all() {
            assert_close(&logits(&kernels, &package, &samples), &expected, 2e-5, &format!("{name} on {kernels:?}"));
        }
    }
}

#[test]
fn an_output_has_the_same_bits_alone_as_in_a_batch() {
    let kernels = Kernels::all()[0];
    for (name, package, ..) in tiny() {
        let samples = given(&package, &Vec::from_iter(0..if package.blueprint.input.form.is_sound() { 3 } else { 11 }));
        let alone: Vec<f32> = samples.chunks(1).flat_map(|sample| logits(&kernels, &package, sample)).collect();
        assert_eq!(logits(&kernels, &package, &samples), alone, "{name}");
    }
}

fn published(name: &str) -> PathBuf {
    PathBuf::from(env::var_os("REGNAL_CHECKPOINTS").expect("set REGNAL_CHECKPOINTS")).join(name)
}

#[test]
#[ignore = "needs two checkpoints from the Hugging Face hub, under REGNAL_CHECKPOINTS"]
fn published_checkpoints_give_transformers_logits() {
    for (name, expected) in expected("published.json") {
        let package = open(&published(&name)).unwrap();
        assert_close(&logits(&Kernels::all()[0], &package, &given(&package, &[0])), &expected, 1e-3, &name);
    }
}

#[test]
#[ignore = "needs three checkpoints from the Hugging Face hub, under REGNAL_CHECKPOINTS"]
fn published_backbones_give_their_own_librarys_features() {
    let (expected, normalised) =
        (expected("families/published.json"), "{normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}}");
    for (name, preprocessing, architecture) in [
        ("facebook/dinov2-small", normalised, "{family: dinov2, pool: class_token, head: []}"),
        ("timm/resnet18.a1_in1k", normalised, "{family: resnet, pool: spatial_mean, head: [linear: fc]}"),
        (
            "facebook/wav2vec2-base-960h",
            "{standardize: true}",
            "{family: wav2vec2, prefix: wav2vec2, pool: token_mean, head: [], unused: [lm_head.]}",
        ),
    ] {
        let dir = tempfile::tempdir().unwrap();
        ["config.json", "model.safetensors"]
            .iter()
            .for_each(|file| symlink(published(name).join(file), dir.path().join(file)).unwrap());
        write(
            dir.path().join("model_config.yaml"),
            format!("preprocessing: {preprocessing}\narchitecture: {architecture}"),
        );
        let package = open(dir.path()).unwrap();
        assert_close(&logits(&Kernels::all()[0], &package, &given(&package, &[0])), &expected[name], 1e-3, name);
    }
}

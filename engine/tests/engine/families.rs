//! Logits against Transformers'. `bench/make_test_fixtures.py` wrote the fixtures.

use std::{collections::BTreeMap, env, fs, path::PathBuf};

use burn_flex::{Flex, FlexDevice};
use regnal_cpu::Kernels;
use regnal_engine::Package;
use regnal_models::{Network, Ops, Pixels, Plain};

use crate::common::{fixture, open};

fn expected(file: &str) -> BTreeMap<String, Vec<f32>> {
    serde_json::from_slice(&fs::read(fixture(file)).unwrap()).unwrap()
}

fn logits<O: Ops>(ops: &O, package: &Package, samples: &[usize]) -> Vec<f32> {
    let [rows, columns] = package.blueprint.input.size;
    let pattern = |sample: &usize| {
        let value = |index| {
            let (row, column, channel) = (index / 3 / columns, index / 3 % columns, index % 3);
            (row * (3 + sample) + column * column / 7 + row * column / 5 * channel + 90 * channel) as u8
        };
        Pixels::new((0..rows * columns * 3).map(value).collect::<Vec<u8>>())
    };
    Network::load(ops, &package.blueprint)
        .unwrap()
        .logits(ops, &samples.iter().map(pattern).collect::<Vec<_>>())
        .unwrap()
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
    for (name, expected) in expected("logits.json") {
        let package = open(&fixture(&name)).unwrap();
        assert_close(&logits(&Plain::<Flex>(FlexDevice), &package, &[0, 1, 2]), &expected, 2e-5, &name);
        for kernels in Kernels::all() {
            assert_close(&logits(&kernels, &package, &[0, 1, 2]), &expected, 2e-5, &format!("{name} on {kernels:?}"));
        }
    }
}

#[test]
fn an_output_has_the_same_bits_alone_as_in_a_batch() {
    let (kernels, samples) = (Kernels::all()[0], (0..11).collect::<Vec<_>>());
    for name in expected("logits.json").keys() {
        let package = open(&fixture(name)).unwrap();
        let alone: Vec<f32> = samples.iter().flat_map(|sample| logits(&kernels, &package, &[*sample])).collect();
        assert_eq!(logits(&kernels, &package, &samples), alone, "{name}");
    }
}

#[test]
#[ignore = "needs two checkpoints from the Hugging Face hub, under REGNAL_CHECKPOINTS"]
fn published_checkpoints_give_transformers_logits() {
    let dir = PathBuf::from(env::var_os("REGNAL_CHECKPOINTS").expect("set REGNAL_CHECKPOINTS"));
    for (name, expected) in expected("published.json") {
        assert_close(&logits(&Kernels::all()[0], &open(&dir.join(&name)).unwrap(), &[0]), &expected, 1e-3, &name);
    }
}
